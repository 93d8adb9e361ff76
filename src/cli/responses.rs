//! The fields of the API's responses that several commands read. A field that one command reads is declared beside it.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    model::{EnvironmentId, GrantId, InteractionMode, Operation, ProjectId, RuntimeMode, ThreadId, Timestamp},
    service::grants::limits::Taken,
};

/// A response, parsed as `T`. It also keeps the whole JSON, which tables and `--json` print.
#[derive(Serialize)]
#[serde(transparent, bound = "")]
pub(super) struct Typed<T> {
    pub json: Value,
    #[serde(skip)]
    fields: T,
}

impl<T> Deref for Typed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Typed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(from)?;
        Ok(Self { fields: T::deserialize(&json).map_err(serde::de::Error::custom)?, json })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Grant {
    pub id: GrantId,
    /// `None` if a whole environment holds it.
    pub source_thread_id: Option<ThreadId>,
    pub source_environment_id: EnvironmentId,
    pub environment_id: EnvironmentId,
    pub target_project_ids: Vec<ProjectId>,
    pub operations: Vec<Operation>,
    pub max_runtime_mode: RuntimeMode,
    pub max_interaction_mode: InteractionMode,
    pub expires_at: Option<Timestamp>,
    pub renewed_as_grant_id: Option<GrantId>,
    #[serde(default)]
    pub taken_by_limits: Vec<Taken>,
    /// Each block's checks. Lists leave it out.
    #[serde(default)]
    pub datalog: Vec<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread {
    pub id: ThreadId,
    pub project_id: ProjectId,
    pub runtime_mode: RuntimeMode,
    pub limited: Option<String>,
    pub agent: Option<String>,
    pub modes_verified: bool,
    pub archived: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Link {
    pub id: String,
    pub name: String,
    direction: String,
    state: String,
    pub environment_id: EnvironmentId,
    pub fingerprint: String,
    pub own_fingerprint: String,
    pub target_project_ids: Vec<ProjectId>,
    /// What the other end of an outbound link offers.
    pub projects: Vec<Typed<Named>>,
    pub hand_offs: Vec<Value>,
}

impl Link {
    pub fn is_active(&self) -> bool {
        self.state == "active"
    }

    pub fn is_outbound(&self) -> bool {
        self.direction == "outbound"
    }
}

#[derive(Deserialize)]
pub(super) struct Named {
    pub id: String,
    pub name: String,
}

/// Who wrote a timeline item or a queued message, or sent the work that waits for an approval.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Author {
    pub created_by: String,
    pub sender_thread_id: Option<ThreadId>,
    pub sender_project_id: Option<ProjectId>,
    pub sender_environment_id: Option<EnvironmentId>,
}

/// What a change to a thread's queue did.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueEffect {
    /// The run that was interrupted.
    pub run_id: Option<String>,
    pub cancelled: usize,
    pub released: usize,
}

/// What revoking every grant, or retiring a key, did.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RevokedGrants {
    pub revoked_grant_ids: Vec<GrantId>,
    #[serde(default)]
    pub cancelled: usize,
}

#[derive(Deserialize)]
pub(super) struct Secret {
    pub token: String,
}
