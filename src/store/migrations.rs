//! Brings a database of an earlier format up to today's, in one transaction.
//!
//! | format | what changed |
//! |---|---|
//! | 2 | New tables, and new fields with defaults. The rows of small commits waited in a journal. |
//! | 3 | No journal. |
//!
//! A step declares the tables that it reads with the types that they had then, under their stored names.

use std::path::Path;

use redb::{Database, ReadTransaction, ReadableTable, TableError, Value, WriteTransaction};

use super::{
    Error, OpenError, Read, Write,
    batch::{self, Batch},
    table::Definition,
    tables::FORMAT,
};

/// Raise this, and add a step, when an older program would misread the file or miss a restriction in it.
pub(super) const CURRENT: u32 = 3;

type Step = fn(&mut dyn Write) -> Result<(), Error>;

/// Each step, in order, with the format that it leads to. It runs on a database whose format is below that.
const STEPS: &[(u32, Step)] = &[];

/// The database's format, unless it is too new for this program.
pub(super) fn format(path: &Path, db: &dyn Read) -> Result<u32, OpenError> {
    match db.need(&FORMAT, &()).map_err(OpenError::database(path))? {
        found @ ..=CURRENT => Ok(found),
        found => Err(OpenError::Newer { path: path.into(), found, supported: CURRENT }),
    }
}

/// Migrates the database at `path`, and commits only if `accept` takes the outcome. A refused folder keeps its format.
pub(super) fn upgrade<T>(
    path: &Path,
    database: &Database,
    accept: impl FnOnce(&dyn Read) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    let transaction = batch::begin(database).map_err(OpenError::database(path))?;
    let found = format(path, &Batch::new(&transaction))?;
    if found < CURRENT {
        migrate(&transaction, found).map_err(OpenError::database(path))?;
    }
    let accepted = accept(&Batch::new(&transaction))?;
    if found < CURRENT {
        transaction.commit().map_err(OpenError::database(path))?;
    }
    Ok(accepted)
}

fn migrate(transaction: &WriteTransaction, found: u32) -> Result<(), Error> {
    replay_journal(transaction).map_err(Error::database)?;
    let tx: &mut dyn Write = &mut Batch::new(transaction);
    for (format, step) in STEPS {
        if found < *format {
            step(tx)?;
        }
    }
    tx.put(&FORMAT, &(), &CURRENT)
}

/// Format 2 left rows here when its server crashed. It has one entry for each commit, in order.
pub(super) const JOURNAL: Definition = Definition::new("journal");

/// Each row's table, key and value, as redb encodes them. A row without a value was removed.
pub(super) type JournalEntry<'a> = Vec<(&'a str, &'a [u8], Option<&'a [u8]>)>;

/// Whether some tables lack their newest rows until the database is migrated.
pub(super) fn has_journal(transaction: &ReadTransaction) -> Result<bool, Error> {
    match transaction.open_table(JOURNAL) {
        Ok(_) => Ok(true),
        Err(TableError::TableDoesNotExist(_)) => Ok(false),
        Err(error) => Err(Error::database(error)),
    }
}

/// Moves the journal's rows to their own tables, and deletes it.
fn replay_journal(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    let journal = transaction.open_table(JOURNAL)?;
    for entry in journal.iter()? {
        let (_, rows) = entry?;
        for (name, key, value) in JournalEntry::from_bytes(rows.value()) {
            let mut table = transaction.open_table(Definition::new(name))?;
            match value {
                Some(value) => table.insert(key, value)?,
                None => table.remove(key)?,
            };
        }
    }
    transaction.delete_table(journal)?;
    Ok(())
}
