//! The work that no request waits for: storing counts, and dropping what is no longer needed.

use std::{sync::Arc, time::Duration};

use super::{Result, Service, audit, grant_index, retry, threads};

const TIDY_EVERY: Duration = Duration::from_secs(600);
/// How soon a revocation that could not be stored is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(10);
/// Rows dropped in one request, so that a revoke never waits long behind it.
pub(super) const CHUNK: usize = 500;

impl Service {
    /// Runs until the server stops.
    pub async fn keep_house(self: Arc<Self>) {
        let tidy = async {
            loop {
                // A failure was logged where it happened, and the next round takes the work up again.
                let _ = self.tidy().await;
                tokio::time::sleep(TIDY_EVERY).await;
            }
        };
        let retry = async {
            loop {
                tokio::time::sleep(RETRY_EVERY).await;
                self.store_revocations().await;
            }
        };
        self.stopping.run_until_cancelled(async { tokio::join!(self.keep_tally(), tidy, retry) }).await;
    }

    pub async fn tidy(self: &Arc<Self>) -> Result<()> {
        self.delete_retired_secrets()?;
        while self.write(threads::purge_deleted).await? {}
        while self.write(grant_index::drop_expired).await? {}
        while self.write(retry::drop_old).await? {}
        while self.write(audit::retention::prune).await? {}
        self.write(|tx| audit::checkpoints::store(tx, 1)).await
    }
}
