//! The places in a worktree through which an agent could change what the user's git runs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{Checkout, index::Index, repository::named_worktree};
use crate::sandbox::{
    Error,
    paths::{self, Resolved, entries, is_folder},
    stamp::Sources,
};

/// Past so many worktrees in a folder that holds nothing else, the folder is guarded in their place.
const MAX_WORKTREES_APART: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Guard {
    /// A `.git` file, or another of the user's worktrees.
    ReadOnly,
    /// A file that git's settings include. It must exist, since a mount needs a place.
    Included,
    /// An untracked hooks folder, or that of a submodule that is not checked out. The sandbox has its own instead.
    OwnFolder,
}

pub(crate) struct Guards {
    /// Where the indexes have submodules.
    pub submodules: Vec<PathBuf>,
    places: BTreeMap<PathBuf, Guard>,
    /// When one of these changes, there may be more.
    pub sources: Sources,
}

impl Guards {
    /// For a sandbox that works in `checkouts`, whose settings include `included` and use the untracked `hooks`.
    pub fn find(checkouts: &[Checkout], included: &[PathBuf], hooks: &[PathBuf]) -> Self {
        let mut guards = Self { submodules: Vec::new(), places: BTreeMap::new(), sources: Sources::default() };
        let is_in_use = |top: &Path| checkouts.iter().any(|checkout| checkout.repository.top == top);
        let mut worktrees: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        for (place, Checkout { repository, .. }) in checkouts.iter().enumerate() {
            if !is_folder(&repository.top.join(".git")) {
                guards.add(repository.top.join(".git"), Guard::ReadOnly);
            }
            guards.sources.add(repository.git_dir.join("index"));
            let submodules = Index::of(repository).submodules(repository);
            guards.submodules.extend(submodules.clone());
            for top in submodules.into_iter().filter(|top| !is_in_use(top)) {
                let guard = if entries(&top).next().is_some() { Guard::ReadOnly } else { Guard::OwnFolder };
                guards.add(top, guard);
            }
            if checkouts[..place].iter().any(|earlier| earlier.repository.common == repository.common) {
                continue;
            }
            guards.sources.add(repository.common.join("worktrees"));
            for git_dir in repository.worktree_dirs() {
                match named_worktree(&git_dir) {
                    Some(top) if is_in_use(&top) => {}
                    Some(top) => worktrees.entry(top.parent().unwrap_or(&top).into()).or_default().push(top),
                    // `git worktree add` is about to write it.
                    None => guards.sources.add(git_dir.join("gitdir")),
                }
            }
        }
        for (folder, tops) in worktrees {
            let is_whole = tops.len() > MAX_WORKTREES_APART && entries(&folder).count() <= tops.len();
            let places = if is_whole { vec![folder] } else { tops };
            guards.places.extend(places.into_iter().map(|place| (place, Guard::ReadOnly)));
        }
        included.iter().for_each(|file| guards.add(file.clone(), Guard::Included));
        hooks.iter().for_each(|folder| guards.add(folder.clone(), Guard::OwnFolder));
        guards
    }

    /// Those that an agent could change, by their paths without links. `is_open` says what an agent can write.
    pub fn within(&self, is_open: impl Fn(&Path) -> bool) -> Result<Vec<(PathBuf, Guard)>, Error> {
        let mut needed = Vec::new();
        // git records worktrees without links, and there may be hundreds.
        for (path, guard) in self.places.iter().filter(|(path, guard)| **guard != Guard::ReadOnly || is_open(path)) {
            let Resolved { real, links } = paths::resolve(path)?;
            if let Some(link) = links.into_iter().find(|link| is_open(link)) {
                return Err(Error::UnguardedLink(link));
            }
            match guard {
                _ if !is_open(&real) => {}
                Guard::Included if !real.exists() => return Err(Error::MissingInclude(real)),
                Guard::ReadOnly if !real.exists() => {}
                _ => needed.push((real, guard.clone())),
            }
        }
        Ok(needed)
    }

    fn add(&mut self, path: PathBuf, guard: Guard) {
        self.sources.add(&path);
        self.places.insert(path, guard);
    }
}
