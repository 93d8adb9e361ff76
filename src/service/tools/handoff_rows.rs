//! How a caller's hand-offs stand, each checked as a wait is.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{budget::json_size, extras::Whole, thread_list::Unreachable};
use crate::{
    grant::Basis,
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        access::{Actor, Caller},
        context::threads,
        grants::linked,
        mailbox::{
            activity::{self, Activity},
            files::ExtrasView,
            given::REPEATED_CHARS,
            handoffs::Handoff,
            questions::{self, OpenQuestion},
            results::{self, Shown},
            timeline::Cut,
        },
        store::tables,
    },
    model::{
        Address, EnvironmentId, HeldReason, ProjectId, RunId, RunStatus, Thread, ThreadId, Usage, string_enum, text,
    },
    service::files::give,
};

string_enum! {
    pub(crate) enum NotShown {
        /// The caller may no longer wait on it.
        Withheld = "withheld",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a status is queued, starting, running, waiting, completed, failed, cancelled, interrupted or withheld"
)]
pub(crate) enum HandoffStatus {
    Run(RunStatus),
    NotShown(NotShown),
}

impl HandoffStatus {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Run(status) if !status.has_ended())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HandoffRow {
    thread_id: ThreadId,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment_id: Option<EnvironmentId>,
    project_id: Option<ProjectId>,
    /// Given, with the branch, to a caller that started the thread or may read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<String>,
    pub run_id: RunId,
    pub status: HandoffStatus,
    held_reason: Option<HeldReason>,
    pub result: Option<String>,
    /// Given for a result that was cut.
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
    #[serde(flatten)]
    extras: ExtrasView,
    /// The agent's word.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    pub question: Option<OpenQuestion>,
    /// Null before the run starts, and for a caller that may not read the thread.
    activity: Option<Activity>,
    /// How many approvals the run has asked for, given while it waits for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<u32>,
}

impl HandoffRow {
    /// At least the size of its JSON, if its result and its question were empty.
    pub(super) fn size_without_texts(&self) -> usize {
        const FIELDS: usize = 256;
        let ids = [self.thread_id.as_str(), self.run_id.as_str()].into_iter();
        let ids = ids
            .chain(self.project_id.as_ref().map(ProjectId::as_str))
            .chain(self.environment_id.as_ref().map(EnvironmentId::as_str));
        let rest = json_size(&(&self.activity, &self.title, &self.branch, &self.extras, &self.usage));
        FIELDS + ids.map(str::len).sum::<usize>() + rest + self.question.as_ref().map_or(0, |_| FIELDS)
    }

    /// Leaves only the start of a result that the caller has had.
    pub(super) fn shorten_result(&mut self) {
        let Some(result) = &mut self.result else { return };
        let end = text::clip(result, REPEATED_CHARS).len();
        if end < result.len() {
            result.truncate(end);
            self.cut = Some(Cut { text_truncated: true, next_text_offset: Some(REPEATED_CHARS) });
        }
    }

    pub(super) fn as_whole(&self) -> Option<Whole<'_>> {
        let has_ended = matches!(self.status, HandoffStatus::Run(status) if status.has_ended());
        let has_all = self.cut.as_ref().is_none_or(|cut| !cut.text_truncated)
            && self.extras.files.iter().all(|file| file.path.is_some());
        let whole = Whole { run: &self.run_id, result: self.result.as_deref() };
        // Without a result, it may be only what was last known of a run in another environment.
        (has_ended && has_all && self.held_reason.is_none() && whole.result.is_some()).then_some(whole)
    }

    /// It shows only what the caller knew already.
    fn withheld(handoff: &Handoff) -> Self {
        Self {
            thread_id: handoff.thread.clone(),
            environment_id: handoff.remote.as_ref().map(|remote| remote.environment.clone()),
            project_id: handoff.project.clone(),
            title: None,
            branch: None,
            run_id: handoff.run.clone(),
            status: HandoffStatus::NotShown(NotShown::Withheld),
            held_reason: None,
            result: None,
            cut: None,
            extras: ExtrasView::default(),
            usage: None,
            question: None,
            activity: None,
            approvals: None,
        }
    }
}

/// Asks linked environments about the caller's runs there.
pub(crate) trait Destinations: Sync {
    fn rows(
        &self,
        environment: &EnvironmentId,
        runs: Vec<RunId>,
    ) -> impl Future<Output = Result<Vec<HandoffRow>>> + Send;

    /// Files that cannot be fetched now are left without a path.
    fn fetch_files(&self, environment: &EnvironmentId, extras: &mut ExtrasView) -> impl Future<Output = ()> + Send;
}

/// For a caller that has no runs elsewhere.
impl Destinations for () {
    async fn rows(&self, _: &EnvironmentId, _: Vec<RunId>) -> Result<Vec<HandoffRow>> {
        Ok(Vec::new())
    }

    async fn fetch_files(&self, _: &EnvironmentId, _: &mut ExtrasView) {}
}

/// Looks hand-offs up for one call.
pub(super) struct Rows<'a, D> {
    pub service: &'a Service,
    pub caller: &'a Caller,
    pub grant: Option<&'a str>,
    pub destinations: &'a D,
    /// The environments that did not answer the last time. Their rows are as last known.
    pub unreachable: Vec<Unreachable>,
}

impl<D: Destinations> Rows<'_, D> {
    /// One row for each hand-off. Only a look that is `shown` to the caller has results, and is counted for the audit log.
    pub async fn load(&mut self, handoffs: &[Handoff], shown: bool, offset: usize) -> Result<Vec<HandoffRow>> {
        let mut by_environment = BTreeMap::<_, Vec<_>>::new();
        for handoff in handoffs {
            if let Some(remote) = &handoff.remote {
                by_environment.entry(remote.environment.clone()).or_default().push(handoff.run.clone());
            }
        }
        let destinations = self.destinations;
        let asked = by_environment.iter().map(|(environment, runs)| destinations.rows(environment, runs.clone()));
        let answers: HashMap<_, _> = by_environment.keys().zip(futures_util::future::join_all(asked).await).collect();

        let mut rows = self.service.read(|tx| {
            self.unreachable.clear();
            for (&environment, answer) in &answers {
                if let Some(why) = answer.as_ref().err().filter(|why| is_outage(why)) {
                    let (environment_id, name) = (environment.clone(), linked::name_of(tx, environment)?);
                    self.unreachable.push(Unreachable { environment_id, name, why: why.clone() });
                }
            }
            let actor = Actor::reading(tx, self.caller, self.grant)?.counted(shown);
            let mut local = LocalRows { actor, shown, offset, may_wait: HashMap::new(), readable: HashSet::new() };
            let has_questions = local.actor.thread().map_or(Ok(false), |own| questions::any_for(tx, &own.id))?;
            let mut rows = Vec::with_capacity(handoffs.len());
            for handoff in handoffs {
                let mut row = match &handoff.remote {
                    Some(remote) => remote_row(handoff, remote.status, &answers[&remote.environment]),
                    None => local.row(tx, handoff)?,
                };
                if has_questions && matches!(row.status, HandoffStatus::Run(_)) {
                    let environment = row.environment_id.as_ref().unwrap_or(&tx.context.environment);
                    let asker = Address::new(environment.clone(), handoff.thread.clone());
                    row.question = questions::asked_in(tx, &handoff.sender.thread, &asker, &handoff.run)?;
                }
                rows.push(row);
            }
            Ok(rows)
        })?;
        for HandoffRow { environment_id, extras, .. } in rows.iter_mut().filter(|_| shown) {
            if let Some(environment) = environment_id {
                destinations.fetch_files(environment, extras).await;
            }
        }
        Ok(rows)
    }
}

fn is_outage(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::EnvironmentUnreachable | Code::Unavailable | Code::RateLimited)
}

fn remote_row(handoff: &Handoff, last_known: RunStatus, answer: &Result<Vec<HandoffRow>>) -> HandoffRow {
    let known = HandoffRow::withheld(handoff);
    match answer.as_ref().map(|rows| rows.iter().find(|row| row.run_id == handoff.run)) {
        // The destination is not believed about which thread it is, nor about questions, which come as messages.
        Ok(Some(row)) => HandoffRow {
            thread_id: known.thread_id,
            environment_id: known.environment_id,
            question: None,
            ..row.clone()
        },
        Err(why) if is_outage(why) => HandoffRow { status: HandoffStatus::Run(last_known), ..known },
        Ok(None) | Err(_) => known,
    }
}

/// The verdicts of one transaction. The right to wait depends only on a thread's project.
struct LocalRows<'tx> {
    actor: Actor<'tx>,
    shown: bool,
    offset: usize,
    may_wait: HashMap<Option<ProjectId>, bool>,
    /// The projects whose every thread it may read. An attachment lets it read only one.
    readable: HashSet<ProjectId>,
}

impl LocalRows<'_> {
    fn row(&mut self, tx: ReadTx, handoff: &Handoff) -> Result<HandoffRow> {
        let mut row = HandoffRow::withheld(handoff);
        if tx.db.was_thread_deleted(&handoff.thread)? || !self.may_wait(tx, handoff)? {
            return Ok(row);
        }
        let Some(run) = tables::run(tx.db, &handoff.thread, &handoff.run)? else { return Ok(row) };
        (row.status, row.held_reason) = (HandoffStatus::Run(run.status()), run.held());
        row.approvals = (run.status() == RunStatus::Waiting).then_some(run.pauses);
        if !self.shown {
            return Ok(row);
        }
        let thread = threads::find(tx, &handoff.thread)?;
        let may_read = self.may_read(tx, &thread)?;
        if may_read || thread.started.as_ref().is_some_and(|started| started.by == handoff.sender) {
            (row.title, row.branch) = (Some(thread.title.clone()), thread.branch().map(Into::into));
        }
        if may_read && run.started_at().is_some() {
            row.activity = Some(activity::of(tx, &handoff.thread, &run)?);
        }
        let shown = results::for_caller(tx, &self.actor, &thread, &run)?;
        row.extras = give(tx.context, &self.actor, &shown.extras(&run))?;
        match shown {
            Shown::Text(text) => row.result = Some(text.chars().skip(self.offset).collect()),
            Shown::Held => row.held_reason = Some(HeldReason::Steered),
            Shown::Nothing => {}
        }
        Ok(HandoffRow { usage: run.usage, ..row })
    }

    fn may_wait(&mut self, tx: ReadTx, handoff: &Handoff) -> Result<bool> {
        if let Some(&known) = self.may_wait.get(&handoff.project) {
            return Ok(known);
        }
        let allowed = self.actor.permit_wait_if_allowed(tx, threads::find(tx, &handoff.thread)?)?.is_some();
        self.may_wait.insert(handoff.project.clone(), allowed);
        Ok(allowed)
    }

    fn may_read(&mut self, tx: ReadTx, thread: &Thread) -> Result<bool> {
        if self.readable.contains(&thread.project) {
            return Ok(true);
        }
        let basis = self.actor.read_basis(tx, thread)?;
        if matches!(basis, Some(Basis::OwnProject | Basis::Grant(_))) {
            self.readable.insert(thread.project.clone());
        }
        Ok(basis.is_some())
    }
}
