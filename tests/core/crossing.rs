//! The words of a thread with no grant do not leave its project inside another thread's result.

use crate::*;

#[test]
fn the_reason_for_an_interrupt_stays_in_its_project() {
    let (w, _) = granted();
    let sent = w.planner.send_with(&w.worker, "task", json!({"replyWhenDone": true})).unwrap();
    w.worker.take();
    w.peer.call("t3_thread_interrupt", json!({"threadId": "worker", "reason": "SMUGGLED"})).unwrap();
    let seen = [
        w.planner.take(),
        w.planner.check_on(&w.worker, &sent),
        w.planner.handoffs(json!({})),
        w.planner.read(&w.worker).unwrap(),
        w.planner.read_with(&w.worker, json!({"view": "activity"})).unwrap(),
    ];
    assert_mentions(seen[0]["text"].text(), &["interrupted", "peer"]);
    assert!(!json!(seen).to_string().contains("SMUGGLED"), "{seen:?}");
    assert_mentions(&w.timeline(&w.worker).to_string(), &["SMUGGLED"]);
}

#[test]
fn a_thread_made_after_a_revoke_looks_like_one_that_is_missing() {
    let (w, grant) = granted();
    w.revoke(&grant);
    let later = w.thread("later", "api");
    w.planner.read(&w.worker).refused("grant_revoked");
    assert_eq!(w.planner.read(&later), w.planner.read("missing"));
}
