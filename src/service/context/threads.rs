//! Loading and saving a thread.

use super::{
    refusal::{Code, Refusal, Result},
    transaction::{DomainEvent, ReadTx, WriteTx},
};
use crate::{
    model::{Host, Thread, ThreadId},
    store::{Change, Table, tables::THREADS},
};

/// The threads that have a held message or a blocked agent. Every page of the console asks for them.
static STUCK: Table<ThreadId, ThreadId> = Table::new("stuck_threads");

pub(crate) fn find(tx: ReadTx, id: &ThreadId) -> Result<Thread> {
    tx.db.get(&THREADS, id)?.ok_or_else(|| {
        Refusal::new(Code::ThreadNotFound, format!("there is no thread {id}; `hallpass thread list` shows them"))
    })
}

/// Stores a changed thread. Any run that can start because of the change starts before the request ends.
pub(crate) fn save(tx: &mut WriteTx, thread: &mut Thread) -> Result<()> {
    thread.updated_at = tx.now;
    tx.db.put(&THREADS, &thread.id, thread)?;
    index(tx, thread)?;
    tx.db.announce(Change::Thread(thread.id.clone()));
    tx.emit(DomainEvent::ThreadChanged(thread.id.clone()));
    Ok(())
}

fn index(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    let is_stuck = !thread.archived && (thread.held > 0 || thread.agent_state.block().is_some());
    match (is_stuck, tx.db.has(&STUCK, &thread.id)?) {
        (true, false) => Ok(tx.db.put(&STUCK, &thread.id, &thread.id)?),
        (false, true) => Ok(tx.db.remove(&STUCK, &thread.id).map(drop)?),
        _ => Ok(()),
    }
}

/// Indexes the threads of a database from before the index.
pub(crate) fn index_all(tx: &mut WriteTx) -> Result<()> {
    tx.db.all(&THREADS).into_vec()?.iter().try_for_each(|thread| index(tx, thread))
}

/// Those that have a held message or a blocked agent, and are not archived.
pub(crate) fn stuck(tx: ReadTx<'_>) -> impl Iterator<Item = Result<Thread>> {
    tx.db.all(&STUCK).map(move |id| find(tx, &id?))
}

/// Loads a thread, lets `work` change it, and saves it.
pub(crate) fn update<'tx, T>(
    tx: &mut WriteTx<'tx>,
    id: &ThreadId,
    work: impl FnOnce(&mut WriteTx<'tx>, &mut Thread) -> Result<T>,
) -> Result<T> {
    let mut thread = find(tx.read(), id)?;
    let answer = work(tx, &mut thread)?;
    save(tx, &mut thread).map(|()| answer)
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
