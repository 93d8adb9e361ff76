//! What releases of format 2 left in users' repositories.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Checkout, FirstSight, Repository, submodule_dirs, tops};
use crate::sandbox::{
    dir::Dir,
    paths::{entries, real_path},
};

/// What their `commondir` files hold. One is empty if the disk was full. git itself writes neither.
const OWN_COMMON_DIR: [&[u8]; 2] = [b"./\n", b""];
/// How deep submodules are followed.
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub(crate) struct Leftovers {
    /// The `commondir` files that have now been removed.
    pub removed: Vec<PathBuf>,
    /// Those that could not be.
    pub stuck: Vec<PathBuf>,
    /// Files that were renamed. Each is either the user's own or an agent's, so only the user can put one back.
    pub set_aside: Vec<PathBuf>,
}

impl Leftovers {
    /// Looks through the repositories in and around `folder`.
    pub fn clear(&mut self, folder: &Path) {
        let folder = real_path(folder);
        let above = Repository::find(&folder).map(|repository| repository.top);
        for top in tops(&[folder]).into_iter().chain(above) {
            self.note_set_aside(&top);
            let Some(repository) = Repository::at(&top) else {
                self.git_dir(&top.join(".git"), MAX_DEPTH);
                continue;
            };
            for checkout in (Checkout { repository, is_trusted: false }).with_submodules(&FirstSight::default()) {
                self.note_set_aside(&checkout.repository.top);
                self.git_dir(&checkout.repository.common, MAX_DEPTH);
            }
        }
        self.set_aside.sort();
        self.set_aside.dedup();
    }

    fn git_dir(&mut self, git_dir: &Path, depth: usize) {
        let Ok(open) = Dir::open(git_dir) else { return };
        if open.read("commondir").is_some_and(|content| OWN_COMMON_DIR.contains(&content.as_slice())) {
            let list =
                if fs::remove_file(open.entry("commondir")).is_ok() { &mut self.removed } else { &mut self.stuck };
            list.push(git_dir.join("commondir"));
        }
        self.note_set_aside(&git_dir.join("hooks"));
        for worktree_dir in entries(&git_dir.join("worktrees")).chain([git_dir.into()]) {
            self.note_set_aside(&worktree_dir);
            let submodules = submodule_dirs(&worktree_dir).into_iter().filter(|_| depth > 0);
            submodules.for_each(|submodule| self.git_dir(&submodule, depth - 1));
        }
    }

    fn note_set_aside(&mut self, folder: &Path) {
        let is_set_aside =
            |file: &PathBuf| file.extension().is_some_and(|end| end.as_encoded_bytes().starts_with(b"set-aside-"));
        self.set_aside.extend(entries(folder).filter(is_set_aside));
    }
}
