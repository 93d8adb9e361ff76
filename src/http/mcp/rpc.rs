//! The JSON-RPC answers of `/mcp`.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::service::Refusal;

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const METHOD_NOT_FOUND: i32 = -32601;
pub(super) const INVALID_PARAMS: i32 = -32602;
pub(super) const HEADER_MISMATCH: i32 = -32020;
pub(super) const UNSUPPORTED_VERSION: i32 = -32022;

/// An error of the protocol. A tool's refusal is none: it is a result.
pub(super) struct Error {
    pub status: StatusCode,
    pub code: i32,
    pub message: String,
    pub data: Option<Box<Value>>,
}

impl Error {
    /// For a request that is not well formed.
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, message: message.into(), data: None }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn respond(self, id: Option<&Value>) -> Response {
        let mut body = json!({"jsonrpc": "2.0", "error": {"code": self.code, "message": self.message}});
        if let Some(id) = id {
            body["id"] = id.clone();
        }
        if let Some(data) = self.data {
            body["error"]["data"] = *data;
        }
        (self.status, axum::Json(body)).into_response()
    }
}

/// `write_result` appends the result's JSON, which is expected to take `size` bytes.
pub(super) fn respond(
    id: &Value,
    size: usize,
    write_result: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>,
) -> Response {
    let mut body = Vec::with_capacity(size + 128);
    body.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
    let written = serde_json::to_writer(&mut body, id).and_then(|()| {
        body.extend_from_slice(br#","result":"#);
        write_result(&mut body).map(|()| body.push(b'}'))
    });
    match written {
        Ok(()) => {
            let mut response = Response::new(body.into());
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
        }
        Err(error) => Refusal::unwritable(&error).into_response(),
    }
}
