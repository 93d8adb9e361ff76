//! What a running environment holds besides its database.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use jiff::tz::TimeZone;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    config::Config,
    counters::{Counted, Counters},
    exports::Exports,
    keyring::Keys,
    presence::Presence,
    refusal::Code,
    unstored_revokes::Revoke,
};
use crate::{
    grant::RootKey,
    kernel::store::Folder,
    model::{Address, Direction, EnvironmentId, GrantId, RemoteRun, RunId, SentFileId, ThreadId, Timestamp},
};

pub(crate) struct Settings {
    /// Messages from other projects that a thread takes before it waits for the user.
    pub loop_limit: u32,
    /// Tool calls a second for each thread; 0 is no limit.
    pub rate_limit: u32,
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Settings {
    /// The time, in the whole milliseconds that are stored.
    pub fn now(&self) -> Timestamp {
        let time = (self.clock)();
        Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
    }
}

/// The last contact with the other end of a link.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contact {
    pub at: Option<Timestamp>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
    pub hand_offs: Vec<RemoteRun>,
}

/// Configuration, keys and what is known only while the server runs. Every transaction can see it. It gives no way to
/// start another transaction.
pub(crate) struct Context {
    pub environment: EnvironmentId,
    pub folder: Folder,
    pub config: Config,
    pub settings: Settings,
    pub time_zone: TimeZone,
    pub identity: RootKey,
    pub(in crate::kernel) keys: Keys,
    /// The digest of the admin token.
    pub(in crate::kernel) admin_digest: String,
    /// Managed agents' tokens, by digest. They are never stored.
    pub(in crate::kernel) leases: RwLock<HashMap<String, ThreadId>>,
    pub presence: Presence,
    pub(in crate::kernel) counters: Counters,
    /// Revokes that the disk did not take, each with whether it cancels what is queued. They hold from here meanwhile.
    pub(in crate::kernel) unstored_revokes: Mutex<HashMap<Revoke, bool>>,
    /// Runs that the user interrupted while the disk took nothing. Their agents are stopped all the same.
    pub unstored_interrupts: Mutex<HashSet<RunId>>,
    /// Grants that were seen to have expired, each with its expiry, until that is stored.
    pub(in crate::kernel) unstored_expiries: Mutex<HashSet<(GrantId, Timestamp)>>,
    /// Notified when `unstored_expiries` gains an entry.
    pub expiry_seen: Notify,
    /// Set when the link listener is on: its own address, unless it listens on every interface.
    pub link_listener: OnceLock<Option<String>>,
    pub contacts: Mutex<HashMap<(EnvironmentId, Direction), Contact>>,
    /// The copies of files that a call is still working with, each with the number of such calls.
    pub files_in_use: Mutex<HashMap<SentFileId, usize>>,
    pub exports: Exports,
    /// What the demo asks its visitor to do next, and in which thread. The console shows it on every page.
    pub hint: RwLock<Option<(&'static str, ThreadId)>>,
    /// Cancelled when the server begins to stop.
    pub stopping: CancellationToken,
}

impl Context {
    pub fn now(&self) -> Timestamp {
        self.settings.now()
    }

    /// The address of a thread of this environment.
    pub fn address(&self, thread: &ThreadId) -> Address {
        Address::new(self.environment.clone(), thread.clone())
    }

    /// Whether the thread at `address` is of this environment.
    pub fn is_local(&self, address: &Address) -> bool {
        address.environment == self.environment
    }

    /// Counts the refusal of something other than a thread's call. `actor` is written as in the audit log.
    pub fn count_refusal(&self, actor: &str, action: &'static str, code: Code) {
        let counted = Counted { action, code: Some(code), asker: Some(actor.into()), ..Counted::default() };
        self.counters.count(counted, self.now());
    }

    /// Counts the refusal of a thread's call before the access check, which counts its own.
    pub fn count_thread_refusal(&self, thread: &ThreadId, action: &'static str, code: Code) {
        let caller = Some(self.address(thread));
        self.counters.count(Counted { caller, action, code: Some(code), ..Counted::default() }, self.now());
    }
}
