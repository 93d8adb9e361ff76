//! Reading and writing typed tables, over a snapshot or the writer's open transaction.

use std::{
    cell::OnceCell,
    ops::{Bound, Deref},
    sync::OnceLock,
};

use redb::{AccessGuard, Database, ReadOnlyTable, ReadTransaction, ReadableTable, TableError, WriteTransaction};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Change, Error, Key, Table,
    table::{Handle, Prefix, SLOTS},
};

type Bytes = &'static [u8];
type Span = (Bound<Vec<u8>>, Bound<Vec<u8>>);
type RawTable = ReadOnlyTable<Bytes, Bytes>;
type RawRows<'a> = redb::Range<'a, Bytes, Bytes>;

/// What a snapshot and an open write have in common. Use the typed methods of `dyn Read`.
pub(crate) trait Read {
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<AccessGuard<'_, Bytes>>, Error>;
    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<RawRows<'_>>, Error>;
}

fn decode<V: DeserializeOwned>(table: &Handle, bytes: &[u8]) -> Result<V, Error> {
    serde_json::from_slice(bytes).map_err(|_| Error::Damaged(table.name))
}

/// Every key that begins with `prefix`.
fn under(prefix: Vec<u8>) -> Span {
    let end = prefix.iter().rposition(|&byte| byte != u8::MAX).map(|at| [&prefix[..at], &[prefix[at] + 1]].concat());
    (Bound::Included(prefix), end.map_or(Bound::Unbounded, Bound::Excluded))
}

impl dyn Read + '_ {
    pub fn get<K: Key, V: DeserializeOwned>(&self, table: &Table<K, V>, key: &K) -> Result<Option<V>, Error> {
        self.raw_get(&table.handle, &key.to_bytes())?.map(|row| decode(&table.handle, row.value())).transpose()
    }

    /// A row that another row points to.
    pub fn need<K: Key, V: DeserializeOwned>(&self, table: &Table<K, V>, key: &K) -> Result<V, Error> {
        self.get(table, key)?.ok_or(Error::Damaged(table.handle.name))
    }

    pub fn has<K: Key, V>(&self, table: &Table<K, V>, key: &K) -> Result<bool, Error> {
        Ok(self.raw_get(&table.handle, &key.to_bytes())?.is_some())
    }

    /// The rows whose key begins with `prefix`, in key order.
    pub fn scan<K, V: DeserializeOwned>(&self, table: &'static Table<K, V>, prefix: &impl Prefix<K>) -> Rows<'_, V> {
        self.rows(table, &under(prefix.to_bytes()))
    }

    /// As `scan`, from the key `from` on.
    pub fn scan_from<K: Key, V: DeserializeOwned>(
        &self,
        table: &'static Table<K, V>,
        prefix: &impl Prefix<K>,
        from: Bound<&K>,
    ) -> Rows<'_, V> {
        let (first, end) = under(prefix.to_bytes());
        let from = if matches!(from, Bound::Unbounded) { first } else { from.map(Key::to_bytes) };
        self.rows(table, &(from, end))
    }

    /// The rows between two keys.
    pub fn range<K: Key, V: DeserializeOwned>(
        &self,
        table: &'static Table<K, V>,
        from: Bound<&K>,
        to: Bound<&K>,
    ) -> Rows<'_, V> {
        self.rows(table, &(from.map(Key::to_bytes), to.map(Key::to_bytes)))
    }

    pub fn all<K, V: DeserializeOwned>(&self, table: &'static Table<K, V>) -> Rows<'_, V> {
        self.rows(table, &(Bound::Unbounded, Bound::Unbounded))
    }

    fn rows<K, V: DeserializeOwned>(&self, table: &'static Table<K, V>, span: &Span) -> Rows<'_, V> {
        let (raw, failure) = match self.raw_range(&table.handle, span) {
            Ok(raw) => (raw, None),
            Err(error) => (None, Some(error)),
        };
        Rows { raw, failure, table: &table.handle, decode }
    }
}

/// Values in key order. A failure to start is given as the first item.
pub(crate) struct Rows<'a, V> {
    raw: Option<RawRows<'a>>,
    failure: Option<Error>,
    table: &'static Handle,
    decode: fn(&Handle, &[u8]) -> Result<V, Error>,
}

impl<'a, V> Rows<'a, V> {
    fn step(
        &mut self,
        advance: impl FnOnce(&mut RawRows<'a>) -> Option<<RawRows<'a> as Iterator>::Item>,
    ) -> Option<Result<V, Error>> {
        if let Some(error) = self.failure.take() {
            return Some(Err(error));
        }
        let row = advance(self.raw.as_mut()?)?;
        Some(row.map_err(Error::database).and_then(|(_, value)| (self.decode)(self.table, value.value())))
    }

    pub fn first(mut self) -> Result<Option<V>, Error> {
        self.next().transpose()
    }

    pub fn into_vec(self) -> Result<Vec<V>, Error> {
        self.collect()
    }
}

impl<V> Iterator for Rows<'_, V> {
    type Item = Result<V, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(Iterator::next)
    }
}

impl<V> DoubleEndedIterator for Rows<'_, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(DoubleEndedIterator::next_back)
    }
}

fn range<'a>(table: &'a impl ReadableTable<Bytes, Bytes>, span: &Span) -> Result<RawRows<'a>, Error> {
    table.range((span.0.as_ref().map(Vec::as_slice), span.1.as_ref().map(Vec::as_slice))).map_err(Error::database)
}

/// The store as of one commit. All readers share the newest, so each table is opened once a commit.
pub(crate) struct Snapshot {
    tables: [OnceLock<Option<Box<RawTable>>>; SLOTS],
    pub(super) transaction: ReadTransaction,
}

impl Snapshot {
    pub(super) fn new(transaction: ReadTransaction) -> Self {
        Self { tables: [const { OnceLock::new() }; SLOTS], transaction }
    }

    pub fn db(&self) -> &dyn Read {
        self
    }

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
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<AccessGuard<'_, Bytes>>, Error> {
        self.table(table)?.map_or(Ok(None), |table| table.get(key).map_err(Error::database))
    }

    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<RawRows<'_>>, Error> {
        self.table(table)?.map(|table| range(table, span)).transpose()
    }
}

/// The writer's open transaction, as one request sees it. Use the typed methods of `dyn Write`.
pub(crate) trait Write: Read {
    /// Sets or removes a row, and says whether there was one.
    fn raw_set(&mut self, table: &'static Handle, key: Vec<u8>, value: Option<&[u8]>) -> Result<bool, Error>;

    /// Tells those who watch, once this request is durable.
    fn announce(&mut self, change: Change);
}

impl<'a> Deref for dyn Write + 'a {
    type Target = dyn Read + 'a;

    fn deref(&self) -> &Self::Target {
        self
    }
}

impl dyn Write + '_ {
    pub fn put<K: Key, V: Serialize>(&mut self, table: &'static Table<K, V>, key: &K, value: &V) -> Result<(), Error> {
        let value = serde_json::to_vec(value).map_err(|_| Error::Damaged(table.handle.name))?;
        self.raw_set(&table.handle, key.to_bytes(), Some(&value)).map(drop)
    }

    /// Says whether there was such a row.
    pub fn remove<K: Key, V>(&mut self, table: &'static Table<K, V>, key: &K) -> Result<bool, Error> {
        self.raw_set(&table.handle, key.to_bytes(), None)
    }

    /// Removes up to `most` rows whose key begins with `prefix`, and says how many.
    pub fn purge<K, V>(
        &mut self,
        table: &'static Table<K, V>,
        prefix: &impl Prefix<K>,
        most: usize,
    ) -> Result<usize, Error> {
        let rows = self.raw_range(&table.handle, &under(prefix.to_bytes()))?.into_iter().flatten().take(most);
        let keys = rows.map(|row| row.map(|(key, _)| key.value().to_vec()));
        let keys: Vec<_> = keys.collect::<Result<_, _>>().map_err(Error::database)?;
        keys.into_iter().try_fold(0, |count, key| self.raw_set(&table.handle, key, None).map(|_| count + 1))
    }
}

/// One transaction on a database that has no writer thread.
pub(super) fn commit(database: &Database, work: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<(), Error> {
    let transaction = database.begin_write().map_err(Error::database)?;
    let mut batch = Batch::new(&transaction);
    work(&mut batch)?;
    batch.keep();
    let wrote = batch.wrote;
    drop(batch);
    if wrote { transaction.commit().map_err(Error::database) } else { transaction.abort().map_err(Error::database) }
}

struct Undo {
    table: &'static Handle,
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

/// One redb transaction that several requests share. Each request's writes are logged, so that it can be taken back
/// without the others.
pub(super) struct Batch<'t> {
    transaction: &'t WriteTransaction,
    tables: Vec<OnceCell<Box<redb::Table<'t, Bytes, Bytes>>>>,
    undo: Vec<Undo>,
    announced: Vec<Change>,
    /// What the requests that were kept have announced, and whether any of them wrote.
    pub changes: Vec<Change>,
    pub wrote: bool,
}

impl<'t> Batch<'t> {
    pub fn new(transaction: &'t WriteTransaction) -> Self {
        let tables = std::iter::repeat_with(OnceCell::new).take(SLOTS).collect();
        Self { transaction, tables, undo: Vec::new(), announced: Vec::new(), changes: Vec::new(), wrote: false }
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

    fn table(&self, handle: &Handle) -> Result<&redb::Table<'t, Bytes, Bytes>, Error> {
        let slot = &self.tables[handle.slot()];
        if let Some(table) = slot.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(handle.definition()).map_err(Error::database)?;
        Ok(slot.get_or_init(|| Box::new(table)))
    }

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
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<AccessGuard<'_, Bytes>>, Error> {
        self.table(table)?.get(key).map_err(Error::database)
    }

    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<RawRows<'_>>, Error> {
        range(self.table(table)?, span).map(Some)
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
