//! One thread stops another's run: by interrupting a neighbour, or by cancelling what it sent.

use super::{answers, runs, timeline};
use crate::{
    model::{ItemType, Message, MessageKind, Run, RunStatus, random_suffix},
    service::{
        Refusal, Result, WriteTx,
        access::{CancelRun, InterruptRun, Permit},
        context::threads,
    },
};

/// Stops the active run, if there is one. Whoever asked for the run learns only who stopped it. The reason is the
/// interrupter's words, so it stays in the timeline under that thread's name.
pub(in crate::service) fn interrupt<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, InterruptRun>,
    reason: Option<&str>,
) -> Result<Option<Run>> {
    let thread = &mut threads::find(tx.read(), &permit.thread.id)?;
    let why = format!("thread {} stopped it", permit.by.address.thread);
    let Some(run) = runs::end_active(tx, thread, RunStatus::Interrupted, Some(&why))? else { return Ok(None) };
    if let Some(reason) = reason {
        let message = Message {
            id: format!("msg_{}", random_suffix()),
            kind: MessageKind::Send,
            text: timeline::store_text(tx, thread, reason)?,
            sender: Some(permit.by.clone()),
            grant: None,
            correlation_id: run.message.correlation_id.clone(),
            in_reply_to: None,
            attached: Vec::new(),
            origin_grant: None,
            question: None,
        };
        timeline::append_message(tx, thread, &run, ItemType::InterruptReason, message)?;
    }
    threads::save(tx, thread).map(|()| Some(run))
}

/// Takes a queued run out of the queue, or interrupts a started one. One that has ended stays as it is.
pub(in crate::service) fn cancel<'tx>(tx: &mut WriteTx<'tx>, permit: Permit<'tx, CancelRun>) -> Result<RunStatus> {
    let run = permit.run.clone();
    if run.status.has_ended() {
        return Ok(run.status);
    }
    let why = format!("thread {}, which sent it, cancelled it", permit.by.thread);
    let ended = threads::update(tx, &permit.thread, |tx, thread| match run.status {
        RunStatus::Queued => runs::cancel(tx, thread, run).map(Some),
        _ => runs::end_active(tx, thread, RunStatus::Interrupted, Some(&why)),
    });
    let ended = ended?.ok_or_else(Refusal::no_such_run)?;
    answers::abandon(tx, &permit.thread, &ended)?;
    Ok(ended.status)
}
