//! opencode's tools and variables, and what every start of it gets.

use std::process::Command;

use serde_json::Value;

use crate::{
    agents::{
        acp::set_json,
        agent::{Facts, OwnSandbox, Tool},
        keys::Keys,
    },
    model::random_suffix,
};

/// Holds settings that outrank the user's and the project's, as JSON.
pub(super) const INLINE: &str = "OPENCODE_CONFIG_CONTENT";

#[rustfmt::skip]
pub(super) static FACTS: Facts = Facts {
    name: "opencode",
    acp_command: ("opencode", &["acp"]),
    package: "opencode-ai@1.19.5",
    how_to_log_in: "Run `opencode auth login`.",
    tools: &[
        (Tool::Read, &["read", "glob", "grep", "skill", "todowrite", "invalid"]),
        (Tool::Edit, &["edit", "write", "apply_patch"]),
        (Tool::Command, &["bash", "lsp"]),
        (Tool::Fetch, &["webfetch", "websearch"]),
        // A subagent's question never reaches hallpass, and a question for the user has no way out: either hangs the turn.
        (Tool::Withheld, &["task", "question", "plan_enter", "plan_exit"]),
    ],
    project_settings: &[".opencode", "opencode.json", "opencode.jsonc", ".agents"],
    variables: &[
        "OPENCODE_*", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY",
        "GOOGLE_GENERATIVE_AI_API_KEY", "npm_config_offline",
    ],
    // Those that name settings are sources themselves.
    inert_variables: &Keys {
        inert: &[
            "*_API_KEY", "OPENCODE_DISABLE_*", "OPENCODE_CONFIG*", "OPENCODE_PERMISSION", "OPENCODE_PURE",
            "OPENCODE_MODELS_*", "OPENCODE_ENABLE_EXA", "OPENCODE_*_MAX", "OPENCODE_*_MS", "OPENCODE_LOG_LEVEL",
            "OPENCODE_SERVER_*", "npm_config_offline",
        ],
        ..Keys::NONE
    },
    login_variables: &["OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"],
    refreshed_fields: &["access", "refresh", "expires", "accountId"],
    own_sandbox: OwnSandbox::None,
    resume: "--session",
};

/// Gives it the inline settings `users` with `config` laid over them, and locks the HTTP API that it opens.
pub(super) fn configure(command: &mut Command, users: Option<&str>, config: Value) {
    set_json(command, INLINE, users, config);
    command.env("OPENCODE_SERVER_PASSWORD", [random_suffix(), random_suffix(), random_suffix()].concat());
}
