//! A live grant as the review shows it: its terms in words, and how much of them it has used.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{finding_kind::Fix, graph::Place, text::listed};
use crate::{
    kernel::{
        context::counters::Usage,
        grants::{Terms, limits::Taken},
    },
    model::{EnvironmentId, GrantId, Operation, ProjectId, Timestamp},
};

/// A live grant, within the limits.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ReviewedGrant)]
pub(crate) struct Summary {
    pub id: Option<GrantId>,
    pub holder: Place,
    /// The environment that the projects are in. Null for this one.
    pub environment_id: Option<EnvironmentId>,
    #[serde(flatten)]
    pub terms: Terms,
    /// What its token allows beyond that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taken_by_limits: Vec<Taken>,
    pub created_at: Timestamp,
    pub last_used_at: Option<Timestamp>,
    /// Its terms as a sentence.
    pub words: String,
    #[serde(rename = "use")]
    pub used: Use,
    /// Leaves it only what it has used. Null if it has used all, and outside the whole review.
    pub narrow_to_use: Option<Fix>,
}

/// Which of a grant's terms an allowed call has needed since it was made.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = GrantUse)]
pub(crate) struct Use {
    pub used_operations: BTreeSet<Operation>,
    pub unused_operations: BTreeSet<Operation>,
    /// If another environment did not say in which of its projects a call landed, they all count as used.
    pub used_project_ids: BTreeSet<ProjectId>,
    pub unused_project_ids: BTreeSet<ProjectId>,
}

impl Use {
    pub(super) fn of(terms: &Terms, usage: &Usage, is_remote: bool) -> Self {
        let (used_operations, unused_operations) =
            terms.operations.iter().partition(|it| usage.operations.contains(it));
        let was_used = |id: &ProjectId| usage.projects.contains(id) || is_remote && usage.has_unknown_projects;
        let (used_project_ids, unused_project_ids) = terms.target_project_ids.iter().cloned().partition(was_used);
        Self { used_operations, unused_operations, used_project_ids, unused_project_ids }
    }
}

pub(super) fn sentence(holder: &Place, environment: Option<&EnvironmentId>, terms: &Terms, tasks_used: u64) -> String {
    let lists = |operation| terms.operations.contains(&operation);
    let deeds = Vec::from_iter(terms.operations.iter().filter(|&&operation| operation != Operation::Reply));
    let deeds = if deeds.is_empty() { "start nothing".into() } else { listed(deeds) };
    // A reviewer needs every project, however many there are.
    let projects = Vec::from_iter(terms.target_project_ids.iter().map(ProjectId::as_str));
    let projects = if projects.is_empty() { "no project".into() } else { projects.join(", ") };
    let mut words = format!("{holder} may {deeds} in {projects}");
    words.extend(environment.map(|environment| format!(" of {environment}")));
    words += &terms.expires_at.map_or(", with no expiry.".into(), |end| format!(", until {end}."));
    if lists(Operation::Send) {
        words +=
            &format!(" It may message threads up to {} and {}.", terms.max_runtime_mode, terms.max_interaction_mode);
    }
    words.extend(terms.max_tasks.map(|most| {
        if tasks_used < most {
            format!(" Its budget is {most} tasks.")
        } else {
            format!(" Its budget of {most} is used up, so it allows no more tasks.")
        }
    }));
    if lists(Operation::Reply) {
        words += " Those that it has messaged may reply.";
    }
    words
}
