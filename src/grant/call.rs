//! The facts that a token's checks are put to.

use super::Name;
use crate::model::{Address, EnvironmentId, Modes, Operation, ProjectId};

/// The facts of one call. They come from the credential and the store, never from the caller's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    environment: EnvironmentId,
    source: Address,
    project: ProjectId,
    operation: Operation,
    modes: Modes,
    tasks_used: Option<u64>,
}

impl Call {
    /// `source`, the grant's holder, does `operation` in `project` of the verifier's own `environment`. `target` is
    /// the target thread's modes, which count on a send alone. On a reply, `project` is the replier's.
    pub fn new(
        environment: EnvironmentId,
        source: Address,
        operation: Operation,
        project: ProjectId,
        target: Modes,
    ) -> Self {
        let modes = if operation == Operation::Send { target } else { Modes::NARROWEST };
        Self { environment, source, project, operation, modes, tasks_used: None }
    }

    /// Says how many tasks the grant has been used for. Without that, a token with a budget allows no send and no start.
    #[must_use]
    pub fn with_tasks_used(self, count: u64) -> Self {
        Self { tasks_used: self.is_task().then_some(count), ..self }
    }

    fn is_task(&self) -> bool {
        matches!(self.operation, Operation::Send | Operation::Start)
    }

    /// The fact `tasks`, if it is known.
    pub(super) fn tasks(&self) -> Option<u64> {
        if self.is_task() { self.tasks_used } else { Some(0) }
    }

    pub(super) fn facts(&self) -> [(Name, &str); 7] {
        [
            (Name::Environment, self.environment.as_str()),
            (Name::SourceEnvironment, self.source.environment.as_str()),
            (Name::SourceThread, self.source.thread.as_str()),
            (Name::TargetProject, self.project.as_str()),
            (Name::Operation, self.operation.as_str()),
            (Name::RuntimeMode, self.modes.runtime.as_str()),
            (Name::InteractionMode, self.modes.interaction.as_str()),
        ]
    }
}
