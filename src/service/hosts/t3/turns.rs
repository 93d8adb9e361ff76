//! Keeps a thread's runs in step with its turns in T3 Code, and says what the courier must do next. The caller saves the `Mirrored`.

use super::rows::{ENTRIES, Followed, Mirrored};
use crate::{
    kernel::{
        ReadTx, Refusal, Result, User, WriteTx,
        context::{input::MAX_MESSAGE_CHARS, threads::OpenThread},
        mailbox::{
            holds,
            plan::{Mailbox, Plan},
            runs::{self, Observed},
            timeline,
        },
        store::tables,
    },
    model::{
        Ending, HeldReason, ItemType, Run, RunStatus, Sender, Thread,
        t3::{self, Entry, EntryKind, Turn},
        text,
    },
    service::hosts::prompt,
};

/// Starts the id of each message that the courier delivers. T3 files those as the user's, so only this tells them apart.
const COURIER_PREFIX: &str = "hallpass-";
/// Of a thread's history, only so many of the newest turns are copied.
const MAX_TURNS: usize = 200;
/// The result of another thread's message whose turn answers the user too.
const SHARED_TURN: &str =
    "the user wrote during its turn in T3 Code, so the answer is theirs. The work may be done: ask the thread";

pub(crate) enum CourierTask {
    /// `message` is the same each time for one run.
    Deliver {
        message: String,
        text: String,
    },
    Interrupt {
        message: String,
        turn: String,
    },
}

/// Whether a message is due to be sent to T3, or to be held or let go.
pub(in crate::service) fn has_delivery(tx: ReadTx, thread: &Thread, row: &Mirrored) -> Result<bool> {
    if thread.active_run.is_some() {
        return Ok(row.followed.as_ref().is_some_and(|followed| !followed.arrived));
    }
    let is_unconfined = |run: Result<Run>| run.is_ok_and(|run| run.holds().contains(HeldReason::Unconfined));
    Ok(runs::next_due(tx, thread)?.is_some()
        || runs::queued(tx, &thread.id, true).any(is_unconfined) && !Mailbox::of(tx, thread)?.unconfined)
}

/// Whether T3 is still at work on a run that has ended here.
pub(in crate::service) fn has_interrupt(thread: &Thread, row: &Mirrored) -> bool {
    thread.active_run.is_none() && row.followed.as_ref().is_some_and(|followed| followed.arrived)
}

/// Takes in T3's turns. With `may_deliver`, a run is started if T3 is idle.
pub(in crate::service) fn sync(
    tx: &mut WriteTx,
    user: &User,
    thread: &mut OpenThread,
    row: &mut Mirrored,
    seen: &t3::Thread,
    may_deliver: bool,
) -> Result<Option<CourierTask>> {
    if let Some(followed) = row.followed.clone() {
        match seen.turns.iter().find(|turn| turn.contains(&followed.prompt)) {
            Some(turn) => {
                follow(tx, user, thread, row, followed.clone(), turn)?;
                if !turn.status.has_ended() {
                    let is_stoppable = matches!(turn.status, RunStatus::Running | RunStatus::Waiting);
                    let turn = turn.id.clone().filter(|_| is_stoppable && thread.active_run.is_none());
                    return Ok(turn.map(|turn| CourierTask::Interrupt { message: followed.prompt, turn }));
                }
            }
            None if followed.arrived => {
                runs::end_active(tx, thread, Ending::Interrupted, Some("its turn was removed in T3 Code"))?;
                row.followed = None;
            }
            // Sent again below, if it has not ended.
            None => {}
        }
    }
    // A turn that overtook a delivery waits here until the delivered run has ended, since a thread has one active run.
    let started = seen.turns.iter().filter(|turn| turn.status != RunStatus::Queued);
    for turn in started.skip(seen.turns.len().saturating_sub(MAX_TURNS)) {
        if thread.active_run.is_none() {
            copy_turn(tx, user, thread, row, turn)?;
        }
    }
    if !may_deliver {
        return Ok(None);
    }
    holds::lift_if_confined(tx, thread)?;
    if seen.is_idle() { next_delivery(tx, thread, row) } else { Ok(None) }
}

/// Makes a run of a turn that began in T3, or adds what has been said since to the run that it has.
fn copy_turn(tx: &mut WriteTx, user: &User, thread: &mut OpenThread, row: &mut Mirrored, turn: &Turn) -> Result<()> {
    let Some(first) = turn.entries.first() else { return Ok(()) };
    let key = (thread.id.clone(), first.id.clone());
    if let Some(run) = tx.db.get(&ENTRIES, &key)? {
        let run = tables::run(tx.db, &thread.id, &run)?.ok_or_else(Refusal::no_such_run)?;
        return copy_entries(tx, user, thread, &run, turn);
    }
    let kind = take_prompt(tx, user, thread, first)?;
    let run = runs::start_observed(tx, user, thread, kind, clipped(&first.text))?;
    tx.db.put(&ENTRIES, &key, &run.id)?;
    follow(tx, user, thread, row, Followed { run: run.id, prompt: first.id.clone(), arrived: true }, turn)
}

/// Gives the followed run the messages and the status of its turn.
fn follow(
    tx: &mut WriteTx,
    user: &User,
    thread: &mut OpenThread,
    row: &mut Mirrored,
    followed: Followed,
    turn: &Turn,
) -> Result<()> {
    let run = tables::run(tx.db, &thread.id, &followed.run)?.ok_or_else(Refusal::no_such_run)?;
    copy_entries(tx, user, thread, &run, turn)?;
    row.followed = (!turn.status.has_ended()).then_some(Followed { arrived: true, ..followed });
    match (turn.status.ending(), turn.status.phase()) {
        _ if run.status().has_ended() || turn.status == run.status() => Ok(()),
        (Some(_), _) if run.message.sender().is_some() && turn.entries.iter().any(is_users) => {
            runs::end_active(tx, thread, Ending::Interrupted, Some(SHARED_TURN)).map(drop)
        }
        (Some(ending), _) => runs::end_active(tx, thread, ending, Some(clipped(&outcome(turn)))).map(drop),
        (None, Some(phase)) => runs::set_phase(tx, thread, phase),
        (None, None) => Ok(()),
    }
}

fn outcome(turn: &Turn) -> String {
    match (turn.status, turn.answer(), &turn.failure) {
        (RunStatus::Completed, Some(answer), _) => answer.into(),
        (RunStatus::Completed, None, _) => "[hallpass] The agent ended its turn in T3 Code with no answer.".into(),
        (RunStatus::Failed, _, Some(cause)) => format!("the turn failed in T3 Code: {cause}"),
        (RunStatus::Failed, ..) => "the turn failed in T3 Code".into(),
        _ => "the turn was stopped in T3 Code".into(),
    }
}

fn copy_entries(tx: &mut WriteTx, user: &User, thread: &mut OpenThread, run: &Run, turn: &Turn) -> Result<()> {
    for entry in &turn.entries {
        let (key, text) = ((thread.id.clone(), entry.id.clone()), clipped(&entry.text));
        if tx.db.has(&ENTRIES, &key)? {
            continue;
        }
        tx.db.put(&ENTRIES, &key, &run.id)?;
        let kind = match entry.kind {
            EntryKind::Answer => ItemType::AssistantMessage,
            EntryKind::Plan => ItemType::ProposedPlan,
            EntryKind::ClientPrompt | EntryKind::OtherPrompt => {
                let kind = take_prompt(tx, user, thread, entry)?;
                runs::add_observed(tx, user, thread, run, kind, text)?;
                continue;
            }
        };
        let said =
            timeline::Entry { refusal: None, kind, title: None, text: text.into(), status: RunStatus::Completed };
        timeline::record(tx, thread, run, None, said)?;
    }
    Ok(())
}

fn is_users(entry: &Entry) -> bool {
    entry.kind == EntryKind::ClientPrompt && !entry.id.starts_with(COURIER_PREFIX)
}

/// Says whose a prompt is. One that the user typed resets the loop count, as any message of theirs does.
fn take_prompt(tx: &mut WriteTx, user: &User, thread: &mut OpenThread, prompt: &Entry) -> Result<Observed> {
    if !is_users(prompt) {
        return Ok(Observed::Host);
    }
    holds::continue_queue(tx, user, thread, &[HeldReason::LoopLimit]).map(|_| Observed::User)
}

fn clipped(text: &str) -> &str {
    text::clip(text, MAX_MESSAGE_CHARS)
}

/// The active run, if T3 does not have it yet and it may still start. Else the next in the queue.
fn next_delivery(tx: &mut WriteTx, thread: &mut OpenThread, row: &mut Mirrored) -> Result<Option<CourierTask>> {
    if let Some(run) = runs::active(tx.read(), thread)? {
        match runs::plan_due(tx.read(), thread, &run)? {
            Plan::Start => return deliver(tx, thread, row, &run).map(Some),
            Plan::Hold(holds) => {
                let reason = Vec::from_iter(holds.iter().map(HeldReason::as_str)).join(", ");
                let why = format!("the thread changed before T3 Code took the message ({reason}); send it again");
                runs::end_active(tx, thread, Ending::Failed, Some(&why))?;
            }
            // Paused.
            _ => return Ok(None),
        }
    }
    runs::start_next(tx, thread)?.map(|run| deliver(tx, thread, row, &run)).transpose()
}

fn deliver(tx: &mut WriteTx, thread: &Thread, row: &mut Mirrored, run: &Run) -> Result<CourierTask> {
    let message = format!("{COURIER_PREFIX}{}", run.id);
    tx.db.put(&ENTRIES, &(thread.id.clone(), message.clone()), &run.id)?;
    row.followed = Some(Followed { run: run.id.clone(), prompt: message.clone(), arrived: false });
    let text = timeline::text(tx.read(), &thread.id, run.message.text)?;
    let project = run.message.sender().map(|sender| project_name(tx.read(), sender)).transpose()?;
    let text = prompt::render_for_reading(&run.message, &text, &tx.context.environment, &project.unwrap_or_default());
    Ok(CourierTask::Deliver { message, text })
}

/// Only the id is known of another environment's project.
fn project_name(tx: ReadTx, sender: &Sender) -> Result<String> {
    let project = tx.db.project(&sender.project)?.filter(|_| tx.context.is_local(&sender.address));
    Ok(project.map_or_else(|| sender.project.to_string(), |project| project.name))
}
