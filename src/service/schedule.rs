//! What follows from a request, in its own transaction: results go to those who asked, and runs that can start do.

use super::{Result, WriteTx, presence::Waiter, runs, send, threads};
use crate::{
    model::{Run, Thread, ThreadId},
    store::tables::{BACKLOG, THREADS, WORKING},
};

#[derive(Default)]
pub(super) struct Pending {
    /// Threads that are idle and have a run ready.
    startable: Vec<ThreadId>,
    /// Runs that ended and have subscribers.
    ended: Vec<(ThreadId, Run)>,
    /// Whether a working slot may have come free, or a thread may want one.
    dispatch: bool,
}

impl Pending {
    pub fn touch(&mut self, thread: &Thread) {
        self.dispatch |= thread.agent.is_some();
        if thread.active_run.is_none() && thread.ready > 0 && !self.startable.contains(&thread.id) {
            self.startable.push(thread.id.clone());
        }
    }

    pub fn end(&mut self, thread: &Thread, run: &Run) {
        if !run.subscribers.is_empty() {
            self.ended.push((thread.id.clone(), run.clone()));
        }
    }
}

/// Has the managed threads that wait for a slot looked at again.
pub(crate) fn look_again(tx: &mut WriteTx) {
    tx.pending.dispatch = true;
}

/// Call it only when every changed thread is saved.
pub(super) fn settle(tx: &mut WriteTx) -> Result<()> {
    for (thread, run) in std::mem::take(&mut tx.pending.ended) {
        send::return_result(tx, &thread, &run)?;
    }
    for id in std::mem::take(&mut tx.pending.startable) {
        let Some(thread) = tx.db.get(&THREADS, &id)? else { continue };
        if thread.agent.is_some() {
            if !tx.db.has(&BACKLOG, &id)? {
                tx.db.put(&BACKLOG, &id, &(tx.now, id.clone()))?;
            }
        } else if tx.service.presence.is_blocked(&Waiter::Inbox(id)) {
            // An open inbox would start the run anyway. Doing so here saves it a second commit.
            start(tx, thread)?;
        }
    }
    if std::mem::take(&mut tx.pending.dispatch) { dispatch(tx) } else { Ok(()) }
}

/// Starts the thread's next run if it can, and saves the thread if that changed anything.
pub(super) fn start(tx: &mut WriteTx, mut thread: Thread) -> Result<(Thread, Option<Run>)> {
    let held = thread.held;
    let started = runs::start_next(tx, &mut thread)?;
    if started.is_some() || thread.held != held {
        threads::save(tx, &mut thread)?;
    }
    Ok((thread, started))
}

/// Gives the free slots to the managed threads that have waited longest. An agent that waits for an approval or for
/// another thread takes no slot, so agents cannot deadlock each other.
fn dispatch(tx: &mut WriteTx) -> Result<()> {
    if tx.service.stopping.is_cancelled() || tx.db.all(&BACKLOG).first()?.is_none() {
        return Ok(());
    }
    let working = tx.db.all(&WORKING).into_vec()?.into_iter();
    let working =
        working.filter(|(id, waiting)| !waiting && !tx.service.presence.is_blocked(&Waiter::Thread(id.clone())));
    let mut free = tx.service.config.agents.max_working.get().saturating_sub(working.count());
    let mut backlog = if free > 0 { tx.db.all(&BACKLOG).into_vec()? } else { Vec::new() };
    backlog.sort();
    for (_, id) in backlog {
        if free == 0 {
            break;
        }
        let thread = tx.db.get(&THREADS, &id)?.filter(|thread| thread.agent.is_some());
        let outcome = thread.map(|thread| start(tx, thread)).transpose()?;
        free -= usize::from(matches!(outcome, Some((_, Some(_)))));
        // Only a run that the pause keeps from starting leaves its thread in the backlog.
        if outcome.is_none_or(|(thread, _)| thread.active_run.is_some() || thread.ready == 0) {
            tx.db.remove(&BACKLOG, &id)?;
        }
    }
    Ok(())
}
