//! Telling whether a file has been replaced or changed. No time is compared with a clock, or ordered.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

/// A file, whatever its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId(u64, u64);

impl FileId {
    #[cfg(unix)]
    pub fn new(found: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(found.dev(), found.ino())
    }

    #[cfg(not(unix))]
    pub fn new(_: &Metadata) -> Self {
        Self(0, 0)
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::new)
    }
}

/// One version of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    id: FileId,
    bytes: u64,
    modified: Option<SystemTime>,
    permissions: String,
}

impl Stamp {
    /// None if nothing is there.
    pub fn at(path: &Path) -> Option<Self> {
        let found = path.metadata().or_else(|_| path.symlink_metadata()).ok()?;
        Some(Self {
            id: FileId::new(&found),
            bytes: found.len(),
            modified: found.modified().ok(),
            permissions: format!("{:?}", found.permissions()),
        })
    }
}

/// The files and folders from which something was worked out, as they were then.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Sources(BTreeMap<PathBuf, Option<Stamp>>);

impl Sources {
    /// The first sight of a path counts, so call this before reading it where that is possible.
    pub fn add(&mut self, path: impl Into<PathBuf>) {
        self.0.entry(path.into()).or_insert_with_key(|path| Stamp::at(path));
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, stamp)| Stamp::at(path) == *stamp)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }
}
