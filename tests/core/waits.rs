//! Waiting for a run, and telling silence from work.

use std::time::{Duration, Instant};

use crate::*;

#[test]
fn a_timeout_is_no_error() {
    let (w, _) = granted();
    let run = w.planner.engage(&w.worker);
    let started = Instant::now();
    let answer = w.planner.wait_with(&w.worker, json!({"timeoutMs": 200})).unwrap();
    assert!(started.elapsed() >= Duration::from_millis(200));
    assert_fields(&answer, json!({"threadId": "worker", "runId": run["runId"], "status": "running", "timedOut": true}));
}

#[test]
fn a_wait_on_a_thread_with_no_run_says_idle_at_once() {
    let (w, _) = granted();
    let answer = w.planner.wait_with(&w.worker, json!({"timeoutMs": 45_000})).unwrap();
    assert_fields(&answer, json!({"runId": null, "status": "idle", "timedOut": false}));
}

#[test]
fn a_wait_follows_the_callers_newest_run_else_the_threads_newest() {
    let (w, _) = granted();
    w.planner.send(&w.worker, "older").unwrap();
    let own = w.planner.send(&w.worker, "newer").unwrap();
    let users = w.say(&w.worker, "newest");
    assert_eq!(w.planner.wait(&w.worker).unwrap()["runId"], own["runId"]);
    assert_eq!(w.peer.wait(&w.worker).unwrap()["runId"], users["runId"]);
}

#[test]
fn an_open_wait_stays_with_the_run_that_it_began_with() {
    let w = World::new();
    w.say(&w.worker, "first");
    let run = w.worker.take();
    let seen = || w.worker.read(&w.peer).unwrap()["thread"]["lastSeenAt"].take();
    let wait = w.peer.start_wait(&w.worker);
    eventually("the wait has arrived", || (!seen().is_null()).then_some(()));
    let wait = wait.blocked();
    w.say(&w.worker, "second");
    w.worker.finish(&run, "one").unwrap();
    assert_fields(&wait.join().unwrap(), json!({"runId": run["runId"], "result": "one"}));
}

#[test]
fn a_run_is_found_only_in_its_own_thread() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.say(&w.worker, "task");
    let hidden = w.say(&w.stranger, "secret");
    for run in [hidden["runId"].text(), "run_1_x", "not an id"] {
        assert_eq!(w.planner.wait_with(&w.worker, json!({"runId": run})).code(), "run_not_found", "{run}");
    }
}

#[test]
fn a_result_goes_to_whoever_sent_the_run_or_may_read_the_thread() {
    let w = World::new();
    w.grant_with(&w.planner, &["api"], json!({"operations": ["send", "wait"]}));
    w.grant_with(&w.aide, &["api"], json!({"operations": ["read", "wait"]}));
    let (own, users) = (w.planner.send(&w.worker, "task").unwrap(), w.say(&w.worker, "private"));
    w.worker.drain();
    assert_eq!(w.planner.check_on(&w.worker, &own)["result"], "done");
    assert_eq!(w.aide.check_on(&w.worker, &users)["result"], "done");
    let withheld = w.planner.check_on(&w.worker, &users);
    assert!(withheld["status"] == "completed" && withheld["result"].is_null(), "{withheld}");
}

#[test]
fn two_threads_that_wait_on_each_other_are_told_why_and_how_to_avoid_it() {
    let (w, _) = granted();
    w.grant(&w.worker, &["hq"]);
    for thread in [&w.planner, &w.worker] {
        w.say(thread, "work");
        thread.take();
    }
    for (from, to) in [(&w.planner, &w.worker), (&w.worker, &w.planner)] {
        from.send(to, "task").unwrap();
        let answer = from.wait_with(to, json!({"timeoutMs": 50})).unwrap();
        assert_fields(&answer, json!({"status": "queued", "timedOut": true}));
        assert_mentions(&answer.to_string(), &["not started", "replyWhenDone"]);
    }
}

#[test]
fn send_wait_and_list_say_when_the_target_last_called() {
    let (w, _) = granted();
    let seen = || {
        let listed = w.planner.list(json!({"titleContains": "worker"})).unwrap()["threads"][0].take();
        [w.planner.send(&w.worker, "task").unwrap(), w.planner.wait(&w.worker).unwrap(), listed]
            .map(|answer| answer.get("lastSeenAt").cloned().unwrap())
    };
    assert_eq!(seen(), [Value::Null, Value::Null, Value::Null]);
    let before = jiff::Timestamp::now().as_second();
    w.worker.grants();
    for time in seen() {
        let time = time.text().parse::<jiff::Timestamp>().unwrap().as_second();
        assert!((before..=jiff::Timestamp::now().as_second()).contains(&time));
    }
}
