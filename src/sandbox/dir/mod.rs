//! Works from outside in a folder that an agent can write, without following a link that it may have put there.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, Read},
    path::{Path, PathBuf},
};

#[cfg(target_os = "linux")]
pub(crate) use self::linux::{Dir, open_without_links, path_of};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::other::Dir;
use super::paths::entries;
use crate::model::random_suffix;

const MAX_FILE_BYTES: u64 = 16 << 20;

impl Dir {
    /// The folder at `relative`, which is made if it is missing or something else is in its way.
    pub fn make(&self, relative: &Path) -> io::Result<Self> {
        relative.iter().try_fold(self.below(Path::new(""))?, |above, name| {
            if !above.entry(name).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                above.clear(name)?;
                fs::create_dir(above.entry(name))?;
            }
            above.below(name.as_ref())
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
    pub fn file(&self, relative: impl AsRef<Path>) -> Option<File> {
        self.open_to_read(relative.as_ref()).ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
    }

    /// None unless it is a regular file.
    pub fn read(&self, relative: impl AsRef<Path>) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        self.file(relative)?.take(MAX_FILE_BYTES).read_to_end(&mut content).ok().map(|_| content)
    }

    /// Replaces a file in one step, with mode 0600. The folders above it are made.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl Read) -> io::Result<()> {
        self.write_as(relative.as_ref(), content, None)
    }

    fn write_as(&self, relative: &Path, mut content: impl Read, mode: Option<Permissions>) -> io::Result<()> {
        let (above, name) = split(relative)?;
        let folder = self.make(above)?;
        let mut new = tempfile::NamedTempFile::new_in(folder.entry("."))?;
        io::copy(&mut content, new.as_file_mut())?;
        mode.map_or(Ok(()), |mode| new.as_file().set_permissions(mode))?;
        if folder.below(name).is_ok() {
            folder.clear(name)?;
        }
        new.persist(folder.entry(name))?;
        Ok(())
    }

    /// Copies the regular file or the link at `relative` to the same place in `to`. Anything else is left out.
    pub fn copy(&self, relative: &Path, to: &Self) -> io::Result<()> {
        #[cfg(unix)]
        {
            let (above, name) = split(relative)?;
            if let Ok(target) = self.below(above)?.entry(name).read_link() {
                to.remove(relative)?;
                return std::os::unix::fs::symlink(target, to.make(above)?.entry(name));
            }
        }
        self.copy_to(relative, to, relative)
    }

    /// Copies the regular file at `relative` to `target` in `to`. Anything else is left out.
    pub fn copy_to(&self, relative: &Path, to: &Self, target: &Path) -> io::Result<()> {
        let Some(file) = self.file(relative) else { return Ok(()) };
        to.write_as(target, &file, Some(file.metadata()?.permissions()))
    }

    /// Removes a file or a link, if it is there.
    pub fn remove(&self, relative: &Path) -> io::Result<()> {
        let (above, name) = split(relative)?;
        match self.below(above).and_then(|folder| fs::remove_file(folder.entry(name))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn has(&self, relative: impl AsRef<Path>) -> bool {
        let Ok((above, name)) = split(relative.as_ref()) else { return false };
        self.below(above).is_ok_and(|folder| folder.entry(name).symlink_metadata().is_ok())
    }

    /// Lets the owner change this folder and every folder in it, as far as that can be done.
    pub fn make_all_writable(&self) {
        #[cfg(unix)]
        let _ = fs::set_permissions(self.entry("."), std::os::unix::fs::PermissionsExt::from_mode(0o700));
        self.names().iter().filter_map(|name| self.below(name.as_ref()).ok()).for_each(|it| it.make_all_writable());
    }

    pub fn names(&self) -> Vec<OsString> {
        entries(&self.entry(".")).filter_map(|entry| entry.file_name().map(Into::into)).collect()
    }

    /// The paths of all that is no folder, down to `depth` folders below this one.
    pub fn files(&self, depth: usize) -> Vec<PathBuf> {
        let within = |name: OsString| match (self.below(name.as_ref()), depth.checked_sub(1)) {
            (Ok(folder), Some(depth)) => folder.files(depth).iter().map(|file| Path::new(&name).join(file)).collect(),
            (Ok(_), None) => Vec::new(),
            (Err(_), _) => vec![name.into()],
        };
        self.names().into_iter().flat_map(within).collect()
    }
}

/// The folder above `path`, and its last name.
pub(super) fn split(path: &Path) -> io::Result<(&Path, &Path)> {
    let parts = path.parent().zip(path.file_name()).map(|(above, name)| (above, Path::new(name)));
    parts.ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

/// Waits for the lock `file`, and holds it until the result is dropped.
pub(crate) fn lock(file: &Path) -> io::Result<File> {
    let lock = File::create(file)?;
    lock.lock()?;
    Ok(lock)
}
