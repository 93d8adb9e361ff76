//! Sending an ended run's result to those who asked for it.

use super::{
    admit::{Content, admit},
    handoffs, queue, timeline,
    undelivered::{self, Withheld},
};
use crate::{
    grant::Name,
    kernel::{
        ReadTx, Refusal, Result, WriteTx,
        access::{self, Actor, presented},
        context::threads::OpenThread,
        grants::{self, GrantState},
        store::{
            Change,
            tables::{self, GRANTS, RUNS, THREADS},
        },
    },
    model::{
        Address, Body, Ending, Extras, GrantId, Message, Operation, ResultHold, Run, RunId, RunState, RunStatus,
        Subscriber, Thread, ThreadId,
    },
};

pub(in crate::kernel) const MAX_FOLLOW_UPS: u32 = 5;
const LAST_FOLLOW_UP: &str = "[hallpass] This is the last follow-up. Anything later is only in that thread's timeline.";

/// What a sender who asked is told about an ended run.
fn outcome(tx: ReadTx, thread: &ThreadId, run: &Run) -> Result<String> {
    let result = run.result().map(|text| timeline::text(tx, thread, text)).transpose()?.filter(|text| !text.is_empty());
    Ok(match (run.status(), result) {
        (RunStatus::Completed, Some(answer)) => answer,
        (RunStatus::Completed, None) => "The run completed and gave no answer.".into(),
        (RunStatus::Cancelled, _) => "The run was cancelled before it started.".into(),
        (RunStatus::Failed, Some(cause)) => format!("The run failed: {cause}"),
        (RunStatus::Failed, None) => "The run failed.".into(),
        (_, Some(cause)) => format!("The run was interrupted: {cause}"),
        (_, None) => "The run was interrupted.".into(),
    })
}

/// Sends the result to each subscriber who may still wait on the run.
///
/// A held result is put before the user as a held message: in the queue of the thread that asked for the run or, if that
/// is in another environment, in the worker's own.
pub(in crate::kernel) fn send_all(tx: &mut WriteTx, worker: &ThreadId, run: &Run) -> Result<()> {
    let held_from = run.message.requester().filter(|_| run.is_result_held());
    for subscriber in run.subscribers.iter().filter(|it| Some(&it.address) != held_from) {
        send(tx, worker, run, subscriber)?;
    }
    let address = match held_from {
        None => return Ok(()),
        Some(asker) if !tx.context.is_local(asker) => tx.context.address(worker),
        // The result of a question is its answer, which is held in its place.
        Some(_) if run.message.asked().is_some() => return Ok(()),
        Some(asker) => asker.clone(),
    };
    send(tx, worker, run, &Subscriber { address, correlation_id: run.message.correlation_id.clone(), ticket: None })
}

/// Sends what an ended run's agent said later, as the result was sent, and adds it to the result.
///
/// A result is neither held nor counted, so a run has few follow-ups.
pub(crate) fn send_follow_up(tx: &mut WriteTx, worker: &mut OpenThread, id: &RunId, text: &str) -> Result<()> {
    let mut run = tables::run(tx.read().db, &worker.id, id)?.ok_or_else(Refusal::no_such_run)?;
    let RunState::Ended { ending: Ending::Completed, result, .. } = &mut run.state else { return Ok(()) };
    if run.follow_ups >= MAX_FOLLOW_UPS {
        return Ok(());
    }
    let mut text = format!("Follow-up: {text}");
    if run.follow_ups + 1 == MAX_FOLLOW_UPS {
        text = format!("{text}\n\n{LAST_FOLLOW_UP}");
    }
    // After a neighbour's steer each follow-up needs its own release, and a wait would give it without one.
    let joins_result = run.result_hold == ResultHold::None;
    if joins_result {
        let earlier = result.map(|result| timeline::text(tx.read(), &worker.id, result)).transpose()?;
        *result = Some(timeline::store_text(tx, worker, &format!("{}\n\n{text}", earlier.unwrap_or_default()))?);
    }
    run.follow_ups += 1;
    queue::save(tx, &worker.id, &run)?;
    // A link's outbox has no holds, so a follow-up that needs a release stays on this machine.
    for to in run.subscribers.iter().filter(|to| joins_result || tx.context.is_local(&to.address)) {
        let content = Content { ticket: to.ticket.clone(), ..Content::in_chain(&text, &to.correlation_id) };
        match access::permit_follow_up(tx, worker, &run, &to.address)? {
            Some(permit) => drop(admit(tx, permit, content)?),
            None if joins_result && tx.context.is_local(&to.address) => withhold(tx, &worker.id, &run, to)?,
            None => {}
        }
    }
    Ok(())
}

/// Tells each thread that expects the result of one of the `held` runs why it is late, unless it is one of the `told`.
pub(crate) fn tell_of_hold(
    tx: &mut WriteTx,
    worker: &OpenThread,
    held: impl Iterator<Item = RunId>,
    mut told: Vec<Address>,
    why: &str,
) -> Result<()> {
    for id in held {
        let run = tables::run(tx.read().db, &worker.id, &id)?.ok_or_else(Refusal::no_such_run)?;
        for to in &run.subscribers {
            let permit = access::permit_hold_notice(tx, worker, &run, &to.address)?;
            let Some(permit) = permit.filter(|_| !told.contains(&to.address)) else { continue };
            let text = format!(
                "Your work for thread {} ({}) is held as agent_blocked. {why} hallpass will try it again, and the user has \
                 been told. Do not send it again.",
                worker.id, run.id
            );
            admit(tx, permit, Content::in_chain(&text, &to.correlation_id))?;
            told.push(to.address.clone());
        }
    }
    Ok(())
}

/// The user has seen the held `result`, so a wait now gives it, and a subscriber in another environment is sent it.
pub(super) fn release(tx: &mut WriteTx, result: &Message) -> Result<()> {
    let (Some(sender), Some(id)) = (result.sender(), result.in_reply_to()) else { return Ok(()) };
    if matches!(result.body, Body::Result { is_follow_up: true, .. }) {
        return Ok(());
    }
    let worker = &sender.address.thread;
    let Some(mut run) = tables::run(tx.read().db, worker, id)? else { return Ok(()) };
    run.result_hold = ResultHold::Released;
    queue::save(tx, worker, &run)?;
    tx.db.announce(Change::Thread(worker.clone()));
    let remote = run.subscribers.iter().find(|it| !tx.context.is_local(&it.address));
    remote.map_or(Ok(()), |subscriber| send(tx, worker, &run, subscriber))
}

/// Tries again to send a result that was withheld.
pub(in crate::kernel) fn send_again(tx: &mut WriteTx, worker: &ThreadId, ordinal: u64, to: &Subscriber) -> Result<()> {
    let run = tx.db.need(&RUNS, &(worker.clone(), ordinal))?;
    send(tx, worker, &run, to)
}

fn send(tx: &mut WriteTx, worker: &ThreadId, run: &Run, to: &Subscriber) -> Result<()> {
    let Some(permit) = access::permit_result(tx, &tx.db.need(&THREADS, worker)?, run, &to.address)? else {
        withhold(tx, worker, run, to)?;
        if !undelivered::is_waiting(tx.read(), &to.address, worker, run.ordinal)? {
            handoffs::note_dropped(tx, &to.address, &run.id)?;
        }
        return Ok(());
    };
    undelivered::remove(tx, &to.address, &withheld(worker, run, to))?;
    let text = outcome(tx.read(), worker, run)?;
    let (ticket, extras) = (to.ticket.clone(), run.extras.clone());
    admit(tx, permit, Content { ticket, extras, ..Content::in_chain(&text, &to.correlation_id) })?;
    Ok(())
}

fn withheld(worker: &ThreadId, run: &Run, to: &Subscriber) -> Withheld {
    Withheld::Run { worker: worker.clone(), ordinal: run.ordinal, subscriber: to.clone() }
}

/// Keeps a result that no grant lets through now, or drops it if its own grant never will.
fn withhold(tx: &mut WriteTx, worker: &ThreadId, run: &Run, to: &Subscriber) -> Result<()> {
    let result = withheld(worker, run, to);
    match run.message.grant() {
        Some(grant) if may_be_delivered_later(tx.read(), run, grant, &to.address)? => {
            undelivered::keep(tx, to.address.clone(), grant.clone(), result)
        }
        _ => undelivered::remove(tx, &to.address, &result),
    }
}

fn may_be_delivered_later(tx: ReadTx, run: &Run, grant: &GrantId, to: &Address) -> Result<bool> {
    if run.message.requester() != Some(to) {
        return Ok(false);
    }
    if let Some(origin) = run.message.origin_grant() {
        // A link's own grant cannot be renewed.
        let is_link_live = grants::state_of(tx, Some(grant))? == Some(GrantState::Active);
        return Ok(is_link_live && !presented::is_revoked(tx, grant, origin)?);
    }
    let record = grants::newest_renewal(tx, tx.db.need(&GRANTS, grant)?)?;
    // A steered result goes to a sender who did not ask for it only so that a wait can give it.
    let is_wanted = run.subscriber(to).is_some()
        || grants::verified(tx, &record)
            .is_ok_and(|it| it.token_scope().admits(Name::Operation, Operation::Wait.as_str()));
    Ok(is_wanted && undelivered::may_come(tx, &record)?)
}

/// What a caller that may wait on a run sees of its result.
pub(crate) enum Shown {
    Text(String),
    /// A third thread steered the run, and the user has yet to release its result.
    Held,
    /// There is none yet, or the caller neither sent the run nor may read the thread.
    Nothing,
}

impl Shown {
    /// What goes with it. A run's files are part of its result, and its changes need only the right to wait.
    pub fn extras(&self, run: &Run) -> Extras {
        match self {
            Self::Text(_) => run.extras.clone(),
            Self::Nothing if run.status().has_ended() => Extras { files: Vec::new(), ..run.extras.clone() },
            Self::Nothing | Self::Held => Extras::default(),
        }
    }
}

pub(crate) fn for_caller(tx: ReadTx, caller: &Actor, thread: &Thread, run: &Run) -> Result<Shown> {
    Ok(match run.result() {
        Some(_) if run.is_result_held() && !caller.shares_project_with(thread) => Shown::Held,
        Some(text) if run.message.requester() == Some(caller.address()) || caller.may_read(tx, thread)? => {
            Shown::Text(timeline::text(tx, &thread.id, text)?)
        }
        _ => Shown::Nothing,
    })
}
