//! Faults of the store, and the reasons why a data folder cannot be opened.

use std::{
    io,
    path::{Path, PathBuf},
};

/// A fault of the store. It says nothing about the request that met it.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the database failed: {0}")]
    Database(String),
    #[error("a row of the table {0} is missing or cannot be decoded")]
    Damaged(&'static str),
    #[error("the server is stopping")]
    Closed,
}

impl Error {
    pub(super) fn database(error: impl Into<redb::Error>) -> Self {
        Self::Database(error.into().to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("another hallpass server is already using {0}; stop it, or choose another folder with --data-dir")]
    InUse(PathBuf),
    #[error("{path} has format {found}, and this hallpass reads up to format {supported}; install a newer hallpass")]
    Newer { path: PathBuf, found: u32, supported: u32 },
    #[error(
        "cannot use the key {path}: {cause}. Put this environment's keys folder back; no new key is made, since every \
         grant depends on it"
    )]
    Key { path: PathBuf, cause: String },
    #[error(
        "{0} has keys but no hallpass.redb. Put the database back, or move the keys folder away to start a new \
         environment"
    )]
    NoDatabase(PathBuf),
    #[error(
        "cannot open {path}: {cause}. The file was not replaced; if it is damaged, move it away and run \
         `hallpass restore` with a backup"
    )]
    Database { path: PathBuf, cause: String },
    #[error("cannot use {path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

impl OpenError {
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }

    pub(super) fn database<E: ToString>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Database { path: path.into(), cause: cause.to_string() }
    }
}
