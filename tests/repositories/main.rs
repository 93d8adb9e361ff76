//! The same work on repositories as people have them: without hallpass, in the project's folder and in a workspace.
//!
//! The agent is the scripted one. Tests that are ignored need git 2.45, husky or pre-commit, and `run` provides those.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail their test by panicking")]

mod attacks;
mod branches;
mod layouts;
mod machine;
mod meanwhile;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;
mod user;
mod workspaces;

use support::*;
use user::*;
