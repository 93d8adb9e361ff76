//! Opening an environment, and closing it.

use std::sync::Arc;

use jiff::tz::TimeZone;
use secrecy::ExposeSecret;

use crate::{
    kernel::{
        Code, Refusal, Result, Service, Settings, User, WriteTx,
        admin::pause,
        audit::{By, Event, Fact, files},
        context::{
            Context, Hosts,
            config::{Config, ConfigError},
            keyring::Keys,
            presence::Presence,
            unstored_revokes,
        },
        dispatch,
        identity::{
            credentials::{self, Identity},
            sessions, verifiers,
        },
        links::invites,
        mailbox::undelivered::Recipients,
        store::{Folder, OpenError, Opened, TAKEN},
    },
    model::Timestamp,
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
    /// Locks the folder, and opens the store that `open_store` gives. Whoever can do that can read the admin
    /// token, and is authenticated with it.
    pub fn open_kernel(
        folder: Folder,
        settings: Settings,
        hosts: Hosts,
        open_store: impl FnOnce(&Folder, Timestamp) -> Result<Opened, OpenError>,
    ) -> Result<User, StartError> {
        let lock = folder.lock()?;
        // We hold the lock, so any `server.json` is stale.
        let _ = std::fs::remove_file(folder.server_info());
        let config = Config::load(&folder)?;
        let Opened { store, environment, root, identity } = open_store(&folder, settings.now())?;
        let admin_token = credentials::load_admin_token(&folder)?;
        let context = Context {
            environment: environment.id,
            keys: Keys::new(store.snapshot().map_err(Refusal::from)?.db(), root)?,
            presence: Presence::new(settings.rate_limit),
            time_zone: TimeZone::system(),
            leases: Default::default(),
            counters: Default::default(),
            unstored_revokes: unstored_revokes::load(&folder)?.into(),
            unstored_interrupts: Default::default(),
            unstored_expiries: Default::default(),
            expiry_seen: Default::default(),
            link_listener: Default::default(),
            contacts: Default::default(),
            files_in_use: Default::default(),
            exports: Default::default(),
            hint: Default::default(),
            stopping: Default::default(),
            folder,
            config,
            settings,
            identity,
            admin_digest: crate::kernel::context::digest(admin_token.expose_secret()),
        };
        let service = Arc::new(Self::new(context, store, dispatch::run, hosts, lock));
        match service.authenticate(admin_token.expose_secret())? {
            Some(Identity::Admin(user)) => Ok(user),
            _ => {
                Err(Refusal::new(Code::Unauthenticated, "admin.token cannot be used; delete it to get a new one")
                    .into())
            }
        }
    }
}

impl User {
    /// Stores what is only in memory, and closes the database.
    pub async fn close(&self) {
        self.stopping.cancel();
        for id in self.store_revocations().await {
            tracing::error!(id, "this revocation is NOT stored in the database; check it after the next start");
        }
        // A failure was logged where it happened.
        let _ = self.store_expiries().await;
        self.flush_counters().await;
        self.store.close();
    }
}

/// The digests of the files in which the user changes authority while no server runs.
pub(crate) struct FileDigests {
    admin_token: String,
    config: String,
}

impl FileDigests {
    pub fn read(folder: &Folder) -> Result<Self, OpenError> {
        Ok(Self { admin_token: files::digest_of(&folder.admin_token())?, config: files::digest_of(&folder.config())? })
    }
}

/// Logs what the user changed in those files, and delivers the results that a lifted limit had withheld.
pub(crate) fn catch_up(tx: &mut WriteTx, _: &User, digests: &FileDigests) -> Result<()> {
    // A token is replaced because it leaked, and whoever had it may have signed browsers in.
    if files::record_if_changed(tx, Event::new(&By::User, Fact::AdminTokenReplaced), &digests.admin_token)? {
        sessions::sign_out(tx, None, &By::Server)?;
    }
    let changed = Fact::ConfigChanged { limits: &tx.context.config.limits };
    files::record_if_changed(tx, Event::new(&By::User, changed), &digests.config)?;
    dispatch::retry_undelivered(tx, Recipients::All)
}

/// If this is the first start from a backup, ends the credentials of browsers, verifiers and invites, and pauses. Says
/// whether it is.
pub(crate) fn pause_if_restored(tx: &mut WriteTx, _: &User) -> Result<bool> {
    let Some(taken) = tx.db.get(&TAKEN, &())? else { return Ok(false) };
    tx.db.remove(&TAKEN, &())?;
    Event::new(&By::Server, Fact::Restored { taken_at: taken }).record(tx)?;
    sessions::sign_out(tx, None, &By::Server)?;
    verifiers::remove_all(tx, &By::Server)?;
    invites::withdraw_invites(tx)?;
    let reason = format!(
        "Restored from a backup taken at {taken:.0}. Grants and links that you ended after that are live again: end them \
         again, then run `hallpass resume`. Thread tokens, browsers and verifiers were ended: renew them with `hallpass \
         thread token` or `join`, `hallpass open` and `hallpass verifier add`. Queued messages are held until you release \
         them or continue their thread."
    );
    pause::pause(tx, &By::Server, Some(reason))?;
    Ok(true)
}
