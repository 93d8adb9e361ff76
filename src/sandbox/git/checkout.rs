//! A worktree with its submodules, and how far what its git folder names can be trusted.
//!
//! An agent can make a repository in a folder that it writes, and have that name any path. So a path that is read from
//! one counts only if the other end points back, or the repository was there before any agent.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Repository, index::Index};
use crate::sandbox::folders::replace_file;

/// How deep submodules are followed.
const MAX_DEPTH: usize = 16;

/// A worktree, and whether the paths outside it that its git folder names are the user's word.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkout {
    pub repository: Repository,
    pub is_trusted: bool,
}

impl Checkout {
    /// This worktree, and after it those of its submodules that are checked out, at any depth.
    pub(crate) fn with_submodules(self, first_sight: &FirstSight) -> Vec<Self> {
        let mut all = vec![(self, 0)];
        let mut next = 0;
        while let Some((parent, depth)) = all.get(next).cloned() {
            let tops = Index::of(&parent.repository).submodules(&parent.repository);
            let real =
                tops.iter().filter(|top| depth < MAX_DEPTH && dunce::canonicalize(top).is_ok_and(|it| it == **top));
            for repository in real.filter_map(|top| Repository::at(top)).filter(Repository::points_back) {
                let is_absorbed = repository.common.starts_with(&parent.repository.common);
                let is_trusted = if is_absorbed { parent.is_trusted } else { first_sight.had(&repository.top) };
                if is_absorbed || repository.common.starts_with(&repository.top) {
                    all.push((Self { repository, is_trusted }, depth + 1));
                }
            }
            next += 1;
        }
        all.into_iter().map(|(checkout, _)| checkout).collect()
    }
}

/// The repositories that a project's folders held before any agent could write them.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FirstSight {
    folders: BTreeSet<PathBuf>,
    tops: BTreeSet<PathBuf>,
}

impl FirstSight {
    pub fn read(file: &Path) -> Self {
        serde_json::from_slice(&fs::read(file).unwrap_or_default()).unwrap_or_default()
    }

    /// Whether the repository at `top` cannot be the work of one of the project's agents.
    pub fn had(&self, top: &Path) -> bool {
        self.tops.contains(top) || !self.folders.iter().any(|folder| top.starts_with(folder))
    }

    /// Notes that agents are about to write `folders`, in which `checkouts` were found.
    pub fn extend(mut self, file: &Path, folders: &[PathBuf], checkouts: &[Checkout]) -> io::Result<()> {
        let trusted = checkouts.iter().filter(|checkout| checkout.is_trusted);
        self.tops.extend(trusted.map(|checkout| checkout.repository.top.clone()));
        self.folders.extend(folders.iter().cloned());
        replace_file(file, &serde_json::to_vec(&self)?)
    }
}
