//! Finding entries. Each full block of them has one row that says what it may hold, and a search reads only the blocks
//! that may fit. An index row for each entry and term would cost every send several random writes.

use std::{
    collections::{BTreeSet, HashSet},
    iter,
    ops::{Bound, RangeInclusive},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entry::{AUDIT, Entry, decode, head};
use crate::{
    kernel::{
        ReadTx, Refusal, Result, Service, WriteTx,
        context::page::{Page, Paging},
        store::Table,
    },
    model::{Address, GrantId, Timestamp},
};

/// Part of the stored format.
pub(super) const BLOCK: u64 = 256;

/// By the block's last entry.
pub(super) static BLOCKS: Table<u64, Block> = Table::new("audit_blocks");

#[derive(Serialize, Deserialize)]
pub(super) struct Block {
    pub last: u64,
    /// A clock can be set back, so these need not be the times of the first and last entries.
    earliest: Timestamp,
    pub latest: Timestamp,
    /// The fingerprints of its entries' terms, in order.
    terms: Vec<u32>,
}

impl Block {
    pub fn entries(&self) -> RangeInclusive<u64> {
        self.last - BLOCK + 1..=self.last
    }
}

/// A field's tag, and a value.
type Term<'a> = (&'static str, &'a str);

const GRANT: &str = "grant";
const THREAD: &str = "thread";
const CORRELATION: &str = "correlation";
const KIND: &str = "kind";

fn fingerprint((field, value): Term) -> u32 {
    let digest = Sha256::new().chain_update(field).chain_update([0]).chain_update(value).finalize();
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

fn present<'a, const N: usize>(terms: [(&'static str, Option<&'a str>); N]) -> impl Iterator<Item = Term<'a>> {
    terms.into_iter().filter_map(|(field, value)| Some((field, value?)))
}

fn terms(Entry { event, .. }: &Entry) -> impl Iterator<Item = Term<'_>> {
    present([
        (GRANT, event.grant_id.as_ref().map(GrantId::as_str)),
        (THREAD, event.thread.as_deref()),
        (THREAD, event.actor.strip_prefix("thread:")),
        (CORRELATION, event.correlation_id.as_deref()),
        (KIND, Some(&event.kind)),
        (KIND, event.kind.split('.').next()),
    ])
}

fn entries(tx: ReadTx<'_>, range: RangeInclusive<u64>) -> impl DoubleEndedIterator<Item = Result<Entry>> {
    tx.db.range(&AUDIT, Bound::Included(range.start()), Bound::Included(range.end())).map(decode)
}

/// Writes the row of the block that the entry `last` fills, if it fills one.
pub(super) fn summarize(tx: &mut WriteTx, last: u64) -> Result<()> {
    if !last.is_multiple_of(BLOCK) {
        return Ok(());
    }
    let mut block = Block { last, earliest: tx.now, latest: tx.now, terms: Vec::new() };
    let entries = entries(tx.read(), block.entries()).collect::<Result<Vec<_>>>()?;
    for entry in &entries {
        (block.earliest, block.latest) = (block.earliest.min(entry.at), block.latest.max(entry.at));
    }
    let distinct: HashSet<_> = entries.iter().flat_map(terms).collect();
    block.terms.extend(distinct.into_iter().map(fingerprint).collect::<BTreeSet<_>>());
    Ok(tx.db.put(&BLOCKS, &last, &block)?)
}

/// An entry fits if it fits all that is given.
#[derive(Clone, Debug, Default)]
pub(crate) struct AuditFilter {
    pub grant: Option<GrantId>,
    /// What it did, and what was done to it.
    pub thread: Option<Address>,
    pub correlation_id: Option<String>,
    /// Such as `grant.revoked`, or `grant` for all of that family.
    pub kind: Option<String>,
    /// From this moment on, and before that one.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Gives `take` the entries that fit and come before the entry `before`, newest first.
pub(crate) fn find<T>(
    tx: ReadTx,
    filter: &AuditFilter,
    before: Option<u64>,
    take: impl FnOnce(&mut dyn Iterator<Item = Result<Entry>>) -> Result<T>,
) -> Result<T> {
    let thread = filter.thread.as_ref().map(ToString::to_string);
    let wanted = Vec::from_iter(present([
        (GRANT, filter.grant.as_ref().map(GrantId::as_str)),
        (THREAD, thread.as_deref()),
        (CORRELATION, filter.correlation_id.as_deref()),
        (KIND, filter.kind.as_deref()),
    ]));
    let prints: Vec<_> = wanted.iter().copied().map(fingerprint).collect();
    let meets = |earliest, latest| {
        filter.since.is_none_or(|since| since <= latest) && filter.until.is_none_or(|until| earliest < until)
    };
    let may_fit = |block: &Block| {
        meets(block.earliest, block.latest) && prints.iter().all(|print| block.terms.binary_search(print).is_ok())
    };
    let fits =
        |entry: &Entry| meets(entry.at, entry.at) && wanted.iter().all(|term| terms(entry).any(|it| it == *term));

    let newest = head(tx.db)?.seq.min(before.map_or(u64::MAX, |before| before.saturating_sub(1)));
    // The block that `newest` is in may not be full yet, so it is read whatever it holds.
    let open = newest.saturating_sub(1) / BLOCK * BLOCK;
    let blocks = tx.db.range(&BLOCKS, Bound::Unbounded, Bound::Included(&open)).rev();
    let ranges = blocks.filter_map(|block| block.map(|block| may_fit(&block).then(|| block.entries())).transpose());
    let candidates = iter::once(Ok(open + 1..=newest)).chain(ranges).flat_map(|range| {
        let fault = range.as_ref().err().map(|fault| Err(Refusal::from(fault.clone())));
        range.into_iter().filter(|range| !range.is_empty()).flat_map(|range| entries(tx, range).rev()).chain(fault)
    });
    take(&mut candidates.filter(|entry| entry.as_ref().map_or(true, fits)))
}

impl Service {
    /// Newest first, with all that was counted until now.
    pub async fn list_audit(self: &Arc<Self>, filter: AuditFilter, paging: Paging) -> Result<Page<Entry>> {
        let before = paging.after()?;
        if before.is_none() {
            self.flush_counters().await;
        }
        self.read_long(move |tx| find(tx, &filter, before, |found| paging.collect(found, |entry| entry.seq, Ok))).await
    }
}
