//! Files and budgets across a link.

use std::fs;

use super::*;

fn content(given: &Value) -> Vec<u8> {
    fs::read(given["files"][0]["path"].text()).unwrap()
}

#[test]
fn files_cross_with_a_task_a_reply_and_a_result() {
    let p = Pair::new();
    let large = Vec::from_iter((0..1_200_000_u32).map(|at| (at % 251) as u8));
    fs::write(p.pc.give_file("hq", "picture.png"), &large).unwrap();
    fs::write(p.pc.give_file("hq", "empty"), "").unwrap();
    p.send("task", json!({"files": ["picture.png", "empty"], "replyWhenDone": true})).unwrap();
    let task = p.vm.worker.take();
    assert!(content(&task) == large && task["files"][1]["size"] == 0);

    p.vm.give_file("api", "note");
    p.vm.worker.send_with("planner", "so far", json!({"environmentId": p.here, "files": ["note"]})).unwrap();
    let finish = json!({"runId": task["runId"], "result": "done", "files": [task["files"][0]["path"]]});
    p.vm.worker.call("thread_finish", finish).unwrap();
    p.pc.await_queue(&p.pc.planner, 2);
    let reply = p.pc.planner.take();
    assert_eq!(content(&reply), b"note");
    p.pc.planner.finish(&reply, "").unwrap();
    let waited = p.pc.planner.wait_with("worker", p.abroad(json!({}))).unwrap();
    for given in [p.pc.planner.take(), waited, p.pc.planner.handoffs(json!({}))[0].take()] {
        assert!(content(&given) == large && given["files"][0]["id"].is_null());
        assert!(given["files"][0]["path"].text().contains(p.pc.scratch.path().file_name().unwrap().to_str().unwrap()));
    }
}

#[test]
fn no_file_crosses_while_the_destination_is_paused() {
    let p = Pair::new();
    p.pc.give_file("hq", "spec.md");
    p.vm.post("/pause", Value::Null);
    p.send("task", json!({"files": ["spec.md"]})).refused("paused");
    assert!(!p.vm.scratch.path().join("data-sandboxes").exists());
}

#[test]
fn each_side_enforces_the_budget_that_its_own_user_set() {
    let p = Pair::with(&[], json!({"maxTasks": 2}));
    let route = format!("/grants/{}", p.grant);
    p.pc.patch(&route, json!({"maxTasks": 1}));
    p.pc.planner.send_with("nobody", "lost", p.abroad(json!({}))).refused("thread_not_found");
    (0..2).for_each(|_| drop(p.send("first", json!({"clientRequestId": "k"})).unwrap()));
    assert!(!p.send("second", json!({})).refused("grant_exhausted").contains("vm says"));
    p.pc.patch(&route, json!({"maxTasks": 9}));
    p.send("second", json!({})).unwrap();
    assert!(p.send("third", json!({})).refused("grant_exhausted").contains("vm says"));
    assert_eq!(
        [&p.pc.get(&route), &p.vm.get(&format!("/grants/{}", p.link_grant()))].map(|it| &it["tasksUsed"]),
        [2, 2]
    );
    assert_eq!(p.vm.items("/attention").each("kind"), ["grant_exhausted"]);
}

#[test]
fn a_planner_learns_each_projects_name_and_machine() {
    let p = Pair::new();
    let projects = p.pc.planner.call("grant_list", json!({})).unwrap()["projects"].take();
    assert_eq!(projects.each("projectId"), ["hq", "api"]);
    assert_eq!([&projects[1]["machine"], &projects[1]["environmentId"]], ["vm", &p.there]);
}

#[test]
fn the_link_listener_can_be_set_in_the_configuration() {
    assert!(Server::with().config("link_listen = '127.0.0.1:0'").start().link_url().starts_with("https://127.0.0.1:"));
}
