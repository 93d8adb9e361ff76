//! Backing up while serving, and what a restored environment does first.

use std::{fs::File, io::Seek, sync::Arc};

use serde_json::json;

use super::{Code, Refusal, Result, Service, WriteTx, audit::Event, pause};
use crate::store::TAKEN;

impl Service {
    /// The database as of one commit, in a file that has no name. It holds no secret key, and holds up no call.
    pub async fn back_up(self: &Arc<Self>) -> Result<File> {
        self.flush_tally().await;
        self.write(|tx| Event::by_user("server.backed_up").record(tx)).await?;
        let (snapshot, folder, now) = (self.store.snapshot()?, self.folder.clone(), self.now());
        let copy = move || {
            let mut file = tempfile::tempfile_in(folder.path())?;
            snapshot.back_up(file.try_clone()?, now).map_err(std::io::Error::other)?;
            file.rewind().map(|()| file)
        };
        tokio::task::spawn_blocking(copy).await.map_err(|_| Refusal::stopping())?.map_err(|error| {
            let next = "The data folder's disk needs room for a copy of the database";
            Refusal::new(Code::Unavailable, format!("the backup failed: {error}. {next}"))
        })
    }
}

/// A backup knows nothing of what was revoked after it, so its grants wait until the user has looked at them.
pub(super) fn pause_if_restored(tx: &mut WriteTx) -> Result<()> {
    let Some(taken) = tx.db.get(&TAKEN, &())? else { return Ok(()) };
    tx.db.remove(&TAKEN, &())?;
    Event::by("server", "server.restored").detail(json!({ "takenAt": taken })).record(tx)?;
    let reason = format!(
        "Restored from a backup taken at {taken:.0}. Grants, links and tokens that ended after that are live again: \
         end them again before you resume."
    );
    pause::pause(tx, "server", Some(reason))
}

/// So that whoever starts the server learns why calls are refused.
pub(super) fn warn_if_paused(service: &Service) -> Result<()> {
    let state = service.read(pause::state)?;
    if state.paused {
        tracing::warn!(reason = state.reason, "calls across projects are paused until `hallpass resume`");
    }
    Ok(())
}
