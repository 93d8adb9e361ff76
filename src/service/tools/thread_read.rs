//! `t3_thread_read`

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    budget::Budget,
    extras,
    remote::{Failed, RemoteAnswer, RemoteTool, Transport},
    thread_list::{self, Listed},
    tool::{Effect, Route, Tool},
};
use crate::{
    grant::Action,
    kernel::{
        ReadTx, Refusal, Result, Service,
        access::{Actor, Caller, Permit, ReadThread},
        context::exports::Export,
        links::remote_calls::RemoteCall,
        mailbox::{
            files::{self, ExtrasView},
            timeline::{self, Cut, ItemView},
        },
    },
    model::{
        EnvironmentId, Extras, GrantId, HeldReason, Item, ItemType, Run, RunId, RunStatus, Thread, ThreadId, Timestamp,
        string_enum,
    },
    service::{
        files::{Staged, delete_if_unused, give},
        hosts::workspaces,
    },
};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 100;
const DEFAULT_RUNS: usize = 10;
const MAX_RUNS: usize = 50;
const DEFAULT_ITEM_CHARS: usize = 20_000;
/// How much longer another environment may take to answer with a diff or a bundle.
const GIT_TIME: Duration = Duration::from_secs(25);

/// Read a thread's timeline, oldest first, and its recent runs. While hasMore is true, pass nextPosition as
/// afterPosition. For the rest of an item with textTruncated, pass its itemId and textOffset.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadRead {
    /// The thread's id from t3_thread_list, not its title.
    pub thread_id: ThreadId,
    /// messages (the default), or activity for tool calls too. Of a worker's workspace: diff gives its changes, in pages
    /// by textOffset, and bundle its commits as a file for git fetch.
    pub view: Option<ReadView>,
    /// Only items after this position. Positions start at 0.
    #[serde(default, deserialize_with = "negative_as_absent")]
    #[schemars(with = "Option<i64>")]
    pub after_position: Option<u64>,
    /// Items: 50 by default, at most 100.
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
    /// Recent runs: 10 by default, at most 50.
    #[schemars(range(min = 1))]
    pub run_limit: Option<usize>,
    /// 20000 by default.
    #[schemars(range(min = 1))]
    pub max_chars_per_item: Option<usize>,
    /// Only this item.
    pub item_id: Option<String>,
    /// The nextTextOffset of a text that was cut, to get the rest.
    #[serde(default)]
    pub text_offset: usize,
}

string_enum! {
    pub(crate) enum ReadView {
        Messages = "messages",
        /// With tool calls.
        Activity = "activity",
        Diff = "diff",
        Bundle = "bundle",
    }
}

/// Positions start at 0, so -1 is "from the start".
fn negative_as_absent<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    Ok(i64::deserialize(from)?.try_into().ok())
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
    #[serde(flatten)]
    pub diff: Option<DiffPage>,
    /// The bundle.
    #[serde(flatten)]
    pub extras: ExtrasView,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DiffPage {
    pub diff: String,
    #[serde(flatten)]
    pub cut: Cut,
}

/// What git wrote out for a view.
enum Exported {
    Diff(Arc<str>),
    Bundle(Extras),
}

impl From<Run> for RunSummary {
    fn from(run: Run) -> Self {
        Self {
            ordinal: run.ordinal,
            status: run.status(),
            held_reason: run.held(),
            requested_at: run.requested_at,
            started_at: run.started_at(),
            completed_at: run.completed_at(),
            run_id: run.id,
        }
    }
}

impl Tool for ThreadRead {
    const NAME: &str = "t3_thread_read";
    const TITLE: &str = "Read a thread";
    const EFFECT: Effect = Effect::ReadOnly;
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

    type Output = Reading;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Reading> {
        let exported = match self.view {
            Some(view @ (ReadView::Diff | ReadView::Bundle)) => {
                Some(Box::pin(self.export(view, service, &caller, &route)).await?)
            }
            _ => None,
        };
        // git takes time, so the right to read is checked after it as well as before.
        service.read(|tx| {
            let actor = Actor::reading(tx, &caller, route.grant.as_deref())?.counted(exported.is_none());
            let permit = actor.permit_read(tx, &route.to(service, &self.thread_id))?;
            let thread = &permit.thread;
            let runs = tx.db.runs(&thread.id).rev().take(self.run_limit.unwrap_or(DEFAULT_RUNS).min(MAX_RUNS));
            let recent_runs: Vec<RunSummary> = runs.map(|run| run.map(Into::into)).collect::<Result<_, _>>()?;
            let mut budget = Budget::new();
            budget.spend(&recent_runs);
            let (mut items, mut has_more, mut diff, mut extras) = Default::default();
            match &exported {
                None => (items, has_more) = self.items(tx, &permit, actor.shares_project_with(thread), &mut budget)?,
                Some(Exported::Diff(whole)) => {
                    let (text, cut) = budget.excerpt(whole, self.text_offset, usize::MAX);
                    (has_more, diff) = (cut.text_truncated, Some(DiffPage { diff: text, cut }));
                }
                Some(Exported::Bundle(bundle)) => extras = give(service, &actor, bundle)?,
            }
            Ok(Reading {
                thread: ThreadDetail {
                    active_run_id: thread.active_run.clone(),
                    run_count: thread.run_count,
                    pending_request_count: usize::from(thread.run_status == Some(RunStatus::Waiting)),
                    archived: thread.archived,
                    listed: thread_list::listed(tx, thread.clone(), None),
                },
                next_position: items.last().map(|item| item.position),
                recent_runs,
                items,
                has_more,
                diff,
                extras,
                grant_id: permit.callers_grant_id(),
            })
        })
    }

    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::Read, Some(self.thread_id.clone())))
    }

    async fn call_remote(&self, links: &impl Transport, remote: &RemoteCall) -> Result<Reading, Failed> {
        let runs_git = matches!(self.view, Some(ReadView::Diff | ReadView::Bundle));
        let (mut reading, grant) = links.fetch(remote, self, if runs_git { GIT_TIME } else { Duration::ZERO }).await?;
        extras::fetch(links, remote, &mut reading.extras).await?;
        remote.count_allowed(links.service(), grant);
        Ok(reading)
    }
}

impl ThreadRead {
    pub fn of_view(thread_id: ThreadId, view: ReadView, text_offset: usize) -> Self {
        let (after_position, limit, run_limit, max_chars_per_item, item_id) = Default::default();
        Self { thread_id, view: Some(view), after_position, limit, run_limit, max_chars_per_item, item_id, text_offset }
    }

    async fn export(&self, view: ReadView, service: &Arc<Service>, caller: &Caller, route: &Route) -> Result<Exported> {
        let (address, grant) = (route.to(service, &self.thread_id), route.grant.clone());
        let thread: Thread = service
            .read(|tx| Ok(Actor::reading(tx, caller, grant.as_deref())?.permit_read(tx, &address)?.thread.clone()))?;
        if view == ReadView::Diff {
            let diff = match service.exports.diffs.get(&thread.id).filter(|_| self.text_offset > 0) {
                Some(begun) => begun,
                None => workspaces::diff(service, &thread).await?,
            };
            service.exports.diffs.insert(thread.id, Arc::clone(&diff));
            return Ok(Exported::Diff(diff));
        }
        let (caller, content) = (caller.clone(), workspaces::export(service, &thread, Export::Bundle).await?);
        let kept = Staged::of(service, format!("{}.bundle", thread.id), content).await?.write(move |tx, bundle| {
            let actor = Actor::writing(tx, &caller, grant.as_deref())?.counted(false);
            let permit = actor.permit_read(tx.read(), &address)?;
            Ok((files::keep_bundle(tx, &permit, actor.address(), bundle)?, Extras::of_files(bundle)))
        });
        let (replaced, bundle) = kept.await?;
        replaced.iter().for_each(|old| delete_if_unused(service, old));
        Ok(Exported::Bundle(bundle))
    }

    /// One page, and whether there is another.
    fn items(
        &self,
        tx: ReadTx,
        permit: &Permit<ReadThread>,
        own_project: bool,
        budget: &mut Budget,
    ) -> Result<(Vec<ItemView>, bool)> {
        let (thread, most) = (&permit.thread.id, self.max_chars_per_item.unwrap_or(DEFAULT_ITEM_CHARS));
        let is_visible = |item: &Item| own_project || item.kind != ItemType::InterruptReason;
        let mut fit = |item, offset| -> Result<Option<ItemView>> {
            let mut item = timeline::describe(tx, thread, item)?;
            let text = std::mem::take(&mut item.text);
            Ok(budget.spend(&item).then(|| {
                (item.text, item.cut) = budget.excerpt(&text, offset, most);
                item
            }))
        };
        if let Some(id) = &self.item_id {
            let item = timeline::position_of(id).map(|at| tx.db.item(&(thread.clone(), at))).transpose()?.flatten();
            let missing = || Refusal::invalid("itemId names no item of that thread. Read it without itemId first.");
            return Ok((
                fit(item.filter(is_visible).ok_or_else(missing)?, self.text_offset)?.into_iter().collect(),
                false,
            ));
        }

        let (limit, mut items) = (self.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT), Vec::new());
        for item in timeline::after(tx, thread, self.after_position) {
            let item = item?;
            if !is_visible(&item) || (item.kind == ItemType::ToolCall && self.view != Some(ReadView::Activity)) {
                continue;
            }
            let offset = if items.is_empty() { self.text_offset } else { 0 };
            let fitted = if items.len() < limit { fit(item, offset)? } else { None };
            // An item that the size of the result would cut short goes on the next page, where it has all the room.
            match fitted.filter(|item| items.is_empty() || item.cut.next_text_offset.is_none_or(|end| end >= most)) {
                Some(item) => items.push(item),
                None => return Ok((items, true)),
            }
        }
        Ok((items, false))
    }
}

impl RemoteTool for ThreadRead {
    const WIRE_NAME: &str = "read";
    type Answer = Reading;
}

impl RemoteAnswer for Reading {
    fn mark(&mut self, here: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.thread.listed.environment_id = Some(there.clone());
        for file in self.items.iter_mut().flat_map(|item| &mut item.extras.files) {
            (file.path, file.id) = (None, None);
        }
        for from in
            self.items.iter_mut().map(|item| &mut item.provenance).filter(|from| from.sender_thread_id.is_some())
        {
            from.sender_environment_id =
                from.sender_environment_id.take().or_else(|| Some(there.clone())).filter(|id| id != here);
        }
        self.grant_id.clone()
    }
}
