//! How T3 starts each agent, and how the wrapper changes that: T3's MCP server and token out, hallpass's in.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::model::{Timestamp, random_suffix, string_enum};

/// T3's name for its own MCP server.
const T3_SERVER: &str = "t3-code";
/// Where Codex is given T3's token.
const T3_TOKEN_VARIABLE: &str = "T3_MCP_BEARER_TOKEN";

string_enum! {
    /// An agent that can run under the wrapper, by its program's usual name.
    pub(crate) enum Agent {
        Claude = "claude",
        Codex = "codex",
    }
}

/// The script that T3 runs in place of `program`.
pub(super) fn script(hallpass: &Path, data: &Path, agent: Agent, program: &str) -> String {
    let (hallpass, data) = (hallpass.to_string_lossy(), data.to_string_lossy());
    let command = shell_words::join([&hallpass, "--data-dir", &data, "t3", "wrap", agent.as_str(), "--", program]);
    format!("#!/bin/sh\n# Written by `hallpass t3 connect`.\nexec {command} \"$@\"\n")
}

/// What T3 asked to have started, without its own MCP server.
pub(crate) struct Invocation {
    agent: Agent,
    arguments: Vec<String>,
    /// T3's token for the thread. A process that serves no thread, such as one that writes a title, has none.
    pub t3_token: Option<SecretString>,
}

/// How a thread's agent reaches hallpass.
pub(crate) struct Tools<'a> {
    pub server_name: &'a str,
    pub url: &'a str,
    /// Where T3's own thread tools are passed through, if it has any.
    pub gate_url: Option<&'a str>,
    pub token_variable: &'a str,
    pub token: &'a SecretString,
}

impl Invocation {
    pub fn parse(agent: Agent, given: Vec<String>) -> Self {
        let (mut arguments, mut t3_token) = (Vec::<String>::new(), None);
        for argument in given {
            match (agent, arguments.last().map(String::as_str)) {
                (Agent::Claude, Some("--mcp-config")) if let Some((token, rest)) = without_t3_server(&argument) => {
                    t3_token = Some(token);
                    arguments.push(rest);
                }
                (Agent::Codex, Some("-c")) if argument.starts_with(&format!("mcp_servers.{T3_SERVER}.")) => {
                    t3_token = std::env::var(T3_TOKEN_VARIABLE).ok().map(Into::into);
                    arguments.pop();
                }
                _ => arguments.push(argument),
            }
        }
        Self { agent, arguments, t3_token }
    }

    /// Whether an argument still names T3's server, in a form that `parse` does not know, perhaps with its token.
    pub fn is_unfamiliar(&self) -> bool {
        self.arguments.iter().any(|it| it.contains(T3_SERVER) && it.to_lowercase().contains("bearer"))
    }

    /// The files that T3 has made for the agent's answer, as it does when Codex writes a title.
    pub fn output_files(&self) -> impl Iterator<Item = PathBuf> {
        self.arguments.windows(2).filter(|pair| pair[0] == "--output-last-message").map(|pair| (&pair[1]).into())
    }

    /// Prints a notice as the agent would, which T3 shows in the agent's thread.
    pub fn print_notice(&self, text: &str) -> std::io::Result<()> {
        use std::io::Write;
        let notice = match self.agent {
            Agent::Claude => {
                json!({"type": "system", "subtype": "notification", "priority": "high", "text": format!("hallpass: {text}")})
            }
            // T3 shows none of Codex's own notices but as an error of the session, so this is a finished tool call.
            Agent::Codex => {
                let item = json!({
                    "type": "mcpToolCall", "id": random_suffix(), "server": "hallpass", "tool": text, "arguments": {},
                    "status": "completed",
                });
                let ended = Timestamp::now().as_millisecond();
                let params =
                    json!({"item": item, "threadId": "hallpass", "turnId": "hallpass", "completedAtMs": ended});
                json!({"method": "item/completed", "params": params})
            }
        };
        writeln!(std::io::stdout(), "{notice}")
    }

    /// The agent's command. Its token is in the environment alone.
    pub fn command(&self, program: &Path, tools: Option<&Tools>) -> Command {
        let mut command = Command::new(program);
        command.env_remove(T3_TOKEN_VARIABLE);
        match (self.agent, tools) {
            (_, None) => command.args(&self.arguments),
            (Agent::Claude, Some(tools)) => command.args(claude_arguments(self.arguments.clone(), tools)),
            (Agent::Codex, Some(tools)) => command.args(&self.arguments).args(codex_arguments(tools)),
        };
        command.envs(tools.map(|tools| (tools.token_variable, tools.token.expose_secret())));
        command
    }
}

/// T3's token, and the rest of an `--mcp-config` that has T3's server.
fn without_t3_server(config: &str) -> Option<(SecretString, String)> {
    let mut config: Value = serde_json::from_str(config).ok()?;
    let server = config.get_mut("mcpServers")?.as_object_mut()?.remove(T3_SERVER)?;
    Some((server["headers"]["Authorization"].as_str()?.strip_prefix("Bearer ")?.into(), config.to_string()))
}

fn claude_arguments(mut arguments: Vec<String>, tools: &Tools) -> Vec<String> {
    let headers = json!({"Authorization": format!("Bearer ${{{}}}", tools.token_variable)});
    let urls = [(tools.server_name, Some(tools.url)), (T3_SERVER, tools.gate_url)];
    let servers = urls
        .into_iter()
        .filter_map(|(name, url)| Some((name.to_owned(), json!({"type": "http", "url": url?, "headers": headers}))));
    let config = json!({"mcpServers": serde_json::Map::from_iter(servers)});
    // These options add up when they are repeated. Claude Code's own messages between sessions would pass any grant.
    arguments.extend(["--mcp-config".into(), config.to_string()]);
    arguments.extend(["--allowedTools".into(), format!("mcp__{}", tools.server_name)]);
    arguments.extend(["--disallowedTools".into(), "SendMessage,ListAgents".into()]);
    arguments
}

fn codex_arguments(tools: &Tools) -> [String; 4] {
    let (url, variable) = (tools.url, tools.token_variable);
    let server = toml::toml! {
        url = url
        bearer_token_env_var = variable
        default_tools_approval_mode = "approve"
    };
    let server = format!("mcp_servers.{}={}", tools.server_name, toml::Value::from(server));
    // A snapshot of the shell would put the token in a file that the project's other agents can read.
    ["-c".into(), server, "-c".into(), "features.shell_snapshot=false".into()]
}
