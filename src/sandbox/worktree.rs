//! Where a started thread's worktree is, and what is there now. Nothing here runs git.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    Host,
    folders::create_private,
    git,
    paths::{self, is_folder},
};
use crate::model::{ProjectId, ThreadId};

/// The reason of the lock that `git worktree add` holds until its checkout is complete, in the C locale.
const BEING_MADE: &str = "initializing";

pub(crate) struct Worktree {
    /// The git folder that the repository's worktrees share.
    pub repository: PathBuf,
    pub top: PathBuf,
    /// What stands for the project's folder: `top`, or a folder in it if the project is only part of its repository.
    pub folder: PathBuf,
    /// Where it is moved to be deleted, so that a crash cannot leave half of it at `top`.
    pub discarded: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WorktreeState {
    Missing,
    /// git was stopped while it made it. No agent has worked in it.
    HalfMade,
    Ready,
    /// Something is in its place that is no worktree of the project's repository.
    Foreign,
}

impl Host {
    /// The shared git folder of the repository that holds the project.
    pub fn repository(&self, project: &ProjectId) -> Option<&Path> {
        Some(&self.place_of(project)?.repository.as_ref()?.common)
    }

    /// None if the project is in no repository.
    pub fn worktree(&self, project: &ProjectId, thread: &ThreadId) -> Option<Worktree> {
        let (place, all) = (self.place_of(project)?, self.folders.worktrees(project));
        let (repository, top) = (place.repository.as_ref()?, all.join(thread.as_str()));
        Some(Worktree {
            repository: repository.common.clone(),
            folder: top.components().chain(place.folder.strip_prefix(&repository.top).ok()?.components()).collect(),
            discarded: all.join(format!("{thread}~discarded")),
            top,
        })
    }
}

impl Worktree {
    pub fn state(&self) -> WorktreeState {
        if self.top.symlink_metadata().is_err() {
            return WorktreeState::Missing;
        }
        if !is_folder(&self.top) {
            return WorktreeState::Foreign;
        }
        if self.top.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return WorktreeState::HalfMade;
        }
        let is_ours = |git_dir: &PathBuf| git_dir.parent() == Some(&self.repository.join("worktrees"));
        match git::git_dir_of(&self.top).filter(is_ours).map(|git_dir| paths::read_text(&git_dir.join("locked"))) {
            None => WorktreeState::Foreign,
            Some(Some(reason)) if reason.trim() == BEING_MADE => WorktreeState::HalfMade,
            Some(_) => WorktreeState::Ready,
        }
    }

    /// Makes the folder that holds the project's worktrees, closed to other accounts.
    pub fn create_parent(&self) -> io::Result<()> {
        self.top.parent().map_or(Ok(()), create_private)
    }
}
