//! The whole log as JSON Lines, a piece at a time, so that a slow reader holds neither memory nor a snapshot.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use futures_util::{Stream, StreamExt, stream};

use super::{
    chain::{Checkpoint, CheckpointKind},
    checkpoints::{self, CHECKPOINTS},
    entry::{AUDIT, damaged},
    retention::PRUNED,
};
use crate::kernel::{
    ReadTx, Refusal, Result, Service,
    store::tables::{KEYS, KeyState},
};

const PIECE: u64 = 512;

fn line(checkpoint: &Checkpoint) -> Result<String> {
    Ok(serde_json::to_string(checkpoint).map_err(damaged)? + "\n")
}

/// The entries past `after`, up to `last`, with their checkpoints.
fn piece(tx: ReadTx, after: u64, last: u64) -> Result<String> {
    if tx.db.get(&PRUNED, &())?.is_some_and(|pruned| pruned.seq > after) {
        return Err(Refusal::conflict("retention removed entries while they were being exported; export again"));
    }
    let mut signed = BTreeMap::new();
    for checkpoint in tx.db.range(&CHECKPOINTS, Excluded(&after), Included(&last)) {
        let checkpoint = checkpoint?;
        // A retired key may have leaked, so no reviewer should need to trust it. Later checkpoints cover its entries.
        if tx.db.need(&KEYS, &checkpoint.key_id.into())?.state != KeyState::Retired {
            signed.insert(checkpoint.link.seq, line(&checkpoint)?);
        }
    }
    let mut text = String::new();
    for (seq, entry) in (after + 1..).zip(tx.db.range(&AUDIT, Excluded(&after), Included(&last))) {
        text.extend([entry?.get(), "\n", signed.get(&seq).map_or("", String::as_str)]);
    }
    Ok(text)
}

impl Service {
    /// Every entry that is kept, between a checkpoint that says where the log starts, if not at 1, and one that ends it.
    pub async fn export_audit(self: Arc<Self>) -> Result<impl Stream<Item = Result<String>>> {
        let end = self.audit_checkpoint().await?;
        let start = self.read(|tx| {
            tx.db.get(&PRUNED, &())?.map(|link| checkpoints::sign(tx, CheckpointKind::Start, link)).transpose()
        })?;
        let (first, last) = (start.as_ref().map_or(0, |start| start.link.seq), end.link.seq);
        let pieces = stream::iter((first..last).step_by(PIECE as usize))
            .map(move |after| self.read(|tx| piece(tx, after, last.min(after + PIECE))));
        Ok(stream::iter(start.as_ref().map(line)).chain(pieces).chain(stream::iter([line(&end)])))
    }
}
