//! Grants: minting, changing and revoking them, and finding those that may allow a call.

mod changes;
mod expiry;
pub(crate) mod index;
pub(crate) mod limits;
pub(crate) mod linked;
mod mint;
mod stored;
pub(crate) mod tasks;
mod terms;
mod view;

pub(crate) use crate::model::{GrantState, Terms};
pub(in crate::kernel) use changes::{revoke, revoke_each, save};
pub(crate) use index::live_grants;
pub(in crate::kernel) use mint::mint_invited;
pub(crate) use mint::{NewGrant, checked, mint, narrowed};
pub(crate) use stored::{all_live, end_of, find, live, newest_renewal, own_terms, state, state_of, usable, verified};
pub(crate) use terms::GrantChange;
pub(crate) use view::{GrantFilter, GrantView, describe, describe_with_token};
