//! One ACP conversation with one agent process.

use std::{sync::Arc, time::Duration};

use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, JsonRpcRequest, UntypedMessage, is_incoming_transport_closed,
    on_receive_notification, on_receive_request,
    v1::{ConnectionTo, Responder, schema::*},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    failure,
    permission::PermissionRequest,
    process::Process,
    redact::Redactor,
    usage,
    wire::{self, Diagnostics},
};
use crate::{
    model::{FailureKind, Usage, text},
    service::hosts::failures::Failure,
};

/// What the agent did, in the order in which it did it.
pub(super) enum Event {
    Update(Box<SessionUpdate>),
    Permission(Box<ToolCallUpdate>, Box<PermissionRequest>),
    /// Whether the turn took the message that was steered into it.
    Steered(bool),
    TurnEnded(Result<(StopReason, Usage), Fault>),
    /// Something of another conversation. It shows only that the agent is alive.
    Foreign,
}

/// Why a conversation cannot go on.
pub(super) enum Fault {
    /// The process ended, or broke a limit of the wire.
    Gone,
    /// The agent answered a request with an error.
    Rpc(Box<Error>),
    /// The agent could not reopen the conversation, which is kept.
    Reopen(Box<Error>),
    /// Completes the sentence "The agent ...".
    Other(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) { Self::Gone } else { Self::Rpc(error.into()) }
    }
}

pub(super) struct Session {
    process: Process,
    driver: AbortOnDropHandle<Result<(), Error>>,
    agent: ConnectionTo<Agent>,
    /// Each with the conversation that the agent named.
    events: mpsc::Receiver<(SessionId, Event)>,
    inbox: mpsc::WeakSender<(SessionId, Event)>,
    diagnostics: Arc<Mutex<Diagnostics>>,
    id: SessionId,
    steerable: bool,
}

impl Session {
    pub async fn spawn(command: std::process::Command, redactor: Redactor) -> std::io::Result<Self> {
        let (process, stdin, stdout) = Process::spawn_agent(command)?;
        let (sender, events) = mpsc::channel(8);
        let (inbox, updates, requests) = (sender.downgrade(), sender.clone(), sender.clone());
        let diagnostics = Arc::default();
        let (connected, agent) = oneshot::channel();
        let client = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, _| {
                    let _ = updates.send((notification.session_id, Event::Update(notification.update.into()))).await;
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let permission = PermissionRequest::new(request.options, responder);
                    let event = Event::Permission(request.tool_call.into(), permission.into());
                    let _ = requests.send((request.session_id, event)).await;
                    Ok(())
                },
                on_receive_request!(),
            )
            // hallpass offers no files and no terminal, but opencode asks all the same.
            .on_receive_request(
                async |_: UntypedMessage, responder: Responder, _| {
                    responder.respond_with_error(Error::method_not_found())
                },
                on_receive_request!(),
            );
        let transport = wire::transport(stdin, stdout, sender, Arc::clone(&diagnostics), redactor);
        let driver = tokio::spawn(client.connect_with(transport, async |agent: ConnectionTo<Agent>| {
            let _ = connected.send(agent.clone());
            agent.incoming_closed().await;
            Ok(())
        }));
        let driver = AbortOnDropHandle::new(driver);
        let agent = agent.await.map_err(std::io::Error::other)?;
        Ok(Self { process, driver, agent, events, inbox, diagnostics, id: SessionId::new(""), steerable: false })
    }

    /// Names the conversation that the handshake opened.
    pub async fn opened(&mut self, id: SessionId, steerable: bool) {
        (self.id, self.steerable) = (id, steerable);
        self.process.note_own_processes().await;
    }

    /// Makes a request outside any turn. History that the agent replays meanwhile is dropped.
    pub async fn call<Request: JsonRpcRequest>(&mut self, request: Request) -> Result<Request::Response, Fault> {
        let mut response = std::pin::pin!(self.agent.send_request(request).block_task());
        let response = loop {
            tokio::select! {
                biased;
                response = &mut response => break response,
                event = self.next() => event?.discard(),
            }
        };
        self.discard_events();
        Ok(response?)
    }

    /// Drops what the agent said outside a turn.
    pub fn discard_events(&mut self) {
        while let Ok((_, event)) = self.events.try_recv() {
            event.discard();
        }
    }

    /// Starts a turn, which ends with [`Event::TurnEnded`].
    pub fn prompt(&self, text: String) -> Result<(), Fault> {
        let request = UntypedMessage::new("session/prompt", PromptRequest::new(self.id.clone(), vec![text.into()]))?;
        self.request(request, |answer| {
            let end = answer.and_then(|answer| {
                let tokens = usage::tokens_in(&answer);
                Ok((serde_json::from_value::<PromptResponse>(answer)?.stop_reason, tokens))
            });
            Event::TurnEnded(end.map_err(Fault::from))
        })
    }

    pub fn is_steerable(&self) -> bool {
        self.steerable
    }

    /// Offers a message to the running turn. [`Event::Steered`] follows.
    pub fn steer(&self, text: &str) -> Result<(), Fault> {
        // Without `idleBehavior`, a message that came too late would start a turn that no run knows of.
        let params = json!({
            "sessionId": self.id,
            "prompt": [ContentBlock::from(text)],
            "_meta": {"steering": {"idleBehavior": "promptRequired"}},
        });
        let request = UntypedMessage::new("_session/steering", params)?;
        self.request(request, |answer| Event::Steered(answer.is_ok_and(|answer| answer["outcome"] == "injected")))
    }

    /// Makes a request whose answer takes its place among the events.
    fn request<Request: JsonRpcRequest>(
        &self,
        request: Request,
        event: fn(Result<Request::Response, Error>) -> Event,
    ) -> Result<(), Fault> {
        let inbox = self.inbox.upgrade().ok_or(Fault::Gone)?;
        let id = self.id.clone();
        let deliver = move |answer| {
            let event = (id, event(answer));
            async move {
                let _ = inbox.send(event).await;
                Ok(())
            }
        };
        self.agent.prepare_request(request).on_receiving_result(deliver).map_err(|_| Fault::Gone)
    }

    /// Cancels the turn and waits for its end, so that the agent saves its conversation.
    pub async fn cancel(&mut self, within: Duration) {
        let _ = self.agent.send_notification(CancelNotification::new(self.id.clone()));
        let ended = async {
            while let Ok(event) = self.next().await
                && !matches!(event, Event::TurnEnded(_))
            {
                event.discard();
            }
        };
        let _ = timeout(within, ended).await;
    }

    pub async fn next(&mut self) -> Result<Event, Fault> {
        let next = tokio::select! {
            biased;
            next = self.events.recv() => next,
            // Its last lines may still be in the pipe.
            () = self.process.exited() => timeout(Duration::from_secs(2), self.events.recv()).await.ok().flatten(),
        };
        next.map(|next| self.own(next)).ok_or(Fault::Gone)
    }

    /// An event that has arrived already.
    pub fn try_next(&mut self) -> Option<Event> {
        self.events.try_recv().ok().map(|next| self.own(next))
    }

    fn own(&self, (id, event): (SessionId, Event)) -> Event {
        if id == self.id {
            return event;
        }
        event.discard();
        Event::Foreign
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Stops the agent. Returns the names of the commands that were still running.
    pub async fn stop(self) -> Vec<String> {
        let commands = self.process.stop_commands().await;
        drop(self.driver);
        self.process.stop().await;
        commands
    }

    /// Stops the agent, and says what went wrong in words that follow its name. `login` is how to log it in.
    pub async fn explain(self, fault: Fault, login: &str) -> Failure {
        self.process.stop_commands().await;
        drop(self.driver);
        let exit = self.process.stop().await;
        let Diagnostics { violation, last_noise } = std::mem::take(&mut *self.diagnostics.lock());
        let kind = match &fault {
            Fault::Rpc(error) if error.code == ErrorCode::AUTH_REQUIRED => FailureKind::LoggedOut,
            Fault::Rpc(error) => failure::named_in(&quote(error)).unwrap_or(FailureKind::Error),
            Fault::Reopen(_) => FailureKind::Conversation,
            // Earlier lines may be about trouble that the agent got over.
            Fault::Gone => exit.stderr.lines().last().and_then(failure::named_in).unwrap_or(FailureKind::Crash),
            Fault::Other(_) => FailureKind::Crash,
        };
        let cause = match (violation, fault) {
            (Some(cause), _) | (None, Fault::Other(cause)) => cause,
            (None, Fault::Gone) => match exit.status {
                Some(status) => format!("exited ({status})"),
                None => "closed its output".into(),
            },
            (None, Fault::Rpc(error)) if error.code == ErrorCode::AUTH_REQUIRED => {
                return Failure { kind, cause: format!("is not logged in ({}). {login}", quote(&error)) };
            }
            (None, Fault::Rpc(error)) => format!("reported an error ({})", quote(&error)),
            (None, Fault::Reopen(error)) => {
                format!("could not reopen its conversation, which is kept ({})", quote(&error))
            }
        };
        let noise = last_noise.map(|noise| format!(" Its last output that was not ACP: {noise}")).unwrap_or_default();
        let stderr =
            if exit.stderr.is_empty() { String::new() } else { format!("\nIts last errors:\n{}", exit.stderr) };
        Failure { kind, cause: format!("{cause}.{noise}{stderr}") }
    }
}

fn quote(error: &Error) -> String {
    let data = error.data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
    text::one_line(text::clip(&format!("{}{data}", error.message), 1000)).into_owned()
}

impl Event {
    /// Handles an event that belongs to no run: nothing may be done then.
    pub fn discard(self) {
        if let Self::Permission(_, request) = self {
            request.cancel();
        }
    }
}
