//! The file system of a sandbox. It starts empty, so whatever is not listed here does not exist inside.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Mount {
    /// The same path outside, read-only.
    Read,
    /// The same path outside.
    Write,
    /// This folder of the project's own.
    Private(PathBuf),
    /// This file or folder instead, read-only.
    Substitute(PathBuf),
    /// An empty folder or file.
    Hidden,
    Link(PathBuf),
}

impl Mount {
    /// Whether what lies under this mount is what lies at the same path outside.
    pub fn shows_host(&self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    /// The file or folder outside that is mounted at `path`.
    pub fn source<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        match self {
            Self::Read | Self::Write => Some(path),
            Self::Private(source) | Self::Substitute(source) => Some(source),
            Self::Hidden | Self::Link(_) => None,
        }
    }
}

/// Mounts by their path inside. The order puts each after those above it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mounts(BTreeMap<PathBuf, Mount>);

impl Mounts {
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        self.0.iter().map(|(path, mount)| (path.as_path(), mount))
    }

    pub fn set(&mut self, path: impl Into<PathBuf>, mount: Mount) {
        self.0.insert(path.into(), mount);
    }

    /// Mounts `mount` at `folder`, in place of all that was at or below it but for `kept`.
    pub fn cover(&mut self, folder: &Path, mount: Mount, kept: &[PathBuf]) {
        self.0.retain(|path, _| !path.starts_with(folder) || kept.contains(path));
        self.set(folder, mount);
    }

    /// The nearest mount at or above `path`.
    pub fn around<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors().find_map(|above| Some((above, self.0.get(above)?)))
    }

    /// If `path` lies directly in the mount of one of the project's own folders: that folder, and the way from it to
    /// the folder that holds `path`.
    pub fn in_private_folder<'a>(&self, path: &'a Path) -> Option<(&Path, &'a Path)> {
        let (inside, Mount::Private(folder) | Mount::Substitute(folder)) = self.around(path.parent()?)? else {
            return None;
        };
        Some((folder, path.parent()?.strip_prefix(inside).ok()?))
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.around(path).is_some_and(|(_, mount)| mount.shows_host())
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        matches!(self.around(path), Some((_, Mount::Write)))
    }

    /// Shows `path` read-only, unless it is visible already.
    pub fn add_read(&mut self, path: &Path) {
        if !self.shows(path) && !self.0.contains_key(path) {
            self.set(path, Mount::Read);
        }
    }

    pub fn add_link(&mut self, path: &Path, target: &Path) {
        if !self.0.contains_key(path) {
            self.set(path, Mount::Link(target.into()));
        }
    }

    /// Covers `path`, if it is visible only because a folder above it is.
    pub fn hide(&mut self, path: &Path) {
        if self.shows(path) && !self.0.contains_key(path) {
            self.set(path, Mount::Hidden);
        }
    }

    /// Drops the mounts that change nothing, and adds those that keep the rest in place.
    pub fn finish(self) -> Self {
        let mut kept = Self::default();
        for (path, mount) in self.0 {
            let above = kept.around(&path).map(|(above, mount)| (above.to_owned(), mount.clone()));
            match (&mount, above) {
                (_, Some((_, Mount::Link(_)))) | (Mount::Read, Some((_, Mount::Read))) => continue,
                (Mount::Link(_), Some((_, above))) if above.shows_host() => continue,
                (Mount::Write, _) => {}
                // Renaming a folder would carry the mount away and free its path. A mount point cannot be renamed.
                (_, Some((above, Mount::Write))) => {
                    let between = path.ancestors().skip(1).take_while(|folder| *folder != above);
                    between.for_each(|folder| kept.set(folder, Mount::Write));
                }
                _ => {}
            }
            kept.set(path, mount);
        }
        kept
    }
}
