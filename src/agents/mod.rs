//! All that hallpass knows of each coding agent: its files, login, variables and tools, and how it is started.
//!
//! An agent is a folder that implements [`Agent`], and a line in `registry.rs`. The other files serve all of them.

mod account;
mod acp;
mod agent;
mod arguments;
mod claude;
mod cloud;
mod codex;
mod conversations;
mod files;
mod formats;
mod gemini;
mod hosts;
mod keys;
mod names;
mod opencode;
mod registry;
mod screening;
mod start;
pub(crate) mod t3;
mod terminal;

pub(crate) use account::Account;
pub(crate) use acp::{Acp, CallFacts, CallUpdate, Signal};
pub(crate) use agent::{Obstacle, OwnSandbox, Tool, Way};
pub(crate) use arguments::Arguments;
pub(crate) use names::{SERVER_NAME, TOKEN_VARIABLE, URL_VARIABLE};
pub(crate) use registry::BuiltIn;
pub(crate) use screening::{Screening, Site};
pub(crate) use start::{Managed, Starter, equip, manage};
pub(crate) use terminal::{Detected, SilentEnd, Terminal, Turn};
