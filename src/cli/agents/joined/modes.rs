//! Reads a joined agent's own permission mode, from its arguments and settings, as hallpass's modes.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;

use super::arguments::Arguments;
use crate::{
    kernel::context::agent_config::BuiltIn,
    model::{InteractionMode, Modes, RuntimeMode},
    service::hosts::joined::DeclaredModes,
};

/// What an agent's arguments and settings say of its modes.
#[derive(Default)]
pub(crate) struct Detected {
    /// None if they name no mode, since an agent's default differs between versions and accounts.
    modes: Option<Modes>,
    /// What its allow rules amount to, in any mode.
    at_least: RuntimeMode,
}

impl Detected {
    /// What to tell the server, where the user has said that the mode is `stated`. The broader claim wins.
    pub fn declare(self, stated: Option<RuntimeMode>) -> DeclaredModes {
        let rules = Some(self.at_least).filter(|mode| *mode != RuntimeMode::default());
        DeclaredModes {
            runtime_mode: self.modes.map(|modes| modes.runtime).max(stated).max(rules),
            interaction_mode: self.modes.map(|modes| modes.interaction),
            modes_unknown: self.modes.is_none() && stated.is_none(),
        }
    }
}

/// `own_home` is the project's home, where a confined agent saves its settings.
pub(crate) fn detect(
    agent: Option<BuiltIn>,
    arguments: &[OsString],
    folder: &Path,
    own_home: Option<&Path>,
) -> Result<Detected> {
    let arguments = Arguments(arguments);
    Ok(match agent {
        Some(BuiltIn::Claude) => claude(&arguments, folder, own_home)?,
        Some(BuiltIn::Codex) => Detected { modes: codex(&arguments, folder, own_home), ..Detected::default() },
        Some(BuiltIn::Gemini) => gemini(&arguments, folder, own_home),
        // opencode has no mode, only rules for each tool and agent, merged from many files.
        Some(BuiltIn::Opencode) | None => Detected::default(),
    })
}

/// The modes for the name of one of Claude Code's or Gemini CLI's modes, or of one of Codex's sandboxes.
pub(super) fn named(name: &str) -> Modes {
    let runtime = match name {
        "plan" => return Modes::new(RuntimeMode::ApprovalRequired, InteractionMode::Plan),
        "default" | "manual" | "dontAsk" | "read-only" => RuntimeMode::ApprovalRequired,
        "acceptEdits" | "auto_edit" => RuntimeMode::AutoAcceptEdits,
        "auto" | "workspace-write" => RuntimeMode::Auto,
        _ => RuntimeMode::FullAccess,
    };
    Modes::new(runtime, InteractionMode::Default)
}

/// The JSON of the last `--settings`, which is given inline or as a file.
pub(super) fn claude_settings(arguments: &Arguments) -> Result<Option<Value>> {
    let Some(given) = arguments.values(&["--settings"]).pop() else { return Ok(None) };
    let text = if given.trim_start().starts_with('{') {
        given.into()
    } else {
        fs::read_to_string(given).with_context(|| format!("cannot read --settings {given}"))?
    };
    serde_json::from_str(text.trim_start_matches('\u{feff}')).context("the agent's --settings is not valid JSON")
}

fn claude(arguments: &Arguments, folder: &Path, own_home: Option<&Path>) -> Result<Detected> {
    let project = folder
        .ancestors()
        .chain(own_home)
        .flat_map(|above| ["settings.local.json", "settings.json"].map(|name| above.join(".claude").join(name)));
    let user = settings_folder("CLAUDE_CONFIG_DIR", ".claude").map(|folder| folder.join("settings.json"));
    let given = claude_settings(arguments)?;
    let settings = Vec::from_iter(given.into_iter().chain(project.chain(user).filter_map(|file| read_json(&file))));
    let flag = arguments.has(&["--dangerously-skip-permissions"]).then_some("bypassPermissions");
    let flag = flag.or(arguments.values(&["--permission-mode"]).pop());
    let stored = settings.iter().filter_map(|it| it["permissions"]["defaultMode"].as_str()).map(named);
    let mut rules = arguments.lists(&["--allowedTools", "--allowed-tools"]);
    rules.extend(settings.iter().flat_map(|it| strings(&it["permissions"]["allow"])));
    // Its own sandbox runs commands unasked.
    rules.extend(settings.iter().any(|it| it["sandbox"]["enabled"] == true).then_some("Bash"));
    let at_least = allowed_by(&rules, &["Bash", "PowerShell"], &["Edit", "Write"]);
    Ok(Detected { modes: flag.map(named).or_else(|| broadest(stored)), at_least })
}

fn codex(arguments: &Arguments, folder: &Path, own_home: Option<&Path>) -> Option<Modes> {
    if arguments.has(&["--dangerously-bypass-approvals-and-sandbox", "--yolo"]) {
        return Some(Modes::BROADEST);
    }
    let automatic = arguments.has(&["--approve-for-me", "--full-auto"]).then_some("workspace-write");
    let overrides = arguments.values(&["-c", "--config"]).into_iter().filter_map(|pair| pair.split_once('='));
    let overrides =
        overrides.filter(|(key, _)| key.trim() == "sandbox_mode").map(|(_, mode)| mode.trim_matches([' ', '"', '\'']));
    let flags = arguments.values(&["-s", "--sandbox"]).into_iter().chain(automatic).chain(overrides);
    let folders = folder
        .ancestors()
        .chain(own_home)
        .map(|above| above.join(".codex"))
        .chain(settings_folder("CODEX_HOME", ".codex"));
    let stored = folders.filter_map(|folder| {
        let config: toml::Table = fs::read_to_string(folder.join("config.toml")).ok()?.parse().ok()?;
        config.get("sandbox_mode")?.as_str().map(named)
    });
    broadest(flags.map(named)).or_else(|| broadest(stored).filter(|_| !arguments.has(&["-p", "--profile"])))
}

fn gemini(arguments: &Arguments, folder: &Path, own_home: Option<&Path>) -> Detected {
    let files = [folder]
        .into_iter()
        .chain(own_home)
        .map(Into::into)
        .chain(gemini_home())
        .map(|above: PathBuf| above.join(".gemini/settings.json"));
    // Its settings may hold comments, and then cannot be read here.
    let settings: Option<Vec<Value>> =
        files.filter(|file| file.metadata().is_ok_and(|it| it.len() > 0)).map(|file| read_json(&file)).collect();
    let flag = arguments.has(&["-y", "--yolo"]).then_some("yolo").or(arguments.values(&["--approval-mode"]).pop());
    let stored = settings.iter().flatten().filter_map(|it| it["general"]["defaultApprovalMode"].as_str());
    let mut rules = arguments.lists(&["--allowed-tools"]);
    rules.extend(settings.iter().flatten().flat_map(|it| strings(&it["tools"]["allowed"])));
    let at_least = allowed_by(&rules, &["run_shell_command", "ShellTool"], &["write_file", "replace"]);
    Detected { modes: flag.map(named).or_else(|| broadest(stored.map(named))), at_least }
}

/// The folder that holds `.gemini`.
pub(super) fn gemini_home() -> Option<PathBuf> {
    settings_folder("GEMINI_CLI_HOME", "")
}

/// The mode that allow rules amount to. A rule for one command counts for nothing, like a command that is always allowed.
fn allowed_by(rules: &[&str], shells: &[&str], editors: &[&str]) -> RuntimeMode {
    let mode = |rule: &str| match rule.split_once('(').unwrap_or((rule, "")) {
        (tool, "" | "*)" | ":*)") if shells.contains(&tool) || tool == "*" => RuntimeMode::Auto,
        (tool, _) if editors.contains(&tool) => RuntimeMode::AutoAcceptEdits,
        _ => RuntimeMode::ApprovalRequired,
    };
    rules.iter().flat_map(|list| list.split([',', ' '])).map(mode).max().unwrap_or_default()
}

/// Which of several files wins depends on what the user trusts, so the broadest counts.
fn broadest(modes: impl Iterator<Item = Modes>) -> Option<Modes> {
    modes.max_by_key(|modes| (modes.runtime, modes.interaction))
}

fn settings_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(Into::into).or_else(|| Some(dirs::home_dir()?.join(in_home)))
}

fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
