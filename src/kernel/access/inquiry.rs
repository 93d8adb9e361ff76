//! Asking what a call would get.

use super::request::AccessRequest;
use crate::{
    grant::{Allowed, Refused, VerifiedGrant},
    kernel::{ReadTx, grants, store::tables::GrantRecord},
    model::{EnvironmentId, Timestamp},
};

/// It gives the access check's own verdicts, and counts none. It may suppose another time, or a grant that does not exist,
/// so it never gives out its transaction, and no permit can be made from it.
#[derive(Clone, Copy)]
pub(crate) struct Inquiry<'tx> {
    pub(in crate::kernel) tx: ReadTx<'tx>,
}

impl<'tx> Inquiry<'tx> {
    pub fn new(tx: ReadTx<'tx>) -> Self {
        Self { tx }
    }

    /// For the review, which asks about each grant many times, and has its tokens evaluated in the faster way.
    pub fn for_analysis(tx: ReadTx<'tx>) -> Self {
        Self { tx: ReadTx { for_analysis: true, ..tx } }
    }

    /// With the clock moved, and all else as it is.
    pub fn at(self, now: Timestamp) -> Self {
        Self { tx: ReadTx { now, ..self.tx } }
    }

    pub fn now(self) -> Timestamp {
        self.tx.now
    }

    pub fn decide(self, request: &AccessRequest) -> Result<Allowed, Refused> {
        request.decide(self.tx)
    }

    /// The verdict as it would be if the user had not paused.
    pub fn decide_unpaused(self, request: &AccessRequest) -> Result<Allowed, Refused> {
        request.decide_unpaused(self.tx)
    }

    /// As `decide_unpaused`, if `grant` were the only one, and `environment` decided. The grant need not be stored, and is
    /// taken not to be revoked.
    pub fn decide_under(
        self,
        request: &AccessRequest,
        environment: &EnvironmentId,
        grant: &VerifiedGrant,
        tasks_used: u64,
    ) -> Result<Allowed, Refused> {
        request.decide_under(self.tx, environment, grant, tasks_used)
    }

    /// The grant's token, if the grant has not ended.
    pub fn live_token(self, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
        grants::live(self.tx, record)
    }
}
