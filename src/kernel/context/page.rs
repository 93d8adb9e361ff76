//! Paged lists for the user.

use std::{ops::Bound, str::FromStr};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::refusal::{Refusal, Result};
use crate::kernel::store::{Key, Read, Table};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// Give this as `cursor` for the next page. It is null on the last.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Paging {
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

impl Paging {
    pub fn new(limit: Option<usize>, cursor: Option<String>) -> Self {
        Self { limit, cursor }
    }

    /// The key of the last item of the page before.
    pub fn after<K: FromStr>(&self) -> Result<Option<K>> {
        let cursor = self.cursor.as_deref().filter(|cursor| !cursor.is_empty());
        let refuse = |_| Refusal::invalid("cursor is not a nextCursor of this list; leave it out to start again");
        cursor.map(|cursor| cursor.parse().map_err(refuse)).transpose()
    }

    /// One page of `items`, which are in the order of `key`.
    pub fn of_sorted<T>(&self, items: Vec<T>, key: impl Fn(&T) -> String) -> Result<Page<T>> {
        let after = self.after::<String>()?.unwrap_or_default();
        self.collect(items.into_iter().filter(|item| key(item) > after).map(Ok::<_, Refusal>), &key, Ok)
    }

    /// One page of a whole table, whose key is the cursor.
    pub fn of_table<K: Key + FromStr + ToString, V: DeserializeOwned, T>(
        &self,
        db: &dyn Read,
        table: &'static Table<K, V>,
        key: impl Fn(&V) -> K,
        render: impl FnMut(V) -> Result<T>,
    ) -> Result<Page<T>> {
        let after = self.after::<K>()?;
        let rows = db.range(table, after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.collect(rows, key, render)
    }

    /// One page of `rows`, which start after the cursor. Only the rows on the page are rendered.
    pub fn collect<R, T, E, K: ToString>(
        &self,
        rows: impl Iterator<Item = Result<R, E>>,
        key: impl Fn(&R) -> K,
        render: impl FnMut(R) -> Result<T>,
    ) -> Result<Page<T>>
    where
        Refusal: From<E>,
    {
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        let mut rows = rows.take(limit + 1).collect::<Result<Vec<R>, E>>()?;
        let next_cursor = (rows.len() > limit).then(|| key(&rows[limit - 1]).to_string());
        rows.truncate(limit);
        Ok(Page { items: rows.into_iter().map(render).collect::<Result<_>>()?, next_cursor })
    }
}

impl<T> From<Vec<T>> for Page<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, next_cursor: None }
    }
}
