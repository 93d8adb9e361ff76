//! Dropping the oldest entries, a block at a time, and keeping the hash from which the rest follow.

use std::ops::Bound;

use super::{
    By, Fact,
    chain::Link,
    checkpoints::CHECKPOINTS,
    entry::{AUDIT, Event, decode, head},
    search::{BLOCKS, Block},
};
use crate::{
    kernel::{ReadTx, Result, WriteTx, store::Table},
    model::Timestamp,
};

/// The last entry that was dropped.
pub(super) static PRUNED: Table<(), Link> = Table::new("audit_pruned");

/// The days on which the server has run, as its clock gave them, counted from 1970 in UTC.
static DAYS_RUN: Table<u64, ()> = Table::new("audit_days_run");

fn day(time: Timestamp) -> u64 {
    time.as_second().max(0).unsigned_abs() / 86_400
}

/// Whether the server has run on more than `days` days between that of `time` and today.
///
/// The clock alone cannot tell a long stop from a wrong date. Counted so, a clock that jumps ahead ages nothing.
fn is_older(tx: ReadTx, time: Timestamp, days: usize) -> Result<bool> {
    let (then, today) = (day(time), day(tx.now));
    if then >= today {
        return Ok(false);
    }
    let mut between = tx.db.range(&DAYS_RUN, Bound::Excluded(&then), Bound::Excluded(&today));
    Ok(between.nth(days).transpose()?.is_some())
}

/// Whether today is the first day after a gap that may be a wrong date. Nothing is dropped for its age on such a day.
pub(crate) fn has_clock_leapt(tx: ReadTx) -> Result<bool> {
    const LONGEST_BELIEVED_DAYS: u64 = 60;
    let today = day(tx.now);
    let ran_since =
        |first: u64| tx.db.range(&DAYS_RUN, Bound::Included(&first), Bound::Excluded(&today)).next().transpose();
    Ok(ran_since(0)?.is_some() && ran_since(today.saturating_sub(LONGEST_BELIEVED_DAYS))?.is_none())
}

/// The oldest block, if all of it is past its time and the chain goes on after it.
fn due(tx: ReadTx) -> Result<Option<Block>> {
    let days = tx.context.config.audit.keep_days as usize;
    let Some(block) = tx.db.all(&BLOCKS).first()? else { return Ok(None) };
    let is_due = days > 0 && block.last < head(tx.db)?.seq && is_older(tx, block.latest, days)?;
    Ok(is_due.then_some(block))
}

/// Notes that the server ran today. Drops one block, and says whether there is more to drop.
pub(in crate::kernel) fn prune(tx: &mut WriteTx) -> Result<bool> {
    tx.db.put(&DAYS_RUN, &day(tx.now), &())?;
    let Some(block) = due(tx.read())? else { return Ok(false) };
    let last: Link = decode(tx.db.need(&AUDIT, &block.last))?;
    for seq in block.entries() {
        tx.db.remove(&AUDIT, &seq)?;
        tx.db.remove(&CHECKPOINTS, &seq)?;
    }
    tx.db.remove(&BLOCKS, &block.last)?;
    tx.db.put(&PRUNED, &(), &last)?;
    let more = due(tx.read())?.is_some();
    if !more {
        let fact = Fact::Pruned { through_seq: last.seq, keep_days: tx.context.config.audit.keep_days };
        Event::new(&By::Server, fact).record(tx)?;
    }
    Ok(more)
}
