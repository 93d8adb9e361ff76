//! What the user does about held messages. These functions change the `Thread` that they are given, and the caller
//! saves it.

use serde_json::json;

use super::{
    plan::{Candidate, Mailbox, Plan, Trigger, plan},
    queue, results, runs,
};
use crate::{
    model::{HeldReason, Run, Thread},
    service::{
        ReadTx, Result, WriteTx,
        audit::Event,
        grants::{self, GrantState},
    },
};

/// Lets a held run start in its turn, unless `plan` holds it for another reason. For a ceiling, the user allows the
/// modes that the thread has now, and no broader ones.
pub(in crate::service) fn release(tx: &mut WriteTx, thread: &mut Thread, run: &mut Run) -> Result<bool> {
    let Some(reason) = run.held else { return Ok(false) };
    if reason == HeldReason::ModeCeiling {
        run.ceiling = Some(thread.modes);
    }
    tx.context.config.limits.check_confined(reason != HeldReason::Unconfined)?;
    run.may_run_unconfined |= reason == HeldReason::Unconfined;
    let released = plan_again(tx, thread, run, Trigger::Released)?;
    if reason == HeldReason::Steered {
        results::release(tx, &run.message)?;
        // In the worker's own queue it was only there to be seen.
        if run.message.sender.as_ref().is_some_and(|sender| sender.address == tx.context.address(&thread.id)) {
            runs::settle(tx, thread, run)?;
        }
    }
    Ok(released)
}

/// Resets the loop counts. Runs that are held for one of `reasons` and whose grant still lives go to the end of the
/// queue, and are counted anew. Says how many may now start.
pub(in crate::service) fn continue_queue(
    tx: &mut WriteTx,
    thread: &mut Thread,
    reasons: &[HeldReason],
) -> Result<usize> {
    (thread.foreign_count, thread.local_count) = (0, 0);
    let mut released = 0;
    for mut run in held_under_live_grants(tx.read(), thread, reasons)? {
        released += usize::from(plan_again(tx, thread, &mut run, Trigger::Continued)?);
        queue::count_towards_loop_limit(thread, Candidate::stored(&run));
    }
    Ok(released)
}

/// Plans again the runs that are held for `reason`, which may have passed, and whose grant still lives.
pub(in crate::service) fn lift(tx: &mut WriteTx, thread: &mut Thread, reason: HeldReason) -> Result<()> {
    for mut run in held_under_live_grants(tx.read(), thread, &[reason])? {
        plan_again(tx, thread, &mut run, Trigger::Released)?;
    }
    Ok(())
}

fn held_under_live_grants(tx: ReadTx, thread: &Thread, reasons: &[HeldReason]) -> Result<Vec<Run>> {
    let mut found = Vec::new();
    for run in runs::queued(tx, &thread.id, true) {
        let run = run?;
        if run.held.is_some_and(|reason| reasons.contains(&reason))
            && grants::state_of(tx, run.message.grant.as_ref())?.is_none_or(|state| state == GrantState::Active)
        {
            found.push(run);
        }
    }
    Ok(found)
}

/// Holds every run that would start.
pub(in crate::service) fn hold_all(tx: &mut WriteTx, thread: &mut Thread, reason: HeldReason) -> Result<()> {
    let ready = runs::queued(tx.read(), &thread.id, false).collect::<Result<Vec<_>>>()?;
    ready.into_iter().try_for_each(|mut run| queue::set_held(tx, thread, &mut run, Some(reason), None))
}

/// Frees the runs that a blocked agent held, in their places, unless `plan` holds them for another reason. Says how many.
pub(in crate::service) fn unblock(tx: &mut WriteTx, thread: &mut Thread) -> Result<usize> {
    let (mailbox, mut released) = (Mailbox::of(tx.read(), thread)?, 0);
    for mut run in runs::queued(tx.read(), &thread.id, true).collect::<Result<Vec<_>>>()? {
        if run.held == Some(HeldReason::AgentBlocked) {
            let planned = plan(Candidate::stored(&run), Trigger::Released, &mailbox)?;
            let held = if let Plan::Hold(reason) = planned { Some(reason) } else { None };
            run.was_blocked = true;
            queue::set_held(tx, thread, &mut run, held, None)?;
            released += usize::from(held.is_none());
        }
    }
    Ok(released)
}

/// Says whether the run is no longer held.
fn plan_again(tx: &mut WriteTx, thread: &mut Thread, run: &mut Run, trigger: Trigger) -> Result<bool> {
    let was = run.held;
    if let Plan::Hold(reason) = plan(Candidate::stored(run), trigger, &Mailbox::of(tx.read(), thread)?)? {
        if was != Some(reason) {
            queue::set_held(tx, thread, run, Some(reason), None)?;
        }
        return Ok(false);
    }
    let place = (trigger == Trigger::Continued).then(|| queue::last_place(thread));
    queue::set_held(tx, thread, run, None, place)?;
    Event::by_user("message.released")
        .thread(tx.context.address(&thread.id))
        .grant(run.message.grant.clone())
        .correlation(&run.message.correlation_id)
        .detail(json!({ "runId": run.id, "heldReason": was }))
        .record(tx)?;
    Ok(true)
}
