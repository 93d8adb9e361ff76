//! The user's git repositories: finding them, reading them, and what must be kept from an agent in and around them.

mod checkout;
mod guards;
pub(super) mod index;
pub(crate) mod leftovers;
mod program;
mod repository;

pub(crate) use checkout::Checkout;
pub(super) use checkout::FirstSight;
pub(super) use guards::{Guard, Guards};
pub(crate) use program::Git;
pub(crate) use repository::Repository;
pub(super) use repository::{submodule_dirs, tops};
