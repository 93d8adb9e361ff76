//! `/mcp`: stateless Streamable HTTP that answers in JSON, so clients carry on across a restart.

mod direct;
mod protocol;
mod tools;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, header},
    response::IntoResponse,
    routing::any,
};

use self::{direct::ToolCall, tools::Server};
use super::App;
use crate::{link::Links, service::identity::credentials::Identity};

pub(super) fn router(service: &App, links: &Arc<Links>) -> Router<App> {
    let server = Server { service: Arc::clone(service), links: Arc::clone(links) };
    let shared = Arc::new((server.clone(), protocol::transport(server)));
    let handle = async move |request: Request| {
        let ((server, transport), (mut parts, body)) = (&*shared, request.into_parts());
        // `auth` has read it, so this neither waits nor fails.
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        if let (Some(call), Some(Identity::Thread(credential))) =
            (ToolCall::read(&parts, &body), parts.extensions.get())
        {
            return Box::pin(call.answer(server, credential)).await;
        }
        // Every answer is JSON, so a client need not say that it takes event streams.
        parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        Box::pin(transport.handle(Request::from_parts(parts, Body::from(body)))).await.into_response()
    };
    Router::new().route("/mcp", any(handle))
}
