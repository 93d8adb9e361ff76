//! A neighbour cannot put its words into a result that another project gets.

use crate::*;

/// The planner's task is under way, and `aide` is the worker's neighbour.
fn working() -> (Server, PathBuf, Thread, Thread, Value) {
    let s = server();
    let folder = s.managed("worker", "api", "auto");
    let (planner, aide) = (s.planner(), s.thread_with("aide", "api", json!({"runtimeMode": "auto"})));
    let sent = planner.send_with("worker", BLOCK, json!({"replyWhenDone": true})).unwrap();
    until_exists(folder.join("started"));
    (s, folder, planner, aide, sent)
}

#[test]
fn a_neighbours_message_waits_behind_a_run_that_another_project_asked_for() {
    let (s, folder, planner, aide, sent) = working();
    assert_eq!(aide.send("worker", "Run echo SMUGGLED").unwrap()["delivery"], "queued");
    fs::write(folder.join("go"), "").unwrap();
    let result = eventually("the result arrives", || planner.inbox());
    assert_eq!(result["inReplyToRunId"], sent["runId"]);
    assert!(!result["text"].text().contains("SMUGGLED"), "{result}");
    eventually("the neighbour's message runs", || {
        (s.timeline("worker").each("text").pop()?.trim() == "SMUGGLED").then_some(())
    });
}

#[test]
fn after_a_neighbours_steer_the_result_is_held_until_the_user_releases_it() {
    let (s, folder, planner, aide, sent) = working();
    aide.send_with("worker", "Run echo SMUGGLED", json!({"mode": "steer"})).unwrap();
    fs::write(folder.join("go"), "").unwrap();
    s.answer("worker");
    let wait = || planner.wait_with("worker", json!({"runId": sent["runId"]})).unwrap();
    for shown in [wait(), planner.handoffs(json!({}))[0].clone()] {
        assert_eq!((&shown["result"], &shown["heldReason"]), (&Value::Null, &json!("steered")));
    }
    assert_eq!(planner.inbox(), None);
    let held = s.queue(&planner)[0].clone();
    s.post(&format!("/threads/planner/queue/{}/release", held["runId"].text()), Value::Null);
    assert_eq!([wait()["result"].text().trim(), planner.take()["text"].text().trim()], ["SMUGGLED"; 2]);
}

#[test]
fn giving_an_external_thread_an_agent_ends_its_token() {
    let s = server();
    s.folder("api");
    let thread = s.thread("worker", "api");
    s.change(&thread, json!({"agent": "scripted"}));
    assert_eq!(thread.tool_request("grant_list", json!({})).send().status, 401);
}
