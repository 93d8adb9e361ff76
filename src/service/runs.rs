//! The life of a run, from the queue to its end. External and managed threads share all of it.
//!
//! These functions change the `Thread` that they are given, and the caller saves it.

use super::{ReadTx, Result, WriteTx, managed, threads, timeline};
use crate::{
    model::{
        Address, GrantId, HeldReason, Message, MessageKind, Modes, Run, RunId, RunStatus, Sender, Subscriber, Thread,
        ThreadId, random_suffix,
    },
    store::{
        Change,
        tables::{ATTACHMENTS, OPEN_RUNS, Owner, PAUSE, QUEUE, RUNS, SENT, Sent, THREADS, WORKING, run},
    },
};

/// Agents' messages from a thread's own project have this many times the loop limit.
const OWN_PROJECT_FACTOR: u32 = 10;

/// Stores the text of a new message. Without a correlation id, it starts a new chain.
pub(crate) fn message(
    tx: &mut WriteTx,
    thread: &mut Thread,
    kind: MessageKind,
    sender: Option<Sender>,
    text: &str,
    correlation_id: Option<String>,
) -> Result<Message> {
    Ok(Message {
        id: format!("msg_{}", random_suffix()),
        kind,
        text: timeline::store_text(tx, thread, text)?,
        sender,
        grant: None,
        correlation_id: correlation_id.unwrap_or_else(new_correlation_id),
        in_reply_to: None,
        attached: Vec::new(),
        origin_grant: None,
    })
}

pub(crate) fn new_correlation_id() -> String {
    format!("cor_{}", random_suffix())
}

/// Counts an agent's message against the loop limit, and says whether it is past it.
pub(super) fn count(tx: &WriteTx, thread: &mut Thread, message: &Message) -> bool {
    let limit = tx.service.settings.loop_limit;
    let (count, limit) = match message.grant {
        Some(_) => (&mut thread.foreign_count, limit),
        None => (&mut thread.local_count, limit.saturating_mul(OWN_PROJECT_FACTOR)),
    };
    *count = count.saturating_add(1);
    *count > limit
}

/// Counts an agent's message, and says why it must be held, if it must.
pub(super) fn hold_for(tx: &WriteTx, thread: &mut Thread, message: &Message, ceiling: Modes) -> Option<HeldReason> {
    let past_limit = count(tx, thread, message).then_some(HeldReason::LoopLimit);
    if thread.modes.within(ceiling) { past_limit } else { Some(HeldReason::ModeCeiling) }
}

/// How a message is to wait.
#[derive(Default)]
pub(crate) struct Queuing {
    pub held: Option<HeldReason>,
    pub ceiling: Option<Modes>,
    pub subscriber: Option<Subscriber>,
    /// Ahead of all that is queued.
    pub first: bool,
}

/// Places start high, so that there is always one before the first.
const MIDDLE: u64 = 1 << 48;

pub(super) fn last_place(thread: &mut Thread) -> u64 {
    MIDDLE + thread.next_serial()
}

pub(crate) fn enqueue(tx: &mut WriteTx, thread: &mut Thread, message: Message, queuing: Queuing) -> Result<Run> {
    thread.run_count += 1;
    let run = Run {
        id: RunId::generate(thread.run_count),
        ordinal: thread.run_count,
        status: RunStatus::Queued,
        message,
        place: if queuing.first { MIDDLE - thread.next_serial() } else { last_place(thread) },
        held: queuing.held,
        ceiling: queuing.ceiling,
        subscribers: queuing.subscriber.into_iter().collect(),
        steers: Vec::new(),
        pauses: 0,
        result: None,
        requested_at: tx.now,
        started_at: None,
        completed_at: None,
    };
    thread.latest_run = Some(run.id.clone());
    for owner in owners(&run) {
        tx.db.put(&OPEN_RUNS, &(owner, thread.id.clone(), run.ordinal), &(thread.id.clone(), run.ordinal))?;
    }
    for attached in &run.message.attached {
        tx.db.put(&ATTACHMENTS, &(thread.id.clone(), attached.clone(), run.ordinal), attached)?;
    }
    update_sent(tx, thread, &run.message, |sent| *sent = Sent { newest: run.ordinal, queued: sent.queued + 1 })?;
    enter_queue(tx, thread, &run)?;
    Ok(run)
}

/// Adds a message to the active run.
pub(super) fn steer(
    tx: &mut WriteTx,
    thread: &mut Thread,
    run: &mut Run,
    message: Message,
    subscriber: Option<Subscriber>,
) -> Result<()> {
    update_sent(tx, thread, &message, |sent| sent.newest = run.ordinal)?;
    let position = timeline::append_message(tx, thread, run, message)?;
    run.steers.push(position);
    let subscriber = subscriber.filter(|new| run.subscribers.iter().all(|old| old.address != new.address));
    run.subscribers.extend(subscriber);
    save(tx, thread, run)
}

fn owners(run: &Run) -> impl Iterator<Item = Owner> + use<> {
    let sender = run.message.sender.as_ref().filter(|_| run.message.kind == MessageKind::Send);
    let sender = sender.map(|sender| Owner::Sender(sender.address.clone()));
    run.message.grant.clone().map(Owner::Grant).into_iter().chain(sender)
}

fn update_sent(tx: &mut WriteTx, thread: &Thread, message: &Message, update: impl FnOnce(&mut Sent)) -> Result<()> {
    let Some(author) = message.author() else { return Ok(()) };
    let key = (thread.id.clone(), author.clone());
    let mut sent = tx.db.get(&SENT, &key)?.unwrap_or_default();
    update(&mut sent);
    Ok(tx.db.put(&SENT, &key, &sent)?)
}

pub(crate) fn save(tx: &mut WriteTx, thread: &Thread, run: &Run) -> Result<()> {
    // A source is shown how the work that it handed over stands.
    if let (Some(sender), Some(_)) = (&run.message.sender, &run.message.origin_grant) {
        tx.db.announce(Change::Link(sender.address.environment.clone()));
    }
    Ok(tx.db.put(&RUNS, &(thread.id.clone(), run.ordinal), run)?)
}

fn enter_queue(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    tx.db.put(&QUEUE, &(thread.id.clone(), run.held.is_some(), run.place), &run.ordinal)?;
    if run.held.is_some() {
        thread.held += 1;
        tx.db.announce(Change::Held(thread.id.clone(), run.id.clone()));
    } else {
        thread.ready += 1;
    }
    save(tx, thread, run)
}

fn leave_queue(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    tx.db.remove(&QUEUE, &(thread.id.clone(), run.held.is_some(), run.place))?;
    *(if run.held.is_some() { &mut thread.held } else { &mut thread.ready }) -= 1;
    Ok(())
}

/// Holds or frees a queued run, or gives it another place.
pub(super) fn requeue(
    tx: &mut WriteTx,
    thread: &mut Thread,
    run: &mut Run,
    held: Option<HeldReason>,
    place: u64,
) -> Result<()> {
    leave_queue(tx, thread, run)?;
    (run.held, run.place) = (held, place);
    enter_queue(tx, thread, run)
}

/// The held runs, or those that may start, in order.
pub(crate) fn queued<'a>(tx: ReadTx<'a>, thread: &ThreadId, held: bool) -> impl Iterator<Item = Result<Run>> + use<'a> {
    let thread = thread.clone();
    tx.db
        .scan(&QUEUE, &(thread.clone(), held))
        .map(move |ordinal| Ok(tx.db.need(&RUNS, &(thread.clone(), ordinal?))?))
}

/// The first run that is neither held nor stopped by the pause.
pub(crate) fn next_ready(tx: ReadTx, thread: &Thread) -> Result<Option<Run>> {
    if thread.ready == 0 {
        return Ok(None);
    }
    let paused = tx.db.has(&PAUSE, &())?;
    queued(tx, &thread.id, false)
        .find(|run| !(paused && run.as_ref().is_ok_and(|run| run.message.grant.is_some())))
        .transpose()
}

pub(crate) fn active(tx: ReadTx, thread: &Thread) -> Result<Option<Run>> {
    Ok(thread.active_run.as_ref().map(|id| run(tx.db, &thread.id, id)).transpose()?.flatten())
}

/// Starts an idle thread's next run. Those ahead of it whose ceiling the thread has outgrown are held.
pub(super) fn start_next(tx: &mut WriteTx, thread: &mut Thread) -> Result<Option<Run>> {
    while thread.active_run.is_none()
        && let Some(mut run) = next_ready(tx.read(), thread)?
    {
        if run.ceiling.is_some_and(|ceiling| !thread.modes.within(ceiling)) {
            let place = run.place;
            requeue(tx, thread, &mut run, Some(HeldReason::ModeCeiling), place)?;
            continue;
        }
        leave_queue(tx, thread, &run)?;
        update_sent(tx, thread, &run.message, |sent| sent.queued -= 1)?;
        timeline::append_message(tx, thread, &run, run.message.clone())?;
        run.started_at = Some(tx.now);
        thread.active_run = Some(run.id.clone());
        let status = if thread.agent.is_some() { RunStatus::Starting } else { RunStatus::Running };
        set_status(tx, thread, &mut run, status)?;
        return Ok(Some(run));
    }
    Ok(None)
}

/// Moves the active run among `starting`, `running` and `waiting`.
pub(crate) fn set_status(tx: &mut WriteTx, thread: &mut Thread, run: &mut Run, status: RunStatus) -> Result<()> {
    if status == RunStatus::Waiting && run.status != RunStatus::Waiting {
        run.pauses += 1;
    }
    (run.status, thread.run_status) = (status, Some(status));
    if thread.agent.is_some() {
        tx.db.put(&WORKING, &thread.id, &(thread.id.clone(), status == RunStatus::Waiting))?;
    }
    save(tx, thread, run)
}

/// Ends the active run, if there is one. `result` is its final answer, or why it has none.
pub(crate) fn end_active(
    tx: &mut WriteTx,
    thread: &mut Thread,
    status: RunStatus,
    result: Option<&str>,
) -> Result<Option<Run>> {
    let Some(mut run) = active(tx.read(), thread)? else { return Ok(None) };
    run.result = result.map(|text| timeline::store_text(tx, thread, text)).transpose()?;
    (thread.active_run, thread.run_status) = (None, Some(status));
    if thread.agent.is_some() {
        tx.db.remove(&WORKING, &thread.id)?;
        managed::wind_up(tx, thread, &run)?;
    }
    if status == RunStatus::Failed {
        tx.db.announce(Change::Failed(thread.id.clone(), run.id.clone()));
    }
    close(tx, thread, run, status).map(Some)
}

/// Takes a queued run out of the queue for good.
pub(crate) fn cancel(tx: &mut WriteTx, thread: &mut Thread, run: Run) -> Result<Run> {
    leave_queue(tx, thread, &run)?;
    update_sent(tx, thread, &run.message, |sent| sent.queued -= 1)?;
    for attached in &run.message.attached {
        tx.db.remove(&ATTACHMENTS, &(thread.id.clone(), attached.clone(), run.ordinal))?;
    }
    close(tx, thread, run, RunStatus::Cancelled)
}

pub(crate) fn cancel_all(tx: &mut WriteTx, thread: &mut Thread) -> Result<usize> {
    let all = queued(tx.read(), &thread.id, false).chain(queued(tx.read(), &thread.id, true));
    all.collect::<Result<Vec<_>>>()?.into_iter().try_fold(0, |count, run| cancel(tx, thread, run).map(|_| count + 1))
}

fn close(tx: &mut WriteTx, thread: &Thread, mut run: Run, status: RunStatus) -> Result<Run> {
    (run.status, run.held, run.completed_at) = (status, None, Some(tx.now));
    for owner in owners(&run) {
        tx.db.remove(&OPEN_RUNS, &(owner, thread.id.clone(), run.ordinal))?;
    }
    save(tx, thread, &run)?;
    tx.pending.end(thread, &run);
    Ok(run)
}

fn open(tx: ReadTx, owner: &Owner) -> Result<Vec<(ThreadId, Run)>> {
    tx.db
        .scan(&OPEN_RUNS, owner)
        .map(|key| key.and_then(|key| Ok((key.0.clone(), tx.db.need(&RUNS, &key)?))))
        .map(|run| Ok(run?))
        .collect()
}

/// The runs that came under a grant and have not ended, each with its thread.
pub(crate) fn open_under(tx: ReadTx, grant: &GrantId) -> Result<Vec<(ThreadId, Run)>> {
    open(tx, &Owner::Grant(grant.clone()))
}

/// The work that a thread handed to threads here and that has not ended.
pub(crate) fn open_from(tx: ReadTx, sender: &Address) -> Result<Vec<(ThreadId, Run)>> {
    open(tx, &Owner::Sender(sender.clone()))
}

/// Cancels what is queued under a grant or, for a link, under one grant of its source. It saves the threads itself.
pub(crate) fn cancel_under(tx: &mut WriteTx, grant: &GrantId, origin: Option<&GrantId>) -> Result<usize> {
    let mut count = 0;
    for (id, run) in open_under(tx.read(), grant)? {
        if run.status == RunStatus::Queued && (origin.is_none() || origin == run.message.origin_grant.as_ref()) {
            let mut thread = tx.db.need(&THREADS, &id)?;
            cancel(tx, &mut thread, run)?;
            threads::save(tx, &mut thread)?;
            count += 1;
        }
    }
    Ok(count)
}
