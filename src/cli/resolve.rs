//! Finds what the user means by a name, a title or an id.

use anyhow::{Result, bail};
use serde_json::Value;

use super::{
    client::{Client, code, text},
    output::{cell, joined},
    responses::{Link, Typed},
};
use crate::model::{EnvironmentId, ThreadId};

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

impl Client {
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
