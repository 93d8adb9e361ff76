//! Reviews 10,000 grants over 1,000 projects, and a tenth of that, on the built server. It fails if the whole takes
//! more than 15 times as long as the tenth, or if a call has to wait for a review.
//!
//! `cargo bench --bench review`; a number after `--` takes the place of the 1,000 projects. With
//! `HALLPASS_BASELINE` set to an older `hallpass`, it instead sets that beside this one, on the same grants.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    ffi::OsStr,
    process::Command,
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use support::{Json, Server, Thread, background, json};

const GRANTS_EACH: usize = 10;
const THIS: &str = env!("CARGO_BIN_EXE_hallpass");
const ROUNDS: usize = 3;
const MOST_RATIO: f64 = 15.0;
const MODES: [&str; 2] = ["auto-accept-edits", "approval-required"];

/// From several clients at once, so that the server commits them together.
fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    const CLIENTS: usize = 16;
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            let work = &work;
            scope.spawn(move || (client..count).step_by(CLIENTS).for_each(work));
        }
    });
}

fn launch(server: &Server, program: &OsStr) {
    let mut command = Command::new(program);
    command.args(server.serve_command(0).get_args());
    server.launch(command).unwrap();
}

/// Two threads in each project, and grants from a random one to one or two other projects. At this density nearly all
/// of the projects lie on one cycle, which is the hard case.
fn world(program: &OsStr, projects: usize) -> Server {
    let server = Server::with().flags(&["--loop-limit", "1000000"]).prepare();
    launch(&server, program);
    in_parallel(projects, |project| {
        for (which, mode) in MODES.iter().enumerate() {
            server.create_thread(&format!("t{project}.{which}"), &format!("p{project}"), json!({"runtimeMode": mode}));
        }
    });
    in_parallel(projects * GRANTS_EACH, |grant| {
        let (mut rng, own) = (StdRng::seed_from_u64(grant as u64), grant % projects);
        let targets: Vec<_> =
            (0..=grant % 2).map(|_| format!("p{}", (own + rng.gen_range(1..projects)) % projects)).collect();
        server.grant_with(format!("t{own}.{}", rng.gen_range(0..2)), &[], json!({"targetProjectIds": targets}));
    });
    server
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// A request for the whole review, as work for any thread. It gives how long the answer took to arrive.
fn review(server: &Server, grants: usize) -> impl FnOnce() -> Duration + use<> {
    let mut request = server.request("GET", "/api/v1/review").bearer(&server.admin_token());
    request.client = support::client().timeout(None).build().unwrap();
    move || {
        let start = Instant::now();
        let answer = request.send();
        let took = start.elapsed();
        assert_eq!(answer.ok()["grants"].list().len(), grants);
        took
    }
}

/// How long each of a read and a durable send under a grant took, sorted, for as long as `go_on` says.
fn calls(caller: &Thread, target: &Thread, go_on: impl Fn(usize) -> bool) -> Vec<Duration> {
    let mut times = Vec::new();
    while go_on(times.len()) {
        times.push(timed(|| drop(caller.read(target).unwrap())));
        times.push(timed(|| drop(caller.send(target, "work").unwrap())));
        // Or the queue would fill.
        target.drain();
    }
    times.sort();
    times
}

/// The first review after a start checks every token's signatures, so it is given apart.
fn beside(baseline: &OsStr, projects: usize) {
    let servers = [baseline, THIS.as_ref()].map(|program| {
        let server = world(program, projects);
        server.crash();
        launch(&server, program);
        server
    });
    let round = || servers.each_ref().map(|server| review(server, projects * GRANTS_EACH)());
    let first = round();
    let best = (0..ROUNDS)
        .map(|_| round())
        .fold([Duration::MAX; 2], |best, took| [best[0].min(took[0]), best[1].min(took[1])]);
    for (which, [old, new]) in [("the first review after a start", first), ("the best of the later ones", best)] {
        println!(
            "{which}: baseline {old:.2?}, this {new:.2?}, {:.1} times as fast",
            old.as_secs_f64() / new.as_secs_f64()
        );
    }
}

fn main() {
    let projects = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    if let Some(baseline) = std::env::var_os("HALLPASS_BASELINE") {
        return beside(&baseline, projects);
    }
    let sizes = [projects / 10, projects];
    let servers = sizes.map(|size| world(THIS.as_ref(), size));

    // Turn about, so that a busy moment of the machine falls on both.
    let mut best = [Duration::MAX; 2];
    for which in (0..2).cycle().take(2 * ROUNDS) {
        best[which] = best[which].min(review(&servers[which], sizes[which] * GRANTS_EACH)());
    }
    for (size, took) in sizes.iter().zip(best) {
        println!("{} grants over {size} projects: {took:.2?}, the best of {ROUNDS}", size * GRANTS_EACH);
    }
    let ratio = best[1].as_secs_f64() / best[0].as_secs_f64();
    println!("ratio: {ratio:.1} (at most {MOST_RATIO})");

    let server = &servers[1];
    let (caller, target) = (server.thread("caller", "p0"), server.thread("target", "p1"));
    server.grant(&caller, &["p1"]);
    let quiet = calls(&caller, &target, |made| made < 400);
    let running = background(review(server, projects * GRANTS_EACH + 1));
    let busy = calls(&caller, &target, |made| made == 0 || !running.is_done());
    let (review, slowest) = (running.join(), busy[busy.len() - 1]);
    for (when, times) in [("with no review", &quiet), ("during a review", &busy)] {
        let (count, median, most) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("{count} reads and sends {when}: median {median:.2?}, slowest {most:.2?}");
    }
    let share = slowest.as_secs_f64() / review.as_secs_f64();
    println!("the slowest call took {:.1}% of that review's {review:.2?}", 100.0 * share);

    assert!(ratio <= MOST_RATIO, "the review grows faster than the grants");
    // A call that the review blocked would take about as long as the review.
    assert!(share < 0.25, "a call waited for the review");
}
