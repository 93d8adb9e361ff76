//! The copies of the files that threads have sent, in a backup. Each is in rows of one table, under its id and an offset.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use redb::{Database, ReadableDatabase, ReadableTable, TableError};

use super::{folder::sync_folder, private, table::Definition};
use crate::model::SentFileId;

/// Only a backup has this table.
pub(super) const TABLE: &str = "backup_sent_files";
/// With its key, a row then fills a page of 1 MiB.
const ROW_BYTES: u64 = (1 << 20) - 1024;

type Result<T> = std::result::Result<T, redb::Error>;

/// Adds every file of `folder`. One that is deleted meanwhile has gone with its message.
pub(super) fn add(backup: &Database, folder: &Path) -> Result<()> {
    let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let entries = match fs::read_dir(folder) {
        Err(error) if is_gone(&error) => return Ok(()),
        entries => entries?,
    };
    let transaction = backup.begin_write()?;
    let mut table = transaction.open_table(Definition::new(TABLE))?;
    for entry in entries {
        let entry = entry?;
        let Some(id) = id_in(entry.file_name().as_encoded_bytes()) else { continue };
        let file = match File::open(entry.path()) {
            Err(error) if is_gone(&error) => continue,
            file => file?,
        };
        for offset in (0..=file.metadata()?.len()).step_by(ROW_BYTES as usize) {
            let mut row = Vec::new();
            (&file).take(ROW_BYTES).read_to_end(&mut row)?;
            table.insert([id.as_str().as_bytes(), &[0], &offset.to_be_bytes()].concat().as_slice(), row.as_slice())?;
        }
    }
    drop(table);
    Ok(transaction.commit()?)
}

/// Writes the backup's files into `folder`.
pub(super) fn restore(backup: &impl ReadableDatabase, folder: &Path) -> Result<()> {
    let table = match backup.begin_read()?.open_table(Definition::new(TABLE)) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(()),
        table => table?,
    };
    folder.parent().into_iter().chain([folder]).try_for_each(private::folder)?;
    let mut rows = table.iter()?.peekable();
    while let Some(first) = rows.next() {
        let (key, row) = first?;
        let id = id_in(key.value()).ok_or_else(|| io::Error::other("a sent file has no valid id"))?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(row.value())?;
        let goes_on = |key: &[u8]| id_in(key).as_ref() == Some(&id);
        while let Some(next) = rows.next_if(|next| next.as_ref().is_ok_and(|(key, _)| goes_on(key.value()))) {
            file.write_all(next?.1.value())?;
        }
        #[cfg(unix)]
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o400))?;
        file.as_file().sync_all()?;
        file.persist(folder.join(id.as_str())).map_err(io::Error::from)?;
    }
    Ok(sync_folder(folder)?)
}

/// The id with which a key, or a file's name, begins.
fn id_in(key: &[u8]) -> Option<SentFileId> {
    str::from_utf8(key.split(|&byte| byte == 0).next()?).ok()?.parse().ok()
}
