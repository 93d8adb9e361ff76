//! Where each thread's grants and rights to reply lead, so that no call scans a table. The index only finds candidates:
//! the token decides. It follows the token alone, since the limits can differ from one start to the next.

use std::{collections::BTreeSet, iter, ops::Bound};

use super::{expiry, stored, tasks};
use crate::{
    grant::{Name, Scope, VerifiedGrant},
    kernel::{
        ReadTx, Result, WriteTx,
        context::CHUNK,
        store::{
            self,
            tables::{
                ENDED_REACH, EXPIRIES, GRANTS, GrantRecord, Holder, MESSAGED, Messaged, REACH, Reach, Reached, THREADS,
            },
        },
    },
    model::{Address, GrantId, GrantState, ThreadId, Timestamp},
};

/// How many of a remote sender's grants give a right to reply at once.
const MAX_ORIGIN_GRANTS: usize = 16;

/// The grants that may lead `thread` to `reach`, oldest first, and then the last one that did until it ended.
pub(crate) fn reaching(
    tx: ReadTx<'_>,
    thread: ThreadId,
    reach: Reach,
) -> impl Iterator<Item = Result<Reached, store::Error>> {
    let key = (thread, reach);
    tx.db.scan(&REACH, &key).chain(iter::once_with(move || tx.db.get(&ENDED_REACH, &key).transpose()).flatten())
}

/// The grants that the thread holds and that are neither revoked nor expired, oldest first.
pub(crate) fn live_grants(tx: ReadTx, thread: &ThreadId) -> Result<Vec<GrantRecord>> {
    let mut held = BTreeSet::new();
    for reached in tx.db.scan(&REACH, thread) {
        let Reached { reach: Reach::Project(_) | Reach::Environment(_), grant, serial, .. } = reached? else { break };
        held.insert((serial, grant));
    }
    let mut live = Vec::new();
    for (_, id) in held {
        let record = tx.db.need(&GRANTS, &id)?;
        if stored::state(tx, &record)? == GrantState::Active {
            live.push(record);
        }
    }
    Ok(live)
}

/// The holder's own rows.
fn rows(record: &GrantRecord, scope: &Scope) -> Vec<(ThreadId, Reach)> {
    match &record.holder {
        Holder::Thread(thread) => {
            scope.projects().into_iter().map(|project| (thread.clone(), Reach::Project(project))).collect()
        }
        Holder::Remote { thread, environment, .. } => vec![(thread.clone(), Reach::Environment(environment.clone()))],
        Holder::Environment(_) => Vec::new(),
    }
}

fn reached(record: &GrantRecord, reach: &Reach) -> Reached {
    Reached { reach: reach.clone(), grant: record.id.clone(), serial: record.serial, ended: None }
}

pub(super) fn add(tx: &mut WriteTx, record: &GrantRecord, grant: &VerifiedGrant) -> Result<()> {
    let scope = grant.token_scope();
    for (thread, reach) in rows(record, scope) {
        tx.db.put(&REACH, &(thread, reach.clone(), record.serial), &reached(record, &reach))?;
    }
    if let Some(end) = scope.expires_at() {
        tx.db.put(&EXPIRIES, &expiry::key(record, end), &record.id)?;
    }
    Ok(())
}

/// Takes out what `add` put in, before the grant gets another token. Rights to reply carry on.
pub(in crate::kernel) fn remove(tx: &mut WriteTx, record: &GrantRecord, grant: &VerifiedGrant) -> Result<()> {
    let scope = grant.token_scope();
    for (thread, reach) in rows(record, scope) {
        tx.db.remove(&REACH, &(thread, reach, record.serial))?;
    }
    if let Some(end) = scope.expires_at() {
        tx.db.remove(&EXPIRIES, &expiry::key(record, end))?;
    }
    Ok(())
}

/// Keeps of an ended grant only what is needed to say why a call is refused.
pub(super) fn end(tx: &mut WriteTx, record: &GrantRecord, grant: &VerifiedGrant) -> Result<()> {
    remove(tx, record, grant)?;
    tasks::forget_exhausted(tx, &record.id)?;
    let scope = grant.token_scope();
    let mut reached_last = rows(record, scope);
    for Messaged { thread, sender, .. } in tx.db.scan(&MESSAGED, &record.id).into_vec()? {
        let reach = Reach::Sender(sender);
        tx.db.remove(&REACH, &(thread.clone(), reach.clone(), record.serial))?;
        // A grant that had lost the replier's project must not hide one that reached the sender until it ended.
        if tx.db.get(&THREADS, &thread)?.is_some_and(|it| scope.admits(Name::TargetProject, it.project.as_str())) {
            reached_last.push((thread, reach));
        }
    }
    let ended = stored::end_of(record, grant.scope());
    for key in reached_last {
        // An expiry is stored after it happens, and by then a grant that lasted longer may have been revoked.
        if tx.db.get(&ENDED_REACH, &key)?.is_none_or(|known| known.ended <= ended) {
            tx.db.put(&ENDED_REACH, &key, &Reached { ended, ..reached(record, &key.1) })?;
        }
    }
    Ok(())
}

/// Gives `thread` the right to reply to `sender`, for as long as the grant allows.
pub(in crate::kernel) fn add_reply_right(
    tx: &mut WriteTx,
    grant: &GrantId,
    thread: &ThreadId,
    sender: &Address,
    origin: Option<&GrantId>,
) -> Result<()> {
    let key = (grant.clone(), thread.clone(), sender.clone());
    let known = tx.db.get(&MESSAGED, &key)?;
    if known.as_ref().is_some_and(|known| origin.is_none_or(|origin| known.origin_grants.contains(origin))) {
        return Ok(());
    }
    let mut origin_grants = known.map(|known| known.origin_grants).unwrap_or_default();
    origin_grants.extend(origin.cloned());
    // A source can make up any number of grants. The newest are the ones that may still live.
    origin_grants.drain(..origin_grants.len().saturating_sub(MAX_ORIGIN_GRANTS));
    tx.db.put(&MESSAGED, &key, &Messaged { thread: thread.clone(), sender: sender.clone(), origin_grants })?;
    let (record, reach) = (tx.db.need(&GRANTS, grant)?, Reach::Sender(sender.clone()));
    Ok(tx.db.put(&REACH, &(thread.clone(), reach.clone(), record.serial), &reached(&record, &reach))?)
}

/// Takes some expired grants out of the index, and says whether there may be more.
pub(in crate::kernel) fn drop_expired(tx: &mut WriteTx) -> Result<bool> {
    let until = (expiry::second(tx.now), u64::MAX);
    let due = tx.db.range(&EXPIRIES, Bound::Unbounded, Bound::Included(&until)).take(CHUNK / 10);
    let due = due.collect::<Result<Vec<_>, _>>()?;
    for id in &due {
        let record = tx.db.need(&GRANTS, id)?;
        let grant = stored::verified(tx.read(), &record)?;
        end(tx, &record, &grant)?;
    }
    Ok(due.len() == CHUNK / 10)
}

/// Takes out of the index a grant that was seen to have expired at `expired_at`, whatever the clock says now.
pub(in crate::kernel) fn store_expiry(tx: &mut WriteTx, id: &GrantId, expired_at: Timestamp) -> Result<()> {
    // A link's token, at the source, has no record.
    let Some(mut record) = tx.db.get(&GRANTS, id)? else { return Ok(()) };
    let grant = stored::verified(tx.read(), &record)?;
    let ends_by_limit = grant.cap().is_some_and(|cap| cap.ends_at == Some(expired_at));
    if ends_by_limit && record.outlived_at.is_none() && record.revoked_at.is_none() {
        record.outlived_at = Some(expired_at);
        tx.db.put(&GRANTS, id, &record)?;
    } else if !tx.db.has(&EXPIRIES, &expiry::key(&record, expired_at))? {
        return Ok(());
    }
    end(tx, &record, &grant)
}

/// Stores the end of a grant whose link has expired, so that it does not come back when that link is replaced.
pub(in crate::kernel) fn store_end(tx: &mut WriteTx, id: &GrantId) -> Result<()> {
    let end = stored::verified(tx.read(), &tx.db.need(&GRANTS, id)?)?.scope().expires_at();
    end.map_or(Ok(()), |end| store_expiry(tx, id, end))
}
