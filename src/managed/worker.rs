//! One thread's agent over time: started for a run, kept for the next, stopped when idle, and retried when blocked.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    follow_up::LastRun,
    instance::{Agent, cannot_start},
    launch::Boundary,
    login::Login,
    recorder::Recorder,
    runner::Runner,
    session::Fault,
    turn::{self, Abort},
    workspace::{self, Folders},
};
use crate::{
    kernel::{
        Result, WriteTx,
        context::{projects, threads::OpenThread},
        mailbox::runs,
        store::{Change, Watch},
    },
    model::{AgentEvent, AgentState, FailureKind, Run, RunStatus, Thread, ThreadId},
    service::hosts::{
        failures::{self, Failure},
        managed::CONVERSATIONS,
    },
};

/// How soon the store is tried again after it failed.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The clock is read again this often, since timers stand still while the machine sleeps.
const CHECK_CLOCK_EVERY: Duration = Duration::from_secs(30);

/// How often one run goes on with a login that another agent has refreshed.
const MAX_RENEWALS: u32 = 3;

/// Runs until the thread needs no worker, or the server stops.
pub(super) async fn run(runner: Arc<Runner>, id: ThreadId) {
    let watch = runner.service.store.watch(&id);
    let mut worker = Worker { runner: &runner, id, watch, agent: None, login: None, last: None };
    let work = async {
        loop {
            match worker.step().await {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) => {
                    let _ = worker.stop_agent("since the database could not be written").await;
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    };
    runner.service.stopping.run_until_cancelled(work).await;
    let _ = worker.stop_agent("when the server stopped").await;
}

struct Worker<'a> {
    runner: &'a Runner,
    id: ThreadId,
    watch: Watch,
    agent: Option<Agent>,
    /// The login with which the last agent was started.
    login: Option<Login>,
    last: Option<LastRun>,
}

impl Worker<'_> {
    /// Does what the agent's state calls for. False once there is nothing left to do.
    async fn step(&mut self) -> Result<bool> {
        let Some((thread, run)) = self.look()? else {
            self.stop_agent("when its thread was deleted").await?;
            return workspace::settle_if_due(self.runner, &self.id).await.map(|()| false);
        };
        match (run, &thread.agent_state) {
            (Some(run), _) => self.do_run(&thread, run).await?,
            (None, AgentState::Stopping) => {
                self.stop_agent("when its run was interrupted").await?;
                self.update(|_, thread| {
                    thread.apply(AgentEvent::Stopped);
                    Ok(())
                })
                .await?;
            }
            (None, _) if self.agent.is_some() => self.idle().await?,
            (None, AgentState::Blocked(block)) if thread.held > 0 => {
                match Duration::try_from(block.retry_at.duration_since(self.runner.service.now())) {
                    Ok(left) => drop(tokio::time::timeout(left.min(CHECK_CLOCK_EVERY), self.watch.changed()).await),
                    Err(_) => self.update(|tx, thread| failures::retry(tx, thread).map(drop)).await?,
                }
            }
            (None, _) => return workspace::settle_if_due(self.runner, &self.id).await.map(|()| false),
        }
        Ok(true)
    }

    /// The thread and its active run, if hallpass is the one to do it.
    fn look(&self) -> Result<Option<(Thread, Option<Run>)>> {
        self.runner.service.read(|tx| {
            let Some(thread) = tx.db.thread(&self.id)? else { return Ok(None) };
            let run = runs::active(tx, &thread)?.filter(|_| thread.host.agent().is_some());
            Ok(Some((thread, run)))
        })
    }

    async fn update(
        &self,
        work: impl FnOnce(&mut WriteTx, &mut OpenThread) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (id, server) = (self.id.clone(), self.runner.server);
        self.runner.service.write(move |tx| tx.with_thread(server, &id, work)).await
    }

    async fn do_run(&mut self, thread: &Thread, run: Run) -> Result<()> {
        let mut recorder = Recorder::new(self.runner, &thread.id, run.id.clone());
        if self.runner.service.unstored_interrupts.lock().contains(&run.id) {
            return self.runner.service.store_interrupt(self.runner.server, thread.id.clone(), run.id).await;
        }
        // A run that was begun is never begun again, whatever stopped it from being ended.
        if run.status() != RunStatus::Starting {
            let cause = "hallpass could not store what the agent did, and stopped it.".into();
            return recorder.fail(Failure { kind: FailureKind::Crash, cause }).await;
        }
        self.drain_late_events().await?;
        let mut renewals = 0;
        loop {
            let Err(failure) = self.attempt(thread, &run, &mut recorder).await? else { return Ok(()) };
            let is_renewed = match &self.login {
                Some(login) if failure.kind == FailureKind::LoggedOut && renewals < MAX_RENEWALS => {
                    login.is_renewed().await
                }
                _ => false,
            };
            if !is_renewed {
                return recorder.fail(failure).await;
            }
            renewals += 1;
            recorder.transcript.model_failed = false;
            recorder.note("Another agent had just refreshed the login, so hallpass started this one again.".into());
        }
    }

    /// Has an agent do the run. After a failure the run is still active, and no agent is up.
    async fn attempt(&mut self, thread: &Thread, run: &Run, recorder: &mut Recorder) -> Result<Result<(), Failure>> {
        if let Err(failure) = self.ready_agent(thread, recorder).await? {
            self.stop_agent("since it could not take its next run").await?;
            return Ok(Err(failure));
        }
        let is_active = recorder.is_active()?;
        let Some(agent) = self.agent.as_mut().filter(|_| is_active) else { return Ok(Ok(())) };
        let requester = run.message.requester().cloned();
        let is_ambiguous = self.last.take().is_some_and(|last| last.is_ambiguous || last.requester != requester)
            && agent.session.process().has_commands().await;

        let outcome = turn::drive(self.runner, recorder, agent, &mut self.watch).await;
        recorder.transcript.end_run();
        let failure = match outcome {
            Err(Abort::Fault(fault)) => self.stop_failed(recorder, Err(fault)).await,
            Err(Abort::LoggedOut(failure)) => self.stop_failed(recorder, Ok(failure)).await,
            Err(Abort::Store(refusal)) => return Err(refusal),
            Ok(()) | Err(Abort::Interrupted) => {
                let recorder = std::mem::replace(recorder, Recorder::new(self.runner, &thread.id, run.id.clone()));
                self.last = Some(LastRun { recorder, requester, is_ambiguous, due: None });
                return if outcome.is_ok() {
                    Ok(Ok(()))
                } else {
                    self.stop_agent("when its run was interrupted").await.map(Ok)
                };
            }
        };
        workspace::bring_back(self.runner, recorder).await?;
        Ok(failure.map_or(Ok(()), Err))
    }

    /// Stops an agent that has failed its run. A fault is explained from how it exits.
    async fn stop_failed(&mut self, recorder: &mut Recorder, cause: Result<Failure, Fault>) -> Option<Failure> {
        let agent = self.agent.take()?;
        recorder.note_stopped_commands(agent.session.process().stop_commands().await, "when its run failed");
        match cause {
            Ok(failure) => {
                agent.stop().await;
                Some(failure)
            }
            Err(fault) => Some(agent.explain(fault).await),
        }
    }

    /// Keeps the agent up and listens to it, until it has a run or is stopped.
    async fn idle(&mut self) -> Result<()> {
        let (runner, since) = (self.runner, Instant::now());
        let config = &runner.service.config.agents;
        let (idle, background) = (Duration::from_secs(config.idle_seconds.into()), config.background_time());
        let mut had_commands = self.has_commands().await;
        let slot = runner.background_slots.try_acquire().ok().filter(|_| had_commands);
        let Some(_slot) = slot.or_else(|| runner.idle_slots.try_acquire().ok()) else {
            return self.stop_agent("since max_working idle agents were up already").await;
        };
        let (mut until, mut changes) = (since + idle, runner.service.store.changes());
        loop {
            let (found, due) = (self.look()?, self.last.as_ref().and_then(|last| last.due));
            let Some(agent) = &mut self.agent else { return Ok(()) };
            match found {
                Some((thread, run)) if run.is_some() || thread.agent_state == AgentState::Stopping => return Ok(()),
                Some((thread, _)) if may_stay_up(runner, agent, &thread)? => {}
                _ => return self.stop_agent("when its thread changed").await,
            }
            tokio::select! {
                () = self.watch.changed() => {}
                change = changes.recv() => {
                    if matches!(change, Ok(Change::IdleInterrupted(thread)) if thread == self.id) {
                        return self.stop_agent("when the user interrupted it").await;
                    }
                }
                // An agent that keeps talking is stopped all the same.
                () = sleep_until(due.map_or(until, |due| due.min(until))) => match &mut self.last {
                    Some(last) if due.is_some_and(|due| due < until) => last.flush(runner, false).await?,
                    _ => {
                        // It also gets one idle period after its commands end, to report on them.
                        let has_commands = self.has_commands().await;
                        if !(has_commands || had_commands) || until >= since + background {
                            let why = "after agents.background_seconds with no run (raise that to keep a server up)";
                            return self.stop_agent(why).await;
                        }
                        (had_commands, until) = (has_commands, (until + idle.max(RETRY_AFTER)).min(since + background));
                    }
                },
                event = agent.session.next() => {
                    runner.service.presence.note_activity(&self.id, runner.service.now());
                    let goes_on = match (event, &mut self.last) {
                        (Ok(event), Some(last)) => last.on_event(event, agent).await?,
                        (Ok(event), None) => { event.discard(); true }
                        (Err(_), _) => false,
                    };
                    if !goes_on {
                        return self.stop_agent("when it failed between runs").await;
                    }
                }
            }
        }
    }

    async fn has_commands(&self) -> bool {
        let Some(agent) = &self.agent else { return false };
        agent.session.process().has_commands().await
    }

    /// Gives the last run what the agent has said so far, so that the next one does not take it for its answer.
    async fn drain_late_events(&mut self) -> Result<()> {
        let (Some(agent), Some(last)) = (&mut self.agent, &mut self.last) else { return Ok(()) };
        while let Some(event) = agent.session.try_next() {
            if !last.on_event(event, agent).await? {
                return self.stop_agent("when it failed between runs").await;
            }
        }
        last.flush(self.runner, true).await
    }

    /// Keeps the agent that is up if it still fits the thread, else starts one. It stops early if the run ends.
    async fn ready_agent(&mut self, thread: &Thread, recorder: &mut Recorder) -> Result<Result<(), Failure>> {
        let (runner, name) = (self.runner, thread.host.agent().unwrap_or_default());
        runner.service.follow_own_rules(runner.server, &thread.id).await?;
        if !recorder.is_active()? {
            return Ok(Ok(()));
        }
        let (project, stored) = runner
            .service
            .read(|tx| Ok((projects::find(tx, &thread.project)?, tx.db.get(&CONVERSATIONS, &thread.id)?)))?;
        let profile = runner.service.config.agents.profile(name);
        let profile = profile.ok_or_else(|| format!("The agent {name} is no longer in hallpass.toml."));
        let (profile, boundary) =
            match profile.and_then(|profile| Ok((profile, Folders::of(runner, thread, &project)?))) {
                Ok((profile, folders)) => (profile, Boundary::of(runner, thread, &project, folders)),
                Err(cause) => return Ok(Err(cannot_start(cause))),
            };
        let earlier = stored.as_ref().filter(|it| it.agent == name && it.folder == boundary.folders.seen);
        let can_stay =
            |agent: &mut Agent| Some(&agent.conversation) == earlier && agent.boundary == boundary && agent.catch_up();
        let stays = self.agent.as_mut().is_some_and(can_stay);
        if !stays {
            self.stop_agent("to start it again with new settings").await?;
        }

        let mut notes = Vec::new();
        let prepared =
            self.while_active(recorder, workspace::prepare(runner, thread, stored.is_some(), &mut notes)).await?;
        notes.into_iter().for_each(|note| recorder.note(note));
        if let Some(Err(failure)) = prepared {
            return Ok(Err(failure));
        }
        if thread.branch().is_some() {
            // A workspace that has just been made may hold other settings than the project's folder.
            runner.service.follow_own_rules(runner.server, &thread.id).await?;
        }
        if stays {
            return Ok(Ok(()));
        }
        self.login = Login::of(&profile);
        match self.while_active(recorder, Agent::start(runner, &thread.id, &profile, boundary, earlier)).await? {
            Some(Ok(agent)) => {
                if stored.as_ref().is_some_and(|stored| earlier.is_none() || stored.id != agent.conversation.id) {
                    recorder
                        .note("The agent could not resume the earlier conversation, and has begun a new one.".into());
                }
                self.agent = Some(agent);
                Ok(Ok(()))
            }
            Some(Err(failure)) => Ok(Err(failure)),
            None => Ok(Ok(())),
        }
    }

    /// None if the run ends before `work` does.
    async fn while_active<T>(&mut self, recorder: &Recorder, work: impl Future<Output = T>) -> Result<Option<T>> {
        let mut work = std::pin::pin!(work);
        while recorder.is_active()? {
            tokio::select! {
                () = self.watch.changed() => {}
                done = &mut work => return Ok(Some(done)),
            }
        }
        Ok(None)
    }

    /// Stops the agent if it is up. `why` completes "hallpass stopped the agent ...".
    async fn stop_agent(&mut self, why: &str) -> Result<()> {
        let Some(agent) = self.agent.take() else { return Ok(()) };
        let commands = agent.stop().await;
        let Some(mut last) = self.last.take() else { return Ok(()) };
        last.flush(self.runner, true).await?;
        last.recorder.note_stopped_commands(commands, why);
        workspace::bring_back(self.runner, &mut last.recorder).await?;
        last.flush(self.runner, true).await
    }
}

fn may_stay_up(runner: &Runner, agent: &Agent, thread: &Thread) -> Result<bool> {
    let must_be_confined = runner.service.config.agents.confines(&runner.service.project(&thread.project)?);
    Ok(!thread.archived
        && thread.host.agent() == Some(&agent.conversation.agent)
        && thread.agent_state.block().is_none()
        && !(must_be_confined && agent.boundary.sandbox.is_none()))
}
