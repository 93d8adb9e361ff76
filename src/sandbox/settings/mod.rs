//! A sandbox's or a workspace's own copies of the user's settings for git and the package managers, and of git's hooks.
//!
//! An agent may change its copies. A change of the user's then replaces just the setting or the file that changed.

mod copies;
mod folder;
mod git_config;
mod git_keys;
mod hooks;
mod packages;
mod secrets;
mod target;

pub(super) use copies::{Copies, Destination};
pub(super) use packages::{SHORT_RETRIES, variables as package_variables};
pub(super) use secrets::Passed;
pub(super) use target::Learnt;
