//! Plain data: ids, modes and the words that the wire uses.

#[cfg(feature = "server")]
mod agent;
#[cfg(feature = "server")]
mod confinement;
#[cfg(feature = "server")]
mod extras;
#[cfg(feature = "server")]
mod holds;
mod id;
#[cfg(feature = "server")]
mod link;
#[cfg(feature = "server")]
mod message;
mod mode;
#[cfg(feature = "server")]
mod network;
#[cfg(feature = "server")]
pub(crate) mod period;
#[cfg(feature = "server")]
mod rows;
#[cfg(feature = "server")]
mod run;
#[cfg(feature = "server")]
pub(crate) mod t3;
#[cfg(feature = "server")]
mod terms;
#[cfg(feature = "server")]
pub(crate) mod text;
#[cfg(feature = "server")]
mod thread;
#[cfg(feature = "server")]
mod thread_modes;
pub(crate) mod word;

pub use id::{Address, EnvironmentId, GrantId, InvalidId, ProjectId, ThreadId};
pub use jiff::Timestamp;
pub use mode::{InteractionMode, Modes, Operation, RuntimeMode, SendMode};
pub use word::UnknownWord;
#[cfg(feature = "server")]
pub(crate) use {
    agent::*,
    confinement::{SandboxSettings, T3Tools},
    extras::*,
    holds::*,
    id::{RunId, SentFileId, random_suffix},
    link::*,
    message::*,
    network::*,
    run::*,
    terms::*,
    thread::*,
    thread_modes::ThreadModes,
    word::string_enum,
};
