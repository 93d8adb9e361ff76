//! `handoff_ask` and `grant_request`.

use crate::*;

#[test]
fn a_question_ends_the_senders_wait_and_its_answer_ends_the_askers() {
    let (w, _) = granted();
    let run = w.planner.engage(&w.worker);
    let (wait, list) = (w.planner.start_wait(&w.worker), w.planner.start("handoff_list", json!({})));
    let asking = w.worker.start("handoff_ask", json!({"message": "which port?"}));
    let question = wait.join().unwrap()["question"].take();
    assert_eq!(question["text"], "which port?");
    assert_eq!(list.join().unwrap()["handoffs"][0]["question"], question);

    let answers = json!({"answersRunId": question["runId"]});
    w.grant(&w.aide, &["api"]);
    w.aide.send_with(&w.worker, "not mine to answer", answers.clone()).refused("run_not_found");
    assert_eq!(w.planner.send_with(&w.worker, "8080", answers.clone()).unwrap()["runId"], run["runId"]);
    assert_fields(&asking.join().unwrap(), json!({"answer": "8080", "timedOut": false}));
    w.planner.send_with(&w.worker, "twice", answers).refused("run_not_found");
    w.worker.finish(&run, "done").unwrap();
    assert_eq!((w.planner.inbox(), w.worker.inbox()), (None, None));
}

#[test]
fn the_result_of_the_questions_run_is_the_answer_and_is_checked_as_a_send() {
    let (w, grant) = granted();
    w.planner.engage(&w.worker);
    let first = w.worker.ask("one?").unwrap();
    assert_fields(&first, json!({"answer": null, "timedOut": true}));
    w.planner.finish(&w.planner.take(), "yes").unwrap();
    assert_eq!(w.worker.answer_to(&first).unwrap()["answer"], "yes");
    w.peer.answer_to(&first).refused("run_not_found");

    let second = w.worker.ask("two?").unwrap();
    w.attenuate(&grant, json!({"operations": ["reply", "wait"]}));
    w.planner.finish(&w.planner.take(), "must not cross").unwrap();
    assert_fields(&w.worker.answer_to(&second).unwrap(), json!({"answer": null, "timedOut": false}));
    assert_eq!(w.holds(&w.worker), NOTHING);
}

#[test]
fn an_answer_after_the_asking_run_has_ended_is_queued() {
    let (w, _) = granted();
    let run = w.planner.engage(&w.worker);
    let asked = w.worker.ask("which?").unwrap();
    w.worker.finish(&run, "I asked").unwrap();
    w.planner.send_with(&w.worker, "that one", json!({"answersRunId": asked["questionRunId"]})).unwrap();
    assert_fields(&w.worker.take(), json!({"text": "that one", "inReplyToRunId": asked["questionRunId"]}));
    assert_eq!(w.planner.inbox(), None);
}

#[test]
fn a_question_is_put_once_and_is_withdrawn_with_its_task() {
    let w = World::new();
    w.grant_with(&w.planner, &["api"], json!({"operations": EVERY_OPERATION}));
    let sent = w.planner.send(&w.worker, "task").unwrap();
    w.worker.take();
    w.worker.ask("which?").unwrap();
    let asking = w.worker.start("handoff_ask", json!({"message": "which?"}));
    assert_eq!(w.holds(&w.planner), ["-"]);
    w.planner.cancel(&sent).unwrap();
    assert_mentions(asking.join().unwrap()["note"].text(), &["your task has ended"]);
    assert_eq!((w.planner.check_on(&w.worker, &sent)["question"].take(), w.planner.inbox()), (Value::Null, None));
}

#[test]
fn only_the_first_question_about_a_task_with_a_result_passes_the_ceiling() {
    let (w, _) = granted();
    w.change(&w.planner, json!({"runtimeMode": "full-access"}));
    w.planner.send_with(&w.worker, "task", json!({"replyWhenDone": true})).unwrap();
    w.worker.take();
    w.planner.engage(&w.peer);
    let held = [(&w.worker, "a?"), (&w.worker, "b?"), (&w.peer, "c?")]
        .map(|(asker, text)| asker.ask(text).unwrap()["heldReason"].take());
    assert_eq!(held, [Value::Null, json!("mode_ceiling"), json!("mode_ceiling")]);
}

#[test]
fn a_question_needs_a_sender_and_reply_and_counts_against_the_loop_limit() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    let grant = w.grant(&w.planner, &["api"]);
    w.worker.ask("anyone?").refused("invalid_request");
    w.planner.engage(&w.worker);
    assert_eq!(
        ["a?", "b?"].map(|text| w.worker.ask(text).unwrap()["heldReason"].take()),
        [Value::Null, json!("loop_limit")]
    );
    let asking = w.worker.start("handoff_ask", json!({"message": "?"}));
    w.attenuate(&grant, json!({"operations": ["send"]}));
    asking.join().refused("capability_denied");
    w.revoke(&grant);
    w.worker.ask("?").refused("grant_revoked");
}

fn request(thread: &Thread, projects: &[&str]) -> Answer {
    thread.call("grant_request", json!({"projects": projects, "reason": "for <b>the</b> health check"}))
}

#[test]
fn a_request_gives_nothing_tells_nothing_and_is_limited() {
    let w = World::new();
    let keys = |answer: Answer| Vec::from_iter(answer.unwrap().as_object().unwrap().keys().cloned());
    assert_eq!(keys(request(&w.planner, &["api"])), keys(request(&w.planner, &["no such project"])));
    w.planner.read(&w.worker).refused("thread_not_found");
    request(&w.planner, &["web"]).unwrap();
    request(&w.planner, &["web"]).refused("limit_reached");
    assert_eq!(w.items("/attention").each("kind"), ["grant_request"; 3]);
    w.change(&w.planner, json!({"archived": true}));
    assert_eq!(w.items("/grant-requests"), json!([]));
}

#[test]
fn the_user_approves_narrows_or_refuses_and_the_thread_is_told_by_the_server() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    w.grant(&w.stranger, &["hq"]);
    w.stranger.send(&w.planner, "counted").unwrap();
    let answer = |projects, verdict, terms| {
        let id = request(&w.planner, projects).unwrap()["requestId"].take();
        let path = format!("/grant-requests/{}/{verdict}", id.text());
        let answered = w.post(&path, terms);
        w.api("POST", &path, Value::Null).problem(&[404]);
        answered
    };
    answer(&["web"], "refuse", json!({"reason": "use api"}));
    let grant = answer(&[" API ", "Web"], "approve", json!({"targetProjectIds": ["api"], "operations": ["read"]}));
    assert_fields(&grant, json!({"sourceThreadId": "planner", "targetProjectIds": ["api"], "operations": ["read"]}));
    w.planner.read(&w.worker).unwrap();
    w.planner.list(json!({"projectId": "web"})).refused("project_not_found");
    assert_eq!(answer(&["Web"], "approve", Value::Null)["operations"], json!(EVERY_OPERATION[..5]));

    assert_eq!(w.stranger.send(&w.planner, "still counted").unwrap()["heldReason"], "loop_limit");
    let told = w.planner.drain();
    assert_mentions(&told[1], &["refused", "use api"]);
    assert_mentions(&told[2], &["approved", grant["id"].text()]);
    assert!(w.timeline(&w.planner).list().iter().all(|item| item["createdBy"] != "user"));
}
