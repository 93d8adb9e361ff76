//! What follows when a managed agent fails a run. A failure that would repeat blocks the agent and holds its queue.

use jiff::SignedDuration;

use super::agent_status;
use crate::{
    kernel::{
        Result, WriteTx,
        audit::{By, Event, Fact},
        context::threads::OpenThread,
        mailbox::{holds, results, runs},
    },
    model::{AgentEvent, Block, Ending, FailureKind, HeldReason, Run, Thread, Timestamp, text},
};

/// The pause before a retry doubles with each failure, up to this many times `retry_seconds`.
const MAX_BACK_OFF: u32 = 40;
const MAX_CAUSE_CHARS: usize = 1000;

pub(crate) struct Failure {
    pub kind: FailureKind,
    pub cause: String,
}

/// After how many failures in a row the agent is blocked, and how often one run is then put back for another try.
fn policy(kind: FailureKind) -> (u32, u32) {
    match kind {
        // With the default back-off, that is a day of tries.
        FailureKind::UsageLimit | FailureKind::LoggedOut | FailureKind::CannotStart | FailureKind::Conversation => {
            (1, 150)
        }
        // The message itself may be the cause of these.
        FailureKind::Error => (2, 3),
        FailureKind::Crash => (3, 0),
    }
}

/// Ends the active `run` with the failure. A run that was only a retry goes back to the queue instead, if the agent
/// made no tool call in it: else each retry would cost a message.
pub(crate) fn fail(tx: &mut WriteTx, thread: &mut OpenThread, run: Run, failure: Failure, acted: bool) -> Result<()> {
    let Failure { kind, cause } = failure;
    let (blocks_after, max_attempts) = policy(kind);
    thread.set_failures(thread.failures.saturating_add(1));
    if thread.failures < blocks_after {
        return runs::end_active(tx, thread, Ending::Failed, Some(&cause)).map(drop);
    }
    // The user's message to a blocked agent is a retry too.
    let is_retry = thread.failures > blocks_after || (thread.failures > 1 && run.was_blocked);
    // Those who asked for this run learn of the block from its result.
    let mut told = Vec::new();
    if is_retry && !acted && run.steers.is_empty() && run.attempts < max_attempts {
        runs::put_back(tx, thread)?;
    } else {
        let result = format!("{cause}\nMessages in this thread's queue are held, and hallpass will try them again.");
        runs::end_active(tx, thread, Ending::Failed, Some(if thread.ready > 0 { &result } else { &cause }))?;
        told.extend(run.subscribers.into_iter().map(|subscriber| subscriber.address));
    }

    let factor = 2u32.saturating_pow(thread.failures - blocks_after).min(MAX_BACK_OFF);
    let pause = SignedDuration::from_secs(i64::from(tx.context.config.agents.retry_seconds.get()) * i64::from(factor));
    let retry_at = tx.now().saturating_add(pause).unwrap_or(tx.now());
    let cause = text::clip(&cause, MAX_CAUSE_CHARS).into();
    thread.apply(AgentEvent::Blocks(Block { kind, cause, since: tx.now(), retry_at }));
    if !is_retry {
        Event::new(&By::Server, Fact::AgentBlocked { kind }).thread(tx.context.address(&thread.id)).record(tx)?;
    }
    let ready = runs::queued(tx.read(), &thread.id, false).collect::<Result<Vec<_>>>()?;
    holds::hold_all(tx, thread, HeldReason::AgentBlocked)?;
    let newly_held = ready.into_iter().filter(|run| !run.was_blocked).map(|run| run.id);
    results::tell_of_hold(tx, thread, newly_held, told, agent_status::describe(kind).0)
}

/// Lets a blocked agent try its queue again. Returns how many runs may now start.
pub(crate) fn retry(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<usize> {
    thread.apply(AgentEvent::Retries);
    holds::unblock(tx, thread)
}

/// The block of a thread's agent, if it holds messages back or will last until the user acts.
pub(crate) fn needing_attention(thread: &Thread, now: Timestamp) -> Option<&Block> {
    thread.agent_state.block().filter(|block| {
        let may_pass = matches!(block.kind, FailureKind::UsageLimit | FailureKind::Error | FailureKind::Crash);
        !thread.archived && (thread.held > 0 || !may_pass || now < block.retry_at)
    })
}
