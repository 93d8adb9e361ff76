//! Authority that the user changes by editing the data folder. Such a change takes effect at a start, and is logged then.

use std::{fs, io};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Event;
use crate::{
    service::{Code, Refusal, Result, WriteTx},
    store::Table,
};

/// By the kind of entry: the digest of its file at the last start.
static FILES: Table<String, String> = Table::new("audit_files");

pub(crate) fn note_changes(tx: &mut WriteTx) -> Result<()> {
    let folder = &tx.service.folder;
    let limits = json!({ "limits": tx.service.config.limits });
    for (kind, path, detail) in
        [("admin.token_replaced", folder.admin_token(), Value::Null), ("config.changed", folder.config(), limits)]
    {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| Refusal::new(Code::Unavailable, format!("{}: {error}", path.display())))?,
        };
        let (digest, known) = (hex::encode(Sha256::digest(bytes.trim_ascii())), tx.db.get(&FILES, &kind.into())?);
        if known.as_ref() != Some(&digest) {
            tx.db.put(&FILES, &kind.into(), &digest)?;
            // The first start changes nothing.
            known.map_or(Ok(()), |_| Event::by_user(kind).detail(detail).record(tx))?;
        }
    }
    Ok(())
}
