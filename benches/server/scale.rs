//! The same calls on a large store and on a near-empty one. `THREADS=1000` makes everything a tenth of the size.

use std::time::Instant;

use indicatif::ProgressBar;
use rand::RngCore;

use crate::{
    calls::{CALLERS, NO_LOOP_LIMIT, QUEUED, send},
    load::*,
    support::*,
};

/// For each thread.
const GRANTS: usize = 10;
const MESSAGES: usize = 100;
const REVOCATIONS: usize = 100;
const THREADS_A_PROJECT: usize = 10;

fn fill(server: &Server, threads: usize) -> Vec<Thread> {
    let (projects, admin) = (threads / THREADS_A_PROJECT, server.admin_token());
    let create = |path: &str, count, body: &dyn Fn(usize) -> Value| {
        let request = server.request("POST", &format!("/api/v1/{path}")).bearer(&admin);
        load(server.port(), CALLERS, count, "createdAt", |n| raw(&request.clone().json(&body(n))));
    };
    create("projects", projects, &|n| json!({"id": format!("p{n}"), "name": format!("Project {n}")}));
    create(
        "threads",
        threads,
        &|n| json!({"id": format!("t{n}"), "projectId": format!("p{}", n % projects), "title": "Work"}),
    );
    create("grants", threads * GRANTS, &|n| {
        let (thread, step) = (n / GRANTS, 1 + n % GRANTS);
        json!({"sourceThreadId": format!("t{thread}"), "targetProjectIds": [format!("p{}", (thread + step) % projects)]})
    });
    let all: Vec<_> = (0..threads).map(|n| server.connect(format!("t{n}"))).collect();
    let sends: Vec<_> = (0..threads).map(|n| send(&all[n], &all[(n + 1) % threads].id)).collect();
    let progress = ProgressBar::new((threads * MESSAGES) as u64);
    load(server.port(), CALLERS, threads * MESSAGES, QUEUED, |n| {
        progress.inc(1);
        &sends[n / MESSAGES]
    });
    all
}

/// Straight into the stopped server's table: through the API, each would need a grant of its own.
fn add_revocations(server: &Server, count: usize) {
    let mut ids = vec![[0; 64]; count];
    ids.iter_mut().for_each(|id| rand::thread_rng().fill_bytes(id));
    ids.sort_unstable();
    let database = redb::Database::open(server.data.join("hallpass.redb")).unwrap();
    let (write, when) = (database.begin_write().unwrap(), json!(from_now(0)).to_string());
    let mut table = write.open_table(redb::TableDefinition::<&[u8], &[u8]>::new("revoked")).unwrap();
    assert!(redb::ReadableTableMetadata::len(&table).unwrap() > 0, "this is not the server's revocation list");
    ids.iter().for_each(|id| drop(table.insert(&id[..], when.as_bytes()).unwrap()));
    drop(table);
    write.commit().unwrap();
}

pub fn compare() {
    let threads = std::env::var("THREADS").map_or(10_000, |count| count.parse().unwrap());
    let [small, large] = [(); 2].map(|()| {
        let w = Server::with().flags(&NO_LOOP_LIMIT).flags(&["--log", "warn"]).world();
        w.revoke(&w.grant(&w.planner, &["web"]));
        w.grant(&w.planner, &["api"]);
        w
    });
    let all = fill(&large, threads);
    report_memory("While the large store is filled", large.pid());
    large.crash();
    add_revocations(&large, threads * REVOCATIONS);
    let start = Instant::now();
    large.start();
    let size = large.data.join("hallpass.redb").metadata().unwrap().len() as f64 / 1e9;
    println!("It has {threads} threads in {size:.2} GB, and starts in {:.1} s", start.elapsed().as_secs_f64());

    let calls = [
        ("t3_thread_wait", 2000, "timedOut"),
        ("t3_thread_send", 100, QUEUED),
        ("t3_thread_list", 2000, r#""total":4"#),
    ];
    let time = |w: &World, (tool, count, wanted)| {
        let request =
            raw(&w.planner.tool_request(tool, json!({"threadId": "worker", "timeoutMs": 0, "message": "work"})));
        let stats = load(w.port(), 1, count, wanted, |_| &request);
        w.delete("/threads/worker/queue");
        stats
    };
    for call in calls {
        let rounds = rounds(|_| (time(&large, call), time(&small, call)));
        report(&format!("{} on the large store, beside a near-empty one", call.0), "µs", &rounds, |it| it.median);
    }
    // Their rows lie on more pages than redb keeps.
    let wait = |n: usize| json!({"threadId": all[(n + 1) % threads].id, "timeoutMs": 0});
    let waits: Vec<_> = (0..threads).map(|n| raw(&all[n].tool_request("t3_thread_wait", wait(n)))).collect();
    let rounds = rounds(|_| (load(large.port(), 1, threads, "timedOut", |n| &waits[n]), time(&small, calls[0])));
    report("A wait by every thread in turn, beside one thread's on a near-empty store", "µs", &rounds, |it| it.median);
    report_memory("Serving the large store", large.pid());
}
