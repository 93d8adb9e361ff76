//! rmcp's Streamable HTTP, with no sessions and with answers in JSON, so clients carry on across a restart.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes},
    http::{HeaderValue, Request, header, request::Parts},
    response::Response,
};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};

use super::{omissions, tools::Tools};
use crate::http::body::MAX_BODY;

pub(super) struct Transport(StreamableHttpService<Tools, NeverSessionManager>);

impl Transport {
    pub fn new(tools: Tools) -> Self {
        // `guard` checks `Host` and `Origin`, for every route.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_BODY)
            .disable_allowed_hosts();
        Self(StreamableHttpService::new(move || Ok(tools.clone()), Arc::default(), config))
    }

    /// The answer to one message.
    pub async fn answer(&self, mut parts: Parts, message: Bytes) -> Response {
        // Every answer is JSON, so a client need not say that it takes event streams.
        parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let request = Request::from_parts(parts, Body::from(omissions::fill_in(message)));
        Box::pin(self.0.handle(request)).await.map(Body::new)
    }
}
