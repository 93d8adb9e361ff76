//! Finds the installed agents and their logins.

use std::path::PathBuf;

use serde::Serialize;

use crate::kernel::context::agent_config::{AgentConfig, BuiltIn};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Found {
    pub name: BuiltIn,
    /// Whether `hallpass join` can start its terminal program.
    pub can_join: bool,
    /// Whether hallpass can run it for a managed thread.
    pub can_manage: bool,
    pub login: Option<String>,
    /// What is missing, and how to get it.
    pub missing: Vec<String>,
}

pub(super) fn find(config: &AgentConfig) -> Vec<Found> {
    let describe = |&name: &BuiltIn| {
        let located = config.profile(name.as_str())?.locate();
        let (can_join, can_manage, login) = (which::which(name.as_str()).is_ok(), located.is_ok(), login(name));
        let no_login =
            (login.is_none() && (can_join || can_manage)).then(|| format!("No login found. {}", name.how_to_log_in()));
        Some(Found { name, can_join, can_manage, login, missing: located.err().into_iter().chain(no_login).collect() })
    };
    BuiltIn::ALL.iter().filter_map(describe).collect()
}

/// The variable or file that holds the agent's login. Whether that login still works shows only in a turn.
fn login(agent: BuiltIn) -> Option<String> {
    let (variables, folder_variable, folder, file): (&[&str], _, _, _) = match agent {
        BuiltIn::Claude => (
            &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
            "CLAUDE_CONFIG_DIR",
            ".claude",
            ".credentials.json",
        ),
        BuiltIn::Codex => (&["CODEX_API_KEY", "OPENAI_API_KEY"], "CODEX_HOME", ".codex", "auth.json"),
        BuiltIn::Opencode => {
            (&["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "XDG_DATA_HOME", ".local/share", "opencode/auth.json")
        }
        BuiltIn::Gemini => (&["GEMINI_API_KEY", "GOOGLE_API_KEY"], "GEMINI_CLI_HOME", "", ".gemini/oauth_creds.json"),
    };
    let set = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    let folder = set(folder_variable).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(folder)));
    let file = folder.map(|folder| folder.join(file)).filter(|file| file.is_file());
    let variable = variables.iter().find(|name| set(name).is_some());
    file.map(|file| file.display().to_string()).or_else(|| variable.map(|name| format!("${name}")))
}
