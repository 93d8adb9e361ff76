//! `t3_thread_wait`. A wait is woken by commits and by its grant's expiry, and is then authorized again.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    budget::Budget,
    extras::{self, Whole},
    remote::{Failed, RemoteAnswer, RemoteTool, Transport},
    tool::{Effect, Route, Tool, timeout},
};
use crate::{
    grant::Action,
    kernel::{
        ReadTx, Refusal, Result, Service,
        access::{Actor, Caller, Permit, WaitForRun},
        admin::pause,
        context::Context,
        identity::credentials::ThreadCredential,
        links::remote_calls::RemoteCall,
        mailbox::{
            files::ExtrasView,
            questions::{self, OpenQuestion},
            results::{self, Shown},
            runs,
            timeline::Cut,
        },
    },
    model::{
        Address, EnvironmentId, GrantId, HeldReason, Host, Run, RunId, RunStatus, Thread, ThreadId, Timestamp, Usage,
    },
    service::{files::give, hosts::agent_status::AgentStatus},
};

/// Block until a run ends, and get its final answer as result. timedOut is no error: call again. It also returns when
/// the run starts waiting for the user's approval, or asks you a question.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadWait {
    /// The thread's id from t3_thread_list, not its title.
    pub thread_id: ThreadId,
    /// From t3_thread_send. By default, your newest run there.
    pub run_id: Option<String>,
    /// How long to block: 25000 by default, at most 45000. 0 returns at once.
    pub timeout_ms: Option<u64>,
    /// The nextTextOffset of a text that was cut, to get the rest.
    #[serde(default)]
    pub text_offset: usize,
    /// A link's source sends one long wait as several short ones, and sets this on all but the first.
    #[serde(default)]
    #[schemars(extend("hidden" = true))]
    pub continued: bool,
}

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
    #[serde(flatten)]
    pub extras: ExtrasView,
    /// The agent's word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// A question that the run has put to the caller, and that is not answered yet.
    #[serde(default)]
    pub question: Option<OpenQuestion>,
    pub last_seen_at: Option<Timestamp>,
    #[serde(flatten)]
    pub agent_status: AgentStatus,
    /// Why the run has not ended, and what to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
}

impl Tool for ThreadWait {
    const NAME: &str = "t3_thread_wait";
    const TITLE: &str = "Wait for a run";
    const EFFECT: Effect = Effect::ReadOnly;
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

    type Output = Waited;

    async fn call(mut self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Waited> {
        let (deadline, address) = (Instant::now() + timeout(self.timeout_ms), route.to(service, &self.thread_id));
        let (mut counted, mut blocked) = (self.continues_counted_wait(service, &caller), None);
        loop {
            let (done, waited, expiry) = service.read(|tx| {
                let actor = Actor::reading(tx, &caller, route.grant.as_deref())?.counted(!counted);
                let permit = actor.permit_wait(tx, &address)?;
                let run = match &self.run_id {
                    Some(id) => Some(runs::named(tx, &address.thread, id)?),
                    None => newest_run(tx, &actor, &permit.thread)?,
                };
                let mut waited = report(tx, &actor, &permit, run.as_ref(), self.text_offset)?;
                if let Some(own) = actor.thread() {
                    waited.add_question(tx, &own.id, &address, self.text_offset)?;
                }
                let is_new_pause = |run: &Run| {
                    run.status() == RunStatus::Waiting
                        && service.presence.is_new_pause(actor.address(), &run.id, Self::NAME, run.pauses)
                };
                let done = run.as_ref().is_none_or(|run| run.status().has_ended() || is_new_pause(run));
                Ok((done || waited.question.is_some(), waited, permit.expires_at()))
            })?;
            if done {
                if let Caller::Thread(credential) = &caller {
                    self.mark_if_whole(service, credential, &waited).await;
                }
                return Ok(waited);
            }
            (counted, self.run_id) = (true, waited.run_id.as_ref().map(ToString::to_string));
            if Instant::now() >= deadline {
                self.continuation_key(&caller)
                    .into_iter()
                    .for_each(|key| service.presence.timed_out_waits.insert(key, ()));
                return Ok(Waited { timed_out: true, ..waited });
            }
            match &mut blocked {
                // Look once more after starting to watch, so that no commit falls between the two.
                None => blocked = Some((service.store.watch(&address.thread), service.block_on_thread(&caller)?)),
                Some((watch, _)) => service.sleep(watch.changed(), deadline, expiry).await?,
            }
        }
    }

    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::Wait, Some(self.thread_id.clone())))
    }

    async fn call_remote(&self, links: &impl Transport, remote: &RemoteCall) -> Result<Waited, Failed> {
        let mut waited = wait_remotely(links, remote, self.clone()).await?;
        extras::fetch(links, remote, &mut waited.extras).await?;
        self.mark_if_whole(links.service(), &remote.credential, &waited).await;
        remote.count_allowed(links.service(), waited.grant_id.clone());
        Ok(waited)
    }
}

impl Waited {
    /// Adds the question, if the run in `target` has one open for `caller`, in the room that is left.
    pub fn add_question(&mut self, tx: ReadTx, caller: &ThreadId, target: &Address, offset: usize) -> Result<()> {
        self.question = None;
        let asked = self.run_id.as_ref().map(|run| questions::asked_in(tx, caller, target, run)).transpose()?.flatten();
        let (Some(mut question), mut budget) = (asked, Budget::new()) else { return Ok(()) };
        if budget.spend(&self) {
            (question.text, question.cut) =
                budget.excerpt(&question.text, if self.result.is_none() { offset } else { 0 }, usize::MAX);
            self.note =
                Some("The run has a question. Answer with t3_thread_send, giving its runId as answersRunId.".into());
            (self.question, self.timed_out) = (Some(question), false);
        }
        Ok(())
    }
}

impl ThreadWait {
    async fn mark_if_whole(&self, service: &Arc<Service>, caller: &ThreadCredential, waited: &Waited) {
        let has_ended = waited.status.parse().is_ok_and(RunStatus::has_ended) && waited.held_reason.is_none();
        let run = waited.run_id.as_ref().filter(|_| has_ended && self.text_offset == 0 && !waited.cut.text_truncated);
        let whole = run.map(|run| Whole { run, result: waited.result.as_deref() });
        extras::mark_given(service, caller, Vec::from_iter(whole)).await;
    }

    fn continuation_key(&self, caller: &Caller) -> Option<(Address, RunId)> {
        let Caller::Remote { environment, thread, .. } = caller else { return None };
        Some((Address::new(environment.clone(), thread.thread_id.clone()), self.run_id.as_ref()?.parse().ok()?))
    }

    /// A source is believed only about a wait that this side has counted, so it can hide none from the audit log.
    fn continues_counted_wait(&self, context: &Context, caller: &Caller) -> bool {
        self.continued
            && self.continuation_key(caller).is_some_and(|key| context.presence.timed_out_waits.contains_key(&key))
    }
}

/// The caller's newest run in the thread, else the thread's newest.
fn newest_run(tx: ReadTx, actor: &Actor, thread: &Thread) -> Result<Option<Run>> {
    let own = tx.db.sent(&(thread.id.clone(), actor.address().clone()))?.map(|sent| sent.newest);
    Ok(tx.db.run_at(&(thread.id.clone(), own.unwrap_or(thread.run_count)))?)
}

fn note(tx: ReadTx, thread: &Thread, run: &Run) -> Result<Option<String>> {
    let is_paused = || pause::state(tx).map(|it| it.interrupted || (it.paused && run.message.grant().is_some()));
    let why = match (run.status(), run.held()) {
        (RunStatus::Waiting, _) => {
            return Ok(Some("The run waits for the user to answer an approval. Wait again.".into()));
        }
        (_, Some(HeldReason::ModeCeiling)) => "the thread's mode is above its ceiling, so the user must release it",
        (_, Some(HeldReason::LoopLimit)) => "the thread has reached its loop limit, so the user must continue it",
        (_, Some(HeldReason::AgentBlocked)) => {
            "the thread's agent is blocked (agentCause says why), and hallpass will retry"
        }
        (_, Some(HeldReason::Steered | HeldReason::Restored)) => "it is held until the user releases it",
        (_, Some(HeldReason::Unconfined)) => "the thread's agent is not confined, so the user must release it",
        (RunStatus::Queued, None) if is_paused()? => "the user has paused",
        (RunStatus::Queued, None) if thread.active_run.is_some() => {
            "the thread is busy with another run, which may be waiting for you"
        }
        (RunStatus::Queued, None) => match thread.host {
            Host::Managed(_) => "as many agents as may work at once are working",
            Host::T3(_) => "T3 Code has not taken it yet, and may not be running",
            Host::External => "the thread's agent has not collected it (lastSeenAt is its last call)",
        },
        _ => return Ok(None),
    };
    Ok(Some(format!(
        "The run has not started: {why}. Do not send it again. Sending with replyWhenDone and ending your turn avoids \
         waiting: the result then comes to you as a message."
    )))
}

fn report(tx: ReadTx, actor: &Actor, permit: &Permit<WaitForRun>, run: Option<&Run>, offset: usize) -> Result<Waited> {
    let thread = &permit.thread;
    let mut waited = Waited {
        thread_id: thread.id.clone(),
        environment_id: None,
        run_id: run.map(|run| run.id.clone()),
        status: run.map_or("idle", |run| run.status().as_str()).into(),
        timed_out: false,
        held_reason: run.and_then(|run| run.held()),
        result: None,
        cut: Cut::default(),
        extras: ExtrasView::default(),
        usage: run.and_then(|run| run.usage.clone()),
        question: None,
        last_seen_at: tx.context.presence.last_seen(&thread.id),
        agent_status: AgentStatus::of(thread),
        note: run.map(|run| note(tx, thread, run)).transpose()?.flatten(),
        grant_id: permit.callers_grant_id(),
    };
    let Some(run) = run else { return Ok(waited) };
    let shown = results::for_caller(tx, actor, thread, run)?;
    waited.extras = give(tx.context, actor, &shown.extras(run))?;
    match shown {
        Shown::Text(whole) => {
            let (text, cut) = Budget::beside(&waited.extras).excerpt(&whole, offset, usize::MAX);
            (waited.result, waited.cut) = (Some(text), cut);
        }
        Shown::Held => {
            waited.held_reason = Some(HeldReason::Steered);
            waited.note =
                Some("Another thread steered this run, so its result is held until the user releases it.".into());
        }
        Shown::Nothing => {}
    }
    Ok(waited)
}

impl RemoteTool for ThreadWait {
    const WIRE_NAME: &str = "wait";
    type Answer = Waited;
}

impl RemoteAnswer for Waited {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.environment_id = Some(there.clone());
        self.grant_id.clone()
    }
}

/// A long wait goes as several short ones, so that a dead network shows within seconds.
const WAIT_SLICE: Duration = Duration::from_secs(3);

async fn wait_remotely(links: &impl Transport, remote: &RemoteCall, mut wait: ThreadWait) -> Result<Waited, Failed> {
    let (service, caller) = (links.service(), remote.credential.thread());
    let (deadline, target) =
        (Instant::now() + timeout(wait.timeout_ms), Address::new(remote.environment.clone(), wait.thread_id.clone()));
    let (_blocked, mut watch) =
        (service.block_on_thread(&Caller::Thread(remote.credential.clone()))?, service.store.watch(caller));
    // The run's question comes by a sync, and so into the caller's own queue. The first look finds out which run it is.
    let (mut waited, _) = links
        .fetch(remote, &ThreadWait { timeout_ms: Some(0), continued: false, ..wait.clone() }, Duration::ZERO)
        .await?;
    (wait.run_id, wait.continued) = (waited.run_id.as_ref().map(ToString::to_string), true);
    let mut is_last = false;
    loop {
        service.read(|tx| waited.add_question(tx, caller, &target, wait.text_offset))?;
        let left = deadline.saturating_duration_since(Instant::now());
        if !waited.timed_out || left.is_zero() || is_last {
            return Ok(waited);
        }
        let (slice, began) = (left.min(WAIT_SLICE), Instant::now());
        wait.timeout_ms = u64::try_from(slice.as_millis()).ok();
        let asked = async {
            let Some(run) = &waited.run_id else { return std::future::pending().await };
            while service.read(|tx| questions::asked_in(tx, caller, &target, run))?.is_none() {
                watch.changed().await;
            }
            Ok::<_, Refusal>(())
        };
        tokio::select! {
            fetched = links.fetch(remote, &wait, slice) => {
                // A destination that says "timed out" early is not asked again and again.
                (waited, is_last) = (fetched?.0, left <= WAIT_SLICE || began.elapsed() < slice / 2);
            }
            asked = asked => asked?,
        }
    }
}
