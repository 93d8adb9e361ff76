//! Keeps sandboxes from taking the processes and the memory that the user needs to stop them.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The processes and threads of one sandbox.
const MAX_PROCESSES: u64 = 8192;

/// Runs `start_sandbox` with three quarters of the user's limit on processes. A user namespace keeps the limit of its
/// maker as a bound on all of that user's processes, so all sandboxes together leave the last quarter free.
pub(super) fn leaving_processes<T>(start_sandbox: impl FnOnce() -> T) -> T {
    let limit = getrlimit(Resource::Nproc);
    let _ = setrlimit(Resource::Nproc, Rlimit { current: limit.current.map(|all| all - all / 4), ..limit });
    let started = start_sandbox();
    let _ = setrlimit(Resource::Nproc, limit);
    started
}

/// Runs in `init`, and holds for all that it starts.
pub(super) fn apply() -> std::io::Result<()> {
    let most = Some(getrlimit(Resource::Nproc).current.map_or(MAX_PROCESSES, |share| share.min(MAX_PROCESSES)));
    setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
    // When memory runs out, the kernel ends these processes first.
    fs::write("/proc/self/oom_score_adj", "1000")
}
