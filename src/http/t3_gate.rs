//! `/t3/mcp`: T3 Code's own MCP server, as far as the gate passes it.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    http::HeaderMap,
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::Value;

use super::{
    address,
    extract::{App, Body},
};
use crate::{
    kernel::{Code, Refusal, Result, identity::credentials::Identity},
    t3::Connector,
};

pub(super) fn router(t3: &Arc<Connector>) -> Router<App> {
    address::route("/t3/mcp", post(call)).layer(Extension(Arc::clone(t3)))
}

async fn call(
    Extension(t3): Extension<Arc<Connector>>,
    Extension(identity): Extension<Identity>,
    headers: HeaderMap,
    Body(message): Body<Value>,
) -> Result<Response> {
    let Identity::Thread(caller) = identity else {
        return Err(Refusal::new(Code::Forbidden, "this route takes a thread's token"));
    };
    let reply = t3.gate(&caller, &headers, &message).await?;
    Ok(match reply.body {
        Some(body) => (reply.status, reply.headers, Json(body)).into_response(),
        None => (reply.status, reply.headers).into_response(),
    })
}
