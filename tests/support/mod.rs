//! A black-box harness: a real `hallpass serve` on a scratch folder, seen as its user and as its threads.
//!
//! A test crate includes it with `#[path = "../support/mod.rs"] mod support;`, and can add methods of its own in an
//! `impl support::Server` or `impl support::Thread` block.
//!
//! ```ignore
//! let w = World::new();
//! let grant = w.grant(&w.planner, &["api"]);
//! w.planner.send(&w.worker, "add /health").unwrap();
//! let wait = w.planner.start_wait(&w.worker);
//! w.revoke(&grant);
//! assert_eq!(wait.join().code(), "grant_revoked");
//! ```

#![allow(dead_code, unused_imports, reason = "each test crate uses a part of the harness")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a harness fails its test by panicking")]

mod cli;
mod handoffs;
mod http;
mod indexes;
mod server;
mod thread;
mod timing;
mod user;
mod values;
mod world;

pub use cli::{Output, assert_mentions, hallpass, run};
pub use handoffs::{EVERY_OPERATION, IDLE_AGENT};
pub use http::{Endpoint, Request, Response, client};
pub use serde_json::{Value, json};
pub use server::{Server, Setup};
pub use thread::{Answer, Outcome, REVISION, Refusal, Thread};
pub use timing::{PATIENCE, Pending, background, eventually, from_now};
pub use values::{Json, merged};
pub use world::World;
