//! What the sandbox adds to an agent's start and to a build, beside the same work unconfined. It fails past 50 ms or 5%.
//!
//! `cargo bench --bench sandbox`. It needs Linux, bubblewrap and git.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::{fs, path::Path, process::Command, time::Instant};

use support::{Server, Thread, json, run};

const STARTS: usize = 41;
const BUILDS: usize = 9;
const CRATES: usize = 60;
const MOST_ADDED_MS: f64 = 50.0;
const MOST_RATIO: f64 = 1.05;

/// A Cargo workspace of many small crates, so that the build starts many processes and opens many files.
fn write_repository(folder: &Path) {
    for index in 0..CRATES {
        let source = folder.join(format!("c{index}/src"));
        fs::create_dir_all(&source).unwrap();
        fs::write(source.with_file_name("Cargo.toml"), format!("[package]\nname = 'c{index}'\nedition = '2021'\n"))
            .unwrap();
        fs::write(source.join("lib.rs"), "pub fn sorted(mut all: Vec<String>) -> Vec<String> { all.sort(); all }\n")
            .unwrap();
    }
    fs::write(folder.join("Cargo.toml"), "[workspace]\nmembers = ['c*']\nresolver = '2'\n").unwrap();
    run(Command::new("git").args(["init", "-q"]).current_dir(folder), "").ok();
}

/// Milliseconds from sending `order` to a new thread of `project` until its answer.
fn time(server: &Server, asker: &Thread, project: &str, order: &str) -> f64 {
    let id = format!("t{}", rand::random::<u32>());
    server.create_thread(&id, project, json!({"agent": "scripted", "runtimeMode": "full-access"}));
    let began = Instant::now();
    asker.send(&id, order).unwrap();
    let ended = asker.wait_with(&id, json!({"timeoutMs": 45_000})).unwrap();
    let took = began.elapsed();
    assert!(ended["status"] == "completed" && ended["result"] == "done", "{ended}");
    took.as_secs_f64() * 1000.0
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let program = env!("CARGO_BIN_EXE_hallpass");
    let config = format!("[agents]\nidle_seconds = 0\nprofiles.scripted.command = [{program:?}, 'scripted-agent']");
    let server = Server::with().config(&config).start();
    for (id, confine) in [("unconfined", false), ("confined", true)] {
        let folder = server.scratch.path().join(id);
        write_repository(&folder);
        server.post("/projects", json!({"id": id, "name": id, "path": folder, "confine": confine}));
    }
    let asker = server.thread_with("asker", "hq", json!({"runtimeMode": "full-access"}));
    server.grant(&asker, &["unconfined", "confined"]);
    // In pairs, so that a change in the machine's load falls on both.
    let pairs = |count, order| -> Vec<[f64; 2]> {
        (0..count).map(|_| ["unconfined", "confined"].map(|project| time(&server, &asker, project, order))).collect()
    };

    let starts = pairs(STARTS, "Run echo done");
    let added = median(starts.iter().map(|[unconfined, confined]| confined - unconfined).collect());
    println!(
        "start: {:.0} ms unconfined, and {added:.0} ms more confined",
        median(starts.iter().map(|it| it[0]).collect())
    );
    let builds = pairs(BUILDS, "Run rm -rf target && cargo build --offline --quiet 2>/dev/null && echo done");
    let ratio = median(builds.iter().map(|[unconfined, confined]| confined / unconfined).collect());
    println!(
        "build: {:.0} ms unconfined, and {ratio:.3} times that confined",
        median(builds.iter().map(|it| it[0]).collect())
    );
    assert!(added < MOST_ADDED_MS && ratio < MOST_RATIO, "the sandbox costs too much");
}
