//! Claude Code in a managed thread.

use std::{fs, io, path::Path};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::facts::{FACTS, common_settings};
use crate::{
    agents::{
        acp::{Acp, CallFacts, CallUpdate, Start},
        agent::Tool,
        formats::{fields, merge},
        screening::{Found, Origin},
    },
    sandbox::{dir::Dir, paths::real_path},
};

const ASKED: &[Tool] = &[Tool::Edit, Tool::Command, Tool::Fetch];
/// How many folders deep the files of a project's skill are handed on.
const SKILL_DEPTH: usize = 4;

pub(super) fn manage(start: &Start) -> Result<Acp> {
    let offered = FACTS.tools_of(&[Tool::Read, Tool::SwitchMode]).chain(FACTS.tools_of(ASKED));
    let mut options = json!({
        // A tool that a new version adds is not offered until it has been classified.
        "tools": Vec::from_iter(offered),
        "promptSuggestions": false,
        "settings": {
            // With its own sandbox on, it would run commands unasked.
            "sandbox": {"autoAllowBashIfSandboxed": false},
            "disableAutoMode": "disable",
            "permissions": {"ask": Vec::from_iter(FACTS.tools_of(ASKED)), "deny": ["Agent(isolation:worktree)"]},
        },
    });
    merge(&mut options["settings"], common_settings());
    if start.restricts {
        hand_on_projects_settings(start)?;
        let plugins = start.screening.whole().flat_map(|table| fields(&table["enabledPlugins"]));
        let plugins = Map::from_iter(plugins.map(|(name, _)| (name.clone(), false.into())));
        let settings = json!({
            "disableAllHooks": true, "disableSkillShellExecution": true, "disableClaudeAiConnectors": true,
            "syncClaudeAiPlugins": false, "enabledPlugins": plugins,
        });
        merge(
            &mut options,
            json!({"projectConfigRoot": start.scratch_seen, "strictMcpConfig": true, "settings": settings}),
        );
    }
    let meta = Map::from_iter([("claudeCode".into(), json!({"options": options}))]);
    // The adapter puts the header in the arguments of a child, which fills in the variable.
    Ok(Acp { names_token: true, meta: Some(meta), mode: Some("default".into()), ..Acp::default() })
}

/// Fills the folder from which it reads the project's `.claude` with what has passed. `CLAUDE.md` stays where it is.
fn hand_on_projects_settings(start: &Start) -> io::Result<()> {
    let (own, mut settings) = (Dir::open(start.scratch)?.make(".claude".as_ref())?, json!({}));
    for source in start.screening.sources.iter().filter(|source| source.origin == Origin::HandedOn) {
        let name = Path::new(source.place.outside.file_name().unwrap_or_default());
        match &source.found {
            Found::Table { passed, .. } => merge(&mut settings, passed.clone()),
            Found::Folder { passed, .. } => passed.iter().try_for_each(|entry| copy(entry, &own.make(name)?))?,
        }
    }
    let lists = settings.get_mut("permissions").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    for rule in lists.filter_map(Value::as_array_mut).flatten() {
        if let Some(absolute) = rule.as_str().and_then(|rule| anchored(rule, start.seen)) {
            *rule = absolute.into();
        }
    }
    fs::write(own.entry("settings.json"), settings.to_string())
}

/// In a project's rule `/a` starts at the project, which the copy is not in. `//a` is absolute.
fn anchored(rule: &str, project: &Path) -> Option<String> {
    let (tool, path) = rule.split_once("(/").filter(|(_, path)| !path.starts_with('/'))?;
    let is_file_tool = matches!(FACTS.tool(tool), Some(Tool::Read | Tool::Edit));
    is_file_tool.then(|| format!("{tool}(/{}/{path}", project.display()))
}

/// Copies a file or a folder into `to`.
fn copy(entry: &Path, to: &Dir) -> io::Result<()> {
    let real = real_path(entry);
    let (Some(above), Some(file), Some(name)) = (real.parent(), real.file_name(), entry.file_name()) else {
        return Ok(());
    };
    let above = Dir::open(above)?;
    match above.below(file.as_ref()) {
        Ok(folder) => {
            folder.files(SKILL_DEPTH).iter().try_for_each(|it| folder.copy_to(it, to, &Path::new(name).join(it)))
        }
        Err(_) => above.copy_to(file.as_ref(), to, name.as_ref()),
    }
}

pub(super) fn read_call(update: &CallUpdate) -> CallFacts {
    let tool = update.meta["claudeCode"]["toolName"].as_str();
    let server = tool.or(update.name).and_then(|name| name.strip_prefix("mcp__")?.rsplit_once("__"));
    CallFacts {
        kind: tool.map(|name| FACTS.action_of(name)),
        server: server.map(|(server, _)| server.into()),
        paths: update.input["notebook_path"].as_str().into_iter().map(Into::into).collect(),
        ..CallFacts::default()
    }
}
