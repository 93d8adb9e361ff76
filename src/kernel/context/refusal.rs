//! What a caller is told when the answer is no, and the one place where a denial becomes a code.

use serde::{Deserialize, Serialize};

use crate::{
    grant::{Denial, Limit, Refused},
    kernel::store,
    model::{Modes, string_enum},
};

pub(crate) type Result<T, E = Refusal> = std::result::Result<T, E>;

string_enum! {
    pub(crate) enum Code {
        ThreadNotFound = "thread_not_found",
        ProjectNotFound = "project_not_found",
        GrantNotFound = "grant_not_found",
        RunNotFound = "run_not_found",
        /// Any other thing that the user named.
        NotFound = "not_found",
        GrantRevoked = "grant_revoked",
        GrantExpired = "grant_expired",
        GrantInvalid = "grant_invalid",
        GrantExhausted = "grant_exhausted",
        CapabilityDenied = "capability_denied",
        RuntimeModeEscalationDenied = "runtime_mode_escalation_denied",
        InteractionModeEscalationDenied = "interaction_mode_escalation_denied",
        ThreadNotSendable = "thread_not_sendable",
        ThreadNotInterruptible = "thread_not_interruptible",
        ParentNotActive = "parent_not_active",
        ClientRequestConflict = "client_request_conflict",
        Paused = "paused",
        /// The request is well formed, but the state does not allow it.
        Conflict = "conflict",
        /// The subject of a write has changed since the tag in its `If-Match`.
        PreconditionFailed = "precondition_failed",
        QueueFull = "queue_full",
        LimitReached = "limit_reached",
        RateLimited = "rate_limited",
        InvalidRequest = "invalid_request",
        TooLarge = "too_large",
        MethodNotAllowed = "method_not_allowed",
        Unauthenticated = "unauthenticated",
        Forbidden = "forbidden",
        EnvironmentUnreachable = "environment_unreachable",
        Unavailable = "unavailable",
    }
}

/// The message gives the cause and the next step. It holds no secret and no message text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub code: Code,
    pub message: String,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(Code::Conflict, message)
    }

    /// The same for a thread that is missing and for one that is out of reach.
    pub fn no_such_thread() -> Self {
        Self::new(
            Code::ThreadNotFound,
            "No thread with that id is within your reach. Take a threadId from t3_thread_list (a title is not an id), \
             with the environmentId that stands beside it if there is one, or ask the user to grant this thread the project.",
        )
    }

    pub fn no_such_project() -> Self {
        Self::new(
            Code::ProjectNotFound,
            "No project with that id is within your reach. grant_list shows those that are, each with its projectId and, \
             if it is on another machine, the environmentId that you must give too. Or ask the user to grant this \
             thread the project.",
        )
    }

    pub fn no_such_run() -> Self {
        Self::new(Code::RunNotFound, "That thread has no run with that id. Use the runId that you were given for it.")
    }

    /// If it is about a ceiling, says in which modes the caller sends.
    pub fn naming_callers_modes(self, modes: Modes) -> Self {
        let own = match self.code {
            Code::RuntimeModeEscalationDenied => modes.runtime.as_str(),
            Code::InteractionModeEscalationDenied => modes.interaction.as_str(),
            _ => return self,
        };
        let cause = "whatever mode its agent is in, and no grant widens that";
        Self::new(self.code, format!("{self} This thread sends as {own}, {cause}."))
    }

    /// Makes plain that an emergency stop did not happen.
    pub fn not_done(self, what: &str) -> Self {
        Self::new(self.code, format!("{self} {what}; if it fails again, stop the server."))
    }

    pub fn unwritable(error: &serde_json::Error) -> Self {
        Self::new(Code::Unavailable, format!("hallpass could not write its answer: {error}. Report this as a fault."))
    }

    pub fn stopping() -> Self {
        Self::new(Code::Unavailable, "The server is stopping. Call again once it is back; nothing queued is lost.")
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        if matches!(error, store::Error::Closed) {
            return Self::stopping();
        }
        tracing::error!(%error, "the store failed");
        Self::new(Code::Unavailable, format!("hallpass could not use its store: {error}. Try again."))
    }
}

impl From<store::Error> for Refused {
    fn from(error: store::Error) -> Self {
        Denial::Unavailable(error.to_string()).into()
    }
}

/// Turns a denial into `None`. A fault stays an error, so that nothing is dropped because the store could not be read.
pub(crate) fn unless_refused<T>(verdict: Result<T, Refused>) -> Result<Option<T>> {
    match verdict {
        Err(fault) if matches!(fault.denial, Denial::Unavailable(_)) => Err(fault.into()),
        verdict => Ok(verdict.ok()),
    }
}

impl From<Refused> for Refusal {
    fn from(Refused { denial, grant, .. }: Refused) -> Self {
        const ASK: &str = "Ask the user for a new grant (grant_request); do not retry.";
        const RENEW: &str = "Ask the user to renew the grant, which also delivers withheld results; do not retry.";
        const SEE: &str = "grant_list shows what this thread may do; only the user can widen that (grant_request).";
        const LIMITED: &str =
            "No grant can allow it. Only the user can change [limits] in hallpass.toml; do not retry.";
        const NARROWER: &str = "Choose a narrower thread, or ask the user to change the modes or the grant.";
        let (code, next) = match &denial {
            Denial::OutOfReach => return Self::no_such_thread(),
            Denial::UnknownGrant => (Code::GrantNotFound, "Leave grantId out, or take one from grant_list."),
            Denial::Revoked | Denial::Superseded => (Code::GrantRevoked, ASK),
            Denial::Expired(_) => (Code::GrantExpired, RENEW),
            Denial::Invalid(_) => (Code::GrantInvalid, ASK),
            Denial::Caveat { .. } | Denial::OperationNotListed(_) | Denial::OnlyAttached => {
                (Code::CapabilityDenied, SEE)
            }
            Denial::Exhausted(_) => (
                Code::GrantExhausted,
                "Nothing was sent. Results and answers still pass. Tell the user how the work stands; only they can raise it.",
            ),
            Denial::NoTaskCount => (Code::InvalidRequest, "Give context.tasksUsed."),
            Denial::CuttingIn => (Code::CapabilityDenied, "Send with mode \"queue\" instead."),
            Denial::OnlyReply => {
                (Code::CapabilityDenied, "Use t3_thread_send with mode \"queue\" and no replyWhenDone.")
            }
            Denial::NotTheNamedGrant => (Code::CapabilityDenied, "Leave grantId out, or name another from grant_list."),
            Denial::NoStartableAgent => (
                Code::CapabilityDenied,
                "Send to a thread that exists, or ask the user to run `hallpass project edit PROJECT --agents AGENT`.",
            ),
            Denial::StartedByAgent => (Code::CapabilityDenied, "Do the work yourself, or tell your sender."),
            Denial::ToItself => (Code::ThreadNotSendable, "Choose another thread from t3_thread_list."),
            Denial::RuntimeEscalation(_) => (Code::RuntimeModeEscalationDenied, NARROWER),
            Denial::InteractionEscalation(_) => (Code::InteractionModeEscalationDenied, NARROWER),
            Denial::Limit(Limit::Lifetime(_)) => (Code::GrantExpired, ASK),
            Denial::Limit(Limit::NeverGrant) => (Code::CapabilityDenied, LIMITED),
            Denial::Limit(Limit::RuntimeMode(_) | Limit::ThreadRuntimeMode(_)) => {
                (Code::RuntimeModeEscalationDenied, LIMITED)
            }
            Denial::Limit(Limit::InteractionMode(_)) => (Code::InteractionModeEscalationDenied, LIMITED),
            Denial::Paused => (Code::Paused, "Try again after the user resumes them."),
            Denial::Unavailable(_) => (Code::Unavailable, "Try again."),
        };
        let under = grant.filter(|_| code != Code::GrantNotFound).map(|id| format!(" under {id}")).unwrap_or_default();
        Self::new(code, format!("Refused{under}: {denial}. {next}"))
    }
}
