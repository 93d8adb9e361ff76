//! Storing a grant's new token or its revocation, with the index, the audit entry and the wake-ups that go with it.

use super::{index, stored, tasks};
use crate::{
    kernel::{
        Result, WriteTx,
        audit::{self, By, Event, Fact, GrantDetail},
        context::DomainEvent,
        store::{
            Change,
            tables::{GRANTS, GrantRecord, Holder, REVOKED},
        },
    },
    model::{GrantId, Revoked, Terms},
};

/// Stores a grant's current token, and records what it now allows.
pub(in crate::kernel) fn save<'a>(
    tx: &mut WriteTx,
    record: &'a GrantRecord,
    by: &By,
    fact: fn(GrantDetail<'a>) -> Fact<'a>,
) -> Result<()> {
    let grant = stored::verified(tx.read(), record)?;
    index::add(tx, record, &grant)?;
    let detail =
        GrantDetail { holder: &record.holder, terms: Terms::of(grant.token_scope()), key_id: grant.root_key_id() };
    store(tx, record, Event::new(by, fact(detail)))?;
    tasks::update_exhausted(tx, &record.id)
}

/// Ends a grant and all that was derived from it. Doing so again changes nothing.
pub(in crate::kernel) fn revoke(tx: &mut WriteTx, mut record: GrantRecord, by: &By, why: &str) -> Result<GrantRecord> {
    if record.revoked_at.is_some() {
        return Ok(record);
    }
    let grant = stored::verified(tx.read(), &record)?;
    let first_own = if let Holder::Remote { first_block, .. } = record.holder { first_block } else { 0 };
    let id = grant.revocation_ids().get(first_own).ok_or(crate::kernel::store::Error::Damaged("grants"))?;
    tx.db.put(&REVOKED, id, &tx.now)?;
    (record.revoked_at, record.revoked_seq) = (Some(tx.now), audit::length(tx.read())? + 1);
    record.revoked = Some(Revoked { by: by.to_string(), reason: Some(why.into()) });
    index::end(tx, &record, &grant)?;
    let fact = Fact::GrantRevoked { revocation_id: id.to_string(), reason: why };
    store(tx, &record, Event::new(by, fact)).map(|()| record)
}

/// Revokes grants for the user.
pub(in crate::kernel) fn revoke_each(tx: &mut WriteTx, records: Vec<GrantRecord>, why: &str) -> Result<Vec<GrantId>> {
    records.into_iter().map(|record| Ok(revoke(tx, record, &By::User, why)?.id)).collect()
}

fn store(tx: &mut WriteTx, record: &GrantRecord, event: Event) -> Result<()> {
    tx.db.put(&GRANTS, &record.id, record)?;
    tx.db.announce(Change::Authority);
    if let Some(thread) = record.holder.thread() {
        tx.db.announce(Change::Thread(thread.clone()));
    }
    tx.emit(DomainEvent::GrantChanged(record.id.clone()));
    event.grant(record.id.clone()).thread(record.holder.thread().map(|id| tx.context.address(id))).record(tx)
}
