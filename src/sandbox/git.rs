//! A project's git repository, and the files in it that decide what git runs.
//!
//! Agents can write most of a repository. So no path that is read from one counts unless the other end, which the
//! agent cannot write, points back.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    mounts::{Mount, Mounts, Placeholder},
    paths::{entries, is_folder, read_text},
};

/// What a `commondir` file holds when a git folder is its own common folder.
pub(super) const OWN_COMMON_DIR: &str = "./\n";
/// How deep submodules, and the folders in their names, are followed.
const MAX_DEPTH: usize = 16;

pub(super) struct Repository {
    /// The top of the worktree that holds the project.
    pub top: PathBuf,
    /// The git folder that all worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The repository that holds `folder`, a path without links.
    pub fn find(folder: &Path) -> Option<Self> {
        let top = folder.ancestors().find(|above| above.join(".git").symlink_metadata().is_ok())?;
        let dot_git = top.join(".git");
        if is_folder(&dot_git) {
            return Some(Self { top: top.into(), common: dot_git });
        }
        let git_dir = git_dir_of(top)?;
        let common = if worktree_of(&git_dir).as_deref() == Some(top) {
            git_dir.parent().filter(|all| all.ends_with("worktrees"))?.parent()?.into()
        } else {
            Some(git_dir).filter(|git_dir| checkout_of(git_dir).as_deref() == Some(top))?
        };
        Some(Self { top: top.into(), common })
    }

    /// The top of each worktree, the main one included.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let main = self.common.parent().filter(|_| self.common.ends_with(".git")).map(Into::into);
        main.into_iter().chain(worktree_dirs(&self.common).filter_map(|git_dir| worktree_of(&git_dir))).collect()
    }
}

/// The folders that are, or may become, the top of a worktree: `roots`, and what lies directly in one that is no
/// repository itself.
pub(super) fn tops(roots: &[PathBuf]) -> Vec<PathBuf> {
    let plain = roots.iter().filter(|root| !root.join(".git").exists());
    let inner = plain.flat_map(|root| entries(root)).filter(|top| is_folder(top) && top.join(".git").exists());
    roots.iter().cloned().chain(inner).collect()
}

/// Makes read-only whatever could have git run a program in or around `roots`, or send git to a folder that could.
pub(super) fn guard(mounts: &mut Mounts, roots: &[PathBuf], except_worktree: Option<&Path>) {
    let mut guard = Guard { mounts, except_worktree };
    let mut done = BTreeSet::new();
    for top in tops(roots).into_iter().filter(|top| Some(top.as_path()) != except_worktree) {
        guard.existing(&top.join(".git"));
        if let Some(repository) = Repository::find(&top).filter(|it| done.insert(it.common.clone())) {
            guard.git_dir(&repository.common, &repository.worktrees(), MAX_DEPTH);
        }
    }
}

struct Guard<'a> {
    mounts: &'a mut Mounts,
    except_worktree: Option<&'a Path>,
}

impl Guard<'_> {
    fn git_dir(&mut self, git_dir: &Path, tops: &[PathBuf], depth: usize) {
        let config = Config::read(&git_dir.join("config"));
        let has_worktree_config = config.values("extensions", "worktreeconfig").next().is_some();
        self.made(&git_dir.join("config"), Placeholder::File(String::new()));
        self.made(&git_dir.join("hooks"), Placeholder::Folder);
        self.existing(&git_dir.join("commondir"));
        if has_worktree_config {
            self.made(&git_dir.join("config.worktree"), Placeholder::File(String::new()));
        }
        for included in config.values("include", "path").chain(config.values("includeif", "path")) {
            self.existing(&git_dir.join(included));
        }
        let except = self.except_worktree;
        let tops = tops.iter().filter(|top| Some(top.as_path()) != except);
        for top in tops {
            config.values("core", "hookspath").for_each(|hooks| self.existing(&top.join(hooks)));
            self.checkouts(top, depth);
        }
        for worktree_dir in worktree_dirs(git_dir) {
            let Some(top) = worktree_of(&worktree_dir).filter(|top| Some(top.as_path()) != except) else { continue };
            for file in [top.join(".git"), worktree_dir.join("commondir"), worktree_dir.join("gitdir")] {
                self.existing(&file);
            }
            if has_worktree_config {
                self.made(&worktree_dir.join("config.worktree"), Placeholder::File(String::new()));
            }
            self.submodules(&worktree_dir.join("modules"), depth);
        }
        self.submodules(&git_dir.join("modules"), depth);
    }

    /// The git folders in `folder`, which is a `modules` folder or part of a submodule's name.
    fn submodules(&mut self, folder: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1).filter(|_| is_folder(folder)) else { return };
        for inner in entries(folder).filter(|inner| is_folder(inner)) {
            if !inner.join("config").is_file() {
                self.submodules(&inner, depth);
                continue;
            }
            let checkout = checkout_of(&inner);
            checkout.iter().for_each(|top| self.existing(&top.join(".git")));
            self.git_dir(&inner, checkout.as_slice(), depth);
        }
    }

    /// The submodules of `top` whose git folder lies in their own checkout.
    fn checkouts(&mut self, top: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        for path in Config::read(&top.join(".gitmodules")).values("submodule", "path") {
            let checkout = dunce::canonicalize(top.join(path)).ok().filter(|it| it.starts_with(top) && it != top);
            if let Some(checkout) = checkout.filter(|checkout| is_folder(&checkout.join(".git"))) {
                self.git_dir(&checkout.join(".git"), &[checkout], depth);
            }
        }
    }

    /// Guards what `path` leads to, unless that is a git folder or the top of a worktree.
    fn existing(&mut self, path: &Path) {
        let Ok(real) = dunce::canonicalize(path) else { return };
        if self.mounts.is_writable(&real) && !real.join("HEAD").exists() && !real.join(".git").exists() {
            self.mounts.set(real, Mount::Read);
        }
    }

    fn made(&mut self, path: &Path, placeholder: Placeholder) {
        if path.is_symlink() {
            self.existing(path);
        } else if self.mounts.is_writable(path) {
            self.mounts.set(path, Mount::Guard(placeholder));
        }
    }
}

/// The git folders of a repository's linked worktrees.
pub(super) fn worktree_dirs(common: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = common.join("worktrees");
    let is_own = is_folder(&all);
    entries(&all).filter(move |git_dir| is_own && is_folder(git_dir))
}

/// Where the `.git` file in `top` points.
pub(super) fn git_dir_of(top: &Path) -> Option<PathBuf> {
    let text = read_text(&top.join(".git"))?;
    dunce::canonicalize(top.join(text.strip_prefix("gitdir: ")?.trim_end_matches(['\r', '\n']))).ok()
}

/// The worktree that a linked worktree's git folder names, truly or not.
pub(super) fn claimed_worktree(git_dir: &Path) -> Option<PathBuf> {
    dunce::canonicalize(git_dir.join(read_text(&git_dir.join("gitdir"))?.trim_end()).parent()?).ok()
}

/// The linked worktree whose git folder this is.
fn worktree_of(git_dir: &Path) -> Option<PathBuf> {
    let top = claimed_worktree(git_dir)?;
    (!top.join(".git").is_symlink() && git_dir_of(&top)? == git_dir).then_some(top)
}

/// The checkout of the submodule whose git folder this is.
fn checkout_of(git_dir: &Path) -> Option<PathBuf> {
    let config = Config::read(&git_dir.join("config"));
    let top = dunce::canonicalize(git_dir.join(config.values("core", "worktree").last()?)).ok()?;
    (git_dir_of(&top)? == git_dir).then_some(top)
}

/// One line of a git configuration file.
struct Setting {
    /// In lower case, and without the subsection.
    section: String,
    /// In lower case.
    key: String,
    value: String,
}

/// A git configuration file, as git itself writes one.
pub(super) struct Config(Vec<Setting>);

impl Config {
    pub fn read(file: &Path) -> Self {
        Self::parse(&read_text(file).unwrap_or_default())
    }

    pub fn parse(text: &str) -> Self {
        let (mut section, mut settings) = (String::new(), Vec::new());
        for mut line in text.lines().map(str::trim) {
            if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
                section = header.split([' ', '.']).next().unwrap_or_default().to_ascii_lowercase();
                line = rest.trim();
            }
            if !line.is_empty() && !line.starts_with(['#', ';']) {
                let (key, value) = line.split_once('=').unwrap_or((line, "true"));
                let (key, value) = (key.trim().to_ascii_lowercase(), value.trim().trim_matches('"').into());
                settings.push(Setting { section: section.clone(), key, value });
            }
        }
        Self(settings)
    }

    pub fn values(&self, section: &str, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |it| it.section == section && it.key == key).map(|it| it.value.as_str())
    }

    /// The other files that git reads for these settings.
    pub fn named_files(&self) -> impl Iterator<Item = &str> {
        const KEYS: [(&str, &str); 6] = [
            ("include", "path"),
            ("includeif", "path"),
            ("core", "excludesfile"),
            ("core", "attributesfile"),
            ("core", "hookspath"),
            ("commit", "template"),
        ];
        KEYS.into_iter().flat_map(|(section, key)| self.values(section, key))
    }
}
