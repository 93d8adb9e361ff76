//! One redb write transaction, which several requests share.

use std::{cell::OnceCell, collections::BTreeSet};

use redb::{Database, WriteTransaction};

use super::{
    Change, Error, Read, Snapshot, Write,
    journal::{JOURNAL, Journal, Merged, Raw},
    table::{Bytes, Definition, Handle, SLOTS, Span},
};

type RawTable<'t> = redb::Table<'t, Bytes, Bytes>;

pub(super) fn begin(database: &Database) -> Result<WriteTransaction, Error> {
    let mut transaction = database.begin_write().map_err(Error::database)?;
    // Agents choose much of what is stored, and the checksums of a one-phase commit are not cryptographic.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// One transaction on a database that has no writer thread. It leaves every row in its own table.
pub(super) fn commit(database: &Database, work: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<(), Error> {
    let (journal, transaction) = (Snapshot::load(database)?.journal, begin(database)?);
    let mut batch = Batch::new(&transaction, journal);
    batch.wrote = batch.journal.rows().next().is_some();
    batch.empty_journal()?;
    work(&mut batch)?;
    batch.keep();
    match batch.finish()? {
        Some(_) => transaction.commit().map_err(Error::database),
        None => transaction.abort().map_err(Error::database),
    }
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
    journal: Journal,
    /// The keys for this commit's entry in the journal. None once that is full, and rows go straight to their tables.
    entry: Option<BTreeSet<(&'static str, Vec<u8>)>>,
    undo: Vec<Undo>,
    announced: Vec<Change>,
    /// What the requests that were kept have announced, and whether any of them wrote.
    pub changes: Vec<Change>,
    wrote: bool,
}

impl<'t> Batch<'t> {
    /// `journal` must be that of the commit which `transaction` follows.
    pub fn new(transaction: &'t WriteTransaction, journal: Journal) -> Self {
        Self {
            transaction,
            tables: std::iter::repeat_with(OnceCell::new).take(SLOTS).collect(),
            journal,
            entry: Some(BTreeSet::new()),
            undo: Vec::new(),
            announced: Vec::new(),
            changes: Vec::new(),
            wrote: false,
        }
    }

    /// Keeps what was done since the last `keep` or `take_back`.
    pub fn keep(&mut self) {
        self.wrote |= !self.undo.is_empty();
        self.undo.clear();
        self.changes.append(&mut self.announced);
    }

    /// If this fails, the whole batch must be given up.
    pub fn take_back(&mut self) -> Result<(), Error> {
        self.announced.clear();
        while let Some(Undo { table, key, value }) = self.undo.pop() {
            self.set(table, &key, value.as_deref())?;
        }
        Ok(())
    }

    /// The journal as it is once the transaction has committed, or none if there is nothing to commit.
    pub fn finish(mut self) -> Result<Option<Journal>, Error> {
        if let (true, Some(keys)) = (self.wrote, &self.entry) {
            self.journal.append(self.transaction, keys.iter().map(|(table, key)| (*table, key.as_slice())))?;
        }
        Ok(self.wrote.then_some(self.journal))
    }

    /// Opening a table creates it, so every table that the journal names is in the file.
    fn table(&self, handle: &Handle) -> Result<&RawTable<'t>, Error> {
        let slot = &self.tables[handle.slot()];
        if let Some(table) = slot.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(handle.definition()).map_err(Error::database)?;
        Ok(slot.get_or_init(|| Box::new(table)))
    }

    /// Moves the journal's rows to their tables. If that fails half way, the journal still has them all.
    fn empty_journal(&mut self) -> Result<(), Error> {
        // redb lets a table be open only once.
        self.tables.fill_with(OnceCell::new);
        for rows in Vec::from_iter(self.journal.rows()).chunk_by(|a, b| a.0 == b.0) {
            let mut table = self.transaction.open_table(Definition::new(rows[0].0)).map_err(Error::database)?;
            rows.iter().try_for_each(|&(_, key, value)| store(&mut table, key, value).map(drop))?;
        }
        self.transaction.delete_table(JOURNAL).map_err(Error::database)?;
        (self.journal, self.entry) = (Journal::default(), None);
        Ok(())
    }

    /// Gives the value that the row had.
    fn set(&mut self, handle: &'static Handle, key: &[u8], value: Option<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        if self.entry.is_some() {
            let old = self.raw_get(handle, key)?.map(|old| old.to_vec());
            if old.as_deref() == value {
                return Ok(old);
            }
            if let Some(entry) = self.entry.as_mut().filter(|_| self.journal.has_room_for(handle.name, key, value)) {
                entry.insert((handle.name, key.to_vec()));
                self.journal.set(handle.name, key, value);
                return Ok(old);
            }
            self.empty_journal()?;
        }
        self.table(handle)?;
        store(self.tables[handle.slot()].get_mut().ok_or(Error::Damaged(handle.name))?, key, value)
    }
}

fn store(table: &mut RawTable, key: &[u8], value: Option<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
    let old = match value {
        Some(value) => table.insert(key, value),
        None => table.remove(key),
    };
    Ok(old.map_err(Error::database)?.map(|old| old.value().to_vec()))
}

impl Read for Batch<'_> {
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<Raw<'_>>, Error> {
        self.journal.get(table.name, self.table(table)?, key)
    }

    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<Merged<'_>>, Error> {
        self.journal.range(table.name, self.table(table)?, span).map(Some)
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
