//! Adding and lifting the reasons that hold a queued run. It may start once none is left.

use super::{
    budgets,
    plan::{Candidate, Mailbox, Trigger, plan},
    queue, results, runs,
};
use crate::{
    kernel::{
        ReadTx, Result, User, WriteTx,
        audit::{By, Event, Fact},
        context::threads::OpenThread,
        grants::{self, GrantState},
    },
    model::{HeldReason, Holds, Run, Thread},
};

/// Lifts the run's first reason, which is the one that the user was shown. For a ceiling, the user allows the modes that
/// the thread has now, and no broader ones. Says whether the run is no longer held.
pub(crate) fn release(tx: &mut WriteTx, _: &User, thread: &mut OpenThread, run: &mut Run) -> Result<bool> {
    let Some(reason) = run.held() else { return Ok(false) };
    match reason {
        HeldReason::ModeCeiling => run.ceiling = Some(thread.modes.as_target()),
        HeldReason::Unconfined => {
            tx.context.config.limits.check_confined(false)?;
            run.may_run_unconfined = true;
        }
        HeldReason::Steered => results::release(tx, &run.message)?,
        HeldReason::LoopLimit | HeldReason::Restored | HeldReason::AgentBlocked => {}
    }
    plan_again(tx, thread, run, &[reason], Trigger::Released)?;
    record_release(tx, thread, run, reason)?;
    // A result in the worker's own queue only let the user release it, so it starts no run.
    let is_own_result = run.message.sender().is_some_and(|it| it.address == tx.context.address(&thread.id));
    if reason == HeldReason::Steered && is_own_result {
        runs::settle(tx, thread, run)?;
    }
    Ok(run.holds().is_empty())
}

/// Starts the thread's loop counts and its allowance again.
pub(crate) fn reset_counts(tx: &mut WriteTx, _: &User, thread: &mut OpenThread) -> Result<()> {
    thread.row.foreign_count = 0;
    thread.row.local_count = 0;
    budgets::reset(tx, &thread.id)
}

/// Resets the counts, and lifts `reasons` from the runs whose grant still lives. Each is counted anew, and goes to the end
/// of the queue if that frees it. Says how many were freed.
pub(crate) fn continue_queue(
    tx: &mut WriteTx,
    user: &User,
    thread: &mut OpenThread,
    reasons: &[HeldReason],
) -> Result<usize> {
    reset_counts(tx, user, thread)?;
    let mut freed = 0;
    for (mut run, reason) in held_under_live_grants(tx.read(), thread, reasons)? {
        plan_again(tx, thread, &mut run, reasons, Trigger::Continued)?;
        queue::count_towards_loop_limit(thread, Candidate::stored(&run));
        if !run.holds().contains(reason) {
            record_release(tx, thread, &run, reason)?;
        }
        freed += usize::from(run.holds().is_empty());
    }
    Ok(freed)
}

/// Plans again the runs that are held as `unconfined`, which may have passed, and whose grant still lives.
pub(crate) fn lift_if_confined(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<()> {
    for (mut run, reason) in held_under_live_grants(tx.read(), thread, &[HeldReason::Unconfined])? {
        plan_again(tx, thread, &mut run, &[], Trigger::Released)?;
        if !run.holds().contains(reason) {
            record_release(tx, thread, &run, reason)?;
        }
    }
    Ok(())
}

/// Each run with the first of `reasons` that holds it.
fn held_under_live_grants(tx: ReadTx, thread: &Thread, reasons: &[HeldReason]) -> Result<Vec<(Run, HeldReason)>> {
    let mut found = Vec::new();
    for run in runs::queued(tx, &thread.id, true) {
        let run = run?;
        let Some(reason) = run.holds().iter().find(|reason| reasons.contains(reason)) else { continue };
        if grants::state_of(tx, run.message.grant())?.is_none_or(|state| state == GrantState::Active) {
            found.push((run, reason));
        }
    }
    Ok(found)
}

/// Adds `reason` to every queued run, held or not.
pub(crate) fn hold_all(tx: &mut WriteTx, thread: &mut OpenThread, reason: HeldReason) -> Result<()> {
    for mut run in runs::all_queued(tx.read(), &thread.id)? {
        let holds = run.holds().with(reason);
        queue::set_holds(tx, thread, &mut run, holds, None)?;
    }
    Ok(())
}

/// Plans again the runs that a blocked agent held, in their places. Says how many that freed.
pub(crate) fn unblock(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<usize> {
    let mut freed = 0;
    for mut run in runs::queued(tx.read(), &thread.id, true).collect::<Result<Vec<_>>>()? {
        if run.holds().contains(HeldReason::AgentBlocked) {
            // The user has heard of the block only for a run that it alone held.
            run.was_blocked |= run.held() == Some(HeldReason::AgentBlocked);
            plan_again(tx, thread, &mut run, &[], Trigger::Released)?;
            freed += usize::from(run.holds().is_empty());
        }
    }
    Ok(freed)
}

/// Takes `lifted` off the run, and works out the rest of its holds again.
fn plan_again(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    run: &mut Run,
    lifted: &[HeldReason],
    trigger: Trigger,
) -> Result<()> {
    let kept = lifted.iter().copied().fold(run.holds(), Holds::without);
    let candidate = Candidate { holds: kept, ..Candidate::stored(run) };
    let holds = plan(candidate, trigger, &Mailbox::of(tx.read(), thread)?)?.holds();
    let goes_last = trigger == Trigger::Continued && holds.is_empty();
    if holds == run.holds() {
        return queue::save(tx, &thread.id, run);
    }
    let place = goes_last.then(|| queue::last_place(thread));
    queue::set_holds(tx, thread, run, holds, place)
}

fn record_release(tx: &mut WriteTx, thread: &Thread, run: &Run, lifted: HeldReason) -> Result<()> {
    Event::new(
        &By::User,
        Fact::Released { run_id: &run.id, held_reason: lifted, still_held: run.holds().iter().collect() },
    )
    .thread(tx.context.address(&thread.id))
    .grant(run.message.grant().cloned())
    .correlation(&run.message.correlation_id)
    .record(tx)
}
