//! The one place where a result waits while no grant lets it reach the thread that asked for it.
//!
//! It is tried again whenever one of that thread's grants changes, and at each start, since the limits may differ. It
//! leaves when it is delivered, when its grant is revoked, when that thread is archived, or when the worker is deleted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{handoffs, outbox::OutboxMessage};
use crate::{
    kernel::{
        ReadTx, Result, WriteTx, grants,
        store::{
            Change, Table,
            tables::{GrantRecord, RUNS, THREADS},
        },
    },
    model::{Address, EnvironmentId, GrantId, ProjectId, Subscriber, ThreadId, Timestamp},
};

/// By the recipient's environment and thread, and the result's name.
static UNDELIVERED: Table<(EnvironmentId, ThreadId, String), Undelivered> = Table::new("undelivered_results");

#[derive(Serialize, Deserialize)]
pub(crate) struct Undelivered {
    pub to: Address,
    /// The grant that the task was sent under. It may have been renewed since.
    pub grant: GrantId,
    pub since: Timestamp,
    pub result: Withheld,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Withheld {
    /// Its text stays with the run.
    Run { worker: ThreadId, ordinal: u64, subscriber: Subscriber },
    /// It came over the link to `environment`.
    Collected { environment: EnvironmentId, message: Box<OutboxMessage> },
}

fn run_name(worker: &ThreadId, ordinal: u64) -> String {
    format!("{worker} {ordinal}")
}

fn key(to: &Address, result: &Withheld) -> (EnvironmentId, ThreadId, String) {
    let name = match result {
        Withheld::Run { worker, ordinal, .. } => run_name(worker, *ordinal),
        Withheld::Collected { environment, message } => {
            let ticket = message.result_of.as_ref().map_or("", |(_, ticket)| ticket);
            format!("{environment}/{ticket}")
        }
    };
    (to.environment.clone(), to.thread.clone(), name)
}

/// One that is waiting already keeps its time.
pub(in crate::kernel) fn keep(tx: &mut WriteTx, to: Address, grant: GrantId, result: Withheld) -> Result<()> {
    let key = key(&to, &result);
    if !tx.db.has(&UNDELIVERED, &key)? {
        tx.db.put(&UNDELIVERED, &key, &Undelivered { to, grant, since: tx.now, result })?;
        tx.db.announce(Change::Projects);
    }
    Ok(())
}

pub(in crate::kernel) fn remove(tx: &mut WriteTx, to: &Address, result: &Withheld) -> Result<()> {
    tx.db.remove(&UNDELIVERED, &key(to, result))?;
    Ok(())
}

/// Whether the result of a run here waits to reach `to`.
pub(crate) fn is_waiting(tx: ReadTx, to: &Address, worker: &ThreadId, ordinal: u64) -> Result<bool> {
    Ok(tx.db.has(&UNDELIVERED, &(to.environment.clone(), to.thread.clone(), run_name(worker, ordinal)))?)
}

/// Whose results to look at.
pub(crate) enum Recipients<'a> {
    Thread(&'a ThreadId),
    Environment(&'a EnvironmentId),
    All,
}

/// Oldest first.
pub(crate) fn list(tx: ReadTx, recipients: Recipients) -> Result<Vec<Undelivered>> {
    let rows = match recipients {
        Recipients::Thread(thread) => tx.db.scan(&UNDELIVERED, &(tx.context.environment.clone(), thread.clone())),
        Recipients::Environment(environment) => tx.db.scan(&UNDELIVERED, environment),
        Recipients::All => tx.db.all(&UNDELIVERED),
    };
    let mut found = rows.into_vec()?;
    found.sort_by_key(|it| match &it.result {
        Withheld::Run { ordinal, .. } => (it.since, *ordinal),
        Withheld::Collected { message, .. } => (it.since, message.number),
    });
    Ok(found)
}

/// The results for `thread`, by the grant that they wait for. Each is the environment and the project in which it ran.
pub(crate) fn by_grant(tx: ReadTx, thread: &ThreadId) -> Result<BTreeMap<GrantId, Vec<(EnvironmentId, ProjectId)>>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for withheld in list(tx, Recipients::Thread(thread))? {
        let grant = grants::newest_renewal(tx, grants::find(tx, &withheld.grant)?)?;
        places.entry(grant.id).or_default().push(match withheld.result {
            Withheld::Run { worker, .. } => (tx.context.environment.clone(), tx.db.need(&THREADS, &worker)?.project),
            Withheld::Collected { environment, message } => (environment, message.from.project_id),
        });
    }
    Ok(places)
}

/// Drops the results of a worker that is being deleted.
pub(in crate::kernel) fn forget_worker(tx: &mut WriteTx, deleted: &ThreadId) -> Result<()> {
    for Undelivered { to, result, .. } in list(tx.read(), Recipients::All)? {
        let Withheld::Run { worker, ordinal, .. } = &result else { continue };
        if worker == deleted {
            let run = tx.db.need(&RUNS, &(worker.clone(), *ordinal))?;
            handoffs::note_dropped(tx, &to, &run.id)?;
            remove(tx, &to, &result)?;
        }
    }
    Ok(())
}

/// Whether a result for the holder of `grant`, a thread here, is worth keeping.
pub(in crate::kernel) fn may_come(tx: ReadTx, grant: &GrantRecord) -> Result<bool> {
    let holder = grant.holder.thread().map(|id| tx.db.get(&THREADS, id)).transpose()?.flatten();
    Ok(grant.revoked_at.is_none() && holder.is_some_and(|holder| !holder.archived))
}
