//! opencode in a managed thread.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    facts::{INLINE, configure},
    rules,
    settings::{self, AGENT},
};
use crate::{
    agents::{
        acp::{Acp, Start},
        formats::{Format, fields, front_matter, merge, merged, strings},
        keys::{Class, fits},
        screening::Origin,
    },
    sandbox::paths::{entries, read_text},
};

/// The agent of opencode's that hallpass defines and runs: the user's default one, with its rules narrowed. An agent's
/// own rules come after all others, and no settings of the user's add to this one's.
const NARROWED: &str = "hallpass";
/// The first of these that the project has are its instructions.
const INSTRUCTIONS: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"];

pub(super) fn manage(start: &Start, command: &mut Command) -> Result<Acp> {
    let account = &start.site.account;
    let mut config = json!({"default_agent": NARROWED, "experimental": {"continue_loop_on_deny": true}});
    let mut users = account.text(INLINE).map(String::from);
    if start.restricts {
        command.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1").env("OPENCODE_PURE", "1");
        users = Some(handed_on(start).to_string());
        let servers = start.screening.whole().flat_map(|table| fields(&table["mcp"]));
        let servers = Map::from_iter(servers.map(|(name, _)| (name.clone(), json!({"enabled": false}))));
        merge(&mut config, json!({"mcp": servers, "formatter": false, "lsp": false, "share": "disabled"}));
    }
    config["agent"] = json!({NARROWED: narrowed_agent(start)?});
    configure(command, users.as_deref(), config);
    Ok(Acp { mode: Some(NARROWED.into()), ..Acp::default() })
}

fn narrowed_agent(start: &Start) -> Result<Value> {
    let all = || start.screening.passed(|_| true);
    let whole = merged(all());
    let name = whole["default_agent"].as_str().unwrap_or("build");
    let mut definitions = vec![whole["agent"][name].clone()];
    for (origin, folder) in settings::folders(start.site) {
        let files = ["agent", "agents", "mode", "modes"].map(|it| folder.outside.join(it).join(format!("{name}.md")));
        for file in files.iter().filter(|file| origin == Origin::User || start.site.holds(file)) {
            definitions.extend(agent_in(file).with_context(|| format!("{} is not valid; correct it", file.display()))?);
        }
    }
    definitions.push(whole["mode"][name].clone());

    let variable = start.site.account.text("OPENCODE_PERMISSION").and_then(|text| Format::Json.parse(text));
    let general = merged(&Vec::from_iter(all().map(rules::of).chain(variable)));
    let own = merged(&Vec::from_iter(definitions.iter().map(rules::of)));
    let mut agent = merged(&definitions);
    AGENT.sift(&mut agent, &mut |key, class| class == Class::Inert && !["tools", "disable", "hidden"].contains(&key));
    agent["mode"] = "primary".into();
    agent["permission"] = rules::narrowed(&[general, own]);
    Ok(agent)
}

/// The agent that a Markdown file defines, if the file exists.
fn agent_in(file: &Path) -> Result<Option<Value>> {
    let Some(text) = read_text(file) else { return Ok(None) };
    let (matter, prompt) = front_matter(&text).unwrap_or(("", &text));
    let mut agent: Map<String, Value> = serde_norway::from_str::<Option<_>>(matter)?.unwrap_or_default();
    agent.extend(Some(prompt.trim()).filter(|prompt| !prompt.is_empty()).map(|it| ("prompt".into(), it.into())));
    Ok(Some(agent.into()))
}

/// What has passed of the project's settings and the inline ones. Told to read none of the project's settings, it
/// also drops the project's instructions and skills, so they are named here.
fn handed_on(start: &Start) -> Value {
    let screening = start.screening;
    let mut config = merged(screening.passed(|source| matches!(source.origin, Origin::HandedOn | Origin::Variable)));
    for table in ["agent", "mode"] {
        if let Some(agents) = config.get_mut(table).and_then(Value::as_object_mut) {
            agents.retain(|name, _| name != NARROWED);
        }
    }
    let folders = start.site.folders();
    let own = INSTRUCTIONS.into_iter().find(|name| folders.iter().any(|folder| folder.join(name).is_file()));
    let patterns = screening.passed(|_| true).flat_map(|table| strings(&table["instructions"]));
    let patterns = Vec::from_iter(own.into_iter().chain(patterns.filter(|it| Path::new(it).is_relative())));
    let (mut instructions, mut skills) = (Vec::new(), Vec::new());
    for folder in folders.into_iter().rev() {
        let as_seen = |path: PathBuf| Some(start.as_seen(folder).join(path.strip_prefix(folder).ok()?));
        instructions.extend(patterns.iter().flat_map(|pattern| matching(folder, pattern)).filter_map(as_seen));
        skills.extend(matching(folder, ".opencode/skill*").into_iter().filter_map(as_seen));
    }
    merge(&mut config, json!({"instructions": instructions, "skills": {"paths": skills}}));
    config
}

/// The paths below `folder` that fit `pattern`. `**` stands for up to three folders.
fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    if let Some((above, rest)) = pattern.split_once("**/") {
        return (0..=3).flat_map(|depth| matching(folder, &[above, &"*/".repeat(depth), rest].concat())).collect();
    }
    let step = |paths: Vec<PathBuf>, part: &str| -> Vec<PathBuf> {
        if !part.contains('*') {
            return paths.iter().map(|path| path.join(part)).filter(|path| path.exists()).collect();
        }
        let is_wanted = |entry: &PathBuf| entry.file_name().is_some_and(|name| fits(part, &name.to_string_lossy()));
        paths.iter().flat_map(|path| entries(path)).filter(is_wanted).collect()
    };
    pattern.split('/').fold(vec![folder.into()], step)
}
