//! The store as of one commit.

use std::{ops::Bound, sync::OnceLock};

use redb::{ReadOnlyTable, ReadTransaction, ReadableDatabase, TableError, TableHandle};

use super::{
    Error, Read,
    journal::{JOURNAL, Journal, Merged, Raw},
    table::{Bytes, Definition, Handle, SLOTS, Span},
};

type RawTable = ReadOnlyTable<Bytes, Bytes>;

/// All readers share the newest, so each table is opened once a commit.
pub(crate) struct Snapshot {
    tables: [OnceLock<Option<Box<RawTable>>>; SLOTS],
    transaction: ReadTransaction,
    pub(super) journal: Journal,
}

impl Snapshot {
    pub(super) fn load(database: &impl ReadableDatabase) -> Result<Self, Error> {
        let transaction = database.begin_read().map_err(Error::database)?;
        Journal::load(&transaction).map(|journal| Self::new(transaction, journal))
    }

    /// `journal` must be that of the commit which `transaction` reads.
    pub(super) fn new(transaction: ReadTransaction, journal: Journal) -> Self {
        Self { tables: [const { OnceLock::new() }; SLOTS], transaction, journal }
    }

    pub fn db(&self) -> &dyn Read {
        self
    }

    /// Gives `visit` the name and the rows of every table in the file.
    pub(super) fn each_table(&self, mut visit: impl FnMut(&str, Merged) -> Result<(), Error>) -> Result<(), Error> {
        for table in self.transaction.list_tables().map_err(Error::database)? {
            let name = table.name();
            if name != JOURNAL.name() {
                let stored = self.transaction.open_table(Definition::new(name)).map_err(Error::database)?;
                visit(name, self.journal.range(name, &stored, &(Bound::Unbounded, Bound::Unbounded))?)?;
            }
        }
        Ok(())
    }

    /// None if nothing was ever written to it, not even in the journal.
    fn table(&self, handle: &Handle) -> Result<Option<&RawTable>, Error> {
        let slot = &self.tables[handle.slot()];
        if let Some(table) = slot.get() {
            return Ok(table.as_deref());
        }
        let table = match self.transaction.open_table(handle.definition()) {
            Ok(table) => Some(Box::new(table)),
            Err(TableError::TableDoesNotExist(_)) => None,
            Err(error) => return Err(Error::database(error)),
        };
        Ok(slot.get_or_init(|| table).as_deref())
    }
}

impl Read for Snapshot {
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<Raw<'_>>, Error> {
        self.table(table)?.map_or(Ok(None), |stored| self.journal.get(table.name, stored, key))
    }

    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<Merged<'_>>, Error> {
        self.table(table)?.map(|stored| self.journal.range(table.name, stored, span)).transpose()
    }
}
