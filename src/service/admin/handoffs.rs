//! Every hand-off, as the user sees it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Refusal, Result, Service,
        context::{
            input::MAX_NAME_CHARS,
            page::{Page, Paging},
        },
        grants::{self, GrantState, linked, tasks},
        links::project_names,
        mailbox::{
            activity::{self, Activity},
            files::{ExtrasView, FileView},
            handoffs::{self, EXCERPT_CHARS, Handoff, RemoteHandoff, Work},
            questions::{self, OpenQuestion},
            timeline, undelivered,
        },
        store::tables,
    },
    model::{
        Address, Direction, EnvironmentId, GrantId, HeldReason, ProjectId, RunId, RunStatus, ThreadId, Timestamp,
        Usage, string_enum, text,
    },
    service::requests::approvals::{self, Approval},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct HandoffFilter {
    /// The sender's, or the worker's.
    pub thread: Option<ThreadId>,
    pub project: Option<ProjectId>,
    /// The one that has that project. With none, any.
    pub environment: Option<EnvironmentId>,
    pub grant: Option<GrantId>,
    /// Any of these. With none, any status.
    pub statuses: Vec<RunStatus>,
    /// Requested at this moment or later.
    pub since: Option<Timestamp>,
    /// Requested before this moment.
    pub until: Option<Timestamp>,
    pub search: Search,
}

/// Words that must all occur, in any case and order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search(Vec<String>);

impl Search {
    pub fn new(typed: &str) -> Result<Self> {
        if typed.chars().count() > MAX_NAME_CHARS {
            return Err(Refusal::invalid(format!("search takes at most {MAX_NAME_CHARS} characters")));
        }
        Ok(Self(typed.split_whitespace().map(str::to_lowercase).collect()))
    }

    fn finds(&self, tx: ReadTx, view: &HandoffView) -> Result<bool> {
        if self.0.is_empty() {
            return Ok(true);
        }
        let mut texts = vec![view.run_id.to_string(), view.correlation_id.clone()];
        texts.extend([&view.title, &view.branch, &view.task, &view.result].into_iter().flatten().cloned());
        for (environment, project, thread) in [
            (&view.sender_environment_id, &view.sender_project_id, &view.sender_thread_id),
            (&view.environment_id, &view.project_id, &view.thread_id),
        ] {
            texts.push(format!("{}/{thread}", project.as_ref().map_or("", ProjectId::as_str)));
            if let Some(environment) = environment {
                let name = project.as_ref().map(|id| project_names::shown(tx, environment, id)).transpose()?;
                texts.push(format!("{}/{}", linked::name_of(tx, environment)?, name.unwrap_or_default()));
                continue;
            }
            texts.extend(tx.db.thread(thread)?.map(|it| it.title));
            texts.extend(project.as_ref().map(|id| tx.db.project(id)).transpose()?.flatten().map(|it| it.name));
        }
        let all = texts.join("\n").to_lowercase();
        Ok(self.0.iter().all(|word| all.contains(word)))
    }
}

string_enum! {
    /// Why a result that was to be sent back has not been.
    pub(crate) enum UndeliveredResult {
        /// It waits until a grant lets it through.
        Withheld = "withheld",
        /// It never will be, as after a revoke.
        Dropped = "dropped",
    }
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
    /// That thread was deleted, and with it the task, the result, their files and the activity.
    pub worker_deleted: bool,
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
    /// The first 2,000 characters of each. Of a run in another environment, the result is here only if it was sent back.
    pub task: Option<String>,
    pub result: Option<String>,
    /// Given only where the run is.
    pub undelivered: Option<UndeliveredResult>,
    /// The files that went with the task. `files` are those of the result.
    pub task_files: Vec<FileView>,
    #[serde(flatten)]
    pub extras: ExtrasView,
    /// The agent's word.
    pub usage: Option<Usage>,
    pub question: Option<OpenQuestion>,
    /// Why a question that it has asked is held, if one is.
    pub question_held_reason: Option<HeldReason>,
    pub activity: Option<Activity>,
    /// What it waits to be allowed to do, and how many approvals it has asked for in all.
    pub approvals: Vec<Approval>,
    pub approval_count: u32,
    pub requested_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
}

fn whole_text(tx: ReadTx, thread: &ThreadId, text: Option<u64>) -> Result<Option<String>> {
    text.map(|text| timeline::text(tx, thread, text)).transpose()
}

fn undelivered_result(tx: ReadTx, handoff: &Handoff, ordinal: u64) -> Result<Option<UndeliveredResult>> {
    if undelivered::is_waiting(tx, &handoff.sender, &handoff.thread, ordinal)? {
        return Ok(Some(UndeliveredResult::Withheld));
    }
    Ok(handoff.result_dropped.then_some(UndeliveredResult::Dropped))
}

/// None if the sender only steered it.
fn describe_local(tx: ReadTx, handoff: &Handoff) -> Result<Option<HandoffView>> {
    let (id, thread) = (&handoff.thread, tx.db.thread(&handoff.thread)?);
    let work = match &thread {
        Some(thread) => tables::run(tx.db, id, &handoff.run)?.map(|run| Work::new(thread, run)),
        None => handoffs::deleted_work(tx, handoff)?,
    };
    let sent = work.filter(|work| work.run.message.requester() == Some(&handoff.sender));
    let Some(Work { title, branch, run }) = sent else { return Ok(None) };
    let exists = thread.is_some();
    let waits = (run.status() == RunStatus::Waiting).then(|| approvals::of_thread(tx, id)).transpose()?;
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
        branch,
        task: whole_text(tx, id, exists.then_some(run.message.text))?,
        result: whole_text(tx, id, run.result().filter(|_| exists))?,
        undelivered: undelivered_result(tx, handoff, run.ordinal)?,
        task_files: run.message.extras.files.iter().map(Into::into).collect(),
        extras: (&run.extras).into(),
        usage: run.usage.clone(),
        question: None,
        question_held_reason: None,
        activity: exists.then(|| activity::of(tx, id, &run)).transpose()?,
        approvals: waits.flatten().into_iter().collect(),
        approval_count: run.pauses,
        requested_at: run.requested_at,
        started_at: run.started_at(),
        completed_at: run.completed_at(),
        grant_id: run.message.grant().cloned(),
        run_id: run.id,
        correlation_id: run.message.correlation_id,
        thread_id: id.clone(),
        project_id: thread.map(|it| it.project).or_else(|| handoff.project.clone()),
        title: Some(title),
        worker_deleted: !exists,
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
        title: open.map(|open| open.title).or_else(|| remote.title.clone()),
        worker_deleted: false,
        branch: remote.branch.clone(),
        task: remote.task.clone(),
        result: whole_text(tx, &sender.id, result.as_ref().map(|run| run.message.text))?,
        undelivered: handoff.result_dropped.then_some(UndeliveredResult::Dropped),
        task_files: Vec::new(),
        extras: result.map(|run| (&run.message.extras).into()).unwrap_or_default(),
        usage: None,
        question: None,
        question_held_reason: None,
        activity: None,
        approvals: Vec::new(),
        approval_count: 0,
        requested_at: remote.requested_at,
        started_at: None,
        completed_at: remote.completed_at,
        sender_thread_id: sender.id,
    }))
}

/// All that a filter looks at, with whole texts. `complete` makes it a row.
fn describe(tx: ReadTx, handoff: &Handoff) -> Result<Option<HandoffView>> {
    match &handoff.remote {
        Some(remote) => describe_remote(tx, handoff, remote),
        None => describe_local(tx, handoff),
    }
}

/// Cuts the texts, and adds the grant's state and the open question.
fn complete(tx: ReadTx, handoff: &Handoff, mut view: HandoffView) -> Result<HandoffView> {
    for whole in [&mut view.task, &mut view.result].into_iter().flatten() {
        whole.truncate(text::clip(whole, EXCERPT_CHARS).len());
    }
    if let Some(grant) = &view.grant_id {
        let grant = grants::newest_renewal(tx, tx.db.need_grant(grant)?)?;
        view.grant_state = Some(grants::state(tx, &grant)?);
        (view.tasks_used, view.max_tasks) = (Some(tasks::used(tx, &grant.id)?), tasks::budget(tx, &grant.id)?);
    }
    let environment = view.environment_id.as_ref().unwrap_or(&tx.context.environment);
    let asker = Address::new(environment.clone(), handoff.thread.clone());
    if tx.context.is_local(&handoff.sender) {
        view.question = questions::asked_in(tx, &handoff.sender.thread, &asker, &handoff.run)?;
    }
    view.question_held_reason = questions::hold_of(tx, &handoff.sender, &asker, &handoff.run)?;
    Ok(view)
}

impl HandoffFilter {
    /// What can be told without loading the run, which costs ten times as much.
    fn may_fit(&self, tx: ReadTx, handoff: &Handoff) -> Result<bool> {
        let sender = &handoff.sender.thread;
        if self.thread.as_ref().is_some_and(|id| *id != handoff.thread && id != sender) {
            return Ok(false);
        }
        let Some((wanted, workers)) = self.project.as_ref().zip(handoff.project.as_ref()) else { return Ok(true) };
        // Only the run has the project of a sender that is elsewhere, or was deleted.
        Ok(wanted == workers
            || !tx.context.is_local(&handoff.sender)
            || tx.db.is_thread_in(wanted, sender)?
            || tx.db.was_thread_deleted(sender)?)
    }

    fn fits(&self, tx: ReadTx, view: &HandoffView) -> Result<bool> {
        let newest = |id: &GrantId| {
            Ok::<_, Refusal>(tx.db.grant(id)?.map(|it| grants::newest_renewal(tx, it)).transpose()?.map(|it| it.id))
        };
        // An open hand-off moves to its grant's renewal.
        let renewed = self.grant.as_ref().map(newest).transpose()?.flatten();
        let grant_fits = match (&self.grant, &view.grant_id) {
            (None, _) => true,
            (Some(wanted), Some(grant)) => wanted == grant || newest(grant)?.is_some_and(|it| Some(it) == renewed),
            (Some(_), None) => false,
        };
        let is_in_project = |environment: &Option<EnvironmentId>, project: &Option<ProjectId>| {
            let environment = environment.as_ref().unwrap_or(&tx.context.environment);
            self.project.as_ref().is_none_or(|wanted| project.as_ref() == Some(wanted))
                && self.environment.as_ref().is_none_or(|wanted| wanted == environment)
        };
        Ok(grant_fits
            && (is_in_project(&view.environment_id, &view.project_id)
                || is_in_project(&view.sender_environment_id, &view.sender_project_id))
            && (self.statuses.is_empty() || self.statuses.contains(&view.status))
            && self.search.finds(tx, view)?)
    }
}

/// The hand-offs below the number `before` that may fit, newest first.
fn candidates<'a>(
    tx: ReadTx<'a>,
    filter: &HandoffFilter,
    before: Option<u64>,
) -> Box<dyn Iterator<Item = Result<Handoff>> + 'a> {
    match filter.statuses.as_slice() {
        [] => Box::new(handoffs::newest_first(tx, None, before)),
        statuses => Box::new(handoffs::with_status(tx, statuses, before)),
    }
}

/// One page, newest first.
pub(crate) fn list(tx: ReadTx, filter: &HandoffFilter, paging: &Paging) -> Result<Page<HandoffView>> {
    let number_at = |moment: Timestamp| u64::try_from(moment.as_microsecond()).unwrap_or(0);
    let first = filter.since.map_or(0, number_at);
    let before = paging.after::<u64>()?.into_iter().chain(filter.until.map(number_at)).min();
    let recent = candidates(tx, filter, before).take_while(|it| it.as_ref().map_or(true, |it| it.number >= first));
    let wanted = |handoff: Handoff| {
        if !filter.may_fit(tx, &handoff)? {
            return Ok(None);
        }
        let Some(view) = describe(tx, &handoff)? else { return Ok(None) };
        Ok::<_, Refusal>(filter.fits(tx, &view)?.then_some((handoff, view)))
    };
    let found = recent.filter_map(|handoff| handoff.and_then(wanted).transpose());
    paging.collect(found, |(handoff, _)| handoff.number, |(handoff, view)| complete(tx, &handoff, view))
}

impl Service {
    pub async fn list_handoffs(self: &Arc<Self>, filter: HandoffFilter, paging: Paging) -> Result<Page<HandoffView>> {
        self.read_long(move |tx| list(tx, &filter, &paging)).await
    }
}
