//! Sending an ended run's result to those who asked for it.

use serde::{Deserialize, Serialize};

use super::{
    admit::{Draft, admit},
    queue, timeline,
};
use crate::{
    model::{Address, GrantId, Message, Run, RunStatus, Subscriber, Thread, ThreadId, Timestamp},
    service::{
        ReadTx, Result, WriteTx,
        access::{self, Actor},
        grants::{self, GrantState},
    },
    store::{
        Change, Table,
        tables::{self, RUNS, THREADS},
    },
};

const MAX_FOLLOW_UPS: u32 = 5;

/// Results that their subscribers could no longer wait on, by the run's grant, its thread and its ordinal.
static WITHHELD: Table<(GrantId, ThreadId, u64), Withheld> = Table::new("withheld_results");

/// The expired grants under which a result was withheld, here or from a link, each with the time of the last.
static AWAITING_RENEWAL: Table<GrantId, (GrantId, Timestamp)> = Table::new("grants_awaiting_renewal");

#[derive(Serialize, Deserialize)]
struct Withheld {
    worker: ThreadId,
    ordinal: u64,
    to: Subscriber,
    steered: bool,
}

/// What a sender who asked is told about an ended run.
fn outcome(tx: ReadTx, thread: &ThreadId, run: &Run) -> Result<String> {
    let result = run.result.map(|text| timeline::text(tx, thread, text)).transpose()?.filter(|text| !text.is_empty());
    Ok(match (run.status, result) {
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
pub(in crate::service) fn send_all(tx: &mut WriteTx, worker: &ThreadId, run: &Run) -> Result<()> {
    // The result of a question is its answer, which `answers` holds in the same case.
    let held_from = run.message.requester().filter(|_| run.result_held && run.message.question.is_none());
    for subscriber in run.subscribers.iter().filter(|it| Some(&it.address) != held_from) {
        send(tx, worker, run, subscriber, false)?;
    }
    let Some(asker) = held_from else { return Ok(()) };
    let address = if tx.context.is_local(asker) { asker.clone() } else { tx.context.address(worker) };
    let correlation_id = run.message.correlation_id.clone();
    send(tx, worker, run, &Subscriber { address, correlation_id, ticket: None }, true)
}

/// Adds to an ended run's result what its agent said later, and sends that as the result was sent. The caller saves the
/// thread.
///
/// A result is neither held nor counted, so a run has few follow-ups. A link takes one result for each send, so a thread
/// in another environment gets them only by waiting again.
pub(crate) fn send_follow_up(tx: &mut WriteTx, worker: &mut Thread, mut run: Run, text: &str) -> Result<()> {
    if run.status != RunStatus::Completed || run.follow_ups >= MAX_FOLLOW_UPS {
        return Ok(());
    }
    let text = format!("Follow-up: {text}");
    let result = run.result.map(|result| timeline::text(tx.read(), &worker.id, result)).transpose()?;
    run.result = Some(timeline::store_text(tx, worker, &format!("{}\n\n{text}", result.unwrap_or_default()))?);
    run.follow_ups += 1;
    queue::save(tx, &worker.id, &run)?;
    for to in run.subscribers.iter().filter(|to| tx.context.is_local(&to.address)) {
        let Some(permit) = access::permit_result(tx, worker, &run, &to.address)? else { continue };
        let (correlation_id, in_reply_to) = (Some(to.correlation_id.clone()), Some(run.id.clone()));
        // The user may have seen the result of a steered run, but has not seen this.
        let steered = run.is_for_other_project() && !run.steers.is_empty();
        admit(tx, permit, Draft { text: &text, correlation_id, in_reply_to, steered, ..Draft::default() })?;
    }
    Ok(())
}

/// Tells each thread that expects the result of one of the `held` runs why it is late, unless it is one of the `told`.
pub(in crate::service) fn tell_of_hold(
    tx: &mut WriteTx,
    worker: &Thread,
    held: impl Iterator<Item = Run>,
    mut told: Vec<Address>,
    why: &str,
) -> Result<()> {
    for run in held {
        for to in &run.subscribers {
            let permit = access::permit_hold_notice(tx, worker, &run, &to.address)?;
            let Some(permit) = permit.filter(|_| !told.contains(&to.address)) else { continue };
            let text = format!(
                "Your work for thread {} ({}) is held as agent_blocked. {why} hallpass will try it again, and the user has \
                 been told. Do not send it again.",
                worker.id, run.id
            );
            admit(
                tx,
                permit,
                Draft { text: &text, correlation_id: Some(to.correlation_id.clone()), ..Draft::default() },
            )?;
            told.push(to.address.clone());
        }
    }
    Ok(())
}

/// The user has seen the held `result`, so a wait now gives it, and a subscriber in another environment is sent it.
pub(super) fn release(tx: &mut WriteTx, result: &Message) -> Result<()> {
    let (Some(worker), Some(id)) = (result.sender.as_ref().map(|it| &it.address.thread), &result.in_reply_to) else {
        return Ok(());
    };
    let Some(run) = tables::run(tx.read().db, worker, id)? else { return Ok(()) };
    let run = Run { result_held: false, ..run };
    queue::save(tx, worker, &run)?;
    tx.db.announce(Change::Thread(worker.clone()));
    let remote = run.subscribers.iter().find(|it| !tx.context.is_local(&it.address));
    remote.map_or(Ok(()), |subscriber| send(tx, worker, &run, subscriber, false))
}

/// Puts `grant` before the user, if renewing it would deliver the result that has just been withheld.
pub(in crate::service) fn note_withheld(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    if grants::state_of(tx.read(), Some(grant))? == Some(GrantState::Expired) {
        tx.db.put(&AWAITING_RENEWAL, grant, &(grant.clone(), tx.now))?;
    }
    Ok(())
}

pub(in crate::service) fn mark_renewed(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    Ok(tx.db.remove(&AWAITING_RENEWAL, grant).map(drop)?)
}

/// The grants that `note_withheld` noted and that were not renewed. They may have been revoked since.
pub(in crate::service) fn awaiting_renewal(tx: ReadTx) -> Result<Vec<(GrantId, Timestamp)>> {
    Ok(tx.db.all(&AWAITING_RENEWAL).into_vec()?)
}

/// Tries again to send the results that were withheld under `grant`, oldest first, now that it was renewed.
pub(in crate::service) fn send_withheld(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    let mut ended = Vec::new();
    for withheld in tx.db.scan(&WITHHELD, grant).into_vec()? {
        let run = tx.db.get(&RUNS, &(withheld.worker.clone(), withheld.ordinal))?;
        if tx.db.has(&THREADS, &withheld.worker)? {
            ended.extend(run.map(|run| (run, withheld)));
        }
    }
    tx.db.purge(&WITHHELD, grant, usize::MAX)?;
    ended.sort_by_key(|(run, _)| run.completed_at);
    ended.into_iter().try_for_each(|(run, it)| send(tx, &it.worker, &run, &it.to, it.steered))
}

fn send(tx: &mut WriteTx, worker: &ThreadId, run: &Run, to: &Subscriber, steered: bool) -> Result<()> {
    let worker = tx.db.need(&THREADS, worker)?;
    let Some(permit) = access::permit_result(tx, &worker, run, &to.address)? else {
        let Some(grant) = run.message.grant.clone().filter(|_| run.message.requester() == Some(&to.address)) else {
            return Ok(());
        };
        let withheld = Withheld { worker: worker.id.clone(), ordinal: run.ordinal, to: to.clone(), steered };
        note_withheld(tx, &grant)?;
        return Ok(tx.db.put(&WITHHELD, &(grant, worker.id, run.ordinal), &withheld)?);
    };
    let draft = Draft {
        text: &outcome(tx.read(), &worker.id, run)?,
        correlation_id: Some(to.correlation_id.clone()),
        in_reply_to: Some(run.id.clone()),
        ticket: to.ticket.clone(),
        steered,
        ..Draft::default()
    };
    admit(tx, permit, draft).map(drop)
}

/// What a caller that may wait on a run sees of its result.
pub(crate) enum Shown {
    Text(String),
    /// A third thread steered the run, and the user has yet to release its result.
    Held,
    /// There is none yet, or the caller neither sent the run nor may read the thread.
    Nothing,
}

pub(crate) fn for_caller(tx: ReadTx, caller: &Actor, thread: &Thread, run: &Run) -> Result<Shown> {
    Ok(match run.result {
        Some(_) if run.result_held && !caller.shares_project_with(thread) => Shown::Held,
        Some(text) if run.message.requester() == Some(caller.address()) || caller.may_read(tx, thread)? => {
            Shown::Text(timeline::text(tx, &thread.id, text)?)
        }
        _ => Shown::Nothing,
    })
}
