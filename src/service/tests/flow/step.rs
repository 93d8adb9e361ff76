//! What can happen in a history.

use rand::{Rng, rngs::StdRng, seq::SliceRandom};

/// A thread, by its place in `THREADS`. Started threads follow those.
pub type Who = usize;

pub const PLANNER: Who = 0;
pub const AIDE: Who = 1;
pub const WORKER: Who = 2;
pub const MATE: Who = 3;
pub const OTHER: Who = 4;
pub const REMOTE: Who = 5;
pub const PEER: Who = 6;

/// The id, the project, and whether it is managed. `lab` is across the link.
pub const THREADS: [(&str, &str, bool); 7] = [
    ("planner", "hq", true),
    ("aide", "hq", false),
    ("worker", "api", true),
    ("mate", "api", false),
    ("other", "web", false),
    ("remote", "lab", true),
    ("peer", "lab", false),
];

/// The grants that every history starts with.
pub const GRANTS: [(Who, &str); 3] = [(PLANNER, "api"), (OTHER, "api"), (PLANNER, "lab")];

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// From, to, and whether it asks for the result.
    Send(Who, Who, bool),
    Steer(Who, Who),
    Start(Who, &'static str),
    /// Cancels the newest task that the thread sent.
    Cancel(Who),
    Ask(Who),
    /// Answers the newest question that was put to the thread.
    Answer(Who),
    /// Ends the thread's run, or the next in its queue.
    Finish(Who),
    /// The thread reads, waits on and asks after all that it can.
    Look(Who),
    Say(Who),
    Continue(Who),
    /// Releases the first held message in the thread's queue.
    Release(Who),
    /// The holder, the project, and whether the grant lists `read`.
    Grant(Who, &'static str, bool),
    /// Each takes a grant by its place among those that were made.
    Revoke(usize),
    Renew(usize),
    /// Every grant that has been made expires.
    Expire,
    /// Restarts with `never_grant = ["api"]`, or without it.
    ToggleLimit,
    /// Backs up, restores and resumes.
    Restore,
}

/// One step, or a few that belong together and that chance would seldom put in a row.
pub fn random(random: &mut StdRng) -> Vec<Step> {
    use Step::*;
    const TASKS: [(Who, Who); 5] =
        [(PLANNER, WORKER), (PLANNER, MATE), (PLANNER, REMOTE), (PLANNER, PEER), (OTHER, WORKER)];
    const NEIGHBOURS: [(Who, Who); 3] = [(AIDE, PLANNER), (MATE, WORKER), (PEER, REMOTE)];
    let (anyone, another) = (random.gen_range(0..9), random.gen_range(0..9));
    let (sender, worker) = *TASKS.choose(random).unwrap();
    let (neighbour, steered) = *NEIGHBOURS.choose(random).unwrap();
    let (holder, project) = *[GRANTS[0], GRANTS[1], GRANTS[2], (WORKER, "hq")].choose(random).unwrap();
    let either = if random.r#gen() { sender } else { worker };
    match random.gen_range(0..100) {
        0..16 => vec![Send(sender, worker, random.gen_bool(0.7))],
        16..20 => vec![Send(worker, sender, false)],
        20..24 => vec![Send(anyone, another, random.r#gen())],
        24..31 => vec![Steer(neighbour, steered), Finish(steered)],
        31..33 => vec![Start(sender, "api")],
        33..35 => vec![Cancel(sender)],
        35..41 => vec![Ask(worker)],
        41..44 => vec![Ask(worker), Steer(AIDE, PLANNER), Finish(PLANNER)],
        44..48 => vec![Answer(sender), Look(worker)],
        48..62 => vec![Finish(either)],
        62..65 => vec![Finish(anyone)],
        65..71 => vec![Look(either)],
        71..77 => vec![Say(either)],
        77..82 => vec![Continue(either)],
        82..88 => vec![Release(either)],
        88..91 => vec![Grant(holder, project, random.r#gen())],
        91..93 => vec![Revoke(another)],
        93..95 => vec![Expire, Finish(worker), Renew(0), Renew(1), Renew(2)],
        95..97 => vec![ToggleLimit, Finish(MATE), Look(PLANNER), ToggleLimit],
        97..99 => vec![Restore],
        _ => [Send(sender, worker, true), Cancel(sender)].repeat(11),
    }
}
