//! Grants, threads, tools, the user's API and the command line, tested from outside against the built binary.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail it by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod api;
mod arguments;
mod auth;
mod board;
mod budgets;
mod ceilings;
mod cli;
mod conditional;
mod crossing;
mod docs;
mod files;
mod forbidden;
mod grants;
mod handoff_list;
mod handoff_start;
mod indexes;
mod layers;
mod lifecycle;
mod loops;
mod matrix;
mod paging;
mod platforms;
mod protocol;
mod questions;
mod reach;
mod removal;
mod replies;
mod results;
mod retries;
mod runs;
mod serving;
mod waits;

use support::*;

/// The statuses of bad input.
const BAD_INPUT: &[u16] = &[400, 422];
/// An empty list of texts or ids.
const NOTHING: [&str; 0] = [];

/// The usual world, in which the planner holds a grant to `api` and `web`.
fn granted() -> (World, String) {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api", "web"]);
    (w, grant)
}

/// Asserts that `value` has each of the fields of `wanted`, and that one wanted as null is not merely missing.
#[track_caller]
fn assert_fields(value: &Value, wanted: Value) {
    for (name, field) in wanted.as_object().unwrap() {
        assert_eq!(value.get(name), Some(field), "{name} of {value}");
    }
}

impl Server {
    /// The `heldReason` of each queued run, with `-` for one that may start.
    fn holds(&self, thread: &Thread) -> Vec<String> {
        self.queue(thread).list().iter().map(|run| run["heldReason"].as_str().unwrap_or("-").to_owned()).collect()
    }

    fn release(&self, thread: &Thread, run: &Value) -> Response {
        self.api("POST", &format!("/threads/{}/queue/{}/release", thread.id, run["runId"].text()), Value::Null)
    }

    fn cancel(&self, thread: &Thread, run: &Value) -> Response {
        self.api("DELETE", &format!("/threads/{}/queue/{}", thread.id, run["runId"].text()), Value::Null)
    }
}

impl Thread {
    /// What a wait says now about `run`: anything with a `runId`.
    fn check_on(&self, target: &Thread, run: &Value) -> Value {
        self.wait_with(target, json!({"runId": run["runId"]})).unwrap()
    }

    /// Sends a task, which the target starts. Gives the run as the target sees it.
    fn engage(&self, target: &Thread) -> Value {
        self.send(target, "task").unwrap();
        target.take()
    }
}
