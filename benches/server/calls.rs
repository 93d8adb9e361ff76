//! Tool calls on a small store.

use std::time::{Duration, Instant};

use crate::{baseline, load::*, support::*};

pub const CALLERS: usize = 64;
pub const NO_LOOP_LIMIT: [&str; 2] = ["--loop-limit", "1000000000"];
const ANSWERED: &str = r#""content":["#;
pub const QUEUED: &str = r#""status":"queued""#;
const COMPLETED: &str = r#""status":"completed""#;

pub fn send(from: &Thread, to: &str) -> Vec<u8> {
    raw(&from
        .tool_request("t3_thread_send", json!({"threadId": to, "message": "Add /health, and say when it is there."})))
}

/// Threads of `hq` that each hold a grant to `api`.
fn planners(server: &Server) -> Vec<Thread> {
    let planners: Vec<_> = (0..CALLERS).map(|n| server.thread(&format!("planner{n}"), "hq")).collect();
    planners.iter().for_each(|planner| drop(server.grant(planner, &["api"])));
    planners
}

pub fn idle() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.planner.send(&w.worker, "work").unwrap();
    w.worker.drain();
    std::thread::sleep(Duration::from_secs(6));
    report_memory("Idle, after a hand-off", w.pid());
}

/// Each caller has a finished run in another project, and one in its own.
pub fn wait() {
    let w = Server::with().flags(&NO_LOOP_LIMIT).world();
    let planners = planners(&w);
    let [across, within] = [&w.worker, &w.aide].map(|target| {
        planners.iter().for_each(|planner| drop(planner.send(target, "work").unwrap()));
        target.drain();
        let wait = |caller: &Thread| raw(&caller.tool_request("t3_thread_wait", json!({"threadId": target.id})));
        Vec::from_iter(planners.iter().map(wait))
    });
    let run = |waits: &[Vec<u8>]| load(w.port(), CALLERS, 20_000, COMPLETED, |n| &waits[n % CALLERS]);
    let rounds = rounds(|_| (run(&across), run(&within)));
    report("A wait across projects, beside the same wait in one project", "a second", &rounds, |it| it.per_second);
}

/// Each hand-off has a thread of its own, as after `handoff_start`. One that has begun costs more, for its activity.
pub fn handoffs() {
    const OPEN: usize = 100;
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let workers: Vec<_> = (0..OPEN).map(|n| w.thread(&format!("worker{n}"), "api")).collect();
    workers.iter().for_each(|worker| drop(w.planner.send(worker, "work").unwrap()));
    let list = raw(&w.planner.tool_request("handoff_list", json!({})));
    let wait = raw(&w.planner.tool_request("t3_thread_wait", json!({"threadId": "worker0", "timeoutMs": 0})));
    for status in ["queued", "running"] {
        if status == "running" {
            workers.iter().for_each(|worker| drop(worker.take()));
        }
        assert_eq!(w.planner.call("handoff_list", json!({})).unwrap()["handoffs"].each("status"), [status; OPEN]);
        let time = |request| load(w.port(), 1, 200, &format!(r#""status":"{status}""#), |_| request);
        let title = format!("A list of {OPEN} {status} hand-offs, beside one wait");
        report(&title, "µs", &rounds(|_| (time(&list), time(&wait))), |it| it.median);
    }
}

pub fn sends() {
    let w = Server::with().flags(&NO_LOOP_LIMIT).world();
    let planners = planners(&w);
    let workers: Vec<_> = (0..CALLERS).map(|n| w.thread(&format!("worker{n}"), "api")).collect();
    // Every pair in turn, and no two callers to one thread at once.
    let pair = |n: usize| send(&planners[n % CALLERS], &workers[(n + n / CALLERS) % CALLERS].id);
    let sends: Vec<_> = (0..CALLERS * CALLERS).map(pair).collect();
    let run = |callers, count| load(w.port(), callers, count, QUEUED, |n| &sends[n % sends.len()]);
    let rounds = rounds(|_| (run(CALLERS, 2 * sends.len()), run(1, 1000)));
    report("Durable sends by 64 callers, beside one", "a second", &rounds, |it| it.per_second);
}

/// Times `work` on a machine that has just been idle, as it is when an inbox waits.
async fn after_a_pause(work: impl AsyncFnOnce()) -> Duration {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let start = Instant::now();
    work().await;
    start.elapsed()
}

pub fn inbox() {
    let (w, (_running, empty)) = (Server::with().flags(&NO_LOOP_LIMIT).world(), baseline::empty_tool());
    w.grant(&w.planner, &["api"]);
    let (send, nothing, bare) = (send(&w.planner, "worker"), send(&empty, "worker"), baseline::Bare::new());
    let inbox = raw(&w.worker.tool_request("thread_inbox", json!({})));
    let round = async |two_phases| {
        let (mut planner, mut worker) = (Connection::open(w.port()).await, Connection::open(w.port()).await);
        let mut caller = Connection::open(empty.endpoint.port()).await;
        let (mut own, mut least, mut answer) = (Vec::new(), Vec::new(), String::new());
        for key in 0..200 {
            worker.write(&inbox).await;
            own.push(
                after_a_pause(async || {
                    planner.write(&send).await;
                    worker.read("Add /health").await.clone_into(&mut answer);
                })
                .await,
            );
            planner.read("messageId").await;
            let run = serde_json::from_str::<Value>(&answer).unwrap()["result"]["structuredContent"]["run"].take();
            let finish = w.worker.tool_request("thread_finish", json!({"runId": run["runId"], "result": "done"}));
            worker.write(&raw(&finish)).await;
            worker.read(COMPLETED).await;
            least.push(
                after_a_pause(async || {
                    caller.write(&nothing).await;
                    caller.read(ANSWERED).await;
                    bare.commit(key, two_phases);
                    caller.write(&nothing).await;
                    caller.read(ANSWERED).await;
                })
                .await,
            );
        }
        (Stats::of(own, Duration::MAX).median, Stats::of(least, Duration::MAX).median)
    };
    for (commit, two_phases) in [("two-phase", true), ("one-phase", false)] {
        let title = format!("From a send to the waiting inbox, beside a {commit} commit and two empty calls");
        report(&title, "µs", &rounds(|_| block_on(round(two_phases))), |&it| it);
    }
}

pub fn link() {
    let pc = Server::with().flags(&NO_LOOP_LIMIT).world();
    let vm = Server::with().flags(&NO_LOOP_LIMIT).flags(&["--link-listen", "127.0.0.1:0"]).world();
    let invite = vm.post("/invites", json!({"targetProjectIds": ["api"]}))["invite"].take();
    pc.post("/links", json!({"invite": invite, "name": "vm"}));
    for side in [&pc, &vm] {
        let there = json!({"environmentId": side.environment_id()});
        pc.grant_with(&pc.planner, &["api"], there.clone());
        pc.planner.send_with("worker", "work", there).unwrap();
        side.worker.drain();
    }
    for (tool, count, wanted) in [("t3_thread_read", 2000, COMPLETED), ("t3_thread_send", 100, QUEUED)] {
        let call = |side: &World| {
            let arguments = json!({"threadId": "worker", "environmentId": side.environment_id(), "message": "work"});
            let request = raw(&pc.planner.tool_request(tool, arguments));
            let stats = load(pc.port(), 1, count, wanted, |_| &request);
            side.delete("/threads/worker/queue");
            stats
        };
        report(&format!("A remote {tool}, beside a local one"), "µs", &rounds(|_| (call(&vm), call(&pc))), |it| {
            it.median
        });
    }
}
