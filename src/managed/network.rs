//! Collects the supervisors' reports of the network as they come.

use std::{sync::Arc, time::Duration};

use super::runner::Runner;
use crate::sandbox::{Changes, Folders};

/// Between two collections. A supervisor adds to a report that still waits, so this bounds the commits and loses nothing.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn collect_reports(runner: Arc<Runner>) {
    if let Err(error) = follow(&runner).await {
        tracing::warn!(%error, "refused hosts will show only when you ask for them, and notify will hear of them late");
    }
}

async fn follow(runner: &Runner) -> anyhow::Result<()> {
    let (folder, mut changes) = (Folders::new(runner.service.folder.path()).network_reports(), Changes::new()?);
    loop {
        // The folder may have been made since the last round.
        while changes.add(&folder)? {}
        runner.service.collect_network_reports(runner.server).await;
        tokio::time::sleep(PAUSE).await;
        changes.next().await?;
    }
}
