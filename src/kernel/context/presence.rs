//! What is known of callers only while the server runs: when each was last seen, how fast it calls, and what it waits on.

use std::{
    collections::{HashMap, HashSet},
    num::NonZeroU32,
    sync::Arc,
};

use governor::{DefaultDirectRateLimiter, Quota};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use quick_cache::sync::Cache;

use super::refusal::{Code, Refusal, Result};
use crate::model::{Address, EnvironmentId, RunId, ThreadId, Timestamp};

/// Calls that may be blocked at once: of one thread, of one linked environment, and in all.
const MAX_WAITS_EACH: u32 = 256;
const MAX_LINK_WAITS: u32 = 2048;
const MAX_WAITS: u32 = 4096;
/// The last quarter of a shared limit is kept for callers that have fewer calls blocked than this.
const RESERVED_WAITS: u32 = 4;
/// A linked environment may call as fast as this many threads.
const THREADS_A_LINK: u32 = 10;

/// A kind of blocked call, by its caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Waiter {
    /// `thread_inbox`, which starts the next run.
    Inbox(ThreadId),
    /// `thread_inbox` with `peek`, which does not.
    Peek(ThreadId),
    /// A thread here that waits for another thread.
    Thread(ThreadId),
    /// A linked environment's thread that waits for one here.
    Remote(Address),
    /// A linked environment's sync.
    Sync(EnvironmentId),
}

#[derive(Default)]
struct Waits {
    total: u32,
    by_link: HashMap<EnvironmentId, u32>,
    by_caller: HashMap<Waiter, u32>,
}

struct Seen {
    at: Timestamp,
    limiter: Option<DefaultDirectRateLimiter>,
}

pub(crate) struct Presence {
    quota: Option<Quota>,
    seen: Mutex<HashMap<ThreadId, Seen>>,
    link_quota: Option<Quota>,
    /// By source, and whether it limits syncs.
    link_limiters: Mutex<HashMap<(EnvironmentId, String), DefaultDirectRateLimiter>>,
    waits: Mutex<Waits>,
    /// How many of a run's pauses for approval a caller has been told of, by the tool with this name.
    reported_pauses: Cache<(Address, RunId, &'static str), u32>,
    /// The runs that were open when a caller's last `handoff_list` returned.
    pub listed_open: Cache<Address, Arc<HashSet<RunId>>>,
    /// Waits from linked environments that timed out, and that the source may continue.
    pub timed_out_waits: Cache<(Address, RunId), ()>,
}

impl Presence {
    pub fn new(rate: u32) -> Self {
        let quota = |rate: u32| {
            Some(Quota::per_second(NonZeroU32::new(rate)?).allow_burst(NonZeroU32::new(rate.saturating_mul(4))?))
        };
        Self {
            quota: quota(rate),
            link_quota: quota(rate.saturating_mul(THREADS_A_LINK)),
            link_limiters: Mutex::default(),
            seen: Mutex::default(),
            waits: Mutex::default(),
            reported_pauses: Cache::new(1024),
            listed_open: Cache::new(1024),
            timed_out_waits: Cache::new(MAX_WAITS as usize),
        }
    }

    fn see(&self, thread: &ThreadId, now: Timestamp) -> MappedMutexGuard<'_, Seen> {
        MutexGuard::map(self.seen.lock(), |seen| {
            let limiter = || self.quota.map(DefaultDirectRateLimiter::direct);
            let seen = seen.entry(thread.clone()).or_insert_with(|| Seen { at: now, limiter: limiter() });
            seen.at = now;
            seen
        })
    }

    /// Notes that a managed agent has said or done something.
    pub fn note_activity(&self, thread: &ThreadId, now: Timestamp) {
        drop(self.see(thread, now));
    }

    /// Notes a tool call, and refuses it if the thread calls too fast.
    pub fn note_call(&self, thread: &ThreadId, now: Timestamp) -> Result<()> {
        match &self.see(thread, now).limiter {
            Some(limiter) if limiter.check().is_err() => Err(Refusal::new(
                Code::RateLimited,
                "This thread is calling too fast. Pause for a second, and use t3_thread_wait instead of polling.",
            )),
            _ => Ok(()),
        }
    }

    /// The same for a linked environment, which has a limit for each route.
    pub fn note_link_call(&self, source: &EnvironmentId, route: &str) -> Result<()> {
        let Some(quota) = self.link_quota else { return Ok(()) };
        let mut links = self.link_limiters.lock();
        let limiter =
            links.entry((source.clone(), route.into())).or_insert_with(|| DefaultDirectRateLimiter::direct(quota));
        limiter
            .check()
            .map_err(|_| Refusal::new(Code::RateLimited, "This link is calling too fast. Pause for a second."))
    }

    pub fn last_seen(&self, thread: &ThreadId) -> Option<Timestamp> {
        self.seen.lock().get(thread).map(|seen| seen.at)
    }

    pub fn forget(&self, thread: &ThreadId) {
        self.seen.lock().remove(thread);
    }

    /// Whether `tool` has yet to tell `caller` of the run's latest pause for approval. It counts as told from now on.
    pub fn is_new_pause(&self, caller: &Address, run: &RunId, tool: &'static str, pauses: u32) -> bool {
        let key = (caller.clone(), run.clone(), tool);
        let is_new = self.reported_pauses.get(&key) != Some(pauses);
        self.reported_pauses.insert(key, pauses);
        is_new
    }

    pub fn is_blocked(&self, waiter: &Waiter) -> bool {
        self.waits.lock().by_caller.contains_key(waiter)
    }

    /// Counts a blocked call until the answer is dropped.
    pub fn block(&self, waiter: Waiter) -> Result<Blocked<'_>> {
        let waits = &mut *self.waits.lock();
        let own = waits.by_caller.get(&waiter).copied().unwrap_or(0);
        let on_link = waiter.link().and_then(|link| waits.by_link.get(link)).copied().unwrap_or(0);
        let share = |limit: u32| if own < RESERVED_WAITS { limit } else { limit / 4 * 3 };
        if own >= MAX_WAITS_EACH || on_link >= share(MAX_LINK_WAITS) || waits.total >= share(MAX_WAITS) {
            let message = format!(
                "Too many calls are waiting: at most {MAX_WAITS_EACH} for one caller, and fewer while the server is busy. \
                 Let some return, or send with replyWhenDone instead of waiting."
            );
            return Err(Refusal::new(Code::RateLimited, message));
        }
        waits.total += 1;
        if let Some(link) = waiter.link() {
            waits.by_link.insert(link.clone(), on_link + 1);
        }
        waits.by_caller.insert(waiter.clone(), own + 1);
        Ok(Blocked { presence: self, waiter })
    }
}

impl Waiter {
    /// The link whose limit it counts against. A sync counts against none, so that waits cannot keep it out.
    fn link(&self) -> Option<&EnvironmentId> {
        if let Self::Remote(address) = self { Some(&address.environment) } else { None }
    }
}

pub(crate) struct Blocked<'a> {
    presence: &'a Presence,
    waiter: Waiter,
}

fn decrement<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, u32>, key: &K) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        let waits = &mut *self.presence.waits.lock();
        waits.total -= 1;
        decrement(&mut waits.by_caller, &self.waiter);
        if let Some(link) = self.waiter.link() {
            decrement(&mut waits.by_link, link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_that_take_all_they_can_leave_room_for_others() {
        let presence = Presence::new(0);
        let remote = |link: u32, thread: u32| {
            Waiter::Remote(Address::new(format!("env_{link}").parse().unwrap(), format!("t{thread}").parse().unwrap()))
        };
        let take_all = |waiter: Waiter| Vec::from_iter(std::iter::from_fn(|| presence.block(waiter.clone()).ok()));
        let held: Vec<_> =
            (0..3).flat_map(|link| (0..20).map(move |thread| remote(link, thread))).map(take_all).collect();
        assert_eq!((held[0].len(), held[19].len(), held[59].len()), (256, 4, 4));
        for other in [remote(0, 99), Waiter::Sync("env_0".parse().unwrap()), Waiter::Inbox("t".parse().unwrap())] {
            assert_eq!(take_all(other).len(), 4);
        }
        drop(held);
        assert_eq!(take_all(remote(2, 19)).len(), 256);
    }
}
