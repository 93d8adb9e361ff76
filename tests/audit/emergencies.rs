//! `pause`, `resume` and `grant revoke --all`.

use crate::support::*;

#[test]
fn a_pause_stops_calls_across_projects_and_outlasts_a_crash() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    w.planner.send(&w.worker, "started").unwrap();
    let run = w.worker.take();
    let wait = w.planner.start_wait(&w.worker);

    w.cli("pause --reason 'odd traffic'").ok();
    assert_eq!(wait.join().code(), "paused");
    w.restart();
    assert_eq!(w.planner.send(&w.worker, "more").code(), "paused");
    assert_eq!(w.planner.read(&w.worker).code(), "paused");
    assert_eq!(w.worker.send(&w.planner, "reply").code(), "paused");
    assert_eq!(w.planner.read(&w.stranger).code(), "thread_not_found");
    assert_eq!(w.planner.send(&w.aide, "next door").code(), "allowed");
    w.worker.finish(&run, "done").unwrap();

    let first = w.get("/pause");
    assert_eq!((&first["paused"], &first["reason"]), (&json!(true), &json!("odd traffic")));
    assert_eq!(w.cli("--json pause").json(), first);

    assert_eq!(
        w.cli("--json resume").json(),
        json!({"paused": false, "since": null, "reason": null, "interrupted": false})
    );
    w.cli("resume").ok();
    assert_eq!(w.planner.read(&w.worker).code(), "allowed");
    assert_eq!(w.audit("kind=server").each("kind"), ["server.paused", "server.resumed"]);
    assert_eq!(w.audit(&format!("kind=call.refused&grantId={grant}"))[0]["detail"]["code"], "paused");
}

#[test]
fn what_was_queued_waits_for_the_resume_and_the_users_messages_do_not() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.planner.send(&w.worker, "from afar").unwrap();
    w.post("/pause", Value::Null);
    w.say(&w.worker, "from the user");
    assert_eq!(w.worker.drain(), ["from the user"]);

    let inbox = w.worker.start("thread_inbox", json!({}));
    w.post("/resume", Value::Null);
    assert_eq!(inbox.join().unwrap()["run"]["text"], "from afar");
}

#[test]
fn revoking_all_ends_every_grant_for_good() {
    let w = World::new();
    let earlier = w.grant(&w.aide, &["api"]);
    w.aide.send(&w.worker, "left behind").unwrap();
    w.revoke(&earlier);
    let live = [w.grant(&w.planner, &["api"]), w.grant(&w.worker, &["web"])];
    w.planner.send(&w.worker, "queued").unwrap();
    let wait = w.planner.start_wait(&w.worker);

    assert!(w.cli("grant revoke").failure().contains("<GRANT>"));
    assert!(w.cli("grant revoke planner --all").failure().contains("cannot be used with"));
    assert_eq!(w.cli("--json grant revoke --all").json(), json!({"revokedGrantIds": live, "cancelled": 0}));
    assert_eq!(wait.join().code(), "grant_revoked");
    w.restart();
    assert_eq!(w.worker.read(&w.stranger).code(), "grant_revoked");
    assert_eq!(w.queue(&w.worker).each("grantState"), ["revoked", "revoked"]);
    let again = w.cli("--json grant revoke --all --cancel-queued").json();
    assert_eq!(again, json!({"revokedGrantIds": [], "cancelled": 2}));
}
