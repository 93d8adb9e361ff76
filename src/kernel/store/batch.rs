//! One redb write transaction, which several requests share.

use std::cell::OnceCell;

use redb::{Database, ReadableTable, WriteTransaction};

use super::{
    Change, Error, Read, Write,
    table::{Bytes, Handle, RawRows, RawValue, SLOTS, Span},
    transaction::rows_in,
};

type RawTable<'t> = redb::Table<'t, Bytes, Bytes>;

pub(super) fn begin(database: &Database) -> Result<WriteTransaction, Error> {
    let mut transaction = database.begin_write().map_err(Error::database)?;
    // Agents choose much of what is stored, and the checksums of a one-phase commit are not cryptographic.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// One transaction on a database that has no writer thread.
pub(super) fn commit(database: &Database, work: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<(), Error> {
    let transaction = begin(database)?;
    work(&mut Batch::new(&transaction))?;
    transaction.commit().map_err(Error::database)
}

struct Undo {
    table: &'static Handle,
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

/// Each request's writes are logged, so that it can be taken back without the others.
pub(super) struct Batch<'t> {
    transaction: &'t WriteTransaction,
    tables: Vec<OnceCell<Box<RawTable<'t>>>>,
    undo: Vec<Undo>,
    announced: Vec<Change>,
    kept: Kept,
}

/// What the requests that were kept have done.
#[derive(Default)]
pub(super) struct Kept {
    pub changes: Vec<Change>,
    pub wrote: bool,
}

impl<'t> Batch<'t> {
    pub fn new(transaction: &'t WriteTransaction) -> Self {
        let tables = std::iter::repeat_with(OnceCell::new).take(SLOTS).collect();
        Self { transaction, tables, undo: Vec::new(), announced: Vec::new(), kept: Kept::default() }
    }

    /// Keeps what was done since the last `keep` or `take_back`.
    pub fn keep(&mut self) {
        self.kept.wrote |= !self.undo.is_empty();
        self.undo.clear();
        self.kept.changes.append(&mut self.announced);
    }

    /// If this fails, the whole batch must be given up.
    pub fn take_back(&mut self) -> Result<(), Error> {
        self.announced.clear();
        while let Some(Undo { table, key, value }) = self.undo.pop() {
            self.set(table, &key, value.as_deref())?;
        }
        Ok(())
    }

    pub fn finish(self) -> Kept {
        self.kept
    }

    fn table(&self, handle: &Handle) -> Result<&RawTable<'t>, Error> {
        let slot = &self.tables[handle.slot()];
        if let Some(table) = slot.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(handle.definition()).map_err(Error::database)?;
        Ok(slot.get_or_init(|| Box::new(table)))
    }

    /// Gives the value that the row had.
    fn set(&mut self, handle: &Handle, key: &[u8], value: Option<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.table(handle)?;
        let table = self.tables[handle.slot()].get_mut().ok_or(Error::Damaged(handle.name))?;
        let old = match value {
            Some(value) => table.insert(key, value),
            None => table.remove(key),
        };
        Ok(old.map_err(Error::database)?.map(|old| old.value().to_vec()))
    }
}

impl Read for Batch<'_> {
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<RawValue<'_>>, Error> {
        self.table(table)?.get(key).map_err(Error::database)
    }

    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<RawRows<'_>>, Error> {
        rows_in(self.table(table)?, span).map(Some)
    }
}

impl Write for Batch<'_> {
    fn raw_set(&mut self, table: &'static Handle, key: Vec<u8>, value: Option<&[u8]>) -> Result<bool, Error> {
        let old = self.set(table, &key, value)?;
        let existed = old.is_some();
        if old.as_deref() != value {
            self.undo.push(Undo { table, key, value: old });
        }
        Ok(existed)
    }

    fn announce(&mut self, change: Change) {
        if !self.announced.contains(&change) {
            self.announced.push(change);
        }
    }
}
