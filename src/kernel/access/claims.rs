//! Finds, in the store, the grants and attachments that could allow a request.

use super::{
    presented::{self, Presented},
    request::{AccessRequest, GrantSelector, TaskCount},
};
use crate::{
    grant::{Allowed, Basis, Claim, Denial, Refused, VerifiedGrant},
    kernel::{
        ReadTx, Result,
        grants::{self, index, tasks},
        store::{
            self,
            tables::{ATTACHMENTS, GRANTS, GrantRecord, Holder, MESSAGED, Reach, Reached, THREADS},
        },
    },
    model::{Address, EnvironmentId, GrantId},
};

impl AccessRequest {
    pub(super) fn is_attached(&self, tx: ReadTx) -> Result<bool, store::Error> {
        let here = |address: &&Address| address.environment == tx.context.environment;
        let (Some(caller), Some(target)) =
            (Some(&self.caller.address).filter(here), self.target.address().filter(here))
        else {
            return Ok(false);
        };
        Ok(tx.db.scan(&ATTACHMENTS, &(caller.thread.clone(), target.thread.clone())).first()?.is_some())
    }

    pub(super) fn named(&self, tx: ReadTx) -> Option<Result<Claim, Refused>> {
        let stored = |id: Option<GrantId>| {
            let record = id.map(|id| tx.db.get(&GRANTS, &id)).transpose()?.flatten();
            record.ok_or(Refused::from(Denial::UnknownGrant))
        };
        match &self.using {
            GrantSelector::Any | GrantSelector::Presented(_) => None,
            GrantSelector::Id(id) => Some(stored(id.parse().ok()).and_then(|record| {
                let role = self.role_in(tx, &record)?;
                match self.remote_rights(tx, &record)?.pop().filter(|_| !self.vouched_reply) {
                    Some(newest) => Ok(role(presented::verify(tx, self.target_environment(tx), &newest)?)),
                    None => Ok(role(grants::usable(tx, &record)?)),
                }
            })),
            GrantSelector::Token(token) => Some((|| {
                let presented = tx.context.keys.verifier().verify(token).map_err(Denial::from)?;
                let record = stored(Some(presented.id().clone()))?;
                let role = self.role_in(tx, &record)?;
                Ok(role(presented::current_copy(tx, &record, presented)?))
            })()),
        }
    }

    /// The caller's role in a grant that it names.
    fn role_in(&self, tx: ReadTx, record: &GrantRecord) -> Result<fn(VerifiedGrant) -> Claim, Refused> {
        let caller = &self.caller.address;
        let here = caller.environment == tx.context.environment;
        let holds = match &record.holder {
            Holder::Thread(thread) => here && *thread == caller.thread,
            Holder::Environment(environment) => *environment == caller.environment,
            Holder::Remote { thread, .. } if here && *thread == caller.thread => return Ok(Claim::elsewhere),
            Holder::Remote { .. } => false,
        };
        if self.vouched_reply && !matches!(record.holder, Holder::Remote { .. }) {
            return Ok(Claim::replier);
        }
        if holds {
            return Ok(Claim::holder);
        }
        let messaged = tx.db.scan(&MESSAGED, &(record.id.clone(), caller.thread.clone())).into_vec()?;
        match messaged.iter().any(|it| Some(&it.sender) == self.target.address()) {
            _ if messaged.is_empty() || !here => Err(Denial::UnknownGrant.into()),
            true => Ok(Claim::replier),
            false => Ok(Claim::elsewhere),
        }
    }

    fn target_environment<'a>(&'a self, tx: ReadTx<'a>) -> &'a EnvironmentId {
        self.target.address().map_or(&tx.context.environment, |address| &address.environment)
    }

    /// If the target messaged the caller over the link `record`: the tokens of the source's grants that it used, with
    /// the ended ones first.
    fn remote_rights(&self, tx: ReadTx, record: &GrantRecord) -> Result<Vec<Presented>, Refused> {
        let (Holder::Environment(source), Some(target)) = (&record.holder, self.target.address()) else {
            return Ok(Vec::new());
        };
        let messaged =
            tx.db.get(&MESSAGED, &(record.id.clone(), self.caller.address.thread.clone(), target.clone()))?;
        let origins = messaged
            .filter(|_| self.caller.address.environment == tx.context.environment)
            .into_iter()
            .flat_map(|it| it.origin_grants);
        let mut rights: Vec<_> =
            origins.map(|origin| presented::for_replies(tx, record, &origin)).collect::<Result<_, _>>()?;
        rights.sort_by_cached_key(|right| {
            presented::verify(tx, source, right).is_ok_and(|it| it.check_live(&tx, tx.now).is_ok())
        });
        Ok(rights)
    }

    pub(super) fn claims<'a>(&'a self, tx: ReadTx<'a>) -> Box<dyn Iterator<Item = Result<Claim, Refused>> + 'a> {
        if let GrantSelector::Presented(tokens) = &self.using {
            let source = &self.caller.address.environment;
            let claim = move |token| {
                let grant = presented::verify(tx, source, token)?;
                self.holder_claim(tx, &tx.db.need(&GRANTS, grant.id())?, grant)
            };
            return Box::new(tokens.iter().filter_map(move |token| claim(token).transpose()));
        }
        let here = |address: &&Address| address.environment == tx.context.environment;
        let caller = Some(&self.caller.address).filter(here).map(|address| address.thread.clone());
        let (held, owed) = if self.vouched_reply {
            let sender = self.target.address().filter(here).map(|address| address.thread.clone());
            (None, sender.zip(Some(Reach::Project(self.caller.project.clone()))))
        } else {
            let project = self.target_project().cloned();
            (
                caller.clone().zip(project.map(Reach::Project)),
                caller.zip(self.target.address().cloned().map(Reach::Sender)),
            )
        };
        let records = move |key: Option<_>| {
            let reached = key.into_iter().flat_map(move |(thread, reach)| index::reaching(tx, thread, reach));
            reached.map(move |reached: Result<Reached, _>| Ok::<_, Refused>(tx.db.need(&GRANTS, &reached?.grant)?))
        };
        let claim = move |record: GrantRecord| match grants::usable(tx, &record) {
            Ok(grant) => self.holder_claim(tx, &record, grant),
            Err(ended) => {
                self.holder_claim(tx, &record, grants::verified(tx, &record)?)?.map_or(Ok(None), |_| Err(ended))
            }
        };
        let held = records(held).filter_map(move |record| record.and_then(claim).transpose());
        let tokens = move |record: GrantRecord| match &record.holder {
            Holder::Environment(source) => {
                Ok(self.remote_rights(tx, &record)?.iter().map(|right| presented::verify(tx, source, right)).collect())
            }
            _ => Ok(vec![grants::usable(tx, &record)]),
        };
        let owed =
            records(owed).flat_map(move |record| record.and_then(tokens).unwrap_or_else(|fault| vec![Err(fault)]));
        Box::new(held.chain(owed.map(|token| token.map(Claim::replier))))
    }

    /// The claim with its count of tasks, if its token has a budget.
    pub(super) fn with_task_count(&self, tx: ReadTx, claim: Claim) -> Result<Claim, Refused> {
        let grant = claim.grant().id();
        if claim.grant().token_scope().max_tasks().is_none() {
            return Ok(claim);
        }
        // A source counts against the budget in the blocks that it added, so here only the link's own may refuse.
        let is_within_link = || Ok::<_, Refused>(tasks::used_up(tx, grant)?.is_none());
        let count = match self.tasks {
            TaskCount::Zero => 0,
            TaskCount::Stored if matches!(self.using, GrantSelector::Presented(_)) && is_within_link()? => 0,
            TaskCount::Stored => tasks::used(tx, grant)?,
            TaskCount::Reported(Some(count)) => count.max(tasks::used(tx, grant)?),
            TaskCount::Reported(None) => return Ok(claim),
        };
        Ok(claim.with_tasks_used(count))
    }

    /// None if the grant ended before the target was created. Its denial would tell the holder that the thread exists.
    fn holder_claim(&self, tx: ReadTx, record: &GrantRecord, grant: VerifiedGrant) -> Result<Option<Claim>, Refused> {
        let ended =
            grants::end_of(record, grant.scope()).filter(|&(at, _)| at <= tx.now || record.revoked_at.is_some());
        if let (Some(ended), Some(target)) = (ended, self.target.address())
            && tx.db.get(&THREADS, &target.thread)?.is_some_and(|it| (it.created_at, it.created_seq) > ended)
        {
            return Ok(None);
        }
        Ok(Some(Claim::holder(grant)))
    }

    /// For a call across a link: which of the source's grants allowed it.
    pub(super) fn origin(&self, tx: ReadTx, allowed: &Allowed) -> Result<Option<Presented>, Refused> {
        let (source, tokens) = match (&self.using, &allowed.basis) {
            (GrantSelector::Presented(tokens), _) => (&self.caller.address.environment, tokens.to_vec()),
            (_, Basis::Reply(grant)) if *self.target_environment(tx) != tx.context.environment => {
                (self.target_environment(tx), self.remote_rights(tx, &tx.db.need(&GRANTS, grant.id())?)?)
            }
            _ => return Ok(None),
        };
        let used = |token: VerifiedGrant| {
            allowed.grant().is_some_and(|grant| grant.revocation_ids() == token.revocation_ids())
        };
        Ok(tokens.into_iter().find(|token| presented::verify(tx, source, token).is_ok_and(used)))
    }
}
