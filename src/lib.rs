//! Signed, revocable grants that let one coding agent hand work to threads in other projects.
//!
//! The public API is [`model`] and [`grant`]. With `default-features = false` they are the whole crate: a verifier
//! with no I/O and no runtime, which takes the time and the revocation list from its caller.

// The unit tests also see the dependencies of every other test, and `tests/platforms/windows` those of `std`.
#![cfg_attr(not(any(test, windows)), warn(unused_crate_dependencies))]
// `println!` and `eprintln!` panic on a closed stream.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

pub mod grant;
pub mod model;

#[cfg(feature = "server")]
mod agents;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod kernel;
#[cfg(feature = "server")]
mod link;
#[cfg(feature = "server")]
mod managed;
#[cfg(feature = "server")]
mod review;
#[cfg(feature = "server")]
mod sandbox;
#[cfg(feature = "server")]
mod service;
#[cfg(feature = "server")]
mod t3;

/// The `hallpass` command. It is public only because the binary must reach it.
#[cfg(feature = "server")]
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    sandbox::run_helper().unwrap_or_else(cli::main)
}

// Code that must not compile. `tests/core/forbidden.rs` checks that it does not, and why.
#[cfg(forbidden)]
#[path = "../tests/forbidden/cases.rs"]
mod forbidden;
