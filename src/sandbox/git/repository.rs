//! Where a repository's folders are, as gitrepository-layout(5) has them. This runs for every project at once, and so
//! starts no git.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sandbox::paths::{entries, is_folder, read_text, without_dots};

/// git's own limit on a chain of borrowed objects.
const MAX_ALTERNATES_DEPTH: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repository {
    /// The top of the worktree.
    pub top: PathBuf,
    /// The git folder of that worktree.
    pub git_dir: PathBuf,
    /// The git folder that all worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The repository that holds `folder`, a path without links.
    pub fn find(folder: &Path) -> Option<Self> {
        Self::at(folder.ancestors().find(|above| above.join(".git").symlink_metadata().is_ok())?)
    }

    /// The repository whose worktree has `top` as its top.
    pub fn at(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        let git_dir = if is_folder(&dot_git) { dot_git } else { git_dir_of(top)? };
        let common = if git_dir.join("gitdir").exists() && git_dir.parent()?.ends_with("worktrees") {
            (claimed_worktree(&git_dir)? == top).then_some(git_dir.parent()?.parent()?)?.into()
        } else {
            git_dir.clone()
        };
        let repository = Self { top: top.into(), git_dir, common };
        let is_anothers = repository.git_dir.ends_with(".git") || repository.named_top().is_some();
        let is_git_dir = repository.git_dir.join("HEAD").exists() && repository.common.join("config").is_file();
        (is_git_dir && (repository.points_back() || !is_anothers)).then_some(repository)
    }

    /// Whether its git folder lies in this worktree, or names it. One that `--separate-git-dir` made does neither.
    pub fn points_back(&self) -> bool {
        self.git_dir.starts_with(&self.top) || self.git_dir != self.common || self.named_top() == Some(self.top.clone())
    }

    fn named_top(&self) -> Option<PathBuf> {
        dunce::canonicalize(self.git_dir.join(self.layout_setting("worktree")?)).ok()
    }

    /// One of the settings that git writes itself, and takes only from the repository's own file.
    fn layout_setting(&self, key: &str) -> Option<String> {
        let text = read_text(&self.common.join("config"))?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = pairs.rev().find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
        Some(value.trim().trim_matches('"').into())
    }

    /// Whether `top` has no files of its own, as in the layout with a `.bare` folder.
    pub fn is_bare(&self) -> bool {
        self.git_dir == self.common && self.layout_setting("bare").is_some_and(|value| value == "true")
    }

    /// The length of an object's id.
    pub fn hash_bytes(&self) -> usize {
        if self.layout_setting("objectformat").is_some_and(|format| format == "sha256") { 32 } else { 20 }
    }

    /// The git folders of the linked worktrees.
    pub(super) fn worktree_dirs(&self) -> impl Iterator<Item = PathBuf> + use<> {
        entries(&self.common.join("worktrees"))
    }

    /// The top that each worktree is said to have, the main one included. [`Self::has_worktree`] checks one.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let main = self.common.parent().filter(|_| self.common.ends_with(".git")).map(Into::into);
        main.into_iter().chain(self.worktree_dirs().filter_map(|git_dir| named_worktree(&git_dir))).collect()
    }

    pub fn has_worktree(&self, top: &Path) -> bool {
        Self::at(top).is_some_and(|other| other.common == self.common && other.points_back())
    }

    /// The folders from which it borrows objects.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let named_by = |objects: &PathBuf| {
            let list = read_text(&objects.join("info/alternates")).unwrap_or_default();
            let paths = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            let paths = paths.map(|path| without_dots(&objects.join(path)));
            paths.filter(|path| path.join("pack").is_dir() && path.join("info").is_dir()).collect::<Vec<_>>()
        };
        let next = |level: &Vec<PathBuf>| Some(level.iter().flat_map(named_by).collect());
        let levels = std::iter::successors(Some(vec![self.common.join("objects")]), next);
        levels.skip(1).take(MAX_ALTERNATES_DEPTH + 1).flatten().collect()
    }
}

/// The folders that may be the top of a worktree: `roots`, and what lies directly in one that is in no repository.
pub(crate) fn tops(roots: &[PathBuf]) -> Vec<PathBuf> {
    let holds_worktrees = |root: &&PathBuf| Repository::find(root).is_none_or(|repository| repository.is_bare());
    let inner = roots.iter().filter(holds_worktrees).flat_map(|root| entries(root)).filter(|top| is_folder(top));
    roots.iter().cloned().chain(inner).filter(|top| top.join(".git").exists()).collect()
}

/// Where the `.git` file in `top` points.
fn git_dir_of(top: &Path) -> Option<PathBuf> {
    let text = read_text(&top.join(".git")).filter(|_| !top.join(".git").is_symlink())?;
    dunce::canonicalize(top.join(text.strip_prefix("gitdir: ")?.trim_end_matches(['\r', '\n']))).ok()
}

/// The worktree that a linked worktree's git folder names, truly or not.
pub(super) fn named_worktree(git_dir: &Path) -> Option<PathBuf> {
    let file = read_text(&git_dir.join("gitdir")).filter(|file| !file.is_empty())?;
    Some(without_dots(git_dir.join(file.trim_end()).parent()?))
}

fn claimed_worktree(git_dir: &Path) -> Option<PathBuf> {
    dunce::canonicalize(named_worktree(git_dir)?).ok()
}
