//! What became of a reply or a question after the source collected it. The source sends that with its next sync, and the
//! destination tells the thread that wrote it.

use serde::{Deserialize, Serialize};

use super::{
    protocol::{self, Fate, Feedback, MAX_BATCH},
    selection::{self, Selection},
};
use crate::{
    grant::{Action, Denial, Refused},
    kernel::{
        ReadTx, Result, WriteTx,
        access::{self, Actor, Caller},
        audit::{By, Event, Fact, MessageDetail},
        context::{
            input::{MAX_KEY_CHARS, MAX_MESSAGE_CHARS},
            questions::Progress,
        },
        mailbox::{
            self, Content, Receipt, answers,
            outbox::{self, OutboxMessage},
        },
        store::{
            Change, Table,
            tables::{RUNS, THREADS},
        },
    },
    model::{Address, EnvironmentId, HeldReason, MessageKind, Run, RunId, ThreadId, text},
};

/// What the source has yet to send, by destination and the message's number.
static UNSENT: Table<(EnvironmentId, u64), Unsent> = Table::new("link_feedback");

/// Answers in one sync, so that its body stays within the limit.
const MAX_ANSWERS: usize = 2;

#[derive(Serialize, Deserialize)]
struct Unsent {
    number: u64,
    from: ThreadId,
    to: ThreadId,
    held: Option<HeldReason>,
    /// The ordinal of the question's run, once that has ended.
    ended: Option<u64>,
}

fn keep(tx: &mut WriteTx, destination: &EnvironmentId, unsent: &Unsent) -> Result<()> {
    tx.db.announce(Change::Link(destination.clone()));
    Ok(tx.db.put(&UNSENT, &(destination.clone(), unsent.number), unsent)?)
}

/// Notes a message that was held, or a question that was not admitted and so has no receipt.
pub(super) fn collected(
    tx: &mut WriteTx,
    destination: &EnvironmentId,
    message: &OutboxMessage,
    receipt: Option<&Receipt>,
) -> Result<()> {
    let held = receipt.and_then(|receipt| receipt.held_reason);
    if held.is_none() && (receipt.is_some() || message.question_in.is_none()) {
        return Ok(());
    }
    let (from, to) = (message.from.thread_id.clone(), message.to.clone());
    keep(tx, destination, &Unsent { number: message.number, from, to, held, ended: None })
}

/// Notes that the run of an open question from `asker` has ended.
pub(in crate::kernel) fn question_ended(
    tx: &mut WriteTx,
    asker: &Address,
    number: u64,
    answerer: &ThreadId,
    run: &Run,
) -> Result<()> {
    let unsent =
        Unsent { number, from: asker.thread.clone(), to: answerer.clone(), held: None, ended: Some(run.ordinal) };
    keep(tx, &asker.environment, &unsent)
}

/// Notes that the answer to an open question from `asker` waits for the user's release.
pub(in crate::kernel) fn answer_held(
    tx: &mut WriteTx,
    asker: &Address,
    number: u64,
    answerer: &ThreadId,
) -> Result<()> {
    let held = Some(HeldReason::Steered);
    keep(
        tx,
        &asker.environment,
        &Unsent { number, from: asker.thread.clone(), to: answerer.clone(), held, ended: None },
    )
}

/// None while the pause keeps an answer back.
fn fate(tx: ReadTx, destination: &EnvironmentId, unsent: &Unsent) -> Result<Option<Fate>> {
    let Some(ordinal) = unsent.ended else { return Ok(Some(unsent.held.map_or(Fate::Unanswered, Fate::Held))) };
    let thread = tx.db.get(&THREADS, &unsent.to)?.filter(|thread| !thread.archived);
    // If the result is still held, the user has cancelled it.
    let run = tx.db.get(&RUNS, &(unsent.to.clone(), ordinal))?.filter(|run| !run.is_result_held());
    let Some((thread, run)) = thread.zip(run) else { return Ok(Some(Fate::Unanswered)) };
    let selection = Selection { thread: &thread.id, environment: destination, grant: None, action: Action::Send(None) };
    Ok(match (answers::result_as_answer(tx, &thread.id, &run)?, selection.select(tx)?) {
        (Some(text), Ok(grants)) => Some(Fate::Answered {
            caller: selection::caller(tx, &thread),
            grants,
            text,
            correlation_id: run.message.correlation_id,
        }),
        (Some(_), Err(Refused { denial: Denial::Paused | Denial::Unavailable(_), .. })) => None,
        _ => Some(Fate::Unanswered),
    })
}

/// The feedback for the next sync.
pub(super) fn unsent(tx: ReadTx, destination: &EnvironmentId) -> Result<Vec<Feedback>> {
    let (mut feedback, mut answers) = (Vec::new(), 0);
    for unsent in tx.db.scan(&UNSENT, destination) {
        let unsent = unsent?;
        let Some(outcome) = fate(tx, destination, &unsent)? else { continue };
        answers += usize::from(matches!(outcome, Fate::Answered { .. }));
        feedback.push(Feedback { number: unsent.number, from: unsent.from, to: unsent.to, outcome });
        if feedback.len() == MAX_BATCH || answers == MAX_ANSWERS {
            break;
        }
    }
    Ok(feedback)
}

/// Forgets what the destination has now been told, unless the question's run has ended since.
pub(super) fn mark_sent(tx: &mut WriteTx, destination: &EnvironmentId, sent: &[Feedback]) -> Result<()> {
    for Feedback { number, from, to, outcome } in sent {
        let key = (destination.clone(), *number);
        let Some(unsent) = tx.db.get(&UNSENT, &key)? else { continue };
        if unsent.ended.is_none() || !matches!(outcome, Fate::Held(_)) {
            tx.db.remove(&UNSENT, &key)?;
        }
        if let Fate::Answered { grants, text, correlation_id, .. } = outcome {
            Event::new(&By::Thread(tx.context.address(to)), Fact::Answer(MessageDetail::default()))
                .thread(Address::new(destination.clone(), from.clone()))
                .grant(grants.first().map(|grant| grant.grant_id.clone()))
                .correlation(correlation_id)
                .record_about(tx, text)?;
        }
    }
    Ok(())
}

/// At the destination. Applying the same feedback again changes nothing.
pub(super) fn apply(tx: &mut WriteTx, source: &EnvironmentId, feedback: &Feedback) -> Result<()> {
    let Feedback { number, from, to, outcome } = feedback;
    let (id, recipient) = (RunId::of_remote_question(*number), Address::new(source.clone(), to.clone()));
    match outcome {
        Fate::Held(reason) => match outbox::get(tx.read(), source, *number)?.filter(|it| it.question_in.is_none()) {
            Some(reply) => tell_replier(tx, &reply, *reason),
            None => answers::set_progress(tx, from, &recipient, &id, Progress::Open(Some(*reason))),
        },
        Fate::Unanswered => answers::set_progress(tx, from, &recipient, &id, Progress::Unanswered),
        Fate::Answered { caller, grants, text, correlation_id } => {
            protocol::check_caller(caller, grants)?;
            let caller = Caller::Remote {
                environment: source.clone(),
                thread: caller.clone(),
                grants: grants.as_slice().into(),
                uses: Default::default(),
            };
            let actor = Actor::writing(tx, &caller, None)?;
            let permit = actor.permit_answer(tx.read(), &tx.context.address(from), &id, false);
            let content =
                Content::in_chain(text::clip(text, MAX_MESSAGE_CHARS), text::clip(correlation_id, MAX_KEY_CHARS));
            answers::answer_or_give_up(tx, permit, content, (from, &id), actor.address())
        }
    }
}

/// A reply's receipt could not say that it would be held, so a notice does.
fn tell_replier(tx: &mut WriteTx, reply: &OutboxMessage, reason: HeldReason) -> Result<()> {
    let Some(thread) = tx.db.get(&THREADS, &reply.from.thread_id)?.filter(|it| !it.archived) else { return Ok(()) };
    // One notice in a row, or an agent that replies to each would never stop.
    if tx
        .db
        .get(&RUNS, &(thread.id.clone(), thread.run_count))?
        .is_some_and(|run| run.message.kind() == MessageKind::Notice)
    {
        return Ok(());
    }
    let text = &format!(
        "Your message {} to {} is held on its machine ({reason}) until the user there releases it. Do not send it again.",
        outbox::message_id(reply.number),
        reply.to
    );
    let content = Content::in_chain(text, &reply.correlation_id);
    mailbox::admit(tx, access::permit_notice(tx, &thread.id), content).map(drop)
}
