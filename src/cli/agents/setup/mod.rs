//! `hallpass setup`: from an installed program to a running server with projects and workers. It can be run again.

mod agents;
mod server;
mod steps;
mod stop;

pub(super) use steps::{Args, run};
pub(super) use stop::{restart, stop};
