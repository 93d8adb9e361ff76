//! Revokes that the database did not take. They hold from here until it does.
//!
//! Each is also noted in the name of an empty file in the data folder, so that it outlasts a crash. An empty file needs no
//! data block, so a full disk usually takes it.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    kernel::store::{Folder, OpenError, sync_folder},
    model::GrantId,
};

/// How the name of each such file starts. The rest is the revoke, as JSON in hex.
pub(crate) const FILE_PREFIX: &str = "unstored-revoke-";

/// Something that the user revokes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Revoke {
    Grant(GrantId),
    Link(String),
}

fn path(folder: &Folder, what: &Revoke, cancel_queued: bool) -> io::Result<PathBuf> {
    let encoded = hex::encode(serde_json::to_vec(&(what, cancel_queued))?);
    Ok(folder.path().join(format!("{FILE_PREFIX}{encoded}")))
}

fn decode(name: &str) -> Option<(Revoke, bool)> {
    serde_json::from_slice(&hex::decode(name.strip_prefix(FILE_PREFIX)?).ok()?).ok()
}

/// Those that an earlier server noted, each with whether it cancels what is queued.
pub(in crate::kernel) fn load(folder: &Folder) -> Result<HashMap<Revoke, bool>, OpenError> {
    let entries = fs::read_dir(folder.path()).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let mut revokes: HashMap<Revoke, bool> = HashMap::new();
    for entry in entries.map_err(OpenError::at(folder.path()))? {
        if let Some((what, cancel_queued)) = decode(&entry.file_name().to_string_lossy()) {
            *revokes.entry(what).or_default() |= cancel_queued;
        }
    }
    Ok(revokes)
}

pub(in crate::kernel) fn note(folder: &Folder, what: &Revoke, cancel_queued: bool) -> io::Result<()> {
    File::create(path(folder, what, cancel_queued)?)?;
    sync_folder(folder.path())
}

/// For one that the database has now. A file that stays does no harm, since a revoke can be repeated.
pub(in crate::kernel) fn forget(folder: &Folder, what: &Revoke) {
    for cancel_queued in [false, true] {
        let _ = path(folder, what, cancel_queued).and_then(fs::remove_file);
    }
}
