//! Codex under T3 Code, which runs `codex app-server`.
//!
//! In protocol 1 each thread has a process, with T3's token in a variable. In protocol 2 one process serves all
//! threads, and `router` takes each thread's token.

use serde_json::{Value, json};

use super::{
    facts::tool_arguments,
    router::{self, Router},
};
use crate::{
    agents::{
        names::TOKEN_VARIABLE,
        t3::{Purpose, Relay, Start, T3_SERVER, Tools, TranscriptLayout, UnderT3, Unfamiliar, check_arguments, option},
    },
    model::{Timestamp, random_suffix},
};

/// Holds T3's token in protocol 1.
const T3_VARIABLE: &str = "T3_MCP_BEARER_TOKEN";

pub(super) struct T3;

impl UnderT3 for T3 {
    fn driver(&self) -> &'static str {
        "codex"
    }

    fn bypass(&self, config: &Value) -> Option<&'static str> {
        (config["setupMode"] == "managed").then_some("T3 runs a copy of Codex that it installs itself")
    }

    fn read_start(&self, mut arguments: Vec<String>) -> Result<Start, Unfamiliar> {
        if !arguments.iter().any(|argument| argument == "app-server") {
            check_arguments(&arguments)?;
            let output_files = Vec::from_iter(option(&arguments, "--output-last-message").map(Into::into));
            return Ok(Start { arguments, purpose: Purpose::Helper { output_files } });
        }
        if option(&arguments, "--listen").is_some_and(|address| address != "stdio://") {
            return Err(Unfamiliar("it talks to Codex through --listen".into()));
        }
        take_setting(&mut arguments, &format!("mcp_servers.{T3_SERVER}.url="));
        let variable = format!("mcp_servers.{T3_SERVER}.bearer_token_env_var=\"{T3_VARIABLE}\"");
        let names_variable = take_setting(&mut arguments, &variable);
        check_arguments(&arguments)?;
        let token = std::env::var(T3_VARIABLE).ok().filter(|_| names_variable).map(Into::into);
        Ok(Start { arguments, purpose: Purpose::Session { token, conversation: None } })
    }

    fn token_variable(&self) -> Option<&'static str> {
        Some(T3_VARIABLE)
    }

    fn session_arguments(&self, tools: Option<&Tools>) -> Vec<String> {
        let Some(Tools { url, gate_url, .. }) = tools else { return Vec::new() };
        let gate = [
            format!("mcp_servers.{T3_SERVER}.url={gate_url}"),
            format!("mcp_servers.{T3_SERVER}.bearer_token_env_var={TOKEN_VARIABLE}"),
        ];
        let gate = gate.into_iter().flat_map(|setting| ["-c".into(), setting]);
        tool_arguments(url).into_iter().chain(gate).collect()
    }

    fn relay(&self, has_token: bool) -> Box<dyn Relay> {
        Box::new(Router::new(has_token))
    }

    /// T3 shows none of Codex's own notices but as an error of the session, so this is a finished tool call.
    fn notice(&self, text: &str) -> Value {
        let item = json!({
            "type": "mcpToolCall", "id": random_suffix(), "server": "hallpass", "tool": text, "arguments": {},
            "status": "completed",
        });
        let ended = Timestamp::now().as_millisecond();
        let params = json!({"item": item, "threadId": "hallpass", "turnId": "hallpass", "completedAtMs": ended});
        json!({"method": "item/completed", "params": params})
    }

    fn refusal(&self, request: &Value, why: &str) -> Option<Value> {
        request.get("method").and(request.get("id")).map(|id| router::error(id, why))
    }

    fn transcripts(&self) -> TranscriptLayout {
        TranscriptLayout { folder: "sessions", depth: 3, working_folder: "/payload/cwd" }
    }
}

/// Removes the `-c` whose value starts so, and says whether there was one.
fn take_setting(arguments: &mut Vec<String>, start: &str) -> bool {
    let found = arguments.windows(2).position(|pair| pair[0] == "-c" && pair[1].starts_with(start));
    found.map(|index| arguments.drain(index..index + 2)).is_some()
}
