//! One Codex process for all threads, as T3 sees it, with a shell script in the place of each real one.

use crate::{wrapped::*, *};

/// Opens a thread that is named after its folder. For a turn it runs the prompt as a command, and says what that printed.
const APP_SERVER: &str = r#"
while read -r line; do
  id=$(printf %s "$line" | jq -c .id)
  thread=$(basename "$PWD")
  case $(printf %s "$line" | jq -r .method) in
    initialize) echo "{\"id\": $id, \"result\": {}}" ;;
    thread/start) printf %s "$line" | jq -c "{id, result: {thread: {id: \"$thread\"}, config: .params.config}}" ;;
    turn/start) eval "$(printf %s "$line" | jq -r .params.input)" ;;
    null) printf %s "$line" | jq -c "{method: \"answered\", params: {threadId: \"$thread\", with: .}}" ;;
  esac
done"#;

fn start(pair: &Pair) -> Running {
    let mut command = wrap(pair, CODEX, APP_SERVER);
    command.arg("app-server").current_dir(&pair.t3.home);
    let mut codex = Running::start(command);
    codex.send(&json!({"id": 1, "method": "initialize", "params": {}}));
    assert_eq!(next(&codex), json!({"id": 1, "result": {}}));
    codex
}

fn next(codex: &Running) -> Value {
    codex.line().parse().unwrap()
}

/// Gives the answer.
fn open(pair: &Pair, codex: &mut Running, thread: &str, project: &str) -> Value {
    let headers = json!({"Authorization": format!("Bearer {}", pair.t3.agent_token(thread))});
    let server = json!({"url": "http://t3/mcp", "tool_timeout_sec": 3900, "http_headers": headers});
    let config = json!({"mcp_servers.t3-code": server, "mcp_servers.t3-code-direct": server});
    codex.send(
        &json!({"id": 2, "method": "thread/start", "params": {"cwd": pair.t3.folder(project), "config": config}}),
    );
    next(codex)
}

/// Has the process of `thread` write these messages, and then run `command`.
fn turn(codex: &mut Running, id: u32, thread: &str, messages: &[Value], command: &str) {
    let input = String::from_iter(messages.iter().map(|message| format!("echo '{message}'; "))) + command;
    codex.send(&json!({"id": id, "method": "turn/start", "params": {"threadId": thread, "input": input}}));
}

/// A server with the threads `hq` and `api`.
fn start_both(pair: &Pair) -> Running {
    let mut codex = start(pair);
    open(pair, &mut codex, "planner", "hq");
    open(pair, &mut codex, "worker", "api");
    codex
}

#[test]
fn each_thread_runs_in_its_own_project_with_its_own_token() {
    let pair = Pair::new(Protocol::V2);
    let mut codex = start(&pair);
    for (thread, project, other) in [("planner", "hq", "api"), ("worker", "api", "hq")] {
        let config = &open(&pair, &mut codex, thread, project)["result"]["config"];
        let gate = format!("{}/t3/mcp", pair.url());
        let server = json!({"url": gate, "tool_timeout_sec": 3900, "bearer_token_env_var": "HALLPASS_THREAD_TOKEN"});
        assert_eq!(*config, json!({"mcp_servers.t3-code": server, "mcp_servers.t3-code-direct": server}));

        let report = r#"echo "{\"id\": $id, \"result\": [\"$HALLPASS_THREAD_TOKEN\", $?]}""#;
        turn(&mut codex, 3, project, &[], &format!("test -e ../{other}; {report}"));
        let result = &next(&codex)["result"];
        let agent = Thread { endpoint: pair.endpoint.clone(), id: thread.into(), token: result[0].text().into() };
        assert_eq!((&agent.list(json!({})).unwrap()["currentThreadId"], &result[1]), (&json!(thread), &json!(1)));
    }
}

#[test]
fn no_thread_opens_without_a_token() {
    let pair = Pair::new(Protocol::V2);
    let mut codex = start(&pair);
    let config = json!({"mcp_servers": {"t3-code": {"http_headers": {"Authorization": "Bearer t3-token-of-worker"}}}});
    codex.send(&json!({"id": 2, "method": "thread/start", "params": {"cwd": pair.t3.folder("api"), "config": config}}));
    assert!(codex.until(r#""error""#).contains("its config has [mcp_servers]"));
    assert!(!codex.finish().contains("result"));
}

#[test]
fn a_process_speaks_only_for_its_own_threads() {
    let pair = Pair::new(Protocol::V2);
    let mut codex = start_both(&pair);
    turn(&mut codex, 7, "hq", &[], "true");
    let own = json!({"method": "item/completed", "params": {"threadId": "api"}});
    let forged = [
        json!({"method": "item/completed", "params": {"threadId": "hq"}}),
        json!({"id": 7, "result": "for the other thread"}),
        json!({"id": 0, "method": "account/chatgptAuthTokens/refresh", "params": {}}),
        own.clone(),
        json!({"id": 8, "result": {"thread": {"id": "hq"}}}),
    ];
    turn(&mut codex, 8, "api", &forged, "true");
    assert_eq!(next(&codex), own);
    assert!(next(&codex)["error"]["message"].text().contains("another thread"));
}

#[test]
fn an_approval_goes_back_to_the_process_that_asked() {
    let pair = Pair::new(Protocol::V2);
    let mut codex = start_both(&pair);
    let ids = ["hq", "api"].map(|thread| {
        let ask = json!({"id": 0, "method": "item/commandExecution/requestApproval", "params": {"threadId": thread}});
        turn(&mut codex, 3, thread, &[ask], "true");
        (thread, next(&codex)["id"].clone())
    });
    for (thread, id) in ids {
        codex.send(&json!({"id": id, "result": thread}));
        assert_eq!(next(&codex)["params"], json!({"threadId": thread, "with": {"id": 0, "result": thread}}));
    }
}

#[test]
fn a_process_that_dies_fails_its_own_turn_alone() {
    let pair = Pair::new(Protocol::V2);
    let mut codex = start_both(&pair);
    let started = json!({"method": "turn/started", "params": {"threadId": "api", "turn": {"id": "t"}}});
    turn(&mut codex, 3, "api", &[started], "exit 1");
    assert!(codex.until(r#""id":3"#).contains("has ended"));
    assert_eq!(next(&codex)["params"]["turn"]["status"], "failed");
    assert_eq!(next(&codex)["method"], "thread/closed");

    turn(&mut codex, 4, "hq", &[json!({"id": 4, "result": "still here"})], "true");
    assert_eq!(next(&codex)["result"], "still here");
    assert_eq!(open(&pair, &mut codex, "worker", "api")["result"]["thread"]["id"], "api");
}
