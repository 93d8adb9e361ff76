//! Where a repository's folders are, as gitrepository-layout(5) has them. This runs for every project at once, and so
//! starts no git.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::sandbox::paths::{entries, is_folder, read_text, without_dots};

/// How far, and through how many folders, repositories are looked for in a project. Nearer ones come first.
const SEARCH_DEPTH: usize = 4;
const SEARCHED_FOLDERS: usize = 2000;
/// How many folders a submodule's name may have.
const MAX_NAME_DEPTH: usize = 16;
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

    /// One of the settings that git writes itself, and takes only from the repository's own files.
    fn layout_setting(&self, key: &str) -> Option<String> {
        let text = [self.common.join("config"), self.git_dir.join("config.worktree")]
            .map(|file| read_text(&file).unwrap_or_default())
            .join("\n");
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = pairs.rev().find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
        Some(value.trim().trim_matches('"').into())
    }

    /// Whether `top` has no files of its own, as in the layout with a `.bare` folder.
    pub fn is_bare(&self) -> bool {
        self.git_dir == self.common && self.layout_setting("bare").is_some_and(|value| value == "true")
    }

    pub fn is_sparse(&self) -> bool {
        self.layout_setting("sparsecheckout").is_some_and(|value| value == "true")
    }

    /// The length of an object's id.
    pub fn hash_bytes(&self) -> usize {
        if self.layout_setting("objectformat").is_some_and(|format| format == "sha256") { 32 } else { 20 }
    }

    /// The git folders of the linked worktrees.
    pub fn worktree_dirs(&self) -> impl Iterator<Item = PathBuf> + use<> {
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

/// The tops of the repositories in `roots`. A linked worktree below a root counts only where the root has no checkout of
/// its own, as in the layout with a `.bare` folder. Submodules are found through the index.
pub(crate) fn tops(roots: &[PathBuf]) -> Vec<PathBuf> {
    let mut tops = Vec::new();
    for root in roots {
        let holds_worktrees = Repository::find(root).is_none_or(|repository| repository.is_bare());
        let mut waiting = VecDeque::from([(root.clone(), 0)]);
        for _ in 0..SEARCHED_FOLDERS {
            let Some((folder, depth)) = waiting.pop_front() else { break };
            match folder.join(".git").symlink_metadata() {
                Ok(found) if found.is_dir() || depth == 0 || holds_worktrees => tops.push(folder.clone()),
                Ok(_) => continue,
                Err(_) => {}
            }
            if depth < SEARCH_DEPTH && waiting.len() < SEARCHED_FOLDERS {
                waiting.extend(subfolders(&folder).map(|inner| (inner, depth + 1)));
            }
        }
    }
    tops
}

/// But for git's own, and npm's, which has thousands and no repository.
fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // Most file systems count a folder's subfolders among its links, which saves listing one that has none.
    #[cfg(unix)]
    let has_none = folder.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::nlink(&found) == 2);
    #[cfg(not(unix))]
    let has_none = false;
    let listed = (!has_none).then(|| folder.read_dir().ok()).flatten().into_iter().flatten().flatten();
    let folders = listed.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter(|entry| entry.file_name() != ".git" && entry.file_name() != "node_modules").map(|entry| entry.path())
}

/// The git folders of the submodules of the worktree whose git folder this is.
pub(crate) fn submodule_dirs(git_dir: &Path) -> Vec<PathBuf> {
    fn below(folder: &Path, depth: usize) -> Vec<PathBuf> {
        let inner = entries(folder).filter(|inner| depth > 0 && is_folder(inner));
        inner
            .flat_map(|inner| if inner.join("HEAD").is_file() { vec![inner] } else { below(&inner, depth - 1) })
            .collect()
    }
    below(&git_dir.join("modules"), MAX_NAME_DEPTH)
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
