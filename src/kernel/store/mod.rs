//! The data folder: one redb file with typed tables, the single writer, and the key files.

mod backup;
mod backup_files;
mod batch;
mod change;
mod error;
mod folder;
mod migrations;
mod open;
pub(crate) mod private;
mod queries;
mod snapshot;
mod table;
pub(crate) mod tables;
mod transaction;
mod writer;

pub(in crate::kernel) use backup::TAKEN;
pub(crate) use backup::{Backup, CopyError};
pub(crate) use change::{Change, Watch};
pub(crate) use error::{Error, OpenError};
pub(crate) use folder::{Folder, KeyFile, ServerInfo, sync_folder};
pub(crate) use open::Opened;
pub(crate) use snapshot::Snapshot;
pub(crate) use table::{Key, Table};
pub(crate) use transaction::{Read, Write};
pub(crate) use writer::{Opener, Store};

#[cfg(test)]
pub(crate) mod tests;
