//! Either program down, slow or changed under the other. A turn starts once, and only where it may.

use crate::*;

/// Ends the worker's turn, and checks that it was the only one and that the planner has its answer.
#[track_caller]
fn assert_runs_once(pair: &Pair) {
    pair.t3.await_turn("worker");
    pair.t3.answer("worker", "done");
    assert_eq!(pair.await_end()["result"], "done");
    assert_eq!((pair.t3.prompts("worker").len(), pair.timeline("worker").list().len()), (1, 2));
}

/// Sends a task whose command reaches T3, and is not run yet.
fn send_and_stall(pair: &Pair) {
    pair.t3.state.lock().stalls_commands = true;
    pair.planner.send("worker", "task").unwrap();
    pair.await_commands(1);
}

#[test]
fn a_task_waits_while_t3_is_down() {
    in_both(|pair| {
        pair.t3.stop();
        pair.await_state("unreachable");
        assert_eq!(pair.planner.send("worker", "task").unwrap()["status"], "queued");
        pair.restart();
        pair.t3.resume();
        assert_runs_once(&pair);
    });
}

#[test]
fn a_lost_answer_starts_no_second_turn() {
    in_both(|pair| {
        pair.t3.state.lock().loses_answers = true;
        pair.planner.send("worker", "task").unwrap();
        assert_runs_once(&pair);
    });
}

#[test]
fn a_slow_command_and_its_repeat_after_a_crash_start_one_turn() {
    in_both(|pair| {
        send_and_stall(&pair);
        pair.restart();
        pair.await_commands(2);
        pair.t3.state.lock().stalls_commands = false;
        assert_runs_once(&pair);
    });
}

#[test]
fn a_command_that_died_with_t3_is_sent_again() {
    in_both(|pair| {
        send_and_stall(&pair);
        pair.t3.stop();
        pair.t3.state.lock().stalls_commands = false;
        pair.t3.resume();
        assert_runs_once(&pair);
    });
}

#[test]
fn a_turn_that_ends_while_hallpass_is_down_gives_its_result_once() {
    in_both(|pair| {
        pair.planner.send_with("worker", "task", json!({"replyWhenDone": true})).unwrap();
        pair.t3.await_turn("worker");
        pair.crash();
        pair.t3.answer("worker", "done");
        pair.start();
        assert!(pair.t3.await_turn("planner").contains("done"));
        pair.restart();
        pair.t3.answer("planner", "thanks");
        pair.await_thread("planner", "status", "completed");
        assert_eq!((pair.t3.prompts("worker").len(), pair.t3.prompts("planner").len()), (1, 1));
    });
}

#[test]
fn a_turn_that_dies_with_t3_is_interrupted_and_not_run_again() {
    in_both(|pair| {
        pair.planner.send("worker", "task").unwrap();
        pair.t3.await_turn("worker");
        pair.t3.stop();
        pair.t3.resume();
        assert_eq!(pair.await_end()["status"], "interrupted");
        assert_eq!(pair.t3.prompts("worker").len(), 1);
    });
}

#[test]
fn a_revoked_pairing_stops_t3s_agents_and_loses_nothing() {
    in_both(|pair| {
        pair.t3.state.lock().token = None;
        pair.planner.send("worker", "task").unwrap();
        assert!(pair.await_state("unpaired")["problem"].text().contains("hallpass t3 connect"));
        assert_eq!(pair.planner.tool_request("grant_list", json!({})).send().status, 401);
        assert!(pair.t3.prompts("worker").is_empty());
        pair.t3.connect(&pair);
        assert!(pair.t3.await_turn("worker").contains("task"));
        assert_eq!(pair.state(&pair.grant), "active");
    });
}

#[test]
fn a_mode_that_was_broadened_unheard_holds_the_task() {
    in_both(|pair| {
        pair.t3.state.lock().withholds_events = true;
        pair.t3.change("worker", |it| it.runtime_mode = "full-access");
        assert!(pair.planner.send("worker", "task").unwrap()["heldReason"].is_null());
        assert_eq!(pair.await_hold().1, "mode_ceiling");
        assert!(pair.t3.prompts("worker").is_empty());
    });
}

#[test]
fn a_command_is_not_sent_again_to_a_thread_that_has_been_broadened_since() {
    in_both(|pair| {
        send_and_stall(&pair);
        pair.t3.stop();
        pair.t3.state.lock().stalls_commands = false;
        pair.t3.change("worker", |it| it.runtime_mode = "full-access");
        pair.t3.resume();
        let ended = pair.await_end();
        assert!(ended["status"] == "failed" && ended["result"].text().contains("mode_ceiling"), "{ended}");
        assert!(pair.t3.prompts("worker").is_empty());
    });
}

#[test]
fn archiving_in_the_middle_of_a_run_ends_it_and_the_queue() {
    in_both(|pair| {
        pair.planner.send_with("worker", "task", json!({"replyWhenDone": true})).unwrap();
        pair.t3.await_turn("worker");
        pair.planner.send("worker", "behind it").unwrap();
        pair.t3.change("worker", |it| it.archived = true);
        assert!(pair.t3.await_turn("planner").contains("archived"));
        assert_eq!(pair.await_end()["status"], "cancelled");
        assert_eq!(pair.planner.send("worker", "more").code(), "thread_not_sendable");
    });
}

#[track_caller]
fn assert_is_the_users_answer(pair: &Pair) {
    let ended = pair.await_end();
    assert!(ended["status"] == "interrupted" && !ended.to_string().contains("for the user"), "{ended}");
}

#[test]
fn the_answer_to_what_the_user_types_during_a_task_is_no_result() {
    let pair = Pair::new(Protocol::V1);
    pair.planner.send_with("worker", "task", json!({"replyWhenDone": true})).unwrap();
    pair.t3.await_turn("worker");
    pair.t3.say("worker", "a private question");
    pair.t3.answer("worker", "for the user");
    assert_is_the_users_answer(&pair);
    let result = pair.t3.await_turn("planner");
    assert!(result.contains("the answer is theirs") && !result.contains("for the user"), "{result}");
}

#[test]
fn a_turn_whose_agent_cannot_start_fails_though_t3_shows_it_as_starting() {
    let pair = Pair::new(Protocol::V1);
    pair.planner.send("worker", "task").unwrap();
    pair.t3.await_turn("worker");
    pair.t3.change("worker", |it| (it.turns[0].status, it.start_failed) = ("starting", true));
    assert_eq!(pair.await_end()["status"], "failed");
}

#[test]
fn the_user_typing_at_the_same_moment_loses_neither_message() {
    in_both(|pair| {
        send_and_stall(&pair);
        pair.t3.say("worker", "mine");
        pair.t3.state.lock().stalls_commands = false;
        eventually("both arrive", || (pair.t3.prompts("worker").len() == 2).then_some(()));
        pair.t3.answer("worker", "for the user");
        // Protocol 1 has no queue, so the two share a turn.
        if pair.is_v1() {
            assert_is_the_users_answer(&pair);
        } else {
            pair.t3.answer("worker", "for the planner");
            assert_eq!(pair.await_end()["result"], "for the planner");
        }
        let timeline = eventually("both are mirrored", || {
            Some(pair.timeline("worker")).filter(|items| items.each("text").contains(&"mine".into()))
        });
        let by_user = timeline.list().iter().filter(|item| item["createdBy"] == "user");
        assert_eq!(Vec::from_iter(by_user.map(|item| item["text"].text())), ["mine"]);
    });
}
