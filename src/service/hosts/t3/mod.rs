//! Threads whose turns T3 Code runs. The connection to it is in `t3/`.

pub(in crate::service) mod rows;
pub(in crate::service) mod starting;
pub(in crate::service) mod turns;

pub(crate) use turns::CourierTask;
