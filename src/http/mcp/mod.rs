//! `/mcp`: stateless Streamable HTTP that answers in JSON, so clients carry on across a restart.
//!
//! With no sessions, streams or requests to the client, that is five methods. A test holds them to rmcp's answers.

mod message;
mod rpc;
mod tools;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use self::{
    message::{Message, Params, REVISIONS, STATELESS},
    rpc::{Error, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND},
    tools::ToolCall,
};
use super::{auth::Admitted, extract};
use crate::{
    link::Links,
    service::{Service, identity::credentials::ThreadCredential, tools::INSTRUCTIONS},
};

pub(super) const ROUTE: &str = "/mcp";

pub(super) async fn serve(service: &Service, links: &Links, caller: &ThreadCredential, request: &Admitted) -> Response {
    if !extract::is_json(&request.parts.headers) {
        let error = Error::new(INVALID_REQUEST, "send `Content-Type: application/json`");
        return error.with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE).respond(None);
    }
    let mut message = match Message::parse(&request.body) {
        Ok(message) => message,
        Err(error) => return error.respond(None),
    };
    let params = message.take_params();
    let answer = async {
        let is_stateless = message.check(&request.parts.headers, &params)?;
        // No notification changes anything. A cancel must not, since opencode sends one after every success.
        let Some(id) = message.id() else { return Ok(StatusCode::ACCEPTED.into_response()) };
        if message.method == "tools/call" {
            let answer = ToolCall::new(params)?.answer(service, links, caller).await;
            return Ok(tools::respond(id, answer, is_stateless));
        }
        let result = describe(&message.method, &params, is_stateless)?;
        Ok(rpc::respond(id, 0, |body| serde_json::to_writer(body, &result)))
    };
    answer.await.unwrap_or_else(|error: Error| error.respond(message.id()))
}

/// The result of a method that calls no tool.
fn describe(method: &str, params: &Params, is_stateless: bool) -> Result<Value, Error> {
    let server = json!({"name": "hallpass", "version": env!("CARGO_PKG_VERSION")});
    let mut result = match method {
        "initialize" => {
            let missing = || Error::new(INVALID_PARAMS, "give protocolVersion").with_status(StatusCode::OK);
            let wanted = params.protocol_version.as_str().ok_or_else(missing)?;
            let offered = || REVISIONS.into_iter().filter(|&revision| revision != STATELESS);
            json!({
                "protocolVersion": offered().find(|&revision| revision == wanted).or(offered().next_back()),
                "capabilities": {"tools": {}}, "serverInfo": server, "instructions": INSTRUCTIONS,
            })
        }
        "server/discover" => json!({
            "supportedVersions": REVISIONS, "capabilities": {"tools": {}}, "instructions": INSTRUCTIONS,
            "_meta": {"io.modelcontextprotocol/serverInfo": server},
        }),
        "tools/list" => json!({"tools": tools::list()}),
        "ping" if !is_stateless => json!({}),
        _ => {
            let error = Error::new(METHOD_NOT_FOUND, "there is no such method; this server has only tools");
            // To a client that began with `initialize`, 404 would say that its session has ended.
            let status = if params.named_revision().is_some() { StatusCode::NOT_FOUND } else { StatusCode::OK };
            return Err(error.with_status(status));
        }
    };
    if is_stateless || method == "server/discover" {
        (result["resultType"], result["ttlMs"], result["cacheScope"]) = ("complete".into(), 0.into(), "private".into());
    }
    Ok(result)
}
