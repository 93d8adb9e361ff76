//! Reads, refusals and the use of grants, counted in memory until `audit::usage_counters` stores them. A flood of calls
//! then neither fills the disk nor slows a decision. A crash loses only the batch in memory.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::refusal::Code;
use crate::model::{Address, GrantId, Operation, ProjectId, Timestamp};

/// Distinct things counted for one caller in one batch. Past it the target is left out, so that one thread's flood
/// cannot crowd out the entries of others.
const MAX_DISTINCT_EACH: usize = 64;

/// Distinct things counted in one batch. Past it, only the action and the code are kept.
const MAX_DISTINCT: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Usage {
    pub last_used_at: Option<Timestamp>,
    pub operations: BTreeSet<Operation>,
    pub projects: BTreeSet<ProjectId>,
    /// Some call crossed a link, and it is not known in which project it landed. Format 2 never knew.
    #[serde(default = "unknown")]
    pub has_unknown_projects: bool,
}

fn unknown() -> bool {
    true
}

impl Usage {
    /// What one allowed call needed.
    pub fn of_call(operations: &[Operation], project: Option<&ProjectId>, now: Timestamp) -> Self {
        Self {
            last_used_at: Some(now),
            operations: operations.iter().copied().collect(),
            projects: project.into_iter().cloned().collect(),
            has_unknown_projects: project.is_none(),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.last_used_at = self.last_used_at.max(other.last_used_at);
        self.operations.extend(&other.operations);
        self.projects.extend(other.projects.iter().cloned());
        self.has_unknown_projects |= other.has_unknown_projects;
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
pub(crate) struct Batch {
    /// How often, and since when.
    pub counts: HashMap<Counted, (u64, Timestamp)>,
    distinct: HashMap<Option<Address>, usize>,
    pub usage: HashMap<GrantId, Usage>,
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
pub(crate) struct Counters {
    batch: Mutex<Batch>,
    /// Usage that was taken from the batch and is not yet durable, which a reader must still see.
    flushing: Mutex<HashMap<GrantId, Usage>>,
    /// Held during a flush, so that one which finds nothing to do has waited for the one before.
    pub flush_lock: tokio::sync::Mutex<()>,
    /// Notified when the batch gets its first entry.
    pub filled: Notify,
}

impl Counters {
    pub fn count(&self, counted: Counted, now: Timestamp) {
        let mut batch = self.batch.lock();
        if batch.counts.is_empty() {
            self.filled.notify_one();
        }
        batch.add(counted, now);
    }

    pub fn note_use(&self, grant: &GrantId, usage: &Usage) {
        let all = &mut self.batch.lock().usage;
        if all.is_empty() {
            self.filled.notify_one();
        }
        all.entry(grant.clone()).or_default().merge(usage);
    }

    pub fn is_empty(&self) -> bool {
        let batch = self.batch.lock();
        batch.is_empty() && self.flushing.lock().is_empty()
    }

    /// Takes the batch. Until [`Self::stored`], its usage stays visible, and is part of each later batch.
    pub fn take(&self) -> Batch {
        let mut batch = self.batch.lock();
        let mut flushing = self.flushing.lock();
        batch.usage.iter().for_each(|(grant, new)| flushing.entry(grant.clone()).or_default().merge(new));
        Batch { usage: flushing.clone(), ..std::mem::take(&mut *batch) }
    }

    pub fn stored(&self) {
        self.flushing.lock().clear();
    }

    /// Adds to a grant's stored usage what is still in memory.
    pub fn add_unstored(&self, grant: &GrantId, usage: &mut Usage) {
        let batch = self.batch.lock();
        batch.usage.get(grant).into_iter().chain(self.flushing.lock().get(grant)).for_each(|new| usage.merge(new));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_use_that_the_disk_refused_is_stored_with_the_next_batch() {
        let (counters, grant) = (Counters::default(), GrantId::generate());
        counters.note_use(&grant, &Usage::of_call(&[Operation::Read], None, Timestamp::MIN));
        drop(counters.take());
        assert!(!counters.is_empty());
        assert_eq!(counters.take().usage[&grant].operations, [Operation::Read].into());
        counters.stored();
        assert!(counters.is_empty());
    }
}
