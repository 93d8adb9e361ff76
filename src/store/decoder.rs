//! Turns a row's JSON into its record, and can keep the result.
//!
//! Every read gets the row's bytes from its own transaction, and a kept record is used only if it came from those same
//! bytes. So nothing here can be out of date.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

use quick_cache::sync::Cache;
use serde::de::DeserializeOwned;

use super::Error;

/// A longer row is not kept.
const MAX_BYTES: usize = 2048;

struct Kept {
    bytes: Box<[u8]>,
    record: Box<dyn Any + Send + Sync>,
}

pub(super) struct Decoder<V> {
    table: &'static str,
    /// Takes a row's key and value.
    decode: fn(&Self, &[u8], &[u8]) -> Option<V>,
    capacity: usize,
    kept: OnceLock<Cache<Box<[u8]>, Arc<Kept>>>,
}

impl<V> Decoder<V> {
    pub fn decode(&self, key: &[u8], value: &[u8]) -> Result<V, Error> {
        (self.decode)(self, key, value).ok_or(Error::Damaged(self.table))
    }
}

impl<V: DeserializeOwned> Decoder<V> {
    pub const fn new(table: &'static str) -> Self {
        Self { table, decode: |_, _, bytes| serde_json::from_slice(bytes).ok(), capacity: 0, kept: OnceLock::new() }
    }
}

impl<V: DeserializeOwned + Clone + Send + Sync + 'static> Decoder<V> {
    pub const fn keeping(table: &'static str, capacity: usize) -> Self {
        Self { table, decode: Self::decode_and_keep, capacity, kept: OnceLock::new() }
    }

    fn decode_and_keep(&self, key: &[u8], bytes: &[u8]) -> Option<V> {
        let kept = self.kept.get_or_init(|| Cache::new(self.capacity));
        if let Some(row) = kept.get(key).filter(|row| *row.bytes == *bytes) {
            return row.record.downcast_ref().cloned();
        }
        let record: V = serde_json::from_slice(bytes).ok()?;
        if bytes.len() <= MAX_BYTES {
            kept.insert(key.into(), Arc::new(Kept { bytes: bytes.into(), record: Box::new(record.clone()) }));
        }
        Some(record)
    }
}
