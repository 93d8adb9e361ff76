//! The work that no request waits for: storing what is only in memory, and dropping what is no longer needed.

use std::{sync::Arc, time::Duration};

use crate::service::{
    Result, Service,
    audit::{checkpoints, retention},
    context::CHUNK,
    grants::index,
    links::outbound,
    mailbox::retry,
};

const CLEAN_UP_EVERY: Duration = Duration::from_secs(600);
/// How soon a revocation or an expiry that could not be stored is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(10);

impl Service {
    /// Runs until the server stops. A failure is logged where it happens, and the next round takes the work up again.
    pub async fn run_maintenance(self: Arc<Self>) {
        let clean_up = async {
            loop {
                let _ = self.clean_up().await;
                tokio::time::sleep(CLEAN_UP_EVERY).await;
            }
        };
        let store_endings = async {
            loop {
                let _ = tokio::time::timeout(RETRY_EVERY, self.expiry_seen.notified()).await;
                self.store_revocations().await;
                let _ = self.store_expiries().await;
            }
        };
        self.stopping.run_until_cancelled(async { tokio::join!(self.store_counters(), clean_up, store_endings) }).await;
    }

    pub async fn clean_up(self: &Arc<Self>) -> Result<()> {
        self.delete_retired_secrets()?;
        while self.write(super::threads::purge_deleted).await? {}
        self.archive_idle_workers().await?;
        while self.write(index::drop_expired).await? {}
        while self.write(retry::drop_old).await? {}
        while self.write(retention::prune).await? {}
        self.write(|tx| checkpoints::store(tx, 1)).await
    }

    /// Stores the expiries that calls and pages have seen.
    pub async fn store_expiries(self: &Arc<Self>) -> Result<()> {
        let seen = Vec::from_iter(self.unstored_expiries.lock().iter().cloned());
        for chunk in seen.chunks(CHUNK / 10) {
            let expired = chunk.to_vec();
            self.write(move |tx| {
                expired.iter().try_for_each(|(grant, end)| index::store_expiry(tx, grant, *end))?;
                outbound::end_expired(tx)
            })
            .await?;
            let mut unstored = self.unstored_expiries.lock();
            for expiry in chunk {
                unstored.remove(expiry);
            }
        }
        Ok(())
    }
}
