//! Claude Code in the user's own terminal.

use std::{ffi::OsString, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    facts::{FACTS, common_settings, mcp_server},
    files,
};
use crate::{
    agents::{
        account::Account,
        agent::Tool,
        arguments::Arguments,
        formats::{Format, merge, strings},
        names::SERVER_NAME,
        terminal::{Detected, PLAN, Terminal, Turn, allowed_by, broadest, newest_first, working},
    },
    model::{Modes, RuntimeMode, Timestamp},
    sandbox::paths::entries,
};

/// How long the hook of a turn that ended normally has to report it.
const HOOK_MILLISECONDS: i64 = 3000;

/// The modes for the name of one of its own.
pub(super) fn named(name: &str) -> Modes {
    match name {
        "plan" => PLAN,
        "default" | "manual" | "dontAsk" => working(RuntimeMode::ApprovalRequired),
        "acceptEdits" => working(RuntimeMode::AutoAcceptEdits),
        "auto" => working(RuntimeMode::Auto),
        _ => Modes::BROADEST,
    }
}

pub(super) fn modes(
    account: &Account,
    arguments: &Arguments,
    folder: &Path,
    own_home: Option<&Path>,
) -> Result<Detected> {
    let names = [".claude/settings.local.json", ".claude/settings.json"];
    let projects = folder.ancestors().chain(own_home).flat_map(|above| names.map(|name| above.join(name)));
    let stored = projects.chain([files::folder(account).outside.join("settings.json")]).chain(files::policies(account));
    let settings =
        Vec::from_iter(given_settings(arguments)?.into_iter().chain(stored.map(|it| Format::Json.read(&it))));
    let flag = arguments.has(&["--dangerously-skip-permissions"]).then_some("bypassPermissions");
    let flag = flag.or(arguments.values(&["--permission-mode"]).pop());
    let stored = settings.iter().filter_map(|it| it["permissions"]["defaultMode"].as_str()).map(named);
    let mut rules = arguments.lists(&["--allowedTools", "--allowed-tools"]);
    rules.extend(settings.iter().flat_map(|it| strings(&it["permissions"]["allow"])));
    // Its own sandbox runs commands unasked.
    rules.extend(settings.iter().any(|it| it["sandbox"]["enabled"] == true).then_some("Bash"));
    let [shells, editors] = [&[Tool::Command], &[Tool::Edit]].map(|kind| Vec::from_iter(FACTS.tools_of(kind)));
    Ok(Detected {
        modes: flag.map(named).or_else(|| broadest(stored)),
        at_least: allowed_by(&rules, &shells, &editors),
    })
}

/// The JSON of the last `--settings`, which is given inline or as a file.
fn given_settings(arguments: &Arguments) -> Result<Option<Value>> {
    let Some(given) = arguments.values(&["--settings"]).pop() else { return Ok(None) };
    let text = if given.trim_start().starts_with('{') {
        given.into()
    } else {
        fs::read_to_string(given).with_context(|| format!("cannot read --settings {given}"))?
    };
    Format::Json.parse(&text).map(Some).context("the agent's --settings is not valid JSON")
}

pub(super) fn join(terminal: &Terminal, command: &mut Command) -> Result<()> {
    let arguments = &terminal.arguments;
    let [record, watch] = terminal.hooks(FACTS.name)?.map(shell_words::join);
    let mut hooks = vec![json!({"type": "command", "command": record})];
    // With one prompt and no terminal it would wait for the watcher, and never exit.
    if !arguments.has(&["-p", "--print"]) {
        hooks.push(json!({"type": "command", "command": watch, "asyncRewake": true, "timeout": terminal.hook_timeout}));
    }
    let events = ["SessionStart", "UserPromptSubmit", "Stop", "StopFailure"];
    let mut ours = common_settings();
    ours["hooks"] = Map::from_iter(events.map(|event| (event.into(), json!([{"hooks": hooks}])))).into();
    // Only the last `--settings` counts, so the user's is merged with ours. It may hold keys, so it goes in a file.
    let settings: OsString = match given_settings(arguments)? {
        None => ours.to_string().into(),
        Some(mut settings) => {
            merge(&mut settings, ours);
            let path = terminal.scratch.join("settings.json");
            fs::write(&path, settings.to_string())?;
            path.into()
        }
    };
    // `--mcp-config` takes any number of values, so it must not be the last before the user's arguments.
    let servers = json!({"mcpServers": {SERVER_NAME: mcp_server(terminal.mcp_url)}});
    command.args(["--mcp-config", &servers.to_string(), "--settings"]).arg(settings);
    command.args(arguments.without("--settings"));
    Ok(())
}

/// Whether the user has pressed Esc, for which it has no hook.
pub(super) fn was_interrupted(turn: &Turn) -> Option<bool> {
    let (transcript, began) = (turn.transcript.as_deref()?, turn.began.as_millisecond());
    let is_settled = |at: i64| at > began && Timestamp::now().as_millisecond() - at > HOOK_MILLISECONDS;
    let is_current =
        |it: &Value| it["sessionId"] == *turn.session_id && it["updatedAt"].as_i64() > Some(began - HOOK_MILLISECONDS);
    let mut sessions = entries(&transcript.ancestors().nth(3)?.join("sessions")).map(|file| Format::Json.read(&file));
    if let Some(it) = sessions.find(is_current) {
        return Some(
            matches!(it["status"].as_str(), Some("idle" | "shell")) && is_settled(it["statusUpdatedAt"].as_i64()?),
        );
    }
    // Those files are named by process id, which two sandboxes can share.
    let last = newest_first(transcript).into_iter().find(|line| line["message"].is_object())?;
    let says_so = last["message"]["content"][0]["text"].as_str()?.starts_with("[Request interrupted by user");
    Some(says_so && is_settled(last["timestamp"].as_str()?.parse::<Timestamp>().ok()?.as_millisecond()))
}
