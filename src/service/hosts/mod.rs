//! Who runs a thread's turns. `model::Host` names the kinds; each starts and ends runs through `mailbox::runs`.

pub(crate) mod agent_status;
pub(crate) mod agent_trust;
pub(crate) mod failures;
pub(crate) mod inbox;
pub(crate) mod joined;
pub(crate) mod managed;
pub(crate) mod own_rules;
pub(crate) mod prompt;
pub(crate) mod registry;
pub(crate) mod schedule;
pub(crate) mod slots;
pub(crate) mod started;
pub(crate) mod t3;
pub(crate) mod workspaces;
