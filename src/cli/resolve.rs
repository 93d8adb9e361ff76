//! Finds what the user means by a name, a title or an id.

use anyhow::{Result, bail};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    client::{Client, code},
    output::{cell, expiry_cell, local_time},
};
use crate::{
    http::api::{grants, threads},
    kernel::{
        grants::{GrantState, GrantView},
        identity::verifiers::Verifier,
        links::view::LinkView,
    },
    model::{Direction, EnvironmentId, GrantId, Project, ProjectId, RemoteProject, ThreadId, text},
    review::is_uuid,
    service::admin::threads::ThreadView,
};

/// What the user can name on the command line.
pub(super) trait Named {
    /// As its command is called.
    const KIND: &str;

    fn id(&self) -> &str;
    /// What it is called beside its id.
    fn name(&self) -> &str;
    /// What tells it from another of the same name.
    fn detail(&self) -> Option<String> {
        None
    }

    fn is_called(&self, typed: &str) -> bool {
        let short = is_uuid(self.id()).then(|| short_id(self.id()));
        [self.id(), self.name()].into_iter().chain(short).any(|known| text::fold(known) == text::fold(typed))
    }
}

const SHORT_ID_CHARS: usize = 8;

/// The start of an id, which is shown beside a name. That of a UUID can be typed in its place.
pub(super) fn short_id(id: &str) -> &str {
    text::clip(id, SHORT_ID_CHARS)
}

/// Asks for the threads that `name` may mean. The server finds none by a short id.
fn threads_filter(project_id: Option<ProjectId>, name: &str) -> threads::Filter {
    let may_be_short_id = name.trim().len() == SHORT_ID_CHARS && name.trim().chars().all(|it| it.is_ascii_hexdigit());
    threads::Filter { project_id, name: (!may_be_short_id).then(|| name.into()), ..Default::default() }
}

impl Named for Project {
    const KIND: &str = "project";

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn detail(&self) -> Option<String> {
        self.path.as_ref().map(cell)
    }
}

impl Named for RemoteProject {
    const KIND: &str = "project";

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Named for ThreadView {
    const KIND: &str = "thread";

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn name(&self) -> &str {
        &self.title
    }

    fn detail(&self) -> Option<String> {
        Some(cell(&self.project_id))
    }
}

impl Named for GrantView {
    const KIND: &str = "grant";

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn name(&self) -> &str {
        self.id.as_str()
    }

    fn detail(&self) -> Option<String> {
        let terms = &self.terms;
        Some(format!(
            "{} in {}; up to {}; made {}; expires {}",
            cell(&terms.operations),
            cell(&terms.target_project_ids),
            terms.max_runtime_mode,
            local_time(self.created_at),
            expiry_cell(terms.expires_at)
        ))
    }
}

impl Named for LinkView {
    const KIND: &str = "link";

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn detail(&self) -> Option<String> {
        Some(cell(&self.direction))
    }
}

impl Named for Verifier {
    const KIND: &str = "verifier";

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// The one candidate for `name`, or an error that says how to choose.
pub(super) fn only<T: Named>(name: &str, mut found: Vec<T>) -> Result<T> {
    let kind = T::KIND;
    let with_detail = |it: &T| it.detail().map_or_else(|| it.id().into(), |detail| format!("{} ({detail})", it.id()));
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => bail!("there is no {kind} {name:?}; `hallpass {kind} list` shows them"),
        count => {
            let ids = Vec::from_iter(found.iter().take(20).map(with_detail));
            bail!("{name:?} fits {count} {kind}s; give one of their ids: {}", ids.join(", "))
        }
    }
}

/// Keeps only the candidates that are `better`, if there are any.
fn prefer<T>(found: &mut Vec<T>, better: impl Fn(&T) -> bool) {
    if found.iter().any(&better) {
        found.retain(better);
    }
}

/// Those of `all` that have this id, else those that have this name.
pub(super) fn called<T: Named>(name: &str, mut all: Vec<T>) -> Vec<T> {
    all.retain(|it| it.is_called(name));
    prefer(&mut all, |it| it.id().eq_ignore_ascii_case(name.trim()));
    all
}

pub(super) fn is_active(link: &LinkView) -> bool {
    link.state == GrantState::Active
}

pub(super) fn is_outbound(link: &LinkView) -> bool {
    link.direction == Direction::Outbound
}

impl Client {
    /// The item of `list` whose id is exactly `name`, if there is one.
    pub async fn by_id<T: DeserializeOwned>(&self, list: &str, name: &str) -> Result<Option<T>> {
        // All ids have the syntax of a thread's, which is safe in a URL path.
        let Ok(id) = name.parse::<ThreadId>() else { return Ok(None) };
        match self.get_as(&format!("{list}/{id}")).await {
            Ok(found) => Ok(Some(found)),
            Err(error) if code(&error).is_some_and(|code| code.as_str().ends_with("not_found")) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The items of `list` that `name` may mean: the one with that id, else all with that id or name in any case.
    /// `filter` spares the server from listing the others.
    async fn named<T: Named + DeserializeOwned>(
        &self,
        list: &str,
        filter: &impl Serialize,
        name: &str,
    ) -> Result<Vec<T>> {
        if let Some(found) = self.by_id(list, name).await? {
            return Ok(vec![found]);
        }
        let mut all: Vec<T> = self.list_where(list, filter).await?;
        all.retain(|it| it.is_called(name));
        Ok(all)
    }

    async fn projects_named(&self, name: &str) -> Result<Vec<Project>> {
        self.named("/projects", &(), name).await
    }

    async fn threads_named(&self, name: &str) -> Result<Vec<ThreadView>> {
        self.named("/threads", &threads_filter(None, name), name).await
    }

    /// Whether a thread here has this id or title.
    pub async fn has_thread(&self, name: &str) -> Result<bool> {
        Ok(!self.threads_named(name).await?.is_empty())
    }

    pub async fn threads(&self, project_id: Option<ProjectId>) -> Result<Vec<ThreadView>> {
        self.list_where("/threads", &threads::Filter { project_id, ..Default::default() }).await
    }

    pub async fn grants(
        &self,
        source_thread_id: Option<ThreadId>,
        state: Option<GrantState>,
    ) -> Result<Vec<GrantView>> {
        self.list_where("/grants", &grants::Filter { source_thread_id, state, limit: None, cursor: None }).await
    }

    /// The thread's grants that have expired, and have no successor.
    pub async fn renewable_grants(&self, thread: &ThreadId) -> Result<Vec<GrantView>> {
        let mut expired = self.grants(Some(thread.clone()), Some(GrantState::Expired)).await?;
        expired.retain(|it| it.renewed_as_grant_id.is_none());
        Ok(expired)
    }

    /// The id of the project with this id or name.
    pub async fn project(&self, name: &str) -> Result<ProjectId> {
        let found = self.projects_named(name).await?;
        let first = name.split('/').next().unwrap_or(name);
        if found.is_empty() && self.link(first, |_| true).await.is_ok() {
            bail!(
                "{first} is a link. A grant names its projects as {first}/PROJECT; run other commands about them on that machine"
            );
        }
        Ok(only(name, found)?.id)
    }

    /// The link with this id, name or environment, among those that `fits`. A live one comes before one that has ended.
    pub async fn link(&self, name: &str, fits: impl Fn(&LinkView) -> bool) -> Result<LinkView> {
        let mut found: Vec<LinkView> = self.list("/links").await?;
        found.retain(|link| {
            fits(link) && (link.is_called(name) || link.environment_id.as_str().eq_ignore_ascii_case(name.trim()))
        });
        prefer(&mut found, is_active);
        only(name, found)
    }

    /// The environment and the id of a project here, or of `LINK/PROJECT`.
    pub async fn project_anywhere(&self, name: &str) -> Result<(EnvironmentId, ProjectId)> {
        let (link, project) = match name.split_once('/') {
            Some(parts) if self.projects_named(name).await?.is_empty() => parts,
            _ => return Ok((self.info.environment_id.clone(), self.project(name).await?)),
        };
        let link = self.link(link, is_outbound).await?;
        let found = called(project, link.projects);
        if found.is_empty() {
            bail!("the link {} has no project {project:?}; it has {}", link.name, cell(&link.terms.target_project_ids));
        }
        Ok((link.environment_id, only(project, found)?.id))
    }

    /// The id of the thread with this id or title. `project/title` tells threads of one title apart, and one that
    /// is not archived comes before one that is.
    pub async fn thread(&self, name: &str) -> Result<ThreadId> {
        let mut found = self.threads_named(name).await?;
        if let (true, Some((project, title))) = (found.is_empty(), name.split_once('/')) {
            let filter = threads_filter(Some(self.project(project).await?), title);
            found = self.list_where("/threads", &filter).await?;
            found.retain(|it| it.is_called(title));
        }
        prefer(&mut found, |it| !it.archived);
        Ok(only(name, found)?.id)
    }

    /// The id of the grant with this id, or of the one live grant of the thread with this name.
    pub async fn grant(&self, name: &str) -> Result<GrantId> {
        if let Some(found) = self.by_id::<GrantView>("/grants", &name.to_lowercase()).await? {
            return Ok(found.id);
        }
        let mut live = Vec::new();
        if name.contains('/') || self.has_thread(name).await? {
            let thread = self.thread(name).await?;
            live = self.grants(Some(thread.clone()), Some(GrantState::Active)).await?;
            if live.is_empty() {
                // Revoking an expired grant drops its withheld results, so the user must name it.
                let next = match self.renewable_grants(&thread).await?.as_slice() {
                    [expired] => format!("for the one that has expired, give its id, {}", expired.id),
                    _ => "`hallpass grant list --all` shows those that ended".into(),
                };
                bail!("the thread {thread} has no live grant; {next}");
            }
        }
        Ok(only(name, live)?.id)
    }
}
