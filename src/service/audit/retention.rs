//! Dropping the oldest entries, a block at a time, and keeping the hash from which the rest follow.

use serde_json::json;

use super::{
    chain::Link,
    checkpoints::CHECKPOINTS,
    entry::{AUDIT, Event, decode, head},
    search::{BLOCKS, Block},
};
use crate::{
    service::{ReadTx, Result, WriteTx},
    store::Table,
};

/// The last entry that was dropped.
pub(super) static PRUNED: Table<(), Link> = Table::new("audit_pruned");

/// The oldest block, if all of it is past its time and the chain goes on after it.
fn due(tx: ReadTx) -> Result<Option<Block>> {
    let (days, head) = (tx.context.config.audit.keep_days, head(tx.db)?);
    let old = |block: &Block| tx.now.as_second() - block.latest.as_second() > i64::from(days) * 86_400;
    Ok(tx.db.all(&BLOCKS).first()?.filter(|block| days > 0 && old(block) && block.last < head.seq))
}

/// Drops one block, and says whether there is more to drop.
pub(crate) fn prune(tx: &mut WriteTx) -> Result<bool> {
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
        let detail = json!({ "throughSeq": last.seq, "keepDays": tx.context.config.audit.keep_days });
        Event::by("server", "audit.pruned").detail(detail).record(tx)?;
    }
    Ok(more)
}
