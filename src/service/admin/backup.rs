//! Backing up while serving, and what a restored environment does first.

use std::{fs::File, io::Seek, sync::Arc};

use super::pause;
use crate::{
    model::{Ending, HeldReason},
    service::{
        Code, Refusal, Result, Service, WriteTx,
        audit::{By, Event, Fact},
        context::threads,
        dispatch,
        hosts::failures,
        identity::{credentials, sessions, verifiers},
        links::invites,
        mailbox::{holds, runs},
    },
    store::{TAKEN, tables::THREADS},
};

impl Service {
    /// The database as of one commit, in a file that has no name. It holds no secret key, and holds up no call.
    pub async fn back_up(self: &Arc<Self>) -> Result<File> {
        self.flush_counters().await;
        self.write(|tx| Event::new(&By::User, Fact::BackedUp).record(tx)).await?;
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

/// A backup knows nothing of what ended or ran after it was taken. So the first start from one ends every credential,
/// holds every queued run, and pauses until the user has looked at the grants.
pub(super) fn secure_if_restored(tx: &mut WriteTx) -> Result<()> {
    let Some(taken) = tx.db.get(&TAKEN, &())? else { return Ok(()) };
    tx.db.remove(&TAKEN, &())?;
    Event::new(&By::Server, Fact::Restored { taken_at: taken }).record(tx)?;
    sessions::sign_out(tx, None, &By::Server)?;
    verifiers::remove_all(tx, &By::Server)?;
    invites::withdraw_invites(tx)?;
    for thread in tx.db.all(&THREADS).into_vec()? {
        threads::update_if_changed(tx, &thread.id, |tx, thread| {
            credentials::end_thread_token(tx, thread)?;
            failures::retry(tx, thread)?;
            runs::end_active(tx, thread, Ending::Interrupted, Some("the server was restored from a backup"))
        })?;
    }
    // The results of those runs are queued now, and are held with the rest before anything can start.
    dispatch::run_without_starting(tx)?;
    for thread in tx.db.all(&THREADS).into_vec()?.into_iter().filter(|thread| !thread.is_idle()) {
        threads::update(tx, &thread.id, |tx, thread| holds::hold_all(tx, thread, HeldReason::Restored))?;
    }
    let reason = format!(
        "Restored from a backup taken at {taken:.0}. Grants and links that you ended after that are live again: end them \
         again, then run `hallpass resume`. Thread tokens, browsers and verifiers were ended: renew them with `hallpass \
         thread token` or `join`, `hallpass open` and `hallpass verifier add`. Queued messages are held until you release \
         them or continue their thread."
    );
    pause::pause(tx, &By::Server, Some(reason))
}
