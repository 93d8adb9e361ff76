//! Plain data: ids, modes and the words that the wire uses.

#[cfg(feature = "server")]
mod agent;
#[cfg(feature = "server")]
mod confinement;
mod id;
#[cfg(feature = "server")]
mod link;
mod mode;
#[cfg(feature = "server")]
pub(crate) mod period;
#[cfg(feature = "server")]
mod run;
#[cfg(feature = "server")]
pub(crate) mod t3;
#[cfg(feature = "server")]
pub(crate) mod text;
#[cfg(feature = "server")]
mod thread;
pub(crate) mod word;

pub use id::{Address, EnvironmentId, GrantId, InvalidId, ProjectId, ThreadId};
pub use jiff::Timestamp;
pub use mode::{InteractionMode, Modes, Operation, RuntimeMode, SendMode};
pub use word::UnknownWord;
#[cfg(feature = "server")]
pub(crate) use {
    agent::*,
    confinement::SandboxSettings,
    id::{RunId, random_suffix},
    link::*,
    run::*,
    thread::*,
    word::string_enum,
};
