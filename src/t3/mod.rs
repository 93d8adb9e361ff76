//! Grants in front of an unmodified T3 Code: mirroring its threads, starting turns in them, and wrapping its agents.

mod client;
mod connector;
mod courier;
mod failure;
mod files;
mod follow;
mod gate;
mod identify;
mod install;
mod mirror;
mod settings;
mod socket;
mod status;
mod supervisor;
mod wire;
pub(crate) mod wrapper;

pub(crate) use self::{
    connector::{AgentStart, Connect, Connector, StartedAgent},
    settings::Change,
    status::{Status, T3State},
};
