//! Loading and saving a thread.

use super::{
    refusal::{Code, Refusal, Result},
    transaction::{DomainEvent, ReadTx, WriteTx},
};
use crate::{
    model::{Host, Thread, ThreadId},
    store::{Change, tables::THREADS},
};

pub(crate) fn find(tx: ReadTx, id: &ThreadId) -> Result<Thread> {
    tx.db.get(&THREADS, id)?.ok_or_else(|| {
        Refusal::new(Code::ThreadNotFound, format!("there is no thread {id}; `hallpass thread list` shows them"))
    })
}

/// Stores a changed thread. Any run that can start because of the change starts before the request ends.
pub(crate) fn save(tx: &mut WriteTx, thread: &mut Thread) -> Result<()> {
    thread.updated_at = tx.now;
    tx.db.put(&THREADS, &thread.id, thread)?;
    tx.db.announce(Change::Thread(thread.id.clone()));
    tx.emit(DomainEvent::ThreadChanged(thread.id.clone()));
    Ok(())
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
