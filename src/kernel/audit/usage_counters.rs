//! Stores what `context::counters` has counted: entries in the log, and each grant's usage.

use std::{sync::Arc, time::Duration};

use super::{By, CallDetail, Fact, checkpoints, entry::Event};
use crate::{
    kernel::{
        ReadTx, Result, Service, WriteTx,
        context::counters::{Counted, Usage},
        store::Table,
    },
    model::{GrantId, Timestamp},
};

static USAGE: Table<GrantId, Usage> = Table::new("usage");

/// A batch gathers for a second for each entry of the one before, within these bounds. So however hard the callers try,
/// the log grows by about one counted entry a second.
const GATHER_SECONDS: (u64, u64) = (5, 300);
/// Entries with no checkpoint after them, at which a batch signs one.
const SIGN_AFTER: u64 = 256;

impl Service {
    /// Stores each batch when it is due. It never returns.
    pub async fn store_counters(self: &Arc<Self>) {
        let mut entries = 0;
        loop {
            self.counters.filled.notified().await;
            tokio::time::sleep(Duration::from_secs(u64::clamp(entries, GATHER_SECONDS.0, GATHER_SECONDS.1))).await;
            entries = self.flush_counters().await;
        }
    }

    /// Stores the batch now, and says how many entries it made. If that fails the counts are lost, the grants' use
    /// waits for the next batch, and the failure is logged.
    pub async fn flush_counters(self: &Arc<Self>) -> u64 {
        let _flushing = self.counters.flush_lock.lock().await;
        if self.counters.is_empty() {
            return 0;
        }
        self.write(store_batch).await.inspect(|_| self.counters.stored()).unwrap_or(0)
    }
}

fn store_batch(tx: &mut WriteTx) -> Result<u64> {
    let batch = tx.context.counters.take();
    for (grant, mut usage) in batch.usage {
        usage.merge(&tx.db.get(&USAGE, &grant)?.unwrap_or_default());
        tx.db.put(&USAGE, &grant, &usage)?;
    }
    let mut counts: Vec<_> = batch.counts.into_iter().collect();
    counts.sort_by_key(|&(_, (_, first))| first);
    let entries = counts.len() as u64;
    counts.into_iter().try_for_each(|(counted, (count, first))| event(counted, count, first).record(tx))?;
    checkpoints::store(tx, SIGN_AFTER).map(|()| entries)
}

fn event(counted: Counted, count: u64, first: Timestamp) -> Event {
    let Counted { caller, action, thread, project, grant, code, asker } = counted;
    let (by, asked_by) = match caller {
        Some(caller) => (By::Thread(caller), asker),
        None => (By::Counted(asker.unwrap_or_else(|| "several".into())), None),
    };
    let detail = CallDetail { action, project_id: project, code, asked_by, count, first_at: first };
    let fact = if code.is_some() { Fact::CallRefused(detail) } else { Fact::CallAllowed(detail) };
    Event::new(&by, fact).thread(thread).grant(grant)
}

/// How a grant has been used, including what is not stored yet.
pub(crate) fn usage(tx: ReadTx, grant: &GrantId) -> Result<Usage> {
    let mut usage = tx.db.get(&USAGE, grant)?.unwrap_or_default();
    tx.context.counters.add_unstored(grant, &mut usage);
    Ok(usage)
}

/// Starts the record of `new` with what `old`, which it renews, was used for.
pub(in crate::kernel) fn carry_over(tx: &mut WriteTx, old: &GrantId, new: &GrantId) -> Result<()> {
    Ok(tx.db.put(&USAGE, new, &usage(tx.read(), old)?)?)
}
