//! A client of the running server's API. It finds the server through the data folder, and resolves names to ids.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    output::{self, cell, joined},
    responses::{Link, Page, Typed},
};
use crate::{
    model::{EnvironmentId, ThreadId},
    service::{Code, Refusal},
    store::{Folder, ServerInfo},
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

/// The string at `key`, or nothing.
pub(super) fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

/// `body` without the fields that are null, which the user left out.
pub(super) fn given(mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    body
}

/// The id of the one candidate, or an error that says how to choose.
pub(super) fn only(kind: &str, name: &str, found: &[Value]) -> Result<String> {
    let with_detail = |it: &Value| {
        let detail = ["projectId", "direction", "targetProjectIds", "path"].into_iter().find(|key| !it[key].is_null());
        text(it, "id").to_owned() + &detail.map(|key| format!(" ({})", cell(&it[key]))).unwrap_or_default()
    };
    match found {
        [one] => Ok(text(one, "id").into()),
        [] => bail!("there is no {kind} {name:?}; `hallpass {kind} list` shows them"),
        all => {
            let ids = Vec::from_iter(all.iter().take(20).map(with_detail));
            bail!("{name:?} fits {} {kind}s; give one of their ids: {}", all.len(), ids.join(", "))
        }
    }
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
        #[derive(Deserialize)]
        struct Problem {
            code: Code,
            detail: String,
        }
        match response.json().await {
            Ok(Problem { code, detail }) => Err(Refusal::new(code, detail).into()),
            Err(_) => Err(anyhow!("the server answered {status}")),
        }
    }

    /// Sends a request, and parses the response. No body at all is taken as `null`.
    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .context("cannot read the server's response; if you have upgraded hallpass, restart the server")
    }

    pub async fn json(&self, request: RequestBuilder) -> Result<Value> {
        self.fetch(request).await
    }

    pub async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<Typed<T>> {
        self.fetch(self.request(Method::GET, path)).await
    }

    pub async fn post_as<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<Typed<T>> {
        self.fetch(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.json(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.json(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Result<Value> {
        self.json(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.json(self.request(Method::DELETE, path)).await
    }

    /// Every item of a paged list.
    pub async fn items_as<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let page: Page<T> =
                self.fetch(self.request(Method::GET, path).query(query).query(&[("cursor", cursor)])).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn items(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        self.items_as(path, query).await
    }

    /// The item of `list` whose id is exactly `name`, if there is one.
    pub async fn by_id(&self, list: &str, name: &str) -> Result<Option<Value>> {
        // All ids have the syntax of a thread's, which is safe in a URL path.
        let Ok(id) = name.parse::<ThreadId>() else { return Ok(None) };
        match self.get(&format!("{list}/{id}")).await {
            Ok(found) => Ok(Some(found)),
            Err(error) if code(&error).is_some_and(|code| code.as_str().ends_with("not_found")) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The items of `list` that `name` may mean: the one with that id, else all with that id or `label` in any case.
    pub async fn named(&self, list: &str, label: &str, name: &str) -> Result<Vec<Value>> {
        if let Some(found) = self.by_id(list, name).await? {
            return Ok(vec![found]);
        }
        let name = name.trim().to_lowercase();
        let mut all = self.items(list, &[]).await?;
        all.retain(|it| [label, "id"].iter().any(|key| text(it, key).to_lowercase() == name));
        Ok(all)
    }

    /// The id of the project with this id or name.
    pub async fn project(&self, name: &str) -> Result<String> {
        let (found, first) = (self.named("/projects", "name", name).await?, name.split('/').next().unwrap_or(name));
        if found.is_empty() && self.link(first, |_| true).await.is_ok() {
            bail!(
                "{first} is a link. A grant names its projects as {first}/PROJECT; run other commands about them on that machine"
            );
        }
        only("project", name, &found)
    }

    /// The link with this id, name or environment, among those that `fits`. A live one comes before one that has ended.
    pub async fn link(&self, name: &str, fits: impl Fn(&Link) -> bool) -> Result<Typed<Link>> {
        let mut found: Vec<Typed<Link>> = self.items_as("/links", &[]).await?;
        found.retain(|link| {
            let names = [&link.id, &link.name, link.environment_id.as_str()];
            fits(link) && names.iter().any(|known| known.eq_ignore_ascii_case(name.trim()))
        });
        if found.iter().any(|link| link.is_active()) {
            found.retain(|link| link.is_active());
        }
        only("link", name, &Vec::from_iter(found.iter().map(|link| link.json.clone()))).map(|_| found.swap_remove(0))
    }

    /// The environment and the id of a project here, or of `LINK/PROJECT`.
    pub async fn project_anywhere(&self, name: &str) -> Result<(EnvironmentId, String)> {
        let (link, project) = match name.split_once('/') {
            Some(parts) if self.named("/projects", "name", name).await?.is_empty() => parts,
            _ => return Ok((self.info.environment_id.clone(), self.project(name).await?)),
        };
        let (link, typed) = (self.link(link, Link::is_outbound).await?, project.trim().to_lowercase());
        let by_id = link.projects.iter().any(|it| it.id.to_lowercase() == typed);
        let found = link.projects.iter().filter(|it| (if by_id { &it.id } else { &it.name }).to_lowercase() == typed);
        match &Vec::from_iter(found.map(|it| it.json.clone()))[..] {
            [] => {
                bail!("the link {} has no project {project:?}; it has {}", link.name, joined(&link.target_project_ids))
            }
            found => Ok((link.environment_id.clone(), only("project", project, found)?)),
        }
    }

    /// Warns if calls across projects are paused, since a grant then does less than it shows.
    pub async fn warn_if_paused(&self) -> Result<()> {
        if self.get("/pause").await?["paused"] == true {
            output::warn("calls across projects are paused, until `hallpass resume`");
        }
        Ok(())
    }

    /// The id of the thread with this id or title. `project/title` tells threads of one title apart, and one that
    /// is not archived comes before one that is.
    pub async fn thread(&self, name: &str) -> Result<String> {
        let mut found = self.named("/threads", "title", name).await?;
        if let (true, Some((project, title))) = (found.is_empty(), name.split_once('/')) {
            let project = self.project(project).await?;
            found = self.items("/threads", &[("projectId", &project)]).await?;
            found.retain(|it| {
                ["title", "id"].iter().any(|key| text(it, key).to_lowercase() == title.trim().to_lowercase())
            });
        }
        if found.iter().any(|it| it["archived"] == false) {
            found.retain(|it| it["archived"] == false);
        }
        only("thread", name, &found)
    }

    /// The id of the grant with this id, or of the one live grant of the thread with this name.
    pub async fn grant(&self, name: &str) -> Result<String> {
        if let Some(found) = self.by_id("/grants", &name.to_lowercase()).await? {
            return Ok(text(&found, "id").into());
        }
        if self.named("/threads", "title", name).await?.is_empty() && !name.contains('/') {
            return only("grant", name, &[]);
        }
        let thread = self.thread(name).await?;
        match self.items("/grants", &[("sourceThreadId", &thread), ("state", "active")]).await?.as_slice() {
            [] => bail!("the thread {thread} has no live grant; `hallpass grant list --all` shows those that ended"),
            live => only("grant", name, live),
        }
    }
}
