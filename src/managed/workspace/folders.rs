//! The folder in which an agent works, as it sees it and as it is on the disk.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::job::NO_REPOSITORY;
use crate::{
    managed::runner::Runner,
    model::{Project, Thread},
};

/// Where an agent works. All paths are canonical.
#[derive(Clone, PartialEq)]
pub(crate) struct Folders {
    /// As the agent sees it.
    pub seen: PathBuf,
    /// Where a workspace is seen and where it is on the disk, if those differ.
    pub moved: Option<(PathBuf, PathBuf)>,
}

impl Folders {
    /// A workspace need not exist yet. The error is shown as the run's result.
    pub fn of(runner: &Runner, thread: &Thread, project: &Project) -> Result<Self, String> {
        let path =
            project.path.as_ref().ok_or_else(|| format!("The project {} has no path. Give it one.", project.id))?;
        let folder = dunce::canonicalize(path).and_then(|folder| folder.read_dir().map(|_| folder));
        let folder = folder.map_err(|error| {
            format!("The project's folder {path} cannot be used: {error}. Make it, or change the path.")
        })?;
        if thread.branch().is_none() {
            return Ok(Self { seen: folder, moved: None });
        }
        let workspace =
            runner.host().and_then(|(host, _)| host.workspace(&project.id, &thread.id).context(NO_REPOSITORY));
        let workspace = workspace.map_err(|error| not_prepared(&error))?;
        let is_confined = runner.service.config.agents.confines(project);
        let moved = is_confined.then(|| (workspace.users.repository.top.clone(), workspace.tree.clone()));
        Ok(Self { seen: workspace.working_folder(is_confined), moved })
    }

    /// Where the file that the agent calls `path` is.
    pub fn on_disk(&self, path: &Path) -> PathBuf {
        let moved = self.moved.as_ref().and_then(|(seen, real)| Some((real, path.strip_prefix(seen).ok()?)));
        moved.map_or(path.into(), |(real, rest)| real.components().chain(rest.components()).collect())
    }
}

pub(super) fn not_prepared(error: &anyhow::Error) -> String {
    format!(
        "The thread's workspace could not be prepared: {error:#}\nFix that and send the task again, or start another \
         thread with worktree false."
    )
}
