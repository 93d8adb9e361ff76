//! Opening an environment, and catching up with what happened while no server ran.

use super::{backup, limits};
use crate::{
    kernel::{
        Service, Settings, User,
        admin::{
            pause::{self, PauseState},
            revocations,
            startup::{self, FileDigests, StartError},
        },
        store::{Folder, OpenError, Opened, Store},
    },
    model::Timestamp,
    service::{events::HOSTS, hosts::managed},
};

impl Service {
    /// Locks and opens the folder. No run starts or ends until `start`.
    pub fn open(folder: Folder, settings: Settings) -> Result<User, StartError> {
        Self::open_with(folder, settings, Store::open)
    }

    /// As `open`, with the store that `open_store` gives.
    pub fn open_with(
        folder: Folder,
        settings: Settings,
        open_store: impl FnOnce(&Folder, Timestamp) -> Result<Opened, OpenError>,
    ) -> Result<User, StartError> {
        Self::open_kernel(folder, settings, HOSTS, open_store)
    }
}

impl User {
    /// Catches up with what happened while no server ran, and starts queued runs. It must come before any call.
    pub async fn start(&self) -> Result<(), StartError> {
        let digests = FileDigests::read(&self.folder)?;
        let started = self.change(move |tx, user| {
            // This comes first, so that a restore holds the results that it delivers.
            startup::catch_up(tx, user, &digests)?;
            backup::secure_if_restored(tx, user)?;
            revocations::catch_up(tx, user)?;
            limits::apply(tx, user)?;
            managed::interrupt_all(tx, user.server())?;
            pause::state(tx.read())
        });
        if let PauseState { paused: true, reason, .. } = started.await? {
            tracing::warn!(reason, "calls across projects are paused until `hallpass resume`");
        }
        Ok(())
    }
}
