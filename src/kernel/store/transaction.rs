//! Reading and writing typed tables, over a snapshot or the writer's open transaction.

use std::{
    marker::PhantomData,
    ops::{Bound, Deref},
};

use redb::ReadableTable;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Change, Error, Key, Table,
    table::{Bytes, Handle, Prefix, RawRows, RawValue, Span},
};

/// What a snapshot and an open write have in common. Use the typed methods of `dyn Read`.
pub(crate) trait Read {
    fn raw_get(&self, table: &Handle, key: &[u8]) -> Result<Option<RawValue<'_>>, Error>;
    fn raw_range(&self, table: &Handle, span: &Span) -> Result<Option<RawRows<'_>>, Error>;
}

pub(super) fn rows_in<'a>(table: &'a impl ReadableTable<Bytes, Bytes>, span: &Span) -> Result<RawRows<'a>, Error> {
    let from = span.0.as_ref().map(Vec::as_slice);
    let to = span.1.as_ref().map(Vec::as_slice);
    table.range((from, to)).map_err(Error::database)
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
        let row = self.raw_get(&table.handle, &key.to_bytes())?;
        row.map(|row| decode(&table.handle, row.value())).transpose()
    }

    /// A row that another row points to.
    pub fn need<K: Key, V: DeserializeOwned>(&self, table: &Table<K, V>, key: &K) -> Result<V, Error> {
        self.get(table, key)?.ok_or(Error::Damaged(table.handle.name))
    }

    pub fn has<K: Key, V>(&self, table: &Table<K, V>, key: &K) -> Result<bool, Error> {
        Ok(self.raw_get(&table.handle, &key.to_bytes())?.is_some())
    }

    /// The rows whose key begins with `prefix`, in key order.
    pub fn scan<K, V>(&self, table: &'static Table<K, V>, prefix: &impl Prefix<K>) -> Rows<'_, V> {
        self.rows(table, &under(prefix.to_bytes()))
    }

    /// As `scan`, from the key `from` on.
    pub fn scan_from<K: Key, V>(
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
    pub fn range<K: Key, V>(&self, table: &'static Table<K, V>, from: Bound<&K>, to: Bound<&K>) -> Rows<'_, V> {
        self.rows(table, &(from.map(Key::to_bytes), to.map(Key::to_bytes)))
    }

    pub fn all<K, V>(&self, table: &'static Table<K, V>) -> Rows<'_, V> {
        self.rows(table, &(Bound::Unbounded, Bound::Unbounded))
    }

    fn rows<K, V>(&self, table: &'static Table<K, V>, span: &Span) -> Rows<'_, V> {
        let (raw, failure) = match self.raw_range(&table.handle, span) {
            Ok(raw) => (raw, None),
            Err(error) => (None, Some(error)),
        };
        Rows { raw, failure, table: &table.handle, values: PhantomData }
    }
}

/// Values in key order. A failure to start is given as the first item.
pub(crate) struct Rows<'a, V> {
    raw: Option<RawRows<'a>>,
    failure: Option<Error>,
    table: &'static Handle,
    values: PhantomData<fn() -> V>,
}

impl<'a, V: DeserializeOwned> Rows<'a, V> {
    fn step(
        &mut self,
        advance: impl FnOnce(&mut RawRows<'a>) -> Option<<RawRows<'a> as Iterator>::Item>,
    ) -> Option<Result<V, Error>> {
        if let Some(error) = self.failure.take() {
            return Some(Err(error));
        }
        let row = advance(self.raw.as_mut()?)?;
        Some(row.map_err(Error::database).and_then(|(_, value)| decode(self.table, value.value())))
    }

    pub fn first(mut self) -> Result<Option<V>, Error> {
        self.next().transpose()
    }

    pub fn into_vec(self) -> Result<Vec<V>, Error> {
        self.collect()
    }
}

impl<V: DeserializeOwned> Iterator for Rows<'_, V> {
    type Item = Result<V, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(Iterator::next)
    }
}

impl<V: DeserializeOwned> DoubleEndedIterator for Rows<'_, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(DoubleEndedIterator::next_back)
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
