//! T3's own thread tools, through hallpass.

use crate::*;

fn post(pair: &Pair, token: &str, message: &Value) -> Response {
    pair.request("POST", "/t3/mcp").bearer(token).json(message).send()
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

fn as_planner(pair: &Pair, tool: &str, arguments: Value) -> Answer {
    post(pair, &pair.planner.token, &call(tool, arguments)).answer()
}

fn list(pair: &Pair) -> Response {
    post(pair, &pair.planner.token, &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}))
}

fn calls_that_reached_t3(pair: &Pair) -> Vec<Value> {
    std::mem::take(&mut pair.t3.state.lock().tool_calls)
}

#[test]
fn only_what_passes_is_listed_and_the_rest_is_named() {
    in_both(|pair| {
        let listed = list(&pair);
        let names = listed.json()["result"]["tools"].each("name").len();
        assert!(names == 6 && listed.text.contains("prompt"), "{}", listed.text);
        assert!(!listed.text.contains("isolation") && !listed.text.contains("scratch"), "{}", listed.text);
        assert_eq!(listed.header("mcp-session-id"), "s1");
        assert!(pair.cli("t3 status").ok().contains("device_list, preview_open, t3_project_delete."));
    });
}

#[test]
fn a_known_call_reaches_t3_as_its_own_thread_and_no_other_does() {
    let pair = Pair::new(Protocol::V2);
    pair.restart();
    pair.await_state("connected");
    let task =
        json!({"task": "x", "role": null, "target": {"providerInstanceId": "codex", "options": {"effort": "low"}}});
    assert_eq!(as_planner(&pair, "delegate_task", task).unwrap()["parentThreadId"], "planner");

    calls_that_reached_t3(&pair);
    for (tool, arguments) in [
        ("preview_open", json!({})),
        ("a_later_tool", json!({})),
        ("t3_project_list", json!({})),
        ("delegate_task", json!({"task": "x", "projectId": "api"})),
        ("delegate_task", json!({"task": "x", "isolation": "worktree"})),
        ("delegate_task", json!({"task": "x", "target": {"driverKind": "cursor"}})),
        ("delegate_task", json!({"task": "x", "target": {"providerInstanceId": "cursor"}})),
        ("delegate_task", json!({"task": "x", "target": {"environmentId": "far"}})),
        ("delegate_task", json!({"task": "x", "target": r#"{"environmentId": "far"}"#})),
        ("delegate_task", json!({"task": {"projectId": "api"}})),
        ("create_threads", json!({"threads": [{"prompt": "x"}, {"target": {"providerInstanceId": "cursor"}}]})),
        ("schedule_task", json!({"scheduledTaskId": "theirs", "prompt": "x"})),
        ("t3_thread_launch", json!({"title": "x", "message": "x", "scratch": true})),
    ] {
        assert_eq!(as_planner(&pair, tool, arguments.clone()).code(), "capability_denied", "{tool} {arguments}");
    }
    post(&pair, &pair.planner.token, &json!([call("preview_open", json!({}))])).problem(&[400, 422]);
    let other_method = json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read"});
    assert_eq!(post(&pair, &pair.planner.token, &other_method).json()["error"]["code"], -32601);
    assert_eq!(calls_that_reached_t3(&pair), Vec::<Value>::new());
}

#[test]
fn a_tool_of_t3s_that_names_another_project_needs_a_grant() {
    let pair = Pair::new(Protocol::V2);
    pair.t3.add_thread("peer", "hq");
    pair.t3.add_thread("stranger", "web");
    pair.await_thread("stranger", "host", "t3");
    let read = |thread: &str| as_planner(&pair, "list_thread_pull_requests", json!({"threadId": thread}));
    let rename = |thread: &str| as_planner(&pair, "t3_thread_update", json!({"threadId": thread, "title": "x"}));
    let search = |project: &str| as_planner(&pair, "t3_thread_search", json!({"projectId": project, "query": "x"}));
    for allowed in [read("worker"), rename("peer"), search("hq")] {
        allowed.unwrap();
    }

    calls_that_reached_t3(&pair);
    assert_eq!([read("stranger").code(), read("nobody").code(), rename("stranger").code()], ["thread_not_found"; 3]);
    assert_eq!([search("web").code(), search("nowhere").code()], ["project_not_found"; 2]);
    assert_eq!([rename("worker").code(), search("api").code()], ["capability_denied"; 2]);
    pair.revoke(&pair.grant);
    assert_eq!(read("worker").code(), "grant_revoked");
    assert_eq!(calls_that_reached_t3(&pair), Vec::<Value>::new());
}

#[test]
fn t3s_thread_tools_are_answered_by_hallpass() {
    let pair = Pair::new(Protocol::V2);
    pair.t3.add_thread("thread:mcp%3A1", "api");
    pair.t3.add_thread("stranger", "web");
    pair.await_thread("stranger", "host", "t3");
    calls_that_reached_t3(&pair);
    let send = |thread: &str| as_planner(&pair, "t3_thread_send", json!({"threadId": thread, "message": "task"}));
    assert_eq!(send("stranger").code(), "thread_not_found");
    send("thread:mcp%3A1").unwrap();
    assert!(pair.t3.await_turn("thread:mcp%3A1").contains("task"));

    let launch = json!({"title": "Helper", "message": "task"});
    let elsewhere = merged(launch.clone(), json!({"projectId": "api"}));
    assert_eq!(as_planner(&pair, "t3_thread_launch", elsewhere).code(), "capability_denied");
    let started = as_planner(&pair, "t3_thread_launch", launch).unwrap();
    let id = started["threadId"].text();
    eventually("T3 has the thread", || pair.t3.state.lock().threads.get(id).map(|it| assert_eq!(it.project, "hq")));
    assert_eq!(calls_that_reached_t3(&pair), Vec::<Value>::new());

    pair.t3.await_turn(id);
    let helper = pair.t3.start_agent(&pair, id);
    assert_eq!(
        post(&pair, &helper.token, &call("delegate_task", json!({"task": "x"}))).answer().code(),
        "capability_denied"
    );
}

#[test]
fn previews_and_devices_are_a_choice_for_each_project() {
    let pair = Pair::new(Protocol::V1);
    let worker = pair.t3.start_agent(&pair, "worker");
    let open = || as_planner(&pair, "preview_open", json!({"url": "http://localhost:3000"}));
    assert_eq!(open().code(), "capability_denied");
    pair.cli("project edit hq --t3-tools Previews").ok();
    open().unwrap();
    assert!(list(&pair).text.contains("preview_open"));
    assert_eq!(as_planner(&pair, "device_list", json!({})).code(), "capability_denied");
    assert_eq!(as_planner(&pair, "preview_open", json!({"environmentId": "far"})).code(), "capability_denied");
    assert_eq!(post(&pair, &worker.token, &call("preview_open", json!({}))).answer().code(), "capability_denied");
    pair.cli("project edit hq --remove previews").ok();
    assert_eq!(open().code(), "capability_denied");
}

#[test]
fn only_a_live_t3_thread_may_call() {
    let pair = Pair::new(Protocol::V2);
    let message = call("task_status", json!({"taskId": "1"}));
    pair.t3.change("planner", |it| it.archived = true);
    pair.await_thread("planner", "archived", true);
    pair.t3.state.lock().tool_calls.clear();
    for token in [pair.admin_token(), pair.thread("joined", "web").token, pair.planner.token.clone()] {
        post(&pair, &token, &message).problem(&[401, 403, 409]);
    }
    assert_eq!(pair.t3.state.lock().tool_calls, Vec::<Value>::new());
}
