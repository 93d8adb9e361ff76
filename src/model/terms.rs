//! What the user chooses for a grant, and whether it still holds.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{InteractionMode, Operation, ProjectId, RuntimeMode, Timestamp, string_enum};

string_enum! {
    pub(crate) enum GrantState {
        Active = "active",
        Revoked = "revoked",
        Expired = "expired",
    }
}

/// A token's scope in the user's words. It is decoded from the token each time, and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Terms {
    pub target_project_ids: BTreeSet<ProjectId>,
    pub operations: BTreeSet<Operation>,
    pub max_runtime_mode: RuntimeMode,
    pub max_interaction_mode: InteractionMode,
    pub expires_at: Option<Timestamp>,
    /// How many sends and starts it allows in all. Null is no bound.
    pub max_tasks: Option<u64>,
}
