//! What is stored about T3 Code's projects and threads, beside the projects and threads that mirror them.

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{ReadTx, Refusal, Result, WriteTx, context::threads, store::Table},
    model::{Host, Project, ProjectId, RunId, T3Host, Thread, ThreadId, Timestamp, UnconfinedCause},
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
    /// Until T3 has a thread that an agent started: the agents that may run it, by hallpass's names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_create: Option<Vec<String>>,
}

/// The last time that the wrapper took T3's token from the thread's agent.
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
            to_create: None,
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
            match self.wrapper_start {
                None => Some(UnconfinedCause::NotStarted),
                Some(start) => (!start.confined).then_some(UnconfinedCause::StartedUnconfined),
            }
        };
        Ok(Host::T3(T3Host { id: self.t3_id.clone(), unconfined }))
    }
}

/// T3's id for a project that it owns, while it is connected.
pub(in crate::service) fn t3_project_id(tx: ReadTx, project: &ProjectId) -> Result<Option<String>> {
    if !tx.db.has(&WRAPPED, &())? {
        return Ok(None);
    }
    Ok(tx.db.all(&PROJECTS).into_vec()?.into_iter().find(|(_, id)| id == project).map(|(t3_id, _)| t3_id))
}

/// The thread with this id in T3.
pub(in crate::service) fn find_thread(tx: ReadTx, id: &str) -> Result<Option<(Mirrored, Thread)>> {
    let row = tx.db.get(&THREADS, &id.into())?;
    row.map(|row| threads::find(tx, &row.thread).map(|thread| (row, thread))).transpose()
}

/// The project with this id in T3.
pub(in crate::service) fn find_project(tx: ReadTx, id: &str) -> Result<Option<Project>> {
    let row = tx.db.get(&PROJECTS, &id.into())?;
    Ok(row.map(|(_, id)| tx.db.project(&id)).transpose()?.flatten())
}

/// Refuses a change by the user to the name or folder of a project that T3 owns.
pub(in crate::service) fn check_project_not_mirrored(tx: ReadTx, project: &ProjectId) -> Result<()> {
    if t3_project_id(tx, project)?.is_some() {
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
