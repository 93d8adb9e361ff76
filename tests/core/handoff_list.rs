//! `handoff_list`, `handoff_cancel` and the renewal of a grant.

use crate::*;

#[test]
fn the_list_has_only_the_callers_own_newest_first_and_in_pages() {
    let (w, _) = granted();
    let sent = [&w.worker, &w.aide, &w.stranger].map(|to| w.planner.send(to, "task").unwrap()["runId"].clone());
    w.peer.send(&w.worker, "not the planner's").unwrap();
    w.worker.finish(&w.worker.take(), "built").unwrap();
    w.aide.take();
    let rows = w.planner.handoffs(json!({}));
    assert_eq!(rows.each("status"), ["queued", "running", "completed"]);
    assert_fields(&rows[2], json!({"threadId": "worker", "projectId": "api", "runId": sent[0], "result": "built"}));
    assert_eq!(w.planner.handoffs(json!({"statuses": ["running"]})).each("threadId"), ["aide"]);
    let first = w.planner.call("handoff_list", json!({"limit": 2})).unwrap();
    assert_eq!(w.planner.handoffs(json!({"cursor": first["nextCursor"]})).each("threadId"), ["worker"]);
    w.peer.call("handoff_list", json!({"runIds": [sent[0]]})).refused("run_not_found");
    assert_eq!(w.items("/handoffs?projectId=web").each("senderThreadId"), ["planner"]);
}

#[test]
fn a_list_waits_for_any_or_all() {
    let (w, _) = granted();
    let runs = [&w.worker, &w.peer].map(|to| w.planner.engage(to));
    let (any, all) =
        (w.planner.start("handoff_list", json!({})), w.planner.start("handoff_list", json!({"until": "all"})));
    w.worker.finish(&runs[0], "one").unwrap();
    assert_eq!(any.join().unwrap()["handoffs"].each("status"), ["running", "completed"]);
    let all = all.blocked();
    w.peer.finish(&runs[1], "two").unwrap();
    let all = all.join().unwrap();
    assert_eq!((all["handoffs"].each("result"), &all["timedOut"]), (vec!["two".into(), "one".into()], &json!(false)));
}

#[test]
fn a_hundred_long_results_fit_one_answer() {
    let w = Server::with().flags(&["--loop-limit", "1000"]).world();
    w.grant(&w.planner, &["api"]);
    for _ in 0..100 {
        w.worker.finish(&w.planner.engage(&w.worker), &"é\"".repeat(2000)).unwrap();
    }
    let rows = w.planner.handoffs(json!({}));
    assert_eq!(rows.list().len(), 100);
    assert!(rows.list().iter().all(|row| row["textTruncated"] == true && row["result"] != ""));
}

#[test]
fn a_revoke_withholds_a_hand_off_and_ends_a_waiting_list() {
    let (w, grant) = granted();
    let run = w.planner.engage(&w.worker);
    let waiting = w.planner.start("handoff_list", json!({}));
    w.revoke(&grant);
    assert_eq!(waiting.join().unwrap()["handoffs"].each("status"), ["withheld"]);
    w.worker.finish(&run, "secret").unwrap();
    let rows = w.planner.handoffs(json!({}));
    assert_fields(&rows[0], json!({"status": "withheld", "result": null, "activity": null}));
    w.api("POST", &format!("/grants/{grant}/renew"), json!({"expiresAt": from_now(60)})).problem(&[409]);
}

#[test]
fn activity_needs_read() {
    let (w, grant) = granted();
    w.planner.engage(&w.worker);
    assert!(w.planner.handoffs(json!({}))[0]["activity"].is_object());
    w.attenuate(&grant, json!({"operations": ["send", "wait"]}));
    assert_fields(&w.planner.handoffs(json!({}))[0], json!({"status": "running", "activity": null}));
}

#[test]
fn a_renewed_grant_takes_over_and_delivers_what_was_withheld_once() {
    let (w, grant) = granted();
    for to in [&w.worker, &w.peer] {
        w.planner.send_with(to, "task", json!({"replyWhenDone": true})).unwrap();
    }
    let (ended, open) = (w.worker.take(), w.peer.take());
    w.expire(&grant);
    w.worker.finish(&ended, "while it was expired").unwrap();
    assert_eq!(w.planner.inbox(), None);
    assert_eq!(w.planner.handoffs(json!({})).each("status"), ["withheld", "withheld"]);

    assert_mentions(&w.cli("status").ok(), &[&format!("hallpass grant renew {grant}")]);

    let renewed = w.renew(&grant);
    assert_eq!(w.items("/attention"), json!([]));
    for id in [&grant, &renewed] {
        assert_eq!(w.items(&format!("/handoffs?grantId={id}")).each("threadId"), ["peer", "worker"]);
    }
    assert!(w.get(&format!("/grants/{renewed}"))["lastUsedAt"].is_string(), "its record of use goes on");
    assert_eq!((w.state(&grant), w.state(&renewed)), ("expired".into(), "active".into()));
    assert_eq!(w.peer.send(&w.planner, "a reply").unwrap()["grantId"], renewed);
    w.peer.finish(&open, "afterwards").unwrap();
    assert_eq!(w.planner.drain(), ["while it was expired", "a reply", "afterwards"]);
    w.api("POST", &format!("/grants/{grant}/renew"), json!({"expiresAt": from_now(60)})).problem(&[409]);
}

#[test]
fn a_queued_run_is_cancelled_with_send_and_a_started_one_with_cancel() {
    let (w, grant) = granted();
    let [running, queued] = ["a", "b"].map(|text| w.planner.send(&w.worker, text).unwrap());
    let run = w.worker.take();
    assert_eq!(w.planner.cancel(&queued).unwrap()["status"], "cancelled");
    assert_mentions(w.planner.cancel(&running).refused("capability_denied"), &["cancel"]);
    w.patch(&format!("/grants/{grant}"), json!({"operations": EVERY_OPERATION}));
    for _ in 0..2 {
        assert_eq!(w.planner.cancel(&running).unwrap()["status"], "interrupted");
    }
    assert_eq!(w.worker.finish(&run, "late").unwrap()["status"], "interrupted");
    assert_eq!(w.worker.inbox(), None);
}

#[test]
fn only_its_sender_can_cancel_a_run_and_the_loop_count_stays() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    for thread in [&w.planner, &w.aide] {
        w.grant_with(thread, &["api"], json!({"operations": EVERY_OPERATION}));
    }
    let (sent, said) = (w.planner.send(&w.worker, "task").unwrap(), w.say(&w.peer, "the user's"));
    w.aide.cancel(&sent).refused("run_not_found");
    w.peer.cancel(&sent).refused("run_not_found");
    w.stranger.cancel(&sent).refused("thread_not_found");
    w.planner.cancel(&merged(said, json!({"threadId": "peer"}))).refused("run_not_found");
    w.planner.cancel(&sent).unwrap();
    assert_eq!(w.planner.send(&w.worker, "again").unwrap()["heldReason"], "loop_limit");
}
