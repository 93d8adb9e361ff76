//! T3's own thread tools, passed through hallpass. Only what is known to stay inside the caller's project passes.

use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, HeaderMap},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    client::{Server, read_body},
    failure::{Failure, Result},
};

/// The tools that pass, each with the arguments that do.
///
/// Left out are `target`, which can choose an agent that is not confined; the `t3_thread_` tools that hallpass has
/// too, which would pass its holds and limits; schedules, which can rewrite the user's; and the previews, whose
/// browser reaches every service on the machine. T3 itself refuses modes that are broader than the caller's.
const PASSED: [(&str, &[&str]); 6] = [
    ("orchestrator_capabilities", &[]),
    (
        "delegate_task",
        &["task", "title", "role", "mode", "timeoutMs", "clientRequestId", "runtimeMode", "interactionMode"],
    ),
    ("task_status", &["taskId"]),
    ("task_cancel", &["taskId", "reason", "clientRequestId"]),
    ("t3_thread_start", &["prompt", "title", "clientRequestId", "runtimeMode", "interactionMode"]),
    ("create_threads", &["threads", "clientRequestId"]),
];
/// The fields that pass in an item of `threads`.
const NEW_THREAD: &[&str] = &["prompt", "title", "runtimeMode", "interactionMode"];
const OTHER_METHODS: [&str; 5] =
    ["initialize", "ping", "tools/list", "notifications/initialized", "notifications/cancelled"];
const SESSION_HEADERS: [&str; 2] = ["mcp-session-id", "mcp-protocol-version"];
/// `delegate_task` can wait this long for its task.
const MAX_CALL_TIME: std::time::Duration = std::time::Duration::from_secs(3600);

/// One answer of an MCP server.
pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Option<Value>,
}

fn passed_arguments(tool: &Value) -> Option<&'static [&'static str]> {
    PASSED.iter().find(|(name, _)| tool == name).map(|(_, arguments)| *arguments)
}

fn check_fields(fields: &Value, passed: &[&str]) -> Result<(), String> {
    if !fields.is_object() && !fields.is_null() {
        return Err("the arguments must be an object".into());
    }
    for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match value {
            _ if !passed.contains(&name.as_str()) => {
                return Err(format!("hallpass does not pass {name:?}; leave it out"));
            }
            Value::Array(threads) if name == "threads" => {
                threads.iter().try_for_each(|thread| check_fields(thread, NEW_THREAD))?;
            }
            Value::Array(_) | Value::Object(_) => return Err(format!("{name} must be a plain value")),
            _ => {}
        }
    }
    Ok(())
}

/// The answer to a message that does not pass.
pub(super) fn refusal(message: &Value) -> Option<Value> {
    let (id, method, params) = (&message["id"], &message["method"], &message["params"]);
    if method != "tools/call" {
        let error = json!({"code": -32601, "message": "hallpass does not pass this method to T3 Code"});
        let passes = OTHER_METHODS.iter().any(|known| method == known);
        return (!passes).then(|| json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }
    let why = match passed_arguments(&params["name"]) {
        Some(passed) => check_fields(&params["arguments"], passed).err()?,
        None => "hallpass does not pass this tool; use one that is listed".into(),
    };
    let failure = json!({"_tag": "OrchestratorMcpFailure", "code": "capability_denied", "message": why});
    let result = json!({"isError": true, "content": [{"type": "text", "text": failure.to_string()}]});
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

/// Takes what does not pass out of a list of tools, so that a model does not try it.
fn trim_tools(tools: &mut Vec<Value>) {
    let keep = |schema: &mut Value, place: &str, passed: &[&str]| {
        if let Some(Value::Object(fields)) = schema.pointer_mut(place) {
            fields.retain(|name, _| passed.contains(&name.as_str()));
        }
    };
    tools.retain_mut(|tool| {
        let Some(passed) = passed_arguments(&tool["name"]) else { return false };
        keep(tool, "/inputSchema/properties", passed);
        keep(tool, "/inputSchema/properties/threads/items/properties", NEW_THREAD);
        true
    });
}

fn session_headers(all: &HeaderMap) -> HeaderMap {
    let kept = all.iter().filter(|(name, _)| SESSION_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Sends a message to T3's MCP server with a thread's token. It is written anew from its parsed form, so that T3
/// reads what `refusal` did.
pub(super) async fn forward(
    server: &Server,
    token: &SecretString,
    headers: &HeaderMap,
    message: &Value,
) -> Result<Reply> {
    let request = server.request(Method::POST, "/mcp").headers(session_headers(headers)).timeout(MAX_CALL_TIME);
    let request = request.header(ACCEPT, "application/json, text/event-stream").bearer_auth(token.expose_secret());
    let response = request.json(message).send().await?;
    let (status, headers) = (response.status(), session_headers(response.headers()));
    if status == StatusCode::UNAUTHORIZED {
        return Err(Failure::Rejected("it has ended this agent's session".into()));
    }
    let body = read_body(response).await?;
    let mut body: Option<Value> = (!body.is_empty()).then(|| serde_json::from_slice(&body)).transpose()?;
    if let Some(Value::Array(tools)) = body.as_mut().and_then(|body| body.pointer_mut("/result/tools")) {
        trim_tools(tools);
    }
    Ok(Reply { status, headers, body })
}
