//! Why a token or a call is refused.

use super::{Caveat, Name};
use crate::model::{GrantId, InteractionMode, Operation, RuntimeMode, Timestamp};

// The limits on a token.
pub(super) const MAX_BLOCKS: usize = 16;
pub(super) const MAX_BYTES: usize = 32 * 1024;

/// Why a token is not a valid grant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidToken {
    /// It is not a Biscuit token in URL-safe base64.
    #[error("this is not a Biscuit token in URL-safe base64; check that all of it was copied")]
    Malformed,
    /// It is larger than 32 KiB.
    #[error("a token is at most {} KiB", MAX_BYTES / 1024)]
    TooLarge,
    /// It has more than 16 blocks.
    #[error("a token has at most {MAX_BLOCKS} blocks")]
    TooManyBlocks,
    /// It names no root key, or one that is not in the keyring.
    #[error("the token names no root key that this verifier trusts")]
    UnknownKey,
    /// A signature does not verify.
    #[error("the token's signatures do not verify with its root key")]
    Signature,
    /// A block holds something other than the allowed checks.
    #[error("block {block} of the token has {found}")]
    #[non_exhaustive]
    Form {
        /// Counted from 0.
        block: usize,
        /// What was found there.
        found: &'static str,
    },
    /// The first block leaves open something that it must bound.
    #[error("the token's first block has no check on {0}")]
    Unbounded(Name),
    /// No block can be appended to it.
    #[error("the token is sealed, so it cannot be narrowed")]
    Sealed,
}

/// One of the user's limits, by its key under `[limits]` in `hallpass.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Limit {
    /// No grant reaches the project.
    #[error("the limit never_grant covers that project")]
    NeverGrant,
    /// No grant sends to a thread above this runtime mode.
    #[error("the target's runtime mode is above the limit max_runtime_mode, {0}")]
    RuntimeMode(RuntimeMode),
    /// No grant sends to a thread above this interaction mode.
    #[error("the target's interaction mode is above the limit max_interaction_mode, {0}")]
    InteractionMode(InteractionMode),
    /// The grant had lasted as long as any may at this time.
    #[error("the limit max_lifetime ended the grant at {0}")]
    Lifetime(Timestamp),
    /// No thread is sent to above this runtime mode.
    #[error("the target's runtime mode is above the limit max_thread_runtime_mode, {0}")]
    ThreadRuntimeMode(RuntimeMode),
}

/// Why a call is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// The target does not exist, or is out of the caller's reach.
    #[error("the target does not exist, or is out of the caller's reach")]
    OutOfReach,
    /// The named grant is unknown, or not the caller's to use.
    #[error("the grant is unknown, or not the caller's to use")]
    UnknownGrant,
    /// The token is not a valid grant.
    #[error(transparent)]
    Invalid(#[from] InvalidToken),
    /// One of the token's blocks is on the revocation list.
    #[error("the grant was revoked")]
    Revoked,
    /// The token is an older copy of a grant that was since narrowed or edited.
    #[error("the token was replaced when its grant was narrowed or edited")]
    Superseded,
    /// The token has expired.
    #[error("the grant expired at {0}")]
    Expired(Timestamp),
    /// One of the token's checks fails.
    #[error("block {block} of the grant does not allow this: {caveat}")]
    #[non_exhaustive]
    Caveat {
        /// Counted from 0.
        block: usize,
        /// The check that fails.
        caveat: Caveat,
    },
    /// The grant reaches the target, but does not list the operation.
    #[error("the grant does not list \"{0}\"")]
    OperationNotListed(Operation),
    /// The grant has been used for as many tasks as its token allows, which is this many.
    #[error("the grant's budget of {0} tasks is used up")]
    Exhausted(u64),
    /// The token has a budget, and the verifier was not told how many tasks the grant has been used for.
    #[error("the grant has a budget, and no count of its tasks was given")]
    NoTaskCount,
    /// Steering, restarting and interrupting never cross projects.
    #[error("a thread in another project cannot be steered, restarted or interrupted")]
    CuttingIn,
    /// The target was attached by the user, which allows reading alone.
    #[error("an attached thread can only be read")]
    OnlyAttached,
    /// The target messaged the caller, which allows a queued reply alone.
    #[error("a right to reply allows a queued message, and nothing else")]
    OnlyReply,
    /// Something covers the target, but not the grant that was named.
    #[error("the named grant does not cover this target")]
    NotTheNamedGrant,
    /// A thread sends to itself.
    #[error("a thread cannot send to itself")]
    ToItself,
    /// The target's runtime mode is broader than the caller's or the grant's.
    #[error("the target's runtime mode, {0}, is broader than the caller's or the grant's")]
    RuntimeEscalation(RuntimeMode),
    /// The target's interaction mode is broader than the caller's or the grant's.
    #[error("the target's interaction mode, {0}, is broader than the caller's or the grant's")]
    InteractionEscalation(InteractionMode),
    /// The user has listed no agent that may be started in the project.
    #[error("the user has not allowed any agent to be started in that project")]
    NoStartableAgent,
    /// The caller was itself started by an agent.
    #[error("a thread that an agent started may start no other")]
    StartedByAgent,
    /// The token or the rules allow it, and one of the user's limits does not.
    #[error(transparent)]
    Limit(Limit),
    /// The user has stopped all calls across projects for now.
    #[error("the user has paused all calls across projects")]
    Paused,
    /// No decision was reached, which denies. The call may be tried again.
    #[error("no decision could be reached: {0}")]
    Unavailable(String),
}

impl Denial {
    /// How close the call came to being allowed. The caller gets the closest denial, or the first of equally close ones.
    pub(crate) fn closeness(&self) -> u8 {
        match self {
            Self::OutOfReach | Self::UnknownGrant => 0,
            Self::Revoked | Self::Superseded | Self::Expired(_) | Self::Limit(Limit::Lifetime(_)) => 1,
            Self::Invalid(_) => 2,
            Self::OnlyAttached => 3,
            Self::OnlyReply | Self::NotTheNamedGrant | Self::ToItself => 4,
            Self::Caveat { .. } | Self::OperationNotListed(_) | Self::CuttingIn => 5,
            Self::RuntimeEscalation(_) | Self::InteractionEscalation(_) => 6,
            Self::NoStartableAgent | Self::StartedByAgent | Self::Limit(_) => 6,
            Self::Exhausted(_) | Self::NoTaskCount => 7,
            Self::Paused | Self::Unavailable(_) => 8,
        }
    }
}

/// A denial, with the grant that it is about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{denial}")]
#[non_exhaustive]
pub struct Refused {
    /// The cause.
    pub denial: Denial,
    /// The grant that came closest to allowing the call, if any did.
    pub grant: Option<GrantId>,
}

impl Refused {
    /// A denial that is about `grant`.
    pub fn under(grant: GrantId, denial: Denial) -> Self {
        Self { denial, grant: Some(grant) }
    }
}

impl From<Denial> for Refused {
    fn from(denial: Denial) -> Self {
        Self { denial, grant: None }
    }
}
