//! A client of the server's MCP endpoint, for the commands that act as a thread. It never reads the data folder.

use anyhow::{Context, Result, anyhow, bail};
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::agent::{TOKEN_VARIABLE, URL_VARIABLE};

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
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let mut answer = self.exchange(&request).await?.unwrap_or_default();
        let mut result =
            answer.get_mut("result").map(Value::take).ok_or_else(|| anyhow!("{tool} failed: {}", answer["error"]))?;
        if result["isError"] == true {
            let refusal: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap_or_default())?;
            let field = |name: &str| refusal[name].as_str().unwrap_or_default().to_owned();
            bail!("{}: {}", field("code"), field("message"));
        }
        Ok(result["structuredContent"].take())
    }

    /// Posts one JSON-RPC message, and returns the server's answer if it has one.
    pub async fn exchange(&self, message: &Value) -> Result<Option<Value>> {
        let params = &message["params"];
        let revision = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str().unwrap_or(&self.revision);
        let mut request = self.http.post(&self.url).bearer_auth(self.token.expose_secret()).json(message);
        // From revision 2026-07-28, these headers must repeat the body. `initialize` has no revision yet.
        let revision = Some(revision).filter(|_| message["method"] != "initialize");
        let (method, name) = (message["method"].as_str(), params["name"].as_str());
        for (header, value) in [("mcp-protocol-version", revision), ("mcp-method", method), ("mcp-name", name)] {
            request = value.into_iter().fold(request, |request, value| request.header(header, value));
        }
        let unreachable = || format!("no answer from hallpass at {}; is `hallpass serve` running?", self.url);
        let response = request.send().await.with_context(unreachable)?;
        let status = response.status();
        match (status, response.json::<Value>().await) {
            (StatusCode::ACCEPTED, _) => Ok(None),
            (StatusCode::UNAUTHORIZED, _) => Err(TokenEnded.into()),
            (_, Ok(answer)) if answer["id"] == message["id"] && answer.get("jsonrpc").is_some() => Ok(Some(answer)),
            (_, answer) => {
                let answer = answer.unwrap_or_default();
                let detail = answer["detail"].as_str().or(answer["error"]["message"].as_str());
                bail!("hallpass answered {status}: {}", detail.unwrap_or("no detail"))
            }
        }
    }
}
