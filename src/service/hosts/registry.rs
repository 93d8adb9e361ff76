//! Adding a thread and archiving one, for the user or for a host.

use super::workspaces;
use crate::{
    model::{Ending, Thread},
    service::{
        Refusal, Result, WriteTx,
        audit::{self, By, Event, Fact, ThreadDetail},
        context::{
            DomainEvent,
            threads::{self, OpenThread},
        },
        grants,
        mailbox::{budgets, runs},
    },
    store::tables::{DELETED_THREADS, THREADS, THREADS_BY_PROJECT},
};

/// Stores a new thread.
pub(crate) fn create(tx: &mut WriteTx, mut thread: Thread, by: &By) -> Result<Thread> {
    let id = thread.id.clone();
    if tx.db.has(&THREADS, &id)? || tx.db.has(&DELETED_THREADS, &id)? {
        return Err(Refusal::conflict(format!("the thread id {id} is taken, or once was; choose another")));
    }
    record(tx, by, Fact::ThreadCreated, &thread)?;
    thread.created_seq = audit::length(tx.read())?;
    tx.db.put(&THREADS_BY_PROJECT, &(thread.project.clone(), id.clone()), &id)?;
    threads::store(tx, &thread).map(|()| thread)
}

/// Revokes the thread's grants, interrupts its run, cancels its queue and has a clean worktree removed.
pub(crate) fn archive(tx: &mut WriteTx, thread: &mut OpenThread, by: &By, why: &str) -> Result<()> {
    thread.archived = true;
    tx.emit(DomainEvent::ThreadArchived(thread.id.clone()));
    workspaces::schedule_settling(tx, thread)?;
    budgets::reset(tx, &thread.id)?;
    for grant in grants::live_grants(tx.read(), &thread.id)? {
        grants::revoke(tx, grant, by, why)?;
    }
    runs::end_active(tx, thread, Ending::Interrupted, Some(why))?;
    runs::cancel_all(tx, thread).map(drop)
}

/// An audit entry with what decides the thread's authority.
pub(crate) fn record<'a>(
    tx: &mut WriteTx,
    by: &By,
    fact: fn(ThreadDetail<'a>) -> Fact<'a>,
    thread: &'a Thread,
) -> Result<()> {
    Event::new(by, fact(thread.into())).thread(tx.context.address(&thread.id)).record(tx)
}
