//! A client of the running server's API. It finds the server through the data folder.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};

use super::output;
use crate::{
    http::problem::Problem,
    kernel::{
        Code, Refusal,
        admin::pause::PauseState,
        context::page::Page,
        store::{Folder, ServerInfo},
    },
};

/// Set for every agent that hallpass starts.
const AGENT_VARIABLES: [&str; 2] = ["HALLPASS_THREAD_TOKEN", "HALLPASS_THREAD"];

pub(super) struct Client {
    pub info: ServerInfo,
    http: reqwest::Client,
    token: SecretString,
}

/// An HTTP client for the server on this machine: no proxy sees a token, and no redirect takes one elsewhere.
pub(super) fn http() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
    Ok(builder.connect_timeout(Duration::from_secs(10)).build()?)
}

/// The code of the server's refusal, if that is what `error` is.
pub(super) fn code(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

pub(super) fn refuse_agents() -> Result<()> {
    if let Some(variable) = AGENT_VARIABLES.into_iter().find(|name| std::env::var_os(name).is_some()) {
        bail!(
            "only the user may run this command, and {variable} says that an agent is running it; ask the user to run it"
        );
    }
    Ok(())
}

impl Client {
    pub fn connect(folder: &Folder) -> Result<Self> {
        refuse_agents()?;
        let info = std::fs::read(folder.server_info()).ok().filter(|_| folder.is_served()).with_context(|| {
            format!(
                "no server is running on {}; start one with `hallpass serve`, or give --data-dir",
                folder.path().display()
            )
        })?;
        let path = folder.admin_token();
        let token = Folder::read_secret(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let info = serde_json::from_slice(&info).context("server.json is damaged; restart the server")?;
        Ok(Self { info, http: http()?, token })
    }

    /// `path` is under `/api/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1{path}", self.info.url)).bearer_auth(self.token.expose_secret())
    }

    /// Sends a request. A refusal is an error that holds a `Refusal`.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response =
            request.send().await.with_context(|| format!("no answer from the server at {}", self.info.url))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json().await {
            Ok(Problem { code, detail, .. }) => Err(Refusal::new(code, detail).into()),
            Err(_) => Err(anyhow!("the server answered {status}")),
        }
    }

    /// Sends a request, and parses the response.
    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await?;
        serde_json::from_slice(&body)
            .context("cannot read the server's response; if you have upgraded hallpass, restart the server")
    }

    pub async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.fetch(self.request(Method::GET, path)).await
    }

    pub async fn query<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post_as<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::POST, path).json(body)).await
    }

    /// A `POST` that has no body.
    pub async fn act<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.fetch(self.request(Method::POST, path)).await
    }

    pub async fn patch_as<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::PATCH, path).json(body)).await
    }

    pub async fn delete_as<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.fetch(self.request(Method::DELETE, path)).await
    }

    /// A `DELETE` that has no response.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, path)).await.map(drop)
    }

    /// Every item of a paged list.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.list_where(path, &()).await
    }

    pub async fn list_where<T: DeserializeOwned>(&self, path: &str, filter: &impl Serialize) -> Result<Vec<T>> {
        self.list_after(path, filter, None).await
    }

    /// The items of a paged list from `cursor` on.
    pub async fn list_after<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &impl Serialize,
        mut cursor: Option<String>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let page: Page<T> =
                self.fetch(self.request(Method::GET, path).query(filter).query(&[("cursor", cursor)])).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// Warns if calls across projects are paused, since a grant then does less than it shows.
    pub async fn warn_if_paused(&self) -> Result<()> {
        if self.get_as::<PauseState>("/pause").await?.paused {
            output::warn("calls across projects are paused, until `hallpass resume`");
        }
        Ok(())
    }
}
