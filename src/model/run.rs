//! Runs and timeline items. Their texts are stored apart, under a thread's serial number.

use serde::{Deserialize, Serialize};

use super::{Address, Body, Extras, GrantId, HeldReason, Holds, Message, Modes, RunId, Timestamp, Usage, string_enum};

string_enum! {
    pub(crate) enum RunStatus {
        Queued = "queued",
        Starting = "starting",
        Running = "running",
        Waiting = "waiting",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
        Interrupted = "interrupted",
    }
}

impl RunStatus {
    pub fn phase(self) -> Option<Phase> {
        [Phase::Starting, Phase::Running, Phase::Waiting].into_iter().find(|&phase| Self::from(phase) == self)
    }

    pub fn ending(self) -> Option<Ending> {
        let all = [Ending::Completed, Ending::Failed, Ending::Cancelled, Ending::Interrupted];
        all.into_iter().find(|&ending| Self::from(ending) == self)
    }

    pub fn is_active(self) -> bool {
        self.phase().is_some()
    }

    pub fn has_ended(self) -> bool {
        self.ending().is_some()
    }
}

/// How far an active run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its host has yet to give it to the agent.
    Starting,
    Running,
    /// It waits for the user's approval.
    Waiting,
}

impl From<Phase> for RunStatus {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Starting => Self::Starting,
            Phase::Running => Self::Running,
            Phase::Waiting => Self::Waiting,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Completed,
    Failed,
    Cancelled,
    Interrupted,
}

impl From<Ending> for RunStatus {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Completed => Self::Completed,
            Ending::Failed => Self::Failed,
            Ending::Cancelled => Self::Cancelled,
            Ending::Interrupted => Self::Interrupted,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RunState {
    /// It may start once `holds` is empty.
    Queued {
        holds: Holds,
    },
    Active {
        phase: Phase,
        started_at: Timestamp,
    },
    /// `result` is the final answer, or why there is none. A run can end without having started.
    Ended {
        ending: Ending,
        result: Option<u64>,
        started_at: Option<Timestamp>,
        completed_at: Timestamp,
    },
}

/// Whether a run's result may hold the words of a neighbour, who has no grant to the project that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResultHold {
    None,
    /// A neighbour steered the run, and the result stays in its project until the user releases it.
    Held,
    Released,
}

/// A sender who asked for a run's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subscriber {
    pub address: Address,
    pub correlation_id: String,
    /// What a sender in another environment called this request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub id: RunId,
    pub ordinal: u64,
    pub state: RunState,
    pub message: Message,
    /// Its place in the queue, to which it returns if it is put back: lower starts first.
    pub place: u64,
    /// The broadest modes in which it may start. None where any may.
    pub ceiling: Option<Modes>,
    pub subscribers: Vec<Subscriber>,
    /// The timeline positions of messages that were steered into it.
    pub steers: Vec<u64>,
    pub result_hold: ResultHold,
    /// Set once the user has released it to an unconfined agent.
    pub may_run_unconfined: bool,
    /// How often it has started to wait for an approval.
    pub pauses: u32,
    /// Whether it has been held as `agent_blocked`.
    pub was_blocked: bool,
    /// How often it was put back in the queue.
    pub attempts: u32,
    /// How many follow-ups it has had.
    pub follow_ups: u32,
    /// What goes with its result.
    pub extras: Extras,
    pub usage: Option<Usage>,
    pub requested_at: Timestamp,
}

impl Run {
    pub fn status(&self) -> RunStatus {
        match self.state {
            RunState::Queued { .. } => RunStatus::Queued,
            RunState::Active { phase, .. } => phase.into(),
            RunState::Ended { ending, .. } => ending.into(),
        }
    }

    pub fn holds(&self) -> Holds {
        if let RunState::Queued { holds } = self.state { holds } else { Holds::NONE }
    }

    /// The first of its holds.
    pub fn held(&self) -> Option<HeldReason> {
        self.holds().first()
    }

    pub fn result(&self) -> Option<u64> {
        if let RunState::Ended { result, .. } = self.state { result } else { None }
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        match self.state {
            RunState::Queued { .. } => None,
            RunState::Active { started_at, .. } => Some(started_at),
            RunState::Ended { started_at, .. } => started_at,
        }
    }

    pub fn completed_at(&self) -> Option<Timestamp> {
        if let RunState::Ended { completed_at, .. } = self.state { Some(completed_at) } else { None }
    }

    pub fn is_result_held(&self) -> bool {
        self.result_hold == ResultHold::Held
    }

    /// The subscription of `thread`, if it asked for the result.
    pub fn subscriber(&self, thread: &Address) -> Option<&Subscriber> {
        self.subscribers.iter().find(|it| it.address == *thread)
    }

    /// The grant whose holder set this work, if it came from another project.
    pub fn holders_grant(&self) -> Option<&GrantId> {
        match &self.message.body {
            Body::Task { from, .. } | Body::Answer { from, .. } => from.grant.as_ref(),
            _ => None,
        }
    }

    /// Whether a thread in another project asked for it.
    pub fn is_for_other_project(&self) -> bool {
        self.message.grant().is_some() && self.message.requester().is_some()
    }
}

string_enum! {
    pub(crate) enum ItemType {
        UserMessage = "user_message",
        AssistantMessage = "assistant_message",
        ProposedPlan = "proposed_plan",
        /// Left out of the `messages` view.
        ToolCall = "tool_call",
        /// Why a thread interrupted the run, in that thread's words. It is never shown to another project.
        InterruptReason = "interrupt_reason",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Item {
    pub position: u64,
    pub kind: ItemType,
    pub run: RunId,
    pub text: u64,
    pub title: Option<String>,
    pub status: RunStatus,
    /// Present on a `user_message` and an `interrupt_reason`.
    pub message: Option<Message>,
    /// Why a `tool_call` was refused, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    pub correlation_id: String,
    pub updated_at: Timestamp,
}

string_enum! {
    pub(crate) enum ActionKind {
        /// Read, search or think.
        Read = "read",
        /// Edit, delete or move.
        Edit = "edit",
        Execute = "execute",
        Fetch = "fetch",
        SwitchMode = "switch_mode",
        Other = "other",
    }
}
