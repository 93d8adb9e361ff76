//! What is stored about started threads' worktrees. `agent/` makes and removes them.

use crate::{
    model::{ProjectId, Thread, ThreadId},
    sandbox::Host,
    service::{ReadTx, Result, WriteTx},
    store::{Table, tables::PROJECTS},
};

/// The archived or deleted threads whose worktree has yet to be removed, if it is clean. A row outlasts a crash.
pub(crate) static TO_REMOVE: Table<ThreadId, (ThreadId, ProjectId)> = Table::new("worktrees_to_remove");

/// Whether a thread that is started in the project can have a worktree. It reads files, so it must not run in the writer.
pub(in crate::service) fn are_possible(tx: ReadTx, project: &ProjectId) -> Result<bool> {
    if tx.db.get(&PROJECTS, project)?.is_none_or(|project| project.agents.is_empty()) {
        return Ok(false);
    }
    // Without a host no agent starts either, and that failure gives the cause.
    let host = Host::new(tx.context.folder.path(), &tx.db.all(&PROJECTS).into_vec()?, "");
    Ok(host.is_ok_and(|host| host.confining(tx.context.config.agents.confine).repository(project).is_some()))
}

pub(super) fn schedule_removal(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    if thread.branch().is_some() {
        tx.db.put(&TO_REMOVE, &thread.id, &(thread.id.clone(), thread.project.clone()))?;
    }
    Ok(())
}

/// The removal has been tried, or the thread is back in use.
pub(crate) fn unschedule_removal(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    Ok(tx.db.remove(&TO_REMOVE, thread).map(drop)?)
}
