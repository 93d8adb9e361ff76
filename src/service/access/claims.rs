//! Finds, in the store, the grants and attachments that a question could rest on.

use super::{Question, Using};
use crate::{
    grant::{Allowed, Basis, Claim, Denial, Party, Refused, Target, VerifiedGrant},
    model::{Address, EnvironmentId, GrantId},
    service::{
        ReadTx, grant_index, grants,
        links::{inbound, protocol::Presented},
    },
    store::{
        self,
        tables::{ATTACHMENTS, GRANTS, GrantRecord, Holder, MESSAGED, Reach, Reached},
    },
};

impl Question {
    pub(super) fn is_attached(&self, tx: ReadTx) -> Result<bool, store::Error> {
        let here = |address: &&Address| address.environment == tx.service.environment;
        let (Some(caller), Some(target)) =
            (Some(&self.caller.address).filter(here), self.target_address().filter(here))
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
            Using::Any | Using::Presented(_) => None,
            Using::Id(id) => Some(stored(id.parse().ok()).and_then(|record| {
                let part = self.part_in(tx, &record)?;
                match self.rights_abroad(tx, &record)?.pop().filter(|_| !self.vouched_reply) {
                    Some(newest) => Ok(part(inbound::presented(tx, self.target_environment(tx), &newest)?)),
                    None => Ok(part(grants::usable(tx, &record)?)),
                }
            })),
            Using::Token(token) => Some((|| {
                let presented = tx.service.keys().verifier.verify(token).map_err(Denial::from)?;
                let record = stored(Some(presented.id().clone()))?;
                let part = self.part_in(tx, &record)?;
                Ok(part(current_copy(tx, &record, presented)?))
            })()),
        }
    }

    /// The caller's part in a grant that it names.
    fn part_in(&self, tx: ReadTx, record: &GrantRecord) -> Result<fn(VerifiedGrant) -> Claim, Refused> {
        let caller = &self.caller.address;
        let here = caller.environment == tx.service.environment;
        let holds = match &record.holder {
            Holder::Thread(thread) => here && *thread == caller.thread,
            Holder::Environment(environment) => *environment == caller.environment,
            Holder::Abroad { thread, .. } if here && *thread == caller.thread => return Ok(Claim::elsewhere),
            Holder::Abroad { .. } => false,
        };
        if self.vouched_reply && !matches!(record.holder, Holder::Abroad { .. }) {
            return Ok(Claim::replier);
        }
        if holds {
            return Ok(Claim::holder);
        }
        let messaged = tx.db.scan(&MESSAGED, &(record.id.clone(), caller.thread.clone())).into_vec()?;
        match messaged.iter().any(|it| Some(&it.sender) == self.target_address()) {
            _ if messaged.is_empty() || !here => Err(Denial::UnknownGrant.into()),
            true => Ok(Claim::replier),
            false => Ok(Claim::elsewhere),
        }
    }

    fn target_environment<'a>(&'a self, tx: ReadTx<'a>) -> &'a EnvironmentId {
        self.target_address().map_or(&tx.service.environment, |address| &address.environment)
    }

    /// If the target messaged the caller over the link `record`: the tokens of the source's grants that it used, with
    /// the ended ones first.
    fn rights_abroad(&self, tx: ReadTx, record: &GrantRecord) -> Result<Vec<Presented>, Refused> {
        let (Holder::Environment(source), Some(target)) = (&record.holder, self.target_address()) else {
            return Ok(Vec::new());
        };
        let messaged =
            tx.db.get(&MESSAGED, &(record.id.clone(), self.caller.address.thread.clone(), target.clone()))?;
        let origins = messaged
            .filter(|_| self.caller.address.environment == tx.service.environment)
            .into_iter()
            .flat_map(|it| it.origin_grants);
        let mut rights: Vec<_> =
            origins.map(|origin| inbound::returning(tx, record, &origin)).collect::<Result<_, _>>()?;
        rights.sort_by_cached_key(|right| {
            inbound::presented(tx, source, right).is_ok_and(|it| it.check_live(&tx, tx.now).is_ok())
        });
        Ok(rights)
    }

    pub(super) fn claims<'a>(&'a self, tx: ReadTx<'a>) -> Box<dyn Iterator<Item = Result<Claim, Refused>> + 'a> {
        if let Using::Presented(tokens) = &self.using {
            let source = &self.caller.address.environment;
            return Box::new(tokens.iter().map(move |token| inbound::presented(tx, source, token).map(Claim::holder)));
        }
        let here = |address: &&Address| address.environment == tx.service.environment;
        let caller = Some(&self.caller.address).filter(here).map(|address| address.thread.clone());
        let (held, owed) = if self.vouched_reply {
            let sender = self.target_address().filter(here).map(|address| address.thread.clone());
            (None, sender.zip(Some(Reach::Project(self.caller.project.clone()))))
        } else {
            let project = match &self.target {
                Target::Project(project) | Target::Thread(Party { project, .. }) => Some(project.clone()),
                _ => None,
            };
            (
                caller.clone().zip(project.map(Reach::Project)),
                caller.zip(self.target_address().cloned().map(Reach::Sender)),
            )
        };
        let records = move |key: Option<_>| {
            let reached = key.into_iter().flat_map(move |(thread, reach)| grant_index::reaching(tx, thread, reach));
            reached.map(move |reached: Result<Reached, _>| Ok::<_, Refused>(tx.db.need(&GRANTS, &reached?.grant)?))
        };
        let held = records(held).map(move |record| grants::usable(tx, &record?).map(Claim::holder));
        let tokens = move |record: GrantRecord| match &record.holder {
            Holder::Environment(source) => {
                Ok(self.rights_abroad(tx, &record)?.iter().map(|right| inbound::presented(tx, source, right)).collect())
            }
            _ => Ok(vec![grants::usable(tx, &record)]),
        };
        let owed =
            records(owed).flat_map(move |record| record.and_then(tokens).unwrap_or_else(|fault| vec![Err(fault)]));
        Box::new(held.chain(owed.map(|token| token.map(Claim::replier))))
    }

    /// For a call across a link: which of the source's grants allowed it.
    pub(super) fn origin(&self, tx: ReadTx, allowed: &Allowed) -> Result<Option<Presented>, Refused> {
        let (source, tokens) = match (&self.using, &allowed.basis) {
            (Using::Presented(tokens), _) => (&self.caller.address.environment, tokens.to_vec()),
            (_, Basis::Reply(grant)) if *self.target_environment(tx) != tx.service.environment => {
                (self.target_environment(tx), self.rights_abroad(tx, &tx.db.need(&GRANTS, grant.id())?)?)
            }
            _ => return Ok(None),
        };
        let used = |token: VerifiedGrant| {
            allowed.grant().is_some_and(|grant| grant.revocation_ids() == token.revocation_ids())
        };
        Ok(tokens.into_iter().find(|token| inbound::presented(tx, source, token).is_ok_and(used)))
    }
}

/// A presented token counts only if it holds the stored token's last block, so older and wider copies are dead.
pub(in crate::service) fn current_copy(
    tx: ReadTx,
    record: &GrantRecord,
    presented: VerifiedGrant,
) -> Result<VerifiedGrant, Refused> {
    let stored = grants::usable(tx, record)?;
    if presented.descends_from(&stored) {
        return Ok(presented);
    }
    let denial = stored.check_live(&tx, tx.now).err().unwrap_or(Denial::Superseded);
    Err(Refused::under(record.id.clone(), denial))
}
