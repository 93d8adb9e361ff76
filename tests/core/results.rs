//! `replyWhenDone`: a run's end comes back to its sender as a message.

use crate::*;

fn ask(from: &Thread, to: &Thread) -> Value {
    from.send_with(to, "task", json!({"replyWhenDone": true})).unwrap()
}

#[test]
fn the_result_is_queued_for_the_sender_once() {
    let (w, grant) = granted();
    let sent = ask(&w.planner, &w.worker);
    let run = w.worker.take();
    w.restart();
    let inbox = w.planner.start("thread_inbox", json!({}));
    w.worker.finish(&run, "the answer").unwrap();
    w.worker.finish(&run, "a second thought").unwrap();
    let result = &inbox.join().unwrap()["run"];
    assert_fields(
        result,
        json!({"inReplyToRunId": sent["runId"], "senderThreadId": "worker", "createdBy": "agent", "grantId": grant,
               "correlationId": sent["correlationId"]}),
    );
    assert_mentions(result["text"].text(), &["the answer"]);
    assert_eq!(w.planner.drain().len(), 1);
    assert_eq!(w.worker.drain(), NOTHING, "finishing a result asks for nothing back");
}

#[test]
fn no_result_is_queued_unless_it_was_asked_for() {
    let (w, _) = granted();
    w.planner.send(&w.worker, "task").unwrap();
    w.worker.drain();
    assert_eq!(w.queue(&w.planner), json!([]));
}

#[test]
fn a_run_that_fails_is_stopped_or_never_starts_is_reported_too() {
    let (w, _) = granted();
    let sent = [(); 4].map(|()| ask(&w.planner, &w.worker));
    let failure = json!({"runId": w.worker.take()["runId"], "result": "no disk", "status": "failed"});
    w.worker.call("thread_finish", failure).unwrap();
    w.worker.take();
    w.post("/threads/worker/interrupt", Value::Null);
    w.cancel(&w.worker, &sent[2]).ok();
    w.change(&w.worker, json!({"archived": true}));
    let words: [&[&str]; 4] = [&["failed", "no disk"], &["interrupted"], &["cancelled"], &["cancelled"]];
    for (sent, words) in sent.iter().zip(words) {
        let report = w.planner.take();
        assert_eq!(report["inReplyToRunId"], sent["runId"]);
        assert_mentions(report["text"].text(), words);
        w.planner.finish(&report, "noted").unwrap();
    }
}

#[test]
fn asking_for_a_result_needs_wait_but_neither_read_nor_reply() {
    let w = World::new();
    w.grant_with(&w.planner, &["web"], json!({"operations": ["list", "read", "send", "reply"]}));
    let refusal = w.planner.send_with(&w.stranger, "task", json!({"replyWhenDone": true}));
    assert_mentions(refusal.refused("capability_denied"), &["wait"]);
    assert_eq!(w.queue(&w.stranger), json!([]));
    w.grant_with(&w.planner, &["api"], json!({"operations": ["send", "wait"]}));
    ask(&w.planner, &w.worker);
    w.worker.drain();
    assert_eq!(w.planner.drain().len(), 1);
}

#[test]
fn no_result_reaches_a_sender_that_may_no_longer_wait() {
    let w = World::new();
    let removals: [&dyn Fn(&str); 3] = [
        &|grant| drop(w.revoke(grant)),
        &|grant| drop(w.attenuate(grant, json!({"operations": ["send", "reply"]}))),
        &|grant| w.expire(grant),
    ];
    for remove in removals {
        let grant = w.grant(&w.planner, &["api"]);
        ask(&w.planner, &w.worker);
        remove(&grant);
        assert_eq!(w.worker.drain(), ["task"]);
        assert_eq!(w.queue(&w.planner), json!([]));
        w.revoke(&grant);
    }
}

#[test]
fn a_result_is_neither_held_nor_counted() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    w.change(&w.planner, json!({"runtimeMode": "full-access"}));
    w.change(&w.stranger, json!({"runtimeMode": "full-access"}));
    w.grant(&w.planner, &["api"]);
    w.grant(&w.stranger, &["hq"]);
    ask(&w.planner, &w.worker);
    w.worker.drain();
    w.stranger.send(&w.planner, "the only one counted").unwrap();
    ask(&w.planner, &w.peer);
    w.peer.drain();
    assert_eq!(w.holds(&w.planner), ["-", "-", "-"]);
    assert_eq!(w.planner.drain().len(), 3);
}

#[test]
fn a_result_comes_back_within_one_project_with_no_grant() {
    let w = World::new();
    let sent = ask(&w.planner, &w.aide);
    w.aide.drain();
    assert_eq!(w.planner.take()["inReplyToRunId"], sent["runId"]);
}

#[test]
fn a_run_can_finish_after_its_sender_is_archived_or_deleted() {
    let w = World::new();
    ask(&w.planner, &w.aide);
    ask(&w.peer, &w.worker);
    w.change(&w.planner, json!({"archived": true}));
    w.delete("/threads/peer");
    assert_eq!((w.aide.drain().len(), w.worker.drain().len()), (1, 1));
    assert_eq!(w.queue(&w.planner), json!([]));
}

#[test]
fn the_answer_to_a_result_is_not_shown_to_the_thread_whose_result_it_was() {
    let (w, _) = granted();
    w.grant_with(&w.worker, &["hq"], json!({"operations": ["wait"]}));
    ask(&w.planner, &w.worker);
    w.worker.drain();
    w.planner.finish(&w.planner.take(), "for the user alone").unwrap();
    assert_fields(&w.worker.wait(&w.planner).unwrap(), json!({"status": "completed", "result": null}));
}
