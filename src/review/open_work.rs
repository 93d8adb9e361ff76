//! The hand-offs that a grant's holder has open, and that a change to its grants may strand.

use std::collections::{HashMap, HashSet};

use super::words::Named;
use crate::{
    kernel::{ReadTx, Result, links, mailbox::runs, store::tables::Holder},
    model::{EnvironmentId, GrantId, MessageKind, ProjectId, RemoteRun, Run, RunStatus, ThreadId},
};

/// A run that has not ended.
pub(super) struct OpenRun {
    pub environment: EnvironmentId,
    pub project: ProjectId,
    pub thread: ThreadId,
    pub name: Named,
    pub grant: Option<GrantId>,
    pub status: RunStatus,
}

fn here(tx: ReadTx, runs: impl IntoIterator<Item = (ThreadId, Run)>) -> Result<Vec<OpenRun>> {
    let describe = |(id, run): (ThreadId, Run)| {
        let thread = tx.db.need_thread(&id)?;
        Ok(OpenRun {
            environment: tx.context.environment.clone(),
            name: Named::thread(&thread),
            project: thread.project,
            thread: id,
            grant: run.message.grant().cloned(),
            status: run.status(),
        })
    };
    runs.into_iter().map(describe).collect()
}

/// As of the last contact.
fn remote(tx: ReadTx, sender: &ThreadId) -> Result<Vec<OpenRun>> {
    let found = links::view::hand_offs_from(tx, sender)?.into_iter().map(|(link, run)| {
        let RemoteRun { thread_id, project_id, title, grant_id, status, .. } = run;
        let name = Named::new(&format!("{}/{thread_id}", link.name), &format!("{}/{title}", link.name));
        OpenRun {
            environment: link.environment_id,
            project: project_id,
            thread: thread_id,
            name,
            grant: grant_id,
            status,
        }
    });
    Ok(found.collect())
}

/// The tasks of the holder of `grant`. A thread's count under whichever grant they were sent, since any may bring their results.
pub(super) fn tasks(tx: ReadTx, grant: &GrantId, holder: &Holder) -> Result<Vec<OpenRun>> {
    let Some(thread) = holder.thread() else {
        return here(
            tx,
            runs::open_under(tx, grant)?.into_iter().filter(|(_, run)| run.message.kind() == MessageKind::Send),
        );
    };
    let mut tasks = here(tx, runs::open_from(tx, &tx.context.address(thread))?)?;
    tasks.extend(remote(tx, thread)?);
    Ok(tasks)
}

/// The runs of every kind that came under `grant`, and that are being worked on.
pub(super) fn running(tx: ReadTx, grant: &GrantId, holder: &Holder) -> Result<Vec<OpenRun>> {
    let mut open = here(tx, runs::open_under(tx, grant)?)?;
    if let Holder::Remote { thread, .. } = holder {
        open.extend(remote(tx, thread)?);
    }
    open.retain(|run| run.grant.as_ref() == Some(grant) && run.status.is_active());
    Ok(open)
}

pub(super) fn queued_results(tx: ReadTx, grant: &GrantId) -> Result<usize> {
    let is_queued_result = |run: &Run| run.status() == RunStatus::Queued && run.message.kind() == MessageKind::Result;
    Ok(runs::open_under(tx, grant)?.iter().filter(|(_, run)| is_queued_result(run)).count())
}

/// Those of `grants` whose holder has an open task.
pub(super) fn busy<'a>(
    tx: ReadTx,
    grants: impl Iterator<Item = (&'a GrantId, &'a Holder)>,
) -> Result<HashSet<&'a GrantId>> {
    let (mut busy, mut by_thread) = (HashSet::new(), HashMap::new());
    for (id, holder) in grants {
        let is_busy = match holder.thread().and_then(|thread| by_thread.get(thread)) {
            Some(&known) => known,
            None => !tasks(tx, id, holder)?.is_empty(),
        };
        by_thread.extend(holder.thread().map(|thread| (thread, is_busy)));
        busy.extend(is_busy.then_some(id));
    }
    Ok(busy)
}
