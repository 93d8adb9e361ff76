//! The asker's side of a question: asking it, and getting its answer.
//!
//! An answer is admitted to the asker's queue like any message. `handoff_ask` takes it from there into the run that asked.
//! If that never happens, it starts a run of its own, so none is lost.

use super::{
    admit::{Content, Receipt, admit},
    plan::{Candidate, Mailbox, Plan, Trigger, plan},
    questions, queue, runs, timeline,
};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, WriteTx,
        access::{self, Actor, Deliver, Permit},
        context::{
            digest,
            questions::{self as records, BY_RUN, Progress, QUESTIONS, Question},
            threads::{self, OpenThread},
        },
        identity::credentials::ThreadCredential,
        store::{
            Change,
            tables::{self, RUNS},
        },
    },
    model::{Address, Extras, ItemType, Run, RunId, RunStatus, Thread, ThreadId},
};

/// Puts a question to the sender of the caller's active run, and gives its id. One that is still open is not put
/// twice.
pub(crate) fn ask<'tx>(tx: &mut WriteTx<'tx>, actor: &Actor<'tx>, text: &str) -> Result<RunId> {
    let (permit, task) = actor.permit_question(tx.read())?;
    let asker = &actor.address().thread;
    let text_digest = digest(text);
    let mut open = Vec::new();
    for (id, asked_digest) in tx.db.get(&BY_RUN, &(asker.clone(), task.ordinal))?.unwrap_or_default() {
        match tx.db.need(&QUESTIONS, &(asker.clone(), id.clone()))?.progress {
            Progress::Open(_) if asked_digest == text_digest => return Ok(id),
            Progress::Open(_) => open.push((id, asked_digest)),
            Progress::Answered(_) | Progress::Unanswered => {}
        }
    }
    let to = permit.to.clone();
    let ticket = task.subscriber(&to).and_then(|it| it.ticket.clone());
    let content = Content { ticket, ..Content::in_chain(text, &task.message.correlation_id) };
    let id = admit(tx, permit, content)?.run_id.ok_or_else(Refusal::no_such_run)?;
    open.push((id.clone(), text_digest));
    tx.db.put(&BY_RUN, &(asker.clone(), task.ordinal), &open)?;
    let question = Question { to, run: task.id, progress: Progress::Open(None) };
    tx.db.put(&QUESTIONS, &(asker.clone(), id.clone()), &question)?;
    // The sender may be waiting on the asker.
    tx.db.announce(Change::Thread(asker.clone()));
    Ok(id)
}

/// Admits the answer to a question, and keeps the question from starting a run afterwards. While the run that asked is
/// active, the receipt names that run, since it is the one to wait for.
pub(crate) fn answer<'tx>(tx: &mut WriteTx<'tx>, permit: Permit<'tx, Deliver>, content: Content) -> Result<Receipt> {
    let key = (permit.to.thread.clone(), permit.body.in_reply_to().ok_or_else(records::not_open)?.clone());
    let question = tx.db.need(&QUESTIONS, &key)?;
    let mut receipt = admit(tx, permit, content)?;
    let ordinal = receipt.run_id.as_ref().and_then(RunId::ordinal).ok_or_else(Refusal::no_such_run)?;
    if tx.context.is_local(&question.to) {
        mark_answered(tx, &question.to.thread, &key.1)?;
    }
    if let Some(asking) = tables::run(tx.read().db, &key.0, &question.run)?.filter(|run| run.status().is_active()) {
        receipt.status = asking.status();
        receipt.run_id = Some(asking.id);
    }
    tx.db.put(&QUESTIONS, &key, &Question { progress: Progress::Answered(ordinal), ..question })?;
    Ok(receipt)
}

/// Closes the question `id` in the mailbox of `answerer`, and takes it out of the queue if it is still there.
pub(in crate::kernel) fn mark_answered(tx: &mut WriteTx, answerer: &ThreadId, id: &RunId) -> Result<()> {
    let Some(mut question) = tables::run(tx.read().db, answerer, id)? else { return Ok(()) };
    if questions::close(tx, answerer, &question)? && question.status() == RunStatus::Queued {
        threads::update(tx, answerer, |tx, thread| runs::settle(tx, thread, &mut question))?;
    }
    Ok(())
}

/// Ends the questions of `run`, which its sender has cancelled. An answer to one would set the asker to work again.
pub(super) fn abandon(tx: &mut WriteTx, asker: &ThreadId, run: &Run) -> Result<()> {
    let Some(sender) = run.message.requester() else { return Ok(()) };
    for (id, _) in tx.db.get(&BY_RUN, &(asker.clone(), run.ordinal))?.unwrap_or_default() {
        set_progress(tx, asker, sender, &id, Progress::Unanswered)?;
    }
    if tx.context.is_local(sender) {
        withdraw(tx, &sender.thread, &tx.context.address(asker), &run.id)?;
    }
    Ok(())
}

/// Takes the questions that `asker` put during `run` out of the mailbox of `answerer`.
pub(in crate::kernel) fn withdraw(tx: &mut WriteTx, answerer: &ThreadId, asker: &Address, run: &RunId) -> Result<()> {
    let open = questions::open_in(tx.read(), answerer, asker, run)?;
    open.iter().try_for_each(|question| mark_answered(tx, answerer, &question.id))
}

/// As `withdraw`, once the caller has cancelled `run` in another environment.
pub(crate) fn withdraw_own(tx: &mut WriteTx, caller: &ThreadCredential, asker: &Address, run: &RunId) -> Result<()> {
    withdraw(tx, caller.thread(), asker, run)
}

/// Says how a question that is still open now stands.
pub(in crate::kernel) fn set_progress(
    tx: &mut WriteTx,
    asker: &ThreadId,
    to: &Address,
    id: &RunId,
    progress: Progress,
) -> Result<()> {
    if let Some(question) = records::get_open(tx.read(), &tx.context.address(asker), to, id)? {
        tx.db.put(&QUESTIONS, &(asker.clone(), id.clone()), &Question { progress, ..question })?;
    }
    tx.db.announce(Change::Thread(asker.clone()));
    Ok(())
}

/// Sends the result of `question`, an ended run of `answerer`'s, as the answer to a thread here.
pub(in crate::kernel) fn answer_from_run(
    tx: &mut WriteTx,
    answerer: &ThreadId,
    asker: &Address,
    question: &Run,
) -> Result<()> {
    let from = tx.context.address(answerer);
    let Some(text) = result_as_answer(tx.read(), answerer, question)? else {
        return set_progress(tx, &asker.thread, &from, &question.id, Progress::Unanswered);
    };
    let permit = access::permit_answer_from_run(tx, threads::find(tx.read(), answerer)?, question, asker);
    let extras = Extras::of_files(&question.extras.files);
    let content = Content { extras, ..Content::in_chain(&text, &question.message.correlation_id) };
    answer_or_give_up(tx, permit, content, (&asker.thread, &question.id), &from)
}

/// Admits an answer whose author cannot be told of a refusal. If there is one, the asker learns that no answer will come.
pub(in crate::kernel) fn answer_or_give_up<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Result<Permit<'tx, Deliver>>,
    content: Content,
    (asker, id): (&ThreadId, &RunId),
    answerer: &Address,
) -> Result<()> {
    match permit.and_then(|permit| answer(tx, permit, content)) {
        Ok(_) => Ok(()),
        Err(fault) if fault.code == Code::Unavailable => Err(fault),
        Err(_) => set_progress(tx, asker, answerer, id, Progress::Unanswered),
    }
}

/// The answer that a question's own run gives, if it gives one.
pub(in crate::kernel) fn result_as_answer(tx: ReadTx, answerer: &ThreadId, question: &Run) -> Result<Option<String>> {
    let result = question.result().filter(|_| question.status() == RunStatus::Completed);
    Ok(result.map(|text| timeline::text(tx, answerer, text)).transpose()?.filter(|text| !text.is_empty()))
}

/// `Queue` if the answer is to stay as it is.
fn plan_taking(tx: ReadTx, asker: &Thread, answer: &Run) -> Result<Plan> {
    if answer.status() != RunStatus::Queued || answer.held().is_some() {
        return Ok(Plan::Queue);
    }
    Ok(plan(Candidate::stored(answer), Trigger::Due, &Mailbox::of(tx, asker)?)?)
}

/// Whether `take` would do anything.
pub(crate) fn is_due(tx: ReadTx, asker: &Thread, answer: &Run) -> Result<bool> {
    Ok(plan_taking(tx, asker, answer)? != Plan::Queue)
}

/// Moves the answer to the question `id` from the queue into the run that asked, if that is active and the answer may start.
pub(crate) fn take(tx: &mut WriteTx, asker: &mut OpenThread, id: &RunId) -> Result<()> {
    let Some(Question { run: asking, progress: Progress::Answered(ordinal), .. }) =
        records::get(tx.read(), &asker.id, id)?
    else {
        return Ok(());
    };
    let Some(mut run) = runs::active(tx.read(), asker)?.filter(|run| run.id == asking) else { return Ok(()) };
    let mut answer = tx.db.need(&RUNS, &(asker.id.clone(), ordinal))?;
    match plan_taking(tx.read(), asker, &answer)? {
        Plan::Start => {}
        Plan::Hold(holds) => return queue::set_holds(tx, asker, &mut answer, holds, None),
        _ => return Ok(()),
    }
    timeline::append_message(tx, asker, &run, ItemType::UserMessage, answer.message.clone())?;
    // Whoever asked for the answer's result gets that of the run which it joins, which they sent.
    let mut subscribers = std::mem::take(&mut answer.subscribers);
    subscribers.retain(|it| run.subscriber(&it.address).is_none());
    run.subscribers.extend(subscribers);
    queue::save(tx, &asker.id, &run)?;
    runs::settle(tx, asker, &mut answer)
}

/// Whether `asker`, if it is a thread here, was told that no answer to its question `id` will come.
pub(crate) fn is_unanswered(tx: ReadTx, asker: &Address, id: &RunId) -> Result<bool> {
    let asked = records::get(tx, &asker.thread, id)?.filter(|_| tx.context.is_local(asker));
    Ok(asked.is_some_and(|asked| asked.progress == Progress::Unanswered))
}
