//! What waits for the user.

pub(crate) mod allowed_commands;
pub(crate) mod approvals;
pub(crate) mod grant_requests;
pub(crate) mod shell;
