//! An agent in the user's own terminal: how it is configured, which modes it has, and the hooks that follow its turns.

mod arguments;
mod event;
mod gemini;
pub(super) mod hook;
mod logs;
pub(super) mod modes;
pub(super) mod presence;
mod state;
pub(super) mod terminal;
mod turns;
mod wake;
