//! `ETag`, `If-Match` and `Idempotency-Key` on the user's API.

use serde_json::{Value, json};

use crate::*;

fn send(w: &World, method: &str, path: &str, header: (&str, &str), body: &Value) -> Response {
    w.request(method, &format!("/api/v1{path}")).bearer(&w.admin_token()).header(header.0, header.1).json(body).send()
}

fn etag(w: &World, path: &str) -> String {
    w.api("GET", path, Value::Null).header("etag").into()
}

#[test]
fn a_write_with_a_stale_tag_is_refused_and_one_with_the_current_tag_is_made() {
    let w = World::new();
    w.project("spare");
    let grant = format!("/grants/{}", w.grant("planner", &["api", "web"]));
    let narrow = format!("{grant}/attenuate");
    for (subject, other_change, method, path, body) in [
        (&*grant, json!({"operations": ["list", "read"]}), "PATCH", &*grant, json!({"operations": ["list", "send"]})),
        (&grant, json!({"operations": ["list", "wait"]}), "POST", &narrow, json!({"operations": ["list"]})),
        ("/threads/planner", json!({"interactionMode": "plan"}), "PATCH", "/threads/planner", json!({"title": "B"})),
        ("/projects/spare", json!({"name": "A"}), "PATCH", "/projects/spare", json!({"name": "B"})),
        ("/threads/planner", json!({"title": "C"}), "DELETE", "/threads/planner", json!({})),
        ("/projects/spare", json!({"name": "C"}), "DELETE", "/projects/spare", json!({})),
    ] {
        let stale = etag(&w, subject);
        let current = w.api("PATCH", subject, other_change).header("etag").to_owned();
        for tag in [&stale, &format!("W/{current}"), current.trim_matches('"')] {
            let refusal = send(&w, method, path, ("if-match", tag), &body).problem(&[412]);
            assert_eq!((&refusal["code"], &etag(&w, subject)), (&json!("precondition_failed"), &current), "{path}");
        }
        send(&w, method, path, ("if-match", &format!("{stale}, {current}")), &body).ok();
    }
}

#[test]
fn activity_changes_no_tag_and_a_stale_one_stops_no_revoke() {
    let w = World::new();
    let (before, grant) = (etag(&w, "/threads/planner"), w.grant("planner", &["api"]));
    w.say("planner", "hello");
    assert_eq!(etag(&w, "/threads/planner"), before);
    send(&w, "PATCH", "/threads/planner", ("if-match", "*"), &json!({"title": "B"})).ok();
    send(&w, "POST", &format!("/grants/{grant}/revoke"), ("if-match", "\"stale\""), &json!({})).ok();
    assert_eq!(w.state(&grant), "revoked");
}

#[test]
fn a_request_that_is_repeated_with_its_key_takes_effect_once_even_after_a_restart() {
    let w = World::new();
    for (key, path, list, body, other) in [
        ("a", "/threads/planner/messages", "/threads/planner/queue", json!({"text": "yes"}), json!({"text": "no"})),
        (
            "b",
            "/grants",
            "/grants",
            json!({"sourceThreadId": "planner", "targetProjectIds": ["api"]}),
            json!({"sourceThreadId": "planner", "targetProjectIds": ["web"]}),
        ),
    ] {
        let before = w.items(list).as_array().unwrap().len();
        let first = send(&w, "POST", path, ("idempotency-key", key), &body).ok();
        w.restart();
        assert_eq!(send(&w, "POST", path, ("idempotency-key", &format!("\"{key}\"")), &body).ok(), first);
        let conflict = send(&w, "POST", path, ("idempotency-key", key), &other).problem(&[409]);
        assert_eq!(conflict["code"], "client_request_conflict");
        for bad in ["", &"k".repeat(257)] {
            send(&w, "POST", path, ("idempotency-key", bad), &body).problem(&[400]);
        }
        assert_eq!(w.items(list).as_array().unwrap().len(), before + 1);
    }
}
