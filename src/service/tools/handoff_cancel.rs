//! `handoff_cancel`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool::{Effect, Route, Tool};
use crate::{
    model::{GrantId, RunId, RunStatus, ThreadId},
    service::{
        Result, Service,
        access::{Actor, Caller},
        mailbox,
    },
};

/// Take back a task that you sent. A queued one never starts. One that has started is interrupted, for which your grant
/// must list cancel; its changes so far stay.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HandoffCancel {
    /// The thread that you sent it to.
    pub thread_id: ThreadId,
    /// From the send or the start.
    run_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cancelled {
    pub run_id: RunId,
    pub status: RunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
}

impl Tool for HandoffCancel {
    const NAME: &str = "handoff_cancel";
    const TITLE: &str = "Cancel a hand-off";
    const EFFECT: Effect = Effect::Destructive;
    const LINK_NAME: Option<&str> = Some("cancel");

    type Output = Cancelled;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Cancelled> {
        let cancelled = service.write(move |tx| {
            let actor = Actor::writing(tx, &caller, route.grant.as_deref())?;
            let permit = actor.permit_cancel(tx.read(), &route.to(tx.context, &self.thread_id), &self.run_id)?;
            let (run_id, grant_id) = (permit.run.id.clone(), permit.callers_grant_id());
            Ok(Cancelled { status: mailbox::cancel(tx, permit)?, run_id, grant_id })
        });
        cancelled.await
    }
}
