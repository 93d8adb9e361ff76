//! Where Codex loads settings from, and which are inert. The keys are those of its `ConfigToml`.

use super::{
    facts::VARIABLES,
    files::{self, CONFIG},
    rules::allows_nothing,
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
        // The adapter sets these for each turn.
        "approval_policy", "approvals_reviewer", "sandbox_mode", "sandbox_workspace_write",
        // The model and its instructions.
        "model", "review_model", "model_provider", "oss_provider", "model_reasoning_*", "model_verbosity",
        "model_context_window", "model_*compact_*", "model_supports_*", "model_catalog_json", "plan_mode_reasoning_effort",
        "service_tier", "personality", "*instructions", "*instructions_file", "*compact_prompt*", "project_doc_*",
        "tool_output_token_limit", "web_search=cached", "web_search=disabled", "tools.view_image", "skills", "profile", "*_base_url",
        "model_providers.*.name", "model_providers.*.base_url", "model_providers.*.env_key*", "model_providers.*.wire_api",
        "model_providers.*.query_params", "model_providers.*.*http_headers", "model_providers.*.*_retries",
        "model_providers.*.*_ms", "model_providers.*.requires_openai_auth", "model_providers.*.supports_*",
        "model_providers.*.experimental_bearer_token", "model_providers.*.aws.profile", "model_providers.*.aws.region",
        // These only take something away.
        "features.*=false", "allow_login_shell", "forced_*", "shell_environment_policy.inherit",
        "shell_environment_policy.exclude", "shell_environment_policy.include_only", "shell_environment_policy.filters",
        "shell_environment_policy.ignore_default_excludes",
        // These are for its terminal.
        "tui", "notice", "history", "file_opener", "*_agent_reasoning", "disable_paste_burst", "analytics", "feedback",
        "check_for_update_on_startup", "suppress_unstable_features_warning", "windows",
    ],
    users_own: &["projects", "*_credentials_store", "otel"],
    login: &["model_providers.*.auth", "model_providers.*.aws.auth_refresh"],
    nested: &[("profiles.*", &KEYS)],
};

/// An administrator's requirements can only forbid, but for hooks and for features that they force on.
static REQUIREMENTS: Keys = Keys {
    inert: &["allow*", "enforce_residency", "features.*=false", "mcp_servers", "rules", "permissions", "feedback"],
    ..Keys::NONE
};

/// What `managed::manage` switches off.
const SWITCHED_OFF: &[&str] = &["mcp_servers", "hooks", "notify", "plugins", "apps", "agents", "web_search"];

pub(super) fn sources(site: &Site) -> Vec<Source> {
    let (users, system) = (files::folder(&site.account), Place::same(files::system_folder().into()));
    // To make a title, the adapter opens a second conversation, which nothing is switched off for. In a sandbox that
    // one gets only what has passed of the user's settings, and so trusts no project.
    let off = if site.is_confined { SWITCHED_OFF } else { &[] };
    let projects = site.folders().into_iter().map(|folder| Place::same(folder.join(".codex")));
    let projects = projects.filter(|folder| folder.outside != users.outside).map(|folder| (Origin::Project, folder));
    let mut sources = Vec::new();
    for (origin, folder) in
        [(Origin::System, system.clone()), (Origin::User, users.clone())].into_iter().chain(projects)
    {
        // In a sandbox, the user's profiles of permissions are narrowed.
        let profiles =
            ["permissions", "default_permissions"].into_iter().filter(|_| origin == Origin::User && site.is_confined);
        sources.extend([
            Source::table(origin, folder.join(CONFIG), Format::Toml, &KEYS)
                .switching_off(off)
                .also_inert(profiles.map(Into::into).collect()),
            Source::table(origin, folder.join("hooks.json"), Format::Json, &Keys::NONE).switching_off(off),
            Source::folder(origin, folder.join("rules"), allows_nothing),
        ]);
    }
    let named = files::find(&site.account).variables;
    sources.extend([
        Source::table(Origin::User, users.join(".env"), Format::Env, &VARIABLES).also_inert(named),
        Source::table(Origin::System, system.join("managed_config.toml"), Format::Toml, &KEYS),
        Source::table(Origin::System, Place::same(files::requirements()), Format::Toml, &REQUIREMENTS),
    ]);
    sources
}
