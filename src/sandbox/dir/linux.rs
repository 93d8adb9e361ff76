//! Opening what is in a folder, on Linux, through no link at all.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

/// An open folder. It stays the same folder, whatever is renamed.
pub(crate) struct Dir(File);

fn open_at(folder: impl AsFd, path: &Path, flags: OFlags, mode: Mode, how: ResolveFlags) -> io::Result<File> {
    Ok(rustix::fs::openat2(folder, path, flags | OFlags::CLOEXEC, mode, how | ResolveFlags::NO_SYMLINKS)?.into())
}

pub(crate) fn open_without_links(path: &Path) -> io::Result<File> {
    open_at(CWD, path, OFlags::PATH, Mode::empty(), ResolveFlags::empty())
}

/// A path that leads to the open file, whatever has its name now.
pub(crate) fn path_of(file: &File) -> PathBuf {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string())
}

impl From<File> for Dir {
    fn from(folder: File) -> Self {
        Self(folder)
    }
}

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_without_links(path).map(Self)
    }

    /// The path of an entry, for the calls that do not follow a link at the end of a path.
    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        path_of(&self.0).join(name)
    }

    pub fn below(&self, relative: &Path) -> io::Result<Self> {
        self.open_with(relative, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()).map(Self)
    }

    pub(super) fn open_to_read(&self, relative: &Path) -> io::Result<File> {
        self.open_with(relative, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())
    }

    pub(crate) fn open_with(&self, relative: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
        let relative = if relative.as_os_str().is_empty() { Path::new(".") } else { relative };
        open_at(&self.0, relative, flags, mode, ResolveFlags::BENEATH)
    }
}
