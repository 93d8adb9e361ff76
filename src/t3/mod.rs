//! Grants in front of an unmodified T3 Code: mirroring its threads, starting turns in them, and wrapping its agents.

mod attachments;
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
mod settings_file;
mod setup;
mod socket;
mod status;
mod supervisor;
pub(crate) mod transcripts;
mod wire;
mod wrapping;

pub(crate) use self::{
    attachments::Attachments,
    connector::{AgentStart, Connect, Connector, Gated, StartedAgent},
    gate::Reply,
    settings::Change,
    setup::Setup,
    status::{Status, T3State},
    wrapping::{disconnect_offline, is_connected},
};
