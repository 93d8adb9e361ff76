//! Applies the consequences of what a transaction did, in that same transaction. A module that needs a later one to
//! act emits a `DomainEvent`, which goes to the hosts and then to this file.

use crate::{
    kernel::{
        Result, Server, WriteTx,
        context::DomainEvent,
        grants,
        links::{collect, feedback, outbound},
        mailbox::{
            answers, budgets, outbox, questions, results,
            undelivered::{self, Recipients, Undelivered, Withheld},
        },
        store::tables::{self, Holder},
    },
    model::{Asked, Body, GrantId, Run, ThreadId},
};

/// Handles events until none is left. Call it only while no thread is open.
pub(crate) fn run(tx: &mut WriteTx) -> Result<()> {
    // Slots are filled after everything that may free one or want one.
    while run_without_starting(tx)? {
        (tx.hosts.fill_slots)(tx, Server::new())?;
    }
    Ok(())
}

/// As `run`, but it starts no managed run. Says whether one may be able to start.
pub(crate) fn run_without_starting(tx: &mut WriteTx) -> Result<bool> {
    let mut slots_changed = false;
    while let Some(event) = tx.next_event() {
        (tx.hosts.on_event)(tx, Server::new(), &event)?;
        match event {
            DomainEvent::ThreadChanged(thread) => {
                if let Some(thread) = tx.db.thread(&thread)? {
                    budgets::thread_changed(tx, &thread)?;
                }
            }
            DomainEvent::ThreadArchived(thread) => {
                retry_undelivered(tx, Recipients::Thread(&thread))?;
            }
            DomainEvent::GrantChanged(grant) => grant_changed(tx, &grant)?,
            DomainEvent::SourceGrantsChanged(source) => retry_undelivered(tx, Recipients::Environment(&source))?,
            DomainEvent::RunEnded(thread, run) => {
                results::send_all(tx, &thread, &run)?;
                question_ended(tx, &thread, &run)?;
                held_answer_ended(tx, &thread, &run)?;
            }
            DomainEvent::SlotsChanged => slots_changed = true,
        }
    }
    Ok(slots_changed)
}

fn grant_changed(tx: &mut WriteTx, id: &GrantId) -> Result<()> {
    outbound::grant_changed(tx, id, false)?;
    let record = grants::find(tx.read(), id)?;
    match &record.holder {
        Holder::Thread(thread) | Holder::Remote { thread, .. } => retry_undelivered(tx, Recipients::Thread(thread)),
        Holder::Environment(source) => {
            outbox::drop_if_revoked(tx, source)?;
            retry_undelivered(tx, Recipients::Environment(source))
        }
    }
}

/// Delivers each waiting result that a grant now lets through, and drops each that none ever will.
pub(super) fn retry_undelivered(tx: &mut WriteTx, recipients: Recipients) -> Result<()> {
    for Undelivered { result, .. } in undelivered::list(tx.read(), recipients)? {
        match result {
            Withheld::Run { worker, ordinal, subscriber } => results::send_again(tx, &worker, ordinal, &subscriber)?,
            Withheld::Collected { environment, message } => collect::accept_again(tx, environment, message)?,
        }
    }
    Ok(())
}

/// If `run` was that of a question which is still open, its result is the answer.
fn question_ended(tx: &mut WriteTx, answerer: &ThreadId, run: &Run) -> Result<()> {
    let Body::Question { from, asked } = &run.message.body else { return Ok(()) };
    if !questions::close(tx, answerer, run)? {
        return Ok(());
    }
    let asker = &from.sender.address;
    match asked.number {
        None => answers::answer_from_run(tx, answerer, asker, run),
        Some(number) if run.is_result_held() => feedback::answer_held(tx, asker, number, answerer),
        Some(number) => feedback::question_ended(tx, asker, number, answerer, run),
    }
}

/// A steered answer for another environment waits for the user as `entry`, in the answerer's own queue. Once they have
/// released or cancelled that, the asker is told.
fn held_answer_ended(tx: &mut WriteTx, answerer: &ThreadId, entry: &Run) -> Result<()> {
    let Body::Result { from, of, .. } = &entry.message.body else { return Ok(()) };
    if from.sender.address != tx.context.address(answerer) {
        return Ok(());
    }
    let Some(question) = tables::run(tx.read().db, answerer, of)? else { return Ok(()) };
    match &question.message.body {
        Body::Question { from, asked: Asked { number: Some(number), .. } } => {
            feedback::question_ended(tx, &from.sender.address, *number, answerer, &question)
        }
        _ => Ok(()),
    }
}
