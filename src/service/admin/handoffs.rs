//! Every hand-off, as the user sees it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Refusal, Result, Service,
        context::page::{Page, Paging},
        grants::{self, GrantState, tasks},
        mailbox::{
            activity::{self, Activity},
            files::{ExtrasView, FileView},
            handoffs::{self, Handoff, RemoteHandoff},
            questions::{self, OpenQuestion},
            timeline,
        },
        store::tables,
    },
    model::{
        Address, Direction, EnvironmentId, GrantId, HeldReason, ProjectId, RunId, RunStatus, ThreadId, Timestamp,
        Usage, text,
    },
    service::requests::approvals::{self, Approval},
};

/// How much of a task or a result a row holds. The timeline has all of it.
pub(crate) const EXCERPT_CHARS: usize = 2000;

#[derive(Clone, Debug, Default)]
pub(crate) struct HandoffFilter {
    /// The sender's, or the worker's.
    pub thread: Option<ThreadId>,
    pub project: Option<ProjectId>,
    pub grant: Option<GrantId>,
    pub status: Option<RunStatus>,
    /// Requested at this moment or later.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Handoff)]
pub(crate) struct HandoffView {
    pub run_id: RunId,
    pub sender_thread_id: ThreadId,
    pub sender_project_id: Option<ProjectId>,
    /// Each environment is given only if it is not this one.
    pub sender_environment_id: Option<EnvironmentId>,
    pub thread_id: ThreadId,
    pub project_id: Option<ProjectId>,
    pub environment_id: Option<EnvironmentId>,
    /// Of the thread in which it runs.
    pub title: Option<String>,
    pub grant_id: Option<GrantId>,
    pub grant_state: Option<GrantState>,
    /// Of that grant, or of its newest renewal.
    pub tasks_used: Option<u64>,
    pub max_tasks: Option<u64>,
    pub correlation_id: String,
    /// For a run in another environment: as of the last contact.
    pub status: RunStatus,
    pub held_reason: Option<HeldReason>,
    pub branch: Option<String>,
    /// The first 2,000 characters of each. Of a run in another environment, only a result that was sent back is here.
    pub task: Option<String>,
    pub result: Option<String>,
    /// The files that went with the task. `files` are those of the result.
    pub task_files: Vec<FileView>,
    #[serde(flatten)]
    pub extras: ExtrasView,
    /// The agent's word.
    pub usage: Option<Usage>,
    pub question: Option<OpenQuestion>,
    pub activity: Option<Activity>,
    /// What it waits to be allowed to do, and how many approvals it has asked for in all.
    pub approvals: Vec<Approval>,
    pub approval_count: u32,
    pub requested_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
}

fn excerpt(tx: ReadTx, thread: &ThreadId, text: Option<u64>) -> Result<Option<String>> {
    let whole = text.map(|text| timeline::text(tx, thread, text)).transpose()?;
    Ok(whole.map(|whole| text::clip(&whole, EXCERPT_CHARS).into()))
}

/// None if the thread in which it ran was deleted, or if the sender only steered it.
fn describe_local(tx: ReadTx, handoff: &Handoff) -> Result<Option<HandoffView>> {
    let run = tables::run(tx.db, &handoff.thread, &handoff.run)?
        .filter(|run| run.message.requester() == Some(&handoff.sender));
    let Some((thread, run)) = tx.db.thread(&handoff.thread)?.zip(run) else { return Ok(None) };
    let waits = (run.status() == RunStatus::Waiting).then(|| approvals::of_thread(tx, &thread.id)).transpose()?;
    Ok(Some(HandoffView {
        sender_thread_id: handoff.sender.thread.clone(),
        sender_project_id: run.message.sender().map(|sender| sender.project.clone()),
        sender_environment_id: Some(handoff.sender.environment.clone())
            .filter(|_| !tx.context.is_local(&handoff.sender)),
        environment_id: None,
        grant_state: None,
        tasks_used: None,
        max_tasks: None,
        status: run.status(),
        held_reason: run.held().or((run.is_result_held() && run.status().has_ended()).then_some(HeldReason::Steered)),
        branch: thread.branch().map(Into::into),
        task: excerpt(tx, &thread.id, Some(run.message.text))?,
        result: excerpt(tx, &thread.id, run.result())?,
        task_files: run.message.extras.files.iter().map(Into::into).collect(),
        extras: (&run.extras).into(),
        usage: run.usage.clone(),
        question: None,
        activity: Some(activity::of(tx, &thread.id, &run)?),
        approvals: waits.flatten().into_iter().collect(),
        approval_count: run.pauses,
        requested_at: run.requested_at,
        started_at: run.started_at(),
        completed_at: run.completed_at(),
        grant_id: run.message.grant().cloned(),
        run_id: run.id,
        correlation_id: run.message.correlation_id,
        thread_id: thread.id,
        project_id: Some(thread.project),
        title: Some(thread.title),
    }))
}

/// None if its sender was deleted.
fn describe_remote(tx: ReadTx, handoff: &Handoff, remote: &RemoteHandoff) -> Result<Option<HandoffView>> {
    let Some(sender) = tx.db.thread(&handoff.sender.thread)? else { return Ok(None) };
    let contacts = tx.context.contacts.lock();
    let contact =
        contacts.get(&(remote.environment.clone(), Direction::Outbound)).filter(|_| !remote.status.has_ended());
    let open = contact.and_then(|contact| contact.hand_offs.iter().find(|it| it.run_id == handoff.run)).cloned();
    drop(contacts);
    let result = remote.result_run.as_ref().map(|id| tables::run(tx.db, &sender.id, id)).transpose()?.flatten();
    Ok(Some(HandoffView {
        run_id: handoff.run.clone(),
        sender_project_id: Some(sender.project),
        sender_environment_id: None,
        thread_id: handoff.thread.clone(),
        project_id: handoff.project.clone().or_else(|| Some(open.as_ref()?.project_id.clone())),
        environment_id: Some(remote.environment.clone()),
        grant_id: remote.grant.clone(),
        grant_state: None,
        tasks_used: None,
        max_tasks: None,
        correlation_id: remote.correlation_id.clone(),
        status: open.as_ref().map_or(remote.status, |open| open.status),
        held_reason: open.as_ref().and_then(|open| open.held_reason),
        title: open.map(|open| open.title),
        branch: remote.branch.clone(),
        task: None,
        result: excerpt(tx, &sender.id, result.as_ref().map(|run| run.message.text))?,
        task_files: Vec::new(),
        extras: result.map(|run| (&run.message.extras).into()).unwrap_or_default(),
        usage: None,
        question: None,
        activity: None,
        approvals: Vec::new(),
        approval_count: 0,
        requested_at: remote.requested_at,
        started_at: None,
        completed_at: remote.completed_at,
        sender_thread_id: sender.id,
    }))
}

fn describe(tx: ReadTx, handoff: &Handoff) -> Result<Option<HandoffView>> {
    let view = match &handoff.remote {
        Some(remote) => describe_remote(tx, handoff, remote)?,
        None => describe_local(tx, handoff)?,
    };
    let Some(mut view) = view else { return Ok(None) };
    if let Some(grant) = &view.grant_id {
        let grant = grants::newest_renewal(tx, tx.db.need_grant(grant)?)?;
        view.grant_state = Some(grants::state(tx, &grant)?);
        (view.tasks_used, view.max_tasks) = (Some(tasks::used(tx, &grant.id)?), tasks::budget(tx, &grant.id)?);
    }
    if tx.context.is_local(&handoff.sender) {
        let asker = Address::new(
            view.environment_id.clone().unwrap_or_else(|| tx.context.environment.clone()),
            handoff.thread.clone(),
        );
        view.question = questions::asked_in(tx, &handoff.sender.thread, &asker, &handoff.run)?;
    }
    Ok(Some(view))
}

impl HandoffFilter {
    fn fits(&self, tx: ReadTx, view: &HandoffView) -> Result<bool> {
        let newest = |id: &GrantId| {
            Ok::<_, Refusal>(tx.db.grant(id)?.map(|it| grants::newest_renewal(tx, it)).transpose()?.map(|it| it.id))
        };
        let grant_fits = match (&self.grant, &view.grant_id) {
            (None, _) => true,
            (Some(wanted), Some(grant)) => wanted == grant || newest(grant)?.as_ref() == Some(wanted),
            (Some(_), None) => false,
        };
        Ok(grant_fits
            && self
                .project
                .as_ref()
                .is_none_or(|id| [&view.project_id, &view.sender_project_id].contains(&&Some(id.clone())))
            && self.status.is_none_or(|status| status == view.status))
    }
}

/// One page, newest first.
pub(crate) fn list(tx: ReadTx, filter: &HandoffFilter, paging: &Paging) -> Result<Page<HandoffView>> {
    let first = filter.since.map_or(0, |since| u64::try_from(since.as_microsecond()).unwrap_or(0));
    let recent = handoffs::newest_first(tx, None, paging.after()?)
        .take_while(|it| it.as_ref().map_or(true, |it| it.number >= first));
    let wanted = |handoff: Handoff| {
        if filter.thread.as_ref().is_some_and(|id| *id != handoff.thread && *id != handoff.sender.thread) {
            return Ok(None);
        }
        let Some(view) = describe(tx, &handoff)? else { return Ok(None) };
        Ok::<_, Refusal>(filter.fits(tx, &view)?.then_some((handoff.number, view)))
    };
    paging.collect(recent.filter_map(|handoff| handoff.and_then(wanted).transpose()), |it| it.0, |it| Ok(it.1))
}

impl Service {
    pub async fn list_handoffs(self: &Arc<Self>, filter: HandoffFilter, paging: Paging) -> Result<Page<HandoffView>> {
        self.read_long(move |tx| list(tx, &filter, &paging)).await
    }
}
