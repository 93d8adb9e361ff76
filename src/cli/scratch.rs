//! The private folder in which a backup is written, beside its destination.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use tempfile::TempDir;

use super::output;
use crate::kernel::store::private;

const PREFIX: &str = ".hallpass-backup-";
/// Locked for as long as the folder's process lives.
const LOCK: &str = "lock";

/// It is removed when it is dropped. One whose process was killed is removed by the next that is made beside it.
pub(super) struct Scratch {
    // First, so that it is closed before the folder is removed, as Windows demands.
    _lock: File,
    folder: TempDir,
}

impl Scratch {
    pub fn create(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        private::folder(folder.path())?;
        let lock = File::create(folder.path().join(LOCK))?;
        lock.lock()?;
        Ok(Self { _lock: lock, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_scratch =
            entry.file_name().to_string_lossy().starts_with(PREFIX) && entry.file_type().is_ok_and(|it| it.is_dir());
        let path = entry.path();
        if is_scratch && File::open(path.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            match fs::remove_dir_all(&path) {
                Ok(()) => output::warn(&format!("removed {}, which an unfinished backup left", path.display())),
                Err(error) => output::warn(&format!("cannot remove the unfinished backup {}: {error}", path.display())),
            }
        }
    }
}
