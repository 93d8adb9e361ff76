//! The work that no request waits for: storing what is only in memory, and dropping what is no longer needed.

use std::time::Duration;

use crate::kernel::{
    Result, User,
    audit::{checkpoints, retention},
    context::CHUNK,
    grants::index,
    links::outbound,
    mailbox::retry,
};

/// How soon a revocation or an expiry that could not be stored is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(10);

impl User {
    /// Stores counts, revocations and expiries when each is due. It never returns.
    pub async fn keep_storing(&self) {
        let store_endings = async {
            loop {
                let _ = tokio::time::timeout(RETRY_EVERY, self.expiry_seen.notified()).await;
                self.store_revocations().await;
                let _ = self.store_expiries().await;
            }
        };
        tokio::join!(self.store_counters(), store_endings);
    }

    /// Drops what is past its time, and signs the log.
    pub async fn drop_stale(&self) -> Result<()> {
        self.delete_retired_secrets()?;
        if !self.read(retention::has_clock_leapt)? {
            while self.write(index::drop_expired).await? {}
            while self.write(retry::drop_old).await? {}
        }
        while self.write(retention::prune).await? {}
        self.write(|tx| checkpoints::store(tx, 1)).await
    }

    /// Stores the expiries that calls and pages have seen.
    pub async fn store_expiries(&self) -> Result<()> {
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
