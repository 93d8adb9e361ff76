//! What the user does to a thread's work: speaking, stopping, and minding the queue.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    audit::Event,
    grant_view::{self, GrantState},
    page::{self, MAX_MESSAGE_CHARS, Page, Paging},
    runs::{self, Queuing},
    threads,
    timeline::{self, Provenance},
    wait,
};
use crate::{
    model::{HeldReason, Message, MessageKind, Run, RunId, RunStatus, Thread, ThreadId, Timestamp},
    store::{
        Change,
        tables::{ATTACHMENTS, GRANTS, THREADS},
    },
};

const MAX_ATTACHMENTS: usize = 100;

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct UserMessage {
    pub text: String,
    /// Threads that this one may read from now on.
    pub attached_thread_ids: Option<Vec<ThreadId>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Said {
    pub message_id: String,
    pub run_id: RunId,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueItem {
    pub run_id: RunId,
    pub message_id: String,
    pub text: String,
    #[serde(flatten)]
    pub provenance: Provenance,
    pub grant_state: Option<GrantState>,
    pub held_reason: Option<HeldReason>,
    pub requested_at: Timestamp,
}

/// What an action on a thread's work did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueEffect {
    /// The run that was interrupted, cancelled or released, and its status now.
    pub run_id: Option<RunId>,
    pub status: Option<RunStatus>,
    pub cancelled: usize,
    pub released: usize,
}

impl QueueEffect {
    fn on(run: Option<Run>) -> Self {
        let (run_id, status) = run.map(|run| (run.id, run.status)).unzip();
        Self { run_id, status, ..Self::default() }
    }
}

pub(super) fn grant_state(tx: ReadTx, run: &Run) -> Result<Option<GrantState>> {
    run.message.grant.as_ref().map(|id| grant_view::state(tx, &tx.db.need(&GRANTS, id)?)).transpose()
}

pub(crate) fn describe(tx: ReadTx, thread: &ThreadId, run: Run) -> Result<QueueItem> {
    Ok(QueueItem {
        text: timeline::text(tx, thread, run.message.text)?,
        provenance: Provenance::of_run(tx, &run),
        grant_state: grant_state(tx, &run)?,
        run_id: run.id,
        message_id: run.message.id,
        held_reason: run.held,
        requested_at: run.requested_at,
    })
}

/// Resets the loop counts, and queues again what the limit held and whose grant still lives, counting it anew.
fn go_on(tx: &mut WriteTx, thread: &mut Thread) -> Result<usize> {
    (thread.foreign_count, thread.local_count) = (0, 0);
    let mut released = 0;
    for mut run in runs::queued(tx.read(), &thread.id, true).collect::<Result<Vec<_>>>()? {
        let lives = grant_state(tx.read(), &run)?.is_none_or(|state| state == GrantState::Active);
        if run.held == Some(HeldReason::LoopLimit) && lives && !runs::count(tx, thread, &run.message) {
            let place = runs::last_place(thread);
            runs::requeue(tx, thread, &mut run, None, place)?;
            record_release(tx, thread, &run, HeldReason::LoopLimit)?;
            released += 1;
        }
    }
    Ok(released)
}

fn record_release(tx: &mut WriteTx, thread: &Thread, run: &Run, reason: HeldReason) -> Result<()> {
    Event::by_user("message.released")
        .thread(tx.service.address(&thread.id))
        .grant(run.message.grant.clone())
        .correlation(&run.message.correlation_id)
        .detail(json!({ "runId": run.id, "heldReason": reason }))
        .record(tx)
}

fn queued_run(tx: ReadTx, thread: &ThreadId, id: &str) -> Result<Run> {
    match wait::named_run(tx, thread, id)? {
        run if run.status == RunStatus::Queued => Ok(run),
        run => Err(Refusal::conflict(format!(
            "the run is {} and no longer in the queue; look at the queue again",
            run.status
        ))),
    }
}

impl Service {
    /// Changes one thread in the writer.
    async fn with_thread<T: Send + 'static>(
        self: &Arc<Self>,
        id: ThreadId,
        work: impl FnOnce(&mut WriteTx, &mut Thread) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write(move |tx| {
            let mut thread = threads::find(tx.read(), &id)?;
            let answer = work(tx, &mut thread)?;
            threads::save(tx, &mut thread).map(|()| answer)
        })
        .await
    }

    pub async fn say(self: &Arc<Self>, id: ThreadId, said: UserMessage) -> Result<Said> {
        page::bounded("text", &said.text, MAX_MESSAGE_CHARS)?;
        let attached = Vec::from_iter(said.attached_thread_ids.into_iter().flatten().collect::<BTreeSet<_>>());
        if attached.len() > MAX_ATTACHMENTS {
            return Err(Refusal::invalid(format!("attachedThreadIds takes at most {MAX_ATTACHMENTS} threads")));
        }
        self.with_thread(id, move |tx, thread| {
            if thread.archived {
                return Err(Refusal::new(Code::ThreadNotSendable, "the thread is archived; unarchive it first"));
            }
            for other in &attached {
                threads::find(tx.read(), other)?;
            }
            let message = runs::message(tx, thread, MessageKind::User, None, &said.text, None)?;
            if !attached.is_empty() {
                let event = Event::by_user("thread.attached").thread(tx.service.address(&thread.id));
                event
                    .correlation(&message.correlation_id)
                    .detail(json!({ "attachedThreadIds": attached }))
                    .record(tx)?;
            }
            let run = runs::enqueue(tx, thread, Message { attached, ..message }, Queuing::default())?;
            go_on(tx, thread)?;
            Ok(Said { message_id: run.message.id, run_id: run.id })
        })
        .await
    }

    /// The threads that this one may read because the user attached them.
    pub fn attachments(&self, id: &ThreadId) -> Result<Vec<ThreadId>> {
        self.read(|tx| attachments(tx, &threads::find(tx, id)?.id))
    }

    pub async fn detach(self: &Arc<Self>, id: ThreadId, other: ThreadId) -> Result<()> {
        self.with_thread(id, move |tx, thread| {
            if tx.db.purge(&ATTACHMENTS, &(thread.id.clone(), other.clone()), usize::MAX)? == 0 {
                return Err(Refusal::new(Code::NotFound, format!("{other} is not attached to {}", thread.id)));
            }
            tx.db.announce(Change::Authority);
            let event = Event::by_user("thread.detached").thread(tx.service.address(&thread.id));
            event.detail(json!({ "attachedThreadIds": [other] })).record(tx)
        })
        .await
    }

    /// In the order in which the runs would start, held ones in their places.
    pub fn queue(&self, id: &ThreadId, paging: &Paging) -> Result<Page<QueueItem>> {
        let after = paging.after::<u64>()?.unwrap_or(0);
        self.read(|tx| {
            threads::find(tx, id)?;
            let mut all = runs::queued(tx, id, false).chain(runs::queued(tx, id, true)).collect::<Result<Vec<_>>>()?;
            all.sort_by_key(|run| run.place);
            let rest = all.into_iter().filter(|run| run.place > after).map(Ok::<_, Refusal>);
            paging.collect(rest, |run| run.place, |run| describe(tx, id, run))
        })
    }

    pub async fn cancel_queued(self: &Arc<Self>, id: ThreadId, run: String) -> Result<QueueEffect> {
        self.with_thread(id, move |tx, thread| {
            let run = queued_run(tx.read(), &thread.id, &run)?;
            Ok(QueueEffect { cancelled: 1, ..QueueEffect::on(Some(runs::cancel(tx, thread, run)?)) })
        })
        .await
    }

    /// Lets a held run start in its turn. The user allows the modes that the thread has now, and no broader ones.
    pub async fn release(self: &Arc<Self>, id: ThreadId, run: String) -> Result<QueueEffect> {
        self.with_thread(id, move |tx, thread| {
            let mut run = queued_run(tx.read(), &thread.id, &run)?;
            let Some(reason) = run.held else { return Ok(QueueEffect::on(Some(run))) };
            if reason == HeldReason::ModeCeiling {
                run.ceiling = Some(thread.modes);
            }
            let place = run.place;
            runs::requeue(tx, thread, &mut run, None, place)?;
            record_release(tx, thread, &run, reason)?;
            Ok(QueueEffect { released: 1, ..QueueEffect::on(Some(run)) })
        })
        .await
    }

    pub async fn clear_queue(self: &Arc<Self>, id: ThreadId) -> Result<QueueEffect> {
        self.with_thread(id, |tx, thread| {
            (thread.foreign_count, thread.local_count) = (0, 0);
            Ok(QueueEffect { cancelled: runs::cancel_all(tx, thread)?, ..QueueEffect::default() })
        })
        .await
    }

    pub async fn continue_thread(self: &Arc<Self>, id: ThreadId) -> Result<QueueEffect> {
        self.with_thread(id, |tx, thread| Ok(QueueEffect { released: go_on(tx, thread)?, ..QueueEffect::default() }))
            .await
    }

    /// Stops the active run. With `cancel_queued`, nothing that was queued starts in its place.
    pub async fn stop_thread(self: &Arc<Self>, id: ThreadId, cancel_queued: bool) -> Result<QueueEffect> {
        self.with_thread(id, move |tx, thread| {
            let run = runs::end_active(tx, thread, RunStatus::Interrupted, Some("the user stopped it"))?;
            Ok(QueueEffect {
                cancelled: if cancel_queued { runs::cancel_all(tx, thread)? } else { 0 },
                ..QueueEffect::on(run)
            })
        })
        .await
    }
}

pub(crate) fn attachments(tx: ReadTx, id: &ThreadId) -> Result<Vec<ThreadId>> {
    let mut attached = tx.db.scan(&ATTACHMENTS, id).into_vec()?;
    attached.dedup();
    attached
        .into_iter()
        .filter_map(|id| tx.db.has(&THREADS, &id).map(|exists| exists.then_some(id)).transpose())
        .map(|id| Ok(id?))
        .collect()
}
