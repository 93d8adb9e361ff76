//! What every use case works with. Nothing here knows a use case.

pub(crate) mod agent_config;
pub(crate) mod config;
pub(crate) mod counters;
mod digest;
pub(crate) mod exports;
pub(crate) mod input;
pub(crate) mod keyring;
pub(crate) mod limited;
pub(crate) mod limits;
pub(crate) mod page;
pub(crate) mod preconditions;
pub(crate) mod presence;
pub(crate) mod projects;
pub(crate) mod questions;
mod refusal;
mod service;
mod state;
pub(crate) mod threads;
mod transaction;
pub(crate) mod unstored_revokes;

pub(crate) use digest::digest;
pub(crate) use refusal::{Code, Refusal, Result, unless_refused};
pub(crate) use service::Service;
pub(crate) use state::{Context, Settings};
pub(crate) use transaction::{CHUNK, DomainEvent, Hosts, ReadTx, Server, WriteTx};
pub(crate) use unstored_revokes::Revoke;
