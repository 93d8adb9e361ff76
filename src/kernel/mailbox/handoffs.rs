//! The index of hand-offs: the runs that one thread asked of another, here or across a link.

use std::{collections::BTreeSet, iter, ops::Bound};

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{
        ReadTx, Result, WriteTx,
        context::CHUNK,
        store::{
            Table,
            tables::{self, HANDOFFS_BY_STATUS, RUNS, THREADS, status_key},
        },
    },
    model::{Address, Body, EnvironmentId, GrantId, ProjectId, Run, RunId, RunStatus, Thread, ThreadId, Timestamp},
};

/// By number, which is the microsecond of the request unless that was taken.
static HANDOFFS: Table<u64, Handoff> = Table::new("handoffs");
/// Each sender's, in order and by run.
static BY_SENDER: Table<(Address, u64), Handoff> = Table::new("handoffs_by_sender");
static NUMBERS: Table<(Address, RunId), u64> = Table::new("handoff_numbers");
/// Deleted threads whose runs are not all purged yet.
static DELETED_WORKERS: Table<ThreadId, Thread> = Table::new("deleted_workers");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handoff {
    pub number: u64,
    pub sender: Address,
    pub thread: ThreadId,
    /// None while it is not known of a thread in another environment.
    pub project: Option<ProjectId>,
    pub run: RunId,
    /// The result is sent back only by default, and so not once a wait or a list has given it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_once: bool,
    /// A wait or a list has given the sender the whole result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_given: bool,
    /// The result was to be sent back, and never will be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_dropped: bool,
    /// Set once the thread in which it ran was deleted, and the run purged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<Box<Work>>,
    /// Set if the run is in another environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<RemoteHandoff>>,
}

/// A run here, with the title and the branch of its thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Work {
    pub title: String,
    pub branch: Option<String>,
    pub run: Run,
}

impl Work {
    pub fn new(thread: &Thread, run: Run) -> Self {
        Self { title: thread.title.clone(), branch: thread.branch().map(Into::into), run }
    }

    /// What outlives a deleted thread. Its texts and files go with it.
    fn left_by(thread: &Thread, mut run: Run) -> Self {
        run.message.extras.files.clear();
        run.extras.files.clear();
        Self::new(thread, run)
    }
}

/// What the source knows of a run at a link's destination.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RemoteHandoff {
    pub environment: EnvironmentId,
    pub grant: Option<GrantId>,
    pub correlation_id: String,
    pub branch: Option<String>,
    pub requested_at: Timestamp,
    /// As of the receipt, until the run has ended.
    pub status: RunStatus,
    pub completed_at: Option<Timestamp>,
    /// The sender's run that holds the result, if that was sent back.
    pub result_run: Option<RunId>,
    /// How many follow-ups have come since that result.
    #[serde(default)]
    pub follow_ups: u32,
    /// The start of the task.
    pub task: Option<String>,
    /// Of the thread, as of the run's end.
    pub title: Option<String>,
}

/// How much of a task or a result a row of the user's list holds.
pub(crate) const EXCERPT_CHARS: usize = 2000;

/// Indexes a run that `sender` sent or steered.
pub(super) fn add(tx: &mut WriteTx, sender: &Address, thread: &Thread, run: &Run, result_once: bool) -> Result<()> {
    let handoff = Handoff {
        number: 0,
        sender: sender.clone(),
        thread: thread.id.clone(),
        project: Some(thread.project.clone()),
        run: run.id.clone(),
        result_once,
        result_given: false,
        result_dropped: false,
        deleted: None,
        remote: None,
    };
    let number = insert(tx, handoff, tx.now)?;
    if run.message.requester() == Some(sender) {
        index_status(tx, number, &run.id, run.status())?;
    }
    Ok(())
}

/// Numbers the hand-off and stores it, unless its sender has it already. Gives its number.
pub(in crate::kernel) fn insert(tx: &mut WriteTx, mut handoff: Handoff, requested_at: Timestamp) -> Result<u64> {
    let key = (handoff.sender.clone(), handoff.run.clone());
    if let Some(number) = tx.db.get(&NUMBERS, &key)? {
        return Ok(number);
    }
    handoff.number = requested_at.as_microsecond().unsigned_abs();
    let same_millisecond =
        tx.db.range(&HANDOFFS, Bound::Included(&handoff.number), Bound::Excluded(&(handoff.number + 1000))).next_back();
    handoff.number = same_millisecond.transpose()?.map_or(handoff.number, |last| last.number + 1);
    while tx.db.has(&HANDOFFS, &handoff.number)? {
        handoff.number += 1;
    }
    tx.db.put(&NUMBERS, &key, &handoff.number)?;
    save(tx, &handoff).map(|()| handoff.number)
}

fn index_status(tx: &mut WriteTx, number: u64, run: &RunId, status: RunStatus) -> Result<()> {
    Ok(tx.db.put(&HANDOFFS_BY_STATUS, &status_key(status, number), &(number, run.clone()))?)
}

fn forget_status(tx: &mut WriteTx, number: u64) -> Result<()> {
    for key in BTreeSet::from_iter(RunStatus::ALL.iter().map(|&status| status_key(status, number))) {
        tx.db.remove(&HANDOFFS_BY_STATUS, &key)?;
    }
    Ok(())
}

/// Files the hand-off of a run that has just ended, if it has one, under its last status.
pub(super) fn close(tx: &mut WriteTx, run: &Run) -> Result<()> {
    if !matches!(run.message.body, Body::Task { .. }) {
        return Ok(());
    }
    // `NUMBERS` has no row once the sender is deleted. The number is at most a little past the time of the request.
    let (open, first) = status_key(RunStatus::Queued, run.requested_at.as_microsecond().unsigned_abs());
    let found = tx
        .db
        .scan_from(&HANDOFFS_BY_STATUS, &open, Bound::Included(&(open, first)))
        .find(|row| row.as_ref().map_or(true, |(_, id)| *id == run.id));
    let Some((number, _)) = found.transpose()? else { return Ok(()) };
    tx.db.remove(&HANDOFFS_BY_STATUS, &(open, number))?;
    index_status(tx, number, &run.id, run.status())
}

pub(in crate::kernel) fn save(tx: &mut WriteTx, handoff: &Handoff) -> Result<()> {
    if let Some(remote) = &handoff.remote {
        forget_status(tx, handoff.number)?;
        index_status(tx, handoff.number, &handoff.run, remote.status)?;
    }
    tx.db.put(&BY_SENDER, &(handoff.sender.clone(), handoff.number), handoff)?;
    Ok(tx.db.put(&HANDOFFS, &handoff.number, handoff)?)
}

pub(crate) fn find(tx: ReadTx, sender: &Address, run: &RunId) -> Result<Option<Handoff>> {
    let number = tx.db.get(&NUMBERS, &(sender.clone(), run.clone()))?;
    Ok(number.map(|number| tx.db.need(&HANDOFFS, &number)).transpose()?)
}

/// Those of `sender`, or everyone's, whose number is below `before`, newest first.
pub(crate) fn newest_first<'a>(
    tx: ReadTx<'a>,
    sender: Option<&Address>,
    before: Option<u64>,
) -> impl Iterator<Item = Result<Handoff>> + use<'a> {
    let before = before.unwrap_or(u64::MAX);
    let rows = match sender {
        Some(sender) => {
            tx.db.range(&BY_SENDER, Bound::Included(&(sender.clone(), 0)), Bound::Excluded(&(sender.clone(), before)))
        }
        None => tx.db.range(&HANDOFFS, Bound::Unbounded, Bound::Excluded(&before)),
    };
    rows.rev().map(|row| Ok(row?))
}

/// Everyone's that may have one of `statuses`, whose number is below `before`, newest first. One status that is not an
/// ending gives all that have not ended.
pub(crate) fn with_status<'a>(
    tx: ReadTx<'a>,
    statuses: &[RunStatus],
    before: Option<u64>,
) -> impl Iterator<Item = Result<Handoff>> + use<'a> {
    let ends = BTreeSet::from_iter(statuses.iter().map(|&status| status_key(status, before.unwrap_or(u64::MAX))));
    let rows_before = |end: &(RunStatus, u64)| {
        tx.db.range(&HANDOFFS_BY_STATUS, Bound::Included(&(end.0, 0)), Bound::Excluded(end)).rev().peekable()
    };
    let mut lists = Vec::from_iter(ends.iter().map(rows_before));
    iter::from_fn(move || {
        // A row that cannot be read comes first.
        let heads =
            lists.iter_mut().filter_map(|list| Some((list.peek()?.as_ref().map_or(u64::MAX, |row| row.0), list)));
        let (_, newest) = heads.max_by_key(|(number, _)| *number)?;
        Some(newest.next()?.and_then(|(number, _)| tx.db.need(&HANDOFFS, &number)).map_err(Into::into))
    })
}

/// Notes that the result of `run` will never reach `to`, if that thread sent the run and has not been given it.
pub(super) fn note_dropped(tx: &mut WriteTx, to: &Address, run: &RunId) -> Result<()> {
    let Some(handoff) = find(tx.read(), to, run)?.filter(|it| !it.result_given) else { return Ok(()) };
    save(tx, &Handoff { result_dropped: true, ..handoff })
}

/// Keeps a deleted thread's row until `keep_work` has seen all its runs.
pub(in crate::kernel) fn keep_worker(tx: &mut WriteTx, deleted: &Thread) -> Result<()> {
    Ok(tx.db.put(&DELETED_WORKERS, &deleted.id, deleted)?)
}

/// Copies into their hand-offs those runs of a deleted thread that are purged next.
pub(in crate::kernel) fn keep_work(tx: &mut WriteTx, deleted: &ThreadId) -> Result<()> {
    let Some(thread) = tx.db.get(&DELETED_WORKERS, deleted)? else { return Ok(()) };
    let runs: Vec<Run> = tx.db.scan(&RUNS, deleted).take(CHUNK).collect::<Result<_, _>>()?;
    if runs.len() < CHUNK {
        tx.db.remove(&DELETED_WORKERS, deleted)?;
    }
    for run in runs {
        let Some(sender) = run.message.requester() else { continue };
        if let Some(handoff) = find(tx.read(), sender, &run.id)? {
            save(tx, &Handoff { deleted: Some(Box::new(Work::left_by(&thread, run))), ..handoff })?;
        }
    }
    Ok(())
}

/// What is left of a hand-off whose worker was deleted.
pub(crate) fn deleted_work(tx: ReadTx, handoff: &Handoff) -> Result<Option<Work>> {
    if let Some(work) = &handoff.deleted {
        return Ok(Some(Work::clone(work)));
    }
    let thread = tx.db.get(&DELETED_WORKERS, &handoff.thread)?;
    let run = tables::run(tx.db, &handoff.thread, &handoff.run)?;
    Ok(thread.zip(run).map(|(thread, run)| Work::left_by(&thread, run)))
}

/// Drops some of a deleted sender's hand-offs, and says how many. One whose thread still exists here stays in the user's
/// list.
///
/// A hand-off outlives the thread that it was sent to, since its row's absence would tell the sender of the deletion.
pub(in crate::kernel) fn purge(tx: &mut WriteTx, sender: &ThreadId) -> Result<usize> {
    let sender = tx.context.address(sender);
    let sent = newest_first(tx.read(), Some(&sender), None).take(CHUNK).collect::<Result<Vec<_>>>()?;
    for handoff in &sent {
        tx.db.remove(&BY_SENDER, &(sender.clone(), handoff.number))?;
        tx.db.remove(&NUMBERS, &(sender.clone(), handoff.run.clone()))?;
        if handoff.remote.is_some() || !tx.db.has(&THREADS, &handoff.thread)? {
            tx.db.remove(&HANDOFFS, &handoff.number)?;
            forget_status(tx, handoff.number)?;
        }
    }
    Ok(sent.len())
}
