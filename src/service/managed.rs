//! What the runner of a managed thread's agent reports. Runs start in `schedule`, as soon as a slot is free.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Result, WriteTx, approvals, runs, schedule, standing, threads, timeline};
use crate::{
    model::{Item, ItemType, Run, RunId, RunStatus, Thread, ThreadId},
    store::{
        Table,
        tables::{ITEMS, TEXTS, THREADS, WORKING},
    },
};

/// Runs `work` if `run` is still the thread's active run, and saves the thread. Within it, use `runs::set_status`,
/// `runs::end_active`, and [`record`].
pub(crate) fn while_active<T>(
    tx: &mut WriteTx,
    thread: &ThreadId,
    run: &RunId,
    work: impl FnOnce(&mut WriteTx, &mut Thread, Run) -> Result<T>,
) -> Result<Option<T>> {
    let Some(mut thread) = tx.db.get(&THREADS, thread)? else { return Ok(None) };
    let Some(run) = runs::active(tx.read(), &thread)?.filter(|active| active.id == *run) else { return Ok(None) };
    let answer = work(tx, &mut thread, run)?;
    threads::save(tx, &mut thread)?;
    Ok(Some(answer))
}

/// No agent outlives the server, and half-done work is never run again unasked.
pub(super) fn interrupt_all(tx: &mut WriteTx) -> Result<()> {
    for (id, _) in tx.db.all(&WORKING).into_vec()? {
        let mut thread = tx.db.need(&THREADS, &id)?;
        runs::end_active(tx, &mut thread, RunStatus::Interrupted, Some("the server stopped during the run"))?;
        threads::save(tx, &mut thread)?;
    }
    schedule::look_again(tx);
    Ok(())
}

/// An agent's own name for a thread's conversation. It means nothing to another agent, or in another folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub agent: String,
    pub folder: PathBuf,
    pub id: String,
}

pub(crate) static CONVERSATIONS: Table<ThreadId, Conversation> = Table::new("conversations");

/// Something that the agent said or did.
#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    pub kind: ItemType,
    pub title: Option<String>,
    pub text: String,
    pub status: RunStatus,
}

/// Adds `entry` to the timeline, or puts it in place of the item at `position`. Gives its position.
pub(crate) fn record(
    tx: &mut WriteTx,
    thread: &mut Thread,
    run: &Run,
    position: Option<u64>,
    entry: Entry,
) -> Result<u64> {
    let item = match position {
        Some(position) => {
            let item = tx.db.need(&ITEMS, &(thread.id.clone(), position))?;
            tx.db.put(&TEXTS, &(thread.id.clone(), item.text), &entry.text)?;
            item
        }
        None => {
            let text = timeline::store_text(tx, thread, &entry.text)?;
            timeline::item(tx, thread, run, entry.kind, text)
        }
    };
    timeline::put(tx, thread, &Item { title: entry.title, status: entry.status, updated_at: tx.now, ..item })
}

/// However a managed run ends, nothing of it goes on waiting or showing as at work.
pub(super) fn wind_up(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    let items = timeline::after(tx.read(), &thread.id, None).rev();
    let own = items.take_while(|item| !item.as_ref().is_ok_and(|item| item.run != run.id));
    let unfinished: Vec<_> = own.filter(|item| !item.as_ref().is_ok_and(|item| item.status.has_ended())).collect();
    for item in unfinished {
        timeline::put(tx, thread, &Item { status: RunStatus::Interrupted, updated_at: tx.now, ..item? })?;
    }
    approvals::lapse(tx, thread, run)
}

/// Drops what is kept about a deleted thread's agent.
pub(super) fn forget(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    tx.db.remove(&CONVERSATIONS, thread)?;
    standing::forget(tx, thread)
}
