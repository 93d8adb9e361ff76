//! Calls that block, and things that come true in their own time.

use std::{
    panic::resume_unwind,
    thread::{JoinHandle, sleep, spawn},
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

/// How long something that should be prompt may take on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Asks until `probe` gives a value. For a plain condition, end it with `.then_some(())`.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(15));
    }
}

/// Work that goes on beside the test.
pub struct Pending<T>(JoinHandle<T>);

/// Starts `work` on a thread of its own.
pub fn background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
    Pending(spawn(work))
}

impl<T> Pending<T> {
    /// Gives the work time to end, and fails if it does.
    #[track_caller]
    pub fn blocked(self) -> Self {
        sleep(Duration::from_millis(250));
        assert!(!self.is_done(), "the call returned instead of blocking");
        self
    }

    pub fn is_done(&self) -> bool {
        self.0.is_finished()
    }

    /// The work's result, which must come within [`PATIENCE`]: sooner than the longest wait would time out.
    #[track_caller]
    pub fn join(self) -> T {
        eventually("the open call returns", || self.is_done().then_some(()));
        self.0.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// The time `seconds` from now, in RFC 3339 and whole seconds.
pub fn from_now(seconds: i64) -> String {
    (Timestamp::now() + SignedDuration::from_secs(seconds)).strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
