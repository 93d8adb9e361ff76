//! One thread stops another's run: by interrupting a neighbour, or by cancelling what it sent.

use super::{answers, runs, timeline};
use crate::{
    kernel::{
        Refusal, Result, WriteTx,
        access::{CancelRun, InterruptRun, Permit},
        context::threads,
    },
    model::{Body, Ending, ItemType, Message, Run, RunStatus, Source},
};

/// Stops the active run, if there is one. Whoever asked for the run learns only who stopped it. The reason is the
/// interrupter's words, so it stays in the timeline under that thread's name.
pub(crate) fn interrupt<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, InterruptRun>,
    reason: Option<&str>,
) -> Result<Option<Run>> {
    let why = format!("thread {} stopped it", permit.by.address.thread);
    threads::update_if_changed(tx, &permit.thread.id, |tx, thread| {
        let Some(run) = runs::end_active(tx, thread, Ending::Interrupted, Some(&why))? else { return Ok(None) };
        if let Some(reason) = reason {
            let from = Source { sender: permit.by.clone(), grant: None, origin_grant: None };
            let text = timeline::store_text(tx, thread, reason)?;
            let message = Message::new(text, run.message.correlation_id.clone(), Body::Task { from, answers: None });
            timeline::append_message(tx, thread, &run, ItemType::InterruptReason, message)?;
        }
        Ok(Some(run))
    })
}

/// Takes a queued run out of the queue, or interrupts a started one. One that has ended stays as it is.
pub(crate) fn cancel<'tx>(tx: &mut WriteTx<'tx>, permit: Permit<'tx, CancelRun>) -> Result<RunStatus> {
    let run = permit.run.clone();
    if run.status().has_ended() {
        return Ok(run.status());
    }
    let why = format!("thread {}, which sent it, cancelled it", permit.by.thread);
    let ended = threads::update(tx, &permit.thread, |tx, thread| match run.status() {
        RunStatus::Queued => runs::cancel(tx, thread, run).map(Some),
        _ => runs::end_active(tx, thread, Ending::Interrupted, Some(&why)),
    });
    let ended = ended?.ok_or_else(Refusal::no_such_run)?;
    answers::abandon(tx, &permit.thread, &ended)?;
    Ok(ended.status())
}
