//! An agent's state as lists, waits, the console and `doctor` show it: with its cause and the next step.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{AgentState, FailureKind, Host, Thread, Timestamp, WaitingFor, string_enum};

string_enum! {
    #[derive(Default)]
    pub(crate) enum StateName {
        #[default]
        Idle = "idle",
        Starting = "starting",
        Working = "working",
        Waiting = "waiting",
        Stalled = "stalled",
        Blocked = "blocked",
        Stopping = "stopping",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentStatus {
    pub agent_state: StateName,
    /// Why it is waiting, stalled or blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_cause: Option<String>,
    /// What the user can do about that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_since: Option<Timestamp>,
    /// When a blocked agent is tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}

impl AgentStatus {
    /// For other threads. It quotes nothing that the agent wrote, since a caller may be allowed only to list.
    pub fn of(thread: &Thread) -> Self {
        let id = &thread.id;
        let plain = |agent_state| Self { agent_state, ..Self::default() };
        let explained = |state, cause: &str, next_step: Option<String>| Self {
            agent_cause: Some(cause.into()),
            next_step,
            ..plain(state)
        };
        match &thread.agent_state {
            AgentState::Idle => plain(StateName::Idle),
            AgentState::Starting => plain(StateName::Starting),
            AgentState::Working => plain(StateName::Working),
            AgentState::Stopping => plain(StateName::Stopping),
            AgentState::Waiting(WaitingFor::Approval) => {
                let next_step = match thread.host {
                    Host::T3(_) => "Answer it in T3 Code.",
                    _ => "Answer it: `hallpass approval list`.",
                };
                explained(StateName::Waiting, "It waits for the user's approval.", Some(next_step.into()))
            }
            AgentState::Waiting(WaitingFor::Thread) => {
                explained(StateName::Waiting, "It waits for another thread.", None)
            }
            AgentState::Waiting(WaitingFor::Slot) => {
                explained(StateName::Waiting, "As many agents as max_working allows are at work.", None)
            }
            AgentState::Stalled(since) => {
                let next_step =
                    format!("Wait if it runs a long command, or stop it: `hallpass thread interrupt {id}`.");
                let status = explained(StateName::Stalled, "It has said nothing for a long time.", Some(next_step));
                Self { stalled_since: Some(*since), ..status }
            }
            AgentState::Blocked(block) => {
                let (cause, fix) = describe(block.kind);
                let command = if block.kind == FailureKind::Conversation { "new-conversation" } else { "continue" };
                let next_step = format!("{fix}: `hallpass thread {command} {id}`.");
                Self { retry_at: Some(block.retry_at), ..explained(StateName::Blocked, cause, Some(next_step)) }
            }
        }
    }

    /// For the user, who also gets the agent's own words on why it is blocked.
    pub fn for_user(thread: &Thread) -> Self {
        let status = Self::of(thread);
        let cause = thread.agent_state.block().map(|block| block.cause.clone());
        Self { agent_cause: cause.or(status.agent_cause), ..status }
    }
}

/// The cause, and the user's fix.
pub(crate) fn describe(kind: FailureKind) -> (&'static str, &'static str) {
    match kind {
        FailureKind::UsageLimit => {
            ("Its model is at a usage limit, or unavailable.", "Wait for hallpass to try again, or try at once")
        }
        FailureKind::LoggedOut => ("It is not logged in.", "Log it in, then continue"),
        FailureKind::CannotStart => ("It cannot start.", "Fix the cause, then continue"),
        FailureKind::Conversation => {
            ("Its conversation is too long, or cannot be reopened.", "Start a new conversation, which keeps the grants")
        }
        FailureKind::Error | FailureKind::Crash => {
            ("Several of its runs in a row have failed.", "Read the causes in its timeline, then continue")
        }
    }
}
