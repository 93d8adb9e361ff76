//! `t3_thread_interrupt`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool::{Effect, Route, Tool};
use crate::{
    grant::Action,
    kernel::{
        Code, Refusal, Result, Service,
        access::{Actor, Caller},
        context::input::MAX_KEY_CHARS,
        mailbox::{self, retry::Retry, runs},
    },
    model::{RunId, RunStatus, ThreadId},
};

/// Stop the active run of a thread in your own project. Its queue stays, and the next run starts.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadInterrupt {
    /// The thread's id from t3_thread_list, not its title.
    pub thread_id: ThreadId,
    /// Stop only if this is the active run.
    run_id: Option<String>,
    /// Why, in at most 2000 characters, for that thread's timeline.
    #[schemars(length(max = 2000))]
    reason: Option<String>,
    /// A key of your own for this request. A retry with it never acts twice.
    #[schemars(length(max = MAX_KEY_CHARS))]
    client_request_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Interruption {
    thread_id: ThreadId,
    run_id: Option<RunId>,
    /// `no_active_run`, or how the run ended.
    status: String,
}

impl Tool for ThreadInterrupt {
    const NAME: &str = "t3_thread_interrupt";
    const TITLE: &str = "Interrupt a run";
    const EFFECT: Effect = Effect::Destructive;
    const LINK_NAME: Option<&str> = Some("interrupt");

    type Output = Interruption;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Interruption> {
        let stopped = service.write(move |tx| {
            let (actor, to) =
                (Actor::writing(tx, &caller, route.grant.as_deref())?, route.to(tx.context, &self.thread_id));
            let what = format!("interrupt {}", self.run_id.as_deref().unwrap_or_default());
            let retry = Retry::new(actor.address(), self.client_request_id.as_ref(), &to, &what);
            Retry::once(retry.as_ref(), tx, |tx| {
                let permit = actor.permit_interrupt(tx.read(), &to)?;
                let run = match self.run_id.map(|id| runs::named(tx.read(), &to.thread, &id)).transpose()? {
                    Some(run) if run.status() == RunStatus::Queued => {
                        let message = "That run has not started. Leave runId out to stop the active run.";
                        return Err(Refusal::new(Code::ThreadNotInterruptible, message));
                    }
                    Some(run) if run.status().has_ended() => Some(run),
                    _ => mailbox::interrupt(tx, permit, self.reason.as_deref())?,
                };
                let status = run.as_ref().map_or("no_active_run", |run| run.status().as_str()).into();
                Ok(Interruption { thread_id: to.thread, run_id: run.map(|run| run.id), status })
            })
        });
        stopped.await
    }

    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::Interrupt, Some(self.thread_id.clone())))
    }
}
