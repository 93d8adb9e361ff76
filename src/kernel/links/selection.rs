//! Which of a thread's grants the source presents for a call to another environment.

use super::protocol::MAX_BATCH;
use crate::{
    grant::{Action, Denial, Name, Refused},
    kernel::{
        ReadTx, Result,
        access::presented::Presented,
        grants::{self, index},
        store::tables::{GRANTS, GrantRecord, PAUSE, Reach},
    },
    model::{EnvironmentId, GrantId, RemoteThread, Thread, ThreadId},
};

/// `thread` as a destination is told of it. That knows nothing of the limits here, but starts no work in modes broader than
/// the caller's.
pub(super) fn caller(tx: ReadTx, thread: &Thread) -> RemoteThread {
    let limits = &tx.context.config.limits;
    RemoteThread::new(thread, thread.modes.as_caller(limits).meet(limits.grant_ceiling()))
}

pub(super) struct Selection<'a> {
    pub thread: &'a ThreadId,
    pub environment: &'a EnvironmentId,
    /// The id that the caller named.
    pub grant: Option<&'a str>,
    pub action: Action,
}

impl Selection<'_> {
    /// The grants that the caller holds or held in that environment, or the named one if it is among them.
    pub fn held(&self, tx: ReadTx) -> Result<Vec<GrantRecord>> {
        let thread = self.thread;
        let ids: Vec<GrantId> = match self.grant {
            Some(id) => id.parse().into_iter().collect(),
            None => {
                let reached = index::reaching(tx, thread.clone(), Reach::Environment(self.environment.clone()));
                reached.map(|reached| reached.map(|it| it.grant)).collect::<Result<_, _>>()?
            }
        };
        let mut records = Vec::new();
        for id in ids {
            records.extend(tx.db.get(&GRANTS, &id)?.filter(|record| record.holder.is_remote(thread, self.environment)));
        }
        Ok(records)
    }

    /// What the source can know: that the grant lives and lists the operation. This only ever refuses; the destination,
    /// which knows the target, decides.
    fn could_allow(&self, tx: ReadTx, record: &GrantRecord) -> Result<(), Refused> {
        let grant = grants::live(tx, record)?;
        let missing =
            |action: Action| action.needs().iter().find(|it| !grant.scope().admits(Name::Operation, it.as_str()));
        // Only the destination knows whether a run has started, and so which of the two a cancel needs.
        let may_cancel_started = self.action == Action::CancelQueued && missing(Action::Cancel).is_none();
        let denial = match missing(self.action).filter(|_| !may_cancel_started) {
            _ if self.action.needs().is_empty() => Denial::CuttingIn,
            Some(&operation) => Denial::OperationNotListed(operation),
            None if tx.db.has(&PAUSE, &())? => Denial::Paused,
            None => return Ok(()),
        };
        Err(Refused::under(record.id.clone(), denial))
    }

    /// The grants that could allow the call, or the denial of the one that came closest.
    pub fn select(&self, tx: ReadTx) -> Result<Result<Vec<Presented>, Refused>> {
        let (mut presented, mut closest) = (Vec::new(), Refused::from(Denial::OutOfReach));
        for record in self.held(tx)? {
            match self.could_allow(tx, &record) {
                Ok(()) if presented.len() == MAX_BATCH => break,
                Ok(()) => presented.push(Presented { grant_id: record.id, token: record.token }),
                Err(refused) if refused.denial.closeness() > closest.denial.closeness() => closest = refused,
                Err(_) => {}
            }
        }
        Ok(if presented.is_empty() { Err(closest) } else { Ok(presented) })
    }
}
