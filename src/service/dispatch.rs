//! Applies the consequences of what a transaction did, in that same transaction. A module that needs a later one to
//! act emits a `DomainEvent`, and only this file knows who handles it.

use super::{
    Result, WriteTx,
    access::Actor,
    context::{DomainEvent, threads},
    hosts::schedule,
    links::{feedback, outbound},
    mailbox::{Draft, answers, questions, results},
    requests::{approvals, grant_requests},
};
use crate::model::{Run, ThreadId};

/// Handles events until none is left. Call it only when every changed thread is saved.
pub(super) fn run(tx: &mut WriteTx) -> Result<()> {
    // Slots are filled after everything that may free one or want one.
    while run_without_starting(tx)? {
        schedule::fill_slots(tx)?;
    }
    Ok(())
}

/// As `run`, but it starts no managed run. Says whether one may be able to start.
pub(super) fn run_without_starting(tx: &mut WriteTx) -> Result<bool> {
    let mut slots_changed = false;
    while let Some(event) = tx.next_event() {
        match event {
            DomainEvent::ThreadChanged(thread) => schedule::thread_changed(tx, &thread)?,
            DomainEvent::ThreadArchived(thread) => grant_requests::withdraw_all(tx, &thread)?,
            DomainEvent::GrantChanged(grant) => outbound::grant_changed(tx, &grant, false)?,
            DomainEvent::RunEnded(thread, run) => {
                if run.started_at.is_some() {
                    approvals::lapse(tx, &thread, &run)?;
                }
                results::send_all(tx, &thread, &run)?;
                question_ended(tx, &thread, &run)?;
            }
            DomainEvent::SlotsChanged => slots_changed = true,
        }
    }
    Ok(slots_changed)
}

/// If `run` was that of a question which is still open, its result is the answer.
fn question_ended(tx: &mut WriteTx, answerer: &ThreadId, run: &Run) -> Result<()> {
    let (Some(asked), Some(asker)) = (&run.message.question, run.message.requester()) else { return Ok(()) };
    if !questions::close(tx, answerer, run)? {
        return Ok(());
    }
    if let Some(number) = asked.number {
        return feedback::question_ended(tx, asker, number, answerer, run);
    }
    let answer = answers::result_as_answer(tx.read(), answerer, run)?;
    let correlation_id = Some(run.message.correlation_id.clone());
    let draft =
        answer.as_deref().map(|text| Draft { text, correlation_id, steered: run.result_held, ..Draft::default() });
    let actor = Actor::answering(tx, threads::find(tx.read(), answerer)?);
    answers::answer_with_result(tx, &actor, (&asker.thread, &run.id), draft)
}
