//! Codex in the user's own terminal.

use std::{path::Path, process::Command};

use anyhow::Result;
use serde_json::{Map, json};
use sha2::{Digest, Sha256};

use super::{
    facts::{FACTS, tool_arguments},
    files::{self, CONFIG},
};
use crate::{
    agents::{
        account::Account,
        arguments::Arguments,
        formats::Format,
        terminal::{Terminal, broadest, newest_first, working},
    },
    model::{Modes, RuntimeMode},
};

/// The modes for the name of one of its sandboxes, which decide what runs unasked.
fn named(name: &str) -> Modes {
    match name {
        "read-only" => working(RuntimeMode::ApprovalRequired),
        "workspace-write" => working(RuntimeMode::Auto),
        _ => Modes::BROADEST,
    }
}

pub(super) fn modes(account: &Account, arguments: &Arguments, folder: &Path, own_home: Option<&Path>) -> Option<Modes> {
    if arguments.has(&["--dangerously-bypass-approvals-and-sandbox", "--yolo"]) {
        return Some(Modes::BROADEST);
    }
    let automatic = arguments.has(&["--approve-for-me", "--full-auto"]).then_some("workspace-write");
    let overrides = arguments.values(&["-c", "--config"]).into_iter().filter_map(|pair| pair.split_once('='));
    let overrides =
        overrides.filter(|(key, _)| key.trim() == "sandbox_mode").map(|(_, mode)| mode.trim_matches([' ', '"', '\'']));
    let flags = arguments.values(&["-s", "--sandbox"]).into_iter().chain(automatic).chain(overrides);
    let projects =
        folder.ancestors().chain(own_home).map(|above| Format::Toml.read(&above.join(".codex").join(CONFIG)));
    let stored =
        projects.chain([files::config(account)]).filter_map(|config| config["sandbox_mode"].as_str().map(named));
    broadest(flags.map(named)).or_else(|| broadest(stored).filter(|_| !arguments.has(&["-p", "--profile"])))
}

pub(super) fn join(terminal: &Terminal, command: &mut Command) -> Result<()> {
    command.args(tool_arguments(terminal.mcp_url));
    let [record, watch] = terminal.hooks(FACTS.name)?.map(shell_words::join);
    let mut trusted = Map::new();
    for (event, key, timeout) in [
        ("SessionStart", "session_start", 60),
        ("UserPromptSubmit", "user_prompt_submit", 60),
        ("Stop", "stop", 60),
        ("Interrupt", "interrupt", 3),
    ] {
        let mut hooks = vec![json!({"async": false, "command": record, "timeout": timeout, "type": "command"})];
        if event == "UserPromptSubmit" {
            hooks.push(json!({"async": true, "command": watch, "timeout": terminal.hook_timeout, "type": "command"}));
        }
        // Codex runs a hook only if it has this digest of it, with the keys in order. The user's hooks stay as they are.
        for (index, hook) in hooks.iter().enumerate() {
            let digest = hex::encode(Sha256::digest(json!({"event_name": key, "hooks": [hook]}).to_string()));
            let name = format!("/<session-flags>/config.toml:{key}:0:{index}");
            trusted.insert(name, json!({"trusted_hash": format!("sha256:{digest}")}));
        }
        command.args(["-c", &format!("hooks.{event}={}", toml::Value::try_from(json!([{"hooks": hooks}]))?)]);
    }
    command.args(["-c", &format!("hooks.state={}", toml::Value::try_from(trusted)?)]);
    // The shared daemon would run commands outside the sandbox.
    command.arg("--no-daemon").args(terminal.arguments.0);
    Ok(())
}

/// The error with which a turn ended, for which it has no hook.
pub(super) fn error_of_turn(transcript: &Path, id: &str) -> Option<String> {
    let lines = newest_first(transcript);
    let end =
        lines.iter().map(|line| &line["payload"]).find(|it| it["type"] == "task_complete" && it["turn_id"] == id)?;
    end["error"]["message"].as_str().map(Into::into)
}

/// Its hooks give only its approval policy, and its log has its sandbox.
pub(super) fn modes_of_turn(transcript: &Path, id: &str) -> Option<Modes> {
    let lines = newest_first(transcript);
    let context =
        &lines.iter().find(|line| line["type"] == "turn_context" && line["payload"]["turn_id"] == id)?["payload"];
    let (sandbox, auto) = (named(context["sandbox_policy"]["type"].as_str()?), working(RuntimeMode::Auto));
    let is_automatic = context["approvals_reviewer"].as_str().is_some_and(|reviewer| reviewer != "user");
    Some(if is_automatic && sandbox.within(auto) { auto } else { sandbox })
}
