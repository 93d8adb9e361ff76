//! Authority that the user changes by editing the data folder. Such a change takes effect at a start, and is logged then.

use std::{fs, io, path::Path};

use sha2::{Digest, Sha256};

use super::entry::Event;
use crate::kernel::{
    Result, WriteTx,
    store::{OpenError, Table},
};

/// By the kind of entry: the digest of its file at the last start.
static FILES: Table<String, String> = Table::new("audit_files");

/// The digest of a file without the white space around it. A missing file counts as empty.
pub(crate) fn digest_of(path: &Path) -> Result<String, OpenError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(OpenError::at(path))?,
    };
    Ok(hex::encode(Sha256::digest(bytes.trim_ascii())))
}

/// Records `event` if its file has another digest than at the last start, and says whether it has.
pub(in crate::kernel) fn record_if_changed(tx: &mut WriteTx, event: Event, digest: &String) -> Result<bool> {
    let changed = tx.db.get(&FILES, &event.kind)?.is_some_and(|known| known != *digest);
    tx.db.put(&FILES, &event.kind, digest)?;
    if changed {
        event.record(tx)?;
    }
    Ok(changed)
}
