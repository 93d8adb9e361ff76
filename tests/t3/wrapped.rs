//! Plays T3 towards the script that it runs, with a shell script in the agent's place.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, channel},
};

use crate::*;

pub const CLAUDE: &str = "claudeAgent";
pub const CODEX: &str = "codex";
/// Says `got: LINE` for each line of its input.
pub const ECHO: &str = r#"while read -r line; do printf 'got: %s\n' "$line"; done"#;

/// The user's home folder, as the wrapper sees it.
pub fn home(pair: &Pair) -> PathBuf {
    pair.t3.folder("home")
}

/// Sets T3's `agent` to a program that runs `body`, and gives the command that T3 then has for it, in `api`.
pub fn wrap(pair: &Pair, agent: &str, body: &str) -> Command {
    let program = pair.t3.folder("bin").join("agent");
    fs::create_dir_all(pair.t3.folder("bin")).and(fs::create_dir_all(home(pair))).unwrap();
    fs::write(&program, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let variables = json!([{"name": "TEAM_REGION", "value": "north"}]);
    let instance = json!({"driver": agent, "environment": variables, "config": {"binaryPath": program}});
    pair.t3.write_settings(&json!({"providerInstances": {agent: instance}}));
    pair.t3.connect(pair);
    let mut command = Command::new(pair.t3.settings()["providerInstances"][agent]["config"]["binaryPath"].text());
    command.current_dir(pair.t3.folder("api")).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home(pair));
    command
}

/// T3's own server for a thread, as Claude Code is given it.
pub fn t3_server(pair: &Pair, thread: &str) -> Value {
    let headers = json!({"Authorization": format!("Bearer {}", pair.t3.agent_token(thread))});
    json!({"t3-code": {"type": "http", "url": "http://t3/mcp", "headers": headers}})
}

pub fn set_servers(servers: Value) -> Value {
    json!({"type": "control_request", "request_id": "1", "request": {"subtype": "mcp_set_servers", "servers": servers}})
}

pub fn prompt(text: &str) -> Value {
    json!({"type": "user", "message": {"role": "user", "content": text}})
}

pub fn session(mut claude: Command) -> Command {
    claude.args(["--input-format", "stream-json"]);
    claude
}

/// A wrapper that is running.
pub struct Running {
    pub child: Child,
    output: Receiver<String>,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (lines, output)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| lines.send(line)));
        Self { child, output }
    }

    /// Starts the worker's Claude Code, and hands over its token as the pair's protocol does.
    pub fn claude(pair: &Pair, command: Command) -> Self {
        let (mut command, server) = (session(command), t3_server(pair, "worker"));
        if pair.is_v1() {
            command.args(["--mcp-config", &json!({"mcpServers": server}).to_string()]);
            return Self::start(command).with_notice_filed(pair);
        }
        let mut running = Self::start(command);
        running.send(&set_servers(server));
        running
    }

    /// In protocol 1, T3 files the wrapper's first line under the thread.
    pub fn with_notice_filed(self, pair: &Pair) -> Self {
        let notice = self.line();
        pair.t3.change("worker", |it| it.notices.push(notice));
        self
    }

    pub fn send(&mut self, message: &impl std::fmt::Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    #[track_caller]
    pub fn line(&self) -> String {
        self.output.recv_timeout(PATIENCE).unwrap()
    }

    /// The next line that has `words`.
    #[track_caller]
    pub fn until(&self, words: &str) -> String {
        std::iter::repeat_with(|| self.line()).find(|line| line.contains(words)).unwrap()
    }

    /// Ends its input, and gives the rest of its output.
    #[track_caller]
    pub fn finish(mut self) -> String {
        drop(self.child.stdin.take());
        eventually("the wrapper ends", || self.child.try_wait().unwrap());
        Vec::from_iter(&self.output).join("\n")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
