//! A grant's budget of tasks.

use crate::*;

fn used(w: &World, grant: &str) -> Value {
    w.get(&format!("/grants/{grant}"))["tasksUsed"].take()
}

#[test]
fn sends_that_race_get_exactly_the_budget() {
    let w = World::new();
    let grant = w.grant_with(&w.planner, &["api"], json!({"maxTasks": 5}));
    let send = |_| {
        let planner = w.planner.clone();
        background(move || planner.send("worker", "task"))
    };
    let racing = Vec::from_iter((0..20).map(send));
    let codes = Vec::from_iter(racing.into_iter().map(|it| it.join().code().to_owned()));
    assert_eq!(codes.iter().filter(|code| *code == "grant_exhausted").count(), 15, "{codes:?}");
    assert_eq!((w.queue(&w.worker).list().len(), used(&w, &grant)), (5, json!(5)));
}

#[test]
fn a_retry_a_reply_and_an_answer_are_no_task_and_a_cancel_gives_none_back() {
    let w = World::new();
    let grant = w.grant_with(&w.planner, &["api"], json!({"maxTasks": 2}));
    let send = || w.planner.send_with(&w.worker, "first", json!({"clientRequestId": "k"})).unwrap();
    let first = send();
    w.planner.cancel(&w.planner.send(&w.worker, "second").unwrap()).unwrap();
    assert_eq!(send()["runId"], first["runId"]);
    assert!(w.planner.send(&w.worker, "third").refused("grant_exhausted").contains('2'));

    let run = w.worker.take();
    w.worker.send(&w.planner, "a reply").unwrap();
    let question = w.worker.ask("which?").unwrap()["questionRunId"].take();
    w.planner.send_with(&w.worker, "this", json!({"answersRunId": question})).unwrap();
    w.worker.finish(&run, "done").unwrap();
    assert_eq!(w.planner.wait_with(&w.worker, json!({"runId": first["runId"]})).unwrap()["result"], "done");
    assert_eq!(used(&w, &grant), 2);
}

#[test]
fn a_budget_that_is_used_up_asks_for_attention_until_the_user_raises_it() {
    let w = World::new();
    let grant = w.grant_with(&w.planner, &["api"], json!({"maxTasks": 1}));
    w.planner.send(&w.worker, "first").unwrap();
    w.planner.send(&w.worker, "second").refused("grant_exhausted");
    assert_eq!(w.items("/attention").each("kind"), ["grant_exhausted"]);
    assert!(w.cli("handoffs").ok().contains("1 of 1 tasks"));
    assert!(w.cli("explain planner send worker").stdout.contains("grant_exhausted"));

    w.attenuate(&grant, json!({"maxTasks": 1}));
    w.cli(&format!("grant edit {grant} --max-tasks 2")).ok();
    assert_eq!(w.items("/attention"), json!([]));
    w.planner.send(&w.worker, "second").unwrap();
    w.planner.send(&w.worker, "third").refused("grant_exhausted");
}

#[test]
fn a_renewal_keeps_the_count_and_another_grant_has_its_own() {
    let w = World::new();
    let grant = w.grant_with(&w.planner, &["api"], json!({"maxTasks": 1}));
    w.planner.send(&w.worker, "first").unwrap();
    w.expire(&grant);
    w.renew(&grant);
    w.planner.send(&w.worker, "second").refused("grant_exhausted");
    let other = w.grant_with(&w.planner, &["api"], json!({"maxTasks": 1}));
    assert_eq!(w.planner.send(&w.worker, "second").unwrap()["grantId"], other);
}

#[test]
fn a_thread_that_a_task_starts_counts_against_that_tasks_grant() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    let grant = w.grant_with(&w.planner, &["api"], json!({"maxTasks": 2}));
    w.planner.send(&w.worker, "task").unwrap();
    let run = w.worker.take();
    w.worker.start_worker("api", json!({})).unwrap();
    w.worker.start_worker("api", json!({})).refused("grant_exhausted");
    w.worker.finish(&run, "done").unwrap();
    w.worker.start_worker("api", json!({})).unwrap();
    assert_eq!(used(&w, &grant), 2);
}
