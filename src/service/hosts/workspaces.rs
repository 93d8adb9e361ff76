//! What is stored about started threads' workspaces. `managed/` makes and removes them.

use crate::{
    kernel::{ReadTx, Result, Server, WriteTx, store::Table},
    model::{ProjectId, Thread, ThreadId},
    sandbox::Host,
};

const MAX_TITLE_CHARS: usize = 40;
/// Of the thread's id, which keeps threads of one title apart.
const SUFFIX_CHARS: usize = 6;

/// The threads whose branch has yet to be brought back with no run at hand, or whose workspace has yet to be removed. A
/// row outlasts a crash.
pub(crate) static TO_SETTLE: Table<ThreadId, (ThreadId, ProjectId)> = Table::outside_kernel("worktrees_to_remove");

/// How the names of new branches start in one repository.
#[derive(Clone, Copy)]
pub(crate) struct BranchPrefix(&'static str);

impl BranchPrefix {
    /// None if a thread that is started in the project can have no workspace. It runs git, so it must not run in the writer.
    pub(in crate::service) fn of(tx: ReadTx, project: &ProjectId) -> Result<Option<Self>> {
        if tx.db.project(project)?.is_none_or(|project| project.agents.is_empty()) {
            return Ok(None);
        }
        // Without a host no agent starts either, and that failure gives the cause.
        let Ok(host) = Host::new(tx.context.folder.path(), &tx.db.projects().into_vec()?, "") else {
            return Ok(None);
        };
        let host = host.confining(tx.context.config.agents.confine);
        let Some(repository) = host.repository(project) else { return Ok(None) };
        // git allows no branch below another.
        let in_the_way = ["rev-parse", "--quiet", "--verify", "refs/heads/hallpass"];
        let is_taken =
            host.git().is_ok_and(|git| git.ask(repository, &in_the_way).is_ok_and(|found| !found.is_empty()));
        Ok(Some(Self(if is_taken { "hallpass-" } else { "hallpass/" })))
    }

    pub(super) fn name(self, title: Option<&str>, thread: &ThreadId) -> String {
        let title = title.unwrap_or_default().to_lowercase();
        let words: Vec<&str> = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let (words, id) = (words.join("-"), thread.as_str());
        match crate::model::text::clip(&words, MAX_TITLE_CHARS).trim_end_matches('-') {
            "" => format!("{}{id}", self.0),
            words => format!("{}{words}-{}", self.0, &id[id.len().saturating_sub(SUFFIX_CHARS)..]),
        }
    }
}

/// The thread, if it exists and works in a workspace.
pub(crate) fn owner(tx: ReadTx, thread: &ThreadId) -> Result<Option<Thread>> {
    Ok(tx.db.thread(thread)?.filter(|thread| thread.branch().is_some()))
}

/// The thread's commits have had to go to another branch.
pub(crate) fn rename_branch(tx: &mut WriteTx, server: Server, thread: &ThreadId, branch: String) -> Result<()> {
    tx.with_thread(server, thread, |_, thread| {
        thread.set_branch(branch);
        Ok(())
    })
}

pub(in crate::service) fn schedule_settling(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    if thread.branch().is_some() {
        tx.db.put(&TO_SETTLE, &thread.id, &(thread.id.clone(), thread.project.clone()))?;
    }
    Ok(())
}

/// It stays due if the thread has been archived since the settling began.
pub(crate) fn mark_settled(tx: &mut WriteTx, thread: &ThreadId, was_archived: bool) -> Result<()> {
    if was_archived || owner(tx.read(), thread)?.is_some_and(|thread| !thread.archived) {
        tx.db.remove(&TO_SETTLE, thread)?;
    }
    Ok(())
}
