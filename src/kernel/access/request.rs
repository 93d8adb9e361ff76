//! A call, as the facts that decide it.

use std::sync::Arc;

use super::presented::Presented;
use crate::{
    grant::{Action, Party, Target, Token},
    kernel::ReadTx,
    model::{ProjectId, Thread},
};

/// Which grants may allow a call.
#[derive(Clone, Debug, Default)]
pub(crate) enum GrantSelector {
    /// The caller's own, oldest first, then its rights to reply.
    #[default]
    Any,
    /// Only the grant with this id, as the caller wrote it.
    Id(String),
    /// Only this copy of a stored grant's token, perhaps attenuated offline.
    Token(Token),
    /// The tokens that another environment presents for one of its threads.
    Presented(Arc<[Presented]>),
}

/// What a token with a budget is told of the tasks that its grant has been used for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TaskCount {
    Stored,
    /// The call spends none of the budget.
    Zero,
    /// Another server counts its own tasks, and has said this.
    Reported(Option<u64>),
}

#[derive(Clone, Debug)]
pub(crate) struct AccessRequest {
    pub caller: Party,
    pub action: Action,
    pub target: Target,
    pub using: GrantSelector,
    /// Asks about a reply alone, taking it as given that the target messaged the caller under any grant that allowed it.
    pub vouched_reply: bool,
    pub tasks: TaskCount,
}

impl AccessRequest {
    pub fn new(caller: Party, action: Action, target: Target) -> Self {
        Self { caller, action, target, using: GrantSelector::Any, vouched_reply: false, tasks: TaskCount::Stored }
    }

    pub(super) fn target_project(&self) -> Option<&ProjectId> {
        match &self.target {
            Target::Project(project) | Target::Thread(Party { project, .. }) => Some(project),
            _ => None,
        }
    }
}

/// A thread of this environment, as the rules see it.
pub(crate) fn party(tx: ReadTx, thread: &Thread) -> Party {
    Party::new(tx.context.address(&thread.id), thread.project.clone(), thread.modes.as_target())
}

/// The same, where the thread is the caller.
pub(crate) fn caller_party(tx: ReadTx, thread: &Thread) -> Party {
    Party::new(
        tx.context.address(&thread.id),
        thread.project.clone(),
        thread.modes.as_caller(&tx.context.config.limits),
    )
}
