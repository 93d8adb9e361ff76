//! The changes that span the kernel's other modules, another server's evaluations, and opening an environment.

pub(crate) mod evaluation;
mod grants;
pub(crate) mod keys;
pub(crate) mod lifecycle;
mod maintenance;
pub(crate) mod pause;
pub(crate) mod projects;
pub(crate) mod renewal;
pub(crate) mod revocations;
pub(crate) mod startup;
