//! Calls to one running T3 Code server, as a paired client.

use std::{path::Path, time::Duration};

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use url::Url;

use super::{
    failure::{Failure, Result},
    install::Runtime,
    socket::{MAX_ANSWER_BYTES, Socket},
    wire::{DISPATCH, Protocol, Shell, V1Detail},
};
use crate::model::{Timestamp, t3};

/// How long T3 has to answer. After that it counts as unreachable, and the call is made again.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

/// A server whose protocol is known. No credential has been sent to it yet.
#[derive(Clone)]
pub(super) struct Server {
    http: reqwest::Client,
    pub runtime: Runtime,
    pub environment: String,
    pub version: String,
    pub protocol: Protocol,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    environment_id: String,
    server_version: String,
    #[serde(default)]
    orchestration_protocol_version: Value,
}

#[derive(Deserialize)]
struct AccessToken {
    access_token: String,
    expires_in: u32,
}

#[derive(Deserialize)]
struct Ticket {
    ticket: String,
}

/// The body, within its limit.
pub(super) async fn read_body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(Failure::Malformed(format!("it is larger than {} MiB", MAX_ANSWER_BYTES >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The body of a success, or none for a 404.
async fn fetch(request: RequestBuilder) -> Result<Option<Vec<u8>>> {
    let response = request.send().await?;
    match response.status() {
        status if status.is_success() => read_body(response).await.map(Some),
        StatusCode::NOT_FOUND => Ok(None),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::Unpaired),
        status => Err(Failure::Rejected(format!("it answered {status}"))),
    }
}

async fn fetch_json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let body = fetch(request).await?.ok_or_else(|| Failure::Malformed("a route is missing".into()))?;
    Ok(serde_json::from_slice(&body)?)
}

impl Server {
    pub async fn find(state: &Path) -> Result<Self> {
        let runtime = Runtime::read(state)?;
        // No proxy sees a token, and no redirect takes one elsewhere.
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        // A busy T3 closes an idle connection even as a request arrives on it, so none is kept.
        let http = http.pool_max_idle_per_host(0).tls_certs_only([]).timeout(PATIENCE).build()?;
        let descriptor: Descriptor = fetch_json(http.get(at(&runtime.origin, "/.well-known/t3/environment"))).await?;
        let protocol = Protocol::of(&descriptor.server_version, &descriptor.orchestration_protocol_version)?;
        Ok(Self { http, runtime, environment: descriptor.environment_id, version: descriptor.server_version, protocol })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, at(&self.runtime.origin, path))
    }

    /// Exchanges a pairing code for a token, and gives that with the seconds that it lasts.
    pub async fn pair(&self, code: &SecretString) -> Result<(SecretString, u32)> {
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token", code.expose_secret()),
            ("subject_token_type", "urn:t3:params:oauth:token-type:environment-bootstrap"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("scope", "orchestration:read orchestration:operate"),
            ("client_label", "hallpass"),
        ];
        match fetch_json::<AccessToken>(self.request(Method::POST, "/oauth/token").form(&form)).await {
            Ok(token) => Ok((token.access_token.into(), token.expires_in)),
            Err(Failure::Unpaired | Failure::Rejected(_)) => Err(Failure::Rejected(
                "the pairing code is wrong, used or expired. Make another with `t3 auth pairing create`".into(),
            )),
            Err(failure) => Err(failure),
        }
    }
}

fn at(origin: &Url, path: &str) -> Url {
    let mut url = origin.clone();
    url.set_path(path);
    url
}

#[derive(Clone)]
pub(super) struct Client {
    pub server: Server,
    pub token: SecretString,
    /// When T3 was last pointed at the wrapper.
    pub connected_at: Timestamp,
}

impl Client {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.server.request(method, path).bearer_auth(self.token.expose_secret());
        match self.server.protocol.number() {
            Some(number) => request.header("x-t3-orchestration-protocol", number),
            None => request,
        }
    }

    /// The projects, and the threads that are not archived.
    pub async fn shell(&self) -> Result<Shell> {
        let shell: Shell = fetch_json(self.request(Method::GET, "/api/orchestration/shell")).await?;
        self.server.protocol.confirm(&self.server.version, &shell)?;
        Ok(shell)
    }

    pub async fn archived_shell(&self) -> Result<Shell> {
        self.call("orchestration.getArchivedShellSnapshot", json!({})).await
    }

    async fn thread_body(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let mut url = at(&self.server.runtime.origin, "/api/orchestration/threads");
        if let Ok(mut path) = url.path_segments_mut() {
            path.push(id);
        }
        fetch(self.request(Method::GET, url.path())).await
    }

    /// None if it is archived or deleted.
    pub async fn thread(&self, id: &str) -> Result<Option<t3::Thread>> {
        let Some(body) = self.thread_body(id).await? else { return Ok(None) };
        self.server.protocol.thread(&body, self.server.runtime.started_at, self.connected_at)
    }

    /// Whether the thread's agent process has printed a notice with `words`. Protocol 1 only.
    pub async fn has_notice(&self, id: &str, words: &str) -> Result<bool> {
        let Some(body) = self.thread_body(id).await? else { return Ok(false) };
        Ok(serde_json::from_slice::<V1Detail>(&body)?.has_notice(words))
    }

    /// The settings that the server is using, with their defaults filled in.
    pub async fn settings(&self) -> Result<Value> {
        self.call("server.getSettings", json!({})).await
    }

    pub async fn dispatch(&self, command: Value) -> Result<()> {
        self.call::<IgnoredAny>(DISPATCH, command).await.map(drop)
    }

    pub async fn create_thread(&self, new: &t3::NewThread, model: &Value) -> Result<()> {
        let (method, payload) = self.server.protocol.create_thread(new, model);
        self.call::<IgnoredAny>(method, payload).await.map(drop)
    }

    pub async fn socket(&self) -> Result<Socket> {
        // Only an answer on the socket says that a command was refused.
        let Ticket { ticket } = match fetch_json(self.request(Method::POST, "/api/auth/websocket-ticket")).await {
            Err(Failure::Rejected(cause)) => return Err(Failure::Unreachable(cause)),
            other => other?,
        };
        let mut url = at(&self.server.runtime.origin, "/ws");
        url.query_pairs_mut().append_pair("wsTicket", &ticket);
        url.query_pairs_mut().extend_pairs(self.server.protocol.number().map(|it| ("orchestrationProtocol", it)));
        let _ = url.set_scheme("ws");
        in_time(Socket::open(&url)).await
    }

    /// Calls are rare, so each has a socket of its own.
    async fn call<T: DeserializeOwned>(&self, method: &str, payload: Value) -> Result<T> {
        in_time(self.socket().await?.call(method, payload)).await
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| Failure::Unreachable("it does not answer in time".into()))?
}
