//! Codex in a managed thread.

use std::{path::PathBuf, process::Command};

use serde_json::{Map, Value, json};

use super::{
    files::{self, CONFIG},
    rules,
};
use crate::{
    agents::{
        acp::{Acp, Start, set_json},
        formats::{Format, fields, merge, merged, strings},
        names::SERVER_NAME,
        screening::{Found, Origin},
    },
    sandbox::{Given, paths::read_text},
};

/// Holds settings that the adapter lays over all others, as JSON.
const OVERRIDES: &str = "CODEX_CONFIG";

pub(super) fn manage(start: &Start, command: &mut Command) -> Acp {
    // The adapter's own modes would replace the user's profile of permissions, and with it the files that it denies.
    let profile = files::config(&start.site.account)["default_permissions"]
        .as_str()
        .filter(|name| !name.starts_with(':'))
        .map(|name| format!("permission-profile:{name}"));
    let mode = profile.as_deref().unwrap_or_else(|| mode(start));
    // A conversation that is resumed returns to this mode.
    command.env("INITIAL_AGENT_MODE", mode);
    // Otherwise a server of our name in the user's configuration wins, with another thread's credential.
    command.env("DISABLE_MCP_CONFIG_FILTERING", "true");
    // A goal takes turns of its own, and a subagent outlasts the turn that started it.
    let mut config = json!({"features": {"goals": false, "multi_agent": false, "multi_agent_v2": false}, "agents": {"enabled": false}});
    merge(&mut config, provider_for_key(start).unwrap_or_default());
    let mut given = Vec::new();
    if start.restricts {
        merge(&mut config, switched_off(start));
        given.extend(narrowed_rules(start).into_iter().chain([narrowed_config(start)]));
    }
    set_json(command, OVERRIDES, start.site.account.text(OVERRIDES).filter(|_| !start.restricts), config);
    // With a profile that it does not find it would start in a broad mode, and setting that fails instead.
    Acp { is_unasked: !start.restricts && mode != "read-only", mode: profile, given, ..Acp::default() }
}

/// In `read-only` it asks about all that writes, and tells its model not to try. So a thread that allows everything gets
/// the broadest mode that its sandbox, and an administrator, make safe.
fn mode(start: &Start) -> &'static str {
    let required = Format::Toml.read(&files::requirements());
    let allows = |key: &str, value: &str| !required[key].is_array() || strings(&required[key]).any(|it| it == value);
    let may_be_free =
        allows("allowed_sandbox_modes", "danger-full-access") && allows("allowed_approval_policies", "never");
    match start.restricts {
        false if start.site.is_confined && may_be_free => "agent-full-access",
        false if allows("allowed_sandbox_modes", "workspace-write") => "workspace-write",
        _ => "read-only",
    }
}

/// `codex exec` takes an API key from a variable, and the server behind the adapter does not. Logging that in would
/// write the key to a file, so it gets a provider that reads the variable.
fn provider_for_key(start: &Start) -> Option<Value> {
    let (account, config) = (files::with_settings(&start.site.account), files::config(&start.site.account));
    let has_login = start.files.login.outside.exists();
    let candidates = ["CODEX_API_KEY"].into_iter().chain((!has_login).then_some("OPENAI_API_KEY"));
    let variable = candidates.into_iter().find(|name| account.text(name).is_some())?;
    let (name, mut provider) = match config["model_provider"].as_str().filter(|name| *name != "openai") {
        Some(name) => {
            (name, Some(&config["model_providers"][name]).filter(|it| it["requires_openai_auth"] == true)?.clone())
        }
        None => {
            let url = config["openai_base_url"].as_str().or(account.text("OPENAI_BASE_URL"));
            let headers = json!({"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"});
            let url = url.unwrap_or("https://api.openai.com/v1");
            ("openai-key", json!({"name": "OpenAI", "base_url": url, "env_http_headers": headers}))
        }
    };
    merge(&mut provider, json!({"env_key": variable, "requires_openai_auth": false}));
    Some(json!({"model_provider": name, "model_providers": {name: provider}}))
}

fn switched_off(start: &Start) -> Value {
    // An entry needs a transport even when it is off, and this one may be from a file that Codex does not read.
    let off = |(name, server): (&String, &Value)| match server.get("url") {
        Some(_) => (name.clone(), json!({"url": "http://localhost", "enabled": false})),
        None => (name.clone(), json!({"command": "false", "enabled": false})),
    };
    let servers = start.screening.whole().flat_map(|table| fields(&table["mcp_servers"]));
    let servers = Map::from_iter(servers.filter(|(name, _)| *name != SERVER_NAME).map(off));
    let features = ["hooks", "plugins", "apps", "skill_mcp_dependency_install", "shell_snapshot"];
    let features = Map::from_iter(features.map(|name| (name.into(), false.into())));
    let mut config = json!({"features": features, "notify": [], "mcp_servers": servers});
    // The provider runs a search unasked. One in its own cache reaches no site.
    if start
        .screening
        .whole()
        .any(|table| table["web_search"].as_str().is_some_and(|it| it != "cached" && it != "disabled"))
    {
        let is_off = merged(start.screening.whole())["web_search"] == "disabled";
        config["web_search"] = if is_off { "disabled" } else { "cached" }.into();
    }
    config
}

/// The user's rules, with those that forbid or ask and without those that allow.
fn narrowed_rules(start: &Start) -> Vec<(PathBuf, Given)> {
    let folder = start.files.folder.join("rules");
    let found = start.screening.sources.iter().filter(|source| source.place == folder);
    let files = found.flat_map(|source| match &source.found {
        Found::Folder { passed, refused } => passed.iter().chain(refused).collect(),
        Found::Table { .. } => Vec::new(),
    });
    let narrowed = |file: &PathBuf| {
        let name = format!("narrowed-{}", file.file_name()?.display());
        Some((folder.inside.join(name), Given::File(rules::without_allowing(&read_text(file)?))))
    };
    [(folder.inside.clone(), Given::EmptyFolder)].into_iter().chain(files.filter_map(narrowed)).collect()
}

/// What has passed of the user's settings. They trust no project, since the adapter does so for the thread's own
/// conversation and should for no other. Their profiles of permissions write nothing, and ask hallpass for more.
fn narrowed_config(start: &Start) -> (PathBuf, Given) {
    let file = start.files.folder.join(CONFIG);
    let mut config = merged(start.screening.passed(|source| source.origin == Origin::User && source.place == file));
    config["projects"] = json!({});
    if let Some(profiles) = config.get_mut("permissions").and_then(Value::as_object_mut) {
        profiles.values_mut().for_each(|profile| *profile = read_only(profile));
        merge(&mut config, json!({"approval_policy": "on-request", "approvals_reviewer": "user"}));
    }
    (file.inside, Given::File(Format::Toml.write(&config)))
}

/// A profile that denies the same files, and has neither writes nor a network.
fn read_only(profile: &Value) -> Value {
    fn no_writes(access: &Value) -> Value {
        match access {
            Value::Object(paths) => paths.iter().map(|(path, access)| (path.clone(), no_writes(access))).collect(),
            _ if access == "write" => "read".into(),
            _ => access.clone(),
        }
    }
    let base = profile["extends"].as_str().map(|name| if name.starts_with(':') { ":read-only" } else { name });
    let paths = profile.get("filesystem").map(|paths| ("filesystem", no_writes(paths)));
    base.map(|base| ("extends", base.into())).into_iter().chain(paths).collect()
}
