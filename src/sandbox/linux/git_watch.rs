//! Sets aside what would make the user's git run a program, where no mount can prevent it.
//!
//! Mounts cover the repositories that exist when the sandbox starts. An agent can make another and add it as a
//! submodule, into which `git status` descends. And the mount on `config` is lost when git outside replaces that file.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{dir::Dir, git_index};
use crate::sandbox::{
    git::{self, OWN_COMMON_DIR},
    mounts::Mount,
    paths::{entries, is_folder, read_text, real_path},
    plan::Plan,
};

/// Repositories that are followed in one look.
const MAX_REPOSITORIES: usize = 1000;
const WORKTREE_COMMON_DIR: &str = "../..\n";

/// Settings that take more than a truth value, and still name no program. An empty key stands for all.
#[rustfmt::skip]
const HARMLESS: &[(&str, &[&str])] = &[
    ("branch", &[]), ("extensions", &["objectformat", "refstorage"]), ("fetch", &[]), ("init", &["defaultbranch"]),
    ("pull", &[]), ("push", &[]), ("user", &["name", "email", "signingkey"]), ("core", &["autocrlf", "eol"]),
    ("remote", &["url", "pushurl", "pushdefault", "fetch", "push", "tagopt", "partialclonefilter", "gh-resolved"]),
    ("submodule", &["url", "active", "branch"]),
];

/// Changes whenever a file is written or replaced.
type Version = Option<(u64, i64, i64)>;

fn version(file: &Path) -> Version {
    file.symlink_metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
}

pub(super) struct GitWatch<'a> {
    plan: &'a Plan,
    /// During the first look, whatever is found is the user's.
    is_first_look: bool,
    /// Each hook, `.git` and `commondir` that is the user's, and what it held.
    accepted: BTreeMap<PathBuf, Option<String>>,
    /// The lines of each settings file that are the user's, with the section that each is in.
    accepted_lines: BTreeMap<PathBuf, BTreeSet<(String, String)>>,
    /// The inodes that the sandbox's read-only mounts are on.
    mounted: BTreeMap<PathBuf, u64>,
    submodules: BTreeMap<PathBuf, (Version, Vec<PathBuf>)>,
    set_aside: Vec<PathBuf>,
    /// Reports a write to a git folder at once. None if the user has no inotify instances left.
    events: Option<pipe::Receiver>,
}

impl<'a> GitWatch<'a> {
    pub fn start(plan: &'a Plan) -> Self {
        let read_only = plan.mounts.iter().filter(|(_, mount)| matches!(mount, Mount::Guard(_) | Mount::Read));
        let mut watch = Self {
            plan,
            is_first_look: true,
            accepted: BTreeMap::new(),
            accepted_lines: BTreeMap::new(),
            mounted: read_only.filter_map(|(path, _)| Some((path.into(), version(path)?.0))).collect(),
            submodules: BTreeMap::new(),
            set_aside: Vec::new(),
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
                .ok()
                .and_then(|fd| pipe::Receiver::from_owned_fd_unchecked(fd).ok()),
        };
        watch.look();
        watch.is_first_look = false;
        watch
    }

    /// Waits until a git folder has been written to.
    pub async fn changed(&mut self) {
        match &mut self.events {
            Some(events) => drop(events.read(&mut [0; 4096]).await),
            None => std::future::pending().await,
        }
    }

    /// Gives the files that were set aside.
    pub fn look(&mut self) -> Vec<PathBuf> {
        let mut tops = git::tops(&self.plan.git_roots);
        let mut seen = BTreeSet::new();
        while let Some(top) = tops.pop().filter(|_| seen.len() < MAX_REPOSITORIES) {
            if self.plan.mounts.is_writable(&top) && seen.insert(top.clone()) {
                // The agent may be changing the folder. The next look tries again.
                tops.extend(self.worktree(&top).unwrap_or_default());
            }
        }
        std::mem::take(&mut self.set_aside)
    }

    /// Gives the worktrees and submodules that this one leads to.
    fn worktree(&mut self, top: &Path) -> io::Result<Vec<PathBuf>> {
        // With its `.git` spoilt, git takes a folder that looks like a git folder for one.
        if top.join("HEAD").exists() && top.join("refs").exists() {
            self.git_dir(top)?;
        }
        let dot_git = top.join(".git");
        let git_dir = git::git_dir_of(top).unwrap_or_else(|| real_path(&dot_git));
        if !self.plan.mounts.is_writable(&git_dir) {
            self.check(&dot_git)?;
            return Ok(Vec::new());
        }
        if !is_folder(&git_dir) {
            // git may read a `.git` file in a way that we do not.
            if read_text(&dot_git).is_some_and(|text| !text.is_empty()) {
                self.check(&dot_git)?;
            }
            return Ok(Vec::new());
        }
        let common = self.git_dir(&git_dir)?;
        let mut more: Vec<PathBuf> = self.submodules(&git_dir).iter().map(|path| real_path(&top.join(path))).collect();
        for worktree_dir in git::worktree_dirs(&common) {
            self.git_dir(&worktree_dir)?;
            more.extend(git::claimed_worktree(&worktree_dir));
        }
        Ok(more)
    }

    /// Gives its common folder.
    fn git_dir(&mut self, git_dir: &Path) -> io::Result<PathBuf> {
        if let Some(events) = &self.events {
            let _ = inotify::add_watch(events, git_dir, WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO);
        }
        let pointer = git_dir.join("commondir");
        let above = real_path(&git_dir.join("../.."));
        let common = match read_text(&pointer).as_deref() {
            Some(WORKTREE_COMMON_DIR) if self.plan.mounts.is_writable(&above) => above,
            Some(OWN_COMMON_DIR | "") => git_dir.into(),
            _ => self.check(&pointer).map(|()| git_dir.into())?,
        };
        self.settings(&common.join("config"))?;
        self.settings(&git_dir.join("config.worktree"))?;
        let hooks = common.join("hooks");
        if hooks.is_symlink() {
            self.check(&hooks)?;
        } else if !self.is_mounted(&hooks) {
            let may_run = |hook: &PathBuf| hook.extension().is_none();
            entries(&hooks).filter(may_run).try_for_each(|hook| self.check(&hook))?;
        }
        Ok(common)
    }

    fn submodules(&mut self, git_dir: &Path) -> &[PathBuf] {
        let (now, (then, paths)) =
            (version(&git_dir.join("index")), self.submodules.entry(git_dir.into()).or_default());
        if std::mem::replace(then, now) != now {
            *paths = git_index::submodule_paths(git_dir);
        }
        paths
    }

    /// Whether the agent is still kept from writing `path`.
    fn is_mounted(&mut self, path: &Path) -> bool {
        let is_intact = version(path).is_some_and(|(inode, ..)| self.mounted.get(path) == Some(&inode));
        if !is_intact {
            // A later file may get the same inode.
            self.mounted.remove(path);
        }
        is_intact
    }

    /// Sets `file` aside unless it is the user's.
    fn check(&mut self, file: &Path) -> io::Result<()> {
        if version(file).is_none() {
            return Ok(());
        }
        let content = file.read_link().ok().map(|target| target.display().to_string()).or_else(|| read_text(file));
        if self.is_first_look || self.is_mounted(file) {
            self.accepted.insert(file.into(), content);
        } else if self.accepted.get(file) != Some(&content) {
            self.replace(file, None)?;
        }
        Ok(())
    }

    fn settings(&mut self, file: &Path) -> io::Result<()> {
        let Some(text) = read_text(file) else { return Ok(()) };
        if self.is_first_look || self.is_mounted(file) {
            self.accepted_lines.insert(file.into(), lines(&text).map(|(it, line)| (it.into(), line.into())).collect());
            return Ok(());
        }
        let accepted = self.accepted_lines.get(file);
        let is_kept = |&(header, line): &(&str, &str)| {
            accepted.is_some_and(|lines| lines.contains(&(header.into(), line.into())))
                || self.is_harmless(file, header, line)
        };
        if lines(&text).all(|line| is_kept(&line)) && file.metadata()?.len() == text.len() as u64 {
            return Ok(());
        }
        let kept: String = lines(&text).filter(is_kept).map(|(_, line)| format!("{line}\n")).collect();
        self.replace(file, Some(&kept))
    }

    /// Only the plainest syntax counts, so that git cannot read a line in another way.
    fn is_harmless(&self, file: &Path, header: &str, line: &str) -> bool {
        let inside = header.strip_prefix('[').and_then(|header| header.strip_suffix(']'));
        let Some(inside) = inside.filter(|inside| !inside.contains([']', '\\'])) else { return line.trim().is_empty() };
        let Some((key, value)) = line.split_once('=').filter(|_| line != header) else {
            return line == header || line.trim().is_empty();
        };
        let section = inside.split(' ').next().unwrap_or_default().to_ascii_lowercase();
        let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
        let is_listed =
            HARMLESS.iter().any(|(name, keys)| *name == section && (keys.is_empty() || keys.contains(&&*key)));
        let is_own_checkout = || {
            (&*section, &*key) == ("core", "worktree")
                && !value.contains(['"', '#', ';'])
                && self.plan.mounts.is_writable(&real_path(&file.with_file_name(value)))
        };
        let is_switch = ["true", "false", "0", "1"].contains(&value) && !key.ends_with("path");
        !line.contains('\\') && (is_listed || is_switch || is_own_checkout())
    }

    fn replace(&mut self, file: &Path, content: Option<&str>) -> io::Result<()> {
        let (above, name) = file.parent().zip(file.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let folder = Dir::open(above)?;
        folder.clear(name)?;
        self.set_aside.push(file.into());
        content.map_or(Ok(()), |content| folder.write(name, content.as_bytes()))
    }
}

/// Each line of a settings file, after the header of its section.
fn lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().scan("", |header, line| {
        if line.trim_start().starts_with('[') {
            *header = line;
        }
        Some((*header, line))
    })
}
