//! How much a thread's agent may do unasked, and what one thread may do to another.

use serde::{Deserialize, Serialize};

use super::word::string_enum;

string_enum! {
    /// What an agent may do without asking, from narrow to broad.
    #[derive(Default)]
    pub enum RuntimeMode {
        /// Edits and commands wait for the user.
        #[default]
        ApprovalRequired = "approval-required",
        /// Edits inside the project go ahead; commands wait for the user.
        AutoAcceptEdits = "auto-accept-edits",
        /// Nothing waits for the user.
        Auto = "auto",
        /// Nothing waits for the user. The broadest mode.
        FullAccess = "full-access",
    }
}

string_enum! {
    /// Whether an agent may change anything, from narrow to broad.
    #[derive(Default)]
    pub enum InteractionMode {
        /// It reads and plans.
        Plan = "plan",
        /// It works.
        #[default]
        Default = "default",
    }
}

string_enum! {
    /// What a grant can list.
    pub enum Operation {
        /// List a project's threads.
        List = "list",
        /// Read a thread's timeline.
        Read = "read",
        /// Queue a message for a thread.
        Send = "send",
        /// Wait for a run to end.
        Wait = "wait",
        /// Let a thread that was messaged answer the sender.
        Reply = "reply",
        /// Start a new thread in a project. It needs `send` too.
        Start = "start",
        /// Stop a run that the caller sent, after it has started.
        Cancel = "cancel",
    }
}

impl Operation {
    /// What a grant lists unless it is told otherwise. `start` and `cancel` are never given by default.
    pub const DEFAULT: &[Self] = &[Self::List, Self::Read, Self::Send, Self::Wait, Self::Reply];
}

string_enum! {
    /// How a message meets a thread that is already working.
    pub enum SendMode {
        /// Steer within one's own project where that is possible, else queue.
        Auto = "auto",
        /// Wait for a turn.
        Queue = "queue",
        /// Join the active run.
        Steer = "steer",
        /// Interrupt the active run and go next.
        Restart = "restart",
    }
}

/// A thread's two modes, or a ceiling on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Modes {
    /// What may be done without asking.
    #[serde(rename = "runtimeMode")]
    pub runtime: RuntimeMode,
    /// Whether anything may be changed.
    #[serde(rename = "interactionMode")]
    pub interaction: InteractionMode,
}

impl Modes {
    /// The narrowest of each mode.
    pub const NARROWEST: Self = Self::new(RuntimeMode::ApprovalRequired, InteractionMode::Plan);
    /// The broadest of each mode.
    pub const BROADEST: Self = Self::new(RuntimeMode::FullAccess, InteractionMode::Default);

    /// Both modes together.
    pub const fn new(runtime: RuntimeMode, interaction: InteractionMode) -> Self {
        Self { runtime, interaction }
    }

    /// Whether neither mode is broader than the ceiling's.
    pub fn within(self, ceiling: Self) -> bool {
        self.runtime <= ceiling.runtime && self.interaction <= ceiling.interaction
    }

    /// The narrower of each mode.
    pub fn meet(self, other: Self) -> Self {
        Self::new(self.runtime.min(other.runtime), self.interaction.min(other.interaction))
    }

    /// The broader of each mode.
    pub fn join(self, other: Self) -> Self {
        Self::new(self.runtime.max(other.runtime), self.interaction.max(other.interaction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_is_read_however_it_is_typed() {
        assert_eq!(" Auto_Accept_Edits\r\n".parse(), Ok(RuntimeMode::AutoAcceptEdits));
        let error = "root".parse::<RuntimeMode>().unwrap_err().to_string();
        assert_eq!(error, "\"root\" is not one of approval-required, auto-accept-edits, auto, full-access");
    }
}
