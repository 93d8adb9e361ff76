//! What a finding is: its kinds, their titles, their severities and its fix.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::grants::Terms,
    model::{GrantId, ProjectId, RuntimeMode, ThreadId, string_enum},
};

string_enum! {
    pub(crate) enum Severity {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

string_enum! {
    pub(crate) enum FindingKind {
        BreaksLimit = "breaks-limit",
        BroadCeiling = "broad-ceiling",
        UnconfinedAgent = "unconfined-agent",
        SharedBoundary = "shared-boundary",
        AllowedCommands = "allowed-commands",
        Cycle = "cycle",
        IndirectReach = "indirect-reach",
        NoExpiry = "no-expiry",
        Unused = "unused",
        InboundLink = "inbound-link",
        UnmatchedLimit = "unmatched-limit",
        UnverifiedModes = "unverified-modes",
        UnusedProjects = "unused-projects",
        UnusedOperations = "unused-operations",
        OutboundLink = "outbound-link",
        DeclaredModes = "declared-modes",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finding {
    pub severity: Severity,
    pub kind: FindingKind,
    /// The grant that the command changes, if any.
    pub grant_id: Option<GrantId>,
    /// The thread that it is about, or that holds the grant.
    pub thread_id: Option<ThreadId>,
    pub reason: String,
    /// Null where no command can fix it. The reason then says what to do.
    #[serde(flatten, serialize_with = "fix_or_nulls")]
    #[schema(value_type = FixOrNulls)]
    pub fix: Option<Fix>,
    /// The broadest mode in which what it is about can start work. It ranks findings of one kind.
    #[serde(skip)]
    pub mode: Option<RuntimeMode>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FixOrNulls {
    /// A command that runs as it stands. Null where none can fix it: the reason then says what to do.
    fix: Option<String>,
    /// All that it takes away.
    fix_effect: Option<String>,
}

fn fix_or_nulls<S: serde::Serializer>(fix: &Option<Fix>, to: S) -> Result<S::Ok, S::Error> {
    let (fix, fix_effect) = fix.as_ref().map(|fix| (fix.command.clone(), fix.effect.clone())).unzip();
    FixOrNulls { fix, fix_effect }.serialize(to)
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Fix {
    /// It runs as it stands, and holds only ids and fixed words.
    #[serde(rename = "fix")]
    pub command: String,
    /// All that it takes away.
    #[serde(rename = "fixEffect")]
    pub effect: String,
    /// Only the server has it.
    #[serde(skip)]
    pub change: Option<Change>,
    /// Whether open hand-offs lose something by it, which its effect then names.
    #[serde(skip)]
    pub strands_work: bool,
}

impl Fix {
    pub(super) fn new(command: String, effect: String, change: Change) -> Self {
        Self { command, effect, change: Some(change), strands_work: false }
    }
}

/// What a fix's command does.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Narrow(GrantId, Terms),
    Revoke(GrantId),
    Confine(ProjectId),
    SetMode(ThreadId, RuntimeMode),
}

impl FindingKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::BreaksLimit => "Beyond a limit",
            Self::BroadCeiling => "Broad ceiling",
            Self::UnconfinedAgent => "Unconfined agent",
            Self::SharedBoundary => "Shared boundary",
            Self::AllowedCommands => "Commands run unasked",
            Self::Cycle => "Cycle",
            Self::IndirectReach => "Reach through others",
            Self::NoExpiry => "No expiry",
            Self::Unused => "Unused",
            Self::InboundLink => "Another environment reaches in",
            Self::UnmatchedLimit => "A limit fits no project",
            Self::UnverifiedModes => "Modes not verified",
            Self::UnusedProjects => "Projects never used",
            Self::UnusedOperations => "Operations never used",
            Self::OutboundLink => "Reaches another environment",
            Self::DeclaredModes => "Modes only declared",
        }
    }

    fn severity(self) -> Severity {
        match self {
            Self::BroadCeiling | Self::UnconfinedAgent => Severity::High,
            Self::BreaksLimit | Self::SharedBoundary | Self::AllowedCommands => Severity::Medium,
            Self::Cycle | Self::IndirectReach | Self::NoExpiry | Self::Unused => Severity::Medium,
            Self::InboundLink | Self::UnmatchedLimit | Self::UnverifiedModes => Severity::Medium,
            Self::UnusedProjects | Self::UnusedOperations | Self::OutboundLink | Self::DeclaredModes => Severity::Low,
        }
    }

    pub(super) fn finding(self, thread: Option<&ThreadId>, reason: String, fix: Option<Fix>) -> Finding {
        Finding {
            severity: self.severity(),
            kind: self,
            grant_id: None,
            thread_id: thread.cloned(),
            reason,
            fix,
            mode: None,
        }
    }
}
