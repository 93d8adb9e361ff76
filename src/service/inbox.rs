//! How an external thread's agent collects its runs and ends them.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use tokio::time::Instant;

use super::{
    Code, ReadTx, Refusal, Result, Service, access,
    credentials::ThreadCredential,
    page::{self, MAX_MESSAGE_CHARS},
    presence::Waiter,
    runs, schedule, threads,
    timeline::{self, Budget, Cut, Provenance},
    wait,
};
use crate::model::{Item, ItemType, Run, RunId, RunStatus, Thread};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Offer {
    pub run_id: RunId,
    pub text: String,
    #[serde(flatten)]
    pub cut: Cut,
    #[serde(flatten)]
    pub provenance: Provenance,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finished {
    pub run_id: RunId,
    pub status: RunStatus,
}

/// An inbox as it stands. There is a next run only while none is active.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Peek {
    pub active_run_id: Option<RunId>,
    pub next_run_id: Option<RunId>,
}

pub(crate) fn external_thread(tx: ReadTx, credential: &ThreadCredential) -> Result<Thread> {
    let thread = access::active_thread(tx, credential)?;
    if thread.agent.is_some() {
        let message =
            "hallpass brings this thread its messages, and takes your final answer as the result. Just end your turn.";
        return Err(Refusal::new(Code::CapabilityDenied, message));
    }
    Ok(thread)
}

fn offer(tx: ReadTx, thread: &Thread, run: Run, offset: usize) -> Result<Offer> {
    let (provenance, mut budget) = (Provenance::of_run(tx, &run), Budget::new());
    budget.spend(&provenance);
    let (text, cut) = budget.excerpt(&timeline::text(tx, &thread.id, run.message.text)?, offset, usize::MAX);
    Ok(Offer { run_id: run.id, text, cut, provenance })
}

impl Service {
    /// Starts the next run, or offers the active one again: an agent that died with it loses nothing.
    pub async fn inbox(
        self: &Arc<Self>,
        credential: &ThreadCredential,
        timeout: Duration,
        offset: usize,
    ) -> Result<Option<Offer>> {
        let deadline = Instant::now() + timeout;
        let mut watch = self.store.watch(credential.thread());
        let mut blocked = None;
        loop {
            let (active, ready) = self.read(|tx| {
                let thread = external_thread(tx, credential)?;
                let active = runs::active(tx, &thread)?.map(|run| offer(tx, &thread, run, offset)).transpose()?;
                Ok((active, runs::next_ready(tx, &thread)?.is_some()))
            })?;
            if active.is_some() || (!ready && Instant::now() >= deadline) {
                return Ok(active);
            }
            if ready {
                let credential = credential.clone();
                self.write(move |tx| schedule::start(tx, external_thread(tx.read(), &credential)?)).await?;
            } else {
                if blocked.is_none() {
                    blocked = Some(self.presence.block(Waiter::Inbox(credential.thread().clone()))?);
                }
                self.sleep(&mut watch, deadline, None).await?;
            }
        }
    }

    /// Waits until the inbox would start a run, and starts none. This is how a hook learns that it must wake its agent.
    pub async fn peek(&self, credential: &ThreadCredential, timeout: Duration) -> Result<Peek> {
        let deadline = Instant::now() + timeout;
        let mut watch = self.store.watch(credential.thread());
        let _blocked = self.presence.block(Waiter::Peek(credential.thread().clone()))?;
        loop {
            let peek = self.read(|tx| {
                let thread = external_thread(tx, credential)?;
                let next = runs::next_ready(tx, &thread)?.filter(|_| thread.active_run.is_none());
                Ok(Peek { active_run_id: thread.active_run, next_run_id: next.map(|run| run.id) })
            })?;
            if peek.next_run_id.is_some() || Instant::now() >= deadline {
                return Ok(peek);
            }
            self.sleep(&mut watch, deadline, None).await?;
        }
    }

    /// Ends the active run as `completed` or `failed`. For a run that has ended, it says how.
    pub async fn finish(
        self: &Arc<Self>,
        credential: ThreadCredential,
        run_id: String,
        result: String,
        status: RunStatus,
    ) -> Result<Finished> {
        if !result.is_empty() {
            page::bounded("result", &result, MAX_MESSAGE_CHARS)?;
        }
        self.write(move |tx| {
            let mut thread = external_thread(tx.read(), &credential)?;
            let run = wait::named_run(tx.read(), &thread.id, &run_id)?;
            if run.status.has_ended() {
                return Ok(Finished { run_id: run.id, status: run.status });
            }
            if run.status == RunStatus::Queued {
                return Err(Refusal::invalid(
                    "runId names a run that has not started. Finish the one that thread_inbox gave you.",
                ));
            }
            let ended = runs::end_active(tx, &mut thread, status, Some(&result))?;
            if let Some(text) = ended.and_then(|run| run.result).filter(|_| !result.is_empty()) {
                let item = timeline::item(tx, &thread, &run, ItemType::AssistantMessage, text);
                timeline::put(tx, &mut thread, &Item { status, ..item })?;
            }
            threads::save(tx, &mut thread)?;
            Ok(Finished { run_id: run.id, status })
        })
        .await
    }
}
