//! Reads a client's message, and checks it against its headers as its revision of MCP demands.

use std::borrow::Cow;

use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rpc::{Error, HEADER_MISMATCH, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, UNSUPPORTED_VERSION};
use crate::{
    http::extract::{Object, brief},
    service::context::input::nullable,
};

/// Oldest first. All but the last begin with `initialize`.
pub(super) const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS];
/// The revision in which each request names its version and capabilities, and repeats its method in a header.
pub(super) const STATELESS: &str = "2026-07-28";

#[derive(Deserialize)]
pub(super) struct Message<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    /// None in a notification.
    #[serde(default, deserialize_with = "nullable")]
    id: Option<Option<Value>>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    params: Option<Object<Params>>,
}

/// The parameters of every method that is served.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Params {
    pub name: Value,
    pub arguments: Value,
    pub protocol_version: Value,
    #[serde(rename = "_meta")]
    meta: Value,
}

impl Params {
    /// The revision that a request names for itself, in place of one that `initialize` agreed.
    pub fn named_revision(&self) -> Option<&str> {
        self.meta["io.modelcontextprotocol/protocolVersion"].as_str()
    }

    /// Whether it names a revision without the capabilities that must come with one.
    pub fn lacks_capabilities(&self) -> bool {
        self.named_revision().is_some() && !self.meta["io.modelcontextprotocol/clientCapabilities"].is_object()
    }
}

impl<'a> Message<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let invalid = |cause: &str| {
            Error::new(INVALID_REQUEST, format!("{cause}; send one JSON-RPC 2.0 request or notification"))
        };
        let Object::<Self>(message) = serde_json::from_slice(body).map_err(|error| match error.is_data() {
            true => invalid(&brief(error)),
            false => Error::new(PARSE_ERROR, format!("the body is not JSON: {error}")),
        })?;
        let is_id = |id: &Value| id.is_string() || id.is_i64();
        match &message.id {
            _ if message.jsonrpc != "2.0" => Err(invalid("jsonrpc is not \"2.0\"")),
            Some(id) if !id.as_ref().is_some_and(is_id) => Err(invalid("id is neither a string nor a whole number")),
            _ => Ok(message),
        }
    }

    pub fn id(&self) -> Option<&Value> {
        self.id.as_ref()?.as_ref()
    }

    pub fn take_params(&mut self) -> Params {
        self.params.take().map(|params| params.0).unwrap_or_default()
    }

    /// Says whether the message is of the revision `STATELESS`.
    pub fn check(&self, headers: &HeaderMap, params: &Params) -> Result<bool, Error> {
        let header = single(headers, "mcp-protocol-version")?;
        // Its own parameter names the revision, which is negotiated.
        if self.method == "initialize" {
            if single(headers, "Mcp-Method")?.is_some() {
                check_repeats(headers, "Mcp-Method", &self.method)?;
            }
            return Ok(false);
        }
        let named = params.named_revision().filter(|_| self.id.is_some());
        if named.is_some() && named != header {
            return Err(Error::new(HEADER_MISMATCH, "MCP-Protocol-Version must give the version that _meta gives"));
        }
        if let Some(unknown) = header.filter(|header| !REVISIONS.contains(header)) {
            let data = Some(json!({"requested": unknown, "supported": REVISIONS}).into());
            return Err(Error { data, ..Error::new(UNSUPPORTED_VERSION, "Unsupported protocol version") });
        }
        let is_stateless = header == Some(STATELESS);
        if is_stateless {
            check_repeats(headers, "Mcp-Method", &self.method)?;
            if let Some(name) = params.name.as_str().filter(|_| self.method == "tools/call") {
                check_repeats(headers, "Mcp-Name", name)?;
            }
        }
        let is_described = named.is_some() && !params.lacks_capabilities();
        if (is_stateless || self.method == "server/discover") && self.id.is_some() && !is_described {
            let message =
                "give io.modelcontextprotocol/protocolVersion and io.modelcontextprotocol/clientCapabilities in _meta";
            return Err(Error::new(INVALID_PARAMS, message));
        }
        Ok(is_stateless)
    }
}

fn single<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Error> {
    let mut values = headers.get_all(name).iter().map(|value| value.to_str());
    match (values.next().transpose(), values.next()) {
        (Ok(value), None) => Ok(value),
        _ => Err(Error::new(HEADER_MISMATCH, format!("give the header {name} once, in ASCII"))),
    }
}

/// A proxy may route by the header, so it must say what the body says.
fn check_repeats(headers: &HeaderMap, name: &str, wanted: &str) -> Result<(), Error> {
    let encoded = |text: &str| BASE64_STANDARD.decode(text.strip_prefix("=?base64?")?.strip_suffix("?=")?).ok();
    match single(headers, name)? {
        Some(given) if given == wanted => Ok(()),
        Some(given) if name == "Mcp-Name" && encoded(given).is_some_and(|given| given == wanted.as_bytes()) => Ok(()),
        _ => Err(Error::new(HEADER_MISMATCH, format!("the header {name} must repeat what the body gives"))),
    }
}
