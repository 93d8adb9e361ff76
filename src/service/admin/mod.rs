//! The use cases that span the other modules: the user's, and starting and stopping.

pub(crate) mod attention;
mod backup;
mod confinement;

pub(crate) mod handoffs;
mod interrupts;

mod limits;
mod maintenance;
pub(crate) mod network;

pub(crate) mod projects;
pub(crate) mod queue;

mod startup;
pub(crate) mod t3;
mod t3_gate;
pub(crate) mod threads;
pub(crate) mod trace;
