//! Answers from another environment, which are marked as coming from there.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    model::{EnvironmentId, GrantId},
    service::{
        mailbox::Receipt,
        tools::{
            handoff_cancel::Cancelled, handoff_list::Handoffs, thread_list::Listing, thread_read::Reading,
            thread_wait::Waited,
        },
    },
};

/// An answer from another environment.
pub(super) trait Remote: Serialize + DeserializeOwned {
    /// Puts `there` beside each thread, whatever the answer itself says, and gives the grant that it names.
    fn mark(&mut self, here: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId>;
}

impl Remote for Listing {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.threads.iter_mut().for_each(|thread| thread.environment_id = Some(there.clone()));
        self.unreachable_environments.clear();
        self.grant_id.clone()
    }
}

impl Remote for Reading {
    fn mark(&mut self, here: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.thread.listed.environment_id = Some(there.clone());
        for from in
            self.items.iter_mut().map(|item| &mut item.provenance).filter(|from| from.sender_thread_id.is_some())
        {
            from.sender_environment_id =
                from.sender_environment_id.take().or_else(|| Some(there.clone())).filter(|id| id != here);
        }
        self.grant_id.clone()
    }
}

impl Remote for Receipt {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.environment_id = Some(there.clone());
        self.grant_id.clone()
    }
}

impl Remote for Waited {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.environment_id = Some(there.clone());
        self.grant_id.clone()
    }
}

impl Remote for Cancelled {
    fn mark(&mut self, _: &EnvironmentId, _: &EnvironmentId) -> Option<GrantId> {
        self.grant_id.clone()
    }
}

/// Its rows are marked as they are merged with the source's own record.
impl Remote for Handoffs {
    fn mark(&mut self, _: &EnvironmentId, _: &EnvironmentId) -> Option<GrantId> {
        None
    }
}
