//! Why an exchange with T3 Code failed.

use crate::kernel::{Code, Refusal};

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Failure {
    #[error("T3 Code cannot be reached: {0}. Start it; queued messages wait until then")]
    Unreachable(String),
    #[error("T3 Code no longer accepts the pairing, which was revoked or has expired. Run `hallpass t3 connect`")]
    Unpaired,
    #[error("T3 Code {version} speaks {protocol}, and hallpass knows protocols 1 and 2. Look for a newer hallpass")]
    Unsupported { version: String, protocol: String },
    #[error("T3 Code's answer is not understood: {0}")]
    Malformed(String),
    #[error("T3 Code refused: {0}")]
    Rejected(String),
    #[error(transparent)]
    Service(#[from] Refusal),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let cause = if error.is_timeout() { "it does not answer in time" } else { "the connection failed" };
        Self::Unreachable(cause.into())
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Service(refusal) => refusal,
            other => Self::new(Code::Conflict, other.to_string()),
        }
    }
}
