//! The read and write transactions that use cases run in.

use std::collections::VecDeque;

use super::{refusal::Result, state::Context};
use crate::{
    grant::{LookupError, RevocationId, RevocationList},
    model::{EnvironmentId, GrantId, Run, ThreadId, Timestamp},
    store::{Read, Write, tables::REVOKED},
};

/// The most rows that maintenance drops in one request, so that a revoke never waits long behind it.
pub(crate) const CHUNK: usize = 500;

/// One consistent state, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct ReadTx<'tx> {
    pub db: &'tx dyn Read,
    pub context: &'tx Context,
    pub now: Timestamp,
    /// The review is asking what calls would get, and none is being allowed.
    pub for_analysis: bool,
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

/// One request's turn in the writer.
pub(crate) struct WriteTx<'tx> {
    pub db: &'tx mut dyn Write,
    pub context: &'tx Context,
    pub now: Timestamp,
    events: VecDeque<DomainEvent>,
    /// The threads that are being changed, innermost last.
    pub(super) open_threads: Vec<ThreadId>,
}

impl<'tx> WriteTx<'tx> {
    pub(super) fn new(db: &'tx mut dyn Write, context: &'tx Context) -> Self {
        Self { db, context, now: context.now(), events: VecDeque::new(), open_threads: Vec::new() }
    }

    /// The state with this request's writes so far.
    pub fn read(&self) -> ReadTx<'_> {
        ReadTx { db: &*self.db, context: self.context, now: self.now, for_analysis: false }
    }

    pub fn emit(&mut self, event: DomainEvent) {
        self.events.push_back(event);
    }

    /// The oldest event that has not been dispatched.
    pub fn next_event(&mut self) -> Option<DomainEvent> {
        self.events.pop_front()
    }
}
