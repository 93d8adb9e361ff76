//! A thread's queue, and the rows and counts that go with a run. It decides nothing.

use super::{handoffs, plan::Candidate};
use crate::{
    kernel::{
        Result, WriteTx,
        context::{DomainEvent, threads::OpenThread},
        store::{
            Change,
            tables::{ATTACHMENTS, OPEN_RUNS, Owner, QUEUE, RUNS, SENT, Sent},
        },
    },
    model::{
        Ending, Extras, GrantId, HeldReason, Holds, Message, MessageKind, Modes, ResultHold, Run, RunId, RunState,
        Subscriber, Thread, ThreadId,
    },
};

/// Places start high, so that there is always one before the first.
const MIDDLE: u64 = 1 << 48;

pub(super) fn first_place(thread: &mut OpenThread) -> u64 {
    MIDDLE - thread.row.next_serial()
}

pub(super) fn last_place(thread: &mut OpenThread) -> u64 {
    MIDDLE + thread.row.next_serial()
}

pub(super) fn count_towards_loop_limit(thread: &mut OpenThread, message: Candidate) {
    let count = thread.row.loop_count(message.crosses_projects);
    *count = count.saturating_add(message.is_counted().into());
}

/// The thread's next run, for the end of its queue. It is not stored yet.
pub(super) fn new_run(
    tx: &WriteTx,
    thread: &mut OpenThread,
    message: Message,
    ceiling: Option<Modes>,
    subscriber: Option<Subscriber>,
) -> Run {
    Run {
        id: RunId::generate(thread.run_count + 1),
        ordinal: thread.run_count + 1,
        state: RunState::Queued { holds: Holds::NONE },
        message,
        place: last_place(thread),

        ceiling,
        subscribers: subscriber.into_iter().collect(),
        steers: Vec::new(),
        result_hold: ResultHold::None,
        may_run_unconfined: false,
        pauses: 0,
        was_blocked: false,
        attempts: 0,
        follow_ups: 0,
        extras: Extras::default(),
        usage: None,
        requested_at: tx.now,
    }
}

/// Stores a run from `new_run`.
pub(super) fn add(tx: &mut WriteTx, thread: &mut OpenThread, run: &Run) -> Result<()> {
    thread.row.run_count = run.ordinal;
    thread.row.latest_run = Some(run.id.clone());
    for owner in owners(run) {
        tx.db.put(&OPEN_RUNS, &(owner, thread.id.clone(), run.ordinal), &(thread.id.clone(), run.ordinal))?;
    }
    for attached in run.message.attached() {
        tx.db.put(&ATTACHMENTS, &(thread.id.clone(), attached.clone(), run.ordinal), attached)?;
    }
    update_sent(tx, thread, &run.message, |sent| {
        sent.queued += 1;
        // A wait with no run named goes on following the run that asked the question.
        if run.message.kind() != MessageKind::Answer {
            sent.newest = run.ordinal;
        }
    })?;
    announce_hold(tx, thread, run);
    link(tx, thread, run)
}

/// Takes a run out of the queue, to start or cancel it.
pub(super) fn take(tx: &mut WriteTx, thread: &mut OpenThread, run: &Run) -> Result<()> {
    unlink(tx, thread, run)?;
    update_sent(tx, thread, &run.message, |sent| sent.queued -= 1)
}

/// Undoes `take`.
pub(super) fn give_back(tx: &mut WriteTx, thread: &mut OpenThread, run: &Run) -> Result<()> {
    update_sent(tx, thread, &run.message, |sent| sent.queued += 1)?;
    link(tx, thread, run)
}

/// Gives a queued run other holds. With `place`, it moves there.
pub(super) fn set_holds(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    run: &mut Run,
    holds: Holds,
    place: Option<u64>,
) -> Result<()> {
    let shown = run.held();
    unlink(tx, thread, run)?;
    run.state = RunState::Queued { holds };
    run.place = place.unwrap_or(run.place);
    if run.held() != shown {
        announce_hold(tx, thread, run);
    }
    link(tx, thread, run)
}

/// The user hears of a blocked run once, and not after each retry.
fn announce_hold(tx: &mut WriteTx, thread: &Thread, run: &Run) {
    if run.held().is_some_and(|reason| !(run.was_blocked && reason == HeldReason::AgentBlocked)) {
        tx.db.announce(Change::Held(thread.id.clone(), run.id.clone()));
    }
}

/// Ends a run that is no longer in the queue.
pub(super) fn close(
    tx: &mut WriteTx,
    thread: &Thread,
    run: &mut Run,
    ending: Ending,
    result: Option<u64>,
) -> Result<()> {
    run.state = RunState::Ended { ending, result, started_at: run.started_at(), completed_at: tx.now };
    for owner in owners(run) {
        tx.db.remove(&OPEN_RUNS, &(owner, thread.id.clone(), run.ordinal))?;
    }
    handoffs::close(tx, run)?;
    tx.emit(DomainEvent::RunEnded(thread.id.clone(), Box::new(run.clone())));
    save(tx, &thread.id, run)
}

pub(super) fn save(tx: &mut WriteTx, thread: &ThreadId, run: &Run) -> Result<()> {
    // A source is shown how its work stands, and a destination is told when there is room for its replies.
    if let Some(sender) = run.message.sender().filter(|sender| !tx.context.is_local(&sender.address)) {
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
    let sender = run.message.sender().filter(|_| run.message.kind() == MessageKind::Send);
    let sender = sender.map(|sender| Owner::Sender(sender.address.clone()));
    run.message.grant().cloned().map(Owner::Grant).into_iter().chain(sender)
}

fn link(tx: &mut WriteTx, thread: &mut OpenThread, run: &Run) -> Result<()> {
    tx.db.put(&QUEUE, &(thread.id.clone(), run.held().is_some(), run.place), &run.ordinal)?;
    if run.held().is_some() {
        thread.row.held += 1;
    } else {
        thread.row.ready += 1;
    }
    save(tx, &thread.id, run)
}

fn unlink(tx: &mut WriteTx, thread: &mut OpenThread, run: &Run) -> Result<()> {
    tx.db.remove(&QUEUE, &(thread.id.clone(), run.held().is_some(), run.place))?;
    if run.held().is_some() {
        thread.row.held -= 1;
    } else {
        thread.row.ready -= 1;
    }
    Ok(())
}

/// Moves a run that has not ended to the grant that renews its own.
pub(super) fn set_grant(tx: &mut WriteTx, thread: &ThreadId, mut run: Run, grant: &GrantId) -> Result<()> {
    if let Some(old) = run.message.grant() {
        tx.db.remove(&OPEN_RUNS, &(Owner::Grant(old.clone()), thread.clone(), run.ordinal))?;
    }
    run.message.set_grant(grant.clone());
    tx.db.put(
        &OPEN_RUNS,
        &(Owner::Grant(grant.clone()), thread.clone(), run.ordinal),
        &(thread.clone(), run.ordinal),
    )?;
    tx.db.announce(Change::Thread(thread.clone()));
    save(tx, thread, &run)
}
