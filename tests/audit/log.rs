//! What the log records, and finding it again.

use sha2::{Digest, Sha256};

use crate::support::*;

fn total(entries: &Value) -> u64 {
    entries.list().iter().map(|entry| entry["detail"]["count"].as_u64().unwrap()).sum()
}

#[test]
fn every_change_of_authority_is_stored_with_its_effect() {
    let w = World::new();
    let before = w.audit("").list().len();
    let grant = w.grant(&w.planner, &["api", "web"]);
    w.attenuate(&grant, json!({"targetProjectIds": ["api"]}));
    w.patch(&format!("/grants/{grant}"), json!({"maxRuntimeMode": "auto"}));
    w.planner.send(&w.worker, "work").unwrap();
    w.change(&w.planner, json!({"runtimeMode": "auto"}));
    let held = w.worker.send(&w.planner, "reply").unwrap();
    w.post(&format!("/threads/planner/queue/{}/release", held["runId"].text()), Value::Null);
    w.say_with(&w.aide, "look", json!({"attachedThreadIds": ["stranger"]}));
    w.connect(&w.aide);
    w.post("/keys/rotate", Value::Null);
    w.post("/pause", Value::Null);
    w.change(&w.planner, json!({"archived": true}));
    w.delete("/threads/stranger");
    w.restart();
    let expected = [
        "grant.created",
        "grant.narrowed",
        "grant.edited",
        "message.send",
        "thread.changed",
        "message.reply",
        "message.released",
        "thread.attached",
        "thread.token_issued",
        "key.rotated",
        "server.paused",
        "grant.revoked",
        "thread.changed",
        "thread.deleted",
    ];
    assert_eq!(w.audit("").each("kind")[before..], expected);
}

#[test]
fn a_message_is_logged_with_its_digest_and_the_log_holds_no_secret() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    let receipt = w.planner.send(&w.worker, "the launch code").unwrap();
    let (entry, here) = (&w.audit("kind=message")[0], w.environment_id());
    assert_eq!(
        (&entry["actor"], &entry["thread"]),
        (&json!(format!("thread:{here}/planner")), &json!(format!("{here}/worker")))
    );
    assert_eq!((&entry["grantId"], &entry["correlationId"]), (&json!(grant), &receipt["correlationId"]));
    let salt = |seq: u64| w.cli(&format!("audit salt {seq}")).ok().trim().to_owned();
    let [own, next] = [0, 1].map(|later| salt(entry["seq"].as_u64().unwrap() + later));
    assert_eq!(entry["detail"]["saltedSha256"], hex::encode(Sha256::digest(format!("{own}the launch code"))));
    assert!(own != next && entry["detail"]["sha256"].is_null() && !w.cli("audit export").ok().contains(&own));

    let (export, token) = (w.cli("audit export").ok(), w.get(&format!("/grants/{grant}"))["token"].take());
    for secret in ["launch code", token.text(), &w.planner.token, &w.admin_token()] {
        assert!(!export.contains(secret));
    }
}

#[test]
fn a_flood_is_counted_whole_in_few_entries_and_hides_nobody_else() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    for number in 0..400 {
        assert_eq!(w.stranger.read(format!("guess-{number}")).code(), "thread_not_found");
    }
    for _ in 0..3 {
        w.planner.read(&w.worker).unwrap();
    }
    let flood = w.audit("threadId=stranger&kind=call.refused");
    assert_eq!(total(&flood), 400);
    assert!(flood.list().len() < 200, "{} entries", flood.list().len());
    let reads = w.audit(&format!("grantId={grant}&kind=call.allowed&threadId=worker"));
    assert_eq!(total(&reads), 3);
}

#[test]
fn counts_are_stored_with_nobody_asking() {
    let w = World::new();
    w.stranger.read(&w.worker).unwrap_err();
    // Only a first page stores the counts itself.
    let stored = || w.get("/audit?kind=call.refused&cursor=1000000")["items"].list().len();
    eventually("the batch is stored", || (stored() == 1).then_some(()));
    w.restart();
    assert_eq!(stored(), 1);
}

#[test]
fn a_new_admin_token_and_a_changed_configuration_are_logged_at_the_next_start() {
    let server = Server::new();
    server.restart();
    assert_eq!(server.audit(""), json!([]));
    std::fs::remove_file(server.data.join("admin.token")).unwrap();
    server.restart();
    std::fs::write(server.data.join("hallpass.toml"), "[audit]\nkeep_days = 1").unwrap();
    server.restart();
    server.restart();
    assert_eq!(server.audit("").each("kind"), ["admin.token_replaced", "config.changed"]);
}

#[test]
fn a_request_that_is_stopped_before_the_access_check_is_counted_under_its_sender() {
    let w = World::new();
    let asker = w.asker();
    w.request("POST", "/api/v1/grants").bearer(&w.planner.token).send().problem(&[403]);
    w.request("POST", "/mcp").bearer(&asker.token).send().problem(&[403]);
    w.request("POST", "/access/v1/evaluation").bearer("guess").send().problem(&[401]);
    w.request("GET", "/healthz").header("origin", "null").send().problem(&[403]);
    w.change(&w.aide, json!({"archived": true}));
    assert_eq!(w.aide.read(&w.planner).code(), "parent_not_active");

    let line = |it: &Value| [&it["actor"], &it["detail"]["action"], &it["detail"]["code"]].map(Json::text).join(" ");
    let mut found: Vec<_> = w.audit("kind=call.refused").list().iter().map(line).collect();
    found.sort();
    let here = w.environment_id();
    let expected = [
        format!("thread:{here}/aide call parent_not_active"),
        format!("thread:{here}/planner api forbidden"),
        "unknown connect forbidden".into(),
        "unknown evaluate unauthenticated".into(),
        format!("verifier:{} call forbidden", asker.id),
    ];
    assert_eq!(found, expected);
}

#[test]
fn what_the_loop_limit_held_is_logged_when_the_user_lets_it_go_on() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    let grant = w.grant(&w.planner, &["api"]);
    let receipts = ["one", "two", "three"].map(|text| w.planner.send(&w.worker, text).unwrap());
    w.post("/threads/worker/continue", Value::Null);
    w.say(&w.worker, "go on");
    let released = w.audit(&format!("kind=message.released&grantId={grant}"));
    let runs: Vec<_> = released.list().iter().map(|entry| &entry["detail"]["runId"]).collect();
    assert_eq!(runs, [&receipts[1]["runId"], &receipts[2]["runId"]]);
}

#[test]
fn refused_mints_are_counted() {
    let w = World::new();
    w.api("POST", "/grants", json!({"sourceThreadId": "planner", "targetProjectIds": ["hq"]})).problem(&[400]);
    let entry = &w.audit("kind=call.refused")[0];
    assert_eq!(
        [&entry["actor"], &entry["detail"]["action"], &entry["detail"]["code"]],
        ["user", "mint", "invalid_request"]
    );
}

#[test]
fn the_command_filters_by_the_names_and_times_that_people_type() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.grant(&w.aide, &["web"]);
    w.planner.send_with(&w.worker, "one", json!({"correlationId": "job\u{202e}"})).unwrap();
    w.aide.send(&w.stranger, "two").unwrap();
    w.delete("/threads/stranger");
    let kinds = |flags: &str| w.cli(&format!("--json audit list {flags}")).json()["items"].each("kind");

    assert_eq!(kinds("--grant Planner"), ["message.send", "grant.created"]);
    assert_eq!(kinds("--thread api/Worker --since '2h ago' --limit 2"), ["message.send", "thread.token_issued"]);
    assert_eq!(kinds("--thread stranger --kind ' Thread.Deleted'"), ["thread.deleted"]);
    assert_eq!(kinds("--correlation job\u{202e} --since 2020-01-01"), ["message.send"]);
    assert_eq!(kinds("--until 1h"), [""; 0]);
    assert!(w.cli("audit list --thread strangr").failure().contains("there is no thread"));
    assert!(w.cli("audit list --since 01/02/2027").failure().contains("either way round"));

    let table = w.cli("audit list -n 3");
    assert!(table.stderr.contains("older entries"));
    assert!(table.stdout.contains("thread:planner") && table.stdout.contains("job\\u{202e}"), "{}", table.stdout);
}
