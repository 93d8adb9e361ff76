//! Answers the kernel's requests for one filtered git folder.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner, Mode,
    OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry,
    ReplyOpen, ReplyStatfs, ReplyWrite, Request, SecurityContext, Session, SessionACL, SetAttr, TimeOrNow, WriteFlags,
};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

use super::{
    files::{Files, Writing},
    names::Checked,
    nodes::Nodes,
};
use crate::sandbox::{
    dir::Dir,
    plan::{FilteredFolder, Plan},
};

/// The user's git changes files at any time, so each use of a file's name looks it up again. That also renews its
/// attributes, which then hold for the calls on the open file.
const FILE_ATTRIBUTES_LAST: Duration = Duration::from_millis(100);
/// A folder's node stands for its path, so it cannot go out of date. Its attributes are never kept.
const FOLDER_NAMES_LAST: Duration = Duration::from_secs(3600);

/// What a filter needs of its sandbox.
pub(crate) trait Inside: Send + Sync {
    /// Its `/proc`.
    fn processes(&self) -> io::Result<Dir>;
    /// Puts `files` of the worktree at `top` back as its index has them.
    fn undo(&self, top: &Path, files: &[PathBuf]) -> io::Result<()>;
}

type Answer<T> = Result<T, Errno>;

#[derive(Clone)]
pub(crate) struct Filter {
    state: Arc<Mutex<State>>,
    inside: Arc<dyn Inside>,
}

struct State {
    files: Files,
    nodes: Nodes,
    open_files: HashMap<FileHandle, (Arc<File>, Writing)>,
    listings: HashMap<FileHandle, Vec<(OsString, fs::FileType)>>,
    last_handle: u64,
}

impl Filter {
    /// Serves `device`, which has been mounted, on a thread of its own.
    pub fn serve(
        plan: &Arc<Plan>,
        folder: &FilteredFolder,
        device: OwnedFd,
        inside: Arc<dyn Inside>,
    ) -> io::Result<Self> {
        let (open_files, listings) = Default::default();
        let state = State {
            files: Files::new(plan, folder, inside.processes()?)?,
            nodes: Nodes::new(),
            open_files,
            listings,
            last_handle: 0,
        };
        let filter = Self { state: Arc::new(Mutex::new(state)), inside };
        // The kernel already keeps other accounts out.
        let session = Session::from_fd(filter.clone(), device, SessionACL::All, Config::default())?;
        thread::Builder::new().spawn(move || session.run())?;
        Ok(filter)
    }

    /// The sandbox must have ended.
    pub fn finish(&self) {
        self.state.lock().files.remove_locks();
    }

    /// Does `make` for the new entry `name`, and answers with that entry.
    fn entry(
        &self,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
        make: impl FnOnce(&Files, &Path) -> io::Result<()>,
    ) {
        let found = |state: &mut State| {
            let path = state.child(parent, name)?;
            make(&state.files, &path)?;
            let found = state.files.metadata(&path)?;
            attributes(state.nodes.look_up(path, &found), &found)
        };
        match found(&mut self.state.lock()) {
            Ok(found) => {
                let name_lasts = if found.kind == FileType::Directory { FOLDER_NAMES_LAST } else { Duration::ZERO };
                reply.entry_with_ttls(&attributes_last(&found), &name_lasts, &found, Generation(0));
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn act(&self, reply: ReplyEmpty, act: impl FnOnce(&mut State) -> Answer<()>) {
        match act(&mut self.state.lock()) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn remove(&self, parent: INodeNo, name: &OsStr, reply: ReplyEmpty, remove: fn(PathBuf) -> io::Result<()>) {
        self.act(reply, |state| {
            let path = state.child(parent, name)?;
            state.files.remove(&path, remove)?;
            state.nodes.removed(&path);
            Ok(())
        });
    }
}

impl State {
    fn child(&self, parent: INodeNo, name: &OsStr) -> Answer<PathBuf> {
        Ok(self.nodes.get(parent)?.path.join(name))
    }

    fn open_file(&self, handle: FileHandle) -> Answer<(Arc<File>, Writing)> {
        self.open_files.get(&handle).cloned().ok_or(Errno::EBADF)
    }

    /// If its path leads to something else now, the kernel is told to look it up again.
    fn attributes(&self, number: INodeNo) -> Answer<FileAttr> {
        let node = self.nodes.get(number)?;
        let found = node.open_file().map_or_else(|| self.files.metadata(&node.path), |file| file.metadata())?;
        if node.is(&found) { attributes(number, &found) } else { Err(Errno::ESTALE) }
    }

    fn next_handle(&mut self) -> FileHandle {
        self.last_handle += 1;
        FileHandle(self.last_handle)
    }

    fn keep_open(&mut self, number: INodeNo, path: &Path, opened: (Arc<File>, Writing)) -> (FileHandle, FopenFlags) {
        let mut flags = FopenFlags::empty();
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, self.files.is_immutable(path));
        flags.set(FopenFlags::FOPEN_NOFLUSH, !matches!(opened.1, Writing::WhileLocked(_, Checked::Index, _)));
        let handle = self.next_handle();
        self.nodes.opened(number, &opened.0);
        self.open_files.insert(handle, opened);
        (handle, flags)
    }

    fn change(&mut self, number: INodeNo, changes: SetAttr, handle: Option<FileHandle>) -> Answer<FileAttr> {
        if let (Some(size), Some(handle)) = (changes.size, handle) {
            let (file, writing) = self.open_file(handle)?;
            self.files.before_write(writing)?;
            file.set_len(size)?;
            return self.attributes(number);
        }
        let (_open, path) = self.files.for_change(&self.nodes.get(number)?.path)?;
        if let Some(mode) = changes.mode {
            Files::set_mode(&path, mode.bits().into())?;
        }
        if let Some(size) = changes.size {
            File::options().write(true).open(&path)?.set_len(size)?;
        }
        let times = Timestamps { last_access: time(changes.atime), last_modification: time(changes.mtime) };
        rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty()).map_err(io::Error::from)?;
        self.attributes(number)
    }
}

/// Every file appears as the user's, since other accounts have no number in the sandbox.
fn attributes(ino: INodeNo, found: &Metadata) -> Answer<FileAttr> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    Ok(FileAttr { ino, uid, gid, ..FileAttr::try_from(found).map_err(|_| Errno::EIO)? })
}

fn attributes_last(found: &FileAttr) -> Duration {
    if found.kind == FileType::Directory { Duration::ZERO } else { FILE_ATTRIBUTES_LAST }
}

fn time(given: Option<TimeOrNow>) -> Timespec {
    match given {
        None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().try_into().unwrap_or_default()
        }
    }
}

fn reply_with(attributes: Answer<FileAttr>, reply: ReplyAttr) {
    match attributes {
        Ok(found) => reply.attr(&attributes_last(&found), &found),
        Err(errno) => reply.error(errno),
    }
}

fn open_flags(flags: OpenFlags) -> OFlags {
    OFlags::from_bits_retain(flags.0.cast_unsigned())
}

#[rustfmt::skip]
impl Filesystem for Filter {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(parent, name, reply, |_, _| Ok(()));
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        self.state.lock().nodes.forget(number, lookups);
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply_with(self.state.lock().attributes(number), reply);
    }

    fn setattr(&self, _: &Request, number: INodeNo, changes: SetAttr, handle: Option<FileHandle>, _: bool, reply: ReplyAttr) {
        reply_with(self.state.lock().change(number, changes, handle), reply);
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        let state = self.state.lock();
        match state.nodes.get(number).and_then(|node| Ok(state.files.read_link(&node.path)?)) {
            Ok(target) => reply.data(target.as_os_str().as_bytes()),
            Err(errno) => reply.error(errno),
        }
    }

    fn mkdir(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: Mode, _: Mode, _: Owner, _: &[SecurityContext],
        reply: ReplyEntry,
    ) {
        self.entry(parent, name, reply, |files, path| files.make_folder(path, mode.bits().into()));
    }

    fn symlink(
        &self, _: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: Owner, _: &[SecurityContext], reply: ReplyEntry,
    ) {
        self.entry(parent, name, reply, |files, path| files.make_link(path, target));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(parent, name, reply, fs::remove_file);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(parent, name, reply, fs::remove_dir);
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr, flags: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        self.act(reply, |state| {
            let (from, to) = (state.child(parent, name)?, state.child(new_parent, new_name)?);
            let only_if_new = match flags {
                RenameFlags::RENAME_NOREPLACE => true,
                _ if flags.is_empty() => false,
                _ => return Err(Errno::EINVAL),
            };
            state.files.rename(&from, &to, only_if_new)?;
            state.nodes.renamed(&from, &to);
            Ok(())
        });
    }

    fn open(&self, request: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let open = |state: &mut State| {
            let path = state.nodes.get(number)?.path.clone();
            let opened = state.files.open(&path, open_flags(flags), None, request.pid())?;
            if !state.nodes.get(number)?.is(&opened.0.metadata()?) {
                return Err(Errno::ESTALE);
            }
            Ok(state.keep_open(number, &path, opened))
        };
        match open(&mut self.state.lock()) {
            Ok((handle, flags)) => reply.opened(handle, flags),
            Err(errno) => reply.error(errno),
        }
    }

    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: Mode, _: Mode, flags: OpenFlags, _: bool, _: Owner,
        _: &[SecurityContext], reply: ReplyCreate,
    ) {
        let create = |state: &mut State| {
            let path = state.child(parent, name)?;
            let opened = state.files.open(&path, open_flags(flags), Some(mode.bits().into()), request.pid())?;
            let found = opened.0.metadata()?;
            let number = state.nodes.look_up(path.clone(), &found);
            Answer::Ok((attributes(number, &found)?, state.keep_open(number, &path, opened)))
        };
        match create(&mut self.state.lock()) {
            Ok((found, (handle, flags))) => {
                reply.created_with_ttls(&FILE_ATTRIBUTES_LAST, &Duration::ZERO, &found, Generation(0), handle, flags);
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        match self.state.lock().open_file(handle).and_then(|(file, _)| Ok(file.read_at(&mut bytes, offset)?)) {
            Ok(length) => reply.data(&bytes[..length]),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, bytes: &[u8], _: WriteFlags, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let write = |state: &mut State| {
            let (file, writing) = state.open_file(handle)?;
            state.files.before_write(writing)?;
            Answer::Ok(file.write_at(bytes, offset)?)
        };
        match write(&mut self.state.lock()) {
            Ok(length) => reply.written(length as u32),
            Err(errno) => reply.error(errno),
        }
    }

    /// A new index is first judged when it is closed. At its rename the kernel locks the folder, and no git could run to
    /// undo a checkout.
    fn flush(&self, request: &Request, _: INodeNo, handle: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        let mut state = self.state.lock();
        let Ok((_, Writing::WhileLocked(id, Checked::Index, worktree))) = state.open_file(handle) else { return reply.ok() };
        let Ok(Some(files)) = state.files.half_done(id, worktree, request.pid()) else { return reply.ok() };
        let (inside, top) = (Arc::clone(&self.inside), state.files.names.worktrees[worktree].0.top.clone());
        let _ = thread::Builder::new().spawn(move || {
            let _ = inside.undo(&top, &files);
            reply.error(Errno::EROFS);
        });
    }

    fn release(
        &self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool, reply: ReplyEmpty,
    ) {
        self.state.lock().open_files.remove(&handle);
        reply.ok();
    }

    fn fsync(&self, _: &Request, _: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        self.act(reply, |state| Ok(state.open_file(handle)?.0.sync_all()?));
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let mut state = self.state.lock();
        match state.nodes.get(number).and_then(|node| Ok(state.files.list(&node.path)?)) {
            Ok(listing) => {
                let handle = state.next_handle();
                state.listings.insert(handle, listing);
                reply.opened(handle, FopenFlags::empty());
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        /// What FUSE gives for an entry that has not been looked up.
        const UNKNOWN: INodeNo = INodeNo(0xffff_ffff);
        let state = self.state.lock();
        let listing = state.listings.get(&handle).and_then(|all| all.get(offset as usize..)).unwrap_or_default();
        for ((name, kind), next) in listing.iter().zip(offset + 1..) {
            if reply.add(UNKNOWN, next, FileType::from_std(*kind).unwrap_or(FileType::RegularFile), name) {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.state.lock().listings.remove(&handle);
        reply.ok();
    }

    /// git asks this way whether a hook can be run. Whether a file can be written is found by trying.
    fn access(&self, _: &Request, number: INodeNo, mask: fuser::AccessFlags, reply: ReplyEmpty) {
        self.act(reply, |state| {
            let cannot_run = state.attributes(number)?.perm & 0o111 == 0;
            if cannot_run && mask.contains(fuser::AccessFlags::X_OK) { Err(Errno::EACCES) } else { Ok(()) }
        });
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match self.state.lock().files.space() {
            Ok(it) => {
                let [block, name, fragment] = [it.f_bsize, it.f_namemax, it.f_frsize].map(|size| size as u32);
                reply.statfs(it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree, block, name, fragment);
            }
            Err(error) => reply.error(error.into()),
        }
    }
}
