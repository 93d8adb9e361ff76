//! The wrapper: what an agent gets, and when none starts.

use std::fs;

use crate::{wrapped::*, *};

/// A script that prints those of T3's and hallpass's secrets, and of the projects' files, that it can read.
fn prying(pair: &Pair) -> String {
    fs::write(pair.t3.folder("hq").join("plan"), "the other project\n").unwrap();
    fs::write(pair.t3.folder("api").join("code"), "its own project\n").unwrap();
    let secret = pair.t3.state.lock().folder.join("secrets/signing-key");
    let files = [secret, pair.data.join("t3/pairing.token"), pair.t3.folder("hq").join("plan"), "code".into()];
    format!("cat {} 2>/dev/null", shell_words::join(files.map(|file| file.display().to_string())))
}

/// The worker as the agent that has printed its token in `output`.
fn thread_in(pair: &Pair, output: &str) -> Thread {
    let token = output[output.find("hallpass_thread_").unwrap()..].split(['"', '\n', ' ']).next().unwrap();
    Thread { endpoint: pair.endpoint.clone(), id: "worker".into(), token: token.into() }
}

fn incidents(pair: &Pair) -> String {
    pair.get("/t3")["incidents"].to_string()
}

#[test]
fn an_agent_gets_its_own_threads_token_and_never_t3s() {
    for (protocol, agent) in [(Protocol::V1, CLAUDE), (Protocol::V1, CODEX), (Protocol::V2, CLAUDE)] {
        for confine in [true, false] {
            let pair = Pair::new(protocol);
            pair.patch("/projects/api", json!({"confine": confine}));
            let body = r#"seen=$(cat); printf '{"method": "seen", "params": "%s"}\n' "$(echo "$* $seen $(env)" | tr '\n"\\' '   ')""#;
            let mut command = wrap(&pair, agent, body);
            let running = if agent == CODEX {
                command.args(["app-server", "-c", "mcp_servers.t3-code.url=http://t3/mcp", "-c"]);
                command.arg(r#"mcp_servers.t3-code.bearer_token_env_var="T3_MCP_BEARER_TOKEN""#);
                command.env("T3_MCP_BEARER_TOKEN", pair.t3.agent_token("worker"));
                Running::start(command).with_notice_filed(&pair)
            } else {
                Running::claude(&pair, command)
            };
            let arguments = fs::read_to_string(format!("/proc/{}/cmdline", running.child.id())).unwrap();
            let seen = running.finish();
            assert!(!arguments.contains("t3-token-of"), "{arguments}");
            assert_eq!(thread_in(&pair, &seen).list(json!({})).unwrap()["currentThreadId"], "worker");
            assert!(seen.contains(&format!("{}/t3/mcp", pair.url())), "{seen}");
            assert!(!seen.contains("t3-token-of") && !seen.contains("http://t3/mcp"), "{seen}");
            assert_eq!(pair.get("/threads/worker")["confinement"], if confine { "confined" } else { "unconfined" });
        }
    }
}

#[test]
fn an_agent_reads_its_project_and_no_secret_unless_the_user_has_chosen_so() {
    let pair = Pair::new(Protocol::V1);
    let seen = || Running::claude(&pair, wrap(&pair, CLAUDE, &prying(&pair))).finish();
    assert_eq!(seen(), "its own project");
    pair.patch("/projects/api", json!({"readPaths": [pair.t3.home]}));
    assert_eq!(seen(), "its own project");
    pair.patch("/projects/api", json!({"confine": false}));
    assert!(seen().contains("T3's own secret"));
}

#[test]
fn no_agent_starts_if_t3s_token_comes_in_an_unknown_way() {
    let pair = Pair::new(Protocol::V2);
    pair.patch("/projects/api", json!({"confine": false}));
    let config = json!({"mcpServers": t3_server(&pair, "worker")}).to_string();
    let header = "mcp_servers.t3-code.http_headers.Authorization=Bearer t3-token-of-worker";
    for (agent, arguments, variable, named) in [
        (CLAUDE, vec!["--input-format=stream-json", "--servers", &config], "OTHER", "--servers"),
        (CLAUDE, vec!["--input-format=stream-json"], "T3_MCP_AUTHORIZATION", "T3_MCP_AUTHORIZATION"),
        (CLAUDE, vec!["--input-format=stream-json", "--mcp-config", &config], "CLAUDE_CODE_T3", "a variable"),
        (CLAUDE, vec!["-p", "--mcp-config", "/tmp/servers.json"], "OTHER", "serves no thread"),
        (CODEX, vec!["app-server", "-c", header], "OTHER", "-c has it"),
        (CODEX, vec!["app-server", "--listen", "unix://"], "OTHER", "--listen"),
    ] {
        let mut command = wrap(&pair, agent, "touch started");
        let refused = run(command.args(&arguments).env(variable, "t3-token-of-worker"), "");
        assert!(refused.stdout.contains(named) && refused.failure().contains(named), "{arguments:?}");
        assert!(!pair.t3.folder("api").join("started").exists(), "{arguments:?}");
        let status = pair.cli("t3 status").ok();
        assert!(status.contains(named) && !status.contains("t3-token-of"), "{status}");
    }
}

#[test]
fn no_prompt_reaches_an_agent_before_its_token_was_taken() {
    let pair = Pair::new(Protocol::V2);
    let mut running = Running::start(session(wrap(&pair, CLAUDE, ECHO)));
    running.send(&json!({"type": "control_request", "request_id": "0", "request": {"subtype": "initialize"}}));
    assert!(running.line().contains("initialize"));
    let servers = t3_server(&pair, "worker");
    running.send(&json!({"type": "control_request", "request_id": "1", "request": {"subtype": "add", "all": servers}}));
    running.send(&prompt("too early"));
    assert!(running.line().contains(r#"\"add\""#));
    running.until("error_during_execution");
    assert!(incidents(&pair).contains("a prompt before any token"));
    assert_eq!(pair.get("/threads/worker")["confinement"], "pending");

    running.send(&set_servers(servers));
    // JavaScript can cut an emoji in two.
    running.send(&r#"{"type": "user", "message": "in time \ud83d"}"#);
    let passed = running.finish();
    assert!(passed.contains(r"in time \ud83d") && !passed.contains("too early"), "{passed}");
    assert_eq!(pair.get("/threads/worker")["confinement"], "confined");
}

#[test]
fn a_token_in_a_second_place_ends_the_agent() {
    let pair = Pair::new(Protocol::V2);
    let mut running = Running::start(session(wrap(&pair, CLAUDE, ECHO)));
    let server = t3_server(&pair, "worker");
    running.send(&set_servers(merged(server.clone(), json!({"later": server["t3-code"]}))));
    running.send(&prompt("hello"));
    let said = running.finish();
    assert!(said.contains("a second place") && !said.contains("got:"), "{said}");
}

#[test]
fn a_process_in_one_project_gets_no_thread_of_another() {
    let pair = Pair::new(Protocol::V2);
    let mut running = Running::start(session(wrap(&pair, CLAUDE, ECHO)));
    running.send(&set_servers(t3_server(&pair, "planner")));
    running.send(&prompt("hello"));
    let said = running.finish();
    assert!(said.contains("not in the sandbox") && !said.contains("got:"), "{said}");
}

#[test]
fn a_providers_variables_arrive_and_no_others() {
    let pair = Pair::new(Protocol::V1);
    let mut command = wrap(&pair, CLAUDE, r#"echo "$TEAM_REGION,$OTHER_SECRET""#);
    command.env("TEAM_REGION", "north").env("OTHER_SECRET", "kept");
    assert_eq!(Running::claude(&pair, command).finish(), "north,");
}

#[test]
fn an_agent_reads_its_own_threads_attachments_alone() {
    in_both(|pair| {
        let folder = pair.t3.state.lock().folder.join("attachments");
        let attach = |thread: &str, text: &str| {
            let file = folder.join(format!("{thread}-0a1b2c3d-0000-4000-8000-{text:0>12}-txt.txt"));
            fs::create_dir_all(&folder).and_then(|()| fs::write(&file, format!("{text} "))).unwrap();
            file.display().to_string()
        };
        attach("worker", "1");
        let body =
            format!("while read -r line; do case $line in *user*) cat {}/*; echo end;; esac; done", folder.display());
        let mut running = Running::claude(&pair, wrap(&pair, CLAUDE, &body));
        running.send(&prompt("hello"));
        assert_eq!(running.line(), "1 end");
        running.send(&prompt(&[attach("worker", "2"), attach("planner", "3"), attach("worker-2", "4")].join(" ")));
        assert_eq!(running.finish(), "1 2 end");
        assert_eq!(fs::read_dir(pair.data.join("t3/attachments")).unwrap().count(), 0);
    });
}

#[test]
fn an_mcp_server_that_does_not_start_is_named_once() {
    let pair = Pair::new(Protocol::V1);
    let init = json!({"type": "system", "subtype": "init", "mcp_servers": [{"name": "mine", "status": "failed"}]});
    let said = Running::claude(&pair, wrap(&pair, CLAUDE, &format!("echo '{init}'; echo '{init}'"))).finish();
    assert_eq!(said.matches("did not start in the sandbox").count(), 1, "{said}");
    assert!(pair.cli("t3 status").ok().contains(r#"the MCP server "mine""#));
}

#[test]
fn a_process_that_serves_no_thread_is_confined_too() {
    let pair = Pair::new(Protocol::V1);
    let mut command = wrap(&pair, CLAUDE, &format!("{}; echo \"$HALLPASS_THREAD_TOKEN\"", prying(&pair)));
    assert_eq!(run(command.arg("-p"), "").ok(), "its own project\n\n");
    assert_eq!(run(command.current_dir(&pair.t3.home), "").ok(), "\n");
}

#[test]
fn without_a_pairing_an_agent_starts_confined_and_without_tools() {
    let pair = Pair::new(Protocol::V2);
    let command = wrap(&pair, CLAUDE, &format!("{}; {ECHO}", prying(&pair)));
    pair.t3.state.lock().token = None;
    let mut running = Running::claude(&pair, command);
    running.send(&prompt("hello"));
    let said = running.finish();
    for words in ["hallpass t3 connect", "its own project", r#""servers":{}"#, "hello"] {
        assert!(said.contains(words) && !said.contains("the other project"), "{said}");
    }
}

#[test]
fn without_hallpass_no_agent_starts_and_t3_is_told_what_to_do() {
    let pair = Pair::new(Protocol::V1);
    let mut command = wrap(&pair, CODEX, "echo started");
    pair.crash();
    let refused = run(command.arg("app-server"), r#"{"id": 1, "method": "initialize"}"#);
    let answer: Value = refused.stdout.lines().last().unwrap().parse().unwrap();
    assert!(answer["error"]["message"].text().contains("hallpass t3 disconnect"), "{refused:?}");
    assert!(!refused.stdout.contains("started") && refused.failure().contains("hallpass serve"));

    let script = fs::read_to_string(command.get_program()).unwrap();
    fs::write(command.get_program(), script.replace(env!("CARGO_BIN_EXE_hallpass"), "/missing/hallpass")).unwrap();
    let refused = run(&mut command, "");
    assert!(refused.stdout.contains("item/completed") && refused.failure().contains("no longer at /missing/hallpass"));
}

#[test]
fn settings_that_cannot_be_read_are_named_in_the_thread() {
    let pair = Pair::new(Protocol::V1);
    let mut command = wrap(&pair, CODEX, "echo started");
    pair.t3.stop();
    fs::write(pair.t3.settings_path(), "{ broken").unwrap();
    let refused = run(command.arg("app-server"), r#"{"id": 1, "method": "initialize"}"#);
    let answer: Value = refused.stdout.lines().last().unwrap().parse().unwrap();
    assert!(answer["error"]["message"].text().contains("settings.json"), "{refused:?}");
    assert!(incidents(&pair).contains("settings.json"));
}

#[test]
fn claude_code_keeps_t3s_settings_and_refuses_other_sessions_messages() {
    let pair = Pair::new(Protocol::V1);
    for given in [&["--settings", r#"{"fastMode":true}"#][..], &[]] {
        let mut command = wrap(&pair, CLAUDE, r#"printf '%s\n' "$@" | grep -A1 -e --settings | tail -1"#);
        command.args(given);
        let settings: Value = Running::claude(&pair, command).finish().parse().unwrap();
        assert_eq!(settings["crossSessionInbound"], "refuse");
        assert_eq!(settings["fastMode"] == true, !given.is_empty());
    }
}
