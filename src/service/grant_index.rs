//! Where each thread's grants and rights to reply lead, so that no call scans a table. The index only finds candidates:
//! the token decides.

use std::{collections::BTreeSet, iter, ops::Bound};

use super::{ReadTx, Result, WriteTx, grants, housekeeping::CHUNK, links::protocol::MAX_BATCH};
use crate::{
    grant::{Name, Scope},
    model::{Address, GrantId, ThreadId, Timestamp},
    store::{
        self,
        tables::{
            ENDED_REACH, EXPIRIES, GRANTS, GrantRecord, Holder, MESSAGED, Messaged, REACH, Reach, Reached, THREADS,
        },
    },
};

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
        let Reached { reach: Reach::Project(_) | Reach::Environment(_), grant, serial } = reached? else { break };
        held.insert((serial, grant));
    }
    let mut live = Vec::new();
    for (_, id) in held {
        let record = tx.db.need(&GRANTS, &id)?;
        if grants::verified(tx, &record)?.check_live(&tx, tx.now).is_ok() {
            live.push(record);
        }
    }
    Ok(live)
}

fn second(time: Timestamp) -> u64 {
    u64::try_from(time.as_second()).unwrap_or(0)
}

/// The holder's own rows.
fn rows(record: &GrantRecord, scope: &Scope) -> Vec<(ThreadId, Reach)> {
    match &record.holder {
        Holder::Thread(thread) => {
            scope.projects().into_iter().map(|project| (thread.clone(), Reach::Project(project))).collect()
        }
        Holder::Abroad { thread, environment, .. } => vec![(thread.clone(), Reach::Environment(environment.clone()))],
        Holder::Environment(_) => Vec::new(),
    }
}

fn reached(record: &GrantRecord, reach: &Reach) -> Reached {
    Reached { reach: reach.clone(), grant: record.id.clone(), serial: record.serial }
}

pub(super) fn add(tx: &mut WriteTx, record: &GrantRecord, scope: &Scope) -> Result<()> {
    for (thread, reach) in rows(record, scope) {
        tx.db.put(&REACH, &(thread, reach.clone(), record.serial), &reached(record, &reach))?;
    }
    if let Some(end) = scope.expires_at() {
        tx.db.put(&EXPIRIES, &(second(end), record.serial), &record.id)?;
    }
    Ok(())
}

/// Takes out what `add` put in, before the grant gets another token. Rights to reply carry on.
pub(super) fn remove(tx: &mut WriteTx, record: &GrantRecord, scope: &Scope) -> Result<()> {
    for (thread, reach) in rows(record, scope) {
        tx.db.remove(&REACH, &(thread, reach, record.serial))?;
    }
    if let Some(end) = scope.expires_at() {
        tx.db.remove(&EXPIRIES, &(second(end), record.serial))?;
    }
    Ok(())
}

/// Keeps of an ended grant only what is needed to say why a call is refused.
pub(super) fn end(tx: &mut WriteTx, record: &GrantRecord, scope: &Scope) -> Result<()> {
    remove(tx, record, scope)?;
    let mut reached_last = rows(record, scope);
    for Messaged { thread, sender, .. } in tx.db.scan(&MESSAGED, &record.id).into_vec()? {
        let reach = Reach::Sender(sender);
        tx.db.remove(&REACH, &(thread.clone(), reach.clone(), record.serial))?;
        // A grant that had lost the replier's project must not hide one that reached the sender until it ended.
        if tx.db.get(&THREADS, &thread)?.is_some_and(|it| scope.admits(Name::TargetProject, it.project.as_str())) {
            reached_last.push((thread, reach));
        }
    }
    for (thread, reach) in reached_last {
        tx.db.put(&ENDED_REACH, &(thread, reach.clone()), &reached(record, &reach))?;
    }
    Ok(())
}

/// Gives `thread` the right to reply to `sender`, for as long as the grant allows.
pub(super) fn add_reply_right(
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
    origin_grants.drain(..origin_grants.len().saturating_sub(MAX_BATCH));
    tx.db.put(&MESSAGED, &key, &Messaged { thread: thread.clone(), sender: sender.clone(), origin_grants })?;
    let (record, reach) = (tx.db.need(&GRANTS, grant)?, Reach::Sender(sender.clone()));
    Ok(tx.db.put(&REACH, &(thread.clone(), reach.clone(), record.serial), &reached(&record, &reach))?)
}

/// Takes some expired grants out of the index, and says whether there may be more.
pub(super) fn drop_expired(tx: &mut WriteTx) -> Result<bool> {
    let until = (second(tx.now), u64::MAX);
    let due = tx.db.range(&EXPIRIES, Bound::Unbounded, Bound::Included(&until)).take(CHUNK / 10);
    let due = due.collect::<Result<Vec<_>, _>>()?;
    for id in &due {
        let record = tx.db.need(&GRANTS, id)?;
        let grant = grants::verified(tx.read(), &record)?;
        end(tx, &record, grant.scope())?;
    }
    Ok(due.len() == CHUNK / 10)
}
