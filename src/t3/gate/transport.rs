//! One exchange with T3's MCP server.

use std::time::Duration;

use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, HeaderMap},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::t3::{
    client::{Server, read_body},
    failure::{Failure, Result},
};

const SESSION_HEADERS: [&str; 2] = ["mcp-session-id", "mcp-protocol-version"];
/// `delegate_task` can wait this long for its task.
const MAX_CALL_TIME: Duration = Duration::from_secs(3600);

/// One answer of an MCP server.
pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Option<Value>,
}

fn session_headers(all: &HeaderMap) -> HeaderMap {
    let kept = all.iter().filter(|(name, _)| SESSION_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Sends a message with T3's token for a thread. It is written anew from its parsed form, so that T3 reads what the
/// rules did.
pub(in crate::t3) async fn forward(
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
    let body = (!body.is_empty()).then(|| serde_json::from_slice(&body)).transpose()?;
    Ok(Reply { status, headers, body })
}
