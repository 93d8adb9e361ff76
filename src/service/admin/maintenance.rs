//! The work that no request waits for: storing what is only in memory, and dropping what is no longer needed.

use std::time::Duration;

use crate::{
    kernel::{Result, User, audit::retention},
    service::files::{self, transfer},
};

const CLEAN_UP_EVERY: Duration = Duration::from_secs(600);

impl User {
    /// Runs until the server stops. A failure is logged where it happens, and the next round takes the work up again.
    pub async fn run_maintenance(self) {
        let clean_up = async {
            loop {
                let _ = self.clean_up().await;
                tokio::time::sleep(CLEAN_UP_EVERY).await;
            }
        };

        self.stopping.run_until_cancelled(async { tokio::join!(self.keep_storing(), clean_up) }).await;
    }

    pub async fn clean_up(&self) -> Result<()> {
        while self.change(super::threads::purge_deleted).await? {}
        files::delete_unused(self).await?;
        transfer::delete_abandoned(self);
        if !self.read(retention::has_clock_leapt)? {
            self.archive_idle_workers().await?;
        }
        self.drop_stale().await
    }
}
