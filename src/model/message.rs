//! A message to a thread. Its text is stored apart, under one of that thread's serial numbers.

use serde::{Deserialize, Serialize};

use super::{Address, Extras, GrantId, ProjectId, RunId, ThreadId, random_suffix, string_enum};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message {
    pub id: String,
    pub text: u64,
    pub correlation_id: String,
    pub body: Body,
    pub extras: Extras,
}

/// Why a message exists, and whose words it holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    /// Work from a thread in the same project, or from a grant's holder. `answers` names a question of the recipient's
    /// whose run is no longer active.
    Task { from: Source, answers: Option<RunId> },
    /// From a thread that the recipient messaged under a grant.
    Reply { from: Source, answers: Option<RunId> },
    /// From a thread that is working on the recipient's task.
    Question { from: Source, asked: Asked },
    /// Given while the run that asked the question is active.
    Answer { from: Source, question: RunId },
    /// The server made it from the end of the run `of`, or from what that run's agent said later.
    Result { from: Source, of: RunId, is_follow_up: bool },
    /// The user wrote it, and lets the recipient read the `attached` threads.
    User { attached: Vec<ThreadId> },
    /// The server tells the thread something, in its own words.
    Notice,
}

/// The thread that a message came from, and the grant that brought it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub sender: Sender,
    /// Present exactly when the message crossed projects.
    pub grant: Option<GrantId>,
    /// For a sender in another environment: the id that its own grant has there.
    pub origin_grant: Option<GrantId>,
}

/// A thread, as it was when it sent a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sender {
    pub address: Address,
    pub project: ProjectId,
    pub title: String,
}

/// Where a question was asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asked {
    /// The asker's run.
    pub run: RunId,
    /// For an asker in another environment: the number of its message in the outbox there.
    pub number: Option<u64>,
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

impl Body {
    /// The variant's name on the wire.
    pub fn kind(&self) -> MessageKind {
        match self {
            Self::Task { .. } => MessageKind::Send,
            Self::Reply { .. } => MessageKind::Reply,
            Self::Question { .. } => MessageKind::Question,
            Self::Answer { .. } => MessageKind::Answer,
            Self::Result { .. } => MessageKind::Result,
            Self::User { .. } => MessageKind::User,
            Self::Notice => MessageKind::Notice,
        }
    }

    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Task { from, .. }
            | Self::Reply { from, .. }
            | Self::Question { from, .. }
            | Self::Answer { from, .. }
            | Self::Result { from, .. } => Some(from),
            Self::User { .. } | Self::Notice => None,
        }
    }

    /// The run that a result is of, or the question that the message answers.
    pub fn in_reply_to(&self) -> Option<&RunId> {
        match self {
            Self::Task { answers, .. } | Self::Reply { answers, .. } => answers.as_ref(),
            Self::Answer { question: run, .. } | Self::Result { of: run, .. } => Some(run),
            Self::Question { .. } | Self::User { .. } | Self::Notice => None,
        }
    }
}

impl Message {
    pub fn new(text: u64, correlation_id: String, body: Body) -> Self {
        Self { id: format!("msg_{}", random_suffix()), text, correlation_id, body, extras: Extras::default() }
    }

    pub fn kind(&self) -> MessageKind {
        self.body.kind()
    }

    pub fn sender(&self) -> Option<&Sender> {
        self.body.source().map(|from| &from.sender)
    }

    pub fn grant(&self) -> Option<&GrantId> {
        self.body.source()?.grant.as_ref()
    }

    pub fn origin_grant(&self) -> Option<&GrantId> {
        self.body.source()?.origin_grant.as_ref()
    }

    pub fn in_reply_to(&self) -> Option<&RunId> {
        self.body.in_reply_to()
    }

    pub fn attached(&self) -> &[ThreadId] {
        if let Body::User { attached } = &self.body { attached } else { &[] }
    }

    pub fn asked(&self) -> Option<&Asked> {
        if let Body::Question { asked, .. } = &self.body { Some(asked) } else { None }
    }

    pub fn created_by(&self) -> CreatedBy {
        match self.body {
            Body::User { .. } => CreatedBy::User,
            Body::Notice => CreatedBy::Server,
            _ => CreatedBy::Agent,
        }
    }

    /// The thread that chose to send it. A result names its thread as the sender, but is the server's message.
    pub fn requester(&self) -> Option<&Address> {
        self.sender().filter(|_| self.kind() != MessageKind::Result).map(|sender| &sender.address)
    }

    /// Moves a message that crossed projects to the grant that renews its own.
    pub fn set_grant(&mut self, grant: GrantId) {
        match &mut self.body {
            Body::Task { from, .. }
            | Body::Reply { from, .. }
            | Body::Question { from, .. }
            | Body::Answer { from, .. }
            | Body::Result { from, .. } => from.grant = Some(grant),
            Body::User { .. } | Body::Notice => {}
        }
    }
}
