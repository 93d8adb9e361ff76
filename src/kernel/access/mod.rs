//! The one access check. It gathers the facts from the store, asks `grant::Request`, and alone makes a [`Permit`].

mod actor;
mod check;
mod claims;
mod deliveries;
mod inquiry;
mod opening;
mod permit;
pub(crate) mod presented;
mod request;

pub(crate) use actor::{Actor, Caller};
pub(in crate::kernel) use deliveries::{
    Collected, permit_answer_from_run, permit_collected, permit_follow_up, permit_hold_notice, permit_notice,
    permit_result,
};
pub(crate) use deliveries::{believed_modes, permit_user, permit_user_steer, permit_users_decision};
pub(crate) use inquiry::Inquiry;
pub(crate) use permit::{CancelRun, Deliver, InterruptRun, Permit, ReadThread, StartThread, WaitForRun};
pub(crate) use request::{AccessRequest, GrantSelector, TaskCount, caller_party, party};
