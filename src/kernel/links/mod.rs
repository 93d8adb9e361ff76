//! Links between environments: what each side stores and decides. The wire is in `link/`.
//!
//! The destination (`invites`, `inbound`) has the projects and minted the link's grant. The source (`outbound`,
//! `remote_calls`, `collect`) holds that grant, and attenuates it for its threads.

pub(crate) mod collect;
pub(crate) mod feedback;
pub(crate) mod inbound;
pub(crate) mod invites;
pub(crate) mod outbound;
mod peers;
pub(crate) mod project_names;
pub(crate) mod protocol;
pub(crate) mod remote_calls;
pub(crate) mod remote_handoffs;
mod selection;
pub(crate) mod view;
