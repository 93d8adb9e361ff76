//! Loading a thread, and the only way to change one.

use super::{
    refusal::{Code, Refusal, Result},
    transaction::{DomainEvent, ReadTx, WriteTx},
};
use crate::{
    kernel::store::{
        Change, Table,
        tables::{self, THREADS, THREADS_BY_NAME},
    },
    model::{Host, Run, Thread, ThreadId},
};
use std::ops::Deref;

/// The threads that have a held message or a blocked agent. Every page of the console asks for them.
static STUCK: Table<ThreadId, ThreadId> = Table::new("stuck_threads");

pub(crate) fn find(tx: ReadTx, id: &ThreadId) -> Result<Thread> {
    tx.db.get(&THREADS, id)?.ok_or_else(|| {
        Refusal::new(Code::ThreadNotFound, format!("there is no thread {id}; `hallpass thread list` shows them"))
    })
}

/// A thread that is being changed. Only this file makes one, and saves it afterwards.
pub(crate) struct OpenThread {
    pub(in crate::kernel) row: Thread,
}

impl Deref for OpenThread {
    type Target = Thread;

    fn deref(&self) -> &Thread {
        &self.row
    }
}

/// Lets `work` change a thread, and saves it. Any run that can start because of the change starts before the request ends.
pub(in crate::kernel) fn update<'tx, T>(
    tx: &mut WriteTx<'tx>,
    id: &ThreadId,
    work: impl FnOnce(&mut WriteTx<'tx>, &mut OpenThread) -> Result<T>,
) -> Result<T> {
    let mut thread = OpenThread { row: find(tx.read(), id)? };
    let answer = while_open(tx, &mut thread, work)?;
    touch(tx, thread.row)?;
    Ok(answer)
}

/// As `update`, but if the thread's own row is unchanged, nothing is saved and nobody is woken.
pub(in crate::kernel) fn update_if_changed<'tx, T>(
    tx: &mut WriteTx<'tx>,
    id: &ThreadId,
    work: impl FnOnce(&mut WriteTx<'tx>, &mut OpenThread) -> Result<T>,
) -> Result<T> {
    let before = find(tx.read(), id)?;
    let mut thread = OpenThread { row: before.clone() };
    let answer = while_open(tx, &mut thread, work)?;
    if thread.row != before {
        touch(tx, thread.row)?;
    }
    Ok(answer)
}

/// Refuses to open a thread twice, since the outer save would undo the inner one.
fn while_open<'tx, T>(
    tx: &mut WriteTx<'tx>,
    thread: &mut OpenThread,
    work: impl FnOnce(&mut WriteTx<'tx>, &mut OpenThread) -> Result<T>,
) -> Result<T> {
    if tx.open_threads.contains(&thread.id) {
        let message =
            format!("hallpass changed {} twice at once, and stored nothing. Report this as a fault.", thread.id);
        return Err(Refusal::new(Code::Unavailable, message));
    }
    tx.open_threads.push(thread.id.clone());
    let answer = work(tx, thread);
    tx.open_threads.pop();
    answer
}

fn touch(tx: &mut WriteTx, thread: Thread) -> Result<()> {
    store(tx, &Thread { updated_at: tx.now, ..thread })
}

/// Stores the row as it is.
pub(in crate::kernel) fn store(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    index_names(tx, thread)?;
    tx.db.put(&THREADS, &thread.id, thread)?;
    index(tx, thread)?;
    tx.db.announce(Change::Thread(thread.id.clone()));
    tx.emit(DomainEvent::ThreadChanged(thread.id.clone()));
    Ok(())
}

/// It runs before the row is stored, since that has the old title.
fn index_names(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    let [id, title] = tables::name_keys(thread);
    if tx.db.has(&THREADS_BY_NAME, &title)? {
        return Ok(());
    }
    if let Some(before) = tx.db.get(&THREADS, &thread.id)? {
        forget_names(tx, &before)?;
    }
    tx.db.put(&THREADS_BY_NAME, &id, &thread.id)?;
    Ok(tx.db.put(&THREADS_BY_NAME, &title, &thread.id)?)
}

pub(in crate::kernel) fn forget_names(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    for key in tables::name_keys(thread) {
        tx.db.remove(&THREADS_BY_NAME, &key)?;
    }
    Ok(())
}

fn index(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    match (thread.is_stuck(), tx.db.has(&STUCK, &thread.id)?) {
        (true, false) => Ok(tx.db.put(&STUCK, &thread.id, &thread.id)?),
        (false, true) => Ok(tx.db.remove(&STUCK, &thread.id).map(drop)?),
        _ => Ok(()),
    }
}

/// Those that have a held message or a blocked agent, and are not archived.
pub(crate) fn stuck(tx: ReadTx<'_>) -> impl Iterator<Item = Result<Thread>> {
    tx.db.all(&STUCK).map(move |id| find(tx, &id?))
}

/// Refuses a change by the user to a thread that T3 owns.
pub(crate) fn check_not_mirrored(thread: &Thread) -> Result<()> {
    match thread.host {
        Host::T3(_) => {
            Err(Refusal::conflict(format!("{} is a thread of T3 Code, which runs it; change it there", thread.id)))
        }
        Host::External | Host::Managed(_) => Ok(()),
    }
}

pub(crate) fn active_run(tx: ReadTx, thread: &Thread) -> Result<Option<Run>> {
    Ok(thread.active_run.as_ref().map(|id| tables::run(tx.db, &thread.id, id)).transpose()?.flatten())
}
