//! `t3_thread_list`

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    budget::Budget,
    remote::{Failed, RemoteAnswer, RemoteTool, Transport},
    tool::{Effect, Route, Tool, call_where_named},
};
use crate::{
    grant::Action,
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        access::{Actor, Caller, Permit},
        grants::linked,
        identity::credentials::ThreadCredential,
        links::remote_calls::RemoteCall,
    },
    model::{CreatedBy, EnvironmentId, GrantId, Modes, ProjectId, RunId, RunStatus, Thread, ThreadId, Timestamp},
    service::hosts::agent_status::AgentStatus,
};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 100;

/// List the threads that you can reach, in your own project and in granted ones, most recently updated first.
/// A thread whose host is external works only while its agent is connected: lastSeenAt is its last call. Others start
/// when they get a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ThreadList {
    /// Only this project. By default, every project that you may list.
    pub project_id: Option<ProjectId>,
    /// Only these: idle, queued, starting, running, waiting, completed, failed, cancelled, interrupted.
    #[schemars(with = "Vec<String>")]
    pub statuses: Vec<ThreadStatus>,
    /// Only titles that contain this, in any case.
    #[schemars(length(max = 2000))]
    pub title_contains: Option<String>,
    /// The nextCursor of the page before.
    pub cursor: usize,
    /// 50 by default, at most 100.
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
}

/// A run's status, or `idle`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub(crate) struct ThreadStatus(Option<RunStatus>);

impl TryFrom<String> for ThreadStatus {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("idle") {
            return Ok(Self(None));
        }
        text.parse().map(|status| Self(Some(status))).map_err(|unknown| format!("{unknown}, idle"))
    }
}

impl From<ThreadStatus> for &str {
    fn from(status: ThreadStatus) -> Self {
        status.0.map_or("idle", RunStatus::as_str)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listed {
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_id: Option<EnvironmentId>,
    pub title: String,
    /// Missing from an older environment.
    pub host: Option<String>,
    pub status: String,
    #[serde(flatten)]
    pub modes: Modes,
    #[serde(flatten)]
    pub agent_status: AgentStatus,
    pub created_by: CreatedBy,
    pub creation_source: String,
    pub latest_run_id: Option<RunId>,
    pub item_count: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub last_seen_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listing {
    pub current_thread_id: ThreadId,
    /// The one asked for, else the caller's own.
    pub project_id: ProjectId,
    pub threads: Vec<Listed>,
    pub total: usize,
    pub next_cursor: Option<usize>,
    /// The first grant that the list used. Each thread has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable_environments: Vec<Unreachable>,
}

/// A linked environment whose threads are missing from a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Unreachable {
    pub environment_id: EnvironmentId,
    pub name: String,
    #[serde(flatten)]
    pub why: Refusal,
}

pub(super) fn listed(tx: ReadTx, thread: Thread, grant_id: Option<GrantId>) -> Listed {
    Listed {
        last_seen_at: tx.context.presence.last_seen(&thread.id),
        host: Some(thread.host.as_str().into()),
        status: thread.status_word().into(),
        agent_status: AgentStatus::of(&thread),
        thread_id: thread.id,
        project_id: thread.project,
        environment_id: None,
        title: thread.title,
        modes: thread.modes.as_target(),
        created_by: if thread.started.is_some() { CreatedBy::Agent } else { CreatedBy::User },
        creation_source: if thread.started.is_some() { "mcp" } else { "web" }.into(),
        latest_run_id: thread.latest_run,
        item_count: thread.item_count,
        created_at: thread.created_at,
        updated_at: thread.updated_at,
        grant_id,
    }
}

impl Tool for ThreadList {
    const NAME: &str = "t3_thread_list";
    const TITLE: &str = "List threads";
    const EFFECT: Effect = Effect::ReadOnly;
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

    type Output = Listing;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Listing> {
        service.read(|tx| self.all(tx, &caller, &route)).map(|listing| self.page(listing))
    }

    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::List, None))
    }

    async fn call_remote(&self, links: &impl Transport, remote: &RemoteCall) -> Result<Listing, Failed> {
        let (listing, grant) = links.fetch(remote, self, Duration::ZERO).await?;
        remote.count_allowed(links.service(), grant);
        let first = Self { cursor: 0, ..self.clone() }.page(listing);
        let next = self.cursor.saturating_add(first.threads.len());
        let next_cursor = (next < first.total && !first.threads.is_empty()).then_some(next);
        Ok(Listing { current_thread_id: remote.credential.thread().clone(), next_cursor, ..first })
    }

    async fn route(self, links: &impl Transport, credential: &ThreadCredential, route: Route) -> Result<Listing> {
        if route.environment.is_none() && self.project_id.is_none() {
            Box::pin(list_everywhere(links, credential, &route, &self)).await
        } else {
            call_where_named(self, links, credential, route).await
        }
    }
}

impl ThreadList {
    /// Every thread that fits, in no order.
    pub fn all(&self, tx: ReadTx, caller: &Caller, route: &Route) -> Result<Listing> {
        let actor = Actor::reading(tx, caller, route.grant.as_deref())?;
        let permits = match &self.project_id {
            _ if route.environment.as_ref().is_some_and(|id| *id != tx.context.environment) => {
                return Err(Refusal::no_such_project());
            }
            Some(project) => vec![actor.permit_list(tx, project)?],
            None => actor.permit_list_all(tx)?,
        };
        let part = self.title_contains.as_deref().map(str::to_lowercase);
        let mut threads = Vec::new();
        for permit in &permits {
            for id in tx.db.thread_ids_in(&permit.project) {
                let thread = tx.db.need_thread(&id?)?;
                if !thread.archived
                    && (self.statuses.is_empty() || self.statuses.contains(&ThreadStatus(thread.status())))
                    && part.as_ref().is_none_or(|part| thread.title.to_lowercase().contains(part))
                {
                    threads.push(listed(tx, thread, permit.callers_grant_id()));
                }
            }
        }
        Ok(Listing {
            current_thread_id: actor.address().thread.clone(),
            project_id: self.project_id.as_ref().unwrap_or(&actor.party().project).clone(),
            total: threads.len(),
            threads,
            next_cursor: None,
            grant_id: permits.iter().find_map(Permit::callers_grant_id),
            unreachable_environments: Vec::new(),
        })
    }

    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)
    }

    /// Puts the threads in order, and keeps the page that was asked for.
    pub fn page(&self, mut listing: Listing) -> Listing {
        listing.threads.sort_by(|a, b| b.updated_at.cmp(&a.updated_at).then_with(|| a.thread_id.cmp(&b.thread_id)));
        let mut budget = Budget::new();
        budget.spend(&listing.unreachable_environments);
        let page = listing.threads.into_iter().skip(self.cursor).take(self.page_size());
        let threads: Vec<_> = page.take_while(|thread| budget.spend(thread)).collect();
        let next = self.cursor.saturating_add(threads.len());
        Listing { next_cursor: (next < listing.total && !threads.is_empty()).then_some(next), threads, ..listing }
    }
}

impl RemoteTool for ThreadList {
    const WIRE_NAME: &str = "list";
    type Answer = Listing;
}

impl RemoteAnswer for Listing {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.threads.iter_mut().for_each(|thread| thread.environment_id = Some(there.clone()));
        self.unreachable_environments.clear();
        self.grant_id.clone()
    }
}

/// Pages of one environment's threads that go into a list of all.
const MAX_PAGES: usize = 50;

/// One environment's threads, as many as the page could need.
async fn list_in(links: &impl Transport, remote: &RemoteCall, list: &ThreadList) -> Result<Listing> {
    let fetch = async |cursor| {
        let page = ThreadList { cursor, limit: Some(usize::MAX), ..list.clone() };
        links.fetch(remote, &page, Duration::ZERO).await.map(|(listing, _)| listing).map_err(|failed| failed.refusal)
    };
    let mut all = fetch(0).await?;
    for _ in 1..MAX_PAGES {
        let Some(next) = all.next_cursor.filter(|_| all.threads.len() < list.cursor.saturating_add(list.page_size()))
        else {
            break;
        };
        let mut more = fetch(next).await?;
        all.threads.append(&mut more.threads);
        all.next_cursor = more.next_cursor;
    }
    remote.count_allowed(links.service(), all.grant_id.clone());
    Ok(all)
}

/// The threads here and in every environment that answers.
async fn list_everywhere(
    links: &impl Transport,
    credential: &ThreadCredential,
    route: &Route,
    list: &ThreadList,
) -> Result<Listing> {
    let caller = &Caller::Thread(credential.clone());
    let to = |environment| RemoteCall {
        credential: credential.clone(),
        environment,
        grant: route.grant.clone(),
        action: Action::List,
        target: None,
    };
    let (mut all, remotes) = links.service().read(|tx| {
        let remotes = linked::all_outbound(tx)?.into_iter().map(|link| (link.peer.name, to(link.peer.environment)));
        Ok((list.all(tx, caller, route)?, Vec::from_iter(remotes.filter(|(_, remote)| remote.prepare(tx).is_ok()))))
    })?;
    let answers = join_all(remotes.iter().map(|(_, remote)| list_in(links, remote, list))).await;
    for ((name, remote), answer) in remotes.into_iter().zip(answers) {
        match answer {
            Ok(mut listing) => {
                all.total = all.total.saturating_add(listing.total);
                all.grant_id = all.grant_id.or(listing.grant_id);
                all.threads.append(&mut listing.threads);
            }
            Err(ended) if matches!(ended.code, Code::GrantRevoked | Code::GrantExpired) => {}
            Err(why) => {
                all.unreachable_environments.push(Unreachable { environment_id: remote.environment, name, why })
            }
        }
    }
    Ok(list.page(all))
}
