//! Opening what is in a folder, where there is no sandbox and an agent gains nothing by a link.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

pub(crate) struct Dir(PathBuf);

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        path.read_dir().map(|_| Self(path.into()))
    }

    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn below(&self, relative: &Path) -> io::Result<Self> {
        Self::open(&self.entry(relative))
    }

    pub(super) fn open_to_read(&self, relative: &Path) -> io::Result<File> {
        File::open(self.entry(relative))
    }
}
