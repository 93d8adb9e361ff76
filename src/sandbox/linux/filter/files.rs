//! Carries out what the rules allow, in the user's git folder or in the sandbox's own. No link is ever followed.

use std::{
    ffi::OsString,
    fs::{self, File, FileType, Metadata, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{CWD, Mode, OFlags, RenameFlags},
    io::Errno,
};

use super::{
    abandoned,
    index_change::{Change, GuardedSubmodules, Verdict},
    locks::{Locks, MAX_HEAD_BYTES, is_head},
    names::{Checked, Names, Rule},
};
use crate::sandbox::{
    dir::{Dir, path_of, split},
    git::{
        Repository,
        index::{Index, MAX_INDEX_BYTES},
    },
    paths::{read_text, without_dots},
    plan::{FilteredFolder, Plan},
    stamp::FileId,
};

pub(super) struct Files {
    plan: Arc<Plan>,
    users: Dir,
    own: Dir,
    pub names: Names,
    locks: Locks,
    submodules: GuardedSubmodules,
    /// The sandbox's `/proc`.
    processes: Dir,
}

/// A path, and the rule for it. That is never `UsersIfThere` for a path that the user lacks.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a Path,
    rule: Rule,
}

/// Who may write an open file.
#[derive(Clone, Copy)]
pub(super) enum Writing {
    Anyone,
    /// Only for as long as it is this lock file.
    WhileLocked(FileId, Checked, usize),
}

fn refuse<T>(errno: Errno) -> io::Result<T> {
    Err(errno.into())
}

impl Files {
    pub fn new(plan: &Arc<Plan>, folder: &FilteredFolder, processes: Dir) -> io::Result<Self> {
        Ok(Self {
            users: Dir::open(&folder.root)?,
            own: Dir::open(&folder.own)?,
            names: Names::new(
                &folder.root,
                plan.git.checkouts().into_iter().map(|checkout| checkout.repository),
                &plan.settings.read_paths,
            ),
            locks: Locks::default(),
            submodules: GuardedSubmodules::new(&plan.git.submodules),
            plan: Arc::clone(plan),
            processes,
        })
    }

    fn place<'a>(&self, path: &'a Path) -> Place<'a> {
        let rule = match self.names.rule(path) {
            Rule::UsersIfThere if find(&self.users, path).is_err() => Rule::Own,
            rule => rule,
        };
        Place { path, rule }
    }

    fn side(&self, place: Place) -> &Dir {
        if place.rule == Rule::Own { &self.own } else { &self.users }
    }

    /// The open folder that holds `place`, and its name there. A folder of the user's is made on the sandbox's side too.
    fn parent<'a>(&self, place: Place<'a>) -> io::Result<(Dir, &'a Path)> {
        let (above, name) = split(place.path)?;
        Ok((if place.rule == Rule::Own { self.own.make(above)? } else { self.users.below(above)? }, name))
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        find(self.side(self.place(path)), path)?.metadata()
    }

    /// Whether a file's content can never change under its name.
    pub fn is_immutable(&self, path: &Path) -> bool {
        let is_in_objects = |(.., common): &(_, _, PathBuf)| path.starts_with(common.join("objects/pack"));
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pack-"))
            && self.names.worktrees.iter().any(is_in_objects)
    }

    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let (folder, name) = self.parent(self.place(path))?;
        folder.entry(name).read_link()
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, FileType)>> {
        self.metadata(path)?;
        let mut listed = Vec::new();
        for (side, is_own) in [(&self.users, false), (&self.own, true)] {
            let Ok(folder) = side.below(path) else { continue };
            for entry in fs::read_dir(folder.entry("."))?.flatten() {
                if (self.place(&path.join(entry.file_name())).rule == Rule::Own) == is_own {
                    listed.push((entry.file_name(), entry.file_type()?));
                }
            }
        }
        Ok(listed)
    }

    /// `flags` are those of the caller, `process`. With `mode`, the file is made if it is missing.
    pub fn open(
        &mut self,
        path: &Path,
        flags: OFlags,
        mode: Option<u32>,
        process: u32,
    ) -> io::Result<(Arc<File>, Writing)> {
        let place = self.place(path);
        let mut flags = flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::EXCL) | OFlags::NONBLOCK;
        let writes = mode.is_some() || flags & OFlags::ACCMODE != OFlags::RDONLY;
        match place.rule {
            Rule::UsersIfThere | Rule::Checked(..) | Rule::FixedFolder | Rule::Rebase if writes => {
                return refuse(Errno::ROFS);
            }
            Rule::SparsePatterns(worktree) if writes && !self.names.worktrees[worktree].0.is_sparse() => {
                return refuse(Errno::ROFS);
            }
            Rule::Lock(..) if mode.is_some() => flags = (flags - OFlags::ACCMODE) | OFlags::RDWR | OFlags::EXCL,
            _ => {}
        }
        let may_be_abandoned = mode.is_some()
            && matches!(place.rule, Rule::Lock(Checked::Index, worktree) if self.has_read_only_files(worktree))
            && abandoned::may_abandon(&self.processes, process);
        if may_be_abandoned {
            std::thread::sleep(abandoned::CLOCK_STEP);
        }
        let file = Arc::new(match mode {
            Some(mode) => {
                let (folder, name) = self.parent(place)?;
                folder.open_with(name, flags | OFlags::CREATE, Mode::from_raw_mode(safe_mode(mode, false)))?
            }
            None => self.side(place).open_with(path, flags - OFlags::EXCL, Mode::empty())?,
        });
        let Rule::Lock(checked, worktree) = place.rule else { return Ok((file, Writing::Anyone)) };
        if mode.is_some() {
            self.locks.add(&file, may_be_abandoned.then_some(process))?;
        }
        let id = FileId::new(&file.metadata()?);
        if writes {
            self.locks.get(id)?;
        }
        Ok((file, Writing::WhileLocked(id, checked, worktree)))
    }

    fn has_read_only_files(&self, worktree: usize) -> bool {
        let Repository { top, common, .. } = &self.names.worktrees[worktree].0;
        let is_in_tree = |file: &PathBuf| file.starts_with(top) && !file.starts_with(common);
        !self.plan.mounts.is_writable(top)
            || self.plan.git.learnt.included.iter().any(|it| is_in_tree(&without_dots(it)))
    }

    pub fn before_write(&mut self, writing: Writing) -> io::Result<()> {
        if let Writing::WhileLocked(id, ..) = writing {
            self.locks.get(id)?.has_passed = false;
        }
        Ok(())
    }

    /// Opens what is at `path` for a change of its size, mode or times. Gives a path that leads to it.
    pub fn for_change(&mut self, path: &Path) -> io::Result<(File, PathBuf)> {
        let place = self.place(path);
        let file = find(self.side(place), path)?;
        let found = file.metadata()?;
        match place.rule {
            Rule::UsersIfThere | Rule::Checked(..) => return refuse(Errno::ROFS),
            Rule::Lock(..) => self.locks.get(FileId::new(&found))?.has_passed = false,
            _ if found.is_symlink() => return refuse(Errno::NOTSUP),
            _ => {}
        }
        let leads_there = path_of(&file);
        Ok((file, leads_there))
    }

    pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(safe_mode(mode, path.is_dir())))
    }

    pub fn make_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        let place = self.place(path);
        match place.rule {
            Rule::Own | Rule::Shared | Rule::FixedFolder | Rule::Rebase => {
                let (folder, name) = self.parent(place)?;
                fs::DirBuilder::new().mode(safe_mode(mode, true)).create(folder.entry(name))?;
                // The steps of an earlier rebase are still here if the user aborted it.
                let earlier = self.own.below(split(path)?.0).ok().filter(|_| place.rule == Rule::Rebase);
                earlier.into_iter().for_each(|above| drop(fs::remove_dir_all(above.entry(name))));
                Ok(())
            }
            Rule::UsersIfThere => refuse(Errno::EXIST),
            Rule::SharedFile | Rule::SparsePatterns(_) | Rule::Checked(..) | Rule::Lock(..) => refuse(Errno::PERM),
        }
    }

    /// A link among the user's files would have the user's git write wherever it leads.
    pub fn make_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let place = Some(self.place(path)).filter(|place| place.rule == Rule::Own).ok_or(Errno::PERM)?;
        let (folder, name) = self.parent(place)?;
        symlink(target, folder.entry(name))
    }

    pub fn remove(&mut self, path: &Path, remove: fn(PathBuf) -> io::Result<()>) -> io::Result<()> {
        let place = self.place(path);
        let lock = self.check_removable(place)?;
        let (folder, name) = self.parent(place)?;
        remove(folder.entry(name))?;
        lock.into_iter().for_each(|id| self.locks.remove(id));
        Ok(())
    }

    /// Gives the lock file's id, if it is one.
    fn check_removable(&mut self, place: Place) -> io::Result<Option<FileId>> {
        match place.rule {
            Rule::Own | Rule::Shared | Rule::SharedFile | Rule::SparsePatterns(_) | Rule::Rebase => Ok(None),
            Rule::UsersIfThere | Rule::Checked(..) | Rule::FixedFolder => refuse(Errno::ROFS),
            Rule::Lock(..) => {
                let id = FileId::new(&self.metadata(place.path)?);
                self.locks.get(id).map(|_| Some(id))
            }
        }
    }

    pub fn rename(&mut self, from: &Path, to: &Path, only_if_new: bool) -> io::Result<()> {
        let flags = if only_if_new { RenameFlags::NOREPLACE } else { RenameFlags::empty() };
        let (from, to) = (self.place(from), self.place(to));
        let lock = self.check_removable(from)?;
        let is_shared = |place: Place| matches!(place.rule, Rule::Shared | Rule::SharedFile | Rule::SparsePatterns(_));
        let ended_lock = match (from.rule, to.rule, lock) {
            (Rule::Own, Rule::Own, _) => None,
            (Rule::Lock(checked, worktree), Rule::Checked(..), Some(id))
                if to.rule == Rule::Checked(checked, worktree) =>
            {
                match self.judge(id, checked, worktree)? {
                    Some(Verdict::Accept) => Some(id),
                    _ => return refuse(Errno::PERM),
                }
            }
            // A hook's `git add` replaces the lock file of the commit that runs it.
            (Rule::Lock(..), Rule::Lock(..), _) if from.rule == to.rule => self.check_removable(to)?,
            // So `git stash` gets an index of its own.
            (Rule::Lock(..), Rule::Own, Some(id)) => {
                self.users.copy_to(from.path, &self.own, to.path)?;
                self.locks.remove(id);
                return self.users.remove(from.path);
            }
            _ if self.is_log_of_branch_in_use(from.path) => return refuse(Errno::BUSY),
            _ if is_shared(from) && is_shared(to) && self.metadata(from.path)?.is_file() => None,
            _ => return refuse(Errno::XDEV),
        };
        let ((from_folder, from_name), (to_folder, to_name)) = (self.parent(from)?, self.parent(to)?);
        rustix::fs::renameat_with(CWD, from_folder.entry(from_name), CWD, to_folder.entry(to_name), flags)?;
        ended_lock.into_iter().for_each(|id| self.locks.remove(id));
        Ok(())
    }

    /// `git branch -m` begins by moving the branch's log. It could not then point another worktree of the user's at the new
    /// name, and would leave that one on no commit.
    fn is_log_of_branch_in_use(&self, path: &Path) -> bool {
        self.names.worktrees.iter().any(|(repository, _, common)| {
            let branch =
                path.strip_prefix(common.join("logs")).ok().filter(|it| it.extension() != Some("lock".as_ref()));
            let Some(head) = branch.map(|branch| format!("ref: {}\n", branch.display())) else { return false };
            let is_in_use = |git_dir: &PathBuf| self.names.worktrees.iter().any(|(own, ..)| own.git_dir == *git_dir);
            let mut others = repository.worktree_dirs().chain([repository.common.clone()]).filter(|it| !is_in_use(it));
            others.any(|git_dir| {
                read_text(&git_dir.join("HEAD")).as_ref() == Some(&head)
                    && (git_dir != repository.common || git_dir.ends_with(".git"))
            })
        })
    }

    /// None while the lock file is not yet a whole file of its kind.
    fn judge(&mut self, id: FileId, checked: Checked, worktree: usize) -> io::Result<Option<Verdict>> {
        let (lock, (repository, ..)) = (self.locks.get(id)?, &self.names.worktrees[worktree]);
        if lock.has_passed {
            return Ok(Some(Verdict::Accept));
        }
        let length = lock.file.metadata()?.len();
        if length > if checked == Checked::Head { MAX_HEAD_BYTES } else { MAX_INDEX_BYTES } {
            return Ok(Some(Verdict::Refuse));
        }
        let mut content = vec![0; usize::try_from(length).map_err(io::Error::other)?];
        lock.file.read_exact_at(&mut content, 0)?;
        let change = Change { repository, mounts: &self.plan.mounts, submodules: &self.submodules, began: lock.made };
        let verdict = match checked {
            Checked::Head => is_head(&content, repository.hash_bytes()).then_some(Verdict::Accept),
            Checked::Index => Index::parse(&content, repository.hash_bytes()).map(|index| change.judge(&index)),
        };
        lock.has_passed = matches!(verdict, Some(Verdict::Accept));
        Ok(verdict)
    }

    /// The files to put back, now that `process` is closing a new index. If there are any, it is never accepted.
    pub fn half_done(&mut self, id: FileId, worktree: usize, process: u32) -> io::Result<Option<Vec<PathBuf>>> {
        let verdict = self.judge(id, Checked::Index, worktree)?;
        let (lock, (repository, ..)) = (self.locks.get(id)?, &self.names.worktrees[worktree]);
        let files = match verdict {
            Some(Verdict::Undo(files)) => files,
            None if lock.may_be_abandoned_by == Some(process) => {
                abandoned::changed_files(repository, &self.plan.mounts, lock.made)
            }
            _ => return Ok(None),
        };
        lock.may_be_abandoned_by = None;
        lock.file.set_len(0).map(|()| Some(files))
    }

    /// Removes the lock files of a git that was killed, which would stop the user's.
    pub fn remove_locks(&mut self) {
        for file in std::mem::take(&mut self.locks).files() {
            let Ok(path) = path_of(file).read_link() else { continue };
            if FileId::at(&path) == file.metadata().ok().as_ref().map(FileId::new) {
                let _ = fs::remove_file(path);
            }
        }
    }

    pub fn space(&self) -> io::Result<rustix::fs::StatVfs> {
        Ok(rustix::fs::statvfs(self.users.entry("."))?)
    }
}

/// What is at `path`, even if that is a link.
fn find(side: &Dir, path: &Path) -> io::Result<File> {
    side.open_with(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
}

/// The user's git must still be able to read the file, or to use the folder. Nothing becomes set-user-ID.
fn safe_mode(mode: u32, is_folder: bool) -> u32 {
    if is_folder { mode & 0o2777 | 0o700 } else { mode & 0o777 | 0o400 }
}
