//! The read and write transactions that use cases run in.

use std::collections::VecDeque;

use super::{refusal::Result, state::Context};
use crate::{
    grant::{LookupError, RevocationId, RevocationList},
    kernel::store::{Read, Write, tables::REVOKED},
    model::{EnvironmentId, GrantId, Run, ThreadId, Timestamp},
};

/// The most rows that maintenance drops in one request, so that a revoke never waits long behind it.
pub(crate) const CHUNK: usize = 500;

/// One consistent state, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct ReadTx<'tx> {
    pub db: &'tx dyn Read,
    pub context: &'tx Context,
    pub(in crate::kernel) now: Timestamp,
    /// The review is asking what calls would get, and none is being allowed.
    pub(in crate::kernel) for_analysis: bool,
}

impl ReadTx<'_> {
    pub fn now(&self) -> Timestamp {
        self.now
    }
}

impl RevocationList for ReadTx<'_> {
    fn is_revoked(&self, id: &RevocationId) -> Result<bool, LookupError> {
        Ok(self.db.has(&REVOKED, id)?)
    }
}

/// Something that happened in a transaction and that has consequences in a later module. `dispatch` applies those
/// before the transaction ends.
#[derive(Debug)]
pub(crate) enum DomainEvent {
    ThreadChanged(ThreadId),
    /// It was archived, or is about to be deleted.
    ThreadArchived(ThreadId),
    /// A grant was minted, got a new token or was revoked.
    GrantChanged(GrantId),
    /// A link's source has changed, renewed or revoked some of its own grants.
    SourceGrantsChanged(EnvironmentId),
    RunEnded(ThreadId, Box<Run>),
    /// A managed thread that waits for a working slot may be able to start.
    SlotsChanged,
}

/// Proof that the server's own tasks are acting, and no request's handler. It can run what was admitted and take access
/// away, but neither grant nor speak for anyone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Server(());

impl Server {
    pub(in crate::kernel) fn new() -> Self {
        Self(())
    }
}

/// How the kernel has the code that runs threads act, in the same transaction.
#[derive(Clone, Copy)]
pub(crate) struct Hosts {
    pub on_event: fn(&mut WriteTx, Server, &DomainEvent) -> Result<()>,
    /// Called once no event is left, if one of them may have freed a working slot or wanted one.
    pub fill_slots: fn(&mut WriteTx, Server) -> Result<()>,
    /// What the thread's agent waits to be allowed to do, in its words.
    pub pending_action: fn(ReadTx, &ThreadId) -> Result<Option<String>>,
}

/// One request's turn in the writer.
pub(crate) struct WriteTx<'tx> {
    pub db: &'tx mut dyn Write,
    pub context: &'tx Context,
    pub(in crate::kernel) now: Timestamp,
    pub(in crate::kernel) hosts: Hosts,
    events: VecDeque<DomainEvent>,
    /// The threads that are being changed, innermost last.
    pub(super) open_threads: Vec<ThreadId>,
}

impl<'tx> WriteTx<'tx> {
    pub(super) fn new(db: &'tx mut dyn Write, context: &'tx Context, hosts: Hosts) -> Self {
        Self { db, context, hosts, now: context.now(), events: VecDeque::new(), open_threads: Vec::new() }
    }

    /// The state with this request's writes so far.
    pub fn read(&self) -> ReadTx<'_> {
        ReadTx { db: &*self.db, context: self.context, now: self.now, for_analysis: false }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Has the working slots given out again before the request ends.
    pub fn note_slots_changed(&mut self) {
        self.emit(DomainEvent::SlotsChanged);
    }

    pub(in crate::kernel) fn emit(&mut self, event: DomainEvent) {
        self.events.push_back(event);
    }

    /// The oldest event that has not been dispatched.
    pub(in crate::kernel) fn next_event(&mut self) -> Option<DomainEvent> {
        self.events.pop_front()
    }
}
