//! When a thread's next run starts, for each kind of host.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{
    kernel::{
        ReadTx, Result, Server, Service, WriteTx,
        access::Caller,
        context::{
            presence::{Blocked, Waiter},
            threads,
        },
        identity::credentials::ThreadCredential,
        mailbox::{budgets::Owners, runs},
    },
    model::{Address, AgentEvent, AgentState, Host, MessageKind, Thread, ThreadId, Timestamp, WaitingFor},
    service::hosts::slots::{BACKLOG, WORKING},
};

const ANY_RUN_AFTER: SignedDuration = SignedDuration::from_secs(20);

/// Starts the thread's next run or gets it in line for a slot, and keeps `WORKING` up to date.
pub(in crate::service) fn thread_changed(tx: &mut WriteTx, server: Server, id: &ThreadId) -> Result<()> {
    let Some(thread) = tx.db.thread(id)? else { return Ok(()) };

    match thread.host {
        Host::Managed(_) => {
            update_indexes(tx, &thread)?;
            tx.note_slots_changed();
        }
        // An open inbox would start the run anyway. Doing so here saves it a second commit.
        Host::External if tx.context.presence.is_blocked(&Waiter::Inbox(id.clone())) => {
            tx.with_thread_if_changed(server, id, runs::start_next)?;
        }
        // A T3 thread's run is started by the courier, once it has read the thread's modes from T3.
        Host::External | Host::T3(_) => {}
    }
    Ok(())
}

fn update_indexes(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    let (id, state) = (&thread.id, &thread.agent_state);
    let is_blocked = state.block().is_some();
    if thread.active_run.is_some() || *state == AgentState::Stopping || (is_blocked && thread.held > 0) {
        tx.db.put(&WORKING, id, &(id.clone(), !state.holds_slot()))?;
    } else {
        tx.db.remove(&WORKING, id)?;
    }
    if wants_slot(thread) && !tx.db.has(&BACKLOG, id)? {
        tx.db.put(&BACKLOG, id, &(tx.now(), id.clone()))?;
    }
    Ok(())
}

fn wants_slot(thread: &Thread) -> bool {
    let has_run_to_start = thread.active_run.is_none() && thread.ready > 0;
    matches!(thread.host, Host::Managed(_))
        && (has_run_to_start || thread.agent_state == AgentState::Waiting(WaitingFor::Slot))
}

/// Who gets a free slot first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    User,
    /// It gave up its slot to wait, and the wait has ended.
    Resuming,
    Other,
}

/// Gives out the free slots.
///
/// An agent that waits for an approval or for another thread holds no slot, so agents cannot deadlock each other. But
/// one that waits for a thread will soon want its slot back, so that slot starts only a run that may end such a wait.
pub(in crate::service) fn fill_slots(tx: &mut WriteTx, server: Server) -> Result<()> {
    if tx.context.stopping.is_cancelled() || tx.db.all(&BACKLOG).first()?.is_none() {
        return Ok(());
    }
    let (parked, holding): (Vec<_>, Vec<_>) =
        tx.db.all(&WORKING).into_vec()?.into_iter().partition(|(_, parked)| *parked);
    let mut free = tx.context.config.agents.max_working.get().saturating_sub(holding.len());
    if free == 0 {
        return Ok(());
    }
    let mut waiting = Vec::new();
    for (id, _) in parked {
        waiting.extend(waits_for_thread(tx.read(), &id)?.then_some(id));
    }
    let mut begun = Vec::new();
    for (priority, since, thread) in line_up(tx)? {
        if free == 0 {
            break;
        }
        if thread.active_run.is_some() {
            tx.with_thread(server, &thread.id, |_, thread| {
                thread.apply(AgentEvent::Resumes(WaitingFor::Slot));
                Ok(())
            })?;
            free -= 1;
        } else if priority == Priority::User
            || ((free > waiting.len() || may_end_wait(tx.read(), &thread, since, &waiting)?)
                && has_room(tx.read(), &thread, &begun)?)
        {
            let started = tx.with_thread_if_changed(server, &thread.id, runs::start_next)?.is_some();
            free -= usize::from(started);
            begun.extend(started.then(|| Owners::of(&thread)));
        }
        if !wants_slot(&threads::find(tx.read(), &thread.id)?) {
            tx.db.remove(&BACKLOG, &thread.id)?;
        }
    }
    Ok(())
}

/// A wait begins and ends in memory a moment before the agent's stored state follows, so either counts.
fn waits_for_thread(tx: ReadTx, id: &ThreadId) -> Result<bool> {
    Ok(tx.context.presence.is_blocked(&Waiter::Thread(id.clone()))
        || tx.db.thread(id)?.is_some_and(|thread| thread.agent_state == AgentState::Waiting(WaitingFor::Thread)))
}

/// Whether the limit on started threads lets this one begin a run, beside those at work and those that have just `begun`.
/// A task past the limit is refused, but a result or an answer cannot be, and waits here.
fn has_room(tx: ReadTx, thread: &Thread, begun: &[Owners]) -> Result<bool> {
    if thread.started.is_none() {
        return Ok(true);
    }
    let mut working = begun.to_vec();
    for row in tx.db.all(&WORKING) {
        let other = threads::find(tx, &row?.0)?;
        working.extend(other.active_run.is_some().then(|| Owners::of(&other)));
    }
    Ok(Owners::of(thread).may_add_to(&working))
}

/// The threads that want a slot, in the order in which they get one, and since when each has wanted it.
fn line_up(tx: &mut WriteTx) -> Result<Vec<(Priority, Timestamp, Thread)>> {
    let mut line = Vec::new();
    for (since, id) in tx.db.all(&BACKLOG).into_vec()? {
        let Some(thread) = tx.db.thread(&id)?.filter(wants_slot) else {
            tx.db.remove(&BACKLOG, &id)?;
            continue;
        };
        let next = || runs::queued(tx.read(), &id, false).next().transpose();
        let priority = match runs::active(tx.read(), &thread)?.map_or_else(next, |run| Ok(Some(run)))? {
            Some(run) if run.message.kind() == MessageKind::User => Priority::User,
            _ if thread.active_run.is_some() => Priority::Resuming,
            _ => Priority::Other,
        };
        line.push((priority, since, thread));
    }
    line.sort_by_key(|(priority, since, _)| (*priority, *since));
    Ok(line)
}

/// Whether one of the `waiting` threads has work queued here. A wait can also depend on a run by way of a third thread,
/// so after a while any run counts.
fn may_end_wait(tx: ReadTx, thread: &Thread, since: Timestamp, waiting: &[ThreadId]) -> Result<bool> {
    for id in waiting {
        if tx.db.sent(&(thread.id.clone(), tx.context.address(id)))?.is_some_and(|sent| sent.queued > 0) {
            return Ok(true);
        }
    }
    Ok(tx.now().duration_since(since) >= ANY_RUN_AFTER)
}

/// A call that is blocked on another thread, until this is dropped.
pub(crate) struct ThreadBlock<'a> {
    blocked: Option<Blocked<'a>>,
    /// Given for a managed agent, which has given up its slot.
    parked: Option<(&'a Arc<Service>, ThreadCredential)>,
}

impl Drop for ThreadBlock<'_> {
    fn drop(&mut self) {
        self.blocked = None;
        if let Some((service, thread)) = self.parked.take() {
            service.follow_waits(thread);
        }
    }
}

impl Service {
    /// Counts the caller as blocked on another thread. A managed agent gives up its working slot meanwhile.
    pub fn block_on_thread<'a>(self: &'a Arc<Self>, caller: &Caller) -> Result<ThreadBlock<'a>> {
        let credential = match caller {
            Caller::Thread(credential) => credential,
            Caller::Remote { environment, thread, .. } => {
                let waiter = Waiter::Remote(Address::new(environment.clone(), thread.thread_id.clone()));
                return Ok(ThreadBlock { blocked: Some(self.presence.block(waiter)?), parked: None });
            }
        };
        let thread = credential.thread();
        let blocked = Some(self.presence.block(Waiter::Thread(thread.clone()))?);
        let parked = self.read(|tx| Ok(tx.db.has(&WORKING, thread)?))?.then(|| (self, credential.clone()));
        if parked.is_some() {
            self.follow_waits(credential.clone());
        }
        Ok(ThreadBlock { blocked, parked })
    }

    /// Brings the agent's state in line with whether it has a wait open. Nothing waits for the write.
    fn follow_waits(self: &Arc<Self>, credential: ThreadCredential) {
        drop(self.write(move |tx| {
            let is_waiting = tx.context.presence.is_blocked(&Waiter::Thread(credential.thread().clone()));
            let event = if is_waiting { AgentEvent::Waits } else { AgentEvent::Resumes };
            tx.note_wait(&credential, event(WaitingFor::Thread))
        }));
    }
}
