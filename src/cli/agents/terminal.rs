//! How each agent's own terminal program is told of hallpass, by arguments and environment alone.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    agent::{SERVER_NAME, TOKEN_VARIABLE, configure_opencode},
    service::context::agent_config::BuiltIn,
};

pub(super) struct Terminal<'a> {
    pub program: &'a Path,
    pub mcp_url: &'a str,
    pub token: &'a str,
    /// A private folder that lasts as long as the agent.
    pub scratch: &'a Path,
    pub hook_timeout: u64,
}

impl Terminal<'_> {
    /// Completes `command`, which so far ends with the agent's program. The token goes in no argument and no file.
    pub fn configure(&self, agent: BuiltIn, command: &mut Command) -> Result<()> {
        let url = self.mcp_url;
        match agent {
            BuiltIn::Claude => {
                let headers = json!({"Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}")});
                let servers = json!({"mcpServers": {SERVER_NAME: {"type": "http", "url": url, "headers": headers}}});
                let hook = shell_words::join(self.hook("claude", &self.hook_timeout.to_string())?);
                let hook =
                    json!([{"type": "command", "command": hook, "asyncRewake": true, "timeout": self.hook_timeout}]);
                let settings = json!({
                    "crossSessionInbound": "refuse",
                    "permissions": {"allow": [format!("mcp__{SERVER_NAME}")], "deny": ["SendMessage", "ListAgents"]},
                    "hooks": {"SessionStart": [{"matcher": "startup|resume|clear", "hooks": hook}], "Stop": [{"hooks": hook}]},
                });
                // `--mcp-config` takes any number of values, so it must not be the last before the user's arguments.
                command.args(["--mcp-config", &servers.to_string(), "--settings", &settings.to_string()]);
            }
            BuiltIn::Codex => {
                let server = toml::toml! {
                    url = url
                    bearer_token_env_var = TOKEN_VARIABLE
                    default_tools_approval_mode = "approve"
                };
                let notify = toml::Value::from(self.hook("codex", utf8(self.program)?)?);
                command.args(["-c", &format!("mcp_servers.{SERVER_NAME}={}", toml::Value::from(server))]);
                command.args(["-c", &format!("notify={notify}")]);
                // The shared daemon would run commands outside the confinement, and a snapshot of the shell would put
                // the token in a file that other agents can read.
                command.args(["--no-daemon", "-c", "features.shell_snapshot=false"]);
            }
            BuiltIn::Opencode => {
                let headers = json!({"Authorization": format!("Bearer {{env:{TOKEN_VARIABLE}}}")});
                let server = json!({"type": "remote", "url": url, "headers": headers, "oauth": false});
                configure_opencode(command, json!({"mcp": {SERVER_NAME: server}}));
            }
            BuiltIn::Gemini => {
                // It takes servers from files alone, and fills in no variable whose name looks secret unless it has
                // this prefix.
                const VARIABLE: &str = "GEMINI_CLI_HALLPASS_TOKEN";
                let server = json!({"httpUrl": url, "headers": {"Authorization": format!("Bearer ${{{VARIABLE}}}")}});
                let manifest = json!({"name": SERVER_NAME, "version": env!("CARGO_PKG_VERSION"), "mcpServers": {SERVER_NAME: server}});
                let home = std::env::var_os("GEMINI_CLI_HOME").map(Into::into).or_else(dirs::home_dir);
                let extension = Path::new(".gemini/extensions").join(SERVER_NAME);
                mirror(&home.context("there is no home folder")?, &self.scratch.join("home"), &extension)?;
                fs::write(
                    self.scratch.join("home").join(extension).join("gemini-extension.json"),
                    manifest.to_string(),
                )?;
                command.env("GEMINI_CLI_HOME", self.scratch.join("home")).env(VARIABLE, self.token);
            }
        }
        Ok(())
    }

    fn hook(&self, agent: &str, argument: &str) -> Result<Vec<String>> {
        let hallpass = std::env::current_exe()?;
        let words = [utf8(&hallpass)?, "hook", "--url", self.mcp_url, "--state", utf8(self.scratch)?, agent, argument];
        Ok(words.map(Into::into).into())
    }
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{} is not valid UTF-8, so it cannot be given to the agent", path.display()))
}

/// Fills `copy` with links to all that is in `original`, but for the new, empty folder `own` somewhere below.
fn mirror(original: &Path, copy: &Path, own: &Path) -> Result<()> {
    fs::create_dir(copy)?;
    let mut parts = own.iter();
    let Some(first) = parts.next() else { return Ok(()) };
    for entry in fs::read_dir(original).into_iter().flatten().flatten().filter(|entry| entry.file_name() != first) {
        #[cfg(unix)]
        std::os::unix::fs::symlink(entry.path(), copy.join(entry.file_name()))?;
        #[cfg(not(unix))]
        anyhow::bail!("{} cannot be linked on this system; use `hallpass connect`", entry.path().display());
    }
    mirror(&original.join(first), &copy.join(first), parts.as_path())
}
