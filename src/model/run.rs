//! Runs and timeline items, as they are stored. Their texts are stored apart, under a thread's serial number.

use serde::{Deserialize, Serialize};

use super::{Address, GrantId, Modes, ProjectId, RunId, ThreadId, Timestamp, string_enum};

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
    pub fn is_active(self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Waiting)
    }

    pub fn has_ended(self) -> bool {
        self != Self::Queued && !self.is_active()
    }
}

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

string_enum! {
    pub(crate) enum CreatedBy {
        User = "user",
        Agent = "agent",
        Server = "server",
    }
}

string_enum! {
    /// Why a message exists.
    pub(crate) enum MessageKind {
        /// The user wrote it.
        User = "user",
        /// A thread sent it, in its own project or under a grant.
        Send = "send",
        /// A thread that was messaged under a grant answered.
        Reply = "reply",
        /// The server made it from the end of a run, for a sender who asked.
        Result = "result",
        /// A thread asks the sender of the run that it is working on.
        Question = "question",
        /// The answer to a question, given while the run that asked is active.
        Answer = "answer",
        /// The server tells the thread something, in its own words.
        Notice = "notice",
    }
}

/// Whose words a message holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Author {
    User,
    /// A thread of this environment.
    Thread(Sender),
    /// A thread that a linked environment vouches for.
    Link(Sender),
    Server,
}

impl Author {
    pub fn sender(&self) -> Option<&Sender> {
        match self {
            Self::Thread(sender) | Self::Link(sender) => Some(sender),
            Self::User | Self::Server => None,
        }
    }
}

/// The thread that a message came from, as it was at that moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sender {
    pub address: Address,
    pub project: ProjectId,
    pub title: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Message {
    pub id: String,
    pub kind: MessageKind,
    pub text: u64,
    pub sender: Option<Sender>,
    /// Present exactly when the message crossed projects.
    pub grant: Option<GrantId>,
    pub correlation_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_reply_to: Option<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attached: Vec<ThreadId>,
    /// For a sender in another environment: the id that its own grant has there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin_grant: Option<GrantId>,
    /// Present on a question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Asked>,
}

/// Where a question was asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asked {
    /// The asker's run.
    pub run: RunId,
    /// For an asker in another environment: the number of its message in the outbox there.
    pub number: Option<u64>,
}

impl Message {
    pub fn created_by(&self) -> CreatedBy {
        match self.kind {
            MessageKind::User => CreatedBy::User,
            MessageKind::Notice => CreatedBy::Server,
            _ => CreatedBy::Agent,
        }
    }

    /// The thread that chose to send it. A result names its thread as the sender, but is the server's message.
    pub fn requester(&self) -> Option<&Address> {
        self.sender.as_ref().filter(|_| self.kind != MessageKind::Result).map(|sender| &sender.address)
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    pub id: RunId,
    pub ordinal: u64,
    pub status: RunStatus,
    pub message: Message,
    /// Its place in the queue: lower starts first.
    pub place: u64,
    pub held: Option<HeldReason>,
    /// The broadest modes in which it may start. None for the user's messages and for results.
    pub ceiling: Option<Modes>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscribers: Vec<Subscriber>,
    /// The timeline positions of messages that were steered into it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steers: Vec<u64>,
    /// Set from when a third thread steers a run that another project asked for until the user releases its result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_held: bool,
    /// Set once the user has released it to an unconfined agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_run_unconfined: bool,
    /// How often it has started to wait for an approval.
    pub pauses: u32,
    /// Whether it has been held as `agent_blocked`, and how often it was put back in the queue after a try.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_blocked: bool,
    #[serde(default)]
    pub attempts: u32,
    /// How many follow-ups have been added to its result.
    #[serde(default)]
    pub follow_ups: u32,
    /// The final answer, or why it failed.
    pub result: Option<u64>,
    pub requested_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
}

impl Run {
    /// Whether a thread in another project asked for it.
    pub fn is_for_other_project(&self) -> bool {
        self.message.grant.is_some() && self.message.requester().is_some()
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
