//! What is stored about the agents that hallpass runs. The processes are in `managed/`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{agent_trust, failures, workspaces};
use crate::{
    kernel::{
        Refusal, Result, Server, User, WriteTx,
        audit::{By, Event, Fact},
        context::threads::OpenThread,
        mailbox::runs,
        store::Table,
    },
    model::{ActionKind, AgentEvent, AgentState, Ending, Run, ThreadId, ThreadModes},
    service::hosts::slots::WORKING,
};

/// No agent outlives the server, and half-done work is never run again unasked.
pub(in crate::service) fn interrupt_all(tx: &mut WriteTx, server: Server) -> Result<()> {
    for (id, _) in tx.db.all(&WORKING).into_vec()? {
        let why = Some("the server stopped during the run");
        tx.with_thread(server, &id, |tx, thread| {
            runs::end_active(tx, thread, Ending::Interrupted, why)?;
            thread.apply(AgentEvent::Stopped);
            workspaces::schedule_settling(tx, thread)?;
            // A restart often follows a fix.
            failures::retry(tx, thread)
        })?;
    }
    tx.note_slots_changed();
    Ok(())
}

/// An agent's own name for a thread's conversation. It means nothing to another agent, or in another folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub agent: String,
    pub folder: PathBuf,
    pub id: String,
    /// While the thread has a model: the one that the agent had before, to which it returns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_model: Option<String>,
    /// What the agent last said that all of it has cost.
    #[serde(default)]
    pub cost: f64,
}

pub(crate) static CONVERSATIONS: Table<ThreadId, Conversation> = Table::outside_kernel("conversations");

/// Has the thread's next run begin a new conversation, and lets a blocked agent try at once.
pub(in crate::service) fn start_new_conversation(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<usize> {
    if thread.host.agent().is_none() {
        return Err(Refusal::conflict(
            "hallpass does not run this thread's agent; start a new conversation in the agent",
        ));
    }
    if thread.active_run.is_some() {
        return Err(Refusal::conflict("the conversation cannot change while a run is active; interrupt it first"));
    }
    tx.db.remove(&CONVERSATIONS, &thread.id)?;
    Event::new(&By::User, Fact::ConversationReset).thread(tx.context.address(&thread.id)).record(tx)?;
    failures::retry(tx, thread)
}

/// Forgets what was learnt about an idle thread's agent, which another has replaced.
pub(in crate::service) fn reset(tx: &mut WriteTx, user: &User, thread: &mut OpenThread) -> Result<()> {
    thread.edit(user).modes = ThreadModes::new(thread.modes.own());
    thread.edit(user).agent_state = AgentState::Idle;
    thread.set_failures(0);
    thread.edit(user).mode_violation = None;
    tx.db.remove(&WORKING, &thread.id)?;
    failures::retry(tx, thread).map(drop)
}

/// Marks the thread's modes as not verified. `what` completes the sentence "The agent ...".
pub(crate) fn record_violation(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    run: &Run,
    kind: ActionKind,
    what: &str,
) -> Result<()> {
    let violation = format!("in {}, its agent {what}", run.id);
    if thread.mode_violation.as_ref() == Some(&violation) {
        return Ok(());
    }
    thread.set_mode_violation(violation);
    let fact = Fact::ModeViolated { run_id: &run.id, kind, modes: thread.modes.own() };
    let event = Event::new(&By::Server, fact).thread(tx.context.address(&thread.id));
    event.grant(run.message.grant().cloned()).correlation(&run.message.correlation_id).record(tx)
}

/// Drops what is kept about a deleted thread's agent.
pub(in crate::service) fn forget(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    tx.db.remove(&CONVERSATIONS, thread)?;
    tx.db.remove(&WORKING, thread)?;
    agent_trust::forget(tx, thread)
}
