//! Finds what git changed before it gave a checkout up.
//!
//! Where some tracked files are read-only, a merge or a rebase writes those that it can, fails on the rest, and drops its
//! new index unwritten. Nothing but the time then tells which files it wrote.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::sandbox::{
    dir::Dir,
    git::{Repository, index::Index},
    mounts::Mounts,
    paths::{entries, is_folder},
};

/// These write their index whenever they have changed a file. `git restore`, for one, does not.
const COMMANDS: [&str; 7] = ["merge", "pull", "rebase", "cherry-pick", "revert", "reset", "stash"];
/// git's own options that take a value as the next argument.
const OPTIONS: [&str; 4] = ["-c", "-C", "--git-dir", "--work-tree"];
/// The longest step of the clock that dates files. After this pause, no earlier change has the date of a later one.
pub(super) const CLOCK_STEP: Duration = Duration::from_millis(10);

/// Whether the process runs one of those commands. `processes` is the sandbox's `/proc`.
pub(super) fn may_abandon(processes: &Dir, process: u32) -> bool {
    let line = processes.read(format!("{process}/cmdline")).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let words: Vec<&str> = line.split('\0').collect();
    let command = words.windows(2).find(|pair| !pair[1].starts_with('-') && !OPTIONS.contains(&pair[0]));
    command.is_some_and(|pair| COMMANDS.contains(&pair[1]))
}

/// The files that were made, replaced or deleted since `began`, from the top of the worktree.
pub(super) fn changed_files(repository: &Repository, mounts: &Mounts, began: SystemTime) -> Vec<PathBuf> {
    let is_new = |path: &Path| path.symlink_metadata().and_then(|found| found.modified()).is_ok_and(|at| at >= began);
    let mut tracked = Index::of(repository).entries;
    tracked.retain(|entry| !entry.is_skipped);
    let tracked = tracked.iter().map(|entry| repository.top.join(entry.path()));
    let tracked: Vec<PathBuf> = tracked.filter(|file| mounts.is_writable(file)).collect();

    // git removes a file before it writes it, which dates the folder too.
    let above: BTreeSet<&Path> = tracked.iter().flat_map(|file| file.ancestors().skip(1)).collect();
    let changed: BTreeSet<&Path> = above.into_iter().filter(|it| mounts.is_writable(it) && is_new(it)).collect();
    let was_deleted = |file: &&PathBuf| {
        file.ancestors().find(|it| it.symlink_metadata().is_ok()).is_some_and(|it| changed.contains(it))
    };
    let mut files: BTreeSet<PathBuf> = tracked.iter().filter(was_deleted).cloned().collect();
    let mut folders: Vec<PathBuf> = changed.iter().map(PathBuf::from).collect();
    while let Some(folder) = folders.pop() {
        for entry in entries(&folder).filter(|entry| is_new(entry) && mounts.is_writable(entry)) {
            if !is_folder(&entry) {
                files.insert(entry);
            } else if !changed.contains(&*entry) {
                folders.push(entry);
            }
        }
    }
    files.iter().filter_map(|file| file.strip_prefix(&repository.top).ok().map(Into::into)).collect()
}
