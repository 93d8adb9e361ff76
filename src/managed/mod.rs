//! Runs managed threads' agents over ACP. The service decides when a run starts and ends; this layer carries it out.

mod answer;
mod call;
mod failure;
mod follow_up;
mod handshake;
mod instance;
mod launch;
mod login;
mod models;
#[cfg(target_os = "linux")]
mod network;
mod notify;
mod output;
mod permission;
mod process;
mod recorder;
mod redact;
mod requests;
mod runner;
mod session;
mod supervisor;
mod table;
mod transcript;
mod tree;
mod turn;
mod usage;
mod wire;
mod worker;
mod workspace;

pub(crate) use instance::trial;
pub(crate) use launch::agent_command;
pub(crate) use supervisor::run;
pub(crate) use tree::Tree;
pub(crate) use wire::replace_lone_surrogates;
pub(crate) use workspace::{Branch, Job, Removal, Site, clean_branches};
