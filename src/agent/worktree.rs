//! Makes a started thread's worktree before its agent starts, and removes a clean one once the thread is archived.
//!
//! Both go by what they find on disk, so either can be cut short at any point and done again. Neither deletes a branch.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::OwnedRwLockReadGuard;

use super::{
    git::{Git, Locks},
    launch::folder_of,
    runner::Runner,
};
use crate::{
    model::{FailureKind, Project, ProjectId, Thread, ThreadId},
    sandbox::{Host, Worktree, WorktreeState},
    service::{
        self,
        hosts::{failures::Failure, worktrees},
    },
};

const NO_REPOSITORY: &str = "the project's folder is no longer in a git repository";

/// The canonical folder in which the thread's agent works. A worktree need not exist yet.
pub(super) fn working_folder(runner: &Runner, thread: &Thread, project: &Project) -> Result<PathBuf, String> {
    let own = folder_of(project)?;
    if thread.branch().is_none() {
        return Ok(own);
    }
    let worktree = runner.host().and_then(|(host, _)| host.worktree(&project.id, &thread.id).context(NO_REPOSITORY));
    worktree.map(|worktree| worktree.folder).map_err(|error| not_made(&error))
}

/// Makes the thread's worktree if it should have one. No worktree of the repository is deleted while the answer is
/// held, which must be until the agent has started.
pub(super) async fn prepare(
    runner: &Runner,
    thread: &Thread,
    project: &Project,
) -> Result<Option<OwnedRwLockReadGuard<()>>, Failure> {
    let prepared = async {
        let (host, _) = runner.host()?;
        if let Some(branch) = thread.branch() {
            let worktree = host.worktree(&project.id, &thread.id).context(NO_REPOSITORY)?;
            Job::new(runner, &host, project, &worktree).make(branch).await?;
            // The checkout may have brought settings with which the agent acts unasked.
            runner.service.follow_own_rules(&thread.id).await?;
        }
        let Some(repository) = host.repository(&project.id) else { return Ok(None) };
        Ok(Some(runner.repositories.locks(repository).mounting.read_owned().await))
    };
    // Not `CannotStart`, which would wait for the user: whoever started the thread can do without a worktree.
    prepared.await.map_err(|error| Failure { kind: FailureKind::Error, cause: not_made(&error) })
}

fn not_made(error: &anyhow::Error) -> String {
    format!(
        "The thread's worktree could not be prepared: {error:#}\nFix that and send the task again, or start another \
         thread with worktree false."
    )
}

/// Removes the worktree of an archived or deleted thread, if that is due. Its agent must have stopped.
pub(super) async fn remove_if_due(runner: &Runner, thread: &ThreadId) -> service::Result<()> {
    let due = runner.service.read(|tx| Ok(tx.db.get(&worktrees::TO_REMOVE, thread)?))?;
    let Some((thread, project)) = due else { return Ok(()) };
    if let Err(error) = remove(runner, &thread, &project).await {
        tracing::info!(%thread, reason = ?format!("{error:#}"), "kept the worktree of an archived thread");
    }
    runner.service.write(move |tx| worktrees::unschedule_removal(tx, &thread)).await
}

async fn remove(runner: &Runner, thread: &ThreadId, project: &ProjectId) -> Result<()> {
    let (host, projects) = runner.host()?;
    let project = projects.iter().find(|it| it.id == *project).context("its project has been deleted")?;
    let worktree = host.worktree(&project.id, thread).context(NO_REPOSITORY)?;
    Job::new(runner, &host, project, &worktree).remove().await
}

/// A change to one worktree.
struct Job<'a> {
    git: Git<'a>,
    worktree: &'a Worktree,
    locks: Locks,
}

impl<'a> Job<'a> {
    fn new(runner: &Runner, host: &'a Host, project: &'a Project, worktree: &'a Worktree) -> Self {
        let confined = runner.service.config.agents.confines(project);
        let git = Git { host, project, confined, worktree: &worktree.top };
        Self { git, worktree, locks: runner.repositories.locks(&worktree.repository) }
    }

    async fn make(&self, branch: &str) -> Result<()> {
        if self.state()? != WorktreeState::Ready {
            let _changing = self.locks.changing.lock().await;
            self.add(branch).await?;
        }
        let folder = &self.worktree.folder;
        // An agent could have put a link on the way.
        ensure!(dunce::canonicalize(folder).is_ok_and(|real| real == *folder), "{} is not a folder", folder.display());
        Ok(())
    }

    async fn add(&self, branch: &str) -> Result<()> {
        let top = self.worktree.top.as_os_str();
        self.worktree.create_parent()?;
        let has_branch = self.exists(&format!("refs/heads/{branch}")).await?;
        if has_branch || self.state()? == WorktreeState::HalfMade {
            let _mounting = self.locks.mounting.write().await;
            self.clear_leftovers().await?;
        }
        if has_branch {
            return self.git.run(&["worktree", "add", "--quiet"], &[top, branch.as_ref()]).await.map(drop);
        }
        ensure!(
            self.exists("HEAD:./").await?,
            "nothing in the project's folder has been committed yet, and a worktree starts from a commit"
        );
        // To record an upstream, git would have to write its settings, which are read-only in the sandbox.
        let add = ["worktree", "add", "--quiet", "--no-track", "-b", branch];
        self.git.run(&add, &[top, "HEAD".as_ref()]).await.map(drop)
    }

    /// The error says why the worktree is kept.
    async fn remove(&self) -> Result<()> {
        let (_changing, _mounting) = (self.locks.changing.lock().await, self.locks.mounting.write().await);
        if self.state()? == WorktreeState::Ready {
            let (top, discarded) = (self.worktree.top.as_os_str(), self.worktree.discarded.as_os_str());
            // The options overrule settings that would hide changes.
            let status =
                ["status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--ignore-submodules=none"];
            let status =
                self.git.run(&["-C"], &Vec::from_iter([top].into_iter().chain(status.map(AsRef::as_ref)))).await?;
            ensure!(status.lines().all(|line| line.starts_with('#')), "it has uncommitted work");
            ensure!(!status.contains("# branch.head (detached)"), "it is on no branch, so commits could be lost");
            delete(&self.worktree.discarded).await?;
            // git refuses one that is locked, or that holds other repositories.
            self.git.run(&["worktree", "move"], &[top, discarded]).await?;
        }
        self.clear_leftovers().await
    }

    /// Deletes what was discarded or half made, and has git forget it. The caller holds both locks.
    async fn clear_leftovers(&self) -> Result<()> {
        let Worktree { top, discarded, .. } = self.worktree;
        delete(discarded).await?;
        if self.state()? == WorktreeState::HalfMade {
            delete(top).await?;
        }
        // Not `git worktree prune`, which would also forget the worktrees that the sandbox does not show.
        for path in [discarded, top].into_iter().filter(|path| !path.exists()) {
            // It fails for a path that git does not know.
            if self.git.run(&["worktree", "remove", "--force", "--force"], &[path.as_os_str()]).await.is_ok() {
                break;
            }
        }
        Ok(())
    }

    async fn exists(&self, revision: &str) -> Result<bool> {
        Ok(self.git.query(&["rev-parse", "--quiet", "--verify", revision], &[]).await?.is_some())
    }

    fn state(&self) -> Result<WorktreeState> {
        match self.worktree.state() {
            WorktreeState::Foreign => bail!(
                "{} is not a worktree of the project's repository. Move it away or, if the repository has moved, run \
                 `git worktree repair` on it",
                self.worktree.top.display()
            ),
            state => Ok(state),
        }
    }
}

/// It follows no link, so an agent cannot turn it on files outside the folder.
async fn delete(folder: &Path) -> Result<()> {
    match tokio::fs::remove_dir_all(folder).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        deleted => deleted.with_context(|| format!("{} cannot be deleted", folder.display())),
    }
}
