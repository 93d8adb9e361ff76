//! Every use case, once. The layers above parse a request, call here, and render the answer.

pub(crate) mod access;
pub(crate) mod agent_config;
pub(crate) mod approvals;
pub(crate) mod audit;
mod backup;
pub(crate) mod calls;
pub(crate) mod config;
pub(crate) mod credentials;
pub(crate) mod evaluation;
pub(crate) mod grant_index;
pub(crate) mod grant_terms;
pub(crate) mod grant_view;
pub(crate) mod grants;
pub(crate) mod housekeeping;
pub(crate) mod inbox;
pub(crate) mod keys;
pub(crate) mod limits;
pub(crate) mod links;
pub(crate) mod managed;
pub(crate) mod page;
pub(crate) mod pause;
pub(crate) mod presence;
pub(crate) mod projects;
pub(crate) mod queue;
pub(crate) mod read;
mod refusal;
pub(crate) mod retry;
mod revocations;
pub(crate) mod runs;
pub(crate) mod schedule;
pub(crate) mod send;
pub(crate) mod sessions;
pub(crate) mod standing;
pub(crate) mod tally;
#[cfg(test)]
mod tests;
pub(crate) mod threads;
pub(crate) mod timeline;
pub(crate) mod verifiers;
pub(crate) mod wait;

use std::{fs::File, sync::Arc};

use parking_lot::RwLock;
pub(crate) use refusal::{Code, Refusal, Result};
use tokio_util::sync::CancellationToken;

use self::{config::Config, credentials::Credentials, keys::Keys, presence::Presence, schedule::Pending, tally::Tally};
use crate::{
    grant::{RootKey, Verifier},
    model::{Address, EnvironmentId, ThreadId, Timestamp},
    store::{Folder, OpenError, Opened, Read, Store, Write},
};

pub(crate) type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub(crate) struct Settings {
    /// Messages from other projects that a thread takes before it waits for the user.
    pub loop_limit: u32,
    /// Tool calls a second for each thread; 0 is no limit.
    pub rate_limit: u32,
    pub clock: Clock,
}

/// One environment.
pub(crate) struct Service {
    pub environment: EnvironmentId,
    pub folder: Folder,
    pub config: Config,
    pub store: Store,
    pub identity: RootKey,
    /// Cancelled when the server begins to stop.
    pub stopping: CancellationToken,
    pub presence: Presence,
    pub links: links::State,
    /// Whether managed agents are confined, or why not. It is set as they are started.
    pub confinement: std::sync::OnceLock<Result<(), String>>,
    /// What the demo asks its visitor to do next, and in which thread. The console shows it on every page.
    pub hint: RwLock<Option<(&'static str, ThreadId)>>,
    settings: Settings,
    keys: RwLock<Arc<Keys>>,
    credentials: Credentials,
    tally: Tally,
    unstored: revocations::Unstored,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Config(#[from] config::ConfigError),
    #[error(transparent)]
    Refusal(#[from] Refusal),
}

impl Service {
    pub async fn open(folder: Folder, settings: Settings) -> Result<Arc<Self>, StartError> {
        Self::open_with(folder, settings, Store::open).await
    }

    pub async fn open_with(
        folder: Folder,
        settings: Settings,
        open: impl FnOnce(&Folder, Timestamp) -> Result<Opened, OpenError>,
    ) -> Result<Arc<Self>, StartError> {
        let lock = folder.lock()?;
        // It can only be a dead server's.
        let _ = std::fs::remove_file(folder.server_info());
        let config = Config::load(&folder)?;
        let Opened { store, environment, root, identity } = open(&folder, to_milliseconds((settings.clock)()))?;
        let keys = Keys::load(store.snapshot().map_err(Refusal::from)?.db(), root)?;
        let service = Arc::new(Self {
            environment: environment.id,
            credentials: Credentials::load(&folder)?,
            presence: Presence::new(settings.rate_limit),
            keys: RwLock::new(Arc::new(keys)),
            confinement: Default::default(),
            hint: RwLock::default(),
            stopping: CancellationToken::new(),
            tally: Tally::default(),
            links: links::State::default(),
            unstored: Default::default(),
            _lock: lock,
            folder,
            config,
            store,
            identity,
            settings,
        });
        service.write(audit::files::note_changes).await?;
        service.write(|tx| backup::pause_if_restored(tx).and_then(|()| managed::interrupt_all(tx))).await?;
        backup::warn_if_paused(&service)?;
        Ok(service)
    }

    /// Stores what was only counted so far, and closes the database.
    pub async fn close(self: &Arc<Self>) {
        self.stopping.cancel();
        for id in self.store_revocations().await {
            tracing::error!(id, "this revocation is NOT stored; revoke it again after the next start");
        }
        self.flush_tally().await;
        self.store.close();
    }

    pub fn now(&self) -> Timestamp {
        to_milliseconds((self.settings.clock)())
    }

    /// The address of a thread of this environment.
    pub fn address(&self, thread: &ThreadId) -> Address {
        Address::new(self.environment.clone(), thread.clone())
    }

    /// Runs `work` on the newest durable state. It blocks no writer.
    pub fn read<T>(&self, work: impl FnOnce(ReadTx<'_>) -> Result<T>) -> Result<T> {
        let snapshot = self.store.snapshot()?;
        work(ReadTx { db: snapshot.db(), service: self, now: self.now(), verifier: None })
    }

    /// Runs `work` in the single writer, with all that follows from it. The answer comes once that is durable, and a
    /// refusal leaves nothing behind. The work is done even if the future is dropped.
    pub fn write<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(&mut WriteTx<'_>) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let (service, span) = (Arc::clone(self), tracing::Span::current());
        self.store.write(move |db| {
            let _entered = span.enter();
            let mut tx = WriteTx { db, service: &service, now: service.now(), pending: Pending::default() };
            let answer = work(&mut tx)?;
            schedule::settle(&mut tx)?;
            Ok(answer)
        })
    }
}

fn to_milliseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// One consistent state, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct ReadTx<'a> {
    pub db: &'a dyn Read,
    pub service: &'a Service,
    pub now: Timestamp,
    /// Verifies stored tokens in place of the one that calls share.
    pub verifier: Option<&'a Verifier>,
}

/// One request's turn in the writer.
pub(crate) struct WriteTx<'a> {
    pub db: &'a mut dyn Write,
    pub service: &'a Service,
    pub now: Timestamp,
    pending: Pending,
}

impl WriteTx<'_> {
    /// The state with this request's writes so far.
    pub fn read(&self) -> ReadTx<'_> {
        ReadTx { db: &*self.db, service: self.service, now: self.now, verifier: None }
    }
}
