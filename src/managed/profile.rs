//! How each built-in agent is started, so that it asks hallpass before it acts.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Map, Value, json};

use super::names::{SERVER_NAME, TOKEN_VARIABLE};
use crate::{
    kernel::{context::agent_config::BuiltIn, store::Folder},
    model::random_suffix,
    sandbox::{PROFILES, paths},
};

/// An administrator's rule outranks the user's and the project's.
const GEMINI_POLICY: &str = r#"[[rule]]
toolName = ["run_shell_command", "write_file", "replace", "web_fetch"]
decision = "ask_user"
priority = 900
"#;

/// What an agent needs to be told over ACP, beyond its command line.
pub(super) struct Extras {
    pub authorization: String,
    pub meta: Option<Map<String, Value>>,
    /// The value of the agent's `mode` option in which it asks before it acts.
    pub asking_mode: Option<&'static str>,
}

/// Completes `command`, which starts the agent, for a thread whose credential is `token`.
pub(super) fn apply(agent: Option<BuiltIn>, command: &mut Command, token: &str, data_dir: &Path) -> io::Result<Extras> {
    let mut extras = Extras { authorization: format!("Bearer {token}"), meta: None, asking_mode: None };
    match agent {
        None => drop(command.env(TOKEN_VARIABLE, token)),
        Some(BuiltIn::Claude) => {
            // The adapter puts this header in the arguments of a child, which fills in the variable.
            command.env(TOKEN_VARIABLE, token);
            extras.authorization = format!("Bearer ${{{TOKEN_VARIABLE}}}");
            let options = json!({
                "allowedTools": [format!("mcp__{SERVER_NAME}")],
                // The first two reach other sessions, past any grant. The rest act later, or elsewhere, unasked.
                "disallowedTools": ["SendMessage", "ListAgents", "EnterWorktree", "CronCreate", "ScheduleWakeup"],
                "promptSuggestions": false,
                "settings": {
                    // With its own sandbox on, it would run commands unasked.
                    "sandbox": {"autoAllowBashIfSandboxed": false},
                    "crossSessionInbound": "refuse",
                    "disableAutoMode": "disable",
                    "permissions": {"ask": ["Bash", "PowerShell", "Monitor", "Edit", "Write", "NotebookEdit", "WebFetch"], "deny": ["Agent(isolation:worktree)"]},
                },
            });
            extras.meta = Some(Map::from_iter([("claudeCode".into(), json!({"options": options}))]));
            extras.asking_mode = Some("default");
        }
        Some(BuiltIn::Codex) => {
            command.env("INITIAL_AGENT_MODE", "read-only");
            // Otherwise a server of our name in the user's configuration wins, with another thread's credential.
            command.env("DISABLE_MCP_CONFIG_FILTERING", "true");
        }
        Some(BuiltIn::Opencode) => {
            // A subagent's question never reaches us and a question for the user has no way out: either hangs the turn.
            let permission = json!({
                "*": "ask", "bash": "ask", "edit": "ask", "webfetch": "ask",
                format!("{SERVER_NAME}_*"): "allow", "todowrite": "allow", "task": "deny", "question": "deny",
            });
            let config = json!({
                "permission": permission,
                // An agent's own rules outrank the general ones.
                "agent": {"build": {"permission": permission}},
                // And those under this older key outrank an agent's.
                "mode": {"build": {"permission": permission}},
                "experimental": {"continue_loop_on_deny": true},
            });
            configure_opencode(command, config);
            command.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
            extras.asking_mode = Some("build");
        }
        Some(BuiltIn::Gemini) => {
            let folder = data_dir.join(PROFILES);
            let policy = folder.join("gemini.toml");
            if fs::read_to_string(&policy).ok().as_deref() != Some(GEMINI_POLICY) {
                fs::create_dir_all(&folder)?;
                Folder::write(&policy, GEMINI_POLICY.as_bytes())?;
            }
            // With `auto_edit` from the user's or the project's settings, its edit tools skip even that rule's question.
            command.arg("--admin-policy").arg(policy).args(["--approval-mode", "default"]);
            // In a folder that it does not trust, it drops MCP servers.
            command.env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        }
    }
    Ok(extras)
}

/// Switches off the agent's own hooks, plugins and MCP servers, which act without asking. `codex_homes` are the
/// folders from which Codex may read a `config.toml`.
pub(super) fn switch_off_extensions(
    agent: BuiltIn,
    command: &mut Command,
    extras: &mut Extras,
    codex_homes: &[PathBuf],
) {
    match agent {
        BuiltIn::Claude => {
            if let Some(claude) = extras.meta.as_mut().and_then(|meta| meta.get_mut("claudeCode")) {
                claude["options"]["strictMcpConfig"] = true.into();
                claude["options"]["settings"]["disableAllHooks"] = true.into();
            }
        }
        BuiltIn::Codex => {
            let configs = codex_homes.iter().filter_map(|home| paths::read_text(&home.join("config.toml")));
            let tables =
                configs.filter_map(|text| text.parse::<toml::Table>().ok()?.remove("mcp_servers")?.try_into().ok());
            // An entry needs a transport even when it is off, and this one may be from a file that Codex does not read.
            let off = |(name, server): (String, toml::Value)| match server.get("url") {
                Some(_) => (name, json!({"url": "http://localhost", "enabled": false})),
                None => (name, json!({"command": "false", "enabled": false})),
            };
            let servers: Map<_, _> =
                tables.flat_map(|table: toml::Table| table).filter(|(name, _)| name != SERVER_NAME).map(off).collect();
            let config = json!({
                "features.hooks": false, "features.plugins": false, "features.apps": false, "notify": [], "mcp_servers": servers,
            });
            extend_json_variable(command, "CODEX_CONFIG", config);
        }
        BuiltIn::Opencode => drop(command.env("OPENCODE_PURE", "1")),
        BuiltIn::Gemini => drop(command.args(["--allowed-mcp-server-names", SERVER_NAME, "--extensions", "none"])),
    }
}

/// Lays `config` over any that opencode would get from the environment, and locks the HTTP API that it opens.
pub(crate) fn configure_opencode(command: &mut Command, config: Value) {
    extend_json_variable(command, "OPENCODE_CONFIG_CONTENT", config);
    command.env("OPENCODE_SERVER_PASSWORD", [random_suffix(), random_suffix(), random_suffix()].concat());
}

/// Adds the fields of `more` to the JSON object that `command` would get in `variable`.
fn extend_json_variable(command: &mut Command, variable: &str, more: Value) {
    let given = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value.map(Into::into));
    let given = given.or_else(|| std::env::var_os(variable)).unwrap_or_default();
    let mut whole: Map<String, Value> = serde_json::from_slice(given.as_encoded_bytes()).unwrap_or_default();
    if let Value::Object(more) = more {
        whole.extend(more);
    }
    command.env(variable, Value::Object(whole).to_string());
}
