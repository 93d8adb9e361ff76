//! The life of a run, from the queue to its end, whoever hosts its thread.

use super::{
    handoffs,
    plan::{Candidate, Mailbox, Plan, Trigger, Undeliverable, plan},
    queue, timeline,
};
use crate::{
    kernel::{
        ReadTx, Refusal, Result, Server, User, WriteTx,
        context::threads::{self, OpenThread},
        store::{
            Change,
            tables::{self, ATTACHMENTS, OPEN_RUNS, Owner, QUEUE, RUNS, THREADS},
        },
    },
    model::{
        Address, AgentEvent, Body, Ending, GrantId, Holds, Item, ItemType, Message, Phase, ResultHold, Run, RunId,
        RunState, RunStatus, Thread, ThreadId, WaitingFor, random_suffix,
    },
};

pub(crate) fn new_correlation_id() -> String {
    format!("cor_{}", random_suffix())
}

/// The correlation id of a message from `sender`: that of the run that it is working on, else a new one.
pub(crate) fn correlation_id_for(tx: ReadTx, sender: Option<&Thread>) -> Result<String> {
    let working_on = sender.map(|thread| active(tx, thread)).transpose()?.flatten();
    Ok(working_on.map_or_else(new_correlation_id, |run| run.message.correlation_id))
}

/// The thread's run with the id that a caller wrote.
pub(crate) fn named(tx: ReadTx, thread: &ThreadId, id: &str) -> Result<Run> {
    let run = id.parse().ok().map(|id| tables::run(tx.db, thread, &id)).transpose()?.flatten();
    run.ok_or_else(Refusal::no_such_run)
}

pub(crate) fn active(tx: ReadTx, thread: &Thread) -> Result<Option<Run>> {
    threads::active_run(tx, thread)
}

/// The held runs, or those that may start, in order.
pub(crate) fn queued<'a>(tx: ReadTx<'a>, thread: &ThreadId, held: bool) -> impl Iterator<Item = Result<Run>> + use<'a> {
    let thread = thread.clone();
    tx.db
        .scan(&QUEUE, &(thread.clone(), held))
        .map(move |ordinal| Ok(tx.db.need(&RUNS, &(thread.clone(), ordinal?))?))
}

/// The runs that may start, then the held ones.
pub(crate) fn all_queued(tx: ReadTx, thread: &ThreadId) -> Result<Vec<Run>> {
    queued(tx, thread, false).chain(queued(tx, thread, true)).collect()
}

/// The first run that is to start or be held when the thread is idle.
pub(crate) fn next_due(tx: ReadTx, thread: &Thread) -> Result<Option<(Run, Plan)>> {
    if thread.ready == 0 {
        return Ok(None);
    }
    let mailbox = Mailbox::of(tx, thread)?;
    for run in queued(tx, &thread.id, false) {
        let run = run?;
        match plan(Candidate::stored(&run), Trigger::Due, &mailbox)? {
            Plan::Queue => {}
            plan => return Ok(Some((run, plan))),
        }
    }
    Ok(None)
}

/// What `plan` says now of a run that has left the queue, and that its host has yet to take.
pub(crate) fn plan_due(tx: ReadTx, thread: &Thread, run: &Run) -> Result<Plan> {
    Ok(plan(Candidate::stored(run), Trigger::Due, &Mailbox::of(tx, thread)?)?)
}

/// Starts an idle thread's next run, and holds those ahead of it that may no longer start.
pub(crate) fn start_next(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<Option<Run>> {
    while thread.active_run.is_none()
        && let Some((mut run, plan)) = next_due(tx.read(), thread)?
    {
        if let Plan::Hold(holds) = plan {
            queue::set_holds(tx, thread, &mut run, holds, None)?;
            continue;
        }
        start(tx, thread, &mut run)?;
        return Ok(Some(run));
    }
    Ok(None)
}

fn start(tx: &mut WriteTx, thread: &mut OpenThread, run: &mut Run) -> Result<()> {
    queue::take(tx, thread, run)?;
    if run.attempts == 0 {
        timeline::append_message(tx, thread, run, ItemType::UserMessage, run.message.clone())?;
    }
    thread.row.agent_state.apply(AgentEvent::RunStarted);
    thread.row.active_run = Some(run.id.clone());
    thread.row.previous_status = thread.run_status;
    enter_phase(tx, thread, run, thread.host.first_phase())
}

/// Who wrote a prompt that a thread's host shows by itself.
#[derive(Clone, Copy)]
pub(crate) enum Observed {
    User,
    Host,
}

/// Records a turn that an idle thread's host has begun by itself. It delivers nothing, so it takes no permit.
pub(crate) fn start_observed(
    tx: &mut WriteTx,
    _: &User,
    thread: &mut OpenThread,
    by: Observed,
    text: &str,
) -> Result<Run> {
    let message = observed(tx, thread, by, text)?;
    let mut run = queue::new_run(tx, thread, message, None, None);
    queue::add(tx, thread, &run)?;
    start(tx, thread, &mut run).map(|()| run)
}

/// Records a message that the thread's host has added to a turn by itself.
pub(crate) fn add_observed(
    tx: &mut WriteTx,
    _: &User,
    thread: &mut OpenThread,
    run: &Run,
    by: Observed,
    text: &str,
) -> Result<()> {
    let message = observed(tx, thread, by, text)?;
    timeline::append_message(tx, thread, run, ItemType::UserMessage, message).map(drop)
}

fn observed(tx: &mut WriteTx, thread: &mut OpenThread, by: Observed, text: &str) -> Result<Message> {
    let body = match by {
        Observed::User => Body::User { attached: Vec::new() },
        Observed::Host => Body::Notice,
    };
    Ok(Message::new(timeline::store_text(tx, thread, text)?, new_correlation_id(), body))
}

/// Adds the message of `new`, which is not stored, to the active run, and gives that run.
pub(super) fn steer(tx: &mut WriteTx, thread: &mut OpenThread, new: Run) -> Result<Run> {
    let mut run = active(tx.read(), thread)?.ok_or(Undeliverable::NoActiveRun)?;
    queue::update_sent(tx, thread, &new.message, |sent| sent.newest = run.ordinal)?;
    let is_from_thread = new.message.sender().is_some();
    let position = timeline::append_message(tx, thread, &run, ItemType::UserMessage, new.message)?;
    run.steers.push(position);
    if is_from_thread && run.is_for_other_project() {
        run.result_hold = ResultHold::Held;
    }
    let subscriber = new.subscribers.into_iter().find(|new| run.subscriber(&new.address).is_none());
    run.subscribers.extend(subscriber);
    queue::save(tx, &thread.id, &run).map(|()| run)
}

/// Moves the active run among `starting`, `running` and `waiting`.
pub(crate) fn set_phase(tx: &mut WriteTx, thread: &mut OpenThread, phase: Phase) -> Result<()> {
    let mut run = active(tx.read(), thread)?.ok_or_else(Refusal::no_such_run)?;
    enter_phase(tx, thread, &mut run, phase)
}

fn enter_phase(tx: &mut WriteTx, thread: &mut OpenThread, run: &mut Run, phase: Phase) -> Result<()> {
    let is_managed = thread.host.agent().is_some();
    let agent = &mut thread.row.agent_state;
    // A turn in T3 Code may be past `running` when it is first read.
    if phase != Phase::Starting {
        agent.apply(AgentEvent::Prompted);
    }
    match (run.status().phase(), phase) {
        (Some(Phase::Waiting), Phase::Waiting) => {}
        (_, Phase::Waiting) => {
            run.pauses += 1;
            agent.apply(AgentEvent::Waits(WaitingFor::Approval));
        }
        (Some(Phase::Waiting), _) => agent.apply(AgentEvent::Resumes(WaitingFor::Approval)),
        (_, Phase::Starting | Phase::Running) => {}
    }
    // Only managed agents share working slots.
    if !is_managed {
        agent.apply(AgentEvent::Resumes(WaitingFor::Slot));
    }
    run.state = RunState::Active { phase, started_at: run.started_at().unwrap_or(tx.now) };
    thread.row.run_status = Some(phase.into());
    queue::save(tx, &thread.id, run)
}

/// Runs `work` if `run` is still the thread's active run.
pub(crate) fn while_active<T>(
    tx: &mut WriteTx,
    _: Server,
    thread: &ThreadId,
    run: &RunId,
    work: impl FnOnce(&mut WriteTx, &mut OpenThread, Run) -> Result<T>,
) -> Result<Option<T>> {
    let Some(thread) = tx.db.get(&THREADS, thread)? else { return Ok(None) };
    let Some(run) = active(tx.read(), &thread)?.filter(|active| active.id == *run) else { return Ok(None) };
    threads::update(tx, &thread.id, |tx, thread| work(tx, thread, run)).map(Some)
}

/// Ends the active run, if there is one. `result` goes to whoever asked for the run, so it holds only the words of the
/// thread's own agent or of the server.
pub(crate) fn end_active(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    ending: Ending,
    result: Option<&str>,
) -> Result<Option<Run>> {
    let Some(mut run) = active(tx.read(), thread)? else { return Ok(None) };
    let result = result.map(|text| timeline::store_text(tx, thread, text)).transpose()?;
    // An interrupted run gives no answer and no file, and so nothing that a steer could have shaped.
    if ending == Ending::Interrupted {
        run.extras.files.clear();
        run.result_hold = ResultHold::None;
    }
    let must_stop = ending == Ending::Interrupted && thread.host.agent().is_some();
    thread.row.active_run = None;
    thread.row.run_status = Some(ending.into());
    thread.row.previous_status = None;
    thread.row.agent_state.apply(if must_stop { AgentEvent::RunInterrupted } else { AgentEvent::RunEnded });
    timeline::close_items(tx, thread, &run)?;
    if ending == Ending::Failed {
        tx.db.announce(Change::Failed(thread.id.clone(), run.id.clone()));
    }
    queue::close(tx, thread, &mut run, ending, result)?;
    Ok(Some(run))
}

/// Returns the active run, in which the agent did nothing, to its place in the queue. Its message stays in the timeline.
pub(crate) fn put_back(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<()> {
    let mut run = active(tx.read(), thread)?.ok_or_else(Refusal::no_such_run)?;
    thread.row.active_run = None;
    thread.row.run_status = thread.row.previous_status.take();
    thread.row.agent_state.apply(AgentEvent::RunEnded);
    timeline::close_items(tx, thread, &run)?;
    run.state = RunState::Queued { holds: Holds::NONE };
    run.attempts += 1;
    queue::give_back(tx, thread, &run)
}

/// Ends the active run with an answer that is not in the timeline yet, and puts it there.
pub(crate) fn finish(tx: &mut WriteTx, thread: &mut OpenThread, ending: Ending, answer: &str) -> Result<()> {
    let Some(run) = end_active(tx, thread, ending, Some(answer))? else { return Ok(()) };
    if let Some(text) = run.result().filter(|_| !answer.is_empty()) {
        let item = timeline::item(tx, thread, &run, ItemType::AssistantMessage, text);
        timeline::put(tx, thread, &Item { status: ending.into(), ..item })?;
    }
    Ok(())
}

/// Takes a queued run out of the queue for good.
pub(crate) fn cancel_queued(tx: &mut WriteTx, thread: &mut OpenThread, id: &RunId) -> Result<Run> {
    let run = tables::run(tx.read().db, &thread.id, id)?.filter(|run| run.status() == RunStatus::Queued);
    cancel(tx, thread, run.ok_or_else(Refusal::no_such_run)?)
}

pub(super) fn cancel(tx: &mut WriteTx, thread: &mut OpenThread, mut run: Run) -> Result<Run> {
    queue::take(tx, thread, &run)?;
    for attached in run.message.attached() {
        tx.db.remove(&ATTACHMENTS, &(thread.id.clone(), attached.clone(), run.ordinal))?;
    }
    if let Body::Result { of, is_follow_up: false, .. } = &run.message.body {
        let recipient = tx.context.address(&thread.id);
        handoffs::note_dropped(tx, &recipient, of)?;
    }
    queue::close(tx, thread, &mut run, Ending::Cancelled, None).map(|()| run)
}

pub(crate) fn cancel_all(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<usize> {
    all_queued(tx.read(), &thread.id)?.into_iter().try_fold(0, |count, run| cancel(tx, thread, run).map(|_| count + 1))
}

fn open(tx: ReadTx, owner: &Owner) -> Result<Vec<(ThreadId, Run)>> {
    let load = |key: (ThreadId, u64)| Ok((key.0.clone(), tx.db.need(&RUNS, &key)?));
    tx.db.scan(&OPEN_RUNS, owner).map(|key| load(key?)).collect()
}

/// The runs that came under a grant and have not ended, each with its thread.
pub(crate) fn open_under(tx: ReadTx, grant: &GrantId) -> Result<Vec<(ThreadId, Run)>> {
    open(tx, &Owner::Grant(grant.clone()))
}

/// The work that a thread handed to threads here and that has not ended.
pub(crate) fn open_from(tx: ReadTx, sender: &Address) -> Result<Vec<(ThreadId, Run)>> {
    open(tx, &Owner::Sender(sender.clone()))
}

/// Ends the work that `sender` handed to threads here, and sends it no result, which would set it to work again. Says
/// how many runs that was.
pub(crate) fn end_all_from(tx: &mut WriteTx, _: &User, sender: &Address, why: &str) -> Result<usize> {
    let open = open_from(tx.read(), sender)?;
    for (id, run) in &open {
        let mut run = run.clone();
        run.subscribers.retain(|subscriber| subscriber.address != *sender);
        queue::save(tx, id, &run)?;
        threads::update(tx, id, |tx, thread| match run.status() {
            RunStatus::Queued => cancel(tx, thread, run).map(drop),
            _ => end_active(tx, thread, Ending::Interrupted, Some(why)).map(drop),
        })?;
    }
    Ok(open.len())
}

/// Cancels what is queued under a grant or, for a link, under one grant of its source.
pub(in crate::kernel) fn cancel_under(tx: &mut WriteTx, grant: &GrantId, origin: Option<&GrantId>) -> Result<usize> {
    let mut count = 0;
    for (id, run) in open_under(tx.read(), grant)? {
        if run.status() == RunStatus::Queued && (origin.is_none() || origin == run.message.origin_grant()) {
            threads::update(tx, &id, |tx, thread| cancel(tx, thread, run))?;
            count += 1;
        }
    }
    Ok(count)
}

/// Moves every open run under the grant `old` to the grant that renews it.
pub(in crate::kernel) fn move_to_grant(tx: &mut WriteTx, old: &GrantId, new: &GrantId) -> Result<()> {
    open_under(tx.read(), old)?.into_iter().try_for_each(|(thread, run)| queue::set_grant(tx, &thread, run, new))
}

/// Ends a queued run as completed without starting it, since its message has been dealt with in another way.
pub(super) fn settle(tx: &mut WriteTx, thread: &mut OpenThread, run: &mut Run) -> Result<()> {
    queue::take(tx, thread, run)?;
    queue::close(tx, thread, run, Ending::Completed, None)
}
