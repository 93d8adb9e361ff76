//! What a finding is: its kinds, their titles and their severities.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::{GrantId, ThreadId, string_enum};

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

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finding {
    pub severity: Severity,
    pub kind: FindingKind,
    /// The grant that the command changes, if any.
    pub grant_id: Option<GrantId>,
    /// The thread that it is about, or that holds the grant.
    pub thread_id: Option<ThreadId>,
    pub reason: String,
    /// The command that fixes it. It holds only ids and fixed words, so it is safe to paste; `AGENT` is yours to
    /// fill in.
    pub fix: Option<String>,
}

impl FindingKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::BreaksLimit => "Breaks a limit",
            Self::BroadCeiling => "Broad ceiling",
            Self::UnconfinedAgent => "Unconfined agent",
            Self::SharedBoundary => "Shared boundary",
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
            Self::BreaksLimit | Self::BroadCeiling | Self::UnconfinedAgent => Severity::High,
            Self::SharedBoundary => Severity::Medium,
            Self::Cycle | Self::IndirectReach | Self::NoExpiry | Self::Unused => Severity::Medium,
            Self::InboundLink | Self::UnmatchedLimit | Self::UnverifiedModes => Severity::Medium,
            Self::UnusedProjects | Self::UnusedOperations | Self::OutboundLink | Self::DeclaredModes => Severity::Low,
        }
    }

    pub(super) fn finding(self, thread: Option<&ThreadId>, reason: String, fix: Option<String>) -> Finding {
        Finding { severity: self.severity(), kind: self, grant_id: None, thread_id: thread.cloned(), reason, fix }
    }
}
