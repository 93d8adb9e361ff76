//! `hallpass mcp`

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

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
    assert_mentions(error().text(), &["hallpass connect"]);
    w.crash();
    assert_mentions(error().text(), &["hallpass serve"]);
    assert_mentions(&run(hallpass().arg("mcp"), "").failure(), &["HALLPASS_MCP_URL is not set"]);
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
    assert_mentions(&fs::read_to_string(s.folder("api").join("heard")).unwrap(), &[r#""currentThreadId":"worker""#]);
}

#[test]
fn a_bad_line_gets_an_error_and_the_next_is_served() {
    let w = World::new();
    let call = |name: &str, value: &[u8]| {
        let start = format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{"name":"{name}","arguments":{{"a":"#);
        [start.as_bytes(), value, br#"}},"id":7}"#].concat()
    };
    let long = format!("\"{}\"", "a".repeat(17 << 20));
    let wide = format!("[{}0]", "0,".repeat(500_000));
    let cases = [
        (call("grant_list", b"\"caf\xe9\""), json!(7), "not UTF-8"),
        (call("grant_list", br#""cut \ud83d""#), json!(7), "Parse error"),
        (call("grant_list", long.as_bytes()), Value::Null, "at most 16 MiB"),
        (call("grant_list", wide.as_bytes()), json!(7), "at most 256 JSON values"),
        (call("list\u{e9}\\n", b"0"), json!(7), "no such tool"),
        (br#"{"jsonrpc":"2.0","id":7}"#.to_vec(), json!(7), "Invalid request"),
        (b"7".to_vec(), Value::Null, "Invalid request"),
    ];
    for (line, id, cause) in cases {
        let input = w.scratch.path().join("input");
        fs::write(&input, [&line, &b"\n"[..], request(8, "ping", json!({})).as_bytes()].concat()).unwrap();
        let output = bridge(&w).stdin(fs::File::open(input).unwrap()).output().unwrap();
        assert!(output.status.success(), "{cause}: {output:?}");
        let mut answers = Vec::from_iter(
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap),
        );
        answers.sort_by_key(|answer| answer["id"].as_u64());
        let [error, pong] = &answers[..] else { panic!("{cause}: {answers:?}") };
        assert_eq!((&error["id"], &pong["result"]), (&id, &json!({})), "{cause}");
        assert_mentions(error["error"]["message"].text(), &[cause]);
    }
}

#[test]
fn a_batch_passes_and_a_response_gets_no_answer() {
    let w = World::new();
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let mut bridge = bridge(&w).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (bridge.stdin.take().unwrap(), BufReader::new(bridge.stdout.take().unwrap()).lines());
    let mut exchange = |lines: String| {
        input.write_all(lines.as_bytes()).unwrap();
        serde_json::from_str::<Value>(&output.next().unwrap().unwrap()).unwrap()
    };
    let unknown = exchange(request(1, "tools/call", json!({"name": "list\u{e9}", "_meta": meta})));
    assert_mentions(unknown["error"]["message"].text(), &["no such tool"]);
    exchange(request(2, "initialize", json!({"protocolVersion": "2025-03-26"})));
    let response = json!({"jsonrpc": "2.0", "id": 3, "result": {}});
    let answers = exchange(format!("{response}\n[{}]\n", request(4, "ping", json!({})).trim()));
    assert_eq!(answers, json!([{"jsonrpc": "2.0", "id": 4, "result": {}}]));
    drop(input);
    assert!(output.next().is_none() && bridge.wait().unwrap().success());
}
