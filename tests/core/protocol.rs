//! MCP over Streamable HTTP, as clients of each revision speak it.

use crate::*;

fn hello(revision: &str) -> Value {
    json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})
}

fn tools(thread: &Thread) -> Value {
    thread.rpc("tools/list", json!({})).send().ok()["result"]["tools"].take()
}

#[test]
fn each_revision_with_a_handshake_is_served_in_json_with_no_session() {
    let (w, _) = granted();
    for revision in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        let greeting = w.planner.rpc("initialize", hello(revision)).without("mcp-protocol-version").send();
        assert_eq!(greeting.ok()["result"]["protocolVersion"], revision);
        assert_eq!(greeting.header("mcp-session-id"), "");
        let as_revision = |request: Request| match revision {
            "2025-03-26" => request.without("mcp-protocol-version").send(),
            _ => request.header("mcp-protocol-version", revision).send(),
        };
        let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        assert_eq!(as_revision(w.planner.rpc("", json!({})).json(&ready)).status, 202);
        assert_eq!(as_revision(w.planner.rpc("ping", json!({}))).ok()["result"], json!({}));
        let read = as_revision(w.planner.tool_request("t3_thread_read", json!({"threadId": "worker"})));
        assert!(read.header("content-type").starts_with("application/json"));
        read.answer().unwrap();
    }
}

#[test]
fn revision_2026_07_28_is_served_with_no_handshake() {
    let (w, _) = granted();
    let request = |method: &str, params: Value| {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28",
                          "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
                          "io.modelcontextprotocol/clientCapabilities": {}});
        let request = w.planner.rpc(method, merged(params, json!({"_meta": meta})));
        request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method)
    };
    let found = request("server/discover", json!({})).send().ok()["result"].take();
    assert!(found["supportedVersions"].list().contains(&json!("2026-07-28")));
    assert_mentions(found["instructions"].text(), &["t3_thread_send"]);
    assert_eq!(request("tools/list", json!({})).send().ok()["result"]["tools"], tools(&w.planner));
    let read = request("tools/call", json!({"name": "t3_thread_read", "arguments": {"threadId": "worker"}}));
    read.clone().header("mcp-name", "t3_thread_read").send().answer().unwrap();
    assert_eq!(read.header("mcp-name", "grant_list").send().status, 400);
}

#[test]
fn any_accept_header_that_admits_json_gets_json() {
    let w = World::new();
    let request = w.planner.tool_request("grant_list", json!({}));
    for accept in ["application/json", "*/*"] {
        request.clone().header("accept", accept).send().answer().unwrap();
    }
    let body = String::from_utf8(request.body.unwrap()).unwrap();
    let answer = w.endpoint.exchange(format!(
        "POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{}\r\nAuthorization: Bearer {}\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        w.port(),
        w.planner.token,
        body.len()
    ));
    assert_mentions(&answer, &["HTTP/1.1 200", "content-type: application/json", "structuredContent"]);
}

#[test]
fn the_schemas_are_flat_and_promise_no_output_shape() {
    let w = World::new();
    let shared = ["grantId", "environmentId"];
    let wanted: [(&str, &[&str], &[&str]); 8] = [
        ("t3_thread_list", &[], &["projectId", "statuses", "titleContains", "cursor", "limit"]),
        (
            "t3_thread_read",
            &["threadId"],
            &["view", "afterPosition", "limit", "runLimit", "maxCharsPerItem", "itemId", "textOffset"],
        ),
        ("t3_thread_send", &["threadId", "message"], &["mode", "clientRequestId", "correlationId", "replyWhenDone"]),
        ("t3_thread_wait", &["threadId"], &["runId", "timeoutMs", "textOffset"]),
        ("t3_thread_interrupt", &["threadId"], &["runId", "reason", "clientRequestId"]),
        ("grant_list", &[], &[]),
        ("thread_inbox", &[], &["timeoutMs", "textOffset"]),
        ("thread_finish", &["runId", "result"], &["status"]),
    ];
    let tools = tools(&w.planner);
    for (name, required, optional) in wanted {
        let tool = tools.list().iter().find(|tool| tool["name"] == name).unwrap();
        let schema = &tool["inputSchema"];
        assert!(tool.get("outputSchema").is_none() && schema["type"] == "object", "{name}");
        assert_eq!(schema.get("required").unwrap_or(&json!([])), &json!(required), "{name}");
        for argument in required.iter().chain(optional).chain(shared.iter().filter(|_| name.starts_with("t3_"))) {
            assert!(schema["properties"][argument]["type"].is_string(), "{argument} of {name}");
        }
        for nested in ["anyOf", "oneOf", "allOf", "$ref", "\"type\":["] {
            assert!(!schema.to_string().contains(nested), "{nested} in {name}");
        }
        let only_reads = ["t3_thread_list", "t3_thread_read", "t3_thread_wait", "grant_list"].contains(&name);
        assert_eq!(tool["annotations"]["readOnlyHint"], only_reads, "{name}");
    }
}

#[test]
fn the_instructions_explain_a_hand_off_and_the_tools_warn_against_answering_twice() {
    let w = World::new();
    let greeting = w.planner.rpc("initialize", hello(REVISION)).send().ok();
    let steps = ["t3_thread_list", "t3_thread_send", "t3_thread_wait", "thread_inbox", "thread_finish"];
    assert_mentions(greeting["result"]["instructions"].text(), &steps);
    for tool in tools(&w.planner).list() {
        if tool["name"] == "t3_thread_send" || tool["name"] == "thread_finish" {
            assert_mentions(tool["description"].text(), &["already reaches the sender"]);
        }
    }
}

#[test]
fn a_request_that_is_no_tool_call_gets_an_error_and_the_server_carries_on() {
    let w = World::new();
    assert_eq!(w.planner.rpc("grants/create", json!({})).send().json()["error"]["code"], -32601);
    let unknown = w.planner.tool_request("grant_create", json!({})).send().json();
    assert!(unknown["error"]["code"] == -32602 || unknown["result"]["isError"] == true, "{unknown}");
    let ping = w.planner.rpc("ping", json!({}));
    for body in ["{", "", "[]", &"[".repeat(100_000)] {
        let status = ping.clone().body("application/json", body).send().status;
        assert!((400..500).contains(&status), "{status} for {body:.10}");
    }
    assert_eq!(ping.header("mcp-protocol-version", "1999-01-01").send().status, 400);
    let stream = w.request("GET", "/mcp").bearer(&w.planner.token).header("accept", "text/event-stream");
    assert_eq!(stream.send().status, 405);
    w.planner.grants();
}

#[test]
fn a_cancellation_does_not_undo_a_send() {
    let w = World::new();
    w.planner.send(&w.aide, "task").unwrap();
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    assert_eq!(w.planner.rpc("", json!({})).json(&cancel).send().status, 202);
    assert_eq!(w.aide.drain(), ["task"]);
}

#[test]
fn the_list_of_tools_is_under_sixteen_kilobytes() {
    let listed = World::new().planner.rpc("tools/list", json!({})).send().ok();
    assert!(listed.to_string().len() < 16_000, "{} bytes", listed.to_string().len());
}

#[test]
fn a_batch_is_answered_in_revision_2025_03_26_and_refused_in_later_ones() {
    let w = World::new();
    let post = |body: Value| w.planner.rpc("", json!({})).json(&body);
    let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let send = json!({"name": "t3_thread_send", "arguments": {"threadId": "aide", "message": "task"}});
    let batch = post(json!([
        {"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": send}, ready, {"id": 2},
        {"jsonrpc": "2.0", "id": 3, "method": "ping"},
    ]));
    assert_eq!(batch.clone().send().json()["error"]["code"], -32600);
    assert!(w.aide.drain().is_empty());
    for request in [batch.clone().without("mcp-protocol-version"), batch.header("mcp-protocol-version", "2025-03-26")] {
        let answers = request.send().ok();
        let [sent, invalid, pong] = answers.list() else { panic!("{answers}") };
        assert_eq!((&sent["id"], &sent["result"]["isError"]), (&json!("a"), &json!(false)));
        assert_eq!((&invalid["id"], &invalid["error"]["code"]), (&json!(2), &json!(-32600)));
        assert_eq!(pong, &json!({"jsonrpc": "2.0", "id": 3, "result": {}}));
        assert_eq!(w.aide.drain(), ["task"]);
    }
    assert_eq!(post(json!([ready])).without("mcp-protocol-version").send().status, 202);
    assert_eq!(post(json!([])).without("mcp-protocol-version").send().json()["error"]["code"], -32600);
}

#[test]
fn initialize_is_no_method_of_revision_2026_07_28() {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let w = World::new();
    let request = w.planner.rpc("initialize", json!({"_meta": meta}));
    let answer = request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "initialize").send();
    assert_eq!((answer.status, &answer.json()["error"]["code"]), (404, &json!(-32601)));
}

#[test]
fn a_client_may_leave_out_its_description_and_give_null_for_no_arguments() {
    let w = World::new();
    let greeting = w.planner.rpc("initialize", json!({"protocolVersion": REVISION})).send().ok();
    assert_eq!(greeting["result"]["protocolVersion"], REVISION);
    w.planner.tool_request("grant_list", Value::Null).send().answer().unwrap();
}

#[test]
fn an_address_that_people_copy_may_end_in_a_slash_and_a_route_of_the_api_may_not() {
    let w = World::new();
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    let listed = w.request("POST", "/mcp/").bearer(&w.planner.token).json(&list).send().ok();
    assert_eq!(listed["result"]["tools"], tools(&w.planner));
    for path in ["/mcp/", "/t3/mcp/", "/access/v1/evaluation/", "/access/v1/evaluations/"] {
        w.request("POST", path).json(&list).send().problem(&[401]);
    }
    w.request("DELETE", "/api/v1/browsers/").bearer(&w.admin_token()).send().problem(&[404]);
}
