//! The JSON-RPC answers of `/mcp`.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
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

/// `size` is the room that the result is expected to take.
pub(super) fn respond(id: &Value, result: impl Serialize, size: usize) -> Response {
    #[derive(Serialize)]
    struct Success<'a, T> {
        jsonrpc: &'a str,
        id: &'a Value,
        result: T,
    }
    let mut body = Vec::with_capacity(size + 128);
    match serde_json::to_writer(&mut body, &Success { jsonrpc: "2.0", id, result }) {
        Ok(()) => {
            let mut response = Response::new(body.into());
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
        }
        Err(error) => Refusal::unwritable(&error).into_response(),
    }
}
