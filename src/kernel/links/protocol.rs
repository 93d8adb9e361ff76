//! The bodies of version 1 of the link protocol. Unknown fields are ignored, so that it can grow.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    grant::PublicKey,
    kernel::{
        Refusal, Result,
        access::presented::{Presented, Uses},
        context::input::{self, MAX_NAME_CHARS},
        grants::{GrantState, linked::LinkLimits},
        mailbox::outbox::OutboxMessage,
    },
    model::{
        Endpoint, EnvironmentId, GrantId, HeldReason, ProjectId, RemoteProject, RemoteRun, RemoteThread, RunId,
        RunStatus, SentFile, SentFileId, ThreadId, Timestamp,
    },
};

/// Rises with each field that a destination must not ignore. 1 added a start's `base`, `interactionMode` and `model`.
pub(crate) const REVISION: u32 = 1;
/// Grants that one call may present, notices in one sync, and messages in its answer.
pub(crate) const MAX_BATCH: usize = 16;
pub(crate) const MAX_HAND_OFFS: usize = 200;
/// Of what an agent at the destination waits to be allowed to do.
pub(crate) const MAX_ACTION_CHARS: usize = 1000;
/// Of a file, in one request or answer.
pub(crate) const CHUNK_BYTES: u64 = 512 << 10;

/// What the user carries from the destination to the source.
pub(crate) struct Invite {
    pub place: Endpoint,
    pub environment: EnvironmentId,
    pub key: PublicKey,
    pub secret: SecretString,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Redeem {
    pub secret: String,
    /// The source's identity key, which also signs this request.
    pub key: PublicKey,
}

/// The link as the destination has it now.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LinkStatus {
    pub state: GrantState,
    pub cancel_queued: bool,
    pub token: String,
    pub root_keys: BTreeMap<u32, PublicKey>,
    pub projects: Vec<RemoteProject>,
    #[serde(default)]
    pub paused: bool,
    /// Why it was revoked.
    pub reason: Option<String>,
    #[serde(default)]
    pub limits: LinkLimits,
    /// 0 if it is not given.
    #[serde(default)]
    pub revision: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Forwarded {
    pub caller: RemoteThread,
    /// The name of the caller's project.
    pub project_name: Option<String>,
    /// Oldest first. The destination uses the first that allows the call.
    pub grants: Vec<Presented>,
    /// One tool's name on the link, with its arguments.
    pub call: Value,
    /// The files of a send or a start, which the source has put there first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SentFile>,
}

/// A part of a file, on its way to the destination or from it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum FileRequest {
    Put { id: SentFileId, offset: u64, chunk: Chunk },
    Get { id: SentFileId, offset: u64 },
}

/// Bytes, in base64.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Chunk(pub String);

/// Refuses a caller, and the grants that it presents, if they are larger than a source's can be.
pub(crate) fn check_caller(caller: &RemoteThread, grants: &[Presented]) -> Result<()> {
    if grants.len() > MAX_BATCH {
        return Err(Refusal::invalid(format!("a call presents at most {MAX_BATCH} grants")));
    }
    input::bounded("title", &caller.title, MAX_NAME_CHARS)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome<T> {
    Answer(Answered<T>),
    /// With the link's status, if the link has ended or the tokens were made from an older one.
    Refused {
        refusal: Refusal,
        link: Option<LinkStatus>,
    },
}

/// A tool's answer, with what the destination's access check used for it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Answered<T> {
    #[serde(flatten)]
    pub answer: T,
    pub uses: Option<Uses>,
}

/// A change at the source to a grant that the destination may know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Notice {
    #[serde(flatten)]
    pub grant: Presented,
    pub revoked: bool,
    pub cancel_queued: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sync {
    /// The id in the link's token, so that a late request about an old link cannot touch a new one.
    pub link: GrantId,
    /// Every message up to this number is stored at the source, but for those that `backlogs` names.
    pub collected: u64,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backlogs: Vec<SyncBacklog>,
    #[serde(default)]
    pub notices: Vec<Notice>,
    /// What became of replies and questions that the source collected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feedback: Vec<Feedback>,
    /// Hand-offs of the source's whose end it has not been told of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watching: Vec<WatchedRun>,
    /// Set, to `cancelQueued`, if the source's user revoked the whole link.
    pub revoked: Option<bool>,
    /// The `version` of the last answer. While that stands and there is no message, the answer is held back.
    pub seen: Option<String>,
}

/// Two threads whose messages the source has stored only up to `collected`, since the queue had no room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SyncBacklog {
    pub from: ThreadId,
    pub to: ThreadId,
    pub collected: u64,
    /// There is still no room, so the destination offers none of their messages.
    pub full: bool,
}

/// What became of the outbox message `number`, which `from` sent to `to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Feedback {
    pub number: u64,
    pub from: ThreadId,
    pub to: ThreadId,
    pub outcome: Fate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Fate {
    Held(HeldReason),
    /// A question that was dropped, or whose run gave no answer that may be sent.
    Unanswered,
    /// A question whose own run ended with this answer, which the destination checks as a send by `caller`.
    Answered {
        caller: RemoteThread,
        grants: Vec<Presented>,
        text: String,
        correlation_id: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WatchedRun {
    pub sender_thread_id: ThreadId,
    pub thread_id: ThreadId,
    pub run_id: RunId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EndedRun {
    pub run_id: RunId,
    pub project_id: Option<ProjectId>,
    /// Of its thread.
    pub title: Option<String>,
    pub status: RunStatus,
    pub completed_at: Option<Timestamp>,
}

impl Sync {
    /// Whether it tells the destination anything, and so must be answered at once.
    pub fn has_news(&self) -> bool {
        !self.notices.is_empty() || !self.feedback.is_empty() || self.revoked.is_some()
    }

    fn backlog_of(&self, message: &OutboxMessage) -> Option<&SyncBacklog> {
        self.backlogs.iter().find(|it| it.from == message.from.thread_id && it.to == message.to)
    }

    pub fn has_collected(&self, message: &OutboxMessage) -> bool {
        message.number <= self.backlog_of(message).map_or(self.collected, |backlog| backlog.collected)
    }

    pub fn wants(&self, message: &OutboxMessage) -> bool {
        !self.has_collected(message) && self.backlog_of(message).is_none_or(|backlog| !backlog.full)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Synced {
    pub version: String,
    pub link: LinkStatus,
    pub hand_offs: Vec<RemoteRun>,
    pub messages: Vec<OutboxMessage>,
    /// Those of `watching` that have ended.
    #[serde(default)]
    pub ended: Vec<EndedRun>,
}
