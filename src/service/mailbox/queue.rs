//! A thread's queue, and the rows and counts that go with a run. It decides nothing. These functions change the `Thread`
//! that they are given, and the caller saves it.

use super::plan::Candidate;
use crate::{
    model::{GrantId, HeldReason, Message, MessageKind, Modes, Run, RunId, RunStatus, Subscriber, Thread, ThreadId},
    service::{Result, WriteTx, context::DomainEvent},
    store::{
        Change,
        tables::{ATTACHMENTS, OPEN_RUNS, Owner, QUEUE, RUNS, SENT, Sent},
    },
};

/// Places start high, so that there is always one before the first.
const MIDDLE: u64 = 1 << 48;

pub(super) fn first_place(thread: &mut Thread) -> u64 {
    MIDDLE - thread.next_serial()
}

pub(super) fn last_place(thread: &mut Thread) -> u64 {
    MIDDLE + thread.next_serial()
}

pub(super) fn count_towards_loop_limit(thread: &mut Thread, message: Candidate) {
    let count = thread.loop_count(message.crosses_projects);
    *count = count.saturating_add(message.is_counted().into());
}

/// The thread's next run, for the end of its queue. It is not stored yet.
pub(super) fn new_run(
    tx: &WriteTx,
    thread: &mut Thread,
    message: Message,
    ceiling: Option<Modes>,
    subscriber: Option<Subscriber>,
) -> Run {
    Run {
        id: RunId::generate(thread.run_count + 1),
        ordinal: thread.run_count + 1,
        status: RunStatus::Queued,
        message,
        place: last_place(thread),
        held: None,
        ceiling,
        subscribers: subscriber.into_iter().collect(),
        steers: Vec::new(),
        result_held: false,
        may_run_unconfined: false,
        pauses: 0,
        was_blocked: false,
        attempts: 0,
        follow_ups: 0,
        result: None,
        requested_at: tx.now,
        started_at: None,
        completed_at: None,
    }
}

/// Stores a run from `new_run`.
pub(super) fn add(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    (thread.run_count, thread.latest_run) = (run.ordinal, Some(run.id.clone()));
    for owner in owners(run) {
        tx.db.put(&OPEN_RUNS, &(owner, thread.id.clone(), run.ordinal), &(thread.id.clone(), run.ordinal))?;
    }
    for attached in &run.message.attached {
        tx.db.put(&ATTACHMENTS, &(thread.id.clone(), attached.clone(), run.ordinal), attached)?;
    }
    update_sent(tx, thread, &run.message, |sent| {
        sent.queued += 1;
        // A wait with no run named goes on following the run that asked the question.
        if run.message.kind != MessageKind::Answer {
            sent.newest = run.ordinal;
        }
    })?;
    link(tx, thread, run)
}

/// Takes a run out of the queue, to start or cancel it.
pub(super) fn take(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    unlink(tx, thread, run)?;
    update_sent(tx, thread, &run.message, |sent| sent.queued -= 1)
}

/// Undoes `take`.
pub(super) fn give_back(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    update_sent(tx, thread, &run.message, |sent| sent.queued += 1)?;
    link(tx, thread, run)
}

/// Holds or frees a queued run. With `place`, it moves there.
pub(super) fn set_held(
    tx: &mut WriteTx,
    thread: &mut Thread,
    run: &mut Run,
    held: Option<HeldReason>,
    place: Option<u64>,
) -> Result<()> {
    unlink(tx, thread, run)?;
    (run.held, run.place) = (held, place.unwrap_or(run.place));
    link(tx, thread, run)
}

/// Ends a run that is no longer in the queue.
pub(super) fn close(tx: &mut WriteTx, thread: &Thread, run: &mut Run, status: RunStatus) -> Result<()> {
    (run.status, run.held, run.completed_at) = (status, None, Some(tx.now));
    for owner in owners(run) {
        tx.db.remove(&OPEN_RUNS, &(owner, thread.id.clone(), run.ordinal))?;
    }
    tx.emit(DomainEvent::RunEnded(thread.id.clone(), Box::new(run.clone())));
    save(tx, &thread.id, run)
}

pub(super) fn save(tx: &mut WriteTx, thread: &ThreadId, run: &Run) -> Result<()> {
    // A source is shown how its work stands, and a destination is told when there is room for its replies.
    if let Some(sender) = run.message.sender.as_ref().filter(|sender| !tx.context.is_local(&sender.address)) {
        tx.db.announce(Change::Link(sender.address.environment.clone()));
    }
    Ok(tx.db.put(&RUNS, &(thread.clone(), run.ordinal), run)?)
}

pub(super) fn update_sent(
    tx: &mut WriteTx,
    thread: &Thread,
    message: &Message,
    update: impl FnOnce(&mut Sent),
) -> Result<()> {
    let Some(requester) = message.requester() else { return Ok(()) };
    let key = (thread.id.clone(), requester.clone());
    let mut sent = tx.db.get(&SENT, &key)?.unwrap_or_default();
    update(&mut sent);
    Ok(tx.db.put(&SENT, &key, &sent)?)
}

/// Those under whom `OPEN_RUNS` lists the run.
fn owners(run: &Run) -> impl Iterator<Item = Owner> + use<> {
    let sender = run.message.sender.as_ref().filter(|_| run.message.kind == MessageKind::Send);
    let sender = sender.map(|sender| Owner::Sender(sender.address.clone()));
    run.message.grant.clone().map(Owner::Grant).into_iter().chain(sender)
}

fn link(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    tx.db.put(&QUEUE, &(thread.id.clone(), run.held.is_some(), run.place), &run.ordinal)?;
    if run.held.is_some() {
        thread.held += 1;
        // The user hears of a blocked run once, and not after each retry.
        if !(run.was_blocked && run.held == Some(HeldReason::AgentBlocked)) {
            tx.db.announce(Change::Held(thread.id.clone(), run.id.clone()));
        }
    } else {
        thread.ready += 1;
    }
    save(tx, &thread.id, run)
}

fn unlink(tx: &mut WriteTx, thread: &mut Thread, run: &Run) -> Result<()> {
    tx.db.remove(&QUEUE, &(thread.id.clone(), run.held.is_some(), run.place))?;
    *(if run.held.is_some() { &mut thread.held } else { &mut thread.ready }) -= 1;
    Ok(())
}

/// Moves a run that has not ended to the grant that renews its own.
pub(super) fn set_grant(tx: &mut WriteTx, thread: &ThreadId, mut run: Run, grant: &GrantId) -> Result<()> {
    if let Some(old) = run.message.grant.replace(grant.clone()) {
        tx.db.remove(&OPEN_RUNS, &(Owner::Grant(old), thread.clone(), run.ordinal))?;
    }
    tx.db.put(
        &OPEN_RUNS,
        &(Owner::Grant(grant.clone()), thread.clone(), run.ordinal),
        &(thread.clone(), run.ordinal),
    )?;
    tx.db.announce(Change::Thread(thread.clone()));
    save(tx, thread, &run)
}
