//! One run of a managed thread: its prompts, its timeline and its end.

use std::{collections::VecDeque, time::Duration};

use agent_client_protocol::v1::schema::{SessionUpdate, StopReason, UsageUpdate};
use tokio::time::{Instant, sleep_until};

use super::{
    failure,
    instance::Agent,
    recorder::Recorder,
    requests::Requests,
    runner::Runner,
    session::{Event, Fault},
    usage, workspace,
};
use crate::{
    kernel::{
        ReadTx, Refusal, Result,
        mailbox::{runs, timeline},
        store::Watch,
    },
    model::{AgentEvent, Ending, FailureKind, InteractionMode, ItemType, Message, Phase, RunStatus, Thread},
    service::hosts::{
        failures::{self, Failure},
        managed::CONVERSATIONS,
        own_rules::restricts,
        prompt,
    },
};

/// How long what the agent says may go unstored. Each store is a durable commit.
const STORE_AFTER: Duration = Duration::from_millis(400);
/// How long an agent has to end a cancelled turn before it is stopped.
const CANCEL_WITHIN: Duration = Duration::from_secs(5);

/// Why the agent cannot be used again.
pub(super) enum Abort {
    Fault(Fault),
    /// Someone else ended the run. Only stopping the agent makes sure that nothing of it goes on.
    Interrupted,
    Store(Refusal),
    /// Its model refused its login.
    LoggedOut(Failure),
}

impl From<Fault> for Abort {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Refusal> for Abort {
    fn from(refusal: Refusal) -> Self {
        Self::Store(refusal)
    }
}

/// Has the agent do the run, until it or anyone else ends it.
pub(super) async fn drive(
    runner: &Runner,
    recorder: &mut Recorder,
    agent: &mut Agent,
    watch: &mut Watch,
) -> Result<(), Abort> {
    recorder.transcript.set_author(agent.conversation.folder.clone(), agent.redactor());
    let conversation = agent.conversation.clone();
    // This is durable before the agent gets the prompt, so that a restart never gives it a run twice.
    let begun = recorder.write(move |tx, thread, _| {
        tx.db.put(&CONVERSATIONS, &thread.id, &conversation)?;
        runs::set_phase(tx, thread, Phase::Running)
    });
    begun.await?.ok_or(Abort::Interrupted)?;
    let first = recorder.read(|tx, thread, run| render(tx, &thread, &run.message))?.ok_or(Abort::Interrupted)?;
    agent.session.discard_events();
    // The run has begun before, under a login that has since been renewed.
    let again = if recorder.transcript.has_calls() { prompt::BEGUN_BEFORE } else { "" };
    agent.session.prompt(first + again)?;

    let mut turn = Turn {
        runner,
        recorder,
        agent,
        ended: None,
        finished: false,
        answer: String::new(),
        requests: Requests::default(),
        steers: VecDeque::new(),
        steers_seen: 0,
        steering: Steering::Ready,
    };
    turn.follow(watch).await?;
    turn.requests.cancel_all();
    if turn.finished {
        return Ok(());
    }
    // First, since agents kill their commands outright at a cancel.
    let commands = turn.agent.session.process().stop_commands().await;
    if turn.ended.is_none() {
        turn.agent.session.cancel(CANCEL_WITHIN).await;
    }
    turn.recorder.note_stopped_commands(commands, "when its run was interrupted");
    Err(Abort::Interrupted)
}

fn render(tx: ReadTx, thread: &Thread, message: &Message) -> Result<String> {
    let text = prompt::render(message, &timeline::text(tx, &thread.id, message.text)?, &tx.context.environment);
    let text = text + &prompt::give_extras(tx, thread, message)?;
    Ok(if thread.modes.own().interaction == InteractionMode::Plan { text + prompt::PLANNING } else { text })
}

/// What has become of the first steered message that the agent has yet to get.
#[derive(PartialEq)]
enum Steering {
    Ready,
    Offered,
    /// It will be the next prompt.
    Declined,
}

struct Turn<'a> {
    runner: &'a Runner,
    recorder: &'a mut Recorder,
    agent: &'a mut Agent,
    /// How the agent ended its turn, and whether that has ended the run.
    ended: Option<StopReason>,
    finished: bool,
    /// The last answer to any of the run's prompts.
    answer: String,
    requests: Requests,
    steers: VecDeque<String>,
    steers_seen: usize,
    steering: Steering,
}

impl Turn<'_> {
    /// Returns once the run has ended.
    async fn follow(&mut self, watch: &mut Watch) -> Result<(), Abort> {
        let service = std::sync::Arc::clone(&self.recorder.service);
        let stall_after = Duration::from_secs(service.config.agents.stall_seconds.get().into());
        // When the agent last spoke, by both clocks. None while it is marked as stalled.
        let mut heard = Some((Instant::now(), service.now()));
        let (mut store_at, mut look) = (None, true);
        while !look || self.advance().await? {
            let cause = self.recorder.transcript.exceeded_limit();
            if let Some(cause) = cause.or(self.recorder.check_unasked(self.agent).await?) {
                return Err(Fault::Other(format!("{cause}, and was stopped")).into());
            }
            let has_changes = self.recorder.transcript.has_changes();
            store_at = has_changes.then(|| store_at.unwrap_or_else(|| Instant::now() + STORE_AFTER));
            // An agent that waits for an answer is not the one that is slow.
            let (is_asking, quiet_since) = (!self.requests.is_empty(), heard.filter(|_| self.requests.is_empty()));
            let event = tokio::select! {
                event = self.agent.session.next() => Some(event?),
                () = watch.changed() => None,
                () = sleep_until(store_at.unwrap_or_else(Instant::now)), if store_at.is_some() => {
                    self.recorder.write(|_, _, _| Ok(())).await?;
                    None
                }
                () = sleep_until(quiet_since.map_or_else(Instant::now, |(at, _)| at + stall_after)), if quiet_since.is_some() => {
                    if let Some((_, since)) = heard.take() {
                        self.recorder.apply(AgentEvent::SilentSince(since)).await?;
                    }
                    None
                }
            };
            if (event.is_some() || is_asking) && heard.replace((Instant::now(), service.now())).is_none() {
                self.recorder.apply(AgentEvent::Spoke).await?;
            }
            look = match event {
                Some(event) => {
                    service.presence.note_activity(&self.recorder.thread, service.now());
                    self.on_event(event)?
                }
                None => true,
            };
        }
        Ok(())
    }

    /// Takes in one event. True if there may be something to do about it.
    fn on_event(&mut self, event: Event) -> Result<bool, Fault> {
        match event {
            Event::Update(update) => {
                if let SessionUpdate::UsageUpdate(UsageUpdate { cost: Some(total), .. }) = &*update {
                    self.recorder.add_usage(&usage::cost_since(&mut self.agent.conversation.cost, total));
                }
                self.recorder.transcript.record(*update);
                return Ok(!self.requests.is_empty());
            }
            Event::Permission(call, request) => self.requests.add(&mut self.recorder.transcript, *call, *request),
            Event::Foreign => return Ok(false),
            Event::Steered(true) => {
                self.steers.pop_front();
                self.steering = Steering::Ready;
            }
            Event::Steered(false) => self.steering = Steering::Declined,
            Event::TurnEnded(end) => {
                let (reason, tokens) = end?;
                self.recorder.add_usage(&tokens);
                self.ended = Some(reason);
            }
        }
        Ok(true)
    }

    /// Does all that can be done now. False once the run has ended.
    async fn advance(&mut self) -> Result<bool, Abort> {
        loop {
            if self.agent.is_unasked()
                && self.recorder.read(|_, thread, _| Ok(restricts(thread.modes.own())))? == Some(true)
            {
                let cause = "was started to act without asking, and was stopped when its thread's modes were narrowed";
                return Err(Fault::Other(cause.into()).into());
            }
            if self.finished
                || !self.requests.answer(self.recorder, self.agent, self.ended.is_some()).await?
                || !self.collect_steers()?
            {
                return Ok(false);
            }
            match (self.ended, &self.steering, self.steers.front()) {
                (_, Steering::Offered, _) => return Ok(true),
                (None, Steering::Ready, Some(text)) if self.agent.session.is_steerable() => {
                    self.agent.session.steer(text)?;
                    self.steering = Steering::Offered;
                }
                (None, ..) => return Ok(true),
                (Some(_), _, Some(text)) => {
                    self.agent.session.prompt(text.clone())?;
                    self.steers.pop_front();
                    self.take_answer();
                    (self.ended, self.requests.last_refused, self.steering) = (None, None, Steering::Ready);
                }
                (Some(reason), _, None) => self.finish(reason).await?,
            }
        }
    }

    fn take_answer(&mut self) {
        if let Some(answer) = self.recorder.transcript.take_answer() {
            self.answer = answer;
        }
    }

    fn collect_steers(&mut self) -> Result<bool> {
        let new = self.recorder.read(|tx, thread, run| {
            let mut texts = Vec::new();
            for &position in run.steers.iter().skip(self.steers_seen) {
                if let Some(message) = tx.db.need_item(&(thread.id.clone(), position))?.message {
                    texts.push(render(tx, &thread, &message)?);
                }
            }
            Ok((run.steers.len(), texts))
        })?;
        let Some((seen, texts)) = new else { return Ok(false) };
        self.steers_seen = seen;
        self.steers.extend(texts);
        Ok(true)
    }

    /// Why the turn is no success, and the kind of failure if the next run may meet it too.
    fn judge(&self, reason: StopReason, answer: &str) -> Option<(String, Option<FailureKind>)> {
        let acted = self.recorder.transcript.has_calls();
        let of_this_run = |cause: &str| Some((cause.into(), None));
        match (reason, &self.requests.last_refused) {
            (StopReason::EndTurn, _) if self.recorder.transcript.model_failed => {
                let error = answer.trim().rsplit("\n\n").next().unwrap_or_default();
                Some((
                    format!("The agent's model failed: {error}"),
                    failure::named_in(error).or(Some(FailureKind::Error)),
                ))
            }
            (StopReason::EndTurn, _) if acted => None,
            (StopReason::EndTurn, _) if answer.is_empty() => {
                let cause = "The agent ended its turn with no answer and no tool call. Its model may have failed.";
                Some((cause.into(), Some(FailureKind::Error)))
            }
            (StopReason::EndTurn, _) => {
                failure::reported_by(answer).map(|kind| (format!("The agent reported: {answer}"), Some(kind)))
            }
            // Some agents do so at every refusal.
            (StopReason::Cancelled, Some(title)) => {
                of_this_run(&format!("The agent stopped when this was refused: {title}"))
            }
            // So some agents report a conversation that no longer fits.
            (StopReason::MaxTokens, _) if !acted && answer.is_empty() => {
                let cause = "The agent's model ran out of tokens before it began, so the conversation may be too long.";
                Some((cause.into(), Some(FailureKind::Conversation)))
            }
            (StopReason::MaxTokens, _) => of_this_run("The agent's model ran out of tokens."),
            (StopReason::MaxTurnRequests, _) => of_this_run("The agent reached its limit of model requests."),
            (StopReason::Refusal, _) => of_this_run("The agent's model declined to go on."),
            _ => of_this_run("The agent broke off its turn."),
        }
    }

    /// Ends the run, unless a message was steered into it at the last moment.
    async fn finish(&mut self, reason: StopReason) -> Result<(), Abort> {
        self.take_answer();
        let (answer, acted, seen) = (self.answer.clone(), self.recorder.transcript.has_calls(), self.steers_seen);
        let failed = self.judge(reason, &answer).map(|(cause, kind)| (self.agent.redactor().redact(&cause), kind));
        if let Some((cause, Some(kind @ FailureKind::LoggedOut))) = failed {
            return Err(Abort::LoggedOut(Failure { kind, cause }));
        }
        let notes = workspace::bring_back(self.runner, self.recorder).await?;
        // So that the hosts which it was refused come before its answer in the timeline.
        self.runner.service.collect_network_reports(self.runner.server).await;
        if let Some((cause, _)) = &failed {
            self.recorder.transcript.note(ItemType::AssistantMessage, RunStatus::Failed, cause.clone());
        }
        let conversation = self.agent.conversation.clone();
        let written = self.recorder.write(move |tx, thread, run| {
            tx.db.put(&CONVERSATIONS, &thread.id, &conversation)?;
            if run.steers.len() != seen {
                return Ok(false);
            }
            let (status, result) = match failed {
                Some((cause, Some(kind))) => {
                    return failures::fail(tx, thread, run, Failure { kind, cause }, acted).map(|()| true);
                }
                Some((cause, None)) => (Ending::Failed, cause),
                None => (Ending::Completed, answer),
            };
            thread.set_failures(0);
            let result = notes.iter().fold(result, |result, note| format!("{result}\n\n[hallpass] {note}"));
            runs::end_active(tx, thread, status, Some(&result)).map(|_| true)
        });
        self.finished = written.await? == Some(true);
        Ok(())
    }
}
