//! The hooks that follow the turns of an agent in the user's own terminal.

mod event;
pub(super) mod hook;
pub(super) mod presence;
pub(super) mod state;
mod turns;
mod wake;
