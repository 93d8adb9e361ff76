//! Divides the server's file descriptors and memory among its callers, so that none can use up what another needs.
//!
//! The user's requests are not counted, and descriptors are left over for them: a revoke always gets in.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::kernel::{Code, Refusal, Result};

/// With this many descriptors, every other limit is met first.
const WANTED_DESCRIPTORS: u64 = 20_480;
/// Bytes of large bodies in one caller's requests in progress.
const BYTES_EACH: usize = 4 << 20;
/// Bytes of large bodies that are still arriving, from all callers together.
const BYTES_ARRIVING: usize = 64 << 20;

/// One for the process, as its descriptors are.
pub(super) static CAPACITY: LazyLock<Capacity> = LazyLock::new(|| Capacity::new(descriptors()));

/// Raises the limit on open files, whose usual value is 1,024, and gives it.
#[cfg(unix)]
fn descriptors() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let [current, maximum] = [limit.current, limit.maximum].map(|it| it.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS));
    let raise = |&to: &u64| to > current && setrlimit(Resource::Nofile, Rlimit { current: Some(to), ..limit }).is_ok();
    // macOS may refuse more than 10,240, whatever the hard limit says.
    [maximum, maximum / 2].into_iter().find(raise).unwrap_or(current)
}

#[cfg(not(unix))]
fn descriptors() -> u64 {
    WANTED_DESCRIPTORS
}

pub(super) struct Capacity {
    /// Connections of one listener that have no authenticated request in progress.
    pub max_idle: usize,
    max_requests: usize,
    in_progress: Mutex<InProgress>,
    arriving: Arc<Semaphore>,
}

#[derive(Default)]
struct InProgress {
    requests: usize,
    by_caller: HashMap<String, Share>,
}

struct Share {
    requests: usize,
    bytes: Arc<Semaphore>,
}

impl Capacity {
    /// An eighth of the descriptors goes to each of the two listeners' idle connections, a quarter to requests, and a
    /// quarter to the connections by which those may cross a link. The last quarter is for the user, files and agents.
    fn new(descriptors: u64) -> Self {
        Self {
            max_idle: (descriptors / 8).min(1024) as usize,
            max_requests: (descriptors / 4) as usize,
            in_progress: Mutex::default(),
            arriving: Arc::new(Semaphore::new(BYTES_ARRIVING)),
        }
    }

    /// Counts a request of `caller` until the slot is dropped.
    pub fn admit(&self, caller: String) -> Result<Slot<'_>> {
        let (all, each) = (self.max_requests, self.max_requests / 4);
        let InProgress { requests, by_caller } = &mut *self.in_progress.lock();
        if *requests >= all || by_caller.get(&caller).is_some_and(|share| share.requests >= each) {
            let message = format!(
                "too many requests are in progress: the server's limit on open files allows {each} for one caller and \
                 {all} in all; let some return"
            );
            return Err(Refusal::new(Code::RateLimited, message));
        }
        let new = || Share { requests: 0, bytes: Arc::new(Semaphore::new(BYTES_EACH)) };
        let share = by_caller.entry(caller.clone()).or_insert_with(new);
        share.requests += 1;
        *requests += 1;
        Ok(Slot { capacity: self, caller, bytes: Arc::clone(&share.bytes), own: None, shared: None })
    }
}

/// One request's part of its caller's share.
pub(super) struct Slot<'a> {
    capacity: &'a Capacity,
    caller: String,
    bytes: Arc<Semaphore>,
    own: Option<OwnedSemaphorePermit>,
    shared: Option<OwnedSemaphorePermit>,
}

impl Slot<'_> {
    /// Waits for room for a large body. The caller's own share comes first, so its backlog delays no other caller.
    pub async fn reserve(&mut self, bytes: u32) {
        if self.own.is_none() {
            self.own = Arc::clone(&self.bytes).acquire_many_owned(bytes).await.ok();
            self.shared = Arc::clone(&self.capacity.arriving).acquire_many_owned(bytes).await.ok();
        }
    }

    /// Gives back the shared room, since the call may now wait for long. Only its caller is still charged for `bytes`.
    pub fn body_arrived(&mut self, bytes: usize) {
        self.shared = None;
        self.own = self.own.take().and_then(|mut reserved| reserved.split(bytes));
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let InProgress { requests, by_caller } = &mut *self.capacity.in_progress.lock();
        *requests -= 1;
        match by_caller.get_mut(&self.caller) {
            Some(share) if share.requests > 1 => share.requests -= 1,
            _ => drop(by_caller.remove(&self.caller)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LARGEST: u32 = 2 << 20;

    /// A request of `caller` that got room for the largest body without waiting.
    fn reserved<'a>(capacity: &'a Capacity, caller: &str) -> Option<Slot<'a>> {
        let mut slot = capacity.admit(caller.into()).unwrap();
        slot.reserve(LARGEST).now_or_never().map(|()| slot)
    }

    #[test]
    fn one_callers_requests_leave_room_for_anothers() {
        let capacity = Capacity::new(1024);
        let fill = |caller: &str| Vec::from_iter(std::iter::from_fn(|| capacity.admit(caller.into()).ok()));
        let slots = ["a", "b", "c", "d", "e"].map(fill);
        assert_eq!(slots.each_ref().map(Vec::len), [64, 64, 64, 64, 0]);
        drop(slots);
        assert!(capacity.in_progress.lock().by_caller.is_empty());
        assert_eq!(fill("e").len(), 64);
    }

    #[test]
    fn one_callers_bodies_leave_room_for_anothers() {
        let capacity = Capacity::new(1024);
        let mut slots = ["a", "a", "a", "b"].map(|caller| reserved(&capacity, caller));
        assert_eq!(slots.each_ref().map(Option::is_some), [true, true, false, true]);
        slots.iter_mut().flatten().for_each(|slot| slot.body_arrived(20_000));
        assert!(reserved(&capacity, "a").is_some());
    }

    #[test]
    fn a_body_that_has_arrived_holds_no_shared_room() {
        let capacity = Capacity::new(1024);
        let mut slots = Vec::from_iter((0..).map_while(|caller| reserved(&capacity, &caller.to_string())));
        assert_eq!(slots.len(), 32);
        slots[0].body_arrived(LARGEST as usize);
        assert!(reserved(&capacity, "another").is_some());
    }
}
