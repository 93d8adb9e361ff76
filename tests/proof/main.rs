//! Backups, crashes, overload and random arguments, tested from outside against the built binary.
//!
//! `docs/testing.md` gives the variables that run each test at its full size.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail it by panicking")]

mod arguments;
mod backup;
mod crashes;
#[cfg(target_os = "linux")]
mod overload;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;

use support::*;

/// The number in the environment variable `name`, or the one that keeps the test quick.
fn size(name: &str, quick: u32) -> u32 {
    std::env::var(name).map_or(quick, |text| text.parse().unwrap())
}

impl Server {
    /// Exports the audit log, verifies it offline, and gives its lines.
    #[track_caller]
    fn verified_audit(&self) -> Vec<Value> {
        let (export, keys) = (self.cli("audit export").ok(), self.items("/keys").each("publicKey").join(","));
        run(hallpass().args(["audit", "verify", "-", "--key", &keys]), &export).ok();
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
