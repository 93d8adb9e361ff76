//! Adding a thread and archiving one, for the user or for a host.

use serde_json::json;

use super::workspaces;
use crate::{
    model::{Ending, Thread},
    service::{
        Refusal, Result, WriteTx,
        audit::{self, Event},
        context::{
            DomainEvent,
            threads::{self, OpenThread},
        },
        grants,
        mailbox::{budgets, runs},
    },
    store::tables::{DELETED_THREADS, THREADS, THREADS_BY_PROJECT},
};

/// Stores a new thread. `actor` is written as in the audit log.
pub(crate) fn create(tx: &mut WriteTx, mut thread: Thread, actor: &str) -> Result<Thread> {
    let id = thread.id.clone();
    if tx.db.has(&THREADS, &id)? || tx.db.has(&DELETED_THREADS, &id)? {
        return Err(Refusal::conflict(format!("the thread id {id} is taken, or once was; choose another")));
    }
    record(tx, actor, "thread.created", &thread)?;
    thread.created_seq = audit::length(tx.read())?;
    tx.db.put(&THREADS_BY_PROJECT, &(thread.project.clone(), id.clone()), &id)?;
    threads::store(tx, &thread).map(|()| thread)
}

/// Revokes the thread's grants, interrupts its run, cancels its queue and has a clean workspace removed.
pub(crate) fn archive(tx: &mut WriteTx, thread: &mut OpenThread, actor: &str, why: &str) -> Result<()> {
    thread.archived = true;
    tx.emit(DomainEvent::ThreadArchived(thread.id.clone()));
    workspaces::schedule_settling(tx, thread)?;
    budgets::reset(tx, &thread.id)?;
    for grant in grants::live_grants(tx.read(), &thread.id)? {
        grants::revoke(tx, grant, actor, why)?;
    }
    runs::end_active(tx, thread, Ending::Interrupted, Some(why))?;
    runs::cancel_all(tx, thread).map(drop)
}

/// An audit entry with what decides the thread's authority.
pub(crate) fn record(tx: &mut WriteTx, actor: &str, kind: &str, thread: &Thread) -> Result<()> {
    let detail = json!({
        "projectId": thread.project, "runtimeMode": thread.modes.as_target().runtime, "interactionMode": thread.modes.as_target().interaction,
        "agent": thread.host.agent(), "archived": thread.archived,
    });
    Event::by(actor, kind).thread(tx.context.address(&thread.id)).detail(detail).record(tx)
}
