//! `handoff_ask`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    budget::Budget,
    tool::{Effect, Route, Tool, timeout},
};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        access::{Actor, Caller},
        context::{
            input::MAX_MESSAGE_CHARS,
            questions::{self, Progress},
        },
        mailbox::{
            answers,
            files::ExtrasView,
            timeline::{self, Cut},
        },
        store::tables,
    },
    model::{HeldReason, RunId, RunStatus, Timestamp},
    service::files::give_to_project,
};

/// Ask the thread that sent your current task a question, and wait for its answer. If timedOut, call again with
/// questionRunId instead of asking again; or end your turn, and the answer comes as a new message.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HandoffAsk {
    /// The question.
    #[schemars(length(max = MAX_MESSAGE_CHARS), extend("verbatim" = true))]
    message: Option<String>,
    /// Go on waiting for the answer to this earlier question.
    question_run_id: Option<String>,
    /// How long to block: 25000 by default, at most 45000. 0 returns at once.
    timeout_ms: Option<u64>,
    /// The nextTextOffset of an answer that was cut, to get the rest.
    text_offset: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Asking {
    question_run_id: RunId,
    answer: Option<String>,
    #[serde(flatten)]
    cut: Cut,
    #[serde(flatten)]
    extras: ExtrasView,
    timed_out: bool,
    /// Of the question or, once there is one, of the answer.
    held_reason: Option<HeldReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

enum Step {
    Return,
    /// The answer is in the queue, and may join the run that asked.
    Take,
    /// At the latest until the grant expires.
    Sleep(Option<Timestamp>),
}

impl Tool for HandoffAsk {
    const NAME: &str = "handoff_ask";
    const TITLE: &str = "Ask your sender";
    const EFFECT: Effect = Effect::Destructive;

    type Output = Asking;

    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<Asking> {
        let (credential, deadline) = (caller.credential()?.clone(), Instant::now() + timeout(self.timeout_ms));
        let (mut watch, mut blocked) = (service.store.watch(credential.thread()), None);
        let id = match (self.question_run_id, self.message.filter(|text| !text.is_empty())) {
            (Some(id), _) => id.parse().map_err(|_| no_such_question())?,
            (None, Some(text)) => {
                let caller = caller.clone();
                let asked = service.write(move |tx| answers::ask(tx, &Actor::writing(tx, &caller, None)?, &text));
                asked.await?
            }
            (None, None) => {
                return Err(Refusal::invalid("The argument message is missing. Give it, or questionRunId."));
            }
        };
        loop {
            match service.read(|tx| look(tx, &caller, &id, self.text_offset))? {
                (asking, Step::Return) => return Ok(asking),
                (_, Step::Take) => {
                    let (asker, id) = (credential.clone(), id.clone());
                    service
                        .write(move |tx| tx.with_own_thread(&asker, |tx, asker| answers::take(tx, asker, &id)))
                        .await?;
                }
                (asking, Step::Sleep(_)) if Instant::now() >= deadline => {
                    return Ok(Asking { timed_out: true, ..asking });
                }
                (_, Step::Sleep(expiry)) => {
                    if blocked.is_none() {
                        blocked = Some(service.block_on_thread(&caller)?);
                    }
                    service.sleep(watch.changed(), deadline, expiry).await?;
                }
            }
        }
    }
}

fn no_such_question() -> Refusal {
    Refusal::new(
        Code::RunNotFound,
        "You asked no question with that id. Use the questionRunId that handoff_ask gave you.",
    )
}

fn look(tx: ReadTx, caller: &Caller, id: &RunId, offset: usize) -> Result<(Asking, Step)> {
    const NO_ANSWER: &str = "No answer will come. Decide by yourself, or say in your final answer what you need.";
    let asker = caller.credential()?.active_thread(tx)?;
    let asked = questions::get(tx, &asker.id, id)?.ok_or_else(no_such_question)?;
    let asking = Asking {
        question_run_id: id.clone(),
        answer: None,
        cut: Cut::default(),
        extras: ExtrasView::default(),
        timed_out: false,
        held_reason: None,
        note: None,
    };
    let answer = match asked.progress {
        Progress::Unanswered if asker.active_run.is_none() => {
            return Ok((
                Asking { note: Some("No answer will come, and your task has ended. Stop work on it."), ..asking },
                Step::Return,
            ));
        }
        Progress::Unanswered => return Ok((Asking { note: Some(NO_ANSWER), ..asking }, Step::Return)),
        Progress::Open(held_there) => {
            let expiry = Actor::reading(tx, caller, None)?.counted(false).check_may_ask(tx, &asked.to)?;
            let held_here = tables::run(tx.db, &asked.to.thread, id)?.and_then(|question| question.held());
            return Ok((Asking { held_reason: held_here.or(held_there), ..asking }, Step::Sleep(expiry)));
        }
        Progress::Answered(ordinal) => tx.db.need_run_at(&(asker.id.clone(), ordinal))?,
    };
    Ok(match answer.status() {
        RunStatus::Cancelled => (Asking { note: Some(NO_ANSWER), ..asking }, Step::Return),
        RunStatus::Queued if asker.active_run.as_ref() != Some(&asked.run) => (
            Asking {
                held_reason: answer.held(),
                note: Some("The answer is in your queue, and comes as a message."),
                ..asking
            },
            Step::Return,
        ),
        RunStatus::Queued if answers::is_due(tx, &asker, &answer)? => (asking, Step::Take),
        RunStatus::Queued => (Asking { held_reason: answer.held(), ..asking }, Step::Sleep(None)),
        _ => {
            let extras = give_to_project(tx.context, &asker.project, &answer.message.extras)?;
            let whole = timeline::text(tx, &asker.id, answer.message.text)?;
            let (text, cut) = Budget::beside(&extras).excerpt(&whole, offset, usize::MAX);
            (Asking { answer: Some(text), cut, extras, ..asking }, Step::Return)
        }
    })
}
