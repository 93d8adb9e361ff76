//! `handoff_cancel`

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    remote::{Failed, RemoteAnswer, RemoteTool, Transport},
    tool::{Effect, Route, Tool},
};
use crate::{
    grant::Action,
    kernel::{
        Result, Service,
        access::{Actor, Caller},
        links::remote_calls::RemoteCall,
        mailbox::{self, answers},
    },
    model::{Address, EnvironmentId, GrantId, RunId, RunStatus, ThreadId},
};

/// Take back a task that you sent. A queued one never starts. One that has started is interrupted, for which your grant
/// must list cancel; its changes so far stay.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HandoffCancel {
    /// The thread that you sent it to.
    pub thread_id: ThreadId,
    /// From the send or the start.
    pub run_id: String,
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
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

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

    /// Only the destination knows whether the run has started, so a grant that lists either operation may leave.
    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::CancelQueued, Some(self.thread_id.clone())))
    }

    async fn call_remote(&self, links: &impl Transport, remote: &RemoteCall) -> Result<Cancelled, Failed> {
        let (cancelled, grant) = links.fetch(remote, self, Duration::ZERO).await?;
        let had_started = cancelled.status == RunStatus::Interrupted;
        let action = if had_started { Action::Cancel } else { Action::CancelQueued };
        RemoteCall { action, ..remote.clone() }.count_allowed(links.service(), grant);
        if had_started {
            let (caller, run) = (remote.credential.clone(), cancelled.run_id.clone());
            let asker = Address::new(remote.environment.clone(), self.thread_id.clone());
            links.service().write(move |tx| answers::withdraw_own(tx, &caller, &asker, &run)).await?;
        }
        Ok(cancelled)
    }
}

impl RemoteTool for HandoffCancel {
    const WIRE_NAME: &str = "cancel";
    type Answer = Cancelled;
}

impl RemoteAnswer for Cancelled {
    fn mark(&mut self, _: &EnvironmentId, _: &EnvironmentId) -> Option<GrantId> {
        self.grant_id.clone()
    }
}
