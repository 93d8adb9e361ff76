//! The use cases that span the other modules: the user's, another server's evaluations, and starting and stopping.

pub(crate) mod attention;
mod backup;
mod confinement;
pub(crate) mod evaluation;
mod grants;
pub(crate) mod handoffs;
mod interrupts;
pub(crate) mod keys;
mod limits;
mod maintenance;
pub(crate) mod pause;
pub(crate) mod projects;
pub(crate) mod queue;
pub(crate) mod renewal;
pub(crate) mod revocations;
mod startup;
pub(crate) mod t3;
pub(crate) mod threads;
pub(crate) mod trace;
