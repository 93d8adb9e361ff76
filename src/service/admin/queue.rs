//! What the user does to a thread's work: writing to it, stopping it, and managing its queue.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx, access,
        admin::{
            lifecycle,
            pause::{self, PauseState},
        },
        audit::{By, Event, Fact},
        context::{
            input::{self, MAX_MESSAGE_CHARS},
            page::{Page, Paging},
            threads::{self, OpenThread},
        },
        grants::{self, GrantState},
        mailbox::{
            self, Content,
            files::ExtrasView,
            holds,
            retry::Retry,
            runs,
            timeline::{self, Provenance},
        },
        store::Change,
    },
    model::{Ending, HeldReason, Run, RunId, RunStatus, ThreadId, Timestamp},
    service::hosts::{failures, managed},
};

const MAX_ATTACHMENTS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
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
    #[serde(flatten)]
    pub extras: ExtrasView,
    pub grant_state: Option<GrantState>,
    /// The first of `heldReasons`. A release lifts this one.
    pub held_reason: Option<HeldReason>,
    pub held_reasons: Vec<HeldReason>,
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
    /// How many runs are no longer held.
    pub released: usize,
    /// What still holds the run, and the first of those.
    pub held_reasons: Vec<HeldReason>,
    pub held_reason: Option<HeldReason>,
}

impl QueueEffect {
    fn on(run: Option<Run>) -> Self {
        let Some(run) = run else { return Self::default() };
        let (status, held_reason, held_reasons) = (Some(run.status()), run.held(), run.holds().iter().collect());
        Self { run_id: Some(run.id), status, held_reason, held_reasons, ..Self::default() }
    }
}

pub(crate) fn describe(tx: ReadTx, thread: &ThreadId, run: Run) -> Result<QueueItem> {
    Ok(QueueItem {
        text: timeline::text(tx, thread, run.message.text)?,
        provenance: Provenance::of_run(tx, &run),
        extras: (&run.message.extras).into(),
        grant_state: grants::state_of(tx, run.message.grant())?,
        held_reason: run.held(),
        held_reasons: run.holds().iter().collect(),
        run_id: run.id,
        message_id: run.message.id,
        requested_at: run.requested_at,
    })
}

fn queued_run(tx: ReadTx, thread: &ThreadId, id: &str) -> Result<Run> {
    match runs::named(tx, thread, id)? {
        run if run.status() == RunStatus::Queued => Ok(run),
        run => Err(Refusal::conflict(format!(
            "the run is {} and no longer in the queue; look at the queue again",
            run.status()
        ))),
    }
}

impl Service {
    /// The threads that this one may read because the user attached them.
    pub fn attachments(&self, id: &ThreadId) -> Result<Vec<ThreadId>> {
        self.read(|tx| attachments(tx, &threads::find(tx, id)?.id))
    }

    /// In the order in which the runs would start, held ones in their places.
    pub fn queue(&self, id: &ThreadId, paging: &Paging) -> Result<Page<QueueItem>> {
        let after = paging.after::<u64>()?.unwrap_or(0);
        self.read(|tx| {
            threads::find(tx, id)?;
            let mut all = runs::all_queued(tx, id)?;
            all.sort_by_key(|run| run.place);
            let rest = all.into_iter().filter(|run| run.place > after).map(Ok::<_, Refusal>);
            paging.collect(rest, |run| run.place, |run| describe(tx, id, run))
        })
    }
}

impl User {
    /// Changes one thread in the writer.
    async fn with_thread<T: Send + 'static>(
        &self,
        id: ThreadId,
        work: impl FnOnce(&mut WriteTx, &User, &mut OpenThread) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.change(move |tx, user| tx.with_thread(user.server(), &id, |tx, thread| work(tx, user, thread))).await
    }

    pub async fn say(&self, id: ThreadId, said: UserMessage) -> Result<Said> {
        self.say_once(id, said, None).await
    }

    pub async fn say_once(&self, id: ThreadId, said: UserMessage, retry: Option<Retry>) -> Result<Said> {
        input::bounded("text", &said.text, MAX_MESSAGE_CHARS)?;
        let attached = Vec::from_iter(said.attached_thread_ids.into_iter().flatten().collect::<BTreeSet<_>>());
        if attached.len() > MAX_ATTACHMENTS {
            return Err(Refusal::invalid(format!("attachedThreadIds takes at most {MAX_ATTACHMENTS} threads")));
        }
        let say = move |tx: &mut WriteTx, user: &User| {
            if threads::find(tx.read(), &id)?.archived {
                return Err(Refusal::new(Code::ThreadNotSendable, "the thread is archived; unarchive it first"));
            }
            attached.iter().try_for_each(|other| threads::find(tx.read(), other).map(drop))?;
            tx.with_thread(user.server(), &id, failures::retry)?;
            let receipt =
                mailbox::admit(tx, access::permit_user(tx, user, &id, attached.clone()), Content::new(&said.text))?;
            if !attached.is_empty() {
                let event = Event::new(&By::User, Fact::Attached { attached_thread_ids: &attached })
                    .thread(tx.context.address(&id));
                event.correlation(&receipt.correlation_id).record(tx)?;
            }
            tx.with_thread(user.server(), &id, |tx, thread| {
                holds::continue_queue(tx, user, thread, &[HeldReason::LoopLimit])
            })?;
            Ok(Said { message_id: receipt.message_id, run_id: receipt.run_id.ok_or_else(Refusal::no_such_run)? })
        };
        self.change(move |tx, user| Retry::once(retry.as_ref(), tx, |tx| say(tx, user))).await
    }

    pub async fn detach(&self, id: ThreadId, other: ThreadId) -> Result<()> {
        self.with_thread(id, move |tx, user, thread| lifecycle::detach(tx, thread, user, other)).await
    }

    pub async fn cancel_queued(&self, id: ThreadId, run: String) -> Result<QueueEffect> {
        self.with_thread(id, move |tx, _, thread| {
            let run = queued_run(tx.read(), &thread.id, &run)?;
            Ok(QueueEffect { cancelled: 1, ..QueueEffect::on(Some(runs::cancel_queued(tx, thread, &run.id)?)) })
        })
        .await
    }

    pub async fn release(&self, id: ThreadId, run: String) -> Result<QueueEffect> {
        self.with_thread(id, move |tx, user, thread| {
            let mut run = queued_run(tx.read(), &thread.id, &run)?;
            let released = match run.held() {
                Some(HeldReason::AgentBlocked) => failures::retry(tx, thread)?,
                _ => holds::release(tx, user, thread, &mut run)?.into(),
            };
            Ok(QueueEffect { released, ..QueueEffect::on(Some(runs::named(tx.read(), &thread.id, run.id.as_str())?)) })
        })
        .await
    }

    pub async fn clear_queue(&self, id: ThreadId) -> Result<QueueEffect> {
        self.with_thread(id, |tx, user, thread| {
            holds::reset_counts(tx, user, thread)?;
            Ok(QueueEffect { cancelled: runs::cancel_all(tx, thread)?, ..QueueEffect::default() })
        })
        .await
    }

    pub async fn continue_thread(&self, id: ThreadId) -> Result<QueueEffect> {
        self.with_thread(id, |tx, user, thread| {
            Ok(QueueEffect {
                released: failures::retry(tx, thread)?
                    + holds::continue_queue(tx, user, thread, &[HeldReason::LoopLimit, HeldReason::Restored])?,
                ..QueueEffect::default()
            })
        })
        .await
    }

    pub async fn start_new_conversation(&self, id: ThreadId) -> Result<QueueEffect> {
        let released = self.with_thread(id, |tx, _, thread| managed::start_new_conversation(tx, thread)).await?;
        Ok(QueueEffect { released, ..QueueEffect::default() })
    }

    /// Stops the active run. With `cancel_queued`, nothing that was queued starts in its place.
    pub async fn stop_thread(&self, id: ThreadId, cancel_queued: bool) -> Result<QueueEffect> {
        let stopped = self.with_thread(id.clone(), move |tx, _, thread| {
            let run = runs::end_active(tx, thread, Ending::Interrupted, Some(super::interrupts::STOPPED_BY_USER))?;
            if run.is_none() {
                tx.db.announce(Change::IdleInterrupted(thread.id.clone()));
            }
            Ok(QueueEffect {
                cancelled: if cancel_queued { runs::cancel_all(tx, thread)? } else { 0 },
                ..QueueEffect::on(run)
            })
        });
        self.stop_if_unstored(&id, stopped.await)
    }

    /// Pauses, and ends every active run.
    pub async fn stop_everything(&self, reason: Option<String>) -> Result<PauseState> {
        let stopped = self.change(move |tx, user| {
            pause::stop_all(tx, user, reason)?;
            for id in busy_threads(tx.read())? {
                tx.with_thread(user.server(), &id, |tx, thread| {
                    runs::end_active(tx, thread, Ending::Interrupted, Some(super::interrupts::STOPPED_BY_USER))
                })?;
            }
            pause::state(tx.read())
        });
        let stopped = stopped.await.map_err(|fault| fault.not_done("Calls are NOT paused"));
        if stopped.is_err() {
            self.read(busy_threads)?.iter().for_each(|id| drop(self.stop_if_unstored(id, stopped.clone())));
        }
        stopped
    }
}

fn busy_threads(tx: ReadTx) -> Result<Vec<ThreadId>> {
    let busy = tx.db.threads().filter(|thread| thread.as_ref().map_or(true, |it| it.active_run.is_some()));
    busy.map(|thread| Ok(thread?.id)).collect()
}

pub(crate) fn attachments(tx: ReadTx, id: &ThreadId) -> Result<Vec<ThreadId>> {
    let mut attached = tx.db.attachments(id).into_vec()?;
    attached.dedup();
    attached
        .into_iter()
        .filter_map(|id| tx.db.has_thread(&id).map(|exists| exists.then_some(id)).transpose())
        .map(|id| Ok(id?))
        .collect()
}
