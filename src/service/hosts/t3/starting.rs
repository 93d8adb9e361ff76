//! Threads that an agent starts in a project of T3 Code's. Each is stored here first, and the courier makes it in T3.

use super::rows::{self, Mirrored, THREADS};
use crate::{
    agents::BuiltIn,
    kernel::{
        ReadTx, Result, WriteTx,
        access::{Permit, StartThread},
        admin::lifecycle,
    },
    model::{ProjectId, Thread, t3},
};

/// Whether a thread that is started in `project` with `agent` is T3's.
pub(in crate::service) fn runs_in_t3(tx: ReadTx, project: &ProjectId, agent: &str) -> Result<bool> {
    Ok(BuiltIn::all_under_t3().any(|(it, _)| it.as_str() == agent) && rows::t3_project_id(tx, project)?.is_some())
}

/// Makes the thread, which one of `agents` is to run. T3 gets the same id for it.
pub(in crate::service) fn start<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: &Permit<'tx, StartThread>,
    title: String,
    agents: Vec<String>,
) -> Result<Thread> {
    let id = &permit.first_message.to.thread;
    let row = Mirrored { to_create: Some(agents), ..Mirrored::new(id.to_string(), id.clone()) };
    let host = row.host(tx.read())?;
    let thread = lifecycle::start(tx, permit, title, host, None, None, None)?;
    tx.db.put(&THREADS, &row.t3_id, &row)?;
    Ok(thread)
}

/// The thread as T3 is to make it, if that is still to be done.
pub(in crate::service) fn to_create(tx: ReadTx, thread: &Thread, row: &Mirrored) -> Result<Option<t3::NewThread>> {
    let Some(agents) = row.to_create.clone().filter(|_| !thread.archived) else { return Ok(None) };
    Ok(rows::t3_project_id(tx, &thread.project)?.map(|project| t3::NewThread {
        id: row.t3_id.clone(),
        project,
        title: thread.title.clone(),
        modes: thread.modes.chosen(),
        agents,
    }))
}
