//! One run of a managed thread: its prompts, the agent's permission requests, its timeline and its end.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use agent_client_protocol::v1::schema::{StopReason, ToolCallUpdate};
use tokio::time::{Instant, sleep_until};

use super::{
    instance::Agent,
    permission::PermissionRequest,
    session::{Event, Fault},
    table::{self, Place, Verdict},
    transcript::Transcript,
};
use crate::{
    model::{InteractionMode, ItemType, Message, Run, RunId, RunStatus, Thread, ThreadId},
    service::hosts::prompt,
    service::{
        ReadTx, Refusal, Result, Service, WriteTx,
        hosts::managed::CONVERSATIONS,
        mailbox::{runs, timeline},
        requests::approvals::{self, Action},
    },
    store::{
        Watch,
        tables::{ITEMS, THREADS},
    },
};

/// How long what the agent says may go unstored. Each store is a durable commit.
const STORE_AFTER: Duration = Duration::from_millis(400);
/// How long an agent has to end a cancelled turn before it is killed.
const CANCEL_WITHIN: Duration = Duration::from_secs(5);
/// PermissionRequests past this many at once are refused.
const MAX_REQUESTS: usize = 64;

/// A run, as it is stored.
pub(super) struct ActiveRun<'a> {
    service: &'a Arc<Service>,
    thread: &'a ThreadId,
    run: RunId,
    transcript: Transcript,
}

impl<'a> ActiveRun<'a> {
    pub fn new(service: &'a Arc<Service>, thread: &'a ThreadId, run: RunId) -> Self {
        Self { service, thread, run, transcript: Transcript::default() }
    }

    /// None once the run has ended.
    fn read<T>(&self, work: impl FnOnce(ReadTx, Thread, Run) -> Result<T>) -> Result<Option<T>> {
        self.service.read(|tx| {
            let Some(thread) = tx.db.get(&THREADS, self.thread)? else { return Ok(None) };
            runs::active(tx, &thread)?.filter(|run| run.id == self.run).map(|run| work(tx, thread, run)).transpose()
        })
    }

    /// Stores what is new in the transcript and does `work`, in one transaction. None once the run has ended.
    async fn write<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut WriteTx, &mut Thread, Run) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (thread, run, changes) = (self.thread.clone(), self.run.clone(), self.transcript.take_changes());
        let written = self.service.write(move |tx| {
            runs::while_active(tx, &thread, &run, |tx, thread, run| {
                let mut positions = Vec::new();
                for change in changes {
                    positions.push((change.index, timeline::record(tx, thread, &run, change.position, change.entry)?));
                }
                Ok((positions, work(tx, thread, run)?))
            })
        });
        let Some((positions, answer)) = written.await? else { return Ok(None) };
        positions.into_iter().for_each(|(index, position)| self.transcript.saved(index, position));
        Ok(Some(answer))
    }

    pub fn is_active(&self) -> Result<bool> {
        Ok(self.read(|_, _, _| Ok(()))?.is_some())
    }

    pub fn note(&mut self, text: &str) {
        self.transcript.note(ItemType::ToolCall, RunStatus::Completed, text.into());
    }

    pub async fn fail(&mut self, cause: String) -> Result<()> {
        self.transcript.note(ItemType::AssistantMessage, RunStatus::Failed, cause.clone());
        self.write(move |tx, thread, _| runs::end_active(tx, thread, RunStatus::Failed, Some(&cause))).await.map(drop)
    }
}

/// Why the agent cannot be used again.
pub(super) enum Abort {
    Fault(Fault),
    /// Someone else ended the run. Only stopping the agent makes sure that nothing of it goes on.
    Interrupted,
    Store(Refusal),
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
pub(super) async fn drive(active: &mut ActiveRun<'_>, agent: &mut Agent, watch: &mut Watch) -> Result<(), Abort> {
    active.transcript.set_author(agent.conversation.folder.clone(), agent.redactor());
    let conversation = agent.conversation.clone();
    // This is durable before the agent gets the prompt, so that a run is never given to it twice.
    let first = active.write(move |tx, thread, mut run| {
        tx.db.put(&CONVERSATIONS, &thread.id, &conversation)?;
        runs::set_status(tx, thread, &mut run, RunStatus::Running)?;
        render(tx.read(), thread, &run.message)
    });
    let Some(first) = first.await? else { return Ok(()) };
    agent.session.discard_events();
    agent.session.prompt(first)?;

    let mut turn = Turn {
        active,
        agent,
        ended: None,
        requests: VecDeque::new(),
        refused: None,
        steers: VecDeque::new(),
        steers_seen: 0,
        steering: Steering::Ready,
    };
    let mut store_at = None;
    let mut look = true;
    while !look || turn.advance().await? {
        if let Some(excess) = turn.active.transcript.exceeded_limit() {
            return Err(Fault::Other(excess).into());
        }
        store_at =
            turn.active.transcript.has_changes().then(|| store_at.unwrap_or_else(|| Instant::now() + STORE_AFTER));
        look = tokio::select! {
            event = turn.agent.session.next() => turn.on_event(event?)?,
            () = watch.changed() => true,
            () = sleep_until(store_at.unwrap_or_else(Instant::now)), if store_at.is_some() => {
                turn.active.write(|_, _, _| Ok(())).await?;
                true
            }
        };
    }
    turn.requests.drain(..).for_each(|pending| pending.request.cancel());
    // The answer to a steer that is still on its way would be taken for the next run's.
    if turn.ended.is_some() && turn.steering != Steering::Offered {
        return Ok(());
    }
    // First, since agents kill their commands outright at a cancel.
    turn.agent.session.process().stop_commands().await;
    turn.agent.session.cancel(CANCEL_WITHIN).await;
    Err(Abort::Interrupted)
}

fn render(tx: ReadTx, thread: &Thread, message: &Message) -> Result<String> {
    let text = prompt::render(message, &timeline::text(tx, &thread.id, message.text)?, &tx.context.environment);
    Ok(if thread.modes.interaction == InteractionMode::Plan { text + prompt::PLANNING } else { text })
}

struct PendingRequest {
    request: PermissionRequest,
    action: Action,
    approval: Approval,
}

enum Approval {
    NotRequested,
    /// The id of the approval.
    Requested(String),
    /// The user allowed this command earlier.
    Remembered,
}

/// What has become of the first steered message that the agent has yet to get.
#[derive(PartialEq)]
enum Steering {
    Ready,
    Offered,
    /// It will be the next prompt.
    Declined,
}

struct Turn<'a, 'b> {
    active: &'a mut ActiveRun<'b>,
    agent: &'a mut Agent,
    ended: Option<StopReason>,
    /// The user sees the first.
    requests: VecDeque<PendingRequest>,
    /// The title of the last action that was refused.
    refused: Option<String>,
    steers: VecDeque<String>,
    steers_seen: usize,
    steering: Steering,
}

impl Turn<'_, '_> {
    /// Takes in one event. True if there may be something to do about it.
    fn on_event(&mut self, event: Event) -> Result<bool, Fault> {
        match event {
            Event::Update(update) => {
                self.active.transcript.record(*update);
                return Ok(!self.requests.is_empty());
            }
            Event::Permission(call, request) => self.on_permission_request(*call, *request),
            Event::Foreign => return Ok(false),
            Event::Steered(true) => {
                self.steers.pop_front();
                self.steering = Steering::Ready;
            }
            Event::Steered(false) => self.steering = Steering::Declined,
            Event::TurnEnded(end) => self.ended = Some(end?),
        }
        Ok(true)
    }

    fn on_permission_request(&mut self, call: ToolCallUpdate, request: PermissionRequest) {
        match self.active.transcript.call(call) {
            // Grants govern hallpass's own tools.
            None => request.answer(true),
            Some(_) if self.requests.len() >= MAX_REQUESTS => request.answer(false),
            Some(action) => {
                self.requests.push_back(PendingRequest { request, action, approval: Approval::NotRequested })
            }
        }
    }

    /// Does all that can be done now. False once the run has ended.
    async fn advance(&mut self) -> Result<bool, Abort> {
        loop {
            if !self.answer_requests().await? || !self.collect_steers()? {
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
                    self.active.transcript.end_answer();
                    (self.ended, self.refused, self.steering) = (None, None, Steering::Ready);
                }
                (Some(reason), _, None) => self.finish(reason).await?,
            }
        }
    }

    /// Answers from the modes as they are now, so that narrowing reaches even a request that the user has allowed.
    async fn answer_requests(&mut self) -> Result<bool> {
        while let Some(pending) = self.requests.front_mut() {
            let state = self.active.read(|tx, thread, _| match &pending.approval {
                Approval::Requested(id) => Ok((thread.modes, approvals::answer_to(tx, &thread.id, id)?)),
                Approval::NotRequested | Approval::Remembered => Ok((thread.modes, None)),
            })?;
            let Some((modes, answer)) = state else { return Ok(false) };
            let place = Place {
                folder: &self.agent.conversation.folder,
                data_dir: &self.agent.data_dir,
                boundary: &self.agent.boundary,
            };
            let obsolete = self.ended.is_some() || pending.request.is_withdrawn();
            let verdict = if obsolete { Verdict::Refuse } else { table::decide(modes, &pending.action, &place) };
            let allow = match (verdict, &pending.approval, answer) {
                (Verdict::Refuse, Approval::Requested(_), None) => {
                    let withdraw = |tx: &mut WriteTx, thread: &mut Thread, mut run| {
                        approvals::lapse(tx, &thread.id, &run)?;
                        runs::set_status(tx, thread, &mut run, RunStatus::Running)
                    };
                    self.active.write(withdraw).await?;
                    false
                }
                (Verdict::Refuse, ..) => false,
                (_, Approval::Requested(_), None) => break,
                (_, _, Some(allowed)) => allowed,
                (Verdict::Allow, ..) | (Verdict::Ask, Approval::Remembered, _) => true,
                (Verdict::Ask, Approval::NotRequested, _) => {
                    let action = pending.action.clone();
                    let id = self.active.write(move |tx, thread, run| approvals::ask(tx, thread, run, action)).await?;
                    let Some(id) = id else { return Ok(false) };
                    pending.approval = id.map_or(Approval::Remembered, Approval::Requested);
                    continue;
                }
            };
            if let Some(PendingRequest { request, action, .. }) = self.requests.pop_front() {
                request.answer(allow);
                self.refused = (!allow).then_some(action.title).or(self.refused.take());
            }
        }
        Ok(true)
    }

    fn collect_steers(&mut self) -> Result<bool> {
        let new = self.active.read(|tx, thread, run| {
            let mut texts = Vec::new();
            for &position in run.steers.iter().skip(self.steers_seen) {
                if let Some(message) = tx.db.need(&ITEMS, &(thread.id.clone(), position))?.message {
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

    /// Ends the run, unless a message was steered into it at the last moment.
    async fn finish(&mut self, reason: StopReason) -> Result<()> {
        let transcript = &mut self.active.transcript;
        transcript.end_answer();
        let cause = match (reason, &self.refused) {
            (StopReason::EndTurn, _) => None,
            // Codex does so at every refusal.
            (StopReason::Cancelled, Some(title)) => Some(format!("The agent stopped when this was refused: {title}")),
            (StopReason::MaxTokens, _) => Some("The agent's model ran out of tokens.".into()),
            (StopReason::MaxTurnRequests, _) => Some("The agent reached its limit of model requests.".into()),
            (StopReason::Refusal, _) => Some("The agent's model declined to go on.".into()),
            _ => Some("The agent broke off its turn.".into()),
        };
        let status = if cause.is_some() { RunStatus::Failed } else { RunStatus::Completed };
        if let Some(cause) = cause {
            transcript.note(ItemType::AssistantMessage, status, cause);
        }
        let (result, seen) = (transcript.answer(), self.steers_seen);
        let end = move |tx: &mut WriteTx, thread: &mut Thread, run: Run| match run.steers.len() == seen {
            true => runs::end_active(tx, thread, status, Some(&result)).map(drop),
            false => Ok(()),
        };
        self.active.write(end).await.map(drop)
    }
}
