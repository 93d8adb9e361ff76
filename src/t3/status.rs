//! What the user is told about the connection.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{settings::Change, wire::Protocol};
use crate::model::{ThreadId, Timestamp, string_enum};

string_enum! {
    #[derive(Default)]
    pub(crate) enum T3State {
        #[default]
        Disconnected = "disconnected",
        /// T3 is being read for the first time since either program started.
        Connecting = "connecting",
        Connected = "connected",
        Unreachable = "unreachable",
        /// The pairing was revoked, or has expired.
        Unpaired = "unpaired",
        Unsupported = "unsupported",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = T3Status)]
pub(crate) struct Status {
    pub state: T3State,
    /// Why it is not connected, and what to do.
    pub problem: Option<String>,
    pub url: Option<String>,
    pub version: Option<String>,
    pub protocol: Option<Protocol>,
    /// Whether hallpass has been run against this version.
    pub tested: bool,
    #[schema(value_type = Option<String>)]
    pub state_folder: Option<PathBuf>,
    /// When the pairing ends.
    pub expires_at: Option<Timestamp>,
    pub agents: Vec<AgentStatus>,
    /// Mirrored threads that are not archived.
    pub thread_count: usize,
    pub unconfined_thread_ids: Vec<ThreadId>,
    /// Threads that cannot be read, each with the cause.
    pub unreadable_threads: Vec<String>,
    /// T3's own tools that the gate has kept from an agent since either program started.
    pub kept_out_tools: Vec<String>,
    /// What the wrapper has refused or could not do since the last `connect`, newest first.
    pub incidents: Vec<Incident>,
    /// What this request changed in T3's settings or, in a dry run, would change.
    pub changes: Vec<Change>,
}

/// One of T3's agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = T3Agent)]
pub(crate) struct AgentStatus {
    /// Its id in T3's settings.
    pub id: String,
    /// hallpass's name for it, if it starts under the wrapper.
    pub agent: Option<String>,
    /// Why it does not start under the wrapper, if it does not.
    pub problem: Option<String>,
}

impl AgentStatus {
    pub(super) fn new(id: String, agent: Result<&str, &str>) -> Self {
        Self { id, agent: agent.ok().map(Into::into), problem: agent.err().map(Into::into) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = T3Incident)]
pub(crate) struct Incident {
    /// When it last happened.
    pub at: Timestamp,
    pub text: String,
}
