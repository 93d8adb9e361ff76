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
    assert!(result.contains(&format!("Result of {}", started["runId"].text())), "{result}");
    assert_eq!(pair.planner.call("handoff_list", json!({})).unwrap()["handoffs"].each("status"), ["completed"]);
}

#[test]
fn a_planner_starts_a_thread_in_t3_and_gets_its_result() {
    in_both(|pair| {
        let start = json!({"projectId": "api", "message": "Add /health", "title": "Health"});
        assert_eq!(pair.planner.call("handoff_start", start.clone()).code(), "capability_denied");
        pair.patch(&format!("/grants/{}", pair.grant), json!({"operations": ["start", "send", "wait"]}));
        pair.t3.change("worker", |it| it.agent = "codex");
        pair.t3.stop();
        let started = pair.planner.call("handoff_start", start).unwrap();
        let id = started["threadId"].text();
        pair.t3.resume();
        eventually("T3 has the thread", || pair.t3.state.lock().threads.contains_key(id).then_some(()));
        assert!(pair.t3.await_turn(id).contains("Add /health"));
        let made = pair.t3.change(id, |it| (it.project.clone(), it.title.clone(), it.runtime_mode, it.agent));
        assert_eq!(made, ("api".into(), "Health".into(), "approval-required", "codex"));

        let own = json!({"projectId": "api", "message": "More"});
        assert_eq!(pair.t3.start_agent(&pair, id).call("handoff_start", own).code(), "capability_denied");
        pair.t3.answer(id, "added");
        assert!(pair.t3.await_turn("planner").contains("added"));
    });
}

#[test]
fn a_thread_that_t3_cannot_make_fails_its_task_with_the_cause() {
    let pair = Pair::new(Protocol::V2);
    pair.planner.call("handoff_start", json!({"projectId": "hq", "message": "Task", "agent": "codex"})).unwrap();
    assert!(pair.t3.await_turn("planner").contains("none of its threads runs codex"));
    assert_eq!(pair.t3.state.lock().threads.len(), 2);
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
