//! Rotating and retiring root keys.

use std::fs;

use hallpass::grant::Token;

use crate::support::*;

fn key_of(w: &World, grant: &str) -> u32 {
    let token: Token = w.get(&format!("/grants/{grant}"))["token"].text().parse().unwrap();
    token.root_key_id().unwrap().unwrap()
}

#[test]
fn after_a_rotation_both_keys_work_and_retiring_first_names_what_it_ends() {
    let w = World::new();
    let environment = w.environment_id();
    let (old, moved) = (w.grant(&w.planner, &["api"]), w.grant(&w.aide, &["api"]));
    assert!(w.cli("keys retire 1").failure().contains("keys rotate"));
    assert!(w.cli("keys retire 9").failure().contains("there is no key 9"));

    w.cli("keys rotate").ok();
    let new = w.grant(&w.worker, &["web"]);
    w.patch(&format!("/grants/{moved}"), json!({"operations": ["read"]}));
    w.attenuate(&old, json!({"operations": ["read", "send", "wait"]}));
    assert_eq!([&old, &moved, &new].map(|grant| key_of(&w, grant)), [1, 2, 2]);
    w.restart();
    let reads = || {
        [w.planner.read(&w.worker), w.aide.read(&w.worker), w.worker.read(&w.stranger)].map(|it| it.code().to_owned())
    };

    let shown = w.cli("keys retire 1").failure();
    assert!(
        shown.contains(&old) && !shown.contains(&moved) && !shown.contains(&new) && shown.contains("--yes"),
        "{shown}"
    );
    assert_eq!(reads(), ["allowed"; 3]);

    w.planner.send(&w.worker, "work").unwrap();
    let wait = w.planner.start_wait(&w.worker);
    assert_eq!(w.cli("--json keys retire 1 --yes").json()["revokedGrantIds"], json!([old]));
    assert_eq!(wait.join().code(), "grant_revoked");
    assert!(!w.data.join("keys/root-1.key").exists());
    w.restart();
    assert_eq!(reads(), ["grant_revoked", "allowed", "allowed"]);
    assert_eq!(w.items("/keys").each("state"), ["retired", "active"]);
    assert_eq!((w.state(&old), w.environment_id()), ("revoked".into(), environment));
    assert_eq!(w.audit("kind=key").each("kind"), ["key.rotated", "key.retired"]);
}

#[test]
fn what_a_crash_leaves_between_the_steps_is_mended() {
    let w = World::new();
    let (first, second) = (w.data.join("keys/root-1.key"), w.data.join("keys/root-2.key"));
    // The new key's file was written, and the commit that names it was not.
    fs::write(&second, "07".repeat(32)).unwrap();
    w.restart();
    assert_eq!(key_of(&w, &w.grant(&w.planner, &["api"])), 1);
    w.cli("keys rotate").ok();
    assert_eq!(key_of(&w, &w.grant(&w.planner, &["web"])), 3);
    assert_eq!(fs::read_to_string(&second).unwrap(), "07".repeat(32));

    // The retirement was committed, and the old key's file not deleted.
    let secret = fs::read(&first).unwrap();
    w.cli("keys retire 1 --yes").ok();
    fs::write(&first, secret).unwrap();
    w.restart();
    assert_eq!(w.planner.read(&w.worker).code(), "grant_revoked");
    eventually("the secret is deleted", || (!first.exists()).then_some(()));
    w.cli("keys retire 1").ok();
    assert_eq!(w.audit("kind=key.retired").list().len(), 1);
}

#[test]
fn no_live_grant_is_under_a_retired_key_however_mints_rotations_and_crashes_meet() {
    let w = World::new();
    for round in 0..4 {
        let post = |path: &str, body| w.request("POST", &format!("/api/v1{path}")).bearer(&w.admin_token()).json(&body);
        let mint = post("/grants", json!({"sourceThreadId": "planner", "targetProjectIds": ["api"]}));
        let minters = [mint.clone(), mint].map(|mint| background(move || while mint.clone().try_send().is_ok() {}));
        let (rotate, retire) = (post("/keys/rotate", Value::Null), post("/keys/ID/retire", Value::Null));
        let rotator = background(move || {
            while let Ok(key) = rotate.clone().try_send() {
                let url = retire.url.replace("ID", &(key.ok()["id"].as_u64().unwrap() - 1).to_string());
                let _ = Request { url, ..retire.clone() }.try_send();
            }
        });
        eventually("keys were rotated", || (w.items("/keys").list().len() > 4 * (round + 1)).then_some(()));
        w.crash();
        minters.into_iter().chain([rotator]).for_each(Pending::join);
        w.start();

        // A crash in a rotation leaves a gap among the ids.
        let keys = w.items("/keys");
        let state = |id: u32| &keys.list().iter().find(|key| key["id"] == id).unwrap()["state"];
        assert_eq!(keys.each("state").iter().filter(|state| *state == "active").count(), 1);
        w.grant(&w.planner, &["api"]);
        for grant in w.items("/grants?state=active").each("id") {
            assert_ne!(state(key_of(&w, &grant)), "retired");
            assert_eq!(w.planner.read_with(&w.worker, json!({"grantId": grant})).code(), "allowed");
        }
    }
}
