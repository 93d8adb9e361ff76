//! `thread_inbox`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    budget::Budget,
    tool::{Effect, Route, Tool, timeout},
};
use crate::{
    kernel::{
        ReadTx, Result, Service,
        access::Caller,
        context::presence::Waiter,
        mailbox::{
            files::ExtrasView,
            runs,
            timeline::{self, Cut, Provenance},
        },
    },
    model::{InteractionMode, Modes, RunId, RuntimeMode, Thread},
    service::{
        files::give_to_project,
        hosts::{inbox, joined},
    },
};

/// Get the next message for this thread, waiting for one if there is none; run is null on a timeout. You are given the
/// same run until you end it with thread_finish. A run with inReplyToRunId is the result of work that you handed off.
/// One with messageKind question is answered by its result. Not needed if messages reach you as prompts.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ThreadInbox {
    /// How long to block: 25000 by default, at most 45000. 0 returns at once.
    timeout_ms: Option<u64>,
    /// The nextTextOffset of a text that was cut, to get the rest.
    text_offset: usize,
    /// Wait until a run could start, and start none. This is how a hook learns that it must wake its agent.
    #[schemars(extend("hidden" = true))]
    peek: bool,
    /// The runtime mode that the agent really has, as its hooks report it.
    #[schemars(extend("hidden" = true))]
    agent_runtime_mode: Option<RuntimeMode>,
    /// The same for its interaction mode.
    #[schemars(extend("hidden" = true))]
    agent_interaction_mode: Option<InteractionMode>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Inbox {
    Taken {
        run: Option<Box<Offer>>,
    },
    /// There is a next run only while none is active.
    Peeked {
        active_run_id: Option<RunId>,
        next_run_id: Option<RunId>,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Offer {
    run_id: RunId,
    text: String,
    #[serde(flatten)]
    cut: Cut,
    #[serde(flatten)]
    provenance: Provenance,
    #[serde(flatten)]
    extras: ExtrasView,
}

impl Tool for ThreadInbox {
    const NAME: &str = "thread_inbox";
    const TITLE: &str = "Take the next message";
    const EFFECT: Effect = Effect::Idempotent;

    type Output = Inbox;

    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<Inbox> {
        let (credential, deadline) = (caller.credential()?, Instant::now() + timeout(self.timeout_ms));
        if let Some(runtime) = self.agent_runtime_mode {
            let modes = Modes::new(runtime, self.agent_interaction_mode.unwrap_or_default());
            let thread = service.read(|tx| inbox::external_thread(tx, credential))?;
            if thread.modes.as_target() != thread.modes.own().join(modes) {
                let credential = credential.clone();
                service
                    .write(move |tx| inbox::update(tx, &credential, |tx, thread| joined::observe(tx, thread, modes)))
                    .await?;
            }
        }
        let (mut watch, mut blocked) = (service.store.watch(credential.thread()), None);
        loop {
            let (inbox, is_due) = service.read(|tx| self.look(tx, &inbox::external_thread(tx, credential)?))?;
            if matches!(inbox, Inbox::Taken { run: Some(_) }) || (is_due && self.peek) {
                return Ok(inbox);
            }
            if is_due {
                let credential = credential.clone();
                service.write(move |tx| inbox::update(tx, &credential, runs::start_next)).await?;
                continue;
            }
            if Instant::now() >= deadline {
                return Ok(inbox);
            }
            if blocked.is_none() {
                let waiter = if self.peek { Waiter::Peek } else { Waiter::Inbox };
                blocked = Some(service.presence.block(waiter(credential.thread().clone()))?);
            }
            service.sleep(watch.changed(), deadline, None).await?;
        }
    }
}

impl ThreadInbox {
    /// The inbox as it stands, and whether a run is due. The active run is offered again until it is finished, so an
    /// agent that died with it loses nothing.
    fn look(&self, tx: ReadTx, thread: &Thread) -> Result<(Inbox, bool)> {
        let next = runs::next_due(tx, thread)?.filter(|_| thread.active_run.is_none());
        let is_due = next.is_some();
        if self.peek {
            let (active_run_id, next_run_id) = (thread.active_run.clone(), next.map(|(run, _)| run.id));
            return Ok((Inbox::Peeked { active_run_id, next_run_id }, is_due));
        }
        let Some(run) = runs::active(tx, thread)? else { return Ok((Inbox::Taken { run: None }, is_due)) };
        let (provenance, mut budget) = (Provenance::of_run(tx, &run), Budget::new());
        let extras = give_to_project(tx.context, &thread.project, &run.message.extras)?;
        budget.spend(&(&provenance, &extras));
        let (text, cut) =
            budget.excerpt(&timeline::text(tx, &thread.id, run.message.text)?, self.text_offset, usize::MAX);
        Ok((Inbox::Taken { run: Some(Box::new(Offer { run_id: run.id, text, cut, provenance, extras })) }, false))
    }
}
