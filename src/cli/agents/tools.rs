//! A client of the server's MCP endpoint, for the commands that act as a thread. It never reads the data folder.

use anyhow::{Context, Result, bail};
use reqwest::{StatusCode, header};
use rmcp::model::{CallToolResult, ErrorData};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::envelope::Envelope;
use crate::{
    agents::{TOKEN_VARIABLE, URL_VARIABLE},
    http::problem::Problem,
};

const REVISION: &str = "2025-06-18";

#[derive(Clone)]
pub(crate) struct Tools {
    http: reqwest::Client,
    url: String,
    token: SecretString,
    revision: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the thread's token has been replaced or ended; get a new one with `hallpass connect` or `hallpass join`")]
pub(super) struct TokenEnded;

/// What the server answers to a tool call.
#[derive(Deserialize)]
#[serde(untagged)]
enum Outcome {
    Result { result: CallToolResult },
    Error { error: ErrorData },
}

/// The text of a result that is an error.
#[derive(Deserialize)]
struct Failure {
    code: String,
    message: String,
}

impl Tools {
    /// The endpoint is stateless, so there is no handshake.
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let http = crate::cli::client::http()?;
        Ok(Self { http, url: url.trim().into(), token: token.trim().into(), revision: REVISION.into() })
    }

    pub fn from_environment() -> Result<Self> {
        let [url, token] = [URL_VARIABLE, TOKEN_VARIABLE].map(|name| {
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            value.with_context(|| format!("{name} is not set; `hallpass connect THREAD --stdio` prints what to set"))
        });
        Self::new(&url?, &token?)
    }

    /// Names the MCP revision that a client agreed on with the server.
    pub fn set_revision(&mut self, revision: &str) {
        self.revision = revision.into();
    }

    /// The tool's result. A refusal is an error that starts with its code.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value> {
        let params = json!({"name": tool, "arguments": arguments});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let answer = self.exchange(&Envelope::parse(&request)?, request).await?;
        let result = match serde_json::from_value(answer.unwrap_or_default())? {
            Outcome::Result { result } => result,
            Outcome::Error { error } => bail!("{tool} failed: {}", error.message),
        };
        if result.is_error == Some(true) {
            let text = result.content.first().and_then(|block| block.as_text()).context("a refusal has no text")?;
            let Failure { code, message } = serde_json::from_str(&text.text)?;
            bail!("{code}: {message}");
        }
        Ok(result.structured_content.unwrap_or_default())
    }

    /// Posts a JSON-RPC message as it is written, and returns the server's answer if it has one.
    pub(super) async fn exchange(&self, envelope: &Envelope, message: String) -> Result<Option<Value>> {
        let request = self.http.post(&self.url).bearer_auth(self.token.expose_secret());
        let request =
            request.headers(envelope.headers(&self.revision)).header(header::CONTENT_TYPE, "application/json");
        let unreachable = || format!("no answer from hallpass at {}; is `hallpass serve` running?", self.url);
        let response = request.body(message).send().await.with_context(unreachable)?;
        let status = response.status();
        let is_json_rpc = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
        match status {
            StatusCode::ACCEPTED => Ok(None),
            StatusCode::UNAUTHORIZED => Err(TokenEnded.into()),
            _ if is_json_rpc => Ok(Some(response.json().await.with_context(unreachable)?)),
            _ => {
                let body = response.text().await.with_context(unreachable)?;
                let detail = serde_json::from_str::<Problem>(&body).map_or(body, |problem| problem.detail);
                bail!("hallpass answered {status}: {detail}")
            }
        }
    }
}
