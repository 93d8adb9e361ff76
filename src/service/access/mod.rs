//! The one access check. It gathers the facts from the store, asks `grant::Request`, and alone makes a [`Permit`].

mod claims;
mod permit;

use std::{iter, sync::Arc};

pub(super) use claims::current_copy;
pub(crate) use permit::{Actor, Caller, Permit, Placed, active_thread, party};

use super::{ReadTx, Refusal, Result, links::protocol::Presented, tally::Counted};
use crate::{
    grant::{
        Action, Allowed, Basis, Denial, LookupError, Party, Refused, Request, RevocationId, RevocationList, Target,
        Token,
    },
    model::{Address, Operation},
    store::{
        self,
        tables::{PAUSE, REVOKED},
    },
};

impl RevocationList for ReadTx<'_> {
    fn is_revoked(&self, id: &RevocationId) -> Result<bool, LookupError> {
        Ok(self.db.has(&REVOKED, id)?)
    }
}

impl From<store::Error> for Refused {
    fn from(error: store::Error) -> Self {
        Denial::Unavailable(error.to_string()).into()
    }
}

/// Which grants may allow a call.
#[derive(Clone, Debug, Default)]
pub(crate) enum Using {
    /// The caller's own, oldest first, then its rights to reply.
    #[default]
    Any,
    /// Only the grant with this id, as the caller wrote it.
    Id(String),
    /// Only this copy of a stored grant's token, perhaps attenuated offline.
    Token(Token),
    /// The tokens that another environment presents for one of its threads.
    Presented(Arc<[Presented]>),
}

/// A call, put as facts.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub caller: Party,
    pub action: Action,
    pub target: Target,
    pub using: Using,
    /// Asks about a reply alone, taking it as given that the target messaged the caller under any grant that allowed it.
    pub vouched_reply: bool,
}

impl Question {
    pub fn new(caller: Party, action: Action, target: Target) -> Self {
        Self { caller, action, target, using: Using::Any, vouched_reply: false }
    }

    /// The verdict. It changes nothing and counts nothing.
    pub fn decide(&self, tx: ReadTx) -> Result<Allowed, Refused> {
        let allowed = self.decide_unpaused(tx)?;
        if !matches!(allowed.basis, Basis::OwnProject) && tx.db.has(&PAUSE, &())? {
            return Err(Refused { grant: allowed.grant().map(|grant| grant.id().clone()), ..Denial::Paused.into() });
        }
        Ok(allowed)
    }

    /// The verdict as it would be if the user had not paused.
    pub fn decide_unpaused(&self, tx: ReadTx) -> Result<Allowed, Refused> {
        let environment = tx.service.environment.clone();
        let mut request = Request::new(environment, self.caller.clone(), self.action, self.target.clone());
        request = request.attached(self.is_attached(tx)?);
        if let Some(named) = self.named(tx) {
            request = request.naming(named);
        }
        // Lazily, since most calls are decided by the first claim or by none.
        request.decide(iter::once(()).flat_map(|()| self.claims(tx)), &tx, tx.now)
    }

    /// The verdict, with a refusal or a read across projects counted for the audit log, and the grant's use noted.
    pub fn decide_and_count(&self, tx: ReadTx, asker: Option<&str>) -> Result<Allowed> {
        self.decide_and_count_if(tx, asker, |_| Ok(()))
    }

    /// As `decide_and_count`, where `also` may still refuse what the rules allow. It can allow nothing.
    pub fn decide_and_count_if(
        &self,
        tx: ReadTx,
        asker: Option<&str>,
        also: impl FnOnce(&Allowed) -> Result<()>,
    ) -> Result<Allowed> {
        let verdict = self.decide(tx);
        let project = match &self.target {
            Target::Project(project) | Target::Thread(Party { project, .. }) => Some(project),
            _ => None,
        };
        let count = |grant, code| {
            let (caller, thread) = (Some(self.caller.address.clone()), self.target_address().cloned());
            let (action, project, asker) = (self.action_word(), project.cloned(), asker.map(Into::into));
            tx.service.count(Counted { caller, action, thread, project, grant, code, asker }, tx.now);
        };
        match verdict {
            Ok(allowed) => {
                let grant = || allowed.grant().map(|grant| grant.id().clone());
                also(&allowed).inspect_err(|refusal| count(grant(), Some(refusal.code)))?;
                match &allowed.basis {
                    Basis::Grant(grant) => tx.service.note_use(grant.id(), self.operations(), project, tx.now),
                    Basis::Reply(grant) => tx.service.note_use(grant.id(), &[Operation::Reply], None, tx.now),
                    _ => {}
                }
                // A message that is sent here gets an entry of its own.
                let sent_here = asker.is_none() && self.action.operation() == Some(Operation::Send);
                if !matches!(allowed.basis, Basis::OwnProject) && !sent_here {
                    count(grant(), None);
                }
                Ok(allowed)
            }
            Err(refused) => {
                let grant = refused.grant.clone();
                let refusal = self.refusal(refused);
                count(grant, Some(refusal.code));
                Err(refusal)
            }
        }
    }

    /// A denial of this question, as the caller hears it.
    pub fn refusal(&self, refused: Refused) -> Refusal {
        if (self.action, &refused.denial) == (Action::List, &Denial::OutOfReach) {
            Refusal::no_such_project()
        } else {
            refused.into()
        }
    }

    fn operations(&self) -> &'static [Operation] {
        match self.action {
            Action::List => &[Operation::List],
            Action::Read => &[Operation::Read],
            Action::Wait => &[Operation::Wait],
            Action::Send(_) => &[Operation::Send],
            Action::SendForResult(_) => &[Operation::Send, Operation::Wait],
            Action::Interrupt => &[],
        }
    }

    fn action_word(&self) -> &'static str {
        if self.vouched_reply {
            "reply"
        } else {
            self.operations().first().map_or("interrupt", |operation| operation.as_str())
        }
    }

    fn target_address(&self) -> Option<&Address> {
        match &self.target {
            Target::Thread(Party { address, .. }) | Target::Unknown(address) => Some(address),
            _ => None,
        }
    }
}

/// None for a denial. A fault stays a fault, so that nothing is dropped because the store could not be read.
pub(crate) fn unless_refused<T>(verdict: Result<T, Refused>) -> Result<Option<T>> {
    match verdict {
        Err(fault) if matches!(fault.denial, Denial::Unavailable(_)) => Err(fault.into()),
        verdict => Ok(verdict.ok()),
    }
}
