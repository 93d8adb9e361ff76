//! What is stored about the agents that hallpass runs. The processes are in `agent/`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::agent_trust;
use crate::{
    model::{RunStatus, ThreadId},
    service::{
        Result, WriteTx,
        context::{DomainEvent, threads},
        mailbox::runs,
    },
    store::{Table, tables::WORKING},
};

/// No agent outlives the server, and half-done work is never run again unasked.
pub(in crate::service) fn interrupt_all(tx: &mut WriteTx) -> Result<()> {
    for (id, _) in tx.db.all(&WORKING).into_vec()? {
        let why = Some("the server stopped during the run");
        threads::update(tx, &id, |tx, thread| runs::end_active(tx, thread, RunStatus::Interrupted, why))?;
    }
    tx.emit(DomainEvent::SlotsChanged);
    Ok(())
}

/// An agent's own name for a thread's conversation. It means nothing to another agent, or in another folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub agent: String,
    pub folder: PathBuf,
    pub id: String,
}

pub(crate) static CONVERSATIONS: Table<ThreadId, Conversation> = Table::new("conversations");

/// Drops what is kept about a deleted thread's agent.
pub(in crate::service) fn forget(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    tx.db.remove(&CONVERSATIONS, thread)?;
    agent_trust::forget(tx, thread)
}
