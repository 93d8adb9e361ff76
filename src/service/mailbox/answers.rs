//! The asker's side of a question: asking it, and getting its answer.
//!
//! An answer is admitted to the asker's queue like any message. `handoff_ask` takes it from there into the active run.
//! If that never happens, it starts a run of its own, so none is lost.

use serde::{Deserialize, Serialize};

use super::{
    admit::{Draft, Receipt, admit},
    plan::{Candidate, Mailbox, Plan, Trigger, plan},
    questions, queue, runs, timeline,
};
use crate::{
    model::{Address, Asked, HeldReason, ItemType, MessageKind, Run, RunId, RunStatus, SendMode, Thread, ThreadId},
    service::{
        Code, ReadTx, Refusal, Result, WriteTx,
        access::{Actor, Deliver, Permit},
        context::{digest, threads},
    },
    store::{
        Change, Table,
        tables::{self, RUNS},
    },
};

/// By asker and the question's id.
pub(crate) static ASKED: Table<(ThreadId, RunId), AskedQuestion> = Table::new("asked_questions");
/// By the asker's run: the questions that were open when it last asked one, each with the digest of its text.
pub(crate) static HAS_ASKED: Table<(ThreadId, u64), Vec<(RunId, String)>> = Table::new("runs_that_asked");

#[derive(Serialize, Deserialize)]
pub(crate) struct AskedQuestion {
    pub to: Address,
    /// The asker's run.
    run: RunId,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Progress {
    /// For a question to another environment, with the last that it said of a hold.
    Open(Option<HeldReason>),
    /// The ordinal of the run in the asker's queue that holds the answer.
    Answered(u64),
    /// The question's run ended, and gave no answer that could be delivered.
    Unanswered,
}

/// Puts a question to the sender of the caller's active run, and gives its id. One that is still open is not put
/// twice.
pub(in crate::service) fn ask<'tx>(
    tx: &mut WriteTx<'tx>,
    actor: &Actor<'tx>,
    asker: &Thread,
    text: &str,
) -> Result<RunId> {
    let run = runs::active(tx.read(), asker)?.filter(|run| run.message.kind == MessageKind::Send);
    let Some((to, run)) = run.and_then(|run| Some((run.message.requester()?.clone(), run))) else {
        return Err(Refusal::invalid(
            "You are not working on a task that another thread sent, so there is no sender to ask. Put the question in \
             your answer.",
        ));
    };
    let permit = actor.permit_ask(tx.read(), &to)?;
    let subscriber = run.subscribers.iter().find(|it| it.address == to);
    let earlier = tx.db.get(&HAS_ASKED, &(asker.id.clone(), run.ordinal))?;
    let (is_first, text_digest, mut open) = (earlier.is_none(), digest(text), Vec::new());
    for (id, asked_digest) in earlier.unwrap_or_default() {
        match tx.db.need(&ASKED, &(asker.id.clone(), id.clone()))?.progress {
            Progress::Open(_) if asked_digest == text_digest => return Ok(id),
            Progress::Open(_) => open.push((id, asked_digest)),
            Progress::Answered(_) | Progress::Unanswered => {}
        }
    }
    let draft = Draft {
        text,
        correlation_id: Some(run.message.correlation_id.clone()),
        question: Some(Asked { run: run.id.clone(), number: None }),
        expected: is_first && subscriber.is_some(),
        ticket: subscriber.and_then(|it| it.ticket.clone()),
        ..Draft::default()
    };
    let id = admit(tx, permit, draft)?.run_id.ok_or_else(Refusal::no_such_run)?;
    open.push((id.clone(), text_digest));
    tx.db.put(&HAS_ASKED, &(asker.id.clone(), run.ordinal), &open)?;
    tx.db.put(
        &ASKED,
        &(asker.id.clone(), id.clone()),
        &AskedQuestion { to, run: run.id, progress: Progress::Open(None) },
    )?;
    // The sender may be waiting on the asker.
    tx.db.announce(Change::Thread(asker.id.clone()));
    Ok(id)
}

/// The open question `id` that `asker` put to `answerer`.
pub(in crate::service) fn find_open(
    tx: ReadTx,
    asker: &Address,
    answerer: &Address,
    id: &str,
) -> Result<(RunId, AskedQuestion)> {
    if let Ok(id) = id.parse::<RunId>()
        && tx.context.is_local(asker)
        && let Some(asked) = tx.db.get(&ASKED, &(asker.thread.clone(), id.clone()))?
        && asked.to == *answerer
        && matches!(asked.progress, Progress::Open(_))
    {
        return Ok((id, asked));
    }
    Err(questions::not_open())
}

/// Admits the answer to a question from `find_open`, and keeps the question from starting a run afterwards. While the
/// run that asked is active, the receipt names that run, since it is the one to wait for.
pub(in crate::service) fn answer<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, Deliver>,
    (id, asked): (RunId, AskedQuestion),
    draft: Draft,
) -> Result<Receipt> {
    let asker = threads::find(tx.read(), &permit.to.thread)?;
    let asking = runs::active(tx.read(), &asker)?.filter(|run| run.id == asked.run);
    let mut receipt = admit(tx, permit, Draft { is_answer: asking.is_some(), in_reply_to: Some(id.clone()), ..draft })?;
    let ordinal = receipt.run_id.as_ref().and_then(RunId::ordinal).ok_or_else(Refusal::no_such_run)?;
    if tx.context.is_local(&asked.to) {
        mark_answered(tx, &asked.to.thread, &id)?;
    }
    tx.db.put(&ASKED, &(asker.id, id), &AskedQuestion { progress: Progress::Answered(ordinal), ..asked })?;
    if let Some(run) = asking {
        (receipt.run_id, receipt.status) = (Some(run.id), run.status);
    }
    Ok(receipt)
}

/// Closes the question `id` in the mailbox of `answerer`, and takes it out of the queue if it is still there.
pub(crate) fn mark_answered(tx: &mut WriteTx, answerer: &ThreadId, id: &RunId) -> Result<()> {
    let Some(mut question) = tables::run(tx.read().db, answerer, id)? else { return Ok(()) };
    if questions::close(tx, answerer, &question)? && question.status == RunStatus::Queued {
        threads::update(tx, answerer, |tx, thread| runs::settle(tx, thread, &mut question))?;
    }
    Ok(())
}

/// Ends the questions of `run`, which its sender has cancelled. An answer to one would set the asker to work again.
pub(super) fn abandon(tx: &mut WriteTx, asker: &ThreadId, run: &Run) -> Result<()> {
    let Some(sender) = run.message.requester() else { return Ok(()) };
    for (id, _) in tx.db.get(&HAS_ASKED, &(asker.clone(), run.ordinal))?.unwrap_or_default() {
        set_progress(tx, asker, sender, &id, Progress::Unanswered)?;
    }
    if tx.context.is_local(sender) {
        withdraw(tx, &sender.thread, &tx.context.address(asker), &run.id)?;
    }
    Ok(())
}

/// Takes the questions that `asker` put during `run` out of the mailbox of `answerer`.
pub(crate) fn withdraw(tx: &mut WriteTx, answerer: &ThreadId, asker: &Address, run: &RunId) -> Result<()> {
    let open = questions::open_in(tx.read(), answerer, asker, run)?;
    open.iter().try_for_each(|question| mark_answered(tx, answerer, &question.id))
}

/// Says how a question that is still open now stands.
pub(in crate::service) fn set_progress(
    tx: &mut WriteTx,
    asker: &ThreadId,
    to: &Address,
    id: &RunId,
    progress: Progress,
) -> Result<()> {
    match find_open(tx.read(), &tx.context.address(asker), to, id.as_str()) {
        Ok((id, asked)) => tx.db.put(&ASKED, &(asker.clone(), id), &AskedQuestion { progress, ..asked })?,
        Err(closed) if closed.code == Code::RunNotFound => {}
        Err(fault) => return Err(fault),
    }
    tx.db.announce(Change::Thread(asker.clone()));
    Ok(())
}

/// Sends `text`, the result of the question's own run, as the answer. It is checked as a send by `answerer`. If there is
/// no text or the send is refused, the asker learns that no answer will come.
pub(in crate::service) fn answer_with_result<'tx>(
    tx: &mut WriteTx<'tx>,
    answerer: &Actor<'tx>,
    (asker, id): (&ThreadId, &RunId),
    draft: Option<Draft>,
) -> Result<()> {
    let send = |tx: &mut WriteTx<'tx>, draft| {
        let to = tx.context.address(asker);
        let question = find_open(tx.read(), &to, answerer.address(), id.as_str())?;
        let permit = answerer.permit_send(tx.read(), &to, Some(SendMode::Queue), false)?;
        answer(tx, permit, question, draft)
    };
    match draft.map(|draft| send(tx, draft)) {
        Some(Ok(_)) => Ok(()),
        Some(Err(fault)) if fault.code == Code::Unavailable => Err(fault),
        Some(Err(_)) | None => set_progress(tx, asker, answerer.address(), id, Progress::Unanswered),
    }
}

/// The answer that a question's own run gives, if it gives one.
pub(in crate::service) fn result_as_answer(tx: ReadTx, answerer: &ThreadId, question: &Run) -> Result<Option<String>> {
    let result = question.result.filter(|_| question.status == RunStatus::Completed);
    Ok(result.map(|text| timeline::text(tx, answerer, text)).transpose()?.filter(|text| !text.is_empty()))
}

/// `Queue` if the answer is to stay as it is.
fn plan_taking(tx: ReadTx, asker: &Thread, answer: &Run) -> Result<Plan> {
    if answer.status != RunStatus::Queued || answer.held.is_some() {
        return Ok(Plan::Queue);
    }
    Ok(plan(Candidate::stored(answer), Trigger::Due, &Mailbox::of(tx, asker)?)?)
}

/// Whether `take` would do anything.
pub(crate) fn is_due(tx: ReadTx, asker: &Thread, answer: &Run) -> Result<bool> {
    Ok(plan_taking(tx, asker, answer)? != Plan::Queue)
}

/// Moves an answer that may start from the queue into the asker's active run.
pub(in crate::service) fn take(tx: &mut WriteTx, asker: &mut Thread, ordinal: u64) -> Result<()> {
    let mut answer = tx.db.need(&RUNS, &(asker.id.clone(), ordinal))?;
    let Some(mut run) = runs::active(tx.read(), asker)? else { return Ok(()) };
    match plan_taking(tx.read(), asker, &answer)? {
        Plan::Start => {}
        Plan::Hold(reason) => return queue::set_held(tx, asker, &mut answer, Some(reason), None),
        _ => return Ok(()),
    }
    timeline::append_message(tx, asker, &run, ItemType::UserMessage, answer.message.clone())?;
    // Whoever asked for the answer's result gets that of the run which it joins, if they sent that run.
    let mut subscribers = std::mem::take(&mut answer.subscribers);
    subscribers.retain(|it| {
        Some(&it.address) == run.message.requester() && run.subscribers.iter().all(|old| old.address != it.address)
    });
    run.subscribers.extend(subscribers);
    queue::save(tx, &asker.id, &run)?;
    runs::settle(tx, asker, &mut answer)
}

/// Whether `asker`, if it is a thread here, was told that no answer to its question `id` will come.
pub(crate) fn is_unanswered(tx: ReadTx, asker: &Address, id: &RunId) -> Result<bool> {
    let asked = tx.db.get(&ASKED, &(asker.thread.clone(), id.clone()))?.filter(|_| tx.context.is_local(asker));
    Ok(asked.is_some_and(|asked| asked.progress == Progress::Unanswered))
}
