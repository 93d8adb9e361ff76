//! Claude Code's tools and variables, and the settings that every start of it gets.

use serde_json::{Value, json};

use crate::agents::{
    agent::{Facts, OwnSandbox, Tool},
    keys::Keys,
    names::{SERVER_NAME, TOKEN_VARIABLE},
};

/// These reach the user's other sessions, past any grant.
pub(super) const BETWEEN_SESSIONS: &[&str] = &["SendMessage", "ListAgents"];
/// The setting for what those sessions send.
pub(super) const INBOUND: &str = "crossSessionInbound";

#[rustfmt::skip]
pub(super) static FACTS: Facts = Facts {
    name: "claude",
    acp_command: ("claude-agent-acp", &[]),
    package: "@agentclientprotocol/claude-agent-acp@0.101.0",
    how_to_log_in: "Run `claude auth login`.",
    tools: &[
        (Tool::Read, &[
            "Read", "Glob", "Grep", "Agent", "Skill", "ToolSearch", "TodoWrite", "TaskCreate", "TaskGet", "TaskList",
            "TaskUpdate", "TaskStop", "ReportFindings", "ListMcpResourcesTool", "ReadMcpResourceTool",
        ]),
        (Tool::Edit, &["Edit", "Write", "NotebookEdit"]),
        // LSP starts a plugin's language server.
        (Tool::Command, &["Bash", "PowerShell", "Monitor", "LSP"]),
        (Tool::Fetch, &["WebFetch", "WebSearch"]),
        (Tool::SwitchMode, &["EnterPlanMode", "ExitPlanMode"]),
        (Tool::Withheld, BETWEEN_SESSIONS),
        (Tool::Withheld, &[
            "CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "RemoteTrigger", "Workflow", "ProposeGoal",
            "EnterWorktree", "ExitWorktree", "AskUserQuestion", "Artifact", "PushNotification", "SendFeedback",
        ]),
    ],
    project_settings: &[".claude", ".claude.json", ".mcp.json"],
    variables: &[
        "ANTHROPIC_*", "CLAUDE_CODE_*", "CLAUDE_AUTOCOMPACT_*", "CLAUDE_BASH_*", "CLAUDE_ENV_FILE", "DISABLE_*",
        "ENABLE_TOOL_SEARCH", "ENABLE_PROMPT_CACHING_*", "MAX_THINKING_TOKENS", "MAX_MCP_OUTPUT_TOKENS", "MCP_TIMEOUT",
        "MCP_TOOL_TIMEOUT", "API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_*", "CLOUD_ML_REGION",
    ],
    inert_variables: &VARIABLES,
    login_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    refreshed_fields: &[
        "accessToken", "refreshToken", "expiresAt", "refreshTokenExpiresAt", "scopes", "clientId", "subscriptionType",
        "subscriptionTypeSource", "subscriptionTypeVerifiedAt", "rateLimitTier",
    ],
    own_sandbox: OwnSandbox::Optional,
    resume: "--resume",
};

/// In the environment, and under `env` in its settings.
#[rustfmt::skip]
pub(super) static VARIABLES: Keys = Keys {
    inert: &[
        "ANTHROPIC_*", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY",
        "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_OAUTH_*",
        "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_*_MODEL", "CLAUDE_CODE_*_MS", "CLAUDE_CODE_EFFORT_LEVEL",
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW", "CLAUDE_CODE_ATTRIBUTION_HEADER", "CLAUDE_CODE_ENABLE_TELEMETRY",
        "CLAUDE_AUTOCOMPACT_*", "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "DISABLE_*", "ENABLE_TOOL_SEARCH",
        "ENABLE_PROMPT_CACHING_*", "MAX_THINKING_TOKENS", "MAX_MCP_OUTPUT_TOKENS", "MCP_*TIMEOUT", "API_TIMEOUT_MS",
        "BASH_*_TIMEOUT_MS", "BASH_MAX_OUTPUT_LENGTH", "CLOUD_ML_REGION", "VERTEX_REGION_*", "GCLOUD_PROJECT",
        "GOOGLE_CLOUD_*", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "TZ", "LANG", "NODE_ENV",
    ],
    users_own: &[
        "CLAUDE_CODE_EXECUTABLE", "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_TMPDIR", "CLAUDE_CODE_GIT_BASH_PATH", "AWS_*",
        "AZURE_*", "GOOGLE_APPLICATION_CREDENTIALS", "*_PROXY", "*_proxy", "NODE_EXTRA_CA_CERTS", "OTEL_*",
    ],
    ..Keys::NONE
};

/// However it is started, it uses hallpass's tools unasked, since grants govern them, and no messages of its own.
pub(super) fn common_settings() -> Value {
    json!({
        INBOUND: "refuse",
        "permissions": {"allow": [format!("mcp__{SERVER_NAME}")], "deny": BETWEEN_SESSIONS},
    })
}

/// An entry of `mcpServers`. That goes in the arguments of a process, so it names the token's variable.
pub(super) fn mcp_server(url: &str) -> Value {
    json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}")}})
}
