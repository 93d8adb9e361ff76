//! JSON-RPC batches. Revision 2025-03-26 alone demands them, and rmcp takes one message at a time.

use axum::{
    Json,
    body::Bytes,
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use rmcp::model::ProtocolVersion;
use serde_json::value::RawValue;

use super::transport::Transport;
use crate::{
    http::extract,
    kernel::{Code, Refusal, Result},
};

/// The messages of a batch, if the request is one and its revision has them. That revision has no header for itself.
pub(super) fn split<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<Vec<&'a RawValue>> {
    let mut revisions = headers.get_all("mcp-protocol-version").iter();
    let has_batches = revisions.all(|revision| revision == ProtocolVersion::V_2025_03_26.as_str());
    if !has_batches || !extract::is_json(headers) {
        return None;
    }
    let messages: Vec<&RawValue> = serde_json::from_slice(body).ok()?;
    (!messages.is_empty()).then_some(messages)
}

/// Answers the messages one after another, since a batch counts as one request in its caller's share of the server.
pub(super) async fn answer(transport: &Transport, parts: &Parts, messages: Vec<&RawValue>) -> Result<Response> {
    let mut answers: Vec<Box<RawValue>> = Vec::new();
    for message in messages {
        let message = Bytes::copy_from_slice(message.get().as_bytes());
        let response = transport.answer(parts.clone(), message).await;
        if response.status() == StatusCode::ACCEPTED {
            continue;
        }
        // What is not JSON-RPC is about the request as a whole, such as its headers.
        if !extract::is_json(response.headers()) {
            return Ok(response);
        }
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        let body = body.map_err(|error| Refusal::new(Code::Unavailable, format!("an answer was lost: {error}")))?;
        answers.push(serde_json::from_slice(&body).map_err(|error| Refusal::unwritable(&error))?);
    }
    Ok(if answers.is_empty() { StatusCode::ACCEPTED.into_response() } else { Json(answers).into_response() })
}
