//! Runs a command so that it sees one project and nothing else of the user's.
//!
//! [`Host::sandbox`] describes what a project's commands may see, and [`Sandbox::confine`] turns that description and
//! a command into another command, which the caller spawns as usual. `linux/` is what then runs.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux runs a plan"))]

mod agent;
mod description;
pub(crate) mod dir;
mod error;
mod folders;
pub(crate) mod git;
mod git_mounts;
mod host;
#[cfg(target_os = "linux")]
mod linux;
mod mounts;
pub(crate) mod network;
mod offers;
mod own_files;
mod own_home;
pub(crate) mod paths;
mod plan;
mod project;
mod servers;
mod settings;
mod stamp;
mod toolchains;
mod trials;
mod variables;
mod workspace;

pub(crate) use agent::{AgentNeeds, Given, SharedLogin};
pub(crate) use description::{Access, Mounted, Sandbox};
pub(crate) use error::Error;
pub(crate) use folders::{Folders, create_private, replace_file};
pub(crate) use host::Host;
#[cfg(target_os = "linux")]
pub(crate) use linux::{Changes, is_own_address, run_helper};
pub(crate) use offers::Offers;
pub(crate) use own_home::OwnHome;
pub(crate) use plan::THREAD_VARIABLE;
pub(crate) use project::{Overlap, Through};
pub(crate) use servers::OpenServer;
pub(crate) use trials::Trials;
pub(crate) use variables::{Variables, fits};
pub(crate) use workspace::{ClonedRepository, Returned, Stage, Workspace};

/// Other systems have no sandbox, and so no helper processes.
#[cfg(not(target_os = "linux"))]
pub(crate) fn run_helper() -> Option<std::process::ExitCode> {
    None
}

/// Other systems have no sandbox, for which it would matter.
#[cfg(not(target_os = "linux"))]
pub(crate) fn is_own_address(_: std::net::IpAddr) -> std::io::Result<bool> {
    Ok(false)
}
