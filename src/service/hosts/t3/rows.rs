//! What is stored about T3 Code's projects and threads, beside the projects and threads that mirror them.

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{ReadTx, Refusal, Result, WriteTx, store::Table},
    model::{Host, ProjectId, RunId, T3Host, Thread, ThreadId, Timestamp, UnconfinedCause},
};

/// The agents that start under the wrapper, by their ids in T3's settings. The row exists while T3 is connected.
pub(in crate::service) static WRAPPED: Table<(), Vec<String>> = Table::outside_kernel("t3_wrapped");
/// By T3's id, which the value repeats.
pub(in crate::service) static PROJECTS: Table<String, (String, ProjectId)> = Table::outside_kernel("t3_projects");
/// By T3's id.
pub(in crate::service) static THREADS: Table<String, Mirrored> = Table::outside_kernel("t3_threads");
/// The messages that are in a thread's timeline, by T3's id, each with its run.
pub(in crate::service) static ENTRIES: Table<(ThreadId, String), RunId> = Table::outside_kernel("t3_entries");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::service) struct Mirrored {
    pub t3_id: String,
    pub thread: ThreadId,
    /// Of T3's summary of the thread, from before it was last read.
    pub fingerprint: Option<String>,
    pub agents: Vec<String>,
    /// When T3 opened an agent process that the wrapper has not reported.
    pub unreported_process: Option<Timestamp>,
    pub wrapper_start: Option<WrapperStart>,
    pub followed: Option<Followed>,
}

/// The last time that the wrapper started the thread's agent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::service) struct WrapperStart {
    pub at: Timestamp,
    pub confined: bool,
}

/// The run that stands for T3's current turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::service) struct Followed {
    pub run: RunId,
    /// T3's id for the run's message.
    pub prompt: String,
    /// Whether T3 has been seen to have that message.
    pub arrived: bool,
}

impl Mirrored {
    pub fn new(t3_id: String, thread: ThreadId) -> Self {
        Self {
            t3_id,
            thread,
            fingerprint: None,
            agents: Vec::new(),
            unreported_process: None,
            wrapper_start: None,
            followed: None,
        }
    }

    /// The thread's host, with whether its next turn would be confined.
    pub fn host(&self, tx: ReadTx) -> Result<Host> {
        let wrapped = tx.db.get(&WRAPPED, &())?.unwrap_or_default();
        let unconfined = if !self.agents.iter().all(|agent| wrapped.contains(agent)) {
            Some(UnconfinedCause::NotWrapped)
        } else if self.unreported_process.is_some() {
            Some(UnconfinedCause::StartedEarlier)
        } else {
            self.wrapper_start.filter(|start| !start.confined).map(|_| UnconfinedCause::StartedUnconfined)
        };
        Ok(Host::T3(T3Host { id: self.t3_id.clone(), unconfined }))
    }
}

/// Refuses a change by the user to the name or folder of a project that T3 owns.
pub(in crate::service) fn check_project_not_mirrored(tx: ReadTx, project: &ProjectId) -> Result<()> {
    if tx.db.has(&WRAPPED, &())? && tx.db.all(&PROJECTS).into_vec()?.iter().any(|(_, id)| id == project) {
        return Err(Refusal::conflict(format!("{project} is a project of T3 Code; rename, move or delete it there")));
    }
    Ok(())
}

/// For a thread that is being deleted. Its `ENTRIES` are purged with its timeline.
pub(in crate::service) fn forget(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    if let Host::T3(host) = &thread.host {
        tx.db.remove(&THREADS, &host.id)?;
    }
    Ok(())
}
