//! What one thread sees of others: lists and timelines.

use serde::{Deserialize, Serialize};

use super::{
    Code, ReadTx, Refusal, Result, Service,
    access::{Actor, Caller, Permit},
    calls::{self, ReadView, Route},
    timeline::{self, Budget, ItemView},
};
use crate::{
    grant::{Action, Denial, Target},
    model::{
        CreatedBy, EnvironmentId, GrantId, HeldReason, ItemType, Modes, ProjectId, Run, RunId, RunStatus, Thread,
        ThreadId, Timestamp,
    },
    store::tables::{ITEMS, PROJECTS, RUNS, THREADS, THREADS_BY_PROJECT},
};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 100;
const DEFAULT_RUNS: usize = 10;
const MAX_RUNS: usize = 50;
const DEFAULT_ITEM_CHARS: usize = 20_000;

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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadDetail {
    #[serde(flatten)]
    pub listed: Listed,
    pub active_run_id: Option<RunId>,
    pub run_count: u64,
    pub pending_request_count: usize,
    pub archived: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunSummary {
    pub run_id: RunId,
    pub ordinal: u64,
    pub status: RunStatus,
    pub held_reason: Option<HeldReason>,
    pub requested_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reading {
    pub thread: ThreadDetail,
    pub recent_runs: Vec<RunSummary>,
    pub items: Vec<ItemView>,
    pub next_position: Option<u64>,
    pub has_more: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
}

fn listed(tx: ReadTx, thread: Thread, grant_id: Option<GrantId>) -> Listed {
    Listed {
        last_seen_at: tx.service.presence.last_seen(&thread.id),
        status: thread.status_word().into(),
        thread_id: thread.id,
        project_id: thread.project,
        environment_id: None,
        title: thread.title,
        modes: thread.modes,
        created_by: CreatedBy::User,
        creation_source: "web".into(),
        latest_run_id: thread.latest_run,
        item_count: thread.item_count,
        created_at: thread.created_at,
        updated_at: thread.updated_at,
        grant_id,
    }
}

impl From<Run> for RunSummary {
    fn from(run: Run) -> Self {
        let Run { id: run_id, ordinal, status, held: held_reason, requested_at, started_at, completed_at, .. } = run;
        Self { run_id, ordinal, status, held_reason, requested_at, started_at, completed_at }
    }
}

/// Every project that the caller may list. A named grant that has ended, or is not the caller's, refuses the list.
fn listable(tx: ReadTx, actor: &Actor, grant: Option<&str>) -> Result<Vec<Permit<ProjectId>>> {
    if grant.is_some() {
        let question = actor.question(Action::List, Target::Nothing, grant);
        if question.decide(tx).is_err_and(|refused| refused.denial != Denial::OutOfReach) {
            question.decide_and_count(tx, None)?;
        }
    }
    let mut permits = Vec::new();
    for project in actor.projects_in_sight(tx)? {
        // Asked first without counting, since leaving a project out of a list is no refusal.
        match actor.question(Action::List, Target::Project(project.clone()), grant).decide(tx) {
            Ok(_) if tx.db.has(&PROJECTS, &project)? => permits.push(actor.permit_list(tx, &project, grant)?),
            Err(fault) if matches!(fault.denial, Denial::Unavailable(_)) => return Err(fault.into()),
            // Another environment has nothing else to list, so it is told why.
            Err(paused) if paused.denial == Denial::Paused && actor.thread().is_none() => return Err(paused.into()),
            _ => {}
        }
    }
    Ok(permits)
}

impl calls::List {
    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)
    }

    /// Puts the threads in order, and keeps the page that was asked for.
    pub fn page(&self, mut listing: Listing) -> Listing {
        listing.threads.sort_by(|a, b| b.updated_at.cmp(&a.updated_at).then_with(|| a.thread_id.cmp(&b.thread_id)));
        let (limit, mut budget) = (self.page_size(), Budget::new());
        budget.spend(&listing.unreachable_environments);
        let page = listing.threads.into_iter().skip(self.cursor).take(limit);
        let threads: Vec<_> = page.take_while(|thread| budget.spend(thread)).collect();
        let next = self.cursor.saturating_add(threads.len());
        Listing { next_cursor: (next < listing.total && !threads.is_empty()).then_some(next), threads, ..listing }
    }
}

fn page_of_items(
    tx: ReadTx,
    permit: &Permit<Thread>,
    call: &calls::Read,
    budget: &mut Budget,
) -> Result<(Vec<ItemView>, bool)> {
    let thread = &permit.target().id;
    let most = call.max_chars_per_item.unwrap_or(DEFAULT_ITEM_CHARS);
    let fit = |item, offset, budget: &mut Budget| -> Result<Option<ItemView>> {
        let mut item = timeline::describe(tx, thread, item)?;
        let text = std::mem::take(&mut item.text);
        Ok(budget.spend(&item).then(|| {
            (item.text, item.cut) = budget.excerpt(&text, offset, most);
            item
        }))
    };
    if let Some(id) = &call.item_id {
        let item = timeline::position_of(id).map(|at| tx.db.get(&ITEMS, &(thread.clone(), at))).transpose()?.flatten();
        let item = item.ok_or_else(|| {
            Refusal::new(Code::InvalidRequest, "itemId names no item of that thread. Read it without itemId first.")
        })?;
        return Ok((fit(item, call.text_offset, budget)?.into_iter().collect(), false));
    }

    let limit = call.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    let mut items = Vec::new();
    for item in timeline::after(tx, thread, call.after_position) {
        let item = item?;
        if item.kind == ItemType::ToolCall && call.view != Some(ReadView::Activity) {
            continue;
        }
        let offset = if items.is_empty() { call.text_offset } else { 0 };
        let fitted = if items.len() < limit { fit(item, offset, budget)? } else { None };
        // An item that the size of the result would cut short goes on the next page, where it has all the room.
        match fitted.filter(|item| items.is_empty() || item.cut.next_text_offset.is_none_or(|end| end >= most)) {
            Some(item) => items.push(item),
            None => return Ok((items, true)),
        }
    }
    Ok((items, false))
}

impl Service {
    /// Every thread that fits the call, in no order.
    pub fn list_all_for(&self, caller: &Caller, route: &Route, call: &calls::List) -> Result<Listing> {
        self.read(|tx| {
            let (actor, grant) = (Actor::of(tx, caller)?, route.grant.as_deref());
            let permits = match &call.project_id {
                _ if route.environment.as_ref().is_some_and(|id| *id != self.environment) => {
                    return Err(Refusal::no_such_project());
                }
                Some(project) => vec![actor.permit_list(tx, project, grant)?],
                None => listable(tx, &actor, grant)?,
            };
            let part = call.title_contains.as_deref().map(str::to_lowercase);
            let mut threads = Vec::new();
            for permit in &permits {
                for id in tx.db.scan(&THREADS_BY_PROJECT, permit.target()) {
                    let thread = tx.db.need(&THREADS, &id?)?;
                    if !thread.archived
                        && (call.statuses.is_empty()
                            || call.statuses.iter().any(|status| status == thread.status_word()))
                        && part.as_ref().is_none_or(|part| thread.title.to_lowercase().contains(part))
                    {
                        threads.push(listed(tx, thread, permit.callers_grant_id()));
                    }
                }
            }
            Ok(Listing {
                current_thread_id: actor.address().thread.clone(),
                project_id: call.project_id.as_ref().unwrap_or(&actor.party().project).clone(),
                total: threads.len(),
                threads,
                next_cursor: None,
                grant_id: permits.iter().find_map(Permit::callers_grant_id),
                unreachable_environments: Vec::new(),
            })
        })
    }

    pub(super) fn list_for(&self, caller: &Caller, route: &Route, call: &calls::List) -> Result<Listing> {
        self.list_all_for(caller, route, call).map(|listing| call.page(listing))
    }

    pub(super) fn read_for(&self, caller: &Caller, route: &Route, call: &calls::Read) -> Result<Reading> {
        self.read(|tx| {
            let address = route.to(self, &call.thread_id);
            let permit = Actor::of(tx, caller)?.permit_here(tx, Action::Read, &address, route.grant.as_deref())?;
            let thread = permit.target();
            let runs = tx.db.scan(&RUNS, &thread.id).rev().take(call.run_limit.unwrap_or(DEFAULT_RUNS).min(MAX_RUNS));
            let recent_runs: Vec<RunSummary> = runs.map(|run| run.map(Into::into)).collect::<Result<_, _>>()?;
            let mut budget = Budget::new();
            budget.spend(&recent_runs);
            let (items, has_more) = page_of_items(tx, &permit, call, &mut budget)?;
            let detail = ThreadDetail {
                active_run_id: thread.active_run.clone(),
                run_count: thread.run_count,
                pending_request_count: usize::from(thread.run_status == Some(RunStatus::Waiting)),
                archived: thread.archived,
                listed: listed(tx, thread.clone(), None),
            };
            let next_position = items.last().map(|item| item.position);
            Ok(Reading {
                thread: detail,
                recent_runs,
                items,
                next_position,
                has_more,
                grant_id: permit.callers_grant_id(),
            })
        })
    }
}
