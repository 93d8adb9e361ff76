//! A grant that was seen to have expired stays so, even if the clock is set back.

use crate::{
    kernel::{ReadTx, store::tables::GrantRecord},
    model::{GrantId, Timestamp},
};

pub(super) fn second(time: Timestamp) -> u64 {
    u64::try_from(time.as_second()).unwrap_or(0)
}

/// The grant's key in `EXPIRIES`.
pub(super) fn key(record: &GrantRecord, end: Timestamp) -> (u64, u64) {
    (second(end), record.serial)
}

/// Whether `end`, the expiry of the grant `id`, has come or was seen to have come. Maintenance then stores that.
pub(super) fn has_passed(tx: ReadTx, id: &GrantId, end: Timestamp) -> bool {
    let (mut seen, key) = (tx.context.unstored_expiries.lock(), (id.clone(), end));
    if end > tx.now {
        return seen.contains(&key);
    }
    // `explain` can ask about a time that has not come.
    if end <= tx.context.now() && seen.insert(key) {
        tx.context.expiry_seen.notify_one();
    }
    true
}
