//! What the AuthZEN Authorization API 1.0 demands of a decision point.

use super::*;

fn granted() -> (World, Asker) {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let asker = w.asker();
    (w, asker)
}

fn reads(targets: &[&str]) -> Value {
    let items: Vec<_> = targets.iter().map(|id| json!({"resource": {"type": "thread", "id": id}})).collect();
    json!({"subject": {"type": "thread", "id": "planner"}, "action": {"name": "read"}, "evaluations": items})
}

#[test]
fn the_discovery_document_names_the_base_that_it_was_asked_at() {
    let w = Server::with().config("allowed_hosts = [\"pdp.example\"]").world();
    let request = w.request("GET", "/.well-known/authzen-configuration");
    let response = request.clone().send();
    assert_eq!(response.header("content-type"), "application/json");
    let document = response.ok();
    assert_eq!(document["policy_decision_point"], w.url());
    let asker = w.asker();
    for key in ["access_evaluation_endpoint", "access_evaluations_endpoint"] {
        let call = Request { url: document[key].text().into(), ..asker.request("", &question("planner read aide")) };
        assert_eq!(call.send().ok()["decision"], true);
    }

    let proxied = request.clone().header("host", "pdp.example").header("x-forwarded-proto", "https").send().ok();
    assert_eq!(proxied["policy_decision_point"], "https://pdp.example");
    assert_eq!(proxied["access_evaluations_endpoint"], "https://pdp.example/access/v1/evaluations");
    request.header("host", "evil.example").send().problem(&[403]);
}

#[test]
fn the_request_id_comes_back_whatever_the_answer() {
    let (_w, asker) = granted();
    for route in ["evaluation", "evaluations"] {
        let good = asker.request(route, &question("planner read worker")).header("x-request-id", "Any text: 7");
        let requests = [(good.clone(), 200), (good.clone().json(&json!({})), 400), (good.bearer("wrong"), 401)];
        for (request, status) in requests {
            let response = request.send();
            assert_eq!((response.status, response.header("x-request-id")), (status, "Any text: 7"));
        }
    }
}

#[test]
fn an_array_in_place_of_an_object_is_a_bad_request() {
    let (_w, asker) = granted();
    for (key, array) in [
        ("subject", json!(["thread", "planner", null])),
        ("action", json!(["read", null])),
        ("action", json!({"name": "read", "properties": [null, null]})),
        ("resource", json!({"type": "thread", "id": "worker", "properties": [null, null, null]})),
        ("context", json!([null, null])),
        ("options", json!([null])),
        ("evaluations", json!([[null, null, null, null]])),
    ] {
        let body = merged(question("planner read worker"), json!({ key: array }));
        let problem = asker.request("evaluations", &body).send().problem(&[400]);
        assert!(problem["detail"].text().starts_with(key), "{body}: {problem}");
    }
    let body = merged(question("planner read worker"), json!({"subject": ["thread", "planner", null]}));
    asker.request("evaluation", &body).send().problem(&[400]);
}

#[test]
fn a_request_that_lacks_a_required_attribute_is_a_bad_request_that_names_it() {
    let (_w, asker) = granted();
    let good = question("planner read worker");
    let required = [
        ("", "subject"),
        ("", "action"),
        ("", "resource"),
        ("/subject", "type"),
        ("/subject", "id"),
        ("/action", "name"),
        ("/resource", "type"),
        ("/resource", "id"),
    ];
    for route in ["evaluation", "evaluations"] {
        for (parent, key) in required {
            let (mut missing, mut mistyped) = (good.clone(), good.clone());
            missing.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(key);
            mistyped.pointer_mut(parent).unwrap()[key] = json!(7);
            for body in [missing, mistyped] {
                let problem = asker.request(route, &body).send().problem(&[400]);
                assert!(problem["detail"].text().contains(key), "{body}: {problem}");
            }
        }
        let request = asker.request(route, &good);
        // Two readers of a repeated key may each believe another value.
        let repeated = good.to_string().replacen(r#""id":"#, r#""id":"stranger","id":"#, 1);
        for body in ["", "[]", "{", &repeated] {
            request.clone().body("application/json", body).send().problem(&[400]);
        }
        request.clone().header("content-type", "text/plain").send().problem(&[400]);
        assert_eq!(request.header("content-type", "Application/JSON; charset=utf-8").send().ok()["decision"], true);
    }
}

#[test]
fn unknown_fields_are_ignored_and_unknown_words_are_denied() {
    let (_w, asker) = granted();
    let extra = json!({"department": ["sales", {"floor": 2}]});
    let mut padded = described("planner read worker", &extra, &extra);
    (padded["action"]["properties"], padded["context"], padded["future"]) = (extra.clone(), extra.clone(), extra);
    assert_eq!(asker.evaluate(&padded).code(), "allowed");
    assert_eq!(asker.ask("planner Send worker QUEUE").code(), "allowed");

    assert!(asker.ask("planner delete worker").refused("invalid_request").contains("action.name"));
    assert!(asker.ask("planner send worker now").refused("invalid_request").contains("action.properties.mode"));
    assert!(asker.ask("planner read a/b").refused("invalid_request").contains("resource.id"));
    for (words, entity, kind) in [
        ("planner read worker", "subject", "user"),
        ("planner read worker", "subject", "project"),
        ("planner read api", "resource", "project"),
        ("planner list api", "resource", "thread"),
    ] {
        let mut question = question(words);
        question[entity]["type"] = kind.into();
        assert!(asker.evaluate(&question).refused("invalid_request").contains(&format!("{entity}.type")));
    }
}

#[test]
fn an_item_of_a_batch_replaces_a_default_whole_and_fails_alone() {
    let (_w, asker) = granted();
    let mut batch = merged(reads(&["worker"; 5]), json!({"context": {"grantId": "gr_none"}}));
    batch["evaluations"][1]["context"] = json!({});
    batch["evaluations"][2] = json!({"context": {}});
    batch["evaluations"][3] = merged(question("planner interrupt worker"), json!({"context": {}}));
    batch["evaluations"][4]["subject"] = json!({"type": "thread", "id": "peer"});
    assert_eq!(asker.codes(&batch), ["grant_not_found", "allowed", "invalid_request", "capability_denied", "allowed"]);
}

#[test]
fn a_batch_stops_where_its_semantic_says() {
    let (_w, asker) = granted();
    let (yes, no) = ("allowed", "thread_not_found");
    let with = |semantic: &str, targets| merged(reads(targets), json!({"options": {"evaluations_semantic": semantic}}));
    let (first_yes, first_no) = (["worker", "stranger", "peer"], ["stranger", "worker", "peer"]);
    assert_eq!(asker.codes(&reads(&first_yes)), [yes, no, yes]);
    assert_eq!(asker.codes(&with("execute_all", &first_yes)), [yes, no, yes]);
    assert_eq!(asker.codes(&with("deny_on_first_deny", &first_yes)), [yes, no]);
    assert_eq!(asker.codes(&with("permit_on_first_permit", &first_yes)), [yes]);
    assert_eq!(asker.codes(&with("permit_on_first_permit", &first_no)), [no, yes]);
    let problem = asker.request("evaluations", &with("some", &first_yes)).send().problem(&[400]);
    assert!(problem["detail"].text().contains("execute_all"));
}

#[test]
fn an_empty_batch_is_one_evaluation_and_a_long_one_is_refused() {
    let (_w, asker) = granted();
    let empty = merged(question("planner read worker"), json!({"evaluations": []}));
    assert_eq!(asker.request("evaluations", &empty).send().ok()["decision"], true);
    assert_eq!(asker.codes(&reads(&["worker"; 1000])), ["allowed"; 1000]);
    let problem = asker.request("evaluations", &reads(&["worker"; 1001])).send().problem(&[400]);
    assert!(problem["detail"].text().contains("at most 1000"));
}
