//! `/t3/mcp`: T3 Code's own MCP server, as far as the gate passes it.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    http::HeaderMap,
    response::{IntoResponse, Response},
    routing::post,
};
use rmcp::{ErrorData, model::ErrorCode};
use serde_json::{Value, json};

use super::{
    address,
    extract::{App, Body},
    mcp::Tools,
};
use crate::{
    kernel::{Code, Refusal, Result, identity::credentials::Identity},
    link::Links,
    t3::{Connector, Gated, Reply},
};

pub(super) fn router(service: &App, links: &Arc<Links>, t3: &Arc<Connector>) -> Router<App> {
    let tools = Tools { service: Arc::clone(service), links: Arc::clone(links) };
    address::route("/t3/mcp", post(call)).layer(Extension(Arc::clone(t3))).layer(Extension(tools))
}

async fn call(
    Extension(t3): Extension<Arc<Connector>>,
    Extension(tools): Extension<Tools>,
    Extension(identity): Extension<Identity>,
    headers: HeaderMap,
    Body(message): Body<Value>,
) -> Result<Response> {
    let Identity::Thread(caller) = identity else {
        return Err(Refusal::new(Code::Forbidden, "this route takes a thread's token"));
    };
    let outcome = match t3.gate(&caller, &headers, &message).await? {
        Gated::Answered(Reply { status, headers, body }) => {
            return Ok((status, headers, body.map(Json).ok_or(())).into_response());
        }
        Gated::ForOwnTool { tool, arguments } => tools.answer(&caller, &tool, arguments).await,
        Gated::Refused(refusal) => Ok(tools.refuse(&caller, refusal)),
        Gated::UnknownMethod => {
            Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "hallpass does not pass this method to T3 Code", None))
        }
    };
    let answer = match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": message["id"], "error": error}),
    };
    Ok(Json(answer).into_response())
}
