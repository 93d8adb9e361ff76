//! Gemini CLI in a managed thread.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use serde_json::{Value, json};

use super::{files::SETTINGS, policy};
use crate::{
    agents::{
        acp::{Acp, CallFacts, CallUpdate, Start},
        formats::{Format, merge, merged, strings},
        names::SERVER_NAME,
        screening::{Found, Origin, Screened},
    },
    sandbox::{Given, paths::entries},
};

const POLICY: &str = "policy.toml";

pub(super) fn manage(start: &Start, command: &mut Command) -> Result<Acp> {
    let is_json = |source: &Screened| matches!(source.found, Found::Table { format: Format::Json, .. });
    let settings = merged(start.screening.passed(is_json));
    fs::write(start.scratch.join(POLICY), Format::Toml.write(&narrowed_policy(start, &settings)))?;
    command.arg("--admin-policy").arg(start.scratch_seen.join(POLICY));
    // That option replaces an administrator's own list.
    let systems = start.screening.passed(|source| source.origin == Origin::System);
    command
        .args(systems.flat_map(|table| strings(&table["adminPolicyPaths"])).flat_map(|path| ["--admin-policy", path]));
    // With `auto_edit` from the user's or the project's settings, its edit tools skip even the policy's question.
    command.args(["--approval-mode", "default"]);
    // In a folder that it does not trust, it drops MCP servers.
    command.env("GEMINI_CLI_TRUST_WORKSPACE", "true");
    if !start.restricts {
        return Ok(Acp::default());
    }
    command.args(["--allowed-mcp-server-names", SERVER_NAME, "--extensions", "none"]);
    Ok(Acp { given: without_projects_env(start).into(), ..Acp::default() })
}

fn narrowed_policy(start: &Start, settings: &Value) -> Value {
    let folder = &start.files.folder;
    let read = |paths: Vec<PathBuf>| -> Vec<Value> {
        let files = paths.into_iter().flat_map(|path| entries(&path).chain([path]));
        files.filter(|file| file.extension() == Some("toml".as_ref())).map(|file| Format::Toml.read(&file)).collect()
    };
    // Only the user's own settings say where their policies are: a project's could name any file.
    let named = start.files.settings.iter().flat_map(|table| strings(&table["policyPaths"]));
    let mut users = Vec::from_iter(named.map(|path| start.site.account.named(folder, path).outside));
    if users.is_empty() {
        users.push(folder.outside.join("policies"));
    }
    let extensions = entries(&folder.outside.join("extensions")).map(|extension| extension.join("policies")).collect();
    policy::narrowed(&read(users), &read(extensions), settings)
}

/// The user's settings, with one that has it skip the project's `.env`, and a `.env` of the user's with what has passed
/// of that one.
fn without_projects_env(start: &Start) -> [(PathBuf, Given); 2] {
    let (screening, [settings, env]) = (start.screening, [SETTINGS, ".env"].map(|name| start.files.folder.join(name)));
    let mut users = merged(screening.passed(|source| source.place == settings));
    merge(&mut users, json!({"advanced": {"ignoreLocalEnv": true}}));
    let variables = screening.passed(|source| source.place.inside == env.inside || source.origin == Origin::HandedOn);
    let variables = Format::Env.write(&merged(variables));
    [(settings.inside, Given::File(users.to_string())), (env.inside, Given::File(variables))]
}

/// It gives a pending command as the title, and its folder at the start of the content.
pub(super) fn read_call(update: &CallUpdate) -> CallFacts {
    let directory = update.note.and_then(|note| match note.strip_prefix("[in ") {
        // A description can follow, and a folder's name can hold a bracket: keep too much rather than too little.
        Some(rest) => Some(Some(rest.rsplit_once(']').map_or(rest, |(directory, _)| directory).into())),
        None => note.starts_with("[current working directory ").then_some(None),
    });
    CallFacts {
        server: update.meta["gemini-cli"]["mcp"]["server_name"].as_str().map(Into::into),
        command: update.title.map(Into::into).zip(directory),
        ..CallFacts::default()
    }
}
