//! The few fields of a JSON-RPC message that relaying it needs. The rest is skipped unread, and is the server's to judge.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::header::{HeaderMap, HeaderValue};
use rmcp::model::RequestId;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

/// A field of the wrong type is left out. A batch has none of them.
#[derive(Default)]
pub(super) struct Envelope {
    pub id: Option<RequestId>,
    pub kind: Kind,
    method: Option<String>,
    tool: Option<String>,
    /// The revision that the message names for itself.
    revision: Option<String>,
}

#[derive(Default)]
pub(super) enum Kind {
    /// It gets an answer. So does whatever is not well formed.
    #[default]
    Request,
    /// The notification that the client no longer waits for this request.
    Cancel(RequestId),
    /// Another notification, or a response.
    Unanswered,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
    result: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    request_id: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<String>,
}

/// By itself, serde would also fill a struct from an array.
fn object<'a, T: Deserialize<'a> + Default>(json: Option<&'a RawValue>) -> T {
    let json = json.map(RawValue::get).filter(|json| json.starts_with('{'));
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn scalar<T: DeserializeOwned>(json: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(json?.get()).ok()
}

impl Envelope {
    /// Fails only if the text is not JSON.
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let message: Message = object(Some(serde_json::from_str(text)?));
        let params: Params = object(message.params);
        let method: Option<String> = scalar(message.method);
        let kind = match (method.as_deref(), message.id) {
            (Some("notifications/cancelled"), None) => scalar(params.request_id).map_or(Kind::Unanswered, Kind::Cancel),
            (Some(_), None) => Kind::Unanswered,
            (None, _) if message.result.is_some() || message.error.is_some() => Kind::Unanswered,
            _ => Kind::Request,
        };
        let revision = object::<Meta>(params.meta).revision;
        Ok(Self { id: scalar(message.id), kind, method, tool: scalar(params.name), revision })
    }

    /// From revision 2026-07-28, headers must repeat the body. `agreed` is the revision that `initialize` settled on.
    pub fn headers(&self, agreed: &str) -> HeaderMap {
        let is_handshake = self.method.as_deref() == Some("initialize");
        let revision = self.revision.as_deref().or((!is_handshake).then_some(agreed));
        let repeated = [
            ("mcp-protocol-version", revision),
            ("mcp-method", self.method.as_deref()),
            ("mcp-name", self.tool.as_deref()),
        ];
        let mut headers = HeaderMap::new();
        for (name, text) in repeated {
            if let Some(value) = text.and_then(header_value) {
                headers.insert(name, value);
            }
        }
        headers
    }
}

/// MCP wraps in base64 what a header cannot hold. No valid name is too long for one.
fn header_value(text: &str) -> Option<HeaderValue> {
    const LONGEST: usize = 1024;
    if text.len() > LONGEST {
        return None;
    }
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?");
    let value = if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    value.try_into().ok()
}
