//! Waiting for a run. A wait is woken by commits and by its grant's expiry, and is then authorized again.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Code, ReadTx, Refusal, Result, Service,
    access::{self, Actor, Caller, Permit},
    calls::{self, Route},
    presence::Waiter,
    schedule,
    timeline::{self, Budget, Cut},
};
use crate::{
    grant::{Action, Target},
    model::{EnvironmentId, GrantId, HeldReason, Run, RunId, RunStatus, Thread, ThreadId, Timestamp},
    store::{
        Watch,
        tables::{self, PAUSE, RUNS, SENT},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waited {
    pub thread_id: ThreadId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_id: Option<EnvironmentId>,
    pub run_id: Option<RunId>,
    /// The run's, or `idle` if the thread has never had one.
    pub status: String,
    pub timed_out: bool,
    pub held_reason: Option<HeldReason>,
    pub result: Option<String>,
    #[serde(flatten)]
    pub cut: Cut,
    pub last_seen_at: Option<Timestamp>,
    /// Why the run has not ended, and what to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
}

pub(crate) fn named_run(tx: ReadTx, thread: &ThreadId, id: &str) -> Result<Run> {
    let run = id.parse().ok().map(|id| tables::run(tx.db, thread, &id)).transpose()?.flatten();
    run.ok_or_else(|| {
        Refusal::new(
            Code::RunNotFound,
            "That thread has no run with that id. Use the runId that you were given for it.",
        )
    })
}

/// The caller's newest run in the thread, else the thread's newest.
fn newest_run(tx: ReadTx, actor: &Actor, thread: &Thread) -> Result<Option<Run>> {
    let own = tx.db.get(&SENT, &(thread.id.clone(), actor.address().clone()))?.map(|sent| sent.newest);
    Ok(tx.db.get(&RUNS, &(thread.id.clone(), own.unwrap_or(thread.run_count)))?)
}

fn note(tx: ReadTx, thread: &Thread, run: &Run) -> Result<Option<String>> {
    let why = match (run.status, run.held) {
        (RunStatus::Waiting, _) => {
            return Ok(Some("The run waits for the user to answer an approval. Wait again.".into()));
        }
        (RunStatus::Queued, Some(HeldReason::ModeCeiling)) => {
            "the thread's mode is above its ceiling, so the user must release it"
        }
        (RunStatus::Queued, Some(HeldReason::LoopLimit)) => {
            "the thread has reached its loop limit, so the user must continue it"
        }
        (RunStatus::Queued, None) if run.message.grant.is_some() && tx.db.has(&PAUSE, &())? => "the user has paused",
        (RunStatus::Queued, None) if thread.active_run.is_some() => {
            "the thread is busy with another run, which may be waiting for you"
        }
        (RunStatus::Queued, None) if thread.agent.is_some() => "as many agents as may work at once are working",
        (RunStatus::Queued, None) => "the thread's agent has not collected it (lastSeenAt is its last call)",
        _ => return Ok(None),
    };
    Ok(Some(format!(
        "The run has not started: {why}. Do not send it again. Sending with replyWhenDone and ending your turn avoids \
         waiting: the result then comes to you as a message."
    )))
}

fn report(tx: ReadTx, actor: &Actor, permit: &Permit<Thread>, run: Option<&Run>, offset: usize) -> Result<Waited> {
    let thread = permit.target();
    let may_read = || actor.question(Action::Read, Target::Thread(access::party(tx, thread)), None).decide(tx).is_ok();
    let result = run.and_then(|run| run.result.filter(|_| run.message.author() == Some(actor.address()) || may_read()));
    let result = result.map(|text| timeline::text(tx, &thread.id, text)).transpose()?;
    let (result, cut) = result.map(|text| Budget::new().excerpt(&text, offset, usize::MAX)).unzip();
    Ok(Waited {
        thread_id: thread.id.clone(),
        environment_id: None,
        run_id: run.map(|run| run.id.clone()),
        status: run.map_or("idle", |run| run.status.as_str()).into(),
        timed_out: false,
        held_reason: run.and_then(|run| run.held),
        result,
        cut: cut.unwrap_or_default(),
        last_seen_at: tx.service.presence.last_seen(&thread.id),
        note: run.map(|run| note(tx, thread, run)).transpose()?.flatten(),
        grant_id: permit.callers_grant_id(),
    })
}

impl Service {
    pub(super) async fn wait(self: &Arc<Self>, caller: &Caller, route: &Route, call: &calls::Wait) -> Result<Waited> {
        let deadline = Instant::now() + calls::timeout(call.timeout_ms);
        let address = route.to(self, &call.thread_id);
        let mut run_id = call.run_id.clone();
        let mut blocked = None;
        loop {
            let (waited, done, expiry, waiter) = self.read(|tx| {
                let actor = Actor::of(tx, caller)?;
                let permit = actor.permit_here(tx, Action::Wait, &address, route.grant.as_deref())?;
                let run = match &run_id {
                    Some(id) => Some(named_run(tx, &address.thread, id)?),
                    None => newest_run(tx, &actor, permit.target())?,
                };
                let done = run.as_ref().is_none_or(|run| run.status.has_ended() || self.is_news(&actor, run));
                let waited = report(tx, &actor, &permit, run.as_ref(), call.text_offset)?;
                Ok((waited, done, permit.expires_at(), actor))
            })?;
            if done || Instant::now() >= deadline {
                return Ok(Waited { timed_out: !done, ..waited });
            }
            run_id = waited.run_id.map(|id| id.to_string());
            match &mut blocked {
                // Look once more after starting to watch, so that no commit falls between the two.
                None => blocked = Some((self.store.watch(&address.thread), self.block_on_thread(&waiter)?)),
                Some((watch, _)) => self.sleep(watch, deadline, expiry).await?,
            }
        }
    }

    /// Counts the caller as blocked. A managed agent gives up its working slot meanwhile.
    pub fn block_on_thread(self: &Arc<Self>, actor: &Actor) -> Result<super::presence::Blocked<'_>> {
        let waiter = actor.thread().map_or_else(
            || Waiter::Environment(actor.address().environment.clone()),
            |it| Waiter::Thread(it.id.clone()),
        );
        let blocked = self.presence.block(waiter)?;
        if actor.thread().is_some_and(|thread| thread.agent.is_some()) {
            drop(self.write(|tx| {
                schedule::look_again(tx);
                Ok(())
            }));
        }
        Ok(blocked)
    }

    /// Whether the run waits for an approval of which this caller has not been told.
    fn is_news(&self, actor: &Actor, run: &Run) -> bool {
        if run.status != RunStatus::Waiting {
            return false;
        }
        let key = (actor.address().clone(), run.id.clone());
        let news = self.presence.told.get(&key) != Some(run.pauses);
        self.presence.told.insert(key, run.pauses);
        news
    }

    /// Until something changes, or the deadline or `expiry` comes.
    pub async fn sleep(&self, watch: &mut Watch, deadline: Instant, expiry: Option<Timestamp>) -> Result<()> {
        let left = expiry.map(|end| Duration::try_from(end.duration_since(self.now())).unwrap_or_default());
        let until = left.and_then(|left| Instant::now().checked_add(left)).map_or(deadline, |end| end.min(deadline));
        tokio::select! {
            () = self.stopping.cancelled() => Err(Refusal::stopping()),
            () = watch.changed() => Ok(()),
            () = tokio::time::sleep_until(until) => Ok(()),
        }
    }
}
