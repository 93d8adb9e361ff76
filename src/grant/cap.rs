//! What the user's limits leave of a grant. The token stays as it is, so lifting a limit gives the rest back.

use std::collections::BTreeSet;

use super::{Limit, Name, Scope};
use crate::model::{Modes, ProjectId, Timestamp};

/// Bounds that hold for a grant whatever its token says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cap {
    /// Projects that it may not reach.
    pub barred: BTreeSet<ProjectId>,
    /// The broadest modes that it may send to.
    pub ceiling: Modes,
    /// The first moment at which it allows nothing.
    pub ends_at: Option<Timestamp>,
}

/// It takes nothing away.
impl Default for Cap {
    fn default() -> Self {
        Self { barred: BTreeSet::new(), ceiling: Modes::BROADEST, ends_at: None }
    }
}

impl Cap {
    /// What is left of `scope`.
    pub(super) fn apply(&self, scope: &Scope) -> Scope {
        let projects = scope.projects().into_iter().filter(|project| !self.barred.contains(project));
        let own = Scope::default().with_projects(projects).with_ceiling(self.ceiling).with_expiry(self.ends_at);
        scope.caveats().iter().chain(&own.caveats()).collect()
    }

    /// The limit that a call with these facts is past, if any. Time is left to `VerifiedGrant::check_live`.
    pub(super) fn broken_by(&self, facts: [(Name, &str); 7]) -> Option<Limit> {
        let ceiling = Scope::default().with_ceiling(self.ceiling);
        facts.into_iter().find_map(|(name, value)| match name {
            Name::TargetProject if self.barred.iter().any(|it| it.as_str() == value) => Some(Limit::NeverGrant),
            _ if ceiling.admits(name, value) => None,
            Name::RuntimeMode => Some(Limit::RuntimeMode(self.ceiling.runtime)),
            _ => Some(Limit::InteractionMode(self.ceiling.interaction)),
        })
    }
}
