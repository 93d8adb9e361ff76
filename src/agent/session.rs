//! One ACP conversation with one agent process.

use std::{path::PathBuf, time::Duration};

use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, JsonRpcRequest, UntypedMessage, is_incoming_transport_closed,
    on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{ConnectionTo, Responder, schema::*},
};
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    names::SERVER_NAME,
    process::Process,
    profile::Extras,
    wire::{self, Violation},
};
use crate::model::text;

/// What a conversation is opened with.
pub(super) struct Setup {
    pub folder: PathBuf,
    pub mcp_url: Option<String>,
    pub extras: Extras,
    pub earlier: Option<String>,
}

/// What the agent did, in the order in which it did it.
pub(super) enum Event {
    Update(Box<SessionUpdate>),
    Permission(Box<ToolCallUpdate>, Box<PermissionRequest>),
    /// Whether the turn took the message that was steered into it.
    Steered(bool),
    TurnEnded(Result<StopReason, Fault>),
}

/// Why a conversation cannot go on.
pub(super) enum Fault {
    /// The process ended, or broke a limit of the wire.
    Gone,
    /// The agent answered a request with an error.
    Rpc(Box<Error>),
    /// Completes the sentence "The agent ...".
    Other(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) { Self::Gone } else { Self::Rpc(error.into()) }
    }
}

/// A permission request that the agent is waiting on.
pub(super) struct PermissionRequest {
    options: Vec<PermissionOption>,
    responder: Responder<RequestPermissionResponse>,
}

impl PermissionRequest {
    /// Answers for this once only: any other choice would let the agent skip later requests.
    pub fn answer(self, allow: bool) {
        let kind = if allow { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
        let outcome = match self.options.into_iter().find(|option| option.kind == kind) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id)),
            None => RequestPermissionOutcome::Cancelled,
        };
        let _ = self.responder.respond(RequestPermissionResponse::new(outcome));
    }

    /// Whether the agent has cancelled the request.
    pub fn is_withdrawn(&self) -> bool {
        self.responder.cancellation().is_cancelled()
    }

    pub fn cancel(self) {
        let _ = self.responder.respond(RequestPermissionResponse::new(RequestPermissionOutcome::Cancelled));
    }
}

pub(super) struct Session {
    process: Process,
    driver: AbortOnDropHandle<Result<(), Error>>,
    agent: ConnectionTo<Agent>,
    events: mpsc::Receiver<Event>,
    inbox: mpsc::WeakSender<Event>,
    violation: Violation,
    id: SessionId,
    steerable: bool,
}

impl Session {
    pub async fn spawn(command: std::process::Command) -> std::io::Result<Self> {
        let (process, stdin, stdout) = Process::spawn(command)?;
        let (sender, events) = mpsc::channel(8);
        let (inbox, updates, requests) = (sender.downgrade(), sender.clone(), sender.clone());
        let violation = Violation::default();
        let (connected, agent) = oneshot::channel();
        let client = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, _| {
                    let _ = updates.send(Event::Update(notification.update.into())).await;
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let permission = PermissionRequest { options: request.options, responder };
                    let _ = requests.send(Event::Permission(request.tool_call.into(), permission.into())).await;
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
        let transport = wire::transport(stdin, stdout, sender, violation.clone());
        let driver = tokio::spawn(client.connect_with(transport, async |agent: ConnectionTo<Agent>| {
            let _ = connected.send(agent.clone());
            agent.incoming_closed().await;
            Ok(())
        }));
        let driver = AbortOnDropHandle::new(driver);
        let agent = agent.await.map_err(std::io::Error::other)?;
        Ok(Self { process, driver, agent, events, inbox, violation, id: SessionId::new(""), steerable: false })
    }

    /// Resumes the earlier conversation if the agent still has it, else starts one. Returns its id.
    pub async fn open(&mut self, setup: Setup) -> Result<String, Fault> {
        let client = Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION"));
        let hello = self.call(InitializeRequest::new(ProtocolVersion::V1).client_info(client)).await?;
        let capabilities = hello.agent_capabilities;
        if !capabilities.mcp_capabilities.http {
            return Err(Fault::Other("cannot use an MCP server over HTTP".into()));
        }
        self.steerable = hello.meta.is_some_and(|meta| json!(meta)["steering"]["supported"] == true);

        let Setup { folder, mcp_url, extras: Extras { authorization, meta, asking_mode }, earlier } = setup;
        let header = HttpHeader::new("Authorization", authorization);
        let servers = Vec::from_iter(
            mcp_url.map(|url| McpServer::Http(McpServerHttp::new(SERVER_NAME, url).headers(vec![header]))),
        );
        let resumed = match earlier.map(SessionId::new) {
            Some(id) if capabilities.session_capabilities.resume.is_some() => {
                let request = ResumeSessionRequest::new(id.clone(), &folder);
                self.call(request.mcp_servers(servers.clone()).meta(meta.clone())).await.map(|_| Some(id))
            }
            Some(id) if capabilities.load_session => {
                let request = LoadSessionRequest::new(id.clone(), &folder);
                self.call(request.mcp_servers(servers.clone()).meta(meta.clone())).await.map(|_| Some(id))
            }
            _ => Ok(None),
        };
        self.id = match resumed {
            Ok(Some(id)) => id,
            // Logging in fixes this, and the conversation should still be there afterwards.
            Err(Fault::Rpc(error)) if error.code == ErrorCode::AUTH_REQUIRED => return Err(Fault::Rpc(error)),
            Ok(None) | Err(Fault::Rpc(_)) => {
                self.call(NewSessionRequest::new(folder).mcp_servers(servers).meta(meta)).await?.session_id
            }
            Err(fault) => return Err(fault),
        };
        if let Some(mode) = asking_mode {
            self.call(SetSessionConfigOptionRequest::new(self.id.clone(), "mode", mode)).await?;
        }
        Ok(self.id.to_string())
    }

    /// Makes a request outside any turn. History that the agent replays meanwhile is dropped.
    async fn call<Request: JsonRpcRequest>(&mut self, request: Request) -> Result<Request::Response, Fault> {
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
        while let Ok(event) = self.events.try_recv() {
            event.discard();
        }
    }

    /// Starts a turn, which ends with [`Event::TurnEnded`].
    pub fn prompt(&self, text: String) -> Result<(), Fault> {
        let request = PromptRequest::new(self.id.clone(), vec![text.into()]);
        self.request(request, |answer| Event::TurnEnded(answer.map(|end| end.stop_reason).map_err(Fault::from)))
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
        let deliver = move |answer| {
            let event = event(answer);
            async move {
                let _ = inbox.send(event).await;
                Ok(())
            }
        };
        self.agent.prepare_request(request).on_receiving_result(deliver).map_err(|_| Fault::Gone)
    }

    /// Cancels the turn and waits for its end. False if the agent would not stop, and so cannot be used again.
    pub async fn cancel(&mut self, within: Duration) -> bool {
        let _ = self.agent.send_notification(CancelNotification::new(self.id.clone()));
        let ended = async {
            loop {
                match self.next().await {
                    Ok(Event::TurnEnded(end)) => return end.is_ok(),
                    Ok(event) => event.discard(),
                    Err(_) => return false,
                }
            }
        };
        timeout(within, ended).await.unwrap_or(false)
    }

    pub async fn next(&mut self) -> Result<Event, Fault> {
        tokio::select! {
            biased;
            event = self.events.recv() => event.ok_or(Fault::Gone),
            () = self.process.exited() => {
                // Its last lines may still be in the pipe.
                timeout(Duration::from_secs(2), self.events.recv()).await.ok().flatten().ok_or(Fault::Gone)
            }
        }
    }

    pub async fn stop(self) {
        drop(self.driver);
        self.process.stop().await;
    }

    /// Stops the agent, and says what went wrong in words that follow its name. `login` is how to log it in.
    pub async fn explain(self, fault: Fault, login: &str) -> String {
        drop(self.driver);
        let exit = self.process.stop().await;
        let cause = match (self.violation.get(), fault) {
            (Some(violation), _) => violation.clone(),
            (None, Fault::Other(cause)) => cause,
            (None, Fault::Gone) => match exit.status {
                Some(status) => format!("exited ({status})"),
                None => "closed its output".into(),
            },
            (None, Fault::Rpc(error)) => {
                let data = error.data.map(|data| format!(" {data}")).unwrap_or_default();
                let said = text::one_line(text::clip(&format!("{}{data}", error.message), 1000)).into_owned();
                match error.code {
                    ErrorCode::AUTH_REQUIRED => return format!("is not logged in ({said}). {login}"),
                    _ => format!("reported an error ({said})"),
                }
            }
        };
        if exit.stderr.is_empty() { format!("{cause}.") } else { format!("{cause}. Its last errors:\n{}", exit.stderr) }
    }
}

impl Event {
    /// Handles an event that belongs to no run: nothing may be done then.
    pub fn discard(self) {
        if let Self::Permission(_, request) = self {
            request.cancel();
        }
    }
}
