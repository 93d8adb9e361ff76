//! Where the user's git finds its hooks, beyond the git folder.

use std::path::{Path, PathBuf};

use crate::sandbox::{
    git::{Checkout, index::Index},
    paths::{entries, is_folder, real_path},
};

#[derive(Default)]
pub(super) struct Hooks {
    /// Hooks folders in the worktree that git does not track, and the untracked folders in the rest, such as husky's.
    pub untracked_folders: Vec<PathBuf>,
    /// Untracked files in the worktree to which hooks are links.
    pub untracked_files: Vec<PathBuf>,
    /// What hooks lead to outside the worktree.
    pub elsewhere: Vec<PathBuf>,
}

impl Hooks {
    /// `configured` is what `core.hooksPath` names.
    pub fn find(checkout: &Checkout, configured: Option<PathBuf>) -> Self {
        let (top, common) = (&checkout.repository.top, &checkout.repository.common);
        let is_in_tree = |path: &Path| path.starts_with(top) && !path.starts_with(common) && path != top;
        let index = std::cell::LazyCell::new(|| Index::of(&checkout.repository));
        let is_tracked = |path: &Path| path.strip_prefix(top).is_ok_and(|path| index.tracks(path));
        let links_in = |folder: &Path| entries(folder).filter(|hook| hook.is_symlink() && hook.is_file());

        let mut hooks = Self::default();
        for folder in configured.into_iter().chain([real_path(&common.join("hooks"))]) {
            if is_in_tree(&folder) && is_tracked(&folder) {
                hooks.untracked_folders.extend(entries(&folder).filter(|inner| is_folder(inner) && !is_tracked(inner)));
            } else if is_in_tree(&folder) {
                hooks.untracked_folders.push(folder);
            } else if checkout.is_trusted {
                for link in links_in(&folder) {
                    match real_path(&link) {
                        target if is_in_tree(&target) => {
                            hooks.untracked_files.extend(Some(target).filter(|it| !is_tracked(it)))
                        }
                        // No agent writes the hooks in a git folder. Any other link is checked when it is followed.
                        target => hooks.elsewhere.push(if link.starts_with(common) { target } else { link }),
                    }
                }
            }
        }
        hooks
    }
}
