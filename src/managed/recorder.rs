//! Stores what an agent does in one run, and after it.

use std::sync::Arc;

use super::{
    instance::Agent,
    runner::Runner,
    table::{self, Verdict},
    transcript::Transcript,
};
use crate::{
    agents::{BuiltIn, OwnSandbox},
    kernel::{
        ReadTx, Result, Server, Service, WriteTx,
        context::threads::OpenThread,
        mailbox::{activity, outcome, runs, timeline},
        store::{Change, tables},
    },
    model::{ActionKind, AgentEvent, InteractionMode, ItemType, Run, RunId, RunStatus, Thread, ThreadId, Usage, text},
    service::{
        hosts::{
            failures::{self, Failure},
            managed,
        },
        requests::approvals::Action,
    },
};

pub(super) struct Recorder {
    pub service: Arc<Service>,
    server: Server,
    pub thread: ThreadId,
    run: RunId,
    pub transcript: Transcript,
    /// What has yet to be stored.
    usage: Usage,
}

impl Recorder {
    pub fn new(runner: &Runner, thread: &ThreadId, run: RunId) -> Self {
        Self {
            service: Arc::clone(&runner.service),
            server: runner.server,
            thread: thread.clone(),
            run,
            transcript: Transcript::default(),
            usage: Usage::default(),
        }
    }

    /// Adds to the run's cost, at the next write.
    pub fn add_usage(&mut self, more: &Usage) {
        self.usage = std::mem::take(&mut self.usage).plus(more);
    }

    /// None once the run has ended.
    pub fn read<T>(&self, work: impl FnOnce(ReadTx, Thread, Run) -> Result<T>) -> Result<Option<T>> {
        self.service.read(|tx| {
            let Some(thread) = tx.db.thread(&self.thread)? else { return Ok(None) };
            let goes_on = |run: &Run| run.id == self.run && !tx.context.unstored_interrupts.lock().contains(&run.id);
            runs::active(tx, &thread)?.filter(goes_on).map(|run| work(tx, thread, run)).transpose()
        })
    }

    /// The run, in any status. None if the thread has been deleted.
    pub fn stored_run(&self) -> Result<Option<Run>> {
        self.service.read(|tx| Ok(tables::run(tx.db, &self.thread, &self.run)?))
    }

    pub fn is_active(&self) -> Result<bool> {
        Ok(self.read(|_, _, _| Ok(()))?.is_some())
    }

    /// Stores what is new in the transcript and does `work`, in one transaction. None once the run has ended.
    pub async fn write<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut WriteTx, &mut OpenThread, Run) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.write_if(|run| run.status().is_active(), work).await
    }

    /// As [`Self::write`], for a run in any status. None if the thread has been deleted.
    pub async fn write_late<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut WriteTx, &mut OpenThread, Run) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.write_if(|_| true, work).await
    }

    async fn write_if<T: Send + 'static>(
        &mut self,
        applies: fn(&Run) -> bool,
        work: impl FnOnce(&mut WriteTx, &mut OpenThread, Run) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (id, run, changes) = (self.thread.clone(), self.run.clone(), self.transcript.take_changes());
        let (effects, server) = (self.transcript.take_effects(), self.server);
        let usage = Some(std::mem::take(&mut self.usage)).filter(|usage| *usage != Usage::default());
        let written = self.service.write(move |tx| {
            let run = tables::run(tx.read().db, &id, &run)?.filter(applies);
            let (true, Some(run)) = (tx.db.has_thread(&id)?, run) else { return Ok(None) };
            tx.with_thread(server, &id, |tx, thread| {
                let mut positions = Vec::new();
                for change in changes {
                    positions.push((change.index, timeline::record(tx, thread, &run, change.position, change.entry)?));
                }
                for effect in effects {
                    activity::add(tx, thread, &run, &effect.files, effect.command.as_deref())?;
                }
                let run = match usage {
                    Some(usage) => outcome::add_usage(tx, thread, &run, &usage)?,
                    None => run,
                };
                Ok(Some((positions, work(tx, thread, run)?)))
            })
        });
        let Some((positions, answer)) = written.await? else { return Ok(None) };
        positions.into_iter().for_each(|(index, position)| self.transcript.saved(index, position));
        Ok(Some(answer))
    }

    /// Changes the agent's state, while the run is active.
    pub async fn apply(&mut self, event: AgentEvent) -> Result<()> {
        let written = self.write(|tx, thread, run| {
            if matches!(event, AgentEvent::SilentSince(_)) {
                tx.db.announce(Change::Stalled(thread.id.clone(), run.id));
            }
            thread.apply(event);
            Ok(())
        });
        written.await.map(drop)
    }

    /// Adds a note of hallpass's own to the timeline, at the next write.
    pub fn note(&mut self, text: String) {
        self.transcript.note(ItemType::ToolCall, RunStatus::Completed, text);
    }

    /// Stores the notes so far, whether or not the run has ended.
    pub async fn store_notes(&mut self) -> Result<()> {
        if self.transcript.has_changes() {
            self.write_late(|_, _, _| Ok(())).await?;
        }
        Ok(())
    }

    /// Says in the timeline that these commands were ended with the agent.
    pub fn note_stopped_commands(&mut self, mut names: Vec<String>, why: &str) {
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let names = text::one_line(text::clip(&names.join(", "), 300)).into_owned();
            self.note(format!(
                "hallpass stopped the agent {why}, and with it the commands that it had left running: {names}."
            ));
        }
    }

    pub async fn fail(&mut self, failure: Failure) -> Result<()> {
        self.transcript.note(ItemType::AssistantMessage, RunStatus::Failed, failure.cause.clone());
        let acted = self.transcript.has_calls();
        self.write(move |tx, thread, run| failures::fail(tx, thread, run, failure, acted)).await.map(drop)
    }

    /// Records an edit or a command that the agent finished without asking, though its modes did not allow that. In
    /// `plan` the agent must be stopped, and the cause is returned.
    pub async fn check_unasked(&mut self, agent: &Agent) -> Result<Option<String>> {
        let mut unasked = self.transcript.take_unasked();
        unasked.retain(|action| should_have_asked(agent.built_in(), action));
        if unasked.is_empty() {
            return Ok(None);
        }
        let Some(thread) = self.service.read(|tx| Ok(tx.db.thread(&self.thread)?))? else { return Ok(None) };
        let forbidden = |action: &Action| table::decide(thread.modes.own(), action, &agent.place()) != Verdict::Allow;
        let Some(action) = unasked.into_iter().find(forbidden) else { return Ok(None) };
        let planning = thread.modes.own().interaction == InteractionMode::Plan;
        let what = if action.kind == ActionKind::Edit { "an edit" } else { "a command" };
        let cause = format!(
            "finished {what} in {} without asking",
            if planning { "plan" } else { thread.modes.own().runtime.as_str() }
        );
        let stored = cause.clone();
        self.write_late(move |tx, thread, run| managed::record_violation(tx, thread, &run, action.kind, &stored))
            .await?;
        Ok(planning.then_some(cause))
    }
}

fn should_have_asked(agent: Option<BuiltIn>, action: &Action) -> bool {
    match (action.kind, agent) {
        (ActionKind::Execute, Some(agent)) if agent.facts().own_sandbox == OwnSandbox::ReadOnly => false,
        // Their tools that only watch or stop a command have this kind too.
        (ActionKind::Execute, Some(_)) => action.command.is_some(),
        (kind, _) => matches!(kind, ActionKind::Edit | ActionKind::Execute),
    }
}
