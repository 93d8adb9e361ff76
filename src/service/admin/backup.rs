//! Backing up while serving, and what a restored environment does first.

use std::{fs::File, io::Seek};

use crate::{
    kernel::{
        Code, Refusal, Result, User, WriteTx,
        admin::startup,
        audit::{By, Event, Fact},
        dispatch,
        identity::credentials,
        mailbox::{holds, runs},
    },
    model::{Ending, HeldReason},
    service::hosts::failures,
};

impl User {
    /// The database as of one commit, in a file that has no name. It holds no secret key, and holds up no call.
    pub async fn back_up(&self) -> Result<File> {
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
pub(super) fn secure_if_restored(tx: &mut WriteTx, user: &User) -> Result<()> {
    if !startup::pause_if_restored(tx, user)? {
        return Ok(());
    }
    for thread in tx.db.threads().into_vec()? {
        tx.with_thread_if_changed(user.server(), &thread.id, |tx, thread| {
            credentials::end_thread_token(tx, thread)?;
            failures::retry(tx, thread)?;
            runs::end_active(tx, thread, Ending::Interrupted, Some("the server was restored from a backup"))
        })?;
    }
    // The results of those runs are queued now, and are held with the rest before anything can start.
    dispatch::run_without_starting(tx)?;
    for thread in tx.db.threads().into_vec()?.into_iter().filter(|thread| !thread.is_idle()) {
        tx.with_thread(user.server(), &thread.id, |tx, thread| holds::hold_all(tx, thread, HeldReason::Restored))?;
    }
    Ok(())
}
