//! Opening an environment, and closing it.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::{
    backup, limits,
    pause::{self, PauseState},
};
use crate::{
    model::Timestamp,
    service::{
        Refusal, Result, Service, Settings,
        audit::{By, Event, Fact, files},
        context::{
            Context,
            config::{Config, ConfigError},
            keyring::Keys,
            presence::Presence,
        },
        dispatch,
        hosts::managed,
        identity::{credentials, sessions},
        mailbox::undelivered::Recipients,
    },
    store::{Folder, OpenError, Opened, Store},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Refusal(#[from] Refusal),
}

impl Service {
    /// Locks and opens the folder. No run starts or ends until `start`.
    pub fn open(folder: Folder, settings: Settings) -> Result<Arc<Self>, StartError> {
        Self::open_with(folder, settings, Store::open)
    }

    /// As `open`, with the store that `open_store` gives.
    pub fn open_with(
        folder: Folder,
        settings: Settings,
        open_store: impl FnOnce(&Folder, Timestamp) -> Result<Opened, OpenError>,
    ) -> Result<Arc<Self>, StartError> {
        let lock = folder.lock()?;
        // We hold the lock, so any `server.json` is stale.
        let _ = std::fs::remove_file(folder.server_info());
        let config = Config::load(&folder)?;
        let Opened { store, environment, root, identity } = open_store(&folder, settings.now())?;
        let admin_digest = credentials::load_admin_token(&folder)?;
        let context = Context {
            environment: environment.id,
            keys: Keys::new(store.snapshot().map_err(Refusal::from)?.db(), root)?,
            presence: Presence::new(settings.rate_limit),
            time_zone: TimeZone::system(),
            leases: Default::default(),
            counters: Default::default(),
            unstored_revokes: Default::default(),
            unstored_interrupts: Default::default(),
            unstored_expiries: Default::default(),
            expiry_seen: Default::default(),
            link_listener: Default::default(),
            contacts: Default::default(),
            hint: Default::default(),
            stopping: Default::default(),
            folder,
            config,
            settings,
            identity,
            admin_digest,
        };
        Ok(Arc::new(Self::new(context, store, dispatch::run, lock)))
    }

    /// Catches up with what happened while no server ran, and starts queued runs. It must come before any call.
    pub async fn start(self: &Arc<Self>) -> Result<(), StartError> {
        let (token_file, config_file) =
            (files::digest_of(&self.folder.admin_token())?, files::digest_of(&self.folder.config())?);
        let started = self.write(move |tx| {
            // A token is replaced because it leaked, and whoever had it may have signed browsers in.
            if files::record_if_changed(tx, Event::new(&By::User, Fact::AdminTokenReplaced), &token_file)? {
                sessions::sign_out(tx, None, &By::Server)?;
            }
            let changed = Fact::ConfigChanged { limits: &tx.context.config.limits };
            files::record_if_changed(tx, Event::new(&By::User, changed), &config_file)?;
            // A limit may have been lifted. This comes first, so that a restore holds what it delivers.
            dispatch::retry_undelivered(tx, Recipients::All)?;
            backup::secure_if_restored(tx)?;
            limits::apply(tx)?;
            managed::interrupt_all(tx)?;
            pause::state(tx.read())
        });
        if let PauseState { paused: true, reason, .. } = started.await? {
            tracing::warn!(reason, "calls across projects are paused until `hallpass resume`");
        }

        Ok(())
    }

    /// Stores what is only in memory, and closes the database.
    pub async fn close(self: &Arc<Self>) {
        self.stopping.cancel();
        for id in self.store_revocations().await {
            tracing::error!(id, "this revocation is NOT stored; revoke it again after the next start");
        }
        // A failure was logged where it happened.
        let _ = self.store_expiries().await;
        self.flush_counters().await;
        self.store.close();
    }
}
