//! The audit log. An entry is written in the transaction of the effect that it records, as one row.

pub(crate) mod chain;
pub(crate) mod checkpoints;
mod entry;
mod export;
mod fact;
pub(crate) mod files;
mod record;
pub(crate) mod retention;
pub(crate) mod search;
#[cfg(test)]
mod tests;
pub(crate) mod usage_counters;
pub(crate) mod verify;

pub(crate) use entry::{Entry, Event, length};

pub(crate) use fact::{
    ApprovalDetail, By, CallDetail, Fact, FileDetail, GrantDetail, MessageDetail, ProjectDetail, ThreadDetail,
};
