//! Codex's tools and variables, and the arguments that give it hallpass's tools.

use crate::agents::{
    agent::{Facts, OwnSandbox, Tool},
    keys::Keys,
    names::{SERVER_NAME, TOKEN_VARIABLE},
};

#[rustfmt::skip]
pub(super) static FACTS: Facts = Facts {
    name: "codex",
    acp_command: ("codex-acp", &[]),
    package: "@agentclientprotocol/codex-acp@2.13.0",
    how_to_log_in: "Run `codex login`.",
    tools: &[
        // `exec` runs JavaScript that can only call the other tools. The provider runs `web_search`.
        (Tool::Read, &[
            "view_image", "update_plan", "request_user_input", "tool_search", "web_search", "exec", "wait", "sleep",
            "request_user_input_async", "send_message_to_user_async",
            "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource",
        ]),
        (Tool::Edit, &["apply_patch"]),
        (Tool::Command, &["exec_command", "write_stdin"]),
        (Tool::Withheld, &[
            "create_goal", "get_goal", "update_goal", "spawn_agent", "send_input", "wait_agent", "resume_agent",
            "close_agent", "send_message", "followup_task", "interrupt_agent", "list_agents",
        ]),
    ],
    project_settings: &[".codex", ".agents"],
    variables: &["OPENAI_*", "CODEX_*", "NO_BROWSER"],
    inert_variables: &VARIABLES,
    login_variables: &["CODEX_API_KEY", "OPENAI_API_KEY"],
    refreshed_fields: &["id_token", "access_token", "refresh_token", "account_id", "last_refresh"],
    own_sandbox: OwnSandbox::ReadOnly,
    resume: "resume",
};

/// In the environment, and in `.env` beside its settings.
#[rustfmt::skip]
pub(super) static VARIABLES: Keys = Keys {
    inert: &["OPENAI_*", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "NO_BROWSER"],
    users_own: &["CODEX_HOME", "CODEX_PATH", "CODEX_CA_CERTIFICATE", "CODEX_*_URL_OVERRIDE", "*_PROXY", "*_proxy"],
    ..Keys::NONE
};

/// For a Codex that hallpass does not speak to itself. Grants govern the tools, so it does not ask about them.
pub(super) fn tool_arguments(url: &str) -> [String; 4] {
    let server = toml::toml! {
        url = url
        bearer_token_env_var = TOKEN_VARIABLE
        default_tools_approval_mode = "approve"
    };
    let server = format!("mcp_servers.{SERVER_NAME}={}", toml::Value::from(server));
    // A snapshot of the shell would put the token in a file that the project's other agents can read.
    ["-c".into(), server, "-c".into(), "features.shell_snapshot=false".into()]
}
