//! The script that T3 runs, with a shell script in the agent's place.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use crate::*;

/// Sets T3's agent `id` to a program that runs `body`, and gives the command that T3 then has for it.
fn wrap(pair: &Pair, id: &str, body: &str) -> Command {
    let program = pair.t3.folder("bin").join("agent");
    fs::create_dir_all(pair.t3.folder("bin")).unwrap();
    fs::write(&program, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    pair.t3.write_settings(&json!({"providers": {id: {"binaryPath": program}}}));
    pair.t3.connect(pair);
    let mut command = Command::new(pair.t3.settings()["providers"][id]["binaryPath"].text());
    command.current_dir(pair.t3.folder("api"));
    command
}

/// Starts the worker's agent as T3 does, files its notice, and gives all else that it prints.
fn start_worker(pair: &Pair, id: &str, body: &str) -> String {
    let (mut command, token) = (wrap(pair, id, body), pair.t3.agent_token("worker"));
    if id == "codex" {
        command.args(["app-server", "-c", "mcp_servers.t3-code.url=http://t3/mcp"]).env("T3_MCP_BEARER_TOKEN", token);
    } else {
        let server =
            json!({"type": "http", "url": "http://t3/mcp", "headers": {"Authorization": format!("Bearer {token}")}});
        command.args(["--mcp-config", &json!({"mcpServers": {"t3-code": server}}).to_string(), "--model", "m"]);
    }
    let (reader, writer) = std::io::pipe().unwrap();
    let mut agent = command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    let (mut reader, mut notice, mut rest) = (BufReader::new(reader), String::new(), String::new());
    reader.read_line(&mut notice).unwrap();
    pair.t3.change("worker", |it| it.notices.push(notice));
    reader.read_to_string(&mut rest).unwrap();
    assert!(agent.wait().unwrap().success(), "{rest}");
    rest
}

/// A script that prints those of T3's and hallpass's secrets, and of the projects' files, that it can read.
fn prying(pair: &Pair) -> String {
    fs::write(pair.t3.folder("hq").join("plan"), "the other project").unwrap();
    fs::write(pair.t3.folder("api").join("code"), "its own project").unwrap();
    let secret = pair.t3.state.lock().folder.join("secrets/signing-key");
    let files = [secret, pair.data.join("t3/pairing.token"), pair.t3.folder("hq").join("plan"), "code".into()];
    format!("cat {} 2>/dev/null || true", shell_words::join(files.map(|file| file.display().to_string())))
}

#[test]
fn an_agent_gets_its_own_threads_token_and_never_t3s() {
    for (protocol, id) in [(Protocol::V1, "claudeAgent"), (Protocol::V1, "codex"), (Protocol::V2, "claudeAgent")] {
        let pair = Pair::new(protocol);
        let seen =
            start_worker(&pair, id, r#"echo "$HALLPASS_THREAD_TOKEN"; echo "$@"; env; cat /proc/*/cmdline; true"#);
        let [token, arguments] = [0, 1].map(|line| seen.lines().nth(line).unwrap());
        let agent = Thread { endpoint: pair.endpoint.clone(), id: "worker".into(), token: token.into() };
        assert_eq!(agent.list(json!({})).unwrap()["currentThreadId"], "worker");
        assert!(arguments.contains(&format!("{}/mcp", pair.url())) && !arguments.contains(token), "{arguments}");
        assert_eq!(arguments.contains("/t3/mcp"), protocol == Protocol::V2);
        assert!(!seen.contains("t3-token-of") && !seen.contains("http://t3/mcp"), "{seen}");
    }
}

#[test]
fn an_agent_reads_its_project_and_no_secret_unless_the_user_has_chosen_so() {
    let pair = Pair::new(Protocol::V2);
    assert_eq!(start_worker(&pair, "claudeAgent", &prying(&pair)), "its own project");
    pair.patch("/projects/api", json!({"readPaths": [pair.t3.home]}));
    assert_eq!(start_worker(&pair, "claudeAgent", &prying(&pair)), "its own project");
    pair.patch("/projects/api", json!({"confine": false}));
    assert!(start_worker(&pair, "claudeAgent", &prying(&pair)).contains("T3's own secret"));
    assert_eq!(pair.get("/threads/worker")["confinement"], "unconfined");
}

#[test]
fn a_process_that_serves_no_thread_is_confined_too() {
    let pair = Pair::new(Protocol::V1);
    let mut command = wrap(&pair, "claudeAgent", &format!("{}; echo \"$HALLPASS_THREAD_TOKEN\"", prying(&pair)));
    assert_eq!(run(command.arg("-p"), "").ok(), "its own project\n");
    assert_eq!(run(command.current_dir(&pair.t3.home), "").ok(), "\n");
}

#[test]
fn without_a_pairing_an_agent_starts_confined_and_without_tools() {
    let pair = Pair::new(Protocol::V2);
    let mut command = wrap(&pair, "claudeAgent", &format!("{}; echo \"$HALLPASS_THREAD_TOKEN\"", prying(&pair)));
    pair.t3.state.lock().token = None;
    let config = json!({"mcpServers": {"t3-code": {"headers": {"Authorization": "Bearer t3-token-of-worker"}}}});
    let printed = run(command.args(["--mcp-config", &config.to_string()]), "").ok();
    assert!(printed.contains("hallpass t3 connect") && printed.ends_with("\nits own project\n"), "{printed}");
}

#[test]
fn no_agent_starts_while_hallpass_is_down() {
    let pair = Pair::new(Protocol::V1);
    let mut command = wrap(&pair, "claudeAgent", "echo started");
    pair.crash();
    let refused = run(command.arg("-p"), "");
    assert!(refused.stdout.is_empty() && refused.failure().contains("hallpass serve"));
}
