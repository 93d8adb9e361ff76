//! Why a queued run may not start.

use super::string_enum;

string_enum! {
    pub(crate) enum HeldReason {
        ModeCeiling = "mode_ceiling",
        LoopLimit = "loop_limit",
        /// It is the result of a run that a third thread steered.
        Steered = "steered",
        /// It was queued in a backup, and may have run since.
        Restored = "restored",
        /// The thread is T3 Code's, and its agent would run outside the sandbox.
        Unconfined = "unconfined",
        /// The thread's agent is blocked, and would fail it.
        AgentBlocked = "agent_blocked",
    }
}

impl HeldReason {
    /// Whether it follows from the thread's state, and so is worked out again each time that the run is planned. Any
    /// other reason records something that happened, and stays until the user lifts it.
    pub fn is_derived(self) -> bool {
        match self {
            Self::ModeCeiling | Self::Unconfined | Self::AgentBlocked => true,
            Self::LoopLimit | Self::Steered | Self::Restored => false,
        }
    }
}

/// A set of reasons, in the order of [`HeldReason`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holds(u8);

impl Holds {
    pub const NONE: Self = Self(0);

    #[must_use]
    pub fn with(self, reason: HeldReason) -> Self {
        Self(self.0 | 1 << reason as u8)
    }

    #[must_use]
    pub fn without(self, reason: HeldReason) -> Self {
        Self(self.0 & !(1 << reason as u8))
    }

    pub fn contains(self, reason: HeldReason) -> bool {
        self.with(reason) == self
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = HeldReason> {
        HeldReason::ALL.iter().copied().filter(move |&reason| self.contains(reason))
    }

    /// The one that `heldReason` shows, and that a release lifts.
    pub fn first(self) -> Option<HeldReason> {
        self.iter().next()
    }
}

impl FromIterator<HeldReason> for Holds {
    fn from_iter<I: IntoIterator<Item = HeldReason>>(reasons: I) -> Self {
        reasons.into_iter().fold(Self::NONE, Self::with)
    }
}
