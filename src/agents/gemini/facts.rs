//! Gemini CLI's tools and variables.

use crate::agents::{
    agent::{Facts, OwnSandbox, Tool},
    keys::Keys,
};

#[rustfmt::skip]
pub(super) static FACTS: Facts = Facts {
    name: "gemini",
    acp_command: ("gemini", &["--acp"]),
    package: "@google/gemini-cli@0.72.0",
    how_to_log_in: "Run `gemini` and log in.",
    tools: &[
        // The provider runs `google_web_search`.
        (Tool::Read, &[
            "read_file", "read_many_files", "list_directory", "glob", "grep_search", "google_web_search", "update_topic",
            "write_todos", "activate_skill", "invoke_agent", "codebase_investigator", "cli_help", "complete_task",
            "get_internal_docs", "list_background_processes", "read_background_output", "list_mcp_resources",
            "read_mcp_resource",
        ]),
        (Tool::Edit, &["write_file", "replace"]),
        (Tool::Command, &["run_shell_command"]),
        (Tool::Fetch, &["web_fetch"]),
        // Leaving its plan mode can switch it to one in which edits skip the question.
        (Tool::Withheld, &["enter_plan_mode", "exit_plan_mode", "ask_user"]),
    ],
    project_settings: &[".gemini", ".env", ".agents"],
    variables: &[
        "GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_GEMINI_*", "GOOGLE_GENAI_*", "GOOGLE_CLOUD_*", "CODE_ASSIST_ENDPOINT",
        "NO_BROWSER",
    ],
    inert_variables: &VARIABLES,
    login_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    refreshed_fields: &[
        "access_token", "refresh_token", "id_token", "expiry_date", "refresh_token_expires_in", "scope", "token_type",
    ],
    own_sandbox: OwnSandbox::None,
    resume: "--resume",
};

/// In the environment, and in a `.env`.
#[rustfmt::skip]
pub(super) static VARIABLES: Keys = Keys {
    inert: &[
        "GEMINI_API_KEY*", "GEMINI_MODEL", "GEMINI_SYSTEM_MD", "GEMINI_CLI_CUSTOM_HEADERS", "GEMINI_CLI_SURFACE",
        "GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_TELEMETRY_ENABLED", "GOOGLE_API_KEY", "GOOGLE_*_BASE_URL", "GOOGLE_GENAI_*",
        "GOOGLE_CLOUD_*", "NO_BROWSER",
    ],
    // The system's settings are sources themselves.
    users_own: &[
        "GEMINI_CLI_HOME", "GEMINI_CLI_SYSTEM_*_PATH", "GEMINI_TELEMETRY_*", "GEMINI_FORCE_*", "CODE_ASSIST_ENDPOINT",
        "GOOGLE_APPLICATION_CREDENTIALS", "*_PROXY", "*_proxy",
    ],
    ..Keys::NONE
};
