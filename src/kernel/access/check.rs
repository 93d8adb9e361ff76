//! Deciding a request, and counting the verdict for the audit log.

use std::{collections::BTreeSet, iter};

use super::request::{AccessRequest, GrantSelector};
use crate::{
    grant::{Action, Allowed, Basis, Claim, Denial, Limit, Refused, Request, Target, VerifiedGrant},
    kernel::{
        Code, ReadTx, Refusal, Result,
        context::counters::{Counted, Usage},
        store::tables::{PAUSE, PROJECTS, THREADS},
    },
    model::{EnvironmentId, GrantId, Operation},
};

impl AccessRequest {
    /// The verdict. It changes nothing and counts nothing.
    pub(in crate::kernel) fn decide(&self, tx: ReadTx) -> Result<Allowed, Refused> {
        let allowed = self.decide_unpaused(tx)?;
        if !matches!(allowed.basis, Basis::OwnProject) && tx.db.has(&PAUSE, &())? {
            return Err(Refused { grant: allowed.grant().map(|grant| grant.id().clone()), ..Denial::Paused.into() });
        }
        Ok(allowed)
    }

    /// The verdict as it would be if the user had not paused.
    pub(in crate::kernel) fn decide_unpaused(&self, tx: ReadTx) -> Result<Allowed, Refused> {
        let mut request = self.for_rules(tx, &tx.context.environment).attached(self.is_attached(tx)?);
        let counted = |claim: Result<Claim, Refused>| self.with_task_count(tx, claim?);
        if let Some(named) = self.named(tx) {
            request = request.naming(counted(named));
        }
        // Lazily, since most calls are decided by the first claim or by none.
        let verdict = request.decide(iter::once(()).flat_map(|()| self.claims(tx)).map(counted), &tx, tx.now);
        self.unless_start_denied(tx, verdict.map_err(|refused| blame_thread_limit(tx, refused))?)
    }

    /// As `decide_unpaused`, if `grant` were the only one, and `environment` decided. The grant need not be stored, and
    /// the caller vouches that it has not been revoked.
    pub(in crate::kernel) fn decide_under(
        &self,
        tx: ReadTx,
        environment: &EnvironmentId,
        grant: &VerifiedGrant,
        tasks_used: u64,
    ) -> Result<Allowed, Refused> {
        let claim = if self.vouched_reply { Claim::replier } else { Claim::holder };
        let claim = claim(grant.clone()).with_tasks_used(tasks_used);
        let allowed = self.for_rules(tx, environment).decide([Ok(claim)], &BTreeSet::new(), tx.now)?;
        // Only another environment knows which agents its projects have.
        if *environment == tx.context.environment { self.unless_start_denied(tx, allowed) } else { Ok(allowed) }
    }

    fn for_rules(&self, tx: ReadTx, environment: &EnvironmentId) -> Request {
        let mut caller = self.caller.clone();
        caller.modes = tx.context.config.limits.cap_thread(caller.modes);
        Request::new(environment.clone(), caller, self.action, self.target.clone())
    }

    fn unless_start_denied(&self, tx: ReadTx, allowed: Allowed) -> Result<Allowed, Refused> {
        match self.start_denial(tx)? {
            Some(denial) => Err(Refused { grant: allowed.grant().map(|grant| grant.id().clone()), ..denial.into() }),
            None => Ok(allowed),
        }
    }

    /// What forbids a start that the table allows.
    fn start_denial(&self, tx: ReadTx) -> Result<Option<Denial>, Refused> {
        let Some(project) = self.target_project().filter(|_| self.action.starts()) else { return Ok(None) };
        let caller =
            tx.db.get(&THREADS, &self.caller.address.thread)?.filter(|_| tx.context.is_local(&self.caller.address));
        let has_agents = tx.db.get(&PROJECTS, project)?.is_some_and(|project| !project.agents.is_empty());
        Ok(caller
            .filter(|it| !it.may_start_threads())
            .map(|_| Denial::StartedByAgent)
            .or((!has_agents).then_some(Denial::NoStartableAgent)))
    }

    /// The verdict, with a refusal counted. `asker` is set when another server asks.
    pub(in crate::kernel) fn decide_counting_refusal(&self, tx: ReadTx, asker: Option<&str>) -> Result<Allowed> {
        self.decide(tx).map_err(|refused| {
            let grant = refused.grant.clone();
            let refusal = self.name_own_modes(tx, self.refusal(refused));
            self.count(tx, asker, grant, Some(refusal.code));
            refusal
        })
    }

    /// Records what the grant that allowed the request was needed for, and gives that. Every allow that lets something
    /// through comes here, or the review would offer to take away what is in use.
    pub(in crate::kernel) fn note_use(&self, tx: ReadTx, allowed: &Allowed) -> Option<Usage> {
        let (grant, usage) = match &allowed.basis {
            Basis::OwnProject | Basis::Attachment => return None,
            Basis::Grant(grant) => (grant, Usage::of_call(self.action.needs(), self.target_project(), tx.now)),
            Basis::Reply(grant) => (grant, Usage::of_call(&[Operation::Reply], Some(&self.caller.project), tx.now)),
        };
        tx.context.counters.note_use(grant.id(), &usage);
        Some(usage)
    }

    /// Counts a call across projects.
    pub(in crate::kernel) fn count_allowed(&self, tx: ReadTx, asker: Option<&str>, allowed: &Allowed) {
        if matches!(allowed.basis, Basis::OwnProject) {
            return;
        }
        // A message that is stored here gets an entry of its own.
        if asker.is_some() || !self.action.delivers() {
            self.count(tx, asker, allowed.grant().map(|grant| grant.id().clone()), None);
        }
    }

    /// Counts the request as allowed or, with a code, as refused.
    pub(in crate::kernel) fn count(&self, tx: ReadTx, asker: Option<&str>, grant: Option<GrantId>, code: Option<Code>) {
        let counted = Counted {
            caller: Some(self.caller.address.clone()),
            action: if self.vouched_reply && self.action != Action::Ask { "reply" } else { self.action.name() },
            thread: self.target.address().cloned(),
            project: self.target_project().cloned(),
            asker: asker.map(Into::into),
            grant,
            code,
        };
        tx.context.counters.count(counted, tx.now);
    }

    /// Adds the caller's modes to a refusal that they cause. An agent may be in broader ones, and not know.
    fn name_own_modes(&self, tx: ReadTx, refusal: Refusal) -> Refusal {
        let own = tx.context.config.limits.cap_thread(self.caller.modes);
        match &self.target {
            Target::Thread(target) if !target.modes.within(own) => refusal.naming_callers_modes(own),
            _ => refusal,
        }
    }

    /// A denial of this request, as the caller is told it.
    pub fn refusal(&self, refused: Refused) -> Refusal {
        if self.action.is_on_project() && refused.denial == Denial::OutOfReach {
            Refusal::no_such_project()
        } else if matches!(self.using, GrantSelector::Presented(_)) {
            // The id is the link's, and the cause may lie in what the source added to its token.
            Refused { grant: None, ..refused }.into()
        } else {
            refused.into()
        }
    }
}

/// Names `max_thread_runtime_mode` where it keeps every caller from the target.
fn blame_thread_limit(tx: ReadTx, refused: Refused) -> Refused {
    match (&refused.denial, tx.context.config.limits.max_thread_runtime_mode) {
        (Denial::RuntimeEscalation(mode), Some(most)) if *mode > most => {
            Refused { denial: Denial::Limit(Limit::ThreadRuntimeMode(most)), ..refused }
        }
        _ => refused,
    }
}
