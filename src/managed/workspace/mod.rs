//! Started threads' workspaces: making one, bringing its branch back, telling what it has changed, and removing it.
//!
//! Each step goes by the workspace's record and by what is on disk, so it can be cut short at any point and done again.
//! The clone's settings and hooks are the agent's, so every command on it runs in the agent's sandbox.

mod adopt;
mod branches;
mod bring_back;
mod changes;
mod exports;
mod folders;
mod job;
mod make;
mod remove;
mod runs;
mod skeleton;

pub(crate) use branches::{Branch, clean_branches};
pub(super) use exports::serve_exports;
pub(super) use folders::Folders;
pub(crate) use job::{Job, Site};
pub(crate) use remove::Removal;
pub(super) use runs::{bring_back, prepare, settle_if_due};
