//! The one access check. It gathers the facts from the store, asks `grant::Request`, and alone makes a [`Permit`].

mod actor;
mod check;
mod claims;
mod deliveries;
mod permit;
pub(crate) mod presented;
mod request;

pub(crate) use actor::{Actor, Caller};
pub(crate) use deliveries::believed_modes;
pub(in crate::service) use deliveries::{
    Collected, permit_answer_from_run, permit_collected, permit_follow_up, permit_hold_notice, permit_notice,
    permit_result, permit_user, permit_user_steer,
};
pub(crate) use permit::{CancelRun, Deliver, InterruptRun, Permit, ReadThread, StartThread, WaitForRun};
pub(crate) use request::{AccessRequest, GrantSelector, caller_party, party};
