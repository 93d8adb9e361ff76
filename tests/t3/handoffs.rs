//! The hand-off tools and links, with a T3 thread at either end.

use crate::*;

#[test]
fn a_t3_planner_starts_a_managed_thread_and_gets_its_result() {
    let profile =
        format!("[agents.profiles.scripted]\ncommand = [{:?}, 'scripted-agent']", env!("CARGO_BIN_EXE_hallpass"));
    let pair = Pair::on(Server::with().config(&profile).start(), Protocol::V1);
    pair.patch("/projects/api", json!({"agents": ["scripted"]}));
    pair.grant_with("planner", &["api"], json!({"operations": ["start", "send", "wait"]}));
    let started = pair.planner.call("handoff_start", json!({"projectId": "api", "message": "Repeat"})).unwrap();
    let result = pair.t3.await_turn("planner");
    assert!(result.starts_with(&format!("[hallpass] Result of {}", started["runId"].text())), "{result}");
    assert_eq!(pair.planner.call("handoff_list", json!({})).unwrap()["handoffs"].each("status"), ["completed"]);
}

#[test]
fn a_t3_workers_question_is_answered_by_a_turn_of_the_planner() {
    in_both(|pair| {
        let worker = pair.t3.start_agent(&pair, "worker");
        pair.planner.send_with("worker", "task", json!({"replyWhenDone": true})).unwrap();
        pair.t3.await_turn("worker");
        let asking = worker.start("handoff_ask", json!({"message": "Which port?"}));
        assert!(pair.t3.await_turn("planner").contains("Which port?"));
        pair.t3.answer("planner", "8080");
        assert_eq!(asking.join().unwrap()["answer"], "8080");
    });
}

#[test]
fn cancelling_a_hand_off_stops_its_turn_in_t3() {
    let pair = Pair::new(Protocol::V2);
    pair.patch(&format!("/grants/{}", pair.grant), json!({"operations": ["send", "wait", "cancel"]}));
    let run = pair.planner.send("worker", "task").unwrap()["runId"].clone();
    pair.t3.await_turn("worker");
    pair.planner.call("handoff_cancel", json!({"threadId": "worker", "runId": run})).unwrap();
    eventually("the turn stops", || (pair.t3.turns("worker")[0].status == "interrupted").then_some(()));
}

#[test]
fn a_task_and_its_result_cross_a_link_between_two_t3s() {
    let here = Pair::new(Protocol::V1);
    let there = Pair::on(Server::with().flags(&["--link-listen", "127.0.0.1:0"]).start(), Protocol::V2);
    let invite = there.post("/invites", json!({"targetProjectIds": ["api"]}))["invite"].clone();
    here.post("/links", json!({"invite": invite, "name": "vm"}));
    let environment = there.environment_id();
    here.grant_with("planner", &["api"], json!({"environmentId": environment}));
    here.planner.send_with("worker", "task", json!({"environmentId": environment, "replyWhenDone": true})).unwrap();
    assert!(there.t3.await_turn("worker").contains(&here.environment_id()));
    there.t3.answer("worker", "done over there");
    assert!(here.t3.await_turn("planner").contains("done over there"));
    assert!(here.t3.prompts("worker").is_empty());
}
