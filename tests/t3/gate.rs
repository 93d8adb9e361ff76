//! T3's own thread tools, through hallpass.

use crate::*;

fn post(pair: &Pair, token: &str, message: &Value) -> Response {
    pair.request("POST", "/t3/mcp").bearer(token).json(message).send()
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

#[test]
fn only_what_passes_is_listed() {
    let pair = Pair::new(Protocol::V2);
    let listed = post(&pair, &pair.planner.token, &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}));
    assert_eq!(listed.json()["result"]["tools"].each("name"), ["delegate_task", "create_threads"]);
    assert!(listed.text.contains("prompt") && !listed.text.contains("target"));
    assert_eq!(listed.header("mcp-session-id"), "s1");
}

#[test]
fn a_known_call_reaches_t3_as_its_own_thread_and_no_other_does() {
    let pair = Pair::new(Protocol::V2);
    pair.restart();
    let passed = post(&pair, &pair.planner.token, &call("delegate_task", json!({"task": "x", "target": null})));
    assert_eq!(passed.answer().unwrap()["parentThreadId"], "planner");

    pair.t3.state.lock().tool_calls.clear();
    for (tool, arguments) in [
        ("t3_thread_send", json!({"threadId": "worker", "message": "x"})),
        ("preview_open", json!({})),
        ("a_later_tool", json!({})),
        ("delegate_task", json!({"task": "x", "projectId": "api"})),
        ("delegate_task", json!({"task": "x", "target": {"driverKind": "cursor"}})),
        ("delegate_task", json!({"task": {"projectId": "api"}})),
        ("create_threads", json!({"threads": [{"prompt": "x"}, {"target": {"driverKind": "cursor"}}]})),
    ] {
        assert_eq!(
            post(&pair, &pair.planner.token, &call(tool, arguments)).answer().code(),
            "capability_denied",
            "{tool}"
        );
    }
    post(&pair, &pair.planner.token, &json!([call("preview_open", json!({}))])).problem(&[400, 422]);
    let other_method = json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read"});
    assert_eq!(post(&pair, &pair.planner.token, &other_method).json()["error"]["code"], -32601);
    assert_eq!(pair.t3.state.lock().tool_calls, Vec::<Value>::new());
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
