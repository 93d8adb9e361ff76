//! `hallpass mcp`

use std::process::Command;

use super::*;

/// The command that `connect --stdio` configures for the thread `worker`.
fn bridge(s: &Server) -> Command {
    let server = s.cli("connect worker --stdio").json()["mcpServers"]["hallpass"].take();
    let mut command = Command::new(server["command"].text());
    command.args(server["args"].list().iter().map(Json::text)).env("HALLPASS_DATA_DIR", "/nowhere");
    command.envs(server["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.text())));
    command
}

fn request(id: u32, method: &str, params: Value) -> String {
    format!("{}\r\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
}

fn answers(output: Output) -> Vec<Value> {
    output.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_wait_holds_up_no_other_request_and_can_be_cancelled() {
    let w = World::new();
    let client = json!({"name": "test", "version": "1"});
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {},
    });
    let input = [
        request(1, "initialize", json!({"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client})),
        format!("{}\n\nnot json\n", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})),
        request(2, "tools/call", json!({"name": "thread_inbox", "arguments": {"timeoutMs": 45_000}})),
        request(3, "tools/call", json!({"name": "t3_thread_list", "arguments": {}, "_meta": meta})),
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}).to_string(),
    ];
    let mut answers = answers(run(&mut bridge(&w), &input.concat()));
    answers.sort_by_key(|answer| answer["id"].as_u64());
    let [garbage, hello, list] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(garbage["error"]["code"], -32700);
    assert_eq!(hello["result"]["protocolVersion"], "2025-03-26");
    assert_eq!(list["result"]["structuredContent"]["currentThreadId"], "worker", "{list}");
}

#[test]
fn a_dead_token_a_stopped_server_and_a_missing_variable_are_named() {
    let w = World::new();
    let mut bridge = bridge(&w);
    let mut error = || answers(run(&mut bridge, &request(7, "tools/list", json!({}))))[0]["error"]["message"].take();
    w.connect("worker");
    assert_says(error().text(), "hallpass connect");
    w.crash();
    assert_says(error().text(), "hallpass serve");
    assert_says(&run(hallpass().arg("mcp"), "").failure(), "HALLPASS_MCP_URL is not set");
}

#[test]
fn an_agent_without_http_gets_the_bridge() {
    let script = r#"
        reply '"result":{"protocolVersion":1}'; reply '"result":{"sessionId":"s"}'
        field() { printf %s "$line" | sed 's/.*'"$1"':"\([^"]*\)".*/\1/'; }
        program=$(field '"command"') url=$(field '_URL","value"') token=$(field '_TOKEN","value"')
        take
        echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t3_thread_list"}}' |
            HALLPASS_MCP_URL=$url HALLPASS_THREAD_TOKEN=$token "$program" mcp > heard
        say done; end; stay"#;
    let s = with_agent(script, "");
    s.ask("worker", "work");
    assert_says(&fs::read_to_string(s.folder("api").join("heard")).unwrap(), r#""currentThreadId":"worker""#);
}
