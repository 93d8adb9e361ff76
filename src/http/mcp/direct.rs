//! A well-formed `tools/call`, read and answered without rmcp, which starts two tasks for each request and copies each
//! result three times. Whatever is in doubt is left to rmcp, so no error of the protocol is made here.

use axum::{
    http::{HeaderMap, HeaderValue, Method, header, request::Parts},
    response::{IntoResponse, Response},
};
use rmcp::model::{ProtocolVersion, RequestId, RequestMetaObject};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::tools::{Server, failure_text};
use crate::{
    http::extract::Object,
    service::{
        Refusal,
        identity::credentials::ThreadCredential,
        tools::{DEFINITIONS, Definition},
    },
};

const JSON: &str = "application/json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    jsonrpc: &'a str,
    id: RequestId,
    method: &'a str,
    #[serde(borrow)]
    params: Object<Params<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params<'a> {
    name: &'a str,
    #[serde(default)]
    arguments: Map<String, Value>,
    #[serde(default, rename = "_meta")]
    meta: RequestMetaObject,
}

#[derive(Serialize)]
struct Reply<'a> {
    jsonrpc: &'a str,
    id: RequestId,
    result: ToolResult<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'a str>,
    content: [Text<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    is_error: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct Text<'a> {
    text: &'a str,
}

pub(super) struct ToolCall {
    id: RequestId,
    tool: &'static Definition,
    arguments: Map<String, Value>,
    /// Whether it is of revision 2026-07-28, in which each request and result describes itself.
    is_stateless: bool,
}

/// The header's value, or an empty one if it is absent. None if it is given twice, or is empty or not text.
fn single<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Some(""),
        (Some(value), None) => value.to_str().ok().filter(|value| !value.is_empty()),
        _ => None,
    }
}

impl ToolCall {
    pub fn read(Parts { method, headers, .. }: &Parts, body: &[u8]) -> Option<Self> {
        let media_type = single(headers, "content-type")?.split(';').next()?;
        if method != Method::POST || media_type != JSON || !single(headers, "mcp-session-id")?.is_empty() {
            return None;
        }
        let Object(Request { jsonrpc: "2.0", id, method: "tools/call", params: Object(params) }) =
            serde_json::from_slice(body).ok()?
        else {
            return None;
        };
        let tool = DEFINITIONS.iter().find(|tool| tool.name == params.name)?;
        let (is_stateless, is_well_formed) = match single(headers, "mcp-protocol-version")? {
            "" | "2024-11-05" | "2025-03-26" | "2025-06-18" | "2025-11-25" => {
                (false, params.meta.protocol_version().is_none())
            }
            "2026-07-28" => (
                true,
                params.meta.protocol_version() == Some(ProtocolVersion::V_2026_07_28)
                    && params.meta.client_capabilities().is_some()
                    && single(headers, "mcp-method")? == "tools/call"
                    && single(headers, "mcp-name")? == tool.name,
            ),
            _ => return None,
        };
        is_well_formed.then_some(Self { id, tool, arguments: params.arguments, is_stateless })
    }

    /// A caller that hangs up drops this future, which ends a wait. The writer finishes a write either way.
    pub async fn answer(self, server: &Server, credential: &ThreadCredential) -> Response {
        let answer = server.call(credential, self.tool, self.arguments).await.map_err(|it| failure_text(&it));
        let text = answer.as_ref().map_or_else(String::as_str, |answer| answer.get());
        let result = ToolResult {
            result_type: self.is_stateless.then_some("complete"),
            content: [Text { text }],
            structured_content: answer.as_deref().ok(),
            is_error: answer.is_err(),
        };
        // The result is there twice, once with its quotes escaped.
        let mut body = Vec::with_capacity(text.len() * 5 / 2 + 192);
        match serde_json::to_writer(&mut body, &Reply { jsonrpc: "2.0", id: self.id, result }) {
            Ok(()) => ([(header::CONTENT_TYPE, HeaderValue::from_static(JSON))], body).into_response(),
            Err(error) => Refusal::unwritable(&error).into_response(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `tests/core/protocol.rs` holds the answers equal to rmcp's, which they also are if this reads nothing.
    #[test]
    fn the_usual_calls_of_old_and_new_clients_are_read() {
        let is_stateless = |revision: &str, meta: Value| {
            let request = axum::http::Request::post("/mcp")
                .header("content-type", "application/json; charset=utf-8")
                .header("mcp-protocol-version", revision)
                .header("mcp-method", "tools/call")
                .header("mcp-name", "grant_list");
            let params = json!({"name": "grant_list", "arguments": {}, "_meta": meta});
            let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
            ToolCall::read(&request.body(()).unwrap().into_parts().0, body.as_bytes()).map(|call| call.is_stateless)
        };
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {},
        });
        assert_eq!(is_stateless("2025-11-25", json!({"progressToken": 2})), Some(false));
        assert_eq!(is_stateless("2026-07-28", meta), Some(true));
    }
}
