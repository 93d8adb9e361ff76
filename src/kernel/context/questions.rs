//! The record of a question, which is kept where it was asked.

use serde::{Deserialize, Serialize};

use super::{
    refusal::{Code, Refusal, Result},
    transaction::ReadTx,
};
use crate::{
    kernel::store::Table,
    model::{Address, HeldReason, RunId, ThreadId},
};

/// By asker and the question's id.
pub(in crate::kernel) static QUESTIONS: Table<(ThreadId, RunId), Question> = Table::new("asked_questions");
/// An index by the asker's run: the questions that were open when it last asked one, each with the digest of its text.
pub(in crate::kernel) static BY_RUN: Table<(ThreadId, u64), Vec<(RunId, String)>> = Table::new("runs_that_asked");

#[derive(Serialize, Deserialize)]
pub(crate) struct Question {
    pub to: Address,
    /// The run that asked. The answer may join this run, and no other.
    pub run: RunId,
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

pub(crate) fn get(tx: ReadTx, asker: &ThreadId, id: &RunId) -> Result<Option<Question>> {
    Ok(tx.db.get(&QUESTIONS, &(asker.clone(), id.clone()))?)
}

/// The question `id`, if `asker` is a thread here that put it to `answerer`, and it is still open.
pub(crate) fn get_open(tx: ReadTx, asker: &Address, answerer: &Address, id: &RunId) -> Result<Option<Question>> {
    let question = get(tx, &asker.thread, id)?.filter(|_| tx.context.is_local(asker));
    Ok(question.filter(|it| it.to == *answerer && matches!(it.progress, Progress::Open(_))))
}

pub(crate) fn not_open() -> Refusal {
    Refusal::new(
        Code::RunNotFound,
        "answersRunId names no open question from that thread to you. It may have been answered already; leave \
         answersRunId out to send an ordinary message.",
    )
}
