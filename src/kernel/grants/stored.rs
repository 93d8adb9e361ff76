//! A stored grant: its token, verified, and whether it has ended.

use super::{
    expiry, limits,
    linked::{self, OUTBOUND},
};
use crate::{
    grant::{Denial, Limit, Refused, Scope, VerifiedGrant},
    kernel::{
        Code, ReadTx, Refusal, Result,
        context::Revoke,
        store::tables::{EXPIRIES, GRANT_ORDER, GRANTS, GrantRecord, Holder},
    },
    model::{GrantId, GrantState, Terms, Timestamp},
};

pub(crate) fn find(tx: ReadTx, id: &GrantId) -> Result<GrantRecord> {
    tx.db.get(&GRANTS, id)?.ok_or_else(|| {
        Refusal::new(Code::GrantNotFound, format!("there is no grant {id}; `hallpass grant list --all` shows them"))
    })
}

/// The stored token, verified and within the limits. It may have ended.
pub(crate) fn verified(tx: ReadTx, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
    let link = match &record.holder {
        Holder::Remote { environment, .. } => Some(tx.db.need(&OUTBOUND, environment)?),
        Holder::Thread(_) | Holder::Environment(_) => None,
    };
    let verified = match &link {
        Some(link) => link.verify(tx.context, &record.token),
        None if tx.for_analysis => {
            tx.context.keys.verifier().verify_text(&record.token).map(VerifiedGrant::for_analysis)
        }
        None => tx.context.keys.verifier().verify_text(&record.token),
    };
    let grant = verified.map_err(|invalid| Refused::under(record.id.clone(), invalid.into()))?;
    let mut cap = limits::cap(tx, record, grant.token_scope()).map_err(|fault| Denial::Unavailable(fault.message))?;
    // An older grant was made from a link that this one has replaced.
    if let Some(link) = link.filter(|link| link.peer.created_at <= record.created_at) {
        cap = link.limits.added_to(cap, grant.token_scope());
    }
    Ok(grant.capped(cap))
}

/// The budget in the blocks that this environment added. A link's own is counted and enforced at its destination.
pub(super) fn own_budget(record: &GrantRecord, grant: &VerifiedGrant) -> Option<u64> {
    match record.holder {
        Holder::Remote { first_block, .. } => {
            Scope::from_iter(grant.blocks().iter().skip(first_block).flatten()).max_tasks()
        }
        Holder::Thread(_) | Holder::Environment(_) => grant.token_scope().max_tasks(),
    }
}

/// What the grant gets within the limits, with the budget that is counted here.
pub(crate) fn own_terms(record: &GrantRecord, grant: &VerifiedGrant) -> Terms {
    Terms { max_tasks: own_budget(record, grant), ..Terms::of(grant.scope()) }
}

/// As `verified`, but it refuses a grant that expired before the clock was set back.
fn unless_expired_earlier(tx: ReadTx, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
    let grant = verified(tx, record)?;
    if let (Some(end), None) = (grant.scope().expires_at(), record.revoked_at) {
        let indexed = grant.token_scope().expires_at().map(|own| tx.db.has(&EXPIRIES, &expiry::key(record, own)));
        let stored_as_expired = record.outlived_at.is_some() || indexed.transpose()? == Some(false);
        if (stored_as_expired || expiry::has_passed(tx, &record.id, end)) && tx.now < end {
            return Err(Refused::under(record.id.clone(), grant.expired(end)));
        }
    }
    Ok(grant)
}

/// The stored token, for deciding a call. It refuses what has ended in a way that the token itself cannot show.
pub(crate) fn usable(tx: ReadTx, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
    if has_unstored_revoke(tx, record).map_err(|fault| Denial::Unavailable(fault.message))? {
        return Err(Refused::under(record.id.clone(), Denial::Revoked));
    }
    unless_expired_earlier(tx, record)
}

/// The stored token, if the grant has not ended.
pub(crate) fn live(tx: ReadTx, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
    let grant = usable(tx, record)?;
    grant.check_live(&tx, tx.now).map(|()| grant).map_err(|ended| Refused::under(record.id.clone(), ended))
}

/// Whether the user has revoked the grant, or its link, though that is not stored.
fn has_unstored_revoke(tx: ReadTx, record: &GrantRecord) -> Result<bool> {
    let unstored = tx.context.unstored_revokes.lock();
    if unstored.is_empty() {
        return Ok(false);
    }
    let peer = match &record.holder {
        Holder::Thread(_) => None,
        Holder::Environment(source) => linked::inbound(tx, source)?.map(|link| link.peer),
        Holder::Remote { environment, .. } => linked::outbound(tx, environment)?.map(|link| link.peer),
    };
    let link = peer.map(|peer| Revoke::Link(peer.id));
    Ok(link.into_iter().chain([Revoke::Grant(record.id.clone())]).any(|it| unstored.contains_key(&it)))
}

/// A grant whose revoke is not stored stays `active`, so that the user revokes it again.
pub(crate) fn state(tx: ReadTx, record: &GrantRecord) -> Result<GrantState> {
    if record.revoked_at.is_some() {
        return Ok(GrantState::Revoked);
    }
    match unless_expired_earlier(tx, record).and_then(|grant| Ok(grant.check_live(&tx, tx.now)?)) {
        Ok(()) => Ok(GrantState::Active),
        Err(Refused { denial: Denial::Revoked, .. }) => Ok(GrantState::Revoked),
        Err(Refused { denial: Denial::Expired(_) | Denial::Limit(Limit::Lifetime(_)), .. }) => Ok(GrantState::Expired),
        Err(fault) => Err(fault.into()),
    }
}

/// The state of the grant with this id, if there is an id.
pub(crate) fn state_of(tx: ReadTx, id: Option<&GrantId>) -> Result<Option<GrantState>> {
    id.map(|id| state(tx, &tx.db.need(&GRANTS, id)?)).transpose()
}

/// When the grant ended or will end, to compare with a thread's `(created_at, created_seq)`.
pub(crate) fn end_of(record: &GrantRecord, scope: &Scope) -> Option<(Timestamp, u64)> {
    let revoked = record.revoked_at.map(|at| (at, record.revoked_seq));
    revoked.into_iter().chain(scope.expires_at().map(|at| (at, 0))).min()
}

/// The live grants that `wanted` picks, oldest first.
pub(crate) fn all_live(tx: ReadTx, wanted: impl Fn(&GrantRecord) -> bool) -> Result<Vec<GrantRecord>> {
    let mut live = Vec::new();
    for id in tx.db.all(&GRANT_ORDER) {
        let record = tx.db.need(&GRANTS, &id?)?;
        match wanted(&record).then(|| state(tx, &record)) {
            Some(Ok(GrantState::Active)) => live.push(record),
            // A token that does not verify allows nothing, and must not keep the others from being revoked.
            Some(Err(fault)) if fault.code != Code::GrantInvalid => return Err(fault),
            _ => {}
        }
    }
    Ok(live)
}

/// The grant itself or, if it was renewed, its newest successor.
pub(crate) fn newest_renewal(tx: ReadTx, mut record: GrantRecord) -> Result<GrantRecord> {
    while let Some(next) = &record.renewed_as {
        record = tx.db.need(&GRANTS, next)?;
    }
    Ok(record)
}
