//! Works from outside in a folder that an agent can write, without following a link that it may have put there.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::model::random_suffix;

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// An open folder. It stays the same folder, whatever is renamed.
pub(super) struct Dir(OwnedFd);

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_without_links(path).map(Self)
    }

    /// The path of an entry, for the calls that do not follow a link at the end of a path.
    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc/self/fd").join(self.0.as_raw_fd().to_string()).join(name)
    }

    /// The folder at `relative`, which is made if it is missing or something else is in its way.
    pub fn make(&self, relative: &Path) -> io::Result<Self> {
        relative.iter().try_fold(Self(self.0.try_clone()?), |above, name| {
            if !above.entry(name).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                above.clear(name)?;
                fs::create_dir(above.entry(name))?;
            }
            above.open_entry(name, OFlags::PATH | OFlags::DIRECTORY).map(Self)
        })
    }

    /// Frees a name. What holds data is renamed and not removed.
    pub fn clear(&self, name: impl AsRef<Path>) -> io::Result<()> {
        let entry = self.entry(&name);
        match entry.symlink_metadata() {
            Err(_) => Ok(()),
            Ok(found) if found.is_dir() && fs::remove_dir(&entry).is_ok() => Ok(()),
            Ok(found) if found.is_dir() || found.is_file() && found.len() > 0 => {
                fs::rename(&entry, entry.with_added_extension(format!("set-aside-{}", random_suffix())))
            }
            Ok(_) => fs::remove_file(entry),
        }
    }

    /// None unless it is a regular file.
    pub fn read(&self, name: impl AsRef<Path>) -> Option<Vec<u8>> {
        let file = File::from(self.open_entry(name, OFlags::RDONLY | OFlags::NONBLOCK).ok()?);
        let mut content = Vec::new();
        file.metadata().ok().filter(fs::Metadata::is_file)?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut content).ok().map(|_| content)
    }

    /// Replaces a file in one step, with mode 0600.
    pub fn write(&self, name: impl AsRef<Path>, mut content: impl Read) -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(self.entry("."))?;
        io::copy(&mut content, new.as_file_mut())?;
        new.persist(self.entry(name))?;
        Ok(())
    }

    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        self.entry(name).symlink_metadata().is_ok()
    }

    fn open_entry(&self, name: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
        let within = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
        Ok(rustix::fs::openat2(&self.0, name.as_ref(), flags | OFlags::CLOEXEC, Mode::empty(), within)?)
    }
}

/// Waits for the lock `file`, and holds it until the result is dropped.
pub(super) fn lock(file: &Path) -> io::Result<File> {
    let lock = File::create(file)?;
    lock.lock()?;
    Ok(lock)
}
