//! Where Gemini CLI loads settings from, and which are inert. The keys are those of its `docs/reference/configuration.md`.

use std::path::{Path, PathBuf};

use super::{
    facts::VARIABLES,
    files::{self, SETTINGS},
};
use crate::agents::{
    account::Place,
    formats::{Format, has_only_keys},
    keys::Keys,
    screening::{Origin, Site, Source},
};

#[rustfmt::skip]
static KEYS: Keys = Keys {
    inert: &[
        // hallpass narrows these, and sets the mode itself.
        "tools.allowed", "tools.core", "tools.exclude", "tools.confirmationRequired", "mcp.allowed", "mcp.excluded",
        "general.defaultApprovalMode",
        // The model and its instructions.
        "model", "modelConfigs", "context", "contextManagement", "skills", "billing", "useWriteTodos", "security.auth",
        "general.plan", "general.retryFetchErrors", "general.maxAttempts", "general.topicUpdateNarration",
        "tools.useRipgrep", "tools.truncateToolOutputThreshold", "tools.disableLLMCorrection", "tools.shell.showColor",
        "tools.shell.inactivityTimeout", "tools.shell.enable*",
        // These only take something away.
        "security.disable*=true", "security.folderTrust", "security.blockGitExtensions", "security.allowedExtensions",
        "security.environmentVariableRedaction", "advanced.ignoreLocalEnv=true", "advanced.excludedEnvVars",
        "tools.sandbox=false", "hooksConfig", "telemetry.enabled=false", "experimental.*=false", "admin.*.enabled",
        "admin.secureModeEnabled",
        // These are for its terminal.
        "$schema", "ui", "output", "privacy", "ide", "contextFileName", "general.vimMode", "general.preferredEditor",
        "general.previewFeatures", "general.enableAutoUpdate*", "general.enableNotifications", "general.sessionRetention",
    ],
    users_own: &["policyPaths", "telemetry", "general.checkpointing", "advanced.autoConfigureMemory"],
    ..Keys::NONE
};

const SUBAGENT_KEYS: &[&str] = &["name", "description", "tools", "model", "temperature", "max_turns", "timeout_mins"];

pub(super) fn sources(site: &Site) -> Vec<Source> {
    let (users, projects) = (files::folder(&site.account), Place::same(site.folder.join(".gemini")));
    let [defaults, system] = files::system_settings(&site.account).map(Place::same);
    // `managed::manage` allows no MCP server but hallpass's.
    let json = |origin, place| Source::table(origin, place, Format::Json, &KEYS).switching_off(&["mcpServers"]);
    let env = |origin, place| Source::table(origin, place, Format::Env, &VARIABLES);
    let is_plain_subagent = |file: &Path| has_only_keys(file, SUBAGENT_KEYS);
    let mut sources = vec![
        json(Origin::System, defaults),
        json(Origin::User, users.join(SETTINGS)),
        json(Origin::Project, projects.join(SETTINGS)),
        json(Origin::System, system),
        Source::folder(Origin::User, users.join("extensions"), |it| it.ends_with("hallpass") || it.is_file())
            .switching_off(&["*"]),
        Source::folder(Origin::User, users.join("agents"), is_plain_subagent),
        Source::folder(Origin::Project, projects.join("agents"), is_plain_subagent),
        // With any policy here, it ignores hallpass's.
        Source::folder(Origin::System, Place::same(files::system_folder().join("policies")), |_| false),
        env(Origin::User, Place { outside: files::env_file(&site.account), inside: users.join(".env").inside }),
    ];
    // In a sandbox, a setting has it skip the project's own `.env`, which is mostly there for the project's programs.
    let plain = if site.is_confined { Origin::HandedOn } else { Origin::Project };
    for folder in site.folders() {
        sources.push(env(plain, Place::same(folder.join(".env"))));
        sources.push(env(Origin::Project, Place::same(folder.join(".gemini/.env"))));
    }
    let above = site.folder.ancestors().skip(site.folders().len()).filter(|_| !site.is_confined);
    let above: Vec<PathBuf> = above.flat_map(|folder| [folder.join(".env"), folder.join(".gemini/.env")]).collect();
    let above = above.into_iter().filter(|file| *file != files::env_file(&site.account));
    sources.extend(above.map(|file| env(Origin::User, Place::same(file))));
    sources
}
