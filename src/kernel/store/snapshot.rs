//! The store as of one commit.

use std::sync::OnceLock;

use redb::{ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, TableError, TableHandle};

use super::{
    Error, Read,
    table::{Bytes, Definition, Handle, RawRows, RawValue, SLOTS, Span},
    transaction::rows_in,
};

type RawTable = ReadOnlyTable<Bytes, Bytes>;

/// All readers share the newest, so each table is opened once a commit.
pub(crate) struct Snapshot {
    tables: [OnceLock<Option<Box<RawTable>>>; SLOTS],
    pub(super) transaction: ReadTransaction,
}

impl Snapshot {
    pub(super) fn load(database: &impl ReadableDatabase) -> Result<Self, Error> {
        let transaction = database.begin_read().map_err(Error::database)?;
        Ok(Self { tables: [const { OnceLock::new() }; SLOTS], transaction })
    }

    pub fn db(&self) -> &dyn Read {
        self
    }

    /// Gives `visit` the name and the rows of every table in the file.
    pub(super) fn each_table(&self, mut visit: impl FnMut(&str, RawRows) -> Result<(), Error>) -> Result<(), Error> {
        for table in self.transaction.list_tables().map_err(Error::database)? {
            let stored = self.transaction.open_table(Definition::new(table.name())).map_err(Error::database)?;
            visit(table.name(), stored.iter().map_err(Error::database)?)?;
        }
        Ok(())
    }

    /// None if nothing was ever written to it.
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
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<RawValue<'_>>, Error> {
        self.table(table)?.map_or(Ok(None), |stored| stored.get(key).map_err(Error::database))
    }

    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<RawRows<'_>>, Error> {
        self.table(table)?.map(|stored| rows_in(stored, span)).transpose()
    }
}
