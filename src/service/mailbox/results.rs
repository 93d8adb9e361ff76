//! Sending an ended run's result to those who asked for it.

use super::{
    admit::{Draft, admit},
    queue, timeline,
};
use crate::{
    model::{Message, Run, RunStatus, Subscriber, ThreadId},
    service::{ReadTx, Result, WriteTx, access},
    store::{
        Change,
        tables::{self, THREADS},
    },
};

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
    let held_from = run.message.requester().filter(|_| run.result_held);
    for subscriber in run.subscribers.iter().filter(|it| Some(&it.address) != held_from) {
        send(tx, worker, run, subscriber, false)?;
    }
    let Some(asker) = held_from else { return Ok(()) };
    let address = if tx.context.is_local(asker) { asker.clone() } else { tx.context.address(worker) };
    let correlation_id = run.message.correlation_id.clone();
    send(tx, worker, run, &Subscriber { address, correlation_id, ticket: None }, true)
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

fn send(tx: &mut WriteTx, worker: &ThreadId, run: &Run, to: &Subscriber, steered: bool) -> Result<()> {
    let worker = tx.db.need(&THREADS, worker)?;
    let Some(permit) = access::permit_result(tx, &worker, run, &to.address)? else { return Ok(()) };
    let draft = Draft {
        text: &outcome(tx.read(), &worker.id, run)?,
        correlation_id: Some(to.correlation_id.clone()),
        result_of: Some(run.id.clone()),
        ticket: to.ticket.clone(),
        steered,
        ..Draft::default()
    };
    admit(tx, permit, draft).map(drop)
}
