//! hallpass in front of a stand-in for T3 Code, in both protocols. `real/` has the checks against T3 itself.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail their test by panicking")]

mod connecting;
mod courier;
mod faults;
mod gate;
mod handoffs;
mod mirror;
mod router;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
mod transcripts;
mod wrapped;
mod wrapper;

use std::ops::Deref;

use stand_in::{Protocol, StandIn};
use support::*;

/// A connected T3 with the threads `planner` in `hq` and `worker` in `api`. It derefs to the hallpass server.
struct Pair {
    t3: StandIn,
    server: Server,
    planner: Thread,
    /// The planner's, to `api`.
    grant: String,
}

impl Deref for Pair {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// Runs `test` once in each protocol.
fn in_both(test: impl Fn(Pair)) {
    for protocol in [Protocol::V1, Protocol::V2] {
        println!("in {protocol:?}");
        test(Pair::new(protocol));
    }
}

/// Serves `real/protocol_2.py` until it is killed.
#[test]
#[ignore = "it is a server for tests/t3/real/run"]
fn stands_in_for_the_real_agents() {
    let Some(home) = std::env::var_os("T3CODE_HOME") else { return };
    let t3 = StandIn::start_in(home.into(), Protocol::V2);
    t3.add_thread("planner", "hq");
    t3.add_thread("worker", "api");
    std::fs::write(t3.home.join("code.new"), t3.pairing_code()).unwrap();
    std::fs::rename(t3.home.join("code.new"), t3.home.join("code")).unwrap();
    loop {
        std::thread::park();
    }
}

impl Pair {
    fn new(protocol: Protocol) -> Self {
        Self::on(Server::new(), protocol)
    }

    fn on(server: Server, protocol: Protocol) -> Self {
        let t3 = StandIn::start(&server, protocol);
        t3.add_thread("planner", "hq");
        t3.add_thread("worker", "api");
        t3.connect(&server);
        Self { planner: t3.start_agent(&server, "planner"), grant: server.grant("planner", &["api"]), t3, server }
    }

    fn is_v1(&self) -> bool {
        self.t3.state.lock().protocol == Protocol::V1
    }

    /// Waits until hallpass shows the thread with this value in `field`.
    #[track_caller]
    fn await_thread(&self, id: &str, field: &str, value: impl Into<Value>) {
        let (value, path) = (value.into(), format!("/threads/{id}"));
        eventually(&format!("{id} has {field} {value}"), || {
            (self.api("GET", &path, Value::Null).json()[field] == value).then_some(())
        });
    }

    #[track_caller]
    fn await_state(&self, state: &str) -> Value {
        eventually(&format!("T3 is {state}"), || Some(self.get("/t3")).filter(|status| status["state"] == state))
    }

    /// Waits until this many commands have reached T3.
    #[track_caller]
    fn await_commands(&self, count: usize) {
        eventually("T3 gets a command", || (self.t3.state.lock().commands.len() >= count).then_some(()));
    }

    /// Waits until the planner's newest run in the worker has ended.
    #[track_caller]
    fn await_end(&self) -> Value {
        let is_over =
            |wait: &Value| ["completed", "failed", "interrupted", "cancelled"].contains(&wait["status"].text());
        eventually("the run ends", || self.planner.wait("worker").ok().filter(is_over))
    }

    /// Waits until the worker's one queued message is held, and gives its run and the reason.
    #[track_caller]
    fn await_hold(&self) -> (String, String) {
        self.await_thread("worker", "heldCount", 1);
        let held = &self.queue("worker")[0];
        (held["runId"].text().into(), held["heldReason"].text().into())
    }
}
