//! What the log can say, and who it can say did it. No fact has a place for a secret or for a message's text.

use std::fmt;

use serde::Serialize;

use crate::{
    grant::PublicKey,
    kernel::{Code, context::limits::Limits, store::tables::Holder},
    model::{
        ActionKind, Address, Endpoint, EnvironmentId, FailureKind, GrantId, GrantState, HeldReason, Hex, HostRule,
        MessageKind, Modes, Operation, ProjectId, RunId, SandboxSettings, SentFile, Terms, Thread, ThreadId, Timestamp,
    },
};

/// An entry's `actor`.
#[derive(Clone, Debug)]
pub(crate) enum By {
    User,
    Server,
    /// A change that was made in T3 Code, and mirrored.
    T3,
    Thread(Address),
    Environment(EnvironmentId),
    /// The name under which calls were counted: a verifier's, `user`, `unknown` or `several`.
    Counted(String),
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("user"),
            Self::Server => f.write_str("server"),
            Self::T3 => f.write_str("t3"),
            Self::Thread(address) => write!(f, "thread:{address}"),
            Self::Environment(id) => write!(f, "environment:{id}"),
            Self::Counted(name) => f.write_str(name),
        }
    }
}

/// Declares `Fact`: each variant with its `kind`, and the fields of its `detail`.
macro_rules! facts {
    ($($variant:ident $({ $($field:tt)* })? $(($shared:ty))? = $kind:literal,)+) => {
        #[derive(Serialize)]
        #[serde(untagged, rename_all_fields = "camelCase")]
        pub(crate) enum Fact<'a> {
            $($variant $({ $($field)* })? $(($shared))?,)+
        }

        impl Fact<'_> {
            pub(super) fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $kind,)+
                }
            }
        }
    };
}

facts! {
    GrantCreated(GrantDetail<'a>) = "grant.created",
    GrantNarrowed(GrantDetail<'a>) = "grant.narrowed",
    GrantEdited(GrantDetail<'a>) = "grant.edited",
    GrantRebased(GrantDetail<'a>) = "grant.rebased",
    GrantRenewed { renewed_as_grant_id: &'a GrantId } = "grant.renewed",
    GrantRevoked { revocation_id: String, reason: &'a str } = "grant.revoked",
    GrantRequested { request_id: &'a str, operations: Option<&'a [Operation]> } = "grant.requested",
    RequestApproved { request_id: &'a str } = "grant.request_approved",
    RequestRefused { request_id: &'a str } = "grant.request_refused",

    CallAllowed(CallDetail) = "call.allowed",
    CallRefused(CallDetail) = "call.refused",

    UserMessage(MessageDetail<'a>) = "message.user",
    Task(MessageDetail<'a>) = "message.send",
    Reply(MessageDetail<'a>) = "message.reply",
    Question(MessageDetail<'a>) = "message.question",
    Answer(MessageDetail<'a>) = "message.answer",
    Result(MessageDetail<'a>) = "message.result",
    Notice(MessageDetail<'a>) = "message.notice",
    FilesAttached { run_id: &'a RunId, files: Vec<FileDetail<'a>> } = "files.attached",
    FilesFetched { environment_id: &'a EnvironmentId, files: Vec<FileDetail<'a>> } = "files.fetched",
    Bundled { files: Vec<FileDetail<'a>> } = "files.bundled",
    Released { run_id: &'a RunId, held_reason: HeldReason, still_held: Vec<HeldReason> } = "message.released",

    ThreadCreated(ThreadDetail<'a>) = "thread.created",
    ThreadChanged(ThreadDetail<'a>) = "thread.changed",
    ThreadDeleted(ThreadDetail<'a>) = "thread.deleted",
    ModesReported(ThreadDetail<'a>) = "thread.modes_reported",
    TokenIssued = "thread.token_issued",
    Attached { attached_thread_ids: &'a [ThreadId] } = "thread.attached",
    Detached { attached_thread_ids: &'a [ThreadId] } = "thread.detached",

    ProjectCreated(ProjectDetail<'a>) = "project.created",
    ProjectChanged(ProjectDetail<'a>) = "project.changed",
    ProjectDeleted { project_id: &'a ProjectId } = "project.deleted",
    NetworkChanged { hosts: &'a [HostRule] } = "network.changed",

    ApprovalRequested(ApprovalDetail<'a>) = "approval.requested",
    ApprovalAllowed(ApprovalDetail<'a>) = "approval.allowed",
    ApprovalRefused(ApprovalDetail<'a>) = "approval.refused",
    ApprovalLapsed(ApprovalDetail<'a>) = "approval.lapsed",
    CommandAllowed { allowed_command_id: &'a str, project_id: &'a ProjectId, covers: &'a str } = "command.allowed",
    CommandForgotten { allowed_command_id: &'a str, project_id: &'a ProjectId } = "command.forgotten",
    CommandUsed { allowed_command_id: &'a str, run_id: &'a RunId } = "command.used",
    ModeViolated { run_id: &'a RunId, kind: ActionKind, #[serde(flatten)] modes: Modes } = "mode.violated",
    AgentBlocked { kind: FailureKind } = "agent.blocked",
    ConversationReset = "conversation.reset",

    LinkInvited { terms: &'a Terms } = "link.invited",
    LinkInviteWithdrawn { terms: &'a Terms } = "link.invite_withdrawn",
    LinkRedeemed { key: PublicKey } = "link.redeemed",
    LinkAdded { link_id: &'a str, environment_id: &'a EnvironmentId, key: PublicKey, terms: Terms } = "link.added",
    LinkTermsChanged { link_id: &'a str, terms: Terms } = "link.changed",
    LinkMoved { link_id: &'a str, place: &'a Endpoint } = "link.changed",
    LinkEnded { link_id: &'a str, environment_id: &'a EnvironmentId, state: GrantState } = "link.ended",
    SourceGrantRevoked { source_grant_id: &'a GrantId, cancelled: usize } = "link.grant_revoked",
    SendAttempted(MessageDetail<'a>) = "link.send_attempted",

    BrowserInvited = "browser.invited",
    BrowserSignedIn { browser_id: &'a str, name: &'a str, replaces: Option<String> } = "browser.signed_in",
    BrowserSignedOut { browser_id: &'a str } = "browser.signed_out",
    VerifierAdded { verifier_id: &'a str, name: &'a str } = "verifier.added",
    VerifierRemoved { verifier_id: &'a str, name: &'a str } = "verifier.removed",
    KeyRotated { key_id: u32, public_key: PublicKey } = "key.rotated",
    KeyRetired { key_id: u32, public_key: PublicKey } = "key.retired",
    AdminTokenReplaced = "admin.token_replaced",

    ConfigChanged { limits: &'a Limits } = "config.changed",
    Paused { reason: Option<&'a str> } = "server.paused",
    AllInterrupted = "server.interrupted",
    Resumed = "server.resumed",
    BackedUp = "server.backed_up",
    Restored { taken_at: Timestamp } = "server.restored",
    Pruned { through_seq: u64, keep_days: u32 } = "audit.pruned",
    T3Connected { version: &'a str } = "t3.connected",
    T3Disconnected = "t3.disconnected",
}

impl<'a> Fact<'a> {
    /// A message of this kind crossed projects.
    pub fn message(kind: MessageKind, detail: MessageDetail<'a>) -> Self {
        match kind {
            MessageKind::User => Self::UserMessage(detail),
            MessageKind::Send => Self::Task(detail),
            MessageKind::Reply => Self::Reply(detail),
            MessageKind::Question => Self::Question(detail),
            MessageKind::Answer => Self::Answer(detail),
            MessageKind::Result => Self::Result(detail),
            MessageKind::Notice => Self::Notice(detail),
        }
    }
}

/// What a grant's token now allows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GrantDetail<'a> {
    pub holder: &'a Holder,
    pub terms: Terms,
    pub key_id: u32,
}

/// Calls that were alike, counted together.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CallDetail {
    pub action: &'static str,
    pub project_id: Option<ProjectId>,
    pub code: Option<Code>,
    pub asked_by: Option<String>,
    pub count: u64,
    pub first_at: Timestamp,
}

/// Each field is null where this environment does not know it.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MessageDetail<'a> {
    pub message_id: Option<&'a str>,
    pub run_id: Option<&'a RunId>,
    pub held_reason: Option<HeldReason>,
    pub sender_project_id: Option<&'a ProjectId>,
    pub sender_run_id: Option<&'a RunId>,
    /// For a message to a link's source: the id of its grant there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_grant_id: Option<&'a GrantId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileDetail<'a>>,
}

#[derive(Serialize)]
pub(crate) struct FileDetail<'a> {
    name: &'a str,
    size: u64,
    sha256: &'a Hex,
}

impl<'a> FileDetail<'a> {
    pub fn of(files: &'a [SentFile]) -> Vec<Self> {
        files.iter().map(|file| Self { name: &file.name, size: file.size, sha256: &file.sha256 }).collect()
    }
}

/// What decides a thread's authority.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadDetail<'a> {
    project_id: &'a ProjectId,
    #[serde(flatten)]
    modes: Modes,
    declared_modes: Option<Modes>,
    agent: Option<&'a str>,
    archived: bool,
}

impl<'a> From<&'a Thread> for ThreadDetail<'a> {
    fn from(thread: &'a Thread) -> Self {
        Self {
            project_id: &thread.project,
            modes: thread.modes.as_target(),
            declared_modes: thread.modes.declared(),
            agent: thread.host.agent(),
            archived: thread.archived,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProjectDetail<'a> {
    pub project_id: &'a ProjectId,
    pub path: Option<&'a str>,
    pub sandbox: &'a SandboxSettings,
    pub agents: &'a [String],
    pub has_setup: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApprovalDetail<'a> {
    pub approval_id: &'a str,
    pub run_id: &'a RunId,
    pub kind: ActionKind,
}
