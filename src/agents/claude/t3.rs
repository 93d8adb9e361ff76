//! Claude Code under T3 Code, which starts one process for each thread.
//!
//! In protocol 1, T3's token is in `--mcp-config`. In protocol 2 it comes on standard input, in the control request
//! `mcp_set_servers`, once the process has answered `initialize`.

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::facts::{BETWEEN_SESSIONS, INBOUND, mcp_server};
use crate::{
    agents::{
        names::SERVER_NAME,
        t3::{
            HandOver, Line, ProcessId, Purpose, Recipient, Relay, Start, Step, T3_SERVER, Tools, TranscriptLayout,
            UnderT3, Unfamiliar, bearer, check_arguments, has_t3_token, option,
        },
    },
    model::Timestamp,
};

const MCP_CONFIG: &str = "--mcp-config";
const SETTINGS: &str = "--settings";
/// The kinds of message that start no turn.
const CONTROL: [&str; 4] = ["control_request", "control_response", "control_cancel_request", "keep_alive"];
/// Claude Code cuts the name of a folder of transcripts here, and adds a hash.
const MAX_FOLDER_NAME: usize = 200;

pub(super) struct T3;

impl UnderT3 for T3 {
    fn driver(&self) -> &'static str {
        "claudeAgent"
    }

    fn read_start(&self, mut arguments: Vec<String>) -> Result<Start, Unfamiliar> {
        if option(&arguments, "--input-format").as_deref() != Some("stream-json") {
            if option(&arguments, MCP_CONFIG).is_some() {
                return Err(Unfamiliar(format!("it gave {MCP_CONFIG} to a process that serves no thread")));
            }
            check_arguments(&arguments)?;
            return Ok(Start { arguments, purpose: Purpose::Helper { output_files: Vec::new() } });
        }
        let token = take_token(&mut arguments);
        check_arguments(&arguments)?;
        refuse_other_sessions(&mut arguments);
        let conversation = option(&arguments, "--resume").or(option(&arguments, "--session-id"));
        Ok(Start { arguments, purpose: Purpose::Session { token, conversation } })
    }

    fn session_arguments(&self, tools: Option<&Tools>) -> Vec<String> {
        // These options add up when they are repeated. `--settings` does not, and T3 uses it.
        let mut arguments = vec!["--disallowedTools".into(), BETWEEN_SESSIONS.join(",")];
        arguments.extend(["--allowedTools".into(), format!("mcp__{SERVER_NAME}")]);
        if let Some(tools) = tools {
            let servers = json!({SERVER_NAME: mcp_server(&tools.url), T3_SERVER: mcp_server(&tools.gate_url)});
            arguments.extend([MCP_CONFIG.into(), json!({"mcpServers": servers}).to_string()]);
        }
        arguments
    }

    fn relay(&self, has_token: bool) -> Box<dyn Relay> {
        Box::new(Session { has_token })
    }

    fn notice(&self, text: &str) -> Value {
        json!({"type": "system", "subtype": "notification", "priority": "high", "text": format!("hallpass: {text}")})
    }

    fn refusal(&self, request: &Value, why: &str) -> Option<Value> {
        match request["type"].as_str()? {
            "control_request" => {
                let response = json!({"subtype": "error", "request_id": request["request_id"], "error": why});
                Some(json!({"type": "control_response", "response": response}))
            }
            "user" => Some(json!({
                "type": "result", "subtype": "error_during_execution", "is_error": true, "errors": [why],
                "num_turns": 0, "duration_ms": 0, "usage": {}, "modelUsage": {}, "permission_denials": [],
            })),
            _ => None,
        }
    }

    fn transcripts(&self) -> TranscriptLayout {
        TranscriptLayout { folder: "projects", depth: 1, working_folder: "/cwd" }
    }

    fn empty_transcript(&self, conversation: &str, folder: &Path) -> Option<(PathBuf, Value)> {
        let text = "[hallpass] The first message of this conversation did not reach you.";
        let line = json!({
            "type": "user", "message": {"role": "user", "content": text}, "isMeta": true, "isSidechain": false,
            "uuid": conversation, "parentUuid": null, "sessionId": conversation, "cwd": folder.to_str()?,
            "timestamp": format!("{:.3}", Timestamp::now()),
        });
        Some((Path::new(&folder_name(folder.to_str()?)?).join(format!("{conversation}.jsonl")), line))
    }
}

/// The name of the folder that holds the transcripts of a working folder. None if it would end in a hash.
fn folder_name(folder: &str) -> Option<String> {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    Some(String::from_iter(folder.encode_utf16().map(plain))).filter(|name| name.len() <= MAX_FOLDER_NAME)
}

/// Takes T3's server out of the `--mcp-config` that has it, and gives its token.
fn take_token(arguments: &mut [String]) -> Option<SecretString> {
    (1..arguments.len()).find_map(|index| {
        let is_config = arguments[index - 1] == MCP_CONFIG;
        let mut config: Value = serde_json::from_str(&arguments[index]).ok().filter(|_| is_config)?;
        let server = config.get_mut("mcpServers")?.as_object_mut()?.remove(T3_SERVER)?;
        let token = bearer(&server["headers"]["Authorization"])?;
        arguments[index] = config.to_string();
        Some(token)
    })
}

/// Keeps out the messages of the user's other sessions. Only one `--settings` counts, so this adds to T3's.
fn refuse_other_sessions(arguments: &mut Vec<String>) {
    if option(arguments, SETTINGS).is_none() {
        arguments.extend([SETTINGS.into(), "{}".into()]);
    }
    let given = arguments.iter().rposition(|argument| argument == SETTINGS);
    let Some(text) = given.and_then(|at| arguments.get_mut(at + 1)) else { return };
    if let Ok(mut settings @ Value::Object(_)) = serde_json::from_str(text) {
        settings[INBOUND] = "refuse".into();
        *text = settings.to_string();
    }
}

/// Adds hallpass's server, and points T3's at the gate. T3's other options for its server stay.
/// The process is running already, so the token cannot be in a variable.
fn add_servers(servers: &mut Value, tools: &Tools) {
    let token = tools.token.expose_secret();
    for (name, url) in [(SERVER_NAME, &tools.url), (T3_SERVER, &tools.gate_url)] {
        servers[name]["type"] = "http".into();
        servers[name]["url"] = url.as_str().into();
        servers[name]["headers"] = json!({"Authorization": format!("Bearer {token}")});
    }
}

struct Session {
    has_token: bool,
}

impl Relay for Session {
    fn hand_over(&self, message: &Value) -> Result<Option<HandOver>, Unfamiliar> {
        let request = &message["request"];
        let server = request["servers"].get(T3_SERVER).filter(|_| request["subtype"] == "mcp_set_servers");
        let Some(server) = server else { return Ok(None) };
        let missing = || Unfamiliar(format!("mcp_set_servers has no Authorization header for {T3_SERVER}"));
        let token = bearer(&server["headers"]["Authorization"]).ok_or_else(missing)?;
        Ok(Some(HandOver { token, to: Recipient::FirstProcess }))
    }

    fn pass_hand_over(&mut self, mut message: Value, process: ProcessId, tools: Option<&Tools>) -> Vec<Step> {
        self.has_token = true;
        let servers = &mut message["request"]["servers"];
        match tools {
            Some(tools) => add_servers(servers, tools),
            None => drop(servers.as_object_mut().map(|servers| servers.remove(T3_SERVER))),
        }
        vec![Step::ToAgent(process, message.to_string())]
    }

    fn pass_in(&mut self, line: Line) -> Result<Vec<Step>, Unfamiliar> {
        let kind = line.json["type"].as_str().unwrap_or_default();
        if !self.has_token && !CONTROL.contains(&kind) {
            return Err(Unfamiliar("it sent Claude Code a prompt before any token".into()));
        }
        if kind == "control_request" && has_t3_token(&line.text) {
            return Err(Unfamiliar(format!("the control request {} has it", line.json["request"]["subtype"])));
        }
        Ok(vec![Step::ToAgent(ProcessId::FIRST, line.text)])
    }

    fn pass_out(&mut self, process: ProcessId, Line { text, json }: Line) -> Vec<Step> {
        let mut steps = Vec::new();
        if json["type"] == "system" && json["subtype"] == "init" {
            // `/clear` begins a conversation with a new id.
            steps.extend(json["session_id"].as_str().map(|id| Step::Follow(process, id.into())));
            let failed = json["mcp_servers"].as_array().into_iter().flatten().filter(|it| it["status"] == "failed");
            let names = failed.filter_map(|server| server["name"].as_str());
            steps.extend(names.map(|name| Step::NameFailedServer(process, name.into())));
        }
        if json["type"] == "result" {
            steps.push(Step::SaveTranscripts(process));
        }
        steps.push(Step::ToT3(text));
        steps
    }
}
