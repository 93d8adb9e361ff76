//! Where opencode loads settings from, and which are inert. The order is that of its `Config.loadInstanceState`.

use super::{
    facts::INLINE,
    files::{self, CONFIGS},
};
use crate::agents::{
    account::Place,
    formats::Format,
    keys::Keys,
    screening::{Origin, Site, Source},
};

#[rustfmt::skip]
static KEYS: Keys = Keys {
    inert: &[
        // hallpass narrows these.
        "permission", "tools",
        // The model and its instructions.
        "model", "small_model", "*_providers", "default_agent", "instructions", "skills.paths", "compaction",
        "tool_output", "attachment", "username", "provider.*.name", "provider.*.id", "provider.*.api", "provider.*.env",
        "provider.*.options", "provider.*.whitelist", "provider.*.blacklist",
        // It would install and load any other package.
        "provider.*.npm=@ai-sdk/openai-compatible", "provider.*.npm=@ai-sdk/openai", "provider.*.npm=@ai-sdk/anthropic",
        "provider.*.npm=@ai-sdk/google", "provider.*.npm=@ai-sdk/google-vertex", "provider.*.npm=@ai-sdk/azure",
        "provider.*.npm=@ai-sdk/amazon-bedrock", "provider.*.npm=@openrouter/ai-sdk-provider",
        // These only take something away.
        "share=disabled", "share=manual", "formatter=false", "lsp=false", "snapshot", "watcher", "autoupdate",
        // These are for its terminal.
        "$schema", "theme", "keybinds", "tui", "layout", "logLevel",
    ],
    users_own: &[],
    login: &["provider.*.npm"],
    nested: &[("agent.*", &AGENT), ("mode.*", &AGENT), ("provider.*.models.*", &MODEL)],
};

#[rustfmt::skip]
pub(super) static AGENT: Keys = Keys {
    inert: &[
        "permission", "tools", "model", "variant", "prompt", "description", "temperature", "top_p", "steps", "maxSteps",
        "options", "mode", "hidden", "color", "disable", "reasoningEffort", "textVerbosity",
    ],
    ..Keys::NONE
};

#[rustfmt::skip]
static MODEL: Keys = Keys {
    inert: &[
        "id", "name", "family", "release_date", "status", "attachment", "reasoning", "temperature", "tool_call",
        "interleaved", "cost", "limit", "modalities", "options", "headers", "variants", "provider.api",
    ],
    ..Keys::NONE
};

/// A login of the type `wellknown` fetches more settings from its server.
static LOGINS: Keys = Keys {
    inert: &[
        "*.type=api",
        "*.type=oauth",
        "*.key",
        "*.token",
        "*.access",
        "*.refresh",
        "*.expires",
        "*.accountId",
        "*.enterpriseUrl",
        "*.metadata",
    ],
    ..Keys::NONE
};

/// What `managed::manage` switches off.
const SWITCHED_OFF: &[&str] = &["plugin", "mcp", "formatter", "lsp", "share", "autoshare"];

pub(super) fn sources(site: &Site) -> Vec<Source> {
    let account = &site.account;
    let json = |origin, place| Source::table(origin, place, Format::Json, &KEYS).switching_off(SWITCHED_OFF);
    let mut sources = Vec::from_iter(files::first_configs(account).into_iter().map(|file| json(Origin::User, file)));
    for folder in site.folders() {
        sources.extend(CONFIGS.map(|name| json(Origin::HandedOn, Place::same(folder.join(name)))));
    }
    for (origin, folder) in folders(site) {
        if folder != files::folder(account) {
            sources.extend(CONFIGS.map(|name| json(origin, folder.join(name))));
        }
        // A command's text can run a shell. The agents' files are read for the one agent that hallpass runs.
        let run =
            ["tool", "tools", "command", "commands"].map(|name| Source::folder(origin, folder.join(name), |_| false));
        let plugins = ["plugin", "plugins"].map(|name| Source::folder(origin, folder.join(name), |_| false));
        sources.extend(run.into_iter().chain(plugins.map(|source| source.switching_off(&["*"]))));
    }
    sources.push(Source::variable(INLINE, &KEYS));
    sources.extend(files::system_configs().map(|file| json(Origin::System, Place::same(file))));
    sources.push(Source::table(Origin::System, files::login(account), Format::Json, &LOGINS));
    sources
}

/// The folders that hold agents, tools, commands and plugins, of which the later outrank the earlier.
pub(super) fn folders(site: &Site) -> Vec<(Origin, Place)> {
    let projects =
        site.folders().into_iter().rev().map(|folder| (Origin::HandedOn, Place::same(folder.join(".opencode"))));
    let more = files::more_folders(&site.account).into_iter().map(|folder| (Origin::User, folder));
    [(Origin::User, files::folder(&site.account))].into_iter().chain(projects).chain(more).collect()
}
