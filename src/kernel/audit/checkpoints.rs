//! When the log is signed. No call waits for a signature.

use std::sync::Arc;

use super::{
    chain::{Checkpoint, CheckpointKind, Link},
    entry::head,
};
use crate::kernel::{ReadTx, Result, Service, WriteTx, store::Table};

/// By the entry that each signs.
pub(super) static CHECKPOINTS: Table<u64, Checkpoint> = Table::new("audit_checkpoints");

pub(super) fn sign(tx: ReadTx, kind: CheckpointKind, link: Link) -> Result<Checkpoint> {
    Ok(Checkpoint::sign(kind, tx.context.environment.clone(), link, tx.now, &*tx.context.keys.signer(tx.db)?))
}

/// Stores a checkpoint of the newest entry, if at least `unsigned` entries came after the last one.
pub(in crate::kernel) fn store(tx: &mut WriteTx, unsigned: u64) -> Result<()> {
    let head = head(tx.read().db)?;
    let signed = tx.db.all(&CHECKPOINTS).next_back().transpose()?.map_or(0, |last| last.link.seq);
    if head.seq >= signed + unsigned {
        let checkpoint = sign(tx.read(), CheckpointKind::Middle, head)?;
        tx.db.put(&CHECKPOINTS, &checkpoint.link.seq, &checkpoint)?;
    }
    Ok(())
}

impl Service {
    /// A checkpoint of all that has happened so far, for a reviewer to keep.
    pub async fn audit_checkpoint(self: &Arc<Self>) -> Result<Checkpoint> {
        self.flush_counters().await;
        self.read(|tx| sign(tx, CheckpointKind::End, head(tx.db)?))
    }
}
