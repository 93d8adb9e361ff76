//! The index of hand-offs: the runs that one thread asked of another, here or across a link.

use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{
        ReadTx, Result, WriteTx,
        context::CHUNK,
        store::{Table, tables::THREADS},
    },
    model::{Address, EnvironmentId, GrantId, ProjectId, Run, RunId, RunStatus, Thread, ThreadId, Timestamp},
};

/// By number, which is the microsecond of the request unless that was taken.
static HANDOFFS: Table<u64, Handoff> = Table::new("handoffs");
/// Each sender's, in order and by run.
static BY_SENDER: Table<(Address, u64), Handoff> = Table::new("handoffs_by_sender");
static NUMBERS: Table<(Address, RunId), u64> = Table::new("handoff_numbers");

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
    /// Set if the run is in another environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<RemoteHandoff>>,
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
}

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
        remote: None,
    };
    insert(tx, handoff, tx.now)
}

/// Gives the hand-off its number and stores it, unless its sender has it already.
pub(in crate::kernel) fn insert(tx: &mut WriteTx, mut handoff: Handoff, requested_at: Timestamp) -> Result<()> {
    let key = (handoff.sender.clone(), handoff.run.clone());
    if tx.db.has(&NUMBERS, &key)? {
        return Ok(());
    }
    handoff.number = requested_at.as_microsecond().unsigned_abs();
    let same_millisecond =
        tx.db.range(&HANDOFFS, Bound::Included(&handoff.number), Bound::Excluded(&(handoff.number + 1000))).next_back();
    handoff.number = same_millisecond.transpose()?.map_or(handoff.number, |last| last.number + 1);
    while tx.db.has(&HANDOFFS, &handoff.number)? {
        handoff.number += 1;
    }
    tx.db.put(&NUMBERS, &key, &handoff.number)?;
    save(tx, &handoff)
}

pub(in crate::kernel) fn save(tx: &mut WriteTx, handoff: &Handoff) -> Result<()> {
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

/// Drops some of a deleted sender's hand-offs, and says how many. One whose thread may still exist stays in the user's
/// list.
///
/// A hand-off outlives the thread that it was sent to, since its row's absence would tell the sender of the deletion.
pub(in crate::kernel) fn purge(tx: &mut WriteTx, sender: &ThreadId) -> Result<usize> {
    let sender = tx.context.address(sender);
    let sent = newest_first(tx.read(), Some(&sender), None).take(CHUNK).collect::<Result<Vec<_>>>()?;
    for handoff in &sent {
        tx.db.remove(&BY_SENDER, &(sender.clone(), handoff.number))?;
        tx.db.remove(&NUMBERS, &(sender.clone(), handoff.run.clone()))?;
        if handoff.remote.is_none() && !tx.db.has(&THREADS, &handoff.thread)? {
            tx.db.remove(&HANDOFFS, &handoff.number)?;
        }
    }
    Ok(sent.len())
}
