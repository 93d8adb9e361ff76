//! What a sandbox may reach on the network, and what it tells the server about that. `linux/outbound` enforces it.
//!
//! The server and the supervisors share files that no sandbox sees, so a supervisor goes on while the server is down.

mod lists;
mod named;
mod report;

pub(crate) use lists::{Lists, ProjectLists};
pub(crate) use named::{NamedServer, NetworkPlan};
pub(crate) use report::{Outcome, Report, Visit, allow_command};
