//! Where a started thread's workspace is, and what is recorded about it. Nothing here runs git on it.
//!
//! A workspace is a clone that borrows the user's objects. Its `tree` is the agent's, git folder and all. The record
//! beside it is hallpass's own, and outlasts the tree.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Host,
    dir::{Dir, lock},
    folders::{create_private, replace_file},
    git::Checkout,
    paths::entries,
    settings::{Copies, Destination, Passed},
};
use crate::model::{ProjectId, ThreadId};

#[derive(Clone)]
pub(crate) struct Workspace {
    pub thread: ThreadId,
    /// The user's worktree that holds the project.
    pub users: Checkout,
    /// The project's folder, from the top of that.
    pub part: PathBuf,
    /// No sandbox sees this folder itself.
    pub folder: PathBuf,
    pub tree: PathBuf,
    pub state: State,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub stage: Stage,
    /// The branch in the clone.
    pub branch: String,
    /// Whether the user has been told that the agent has left that branch.
    pub is_off_branch: bool,
    /// The repository itself, and then its submodules.
    pub clones: Vec<ClonedRepository>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// Whatever is in its place is half made or half deleted, and holds no work.
    #[default]
    Absent,
    /// The project's `setup` has yet to succeed.
    CheckedOut,
    Ready,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClonedRepository {
    /// From the top of the tree.
    pub path: PathBuf,
    pub source: Checkout,
    /// The commit at which it began.
    pub base: String,
    pub returned: Option<Returned>,
}

impl ClonedRepository {
    /// Whether it is the repository itself, and no submodule.
    pub fn is_top(&self) -> bool {
        self.path.as_os_str().is_empty()
    }
}

/// A branch that hallpass made in the user's repository, and where it last put it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Returned {
    pub branch: String,
    pub commit: String,
}

/// Where a workspace's sandbox shows a folder of the user's repository, whose own path the workspace may cover.
pub(super) fn borrowed_at(folder: &Path) -> PathBuf {
    Path::new("/run/repository").components().chain(folder.components().skip(1)).collect()
}

impl Host {
    /// None if the project is in no repository.
    pub fn workspace(&self, project: &ProjectId, thread: &ThreadId) -> Option<Workspace> {
        let place = self.place_of(project)?;
        let repository = place.repository.clone()?;
        let folder = self.folders.workspaces(project).join(thread.as_str());
        // A worktree of format 2 stays where it is, since its conversation and its builds hold that path.
        let worktree = Some(self.folders.worktrees(project).join(thread.as_str())).filter(|it| it.exists());
        let mut workspace = Workspace {
            thread: thread.clone(),
            part: place.folder.strip_prefix(&repository.top).ok()?.into(),
            users: Checkout { is_trusted: self.first_sight(project).had(&repository.top), repository },
            tree: worktree.unwrap_or_else(|| folder.join("tree")),
            folder,
            state: State::default(),
        };
        workspace.load();
        Some(workspace)
    }

    /// The threads of which the project has a workspace or a record.
    pub fn threads_with_workspaces(&self, project: &ProjectId) -> Vec<ThreadId> {
        let all = entries(&self.folders.workspaces(project)).chain(entries(&self.folders.worktrees(project)));
        let mut threads: Vec<ThreadId> = all.filter_map(|it| it.file_name()?.to_str()?.parse().ok()).collect();
        threads.sort();
        threads.dedup();
        threads
    }

    /// With no checkouts yet.
    pub(super) fn unconfined_copies(&self, project: &ProjectId) -> Copies {
        Copies {
            git: self.git().ok(),
            users_home: self.named_home.clone(),
            own_home: None,
            records: self.folders.project(project).join("copied"),
            checkouts: Vec::new(),
            passed: Passed::Everything,
            home_files: Copies::home_files(&self.named_home, &self.variables),
        }
    }

    /// Gives an unconfined workspace the user's settings and hooks. A sandbox does that for its own.
    pub fn copy_settings_into(&self, project: &ProjectId, workspace: &Workspace) -> io::Result<()> {
        Copies { checkouts: workspace.destinations(), ..self.unconfined_copies(project) }.update().map(drop)
    }
}

impl Workspace {
    /// Waits until no other process works on it, and reads its record again.
    pub fn lock(&mut self) -> io::Result<fs::File> {
        create_private(&self.folder)?;
        let lock = lock(&self.folder.join("lock"))?;
        self.load();
        Ok(lock)
    }

    fn load(&mut self) {
        self.state = serde_json::from_slice(&fs::read(self.record()).unwrap_or_default()).unwrap_or_default();
        // The user may have moved the repository.
        self.state.clones.first_mut().into_iter().for_each(|clone| clone.source = self.users.clone());
    }

    pub fn save(&self) -> io::Result<()> {
        replace_file(&self.record(), &serde_json::to_vec(&self.state)?)
    }

    pub fn record(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    /// Holds what the user's settings were when they were last copied into the tree.
    pub fn copy_records(&self) -> PathBuf {
        self.folder.join("copied")
    }

    /// Lists the objects that the user's refs named when the tree was made.
    pub fn first_refs(&self) -> PathBuf {
        self.folder.join("first-refs")
    }

    pub fn was_worktree(&self) -> bool {
        !self.tree.starts_with(&self.folder)
    }

    /// Where the agent sees the top of the tree.
    pub fn top(&self, is_confined: bool) -> &Path {
        if is_confined && !self.was_worktree() { &self.users.repository.top } else { &self.tree }
    }

    /// Where the agent sees the project's folder.
    pub fn working_folder(&self, is_confined: bool) -> PathBuf {
        self.top(is_confined).components().chain(self.part.components()).collect()
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = Checkout> {
        self.state.clones.iter().map(|clone| clone.source.clone())
    }

    /// A submodule that the user or the agent has removed is left out.
    pub(super) fn destinations(&self) -> Vec<(Checkout, Destination)> {
        let is_there = |clone: &&ClonedRepository| clone.source.repository.top.is_dir() && self.has_clone(clone);
        let destination = |clone: &ClonedRepository| {
            let (tree, path, records) = (self.tree.clone(), clone.path.clone(), self.copy_records());
            (clone.source.clone(), Destination::Clone { tree, path, records })
        };
        self.state.clones.iter().filter(is_there).map(destination).collect()
    }

    pub fn has_clone(&self, clone: &ClonedRepository) -> bool {
        Dir::open(&self.tree).and_then(|tree| tree.below(&clone.path.join(".git"))).is_ok()
    }

    /// Points each clone at the user's objects, which are at another path in a sandbox.
    pub fn borrow_objects(&self, is_confined: bool) -> io::Result<()> {
        let tree = Dir::open(&self.tree)?;
        for clone in self.state.clones.iter().filter(|clone| self.has_clone(clone)) {
            let objects = clone.source.repository.common.join("objects");
            let objects = if is_confined { borrowed_at(&objects) } else { objects };
            let (file, line) = (clone.path.join(".git/objects/info/alternates"), format!("{}\n", objects.display()));
            if tree.read(&file).is_none_or(|old| old != line.as_bytes()) {
                tree.write(file, line.as_bytes())?;
            }
        }
        Ok(())
    }
}
