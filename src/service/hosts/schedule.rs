//! When a thread's next run starts, for each kind of host.

use std::sync::Arc;

use super::started;
use crate::{
    model::{Address, Host, RunStatus, ThreadId},
    service::{
        Result, Service, WriteTx,
        access::Caller,
        context::{
            DomainEvent,
            presence::{Blocked, Waiter},
        },
        mailbox::runs,
    },
    store::tables::{BACKLOG, THREADS, WORKING},
};

/// Starts the thread's next run or gets it in line for a slot, and keeps `WORKING` up to date.
pub(in crate::service) fn thread_changed(tx: &mut WriteTx, id: &ThreadId) -> Result<()> {
    let Some(mut thread) = tx.db.get(&THREADS, id)? else { return Ok(()) };
    started::thread_changed(tx, &thread)?;
    match thread.host {
        Host::Managed(_) => {
            if thread.active_run.is_some() {
                tx.db.put(&WORKING, id, &(id.clone(), thread.run_status == Some(RunStatus::Waiting)))?;
            } else if thread.ready > 0 && !tx.db.has(&BACKLOG, id)? {
                tx.db.put(&BACKLOG, id, &(tx.now, id.clone()))?;
            }
            tx.emit(DomainEvent::SlotsChanged);
        }
        // An open inbox would start the run anyway. Doing so here saves it a second commit.
        Host::External if tx.context.presence.is_blocked(&Waiter::Inbox(id.clone())) => {
            runs::start_next(tx, &mut thread)?;
        }
        // A T3 thread's run is started by the courier, once it has read the thread's modes from T3.
        Host::External | Host::T3(_) => {}
    }
    Ok(())
}

/// The thread's active run has ended.
pub(in crate::service) fn free_slot(tx: &mut WriteTx, id: &ThreadId) -> Result<()> {
    if tx.db.remove(&WORKING, id)? {
        tx.emit(DomainEvent::SlotsChanged);
    }
    Ok(())
}

/// Gives the free slots to the managed threads that have waited longest. An agent that waits for an approval or for
/// another thread takes no slot, so agents cannot deadlock each other.
pub(in crate::service) fn fill_slots(tx: &mut WriteTx) -> Result<()> {
    if tx.context.stopping.is_cancelled() || tx.db.all(&BACKLOG).first()?.is_none() {
        return Ok(());
    }
    let working = tx.db.all(&WORKING).into_vec()?.into_iter();
    let working =
        working.filter(|(id, waiting)| !waiting && !tx.context.presence.is_blocked(&Waiter::Thread(id.clone())));
    let mut free = tx.context.config.agents.max_working.get().saturating_sub(working.count());
    let mut backlog = if free > 0 { tx.db.all(&BACKLOG).into_vec()? } else { Vec::new() };
    backlog.sort();
    for (_, id) in backlog {
        if free == 0 {
            break;
        }
        let mut thread = tx.db.get(&THREADS, &id)?.filter(|thread| matches!(thread.host, Host::Managed(_)));
        let started = thread.as_mut().map(|thread| runs::start_next(tx, thread)).transpose()?.flatten();
        free -= usize::from(started.is_some());
        // Only a run that the pause keeps from starting leaves its thread in the backlog.
        if thread.is_none_or(|thread| thread.active_run.is_some() || thread.ready == 0) {
            tx.db.remove(&BACKLOG, &id)?;
        }
    }
    Ok(())
}

impl Service {
    /// Counts the caller as blocked on another thread until the answer is dropped. A managed agent gives up its working
    /// slot meanwhile.
    pub fn block_on_thread(self: &Arc<Self>, caller: &Caller) -> Result<Blocked<'_>> {
        let credential = match caller {
            Caller::Thread(credential) => credential,
            Caller::Remote { environment, thread, .. } => {
                return self
                    .presence
                    .block(Waiter::Remote(Address::new(environment.clone(), thread.thread_id.clone())));
            }
        };
        let blocked = self.presence.block(Waiter::Thread(credential.thread().clone()))?;
        if self.read(|tx| Ok(tx.db.has(&WORKING, credential.thread())?))? {
            drop(self.write(|tx| {
                tx.emit(DomainEvent::SlotsChanged);
                Ok(())
            }));
        }
        Ok(blocked)
    }
}
