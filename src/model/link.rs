//! What two linked environments tell each other about their projects, threads and runs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{GrantId, HeldReason, Modes, ProjectId, RunId, RunStatus, Thread, ThreadId, string_enum};

string_enum! {
    pub(crate) enum Direction {
        /// The other environment reaches projects here.
        Inbound = "inbound",
        /// Threads here reach projects there.
        Outbound = "outbound",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) struct RemoteProject {
    pub id: ProjectId,
    pub name: String,
    /// Those that may be started there, if the link lists `start`.
    #[serde(default)]
    pub agents: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
}

/// A thread, as its own environment vouches for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RemoteThread {
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    pub title: String,
    #[serde(flatten)]
    pub modes: Modes,
}

/// A run at the destination that a thread of the source asked for, and that has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RemoteRun {
    pub sender_thread_id: ThreadId,
    /// The source's grant.
    pub grant_id: Option<GrantId>,
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    pub title: String,
    pub run_id: RunId,
    pub status: RunStatus,
    pub held_reason: Option<HeldReason>,
    /// The start of what its agent waits to be allowed to do, if the link lists `read`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

impl RemoteThread {
    /// `modes` are the broadest in which the thread may start work, which can be narrower than its own.
    pub fn new(thread: &Thread, modes: Modes) -> Self {
        let Thread { id, project, title, .. } = thread;
        Self { thread_id: id.clone(), project_id: project.clone(), title: title.clone(), modes }
    }
}

/// Who revoked a grant or a link, and why.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = RevokedBy)]
pub(crate) struct Revoked {
    /// As the audit log names an actor: `user`, `server` or `environment:ID`.
    pub by: String,
    pub reason: Option<String>,
}

/// Where a destination listens, and how its certificate is checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Endpoint {
    pub address: String,
    /// A proxy with an ordinary certificate ends TLS. Otherwise the certificate must hold the identity key.
    pub behind_proxy: bool,
}

impl From<super::Project> for RemoteProject {
    fn from(project: super::Project) -> Self {
        Self { id: project.id, name: project.name, agents: project.agents, models: project.models }
    }
}

impl RemoteProject {
    /// For one who may start no thread there.
    pub fn without_agents(self) -> Self {
        Self { agents: Vec::new(), models: Vec::new(), ..self }
    }
}
