//! Where each path in a git folder leads. What is not listed is the sandbox's own.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::sandbox::{
    git::{Repository, submodule_dirs},
    paths::real_path,
};

/// The data of a repository, in its shared git folder.
const COMMON_FOLDERS: &[&str] = &["refs", "logs", "reftable", "lfs", "rr-cache"];
const COMMON_FILES: &[&str] = &["packed-refs", "shallow", "gc.pid"];
/// The data of one worktree, in its git folder.
const WORKTREE_FOLDERS: &[&str] = &["refs", "logs", "reftable"];
#[rustfmt::skip]
const WORKTREE_FILES: &[&str] = &[
    "ORIG_HEAD", "FETCH_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "BISECT_HEAD", "AUTO_MERGE",
    "COMMIT_EDITMSG", "MERGE_MSG", "MERGE_MODE", "MERGE_RR", "MERGE_AUTOSTASH", "SQUASH_MSG",
];
/// Of a rebase, what the user's git needs to see it and to abort it. Its steps can run commands, and are not shared.
const REBASE_FOLDERS: &[&str] = &["rebase-merge", "rebase-apply"];
const REBASE_FILES: &[&str] =
    &["head-name", "onto", "orig-head", "autostash", "rebasing", "applying", "next", "last", "abort-safety"];
/// What git must see of the user's, and an agent must not change.
#[rustfmt::skip]
const READ_ONLY: &[&str] = &[
    "worktrees", "modules", "commondir", "gitdir", "locked", "rebase-merge", "rebase-apply", "sequencer", "HEAD", "index",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// One of the folders without which git would not take this for a git folder, and would look for another in the tree.
    FixedFolder,
    /// The user's, as a regular file or a folder.
    Shared,
    /// The user's, as a regular file.
    SharedFile,
    /// As `SharedFile`, but opened for writing only while that worktree is sparse.
    SparsePatterns(usize),
    /// The user's folder for a rebase in progress, in which the sandbox has files of its own too.
    Rebase,
    /// The user's file, which only a checked lock file replaces. The number is the worktree's place in [`Names`].
    Checked(Checked, usize),
    /// A lock file for one, or for such a lock file.
    Lock(Checked, usize),
    /// The user's and read-only if the user has it, else the sandbox's own.
    UsersIfThere,
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Checked {
    Head,
    Index,
}

pub(super) struct Names {
    /// The worktrees that the sandbox works in, each with its git folder and its shared one, from the filter's root.
    pub worktrees: Vec<(Repository, PathBuf, PathBuf)>,
    /// The git folders of submodules that the user has not checked out. The sandbox clones its own in their place.
    unused: Vec<PathBuf>,
    /// What the user has given with `readPaths`, such as a filter's key.
    passed: Vec<PathBuf>,
}

impl Names {
    pub fn new(root: &Path, repositories: impl Iterator<Item = Repository>, read_paths: &[String]) -> Self {
        let within = |repository: Repository| {
            let [git_dir, common] = [&repository.git_dir, &repository.common].map(|it| it.strip_prefix(root).ok());
            Some((repository.clone(), git_dir?.into(), common?.into()))
        };
        let worktrees: Vec<_> = repositories.filter_map(within).collect();
        let relative = |path: PathBuf| path.strip_prefix(root).ok().map(PathBuf::from);
        let modules =
            worktrees.iter().flat_map(|(repository, ..)| submodule_dirs(&repository.git_dir)).filter_map(relative);
        let unused = modules.filter(|module| worktrees.iter().all(|(_, git_dir, _)| git_dir != module)).collect();
        let passed = read_paths.iter().filter_map(|path| relative(real_path(path.as_ref())));
        // The sandbox's own copy of the settings then has their secrets.
        let passed = passed.filter(|path| path.file_name().is_some_and(|name| name != "config")).collect();
        Self { worktrees, unused, passed }
    }

    pub fn rule(&self, path: &Path) -> Rule {
        let git_dirs = self.worktrees.iter().flat_map(|(_, git_dir, common)| [git_dir, common]);
        let innermost = git_dirs.filter(|git_dir| path.starts_with(git_dir)).max_by_key(|it| it.as_os_str().len());
        let Some((git_dir, rest)) = innermost.and_then(|it| Some((it, path.strip_prefix(it).ok()?))) else {
            return Rule::Own;
        };
        let parts: Vec<&str> = rest.iter().map(|part| OsStr::to_str(part).unwrap_or_default()).collect();
        let worktree = self.worktrees.iter().position(|(_, own, _)| own == git_dir);
        let is_common = self.worktrees.iter().any(|(.., common)| common == git_dir);
        let of_worktree = worktree.and_then(|place| in_worktree(&parts, place));
        of_worktree.or_else(|| is_common.then(|| in_common(&parts)).flatten()).unwrap_or(match parts[..] {
            [] => Rule::UsersIfThere,
            _ if self.unused.iter().any(|unused| path.starts_with(unused)) => Rule::Own,
            _ if self.passed.iter().any(|passed| path.starts_with(passed) || passed.starts_with(path)) => {
                Rule::UsersIfThere
            }
            [first, ..] if READ_ONLY.contains(&first) || first.starts_with("sharedindex.") => Rule::UsersIfThere,
            _ => Rule::Own,
        })
    }
}

fn in_worktree(parts: &[&str], place: usize) -> Option<Rule> {
    match *parts {
        ["info", name] if is_or_replaces(name, &["sparse-checkout"]) => Some(Rule::SparsePatterns(place)),
        [name] if is_or_replaces(name, WORKTREE_FILES) => Some(Rule::SharedFile),
        [folder] if REBASE_FOLDERS.contains(&folder) => Some(Rule::Rebase),
        [folder, name] if REBASE_FOLDERS.contains(&folder) && REBASE_FILES.contains(&name) => Some(Rule::SharedFile),
        [first, ..] if WORKTREE_FOLDERS.contains(&first) => Some(folder_rule(parts)),
        [name] => {
            let file = name.trim_end_matches(".lock");
            let (_, checked) =
                [("HEAD", Checked::Head), ("index", Checked::Index)].into_iter().find(|it| it.0 == file)?;
            Some(if file == name { Rule::Checked(checked, place) } else { Rule::Lock(checked, place) })
        }
        _ => None,
    }
}

fn in_common(parts: &[&str]) -> Option<Rule> {
    let is_data = |name: &str| {
        let is_loose = name.len() == 2 && name.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_loose || ["pack", "maintenance.lock"].contains(&name) || name.starts_with("tmp_")
    };
    match *parts {
        ["objects"] | ["objects", "info"] => Some(Rule::FixedFolder),
        // Not `alternates`, which would have the next sandbox shown any repository.
        ["objects", "info", name, ..] if name.starts_with("commit-graph") || name.starts_with("packs") => {
            Some(Rule::Shared)
        }
        ["objects", name, ..] => Some(if is_data(name) { Rule::Shared } else { Rule::UsersIfThere }),
        [name] if is_or_replaces(name, COMMON_FILES) => Some(Rule::SharedFile),
        [first, ..] if COMMON_FOLDERS.contains(&first) => Some(folder_rule(parts)),
        _ => None,
    }
}

fn folder_rule(parts: &[&str]) -> Rule {
    if parts.len() == 1 { Rule::FixedFolder } else { Rule::Shared }
}

fn is_or_replaces(name: &str, files: &[&str]) -> bool {
    files.contains(&name.strip_suffix(".lock").or(name.strip_suffix(".new")).unwrap_or(name))
}
