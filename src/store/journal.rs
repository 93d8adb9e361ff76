//! The rows of recent small commits, which have not reached their tables yet.
//!
//! A send changes a row in a dozen tables, and redb copies the path from the root to each. That costs more the larger
//! the tables are. So a small commit appends its rows to one table of the same file, and a later commit moves the rows of
//! many to their own tables at once. Meanwhile every read looks here first.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, btree_map},
    ops::{Bound, Deref},
    sync::Arc,
};

use redb::{AccessGuard, ReadTransaction, ReadableTable, TableError, Value, WriteTransaction};

use super::{
    Error,
    table::{Bytes, Definition, Span},
};

/// A table's name, a key, and the value, or none for a row that was removed.
type EntryRow<'a> = (&'a str, &'a [u8], Option<&'a [u8]>);

/// One entry for each commit, by its number. An entry is a `Vec<EntryRow>`, as redb encodes that.
pub(super) const JOURNAL: Definition = Definition::new("journal");

/// About thirty sends. It bounds the memory, and how long the commit that empties the journal takes.
const MAX_BYTES: usize = 128 << 10;

type Rows = BTreeMap<Arc<[u8]>, Option<Arc<[u8]>>>;

/// What the entries in the file add up to. A clone shares each table's rows until they change.
#[derive(Clone, Default)]
pub(super) struct Journal {
    tables: BTreeMap<Arc<str>, Arc<Rows>>,
    entries: u64,
    bytes: usize,
}

impl Journal {
    pub fn load(transaction: &ReadTransaction) -> Result<Self, Error> {
        let mut journal = Self::default();
        let table = match transaction.open_table(JOURNAL) {
            Err(TableError::TableDoesNotExist(_)) => return Ok(journal),
            opened => opened.map_err(Error::database)?,
        };
        for entry in table.iter().map_err(Error::database)? {
            let (_, rows) = entry.map_err(Error::database)?;
            for (table, key, value) in <Vec<EntryRow>>::from_bytes(rows.value()) {
                journal.set(table, key, value);
            }
            journal.entries += 1;
        }
        Ok(journal)
    }

    /// Changes the row in memory. `append` stores it.
    pub fn set(&mut self, table: &str, key: &[u8], value: Option<&[u8]>) {
        self.bytes += size(table, key, value);
        Arc::make_mut(self.tables.entry(table.into()).or_default()).insert(key.into(), value.map(Arc::from));
    }

    pub fn has_room_for(&self, table: &str, key: &[u8], value: Option<&[u8]>) -> bool {
        self.bytes + size(table, key, value) <= MAX_BYTES
    }

    /// Stores, as one entry, the rows that have these tables and keys.
    pub fn append<'a>(
        &mut self,
        transaction: &WriteTransaction,
        keys: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<(), Error> {
        let rows = Vec::from_iter(keys.filter_map(|(table, key)| Some((table, key, self.find(table, key)?))));
        let mut table = transaction.open_table(JOURNAL).map_err(Error::database)?;
        let entry = <Vec<EntryRow>>::as_bytes(&rows);
        table.insert(&self.entries.to_be_bytes()[..], &entry[..]).map_err(Error::database)?;
        self.entries += 1;
        Ok(())
    }

    pub fn rows(&self) -> impl Iterator<Item = EntryRow<'_>> {
        let tables = self.tables.iter();
        tables.flat_map(|(table, rows)| rows.iter().map(|(key, value)| (&**table, &**key, value.as_deref())))
    }

    fn find(&self, table: &str, key: &[u8]) -> Option<Option<&[u8]>> {
        self.tables.get(table)?.get(key).map(Option::as_deref)
    }

    /// The current value of `key` in the table `name`, whose stored rows are `stored`.
    pub fn get<'a>(
        &'a self,
        name: &str,
        stored: &'a impl ReadableTable<Bytes, Bytes>,
        key: &[u8],
    ) -> Result<Option<Raw<'a>>, Error> {
        match self.find(name, key) {
            Some(value) => Ok(value.map(Raw::Journaled)),
            None => Ok(stored.get(key).map_err(Error::database)?.map(Raw::Stored)),
        }
    }

    /// As `get`, for the keys in `span`.
    pub fn range<'a>(
        &'a self,
        name: &str,
        stored: &'a impl ReadableTable<Bytes, Bytes>,
        span: &Span,
    ) -> Result<Merged<'a>, Error> {
        let span = (span.0.as_ref().map(Vec::as_slice), span.1.as_ref().map(Vec::as_slice));
        // `BTreeMap::range` panics at a span that ends before it starts.
        let is_empty = match span {
            (Bound::Included(start), Bound::Included(end)) => start > end,
            (Bound::Included(start) | Bound::Excluded(start), Bound::Included(end) | Bound::Excluded(end)) => {
                start >= end
            }
            _ => false,
        };
        let journaled = self.tables.get(name).filter(|_| !is_empty).map(|rows| rows.range::<[u8], _>(span));
        let stored = stored.range(span).map_err(Error::database)?;
        Ok(Merged { stored, peeked: [None, None], journaled: journaled.unwrap_or_default() })
    }
}

fn size(table: &str, key: &[u8], value: Option<&[u8]>) -> usize {
    table.len() + key.len() + value.map_or(0, <[u8]>::len)
}

/// The bytes of a key or a value.
pub(crate) enum Raw<'a> {
    Stored(AccessGuard<'a, Bytes>),
    Journaled(&'a [u8]),
}

impl Deref for Raw<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes.value(),
            Self::Journaled(bytes) => bytes,
        }
    }
}

type Row<'a> = (Raw<'a>, Raw<'a>);

/// A table's rows in key order, with the journal's in place of the stored ones.
pub(crate) struct Merged<'a> {
    stored: redb::Range<'a, Bytes, Bytes>,
    /// The row that was taken from each end of `stored`, and has not had its turn.
    peeked: [Option<Row<'a>>; 2],
    journaled: btree_map::Range<'a, Arc<[u8]>, Option<Arc<[u8]>>>,
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl End {
    fn take<I: DoubleEndedIterator>(self, rows: &mut I) -> Option<I::Item> {
        match self {
            Self::Front => rows.next(),
            Self::Back => rows.next_back(),
        }
    }

    /// `Less` if `a` is the nearer to this end.
    fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Front => a.cmp(b),
            Self::Back => b.cmp(a),
        }
    }
}

impl<'a> Merged<'a> {
    fn take_stored(&mut self, end: End) -> Result<Option<Row<'a>>, Error> {
        if let Some(row) = self.peeked[end as usize].take() {
            return Ok(Some(row));
        }
        let row = end.take(&mut self.stored).transpose().map_err(Error::database)?;
        let last = || self.peeked[1 - end as usize].take();
        Ok(row.map(|(key, value)| (Raw::Stored(key), Raw::Stored(value))).or_else(last))
    }

    fn take(&mut self, end: End) -> Result<Option<Row<'a>>, Error> {
        loop {
            let stored = self.take_stored(end)?;
            let Some((key, value)) = end.take(&mut self.journaled.clone()) else { return Ok(stored) };
            match stored.as_ref().map(|(stored, _)| end.compare(stored, key)) {
                Some(Ordering::Less) => return Ok(stored),
                Some(Ordering::Greater) => self.peeked[end as usize] = stored,
                Some(Ordering::Equal) | None => {}
            }
            end.take(&mut self.journaled);
            if let Some(value) = value {
                return Ok(Some((Raw::Journaled(key), Raw::Journaled(value))));
            }
        }
    }
}

impl<'a> Iterator for Merged<'a> {
    type Item = Result<Row<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.take(End::Front).transpose()
    }
}

impl DoubleEndedIterator for Merged<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.take(End::Back).transpose()
    }
}
