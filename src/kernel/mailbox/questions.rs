//! The questions that wait for a thread's answer. Each is a run in that thread's queue.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::timeline::{self, Cut};
use crate::{
    kernel::{
        ReadTx, Result, WriteTx,
        context::questions::{BY_RUN, Progress, QUESTIONS, not_open},
        store::{
            Table,
            tables::{self, RUNS},
        },
    },
    model::{Address, HeldReason, Run, RunId, ThreadId},
};

/// By recipient, asker and the question's ordinal.
static OPEN: Table<(ThreadId, Address, u64), u64> = Table::new("open_questions");

/// A question, as the thread that is to answer it sees it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenQuestion {
    pub run_id: RunId,
    pub text: String,
    #[serde(flatten)]
    pub cut: Cut,
}

fn key(recipient: &ThreadId, question: &Run) -> Option<(ThreadId, Address, u64)> {
    Some((recipient.clone(), question.message.sender()?.address.clone(), question.ordinal))
}

pub(super) fn open(tx: &mut WriteTx, recipient: &ThreadId, question: &Run) -> Result<()> {
    key(recipient, question).map_or(Ok(()), |key| Ok(tx.db.put(&OPEN, &key, &question.ordinal)?))
}

/// Says whether the question was still open.
pub(in crate::kernel) fn close(tx: &mut WriteTx, recipient: &ThreadId, question: &Run) -> Result<bool> {
    key(recipient, question).map_or(Ok(false), |key| Ok(tx.db.remove(&OPEN, &key)?))
}

/// For the question `id` that `asker`, of another environment, put to `recipient`: its id here, and its id there. That
/// environment knows whether it is still open.
pub(crate) fn remote_ids(tx: ReadTx, recipient: &ThreadId, asker: &Address, id: &str) -> Result<(RunId, RunId)> {
    let run = id.parse().ok().map(|id| tables::run(tx.db, recipient, &id)).transpose()?.flatten();
    let run = run.filter(|run| run.message.requester() == Some(asker));
    run.and_then(|run| Some((run.id.clone(), RunId::of_remote_question(run.message.asked()?.number?))))
        .ok_or_else(not_open)
}

/// Whether any question waits for `recipient`.
pub(crate) fn any_for(tx: ReadTx, recipient: &ThreadId) -> Result<bool> {
    Ok(tx.db.scan(&OPEN, recipient).first()?.is_some())
}

/// The open questions that `asker` put to `recipient` during its run `run`, oldest first.
pub(super) fn open_in(tx: ReadTx, recipient: &ThreadId, asker: &Address, run: &RunId) -> Result<Vec<Run>> {
    let mut found = Vec::new();
    for ordinal in tx.db.scan(&OPEN, &(recipient.clone(), asker.clone())) {
        let question = tx.db.need(&RUNS, &(recipient.clone(), ordinal?))?;
        if question.message.asked().is_some_and(|asked| asked.run == *run) {
            found.push(question);
        }
    }
    Ok(found)
}

/// The oldest of them that may be shown. One that is held for its ceiling may, since showing it to a call that waits
/// starts no work.
pub(crate) fn asked_in(tx: ReadTx, recipient: &ThreadId, asker: &Address, run: &RunId) -> Result<Option<OpenQuestion>> {
    let may_be_shown = |question: &Run| question.holds().without(HeldReason::ModeCeiling).is_empty();
    let Some(question) = open_in(tx, recipient, asker, run)?.into_iter().find(may_be_shown) else { return Ok(None) };
    let text = timeline::text(tx, recipient, question.message.text)?;
    Ok(Some(OpenQuestion { run_id: question.id, text, cut: Cut::default() }))
}

/// Why a question that `asker` put to `recipient` during its run `run` is held, if one is. Either thread may be in another
/// environment.
pub(crate) fn hold_of(tx: ReadTx, recipient: &Address, asker: &Address, run: &RunId) -> Result<Option<HeldReason>> {
    if tx.context.is_local(recipient) {
        return Ok(open_in(tx, &recipient.thread, asker, run)?.iter().find_map(Run::held));
    }
    let Some(ordinal) = run.ordinal() else { return Ok(None) };
    for (id, _) in tx.db.get(&BY_RUN, &(asker.thread.clone(), ordinal))?.unwrap_or_default() {
        if let Some(Progress::Open(Some(reason))) =
            tx.db.get(&QUESTIONS, &(asker.thread.clone(), id))?.map(|it| it.progress)
        {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}
