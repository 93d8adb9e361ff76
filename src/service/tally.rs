//! Reads, refusals and the use of grants are counted in memory and stored in batches, so that a flood of them neither
//! fills the disk nor slows a decision. A crash loses the batch in memory, and nothing else.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;

use super::{
    Code, ReadTx, Result, Service,
    audit::{Event, checkpoints},
    credentials::Identity,
};
use crate::{
    model::{Address, GrantId, Operation, ProjectId, ThreadId, Timestamp},
    store::Table,
};

static USAGE: Table<GrantId, Usage> = Table::new("usage");

/// Distinct things counted for one caller in one batch. Past it the target is left out, so that one thread's flood
/// cannot blur what the others did.
const MAX_DISTINCT_EACH: usize = 64;
/// Distinct things counted in one batch. Past it, only the action and the code are kept.
const MAX_DISTINCT: usize = 256;
/// A batch gathers for a second for each entry of the one before, within these bounds. So however hard the callers try,
/// the log grows by about one counted entry a second.
const GATHER_SECONDS: (u64, u64) = (5, 300);
/// Entries with no checkpoint after them, at which a batch signs one.
const SIGN_AFTER: u64 = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Usage {
    pub last_used_at: Option<Timestamp>,
    pub operations: BTreeSet<Operation>,
    pub projects: BTreeSet<ProjectId>,
}

impl Usage {
    fn merge(&mut self, other: &Self) {
        self.last_used_at = self.last_used_at.max(other.last_used_at);
        self.operations.extend(&other.operations);
        self.projects.extend(other.projects.iter().cloned());
    }
}

/// A read across projects, or with a code a refusal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Counted {
    pub caller: Option<Address>,
    pub action: &'static str,
    pub thread: Option<Address>,
    pub project: Option<ProjectId>,
    pub grant: Option<GrantId>,
    pub code: Option<Code>,
    /// Who asked, when no thread called itself.
    pub asker: Option<String>,
}

#[derive(Default)]
struct Batch {
    counts: HashMap<Counted, (u64, Timestamp)>,
    distinct: HashMap<Option<Address>, usize>,
    usage: HashMap<GrantId, Usage>,
}

impl Batch {
    fn add(&mut self, mut counted: Counted, now: Timestamp) {
        if let Some((count, _)) = self.counts.get_mut(&counted) {
            *count += 1;
            return;
        }
        if self.distinct.get(&counted.caller).is_some_and(|&distinct| distinct >= MAX_DISTINCT_EACH) {
            (counted.thread, counted.project) = (None, None);
        }
        if self.counts.len() >= MAX_DISTINCT && !self.counts.contains_key(&counted) {
            counted = Counted { action: counted.action, code: counted.code, ..Counted::default() };
        }
        *self.distinct.entry(counted.caller.clone()).or_default() += 1;
        self.counts.entry(counted).or_insert((0, now)).0 += 1;
    }

    fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.usage.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Tally {
    batch: Mutex<Batch>,
    /// Usage that is on its way to the store, which a reader must still see.
    flushing: Mutex<HashMap<GrantId, Usage>>,
    /// Held for a flush, so that one which finds nothing to do has waited for the one before.
    turn: tokio::sync::Mutex<()>,
    filled: Notify,
}

impl Service {
    pub fn count(&self, counted: Counted, now: Timestamp) {
        let mut batch = self.tally.batch.lock();
        if batch.counts.is_empty() {
            self.tally.filled.notify_one();
        }
        batch.add(counted, now);
    }

    /// Counts a refusal of something other than a thread's call. `actor` is as in an [`Event`].
    pub fn count_refusal(&self, actor: &str, action: &'static str, code: Code) {
        self.count(Counted { action, code: Some(code), asker: Some(actor.into()), ..Counted::default() }, self.now());
    }

    /// Counts a request that brought no credential, or one that does not open `door`.
    pub fn count_turned_away(&self, identity: Option<&Identity>, door: &'static str, code: Code) {
        match identity {
            Some(Identity::Thread(credential)) => self.count_own(credential.thread(), door, code),
            Some(Identity::Verifier(id)) => self.count_refusal(&format!("verifier:{id}"), door, code),
            Some(Identity::Admin | Identity::Browser(_)) => self.count_refusal("user", door, code),
            None => self.count_refusal("unknown", door, code),
        }
    }

    /// Counts a tool call that a limit or the caller's own state stopped. The access check counts its refusals itself.
    pub fn count_stopped(&self, thread: &ThreadId, code: Code) {
        if matches!(code, Code::RateLimited | Code::QueueFull | Code::ParentNotActive) {
            self.count_own(thread, "call", code);
        }
    }

    fn count_own(&self, thread: &ThreadId, action: &'static str, code: Code) {
        let caller = Some(self.address(thread));
        self.count(Counted { caller, action, code: Some(code), ..Counted::default() }, self.now());
    }

    pub fn note_use(&self, grant: &GrantId, operations: &[Operation], project: Option<&ProjectId>, now: Timestamp) {
        let all = &mut self.tally.batch.lock().usage;
        if all.is_empty() {
            self.tally.filled.notify_one();
        }
        let usage = all.entry(grant.clone()).or_default();
        usage.last_used_at = Some(now);
        usage.operations.extend(operations);
        usage.projects.extend(project.cloned());
    }

    /// Stores each batch in its time. It never ends.
    pub(super) async fn keep_tally(self: &Arc<Self>) {
        let mut entries = 0;
        loop {
            self.tally.filled.notified().await;
            tokio::time::sleep(Duration::from_secs(u64::clamp(entries, GATHER_SECONDS.0, GATHER_SECONDS.1))).await;
            entries = self.store_batch().await;
        }
    }

    /// Stores what has been counted, now.
    pub async fn flush_tally(self: &Arc<Self>) {
        self.store_batch().await;
    }

    /// Says how many entries it wrote. If that fails the counts are lost, and the failure is logged.
    async fn store_batch(self: &Arc<Self>) -> u64 {
        let _turn = self.tally.turn.lock().await;
        if self.tally.batch.lock().is_empty() {
            return 0;
        }
        let stored = self.write(|tx| {
            let tally = &tx.service.tally;
            let Batch { counts, usage, .. } = {
                let mut batch = tally.batch.lock();
                let mut flushing = tally.flushing.lock();
                batch.usage.iter().for_each(|(grant, new)| flushing.entry(grant.clone()).or_default().merge(new));
                std::mem::take(&mut *batch)
            };
            for (grant, mut usage) in usage {
                usage.merge(&tx.db.get(&USAGE, &grant)?.unwrap_or_default());
                tx.db.put(&USAGE, &grant, &usage)?;
            }
            let mut counts: Vec<_> = counts.into_iter().collect();
            counts.sort_by_key(|&(_, (_, first))| first);
            let entries = counts.len() as u64;
            counts.into_iter().try_for_each(|(counted, (count, first))| counted.event(count, first).record(tx))?;
            checkpoints::store(tx, SIGN_AFTER).map(|()| entries)
        });
        stored.await.inspect(|_| self.tally.flushing.lock().clear()).unwrap_or(0)
    }
}

impl Counted {
    fn event(self, count: u64, first: Timestamp) -> Event {
        let kind = if self.code.is_some() { "call.refused" } else { "call.allowed" };
        let (event, asker) = match self.caller {
            Some(caller) => (Event::by_thread(&caller, kind), self.asker),
            None => (Event::by(self.asker.as_deref().unwrap_or("several"), kind), None),
        };
        event.thread(self.thread).grant(self.grant).detail(json!({
            "action": self.action, "projectId": self.project, "code": self.code, "askedBy": asker,
            "count": count, "firstAt": first,
        }))
    }
}

/// How a grant has been used, what is not stored yet included.
pub(crate) fn usage(tx: ReadTx, grant: &GrantId) -> Result<Usage> {
    let mut usage = tx.db.get(&USAGE, grant)?.unwrap_or_default();
    let tally = &tx.service.tally;
    let batch = tally.batch.lock();
    batch.usage.get(grant).into_iter().chain(tally.flushing.lock().get(grant)).for_each(|new| usage.merge(new));
    Ok(usage)
}
