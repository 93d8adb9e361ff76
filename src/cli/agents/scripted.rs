//! A scripted agent for the demo and the tests: real ACP, real MCP, and no model. This file is its ACP side.

use std::sync::Arc;

use agent_client_protocol::{
    Agent, ByteStreams, Client, Error, UntypedMessage, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{ConnectionTo, Responder, schema::*},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::{
    compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt},
    sync::CancellationToken,
};

use super::{script::Turn, tools::Tools};
use crate::model::random_suffix;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Do not offer to take messages in the middle of a turn
    #[arg(long)]
    no_steering: bool,
}

#[derive(Default)]
struct State {
    /// The MCP server's URL, and the `Authorization` header for it.
    server: (String, String),
    cancel: CancellationToken,
    /// Prompts that the running turn has yet to follow. None between turns.
    prompts: Option<Vec<String>>,
}

impl State {
    fn learn(&mut self, servers: Vec<McpServer>) {
        if let Some(McpServer::Http(server)) = servers.into_iter().next() {
            self.server = (server.url, server.headers.into_iter().map(|header| header.value).collect());
        }
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let state = &Arc::new(Mutex::new(State::default()));
    let can = AgentCapabilities::new()
        .mcp_capabilities(McpCapabilities::new().http(true))
        .session_capabilities(SessionCapabilities::new().resume(SessionResumeCapabilities::new()));
    let meta = Meta::from_iter([("steering".into(), json!({"supported": !args.no_steering}))]);
    let hello = InitializeResponse::new(ProtocolVersion::V1).agent_capabilities(can).meta(meta);
    Agent
        .v1()
        .on_receive_request(
            async |_: InitializeRequest, responder, _| responder.respond(hello.clone()),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: NewSessionRequest, responder, _| {
                state.lock().learn(request.mcp_servers);
                responder.respond(NewSessionResponse::new(random_suffix()))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: ResumeSessionRequest, responder, _| {
                state.lock().learn(request.mcp_servers);
                responder.respond(ResumeSessionResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder: Responder<PromptResponse>, client: ConnectionTo<Client>| {
                let cancel = CancellationToken::new();
                let mut now = state.lock();
                (now.cancel, now.prompts) = (cancel.clone(), Some(vec![text_of(request.prompt)]));
                let turn = play(state.clone(), client.clone(), request.session_id);
                client.spawn(async move {
                    responder.respond_with_result(match cancel.run_until_cancelled(turn).await {
                        None => Ok(PromptResponse::new(StopReason::Cancelled)),
                        Some(Ok(())) => Ok(PromptResponse::new(StopReason::EndTurn)),
                        Some(Err(error)) => Err(Error::internal_error().data(json!(format!("{error:#}")))),
                    })
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |_: CancelNotification, _| {
                let mut now = state.lock();
                now.prompts = None;
                now.cancel.cancel();
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async |request: UntypedMessage, responder: Responder, _| {
                if request.method != "_session/steering" {
                    return responder.respond_with_error(Error::method_not_found());
                }
                let text = text_of(serde_json::from_value(request.params["prompt"].clone())?);
                let taken = state.lock().prompts.as_mut().map(|prompts| prompts.insert(0, text)).is_some();
                responder.respond(json!({"outcome": if taken { "injected" } else { "promptRequired" }}))
            },
            on_receive_request!(),
        )
        .connect_to(ByteStreams::new(tokio::io::stdout().compat_write(), tokio::io::stdin().compat()))
        .await?;
    Ok(())
}

fn text_of(prompt: Vec<ContentBlock>) -> String {
    prompt
        .into_iter()
        .filter_map(|block| if let ContentBlock::Text(text) = block { Some(text.text) } else { None })
        .collect()
}

async fn play(state: Arc<Mutex<State>>, client: ConnectionTo<Client>, session: SessionId) -> anyhow::Result<()> {
    let (url, authorization) = state.lock().server.clone();
    let turn = Turn { client, session, tools: Tools::new(&url, authorization.trim_start_matches("Bearer "))? };
    let next = || {
        let prompts = &mut state.lock().prompts;
        prompts.as_mut()?.pop().or_else(|| prompts.take()?.pop())
    };
    let mut answers = Vec::new();
    while let Some(prompt) = next() {
        answers.push(turn.follow(&prompt).await?);
    }
    turn.report(SessionUpdate::AgentMessageChunk(ContentChunk::new(answers.join("\n").into())))
}
