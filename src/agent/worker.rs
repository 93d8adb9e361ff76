//! One thread's agent over time: started for a run, kept for the next, and stopped when idle.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    instance::Agent,
    launch::{Boundary, folder_of},
    runner::Runner,
    turn::{self, Abort, ActiveRun},
};
use crate::{
    model::{Host, RunId, RunStatus, Thread, ThreadId},
    service::{Result, context::projects, hosts::managed::CONVERSATIONS, mailbox::runs},
    store::{Watch, tables::THREADS},
};

/// How soon the store is tried again after it failed.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(runner: Arc<Runner>, id: ThreadId) {
    let watch = runner.service.store.watch(&id);
    let mut worker = Worker { runner: &runner, id, watch, agent: None };
    loop {
        match worker.step().await {
            Ok(true) => {}
            Ok(false) => break,
            Err(_) => {
                worker.stop_agent().await;
                sleep(RETRY_AFTER).await;
            }
        }
    }
    worker.stop_agent().await;
}

struct Worker<'a> {
    runner: &'a Runner,
    id: ThreadId,
    watch: Watch,
    agent: Option<Agent>,
}

impl Worker<'_> {
    /// Waits for a run and does it. False once the thread has no more use for a worker.
    async fn step(&mut self) -> Result<bool> {
        let service = &self.runner.service;
        let Some((thread, run, status)) = self.next_run().await? else { return Ok(false) };
        let mut active = ActiveRun::new(service, &thread.id, run);
        // A run that was begun is never begun again, whatever stopped it from being ended.
        if status != RunStatus::Starting {
            active.fail("hallpass could not store what the agent did, and stopped it.".into()).await?;
            return Ok(true);
        }
        let Some(mut agent) = self.ready_agent(&thread, &mut active).await? else { return Ok(true) };
        match turn::drive(&mut active, &mut agent, &mut self.watch).await {
            Ok(()) => self.agent = Some(agent),
            Err(Abort::Interrupted) => drop(agent.stop().await),
            Err(Abort::Fault(fault)) => active.fail(agent.explain(fault).await).await?,
            Err(Abort::Store(refusal)) => return Err(refusal),
        }
        Ok(true)
    }

    async fn next_run(&mut self) -> Result<Option<(Thread, RunId, RunStatus)>> {
        let service = &self.runner.service;
        let until = Instant::now() + Duration::from_secs(service.config.agents.idle_seconds.into());
        let mut slot = None;
        loop {
            let found = service.read(|tx| {
                let thread = tx
                    .db
                    .get(&THREADS, &self.id)?
                    .filter(|thread| matches!(thread.host, Host::Managed(_)) && !thread.archived);
                thread.map(|thread| Ok((runs::active(tx, &thread)?, thread))).transpose()
            })?;
            let Some((run, thread)) = found else { return Ok(None) };
            if let Some(run) = run {
                return Ok(Some((thread, run.id, run.status)));
            }
            let is_confined = service.config.agents.confines(&service.project(&thread.project)?);
            if is_confined && self.agent.as_ref().is_some_and(|agent| agent.boundary == Boundary::Unconfined) {
                return Ok(None);
            }
            slot = slot.or_else(|| self.runner.idle_slots.try_acquire().ok());
            let busy = match &self.agent {
                Some(agent) if slot.is_none() => agent.session.process().has_commands().await,
                _ => false,
            };
            let wanted =
                |agent: &&mut Agent| (busy || slot.is_some()) && thread.host.agent() == Some(&agent.conversation.agent);
            let Some(agent) = self.agent.as_mut().filter(wanted) else { return Ok(None) };
            tokio::select! {
                () = self.watch.changed() => {}
                () = sleep_until(until) => return Ok(None),
                event = agent.session.next() => match event {
                    Ok(event) => event.discard(),
                    Err(_) => return Ok(None),
                },
            }
        }
    }

    /// The agent that is up if it still fits the thread, else a new one. None if the run has ended instead.
    async fn ready_agent(&mut self, thread: &Thread, active: &mut ActiveRun<'_>) -> Result<Option<Agent>> {
        let (project, earlier) = (self.runner.service)
            .read(|tx| Ok((projects::find(tx, &thread.project)?, tx.db.get(&CONVERSATIONS, &thread.id)?)))?;
        let folder = match folder_of(&project) {
            Ok(folder) => folder,
            Err(cause) => return active.fail(cause).await.map(|()| None),
        };
        let name = thread.host.agent().unwrap_or_default();
        let earlier = earlier.filter(|earlier| earlier.agent == name && earlier.folder == folder);
        let boundary = Boundary::of(self.runner, thread, &project);
        let fits = |agent: &mut Agent| Some(&agent.conversation) == earlier.as_ref() && agent.boundary == boundary;
        if let Some(agent) = self.agent.take_if(fits) {
            return Ok(Some(agent));
        }
        self.stop_agent().await;

        let earlier = earlier.map(|earlier| earlier.id);
        let mut starting =
            std::pin::pin!(Agent::start(self.runner, &thread.id, name, folder, boundary, earlier.clone()));
        while active.is_active()? {
            tokio::select! {
                () = self.watch.changed() => {}
                started = &mut starting => return match started {
                    Ok(agent) => {
                        if earlier.is_some_and(|earlier| earlier != agent.conversation.id) {
                            active.note("The agent could not take up the earlier conversation, and has begun a new one.");
                        }
                        Ok(Some(agent))
                    }
                    Err(cause) => active.fail(cause).await.map(|()| None),
                },
            }
        }
        Ok(None)
    }

    async fn stop_agent(&mut self) {
        if let Some(agent) = self.agent.take() {
            agent.stop().await;
        }
    }
}
