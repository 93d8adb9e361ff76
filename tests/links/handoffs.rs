//! The hand-off tools across a link.

use super::*;

fn startable() -> Pair {
    let vm = Server::with().config(IDLE_AGENT).flags(&LISTEN).world();
    vm.allow_starts("api");
    let p = Pair::join(World::new(), vm, json!({"operations": EVERY_OPERATION}));
    p.pc.planner.start_worker("api", p.abroad(json!({}))).refused("capability_denied");
    p.pc.patch(&format!("/grants/{}", p.grant), json!({"operations": EVERY_OPERATION}));
    p
}

#[test]
fn a_worker_is_started_listed_and_cancelled_on_the_other_machine() {
    let p = startable();
    let start = || {
        p.pc.planner.start_worker("api", p.abroad(json!({"clientRequestId": "k", "interactionMode": "plan"}))).unwrap()
    };
    let started = start();
    assert_eq!((start(), started["environmentId"].text()), (started.clone(), &*p.there));
    assert_eq!(p.vm.get(&format!("/threads/{}", started["threadId"].text()))["startedByThreadId"], "planner");
    let rows = p.pc.planner.handoffs(json!({}));
    assert_eq!(
        (rows.each("runId"), rows.each("projectId")),
        (vec![started["runId"].text().into()], vec!["api".into()])
    );
    assert_eq!(p.pc.items("/handoffs").each("environmentId"), [&*p.there]);

    p.pc.grant_with(&p.pc.aide, &["api"], p.abroad(json!({"operations": EVERY_OPERATION})));
    p.pc.aide.cancel(&started).refused("run_not_found");
    assert_eq!(p.pc.planner.cancel(&started).unwrap()["status"], "interrupted");
    p.pc.await_queue(&p.pc.planner, 1);
    assert_eq!(p.pc.planner.take()["inReplyToRunId"], started["runId"]);
}

#[test]
fn a_link_gives_neither_start_nor_cancel_unless_its_invite_did() {
    let p = Pair::new();
    assert_eq!(p.vm.get(&format!("/grants/{}", p.link_grant()))["operations"], json!(EVERY_OPERATION[..5]));
    p.pc.api("PATCH", &format!("/grants/{}", p.grant), json!({"operations": EVERY_OPERATION})).problem(&[400, 422]);
    let sent = p.send("task", json!({})).unwrap();
    p.vm.worker.take();
    p.pc.planner.cancel(&sent).refused("capability_denied");
}

#[test]
fn one_list_waits_on_both_machines() {
    let p = Pair::new();
    p.pc.planner.send(&p.pc.aide, "here").unwrap();
    p.send("there", json!({})).unwrap();
    let waiting = p.pc.planner.start("handoff_list", json!({}));
    p.vm.worker.finish(&p.vm.worker.take(), "far result").unwrap();
    let rows = waiting.join().unwrap()["handoffs"].take();
    assert_eq!(
        (rows.each("status"), &rows[0]["result"]),
        (vec!["completed".into(), "queued".into()], &json!("far result"))
    );
    p.pc.revoke(&p.grant);
    assert_eq!(p.pc.planner.handoffs(json!({})).each("status"), ["withheld", "queued"]);
}

#[test]
fn a_question_crosses_the_link_and_is_answered_either_way() {
    let p = Pair::new();
    p.send("task", json!({"replyWhenDone": true})).unwrap();
    p.vm.worker.take();
    let wait = p.start_wait();
    let asking = p.vm.worker.start("handoff_ask", json!({"message": "which port?"}));
    let question = wait.join().unwrap()["question"].take();
    assert_eq!(question["text"], "which port?");
    p.send("8080", json!({"answersRunId": question["runId"]})).unwrap();
    assert_eq!(asking.join().unwrap()["answer"], "8080");
    assert_eq!(p.pc.planner.inbox(), None);

    let asking = p.vm.worker.start("handoff_ask", json!({"message": "and the host?"}));
    p.pc.await_queue(&p.pc.planner, 1);
    p.pc.planner.finish(&p.pc.planner.take(), "localhost").unwrap();
    assert_eq!(asking.join().unwrap()["answer"], "localhost");
}

#[test]
fn a_renewal_brings_the_result_that_the_expiry_kept_on_the_other_machine() {
    let p = Pair::new();
    p.send("task", json!({"replyWhenDone": true})).unwrap();
    let run = p.vm.worker.take();
    p.pc.expire(&p.grant);
    p.vm.worker.finish(&run, "overnight").unwrap();
    assert_eq!(p.pc.planner.handoffs(json!({})).each("status"), ["withheld"]);
    assert_eq!(p.pc.planner.inbox(), None);
    p.pc.renew(&p.grant);
    p.pc.await_queue(&p.pc.planner, 1);
    assert_eq!(p.pc.planner.drain(), ["overnight"]);
    assert_eq!(p.pc.planner.handoffs(json!({})).each("result"), ["overnight"]);
}

#[test]
fn a_hold_on_the_other_machine_is_shown_here() {
    let p = Pair::with(&["--loop-limit", "1"], json!({}));
    let held = ["one", "two"].map(|text| p.send(text, json!({})).unwrap())[1].clone();
    let shown = eventually("the hold is shown", || p.pc.items("/attention").list().first().cloned());
    assert_eq!(
        [&shown["kind"], &shown["runId"], &shown["environmentId"]],
        [&json!("hold"), &held["runId"], &json!(p.there)]
    );
}

#[test]
fn a_cancel_withdraws_the_question_that_had_crossed_the_link() {
    let p = startable();
    let sent = p.send("task", json!({})).unwrap();
    p.vm.worker.take();
    let asking = p.vm.worker.start("handoff_ask", json!({"message": "which?"}));
    p.pc.await_queue(&p.pc.planner, 1);
    p.pc.planner.cancel(&sent).unwrap();
    assert_eq!((asking.join().unwrap()["answer"].take(), p.pc.planner.inbox()), (Value::Null, None));
}

#[test]
fn a_hand_off_that_the_user_cancels_there_does_not_wake_its_planner() {
    let p = startable();
    p.pc.planner.start_worker("api", p.abroad(json!({"replyWhenDone": true}))).unwrap();
    assert_eq!(p.pc.post("/threads/planner/interrupt", json!({"cancelHandoffs": true}))["cancelledHandoffs"], 1);
    let runs = || p.pc.planner.read("planner").unwrap()["thread"]["runCount"].take();
    eventually("the result arrives", || (runs() == 1).then_some(()));
    assert_eq!((p.pc.queue("planner"), p.pc.planner.inbox()), (json!([]), None));
}

#[test]
fn a_start_is_refused_if_the_destination_would_ignore_its_mode_base_or_model() {
    let (p, proxy) = Pair::proxied();
    proxy.rewrite_json("sync", |it| drop(it["link"].as_object_mut().unwrap().remove("revision")));
    p.vm.patch(&format!("/grants/{}", p.link_grant()), json!({"operations": EVERY_OPERATION}));
    let widen = || p.pc.api("PATCH", &format!("/grants/{}", p.grant), json!({"operations": EVERY_OPERATION}));
    eventually("the link allows starts", || (widen().status == 200).then_some(()));
    for choice in [json!({"interactionMode": "plan"}), json!({"base": "main"}), json!({"model": "haiku"})] {
        assert!(p.pc.planner.start_worker("api", p.abroad(choice)).refused("invalid_request").contains("upgrade"));
    }
    assert!(proxy.calls().is_empty());
}
