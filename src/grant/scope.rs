//! What a block, or a whole token, lets through.

use std::{collections::BTreeSet, str::FromStr};

use super::{Caveat, Name};
use crate::model::{
    Address, EnvironmentId, InteractionMode, Modes, Operation, ProjectId, RuntimeMode, ThreadId, Timestamp,
};

/// Bounds on a call. The default bounds nothing, and each `with_` method replaces one bound.
///
/// A scope says what to write into a block, and explains a verified token. It never allows a call: only Biscuit's
/// authorizer does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// In the order of `Name::ALL`.
    bounds: [Option<Values>; 7],
    expires_at: Option<Timestamp>,
    max_tasks: Option<u64>,
}

/// Sorted, with no value twice. A verifier keeps thousands of scopes, and a `BTreeSet` takes several times the room.
type Values = Box<[Box<str>]>;

impl Scope {
    /// A whole grant from `source` to `projects` of its own environment: the default operations, the default modes as the
    /// ceiling, and no expiry.
    pub fn for_thread(source: &Address, projects: impl IntoIterator<Item = ProjectId>) -> Self {
        Self::for_environment(&source.environment, &source.environment, projects).with_source_thread(&source.thread)
    }

    /// As [`Scope::for_thread`], for any thread of `source`, to `projects` of `destination`.
    pub fn for_environment(
        source: &EnvironmentId,
        destination: &EnvironmentId,
        projects: impl IntoIterator<Item = ProjectId>,
    ) -> Self {
        Self::default()
            .with(Name::Environment, [destination])
            .with(Name::SourceEnvironment, [source])
            .with_projects(projects)
            .with_operations(Operation::DEFAULT.iter().copied())
            .with_ceiling(Modes::default())
    }

    /// Only this thread may hold the grant.
    #[must_use]
    pub fn with_source_thread(self, thread: &ThreadId) -> Self {
        self.with(Name::SourceThread, [thread])
    }

    /// Only these projects may be reached.
    #[must_use]
    pub fn with_projects(self, projects: impl IntoIterator<Item = ProjectId>) -> Self {
        self.with(Name::TargetProject, projects)
    }

    /// Only these operations may be done.
    #[must_use]
    pub fn with_operations(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.with(Name::Operation, operations)
    }

    /// Only threads within both modes may be sent to.
    #[must_use]
    pub fn with_ceiling(self, ceiling: Modes) -> Self {
        self.with(Name::RuntimeMode, RuntimeMode::ALL.iter().filter(|&&mode| mode <= ceiling.runtime))
            .with(Name::InteractionMode, InteractionMode::ALL.iter().filter(|&&mode| mode <= ceiling.interaction))
    }

    /// No call may be made from this moment on. It is rounded down to a whole second.
    #[must_use]
    pub fn with_expiry(mut self, end: impl Into<Option<Timestamp>>) -> Self {
        self.expires_at = end.into().map(|end| Timestamp::from_second(end.as_second()).unwrap_or(Timestamp::MIN));
        self
    }

    /// No send or start may be made once the grant has been used for this many tasks.
    #[must_use]
    pub fn with_max_tasks(mut self, most: impl Into<Option<u64>>) -> Self {
        self.max_tasks = most.into();
        self
    }

    fn with(mut self, name: Name, values: impl IntoIterator<Item: ToString>) -> Self {
        let values = BTreeSet::from_iter(values.into_iter().map(|value| value.to_string()));
        self.bounds[name as usize] = Some(values.into_iter().map(Box::from).collect());
        self
    }

    /// Whether the bound on `name`, if there is one, lets `value` through.
    pub fn admits(&self, name: Name, value: &str) -> bool {
        self.bounds[name as usize].as_ref().is_none_or(|values| values.binary_search_by(|it| (**it).cmp(value)).is_ok())
    }

    /// The values that the bound on `name` lets through, or none where there is no bound.
    pub fn values(&self, name: Name) -> Option<impl Iterator<Item = &str>> {
        self.bounds[name as usize].as_ref().map(|values| values.iter().map(Box::as_ref))
    }

    /// The projects named by the bound on them. Every verified token has that bound.
    pub fn projects(&self) -> Vec<ProjectId> {
        let exact = |value| ProjectId::from_str(value).ok().filter(|id| id.as_str() == value);
        self.values(Name::TargetProject).into_iter().flatten().filter_map(exact).collect()
    }

    /// The operations let through.
    pub fn operations(&self) -> Vec<Operation> {
        Operation::ALL.iter().copied().filter(|operation| self.admits(Name::Operation, operation.as_str())).collect()
    }

    /// The broadest of each mode that is let through, or none if a bound lets no mode through.
    pub fn ceiling(&self) -> Option<Modes> {
        let runtime = RuntimeMode::ALL.iter().rfind(|mode| self.admits(Name::RuntimeMode, mode.as_str()))?;
        let interaction =
            InteractionMode::ALL.iter().rfind(|mode| self.admits(Name::InteractionMode, mode.as_str()))?;
        Some(Modes::new(*runtime, *interaction))
    }

    /// The first moment at which no call is let through.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    /// How many tasks are let through in all.
    pub fn max_tasks(&self) -> Option<u64> {
        self.max_tasks
    }

    /// The checks that a block made from this scope holds.
    pub fn caveats(&self) -> Vec<Caveat> {
        let bounds = Name::ALL.iter().filter_map(|&name| match &**self.bounds[name as usize].as_ref()? {
            [only] if name <= Name::SourceThread => Some(Caveat::Is(name, only.to_string())),
            values => Some(Caveat::In(name, values.iter().map(ToString::to_string).collect())),
        });
        bounds.chain(self.expires_at.map(Caveat::Before)).chain(self.max_tasks.map(Caveat::MaxTasks)).collect()
    }

    /// `values` are in order.
    fn narrow<'a>(&mut self, name: Name, values: impl IntoIterator<Item = &'a String>) {
        let left = values.into_iter().filter(|value| self.admits(name, value));
        self.bounds[name as usize] = Some(left.map(|value| value.as_str().into()).collect());
    }
}

/// What all of the caveats let through.
impl<'a> FromIterator<&'a Caveat> for Scope {
    fn from_iter<I: IntoIterator<Item = &'a Caveat>>(caveats: I) -> Self {
        let mut scope = Self::default();
        for caveat in caveats {
            match caveat {
                Caveat::Is(name, value) => scope.narrow(*name, [value]),
                Caveat::In(name, values) => scope.narrow(*name, values),
                Caveat::Before(end) => scope.expires_at = Some(scope.expires_at.map_or(*end, |old| old.min(*end))),
                Caveat::MaxTasks(most) => scope.max_tasks = Some(scope.max_tasks.map_or(*most, |old| old.min(*most))),
            }
        }
        scope
    }
}
