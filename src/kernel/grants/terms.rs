//! What the user chooses for a grant: projects, operations, ceilings, expiry and budget.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    grant::Scope,
    kernel::{Refusal, Result, context::input},
    model::{InteractionMode, Modes, Operation, ProjectId, RuntimeMode, Terms, Timestamp},
};

const MAX_PROJECTS: usize = 100;
const MAX_BUDGET: u64 = 1_000_000_000;

/// Any of the terms. What is left out stays.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct GrantChange {
    pub target_project_ids: Option<Vec<ProjectId>>,
    pub operations: Option<Vec<Operation>>,
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// RFC 3339, rounded down to a second. Null is no expiry.
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Option<Timestamp>>,
    /// The tasks that it has been used for count towards this. Null is no bound.
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub max_tasks: Option<Option<u64>>,
}

impl Terms {
    /// No project yet, the default operations, no expiry and no budget.
    pub fn defaults(ceiling: Modes) -> Self {
        Self {
            target_project_ids: BTreeSet::new(),
            operations: Operation::DEFAULT.iter().copied().collect(),
            max_runtime_mode: ceiling.runtime,
            max_interaction_mode: ceiling.interaction,
            expires_at: None,
            max_tasks: None,
        }
    }

    pub fn of(scope: &Scope) -> Self {
        Self {
            target_project_ids: scope.projects().into_iter().collect(),
            operations: scope.operations().into_iter().collect(),
            expires_at: scope.expires_at(),
            max_tasks: scope.max_tasks(),
            ..Self::defaults(scope.ceiling().unwrap_or(Modes::NARROWEST))
        }
    }

    pub fn ceiling(&self) -> Modes {
        Modes::new(self.max_runtime_mode, self.max_interaction_mode)
    }

    /// `scope`, with these bounds.
    pub fn bound(&self, scope: Scope) -> Scope {
        scope
            .with_projects(self.target_project_ids.iter().cloned())
            .with_operations(self.operations.iter().copied())
            .with_ceiling(self.ceiling())
            .with_expiry(self.expires_at)
            .with_max_tasks(self.max_tasks)
    }

    pub fn changed(&self, change: &GrantChange, now: Timestamp) -> Result<Self> {
        let terms = Self {
            target_project_ids: change
                .target_project_ids
                .as_ref()
                .map_or_else(|| self.target_project_ids.clone(), |ids| ids.iter().cloned().collect()),
            operations: change
                .operations
                .as_ref()
                .map_or_else(|| self.operations.clone(), |all| all.iter().copied().collect()),
            max_runtime_mode: change.max_runtime_mode.unwrap_or(self.max_runtime_mode),
            max_interaction_mode: change.max_interaction_mode.unwrap_or(self.max_interaction_mode),
            expires_at: Scope::default().with_expiry(change.expires_at.unwrap_or(self.expires_at)).expires_at(),
            max_tasks: change.max_tasks.unwrap_or(self.max_tasks),
        };
        let problem = match (terms.target_project_ids.len(), terms.expires_at) {
            (0, _) => "targetProjectIds is empty; name at least one project".into(),
            (count, _) if count > MAX_PROJECTS => {
                format!("targetProjectIds names {count} projects; one grant takes at most {MAX_PROJECTS}")
            }
            _ if terms.operations.is_empty() => {
                format!("operations is empty; name some of {}", Operation::WORDS.join(", "))
            }
            (_, Some(end)) if end <= now => {
                format!("expiresAt, {end}, has passed: it is now {now:.0}; give a later time")
            }
            _ if terms.max_tasks.is_some_and(|most| !(1..=MAX_BUDGET).contains(&most)) => {
                format!("maxTasks must be from 1 to {MAX_BUDGET}; to allow no task, take send from the operations")
            }
            _ => return Ok(terms),
        };
        Err(Refusal::invalid(problem))
    }

    /// The first thing that these terms allow and `other` does not.
    pub fn excess_over(&self, other: &Self) -> Option<String> {
        let project = self.target_project_ids.difference(&other.target_project_ids).next();
        let operation = self.operations.difference(&other.operations).next();
        let outlives = other.expires_at.filter(|&end| self.expires_at.is_none_or(|own| own > end));
        let outspends = other.max_tasks.filter(|&most| self.max_tasks.is_none_or(|own| own > most));
        project
            .map(|project| format!("the project {project}"))
            .or_else(|| operation.map(|operation| format!("the operation {operation}")))
            .or_else(|| {
                (self.max_runtime_mode > other.max_runtime_mode)
                    .then(|| format!("the runtime mode {}", self.max_runtime_mode))
            })
            .or_else(|| {
                (self.max_interaction_mode > other.max_interaction_mode)
                    .then(|| format!("the interaction mode {}", self.max_interaction_mode))
            })
            .or_else(|| outlives.map(|end| format!("any time from {end} on")))
            .or_else(|| outspends.map(|most| format!("more than {most} tasks")))
    }

    /// A block that bounds what `change` names, and nothing else.
    pub fn narrowing(&self, change: &GrantChange) -> Scope {
        let mut block = Scope::default()
            .with_expiry(change.expires_at.and(self.expires_at))
            .with_max_tasks(change.max_tasks.and(self.max_tasks));
        if change.target_project_ids.is_some() {
            block = block.with_projects(self.target_project_ids.iter().cloned());
        }
        if change.operations.is_some() {
            block = block.with_operations(self.operations.iter().copied());
        }
        if change.max_runtime_mode.is_some() || change.max_interaction_mode.is_some() {
            block = block.with_ceiling(self.ceiling());
        }
        block
    }
}
