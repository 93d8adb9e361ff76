//! Messages and the runs that they make. Every message enters through [`admit`], which needs a `Permit` and does what
//! [`plan::plan`] says. The functions that store one are private to this module.

pub(crate) mod activity;
mod admit;
pub(crate) mod answers;
pub(crate) mod budgets;
pub(crate) mod files;
pub(crate) mod given;
pub(crate) mod handoffs;
pub(crate) mod holds;
mod interrupt;
pub(crate) mod outbox;
pub(crate) mod outcome;
pub(crate) mod plan;
pub(crate) mod questions;
mod queue;
pub(crate) mod results;
pub(crate) mod retry;
pub(crate) mod runs;
pub(crate) mod timeline;
pub(crate) mod undelivered;

pub(crate) use admit::{Content, admit, admit_first};
pub(crate) use admit::{Delivery, Receipt};
pub(crate) use interrupt::{cancel, interrupt};
