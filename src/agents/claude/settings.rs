//! Where Claude Code loads settings from, and which are inert. The keys are those of `Settings` in its SDK's `sdk.d.ts`.

use std::path::Path;

use super::{facts::VARIABLES, files};
use crate::{
    agents::{
        account::Place,
        conversations::files_in,
        formats::{Format, has_only_keys},
        keys::Keys,
        screening::{Origin, Site, Source},
    },
    sandbox::paths::real_path,
};

#[rustfmt::skip]
static KEYS: Keys = Keys {
    inert: &[
        // hallpass's rules to ask outrank any rule to allow, and it sets the mode itself.
        "permissions", "disableAutoMode", "autoMode", "useAutoModeDuringPlan", "skip*Prompt",
        "sandbox.enabled", "sandbox.filesystem", "sandbox.network", "sandbox.credentials", "sandbox.excludedCommands",
        "sandbox.allowUnsandboxedCommands", "sandbox.failIfUnavailable", "sandbox.enableWeakerNestedSandbox",
        // The model and its instructions.
        "model", "fallbackModel", "advisorModel", "availableModels*", "enforceAvailableModels", "deniedModels",
        "modelOverrides", "modelPicker", "modelPricing", "modelSettings", "*ffortLevel", "alwaysThinkingEnabled",
        "fastMode*", "autoCompact*", "idleCompaction", "*romptCacheTtl", "agent", "outputStyle", "language", "claudeMd",
        "claudeMdExcludes", "attribution*", "includeCoAuthoredBy", "includeGitInstructions", "skillListing*",
        "skillOverrides", "autoMemoryEnabled", "respectGitignore", "bashOutputMaxChars", "todoFeatureEnabled",
        // These only take something away.
        "disable*=true", "disable*=disable", "enable*=false", "disabledMcpjsonServers", "allowedMcpServers",
        "deniedMcpServers", "allowManagedHooksOnly", "allowManagedMcpServersOnly", "allowedHttpHookUrls",
        "strictPluginOnlyCustomization", "strictKnownMarketplaces", "blockedMarketplaces", "allowedProviders",
        "forceLogin*", "minimumVersion", "required*Version", "crossSessionInbound",
        // These are for its terminal.
        "$schema", "theme", "tui", "editorMode", "viewMode", "verbose", "voice*", "spinner*", "show*", "feedback*",
        "terminal*", "time*", "preferredNotifChannel", "prefersReducedMotion", "syntaxHighlightingDisabled",
        "promptSuggestionEnabled", "companyAnnouncements", "autoUpdatesChannel", "*NotifEnabled",
    ],
    users_own: &["cleanupPeriodDays", "skipWebFetchPreflight"],
    login: files::LOGIN_HELPERS,
    nested: &[("env", &VARIABLES)],
};

/// What `managed::manage` switches off, and what only its terminal runs.
#[rustfmt::skip]
const SWITCHED_OFF: &[&str] = &[
    "hooks", "statusLine", "subagentStatusLine", "fileSuggestion", "enabledPlugins", "extraKnownMarketplaces",
    "pluginConfigs", "enableAllProjectMcpServers", "enabledMcpjsonServers", "sandbox.autoAllowBashIfSandboxed",
];

const SUBAGENT_KEYS: &[&str] =
    &["name", "description", "tools", "disallowedTools", "model", "effort", "maxTurns", "skills", "color"];

pub(super) fn sources(site: &Site) -> Vec<Source> {
    let (users, projects) = (files::folder(&site.account), Place::same(site.folder.join(".claude")));
    let json = |origin, place| Source::table(origin, place, Format::Json, &KEYS);
    let mut sources = vec![
        json(Origin::User, users.join("settings.json")).switching_off(SWITCHED_OFF),
        json(Origin::HandedOn, projects.join("settings.json")),
        Source::table(Origin::HandedOn, Place::same(site.folder.join(".mcp.json")), Format::Json, &Keys::NONE),
        Source::folder(Origin::User, users.join("skills"), is_no_plugin),
        Source::folder(Origin::User, users.join("agents"), is_plain_subagent),
    ];
    for folder in site.folders().into_iter().map(|folder| Place::same(folder.join(".claude"))) {
        sources.extend([
            json(Origin::HandedOn, folder.join("settings.local.json")),
            Source::folder(Origin::HandedOn, folder.join("skills"), is_no_plugin),
            Source::folder(Origin::HandedOn, folder.join("agents"), is_plain_subagent),
            Source::folder(Origin::HandedOn, folder.join("commands"), |_| true),
            Source::folder(Origin::HandedOn, folder.join("output-styles"), |_| true),
        ]);
    }
    sources.extend(files::policies(&site.account).into_iter().map(|file| json(Origin::System, Place::same(file))));
    let system = Place::same(files::system_folder().into());
    sources.push(Source::table(Origin::System, system.join("managed-mcp.json"), Format::Json, &Keys::NONE));
    sources.push(Source::folder(Origin::System, system.join(".claude/skills"), is_no_plugin));
    sources.push(Source::folder(Origin::System, system.join(".claude/agents"), is_plain_subagent));
    sources
}

/// A skill's own hooks and inline commands are switched off. With a manifest it is a plugin, which can start servers.
fn is_no_plugin(skill: &Path) -> bool {
    !skill.join(".claude-plugin").exists()
}

fn is_plain_subagent(entry: &Path) -> bool {
    let files = if entry.is_dir() { files_in(&real_path(entry)) } else { vec![entry.into()] };
    files.iter().all(|file| has_only_keys(file, SUBAGENT_KEYS))
}
