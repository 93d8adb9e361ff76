//! `t3_thread_list`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    budget::Budget,
    tool::{Effect, Route, Tool},
};
use crate::{
    model::{CreatedBy, EnvironmentId, GrantId, Modes, ProjectId, RunId, RunStatus, Thread, ThreadId, Timestamp},
    service::{
        ReadTx, Refusal, Result, Service,
        access::{Actor, Caller, Permit},
        hosts::agent_status::AgentStatus,
    },
    store::tables::{THREADS, THREADS_BY_PROJECT},
};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 100;

/// List the threads that you can reach, in your own project and in granted ones, most recently updated first.
/// lastSeenAt is a thread's last activity; null means that its agent has not connected.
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
    const LINK_NAME: Option<&str> = Some("list");

    type Output = Listing;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Listing> {
        service.read(|tx| self.all(tx, &caller, &route)).map(|listing| self.page(listing))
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
            for id in tx.db.scan(&THREADS_BY_PROJECT, &permit.project) {
                let thread = tx.db.need(&THREADS, &id?)?;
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
