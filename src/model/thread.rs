//! Projects and threads, as they are stored.

use serde::{Deserialize, Serialize};

use super::{AgentState, Modes, Phase, ProjectId, RunId, RunStatus, ThreadId, ThreadModes, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Project {
    pub id: ProjectId,
    pub name: String,
    /// The folder in which the project's managed agents run.
    pub path: Option<String>,
    #[serde(flatten)]
    pub sandbox: super::SandboxSettings,
    /// The agents that `handoff_start` may start here. The first is the default.
    #[serde(default)]
    pub agents: Vec<String>,
    /// The models that `handoff_start` may choose here.
    #[serde(default)]
    pub models: Vec<String>,
    /// A shell command that runs in each new workspace before its first run.
    #[serde(default)]
    pub setup: Option<String>,
    pub created_at: Timestamp,
}

/// Who runs a thread's turns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Host {
    /// An agent that the user started, which collects its runs with `thread_inbox`.
    External,
    /// hallpass, which runs the agent with this profile name over ACP.
    Managed(String),
    /// T3 Code, whose thread this one mirrors.
    T3(T3Host),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct T3Host {
    /// T3's id for the thread.
    pub id: String,
    /// Why it does not count as confined, whatever its project's setting.
    pub unconfined: Option<UnconfinedCause>,
}

impl T3Host {
    /// Whether its next turn may run outside the sandbox. The wrapper passes no prompt before it has T3's token, so a
    /// thread's first turn under it does not.
    pub fn may_run_unconfined(&self) -> bool {
        self.unconfined.is_some_and(|cause| cause != UnconfinedCause::NotStarted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UnconfinedCause {
    #[error("T3 Code does not start its agent under the wrapper; `hallpass t3 status` says why")]
    NotWrapped,
    #[error("its agent's process did not start under the wrapper; restart T3 Code")]
    StartedEarlier,
    #[error("its agent was last started with confinement off; restart T3 Code, and write to the thread there")]
    StartedUnconfined,
    #[error("its agent has yet to start under the wrapper")]
    NotStarted,
}

impl Host {
    /// The profile name of a managed thread's agent.
    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::Managed(agent) => Some(agent),
            Self::External | Self::T3(_) => None,
        }
    }

    /// Whether a message can join a turn that is under way.
    pub fn is_steerable(&self) -> bool {
        match self {
            Self::Managed(_) => true,
            Self::External | Self::T3(_) => false,
        }
    }

    /// The phase of a run that has just left the queue.
    pub fn first_phase(&self) -> Phase {
        match self {
            Self::Managed(_) | Self::T3(_) => Phase::Starting,
            Self::External => Phase::Running,
        }
    }

    /// The name of the variant on the wire.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Managed(_) => "managed",
            Self::External => "external",
            Self::T3(_) => "t3",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Thread {
    pub id: ThreadId,
    pub project: ProjectId,
    pub title: String,
    pub modes: ThreadModes,
    #[serde(default)]
    pub agent_state: AgentState,
    /// How many runs in a row its managed agent has failed.
    #[serde(default)]
    pub failures: u32,
    /// What its managed agent was seen to do that its modes did not allow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode_violation: Option<String>,
    #[serde(rename = "agent")]
    pub host: Host,
    /// The model of its managed agent, by the agent's own name for it. Without one the agent's settings decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Set if an agent started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Started>,
    pub archived: bool,
    /// The digest of the thread's current token.
    pub credential: Option<String>,
    pub created_at: Timestamp,
    /// The number of the audit entry of its creation. It orders events that share a millisecond.
    #[serde(default)]
    pub created_seq: u64,
    pub updated_at: Timestamp,
    pub active_run: Option<RunId>,
    pub latest_run: Option<RunId>,
    /// The active run's status, else how the last run to start ended.
    pub run_status: Option<RunStatus>,
    /// While a run is active: how the one before it ended. That is the status again if the run is put back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_status: Option<RunStatus>,
    /// Queued runs that may start, and those that are held.
    pub ready: u32,
    pub held: u32,
    /// Agents' messages accepted since the user last spoke, from other projects and from this one.
    pub foreign_count: u32,
    pub local_count: u32,
    pub run_count: u64,
    pub item_count: u64,
    /// The last number handed out for a text or a place in the queue.
    pub serial: u64,
}

/// How a thread was started with `handoff_start`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Started {
    pub by: super::Address,
    /// None if it was started from its own project.
    pub grant: Option<super::GrantId>,
    /// The grant of the task that its starter was working on, if that came from another project.
    #[serde(default, rename = "forGrant", skip_serializing_if = "Option::is_none")]
    pub for_grant: Option<super::GrantId>,
    /// The branch of its own workspace, if it works in one.
    pub branch: Option<String>,
    /// The commit at which that workspace begins, if its starter chose one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
}

impl Thread {
    /// The branch of its own workspace, if it works in one.
    pub fn branch(&self) -> Option<&str> {
        self.started.as_ref()?.branch.as_deref()
    }

    /// A thread that an agent started may start no other.
    pub fn may_start_threads(&self) -> bool {
        self.started.is_none()
    }

    pub fn new(id: ThreadId, project: ProjectId, title: String, modes: Modes, host: Host, now: Timestamp) -> Self {
        Self {
            id,
            project,
            title,
            modes: ThreadModes::new(modes),
            agent_state: AgentState::Idle,
            failures: 0,
            mode_violation: None,
            host,
            model: None,
            started: None,
            archived: false,
            credential: None,
            created_at: now,
            created_seq: 0,
            updated_at: now,
            active_run: None,
            latest_run: None,
            run_status: None,
            previous_status: None,
            ready: 0,
            held: 0,
            foreign_count: 0,
            local_count: 0,
            run_count: 0,
            item_count: 0,
            serial: 0,
        }
    }

    /// A run's status, or none while the thread has never had one.
    pub fn status(&self) -> Option<RunStatus> {
        match self.run_status {
            Some(status) if status.is_active() => Some(status),
            _ if self.ready > 0 => Some(RunStatus::Queued),
            None if self.held > 0 => Some(RunStatus::Queued),
            status => status,
        }
    }

    /// The loop count for messages from other projects, or from this one.
    pub fn loop_count(&mut self, crosses_projects: bool) -> &mut u32 {
        if crosses_projects { &mut self.foreign_count } else { &mut self.local_count }
    }

    /// Whether it has a held message or a blocked agent, and so may wait for the user.
    pub fn is_stuck(&self) -> bool {
        !self.archived && (self.held > 0 || self.agent_state.block().is_some())
    }

    /// Whether it has no run that has yet to end.
    pub fn is_idle(&self) -> bool {
        self.active_run.is_none() && self.ready + self.held == 0
    }

    /// The status as the wire gives it.
    pub fn status_word(&self) -> &'static str {
        self.status().map_or("idle", RunStatus::as_str)
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
