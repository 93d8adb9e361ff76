//! Opens a conversation with an agent that has just started: initialize, authenticate, then resume or create.

use std::time::Duration;

use agent_client_protocol::{ErrorCode, JsonRpcRequest, schema::ProtocolVersion, v1::schema::*};
use serde_json::{Value, json};

use super::{
    failure,
    launch::Purpose,
    models::Models,
    session::{Fault, Session},
};
use crate::agents::{Acp, SERVER_NAME, TOKEN_VARIABLE, URL_VARIABLE};

/// The pauses before each further try to reopen a conversation.
const REOPEN_AFTER: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

pub(super) struct Setup<'a> {
    pub purpose: &'a Purpose<'a>,
    /// None for an agent that is not built in.
    pub acp: Option<&'a Acp>,
    pub model: Option<&'a str>,
}

pub(super) struct Opened {
    /// It differs from the one to resume only if the agent cannot resume, or no longer has that one.
    pub id: String,
    /// The model that the conversation had before the thread's was set.
    pub first_model: Option<String>,
}

pub(super) async fn open(session: &mut Session, setup: Setup<'_>) -> Result<Opened, Fault> {
    let client = Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION"));
    let hello = session.call(InitializeRequest::new(ProtocolVersion::V1).client_info(client)).await?;
    let steerable = hello.meta.is_some_and(|meta| json!(meta)["steering"]["supported"] == true);
    let capabilities = hello.agent_capabilities;
    let servers = Vec::from_iter(mcp_server(&setup, &capabilities)?);
    // The built-in agents need no way to authenticate once they are logged in, and would open a browser or forget
    // their login.
    let methods = hello.auth_methods.iter().filter(|it| setup.acp.is_none() && matches!(it, AuthMethod::Agent(_)));
    let mut opener = Opener { session, methods: methods.rev().map(|method| method.id().clone()).collect() };

    let (folder, meta) = (&setup.purpose.folders.seen, setup.acp.and_then(|acp| acp.meta.clone()));
    let resumed = match setup.purpose.conversation.map(|id| SessionId::new(id.to_owned())) {
        Some(id) if capabilities.session_capabilities.resume.is_some() => {
            let request = ResumeSessionRequest::new(id.clone(), folder);
            opener.reopen(request.mcp_servers(servers.clone()).meta(meta.clone())).await?.map(|answer| (id, answer))
        }
        Some(id) if capabilities.load_session => {
            let request = LoadSessionRequest::new(id.clone(), folder);
            opener.reopen(request.mcp_servers(servers.clone()).meta(meta.clone())).await?.map(|answer| (id, answer))
        }
        _ => None,
    };
    let (id, answer) = match resumed {
        Some(resumed) => resumed,
        None => {
            let answer = opener.call(NewSessionRequest::new(folder).mcp_servers(servers).meta(meta)).await?;
            let id = answer["sessionId"].as_str().ok_or(Fault::Other("gave its conversation no id".into()))?;
            (SessionId::new(id.to_owned()), answer)
        }
    };
    let models = Models::in_answer(&answer);
    if let Some(model) = setup.model {
        models.choose(session, &id, model).await?;
    }
    // After the model, since a change of that can change the mode.
    if let Some(mode) = setup.acp.and_then(|acp| acp.mode.clone()) {
        session.call(SetSessionConfigOptionRequest::new(id.clone(), "mode", SessionConfigValueId::new(mode))).await?;
    }
    session.opened(id.clone(), steerable).await;
    Ok(Opened { id: id.to_string(), first_model: models.current })
}

/// HTTP where the agent has it, else `hallpass mcp`: ACP requires only stdio.
fn mcp_server(setup: &Setup, capabilities: &AgentCapabilities) -> Result<Option<McpServer>, Fault> {
    let Some((url, token)) = setup.purpose.server else { return Ok(None) };
    if capabilities.mcp_capabilities.http {
        let named = format!("${{{TOKEN_VARIABLE}}}");
        let bearer = if setup.acp.is_some_and(|acp| acp.names_token) { &named } else { token };
        let header = HttpHeader::new("Authorization", format!("Bearer {bearer}"));
        return Ok(Some(McpServer::Http(McpServerHttp::new(SERVER_NAME, url).headers(vec![header]))));
    }
    let program = std::env::current_exe()
        .map_err(|error| Fault::Other(format!("needs `hallpass mcp`, whose program cannot be found ({error})")))?;
    let env = vec![EnvVariable::new(URL_VARIABLE, url), EnvVariable::new(TOKEN_VARIABLE, token)];
    Ok(Some(McpServer::Stdio(McpServerStdio::new(SERVER_NAME, program).args(vec!["mcp".into()]).env(env))))
}

struct Opener<'a> {
    session: &'a mut Session,
    /// The ways to authenticate that are yet to be tried, the next one last.
    methods: Vec<AuthMethodId>,
}

impl Opener<'_> {
    /// Makes a request, and authenticates first if the agent asks for that. The answer is left as JSON, since ACP's
    /// types have dropped the list of models that some agents still give.
    async fn call(&mut self, request: impl JsonRpcRequest) -> Result<Value, Fault> {
        let request = request.to_untyped_message()?;
        loop {
            let error = match self.session.call(request.clone()).await {
                Err(Fault::Rpc(error)) if error.code == ErrorCode::AUTH_REQUIRED => error,
                other => return other,
            };
            let Some(method) = self.methods.pop() else { return Err(Fault::Rpc(error)) };
            match self.session.call(AuthenticateRequest::new(method)).await {
                Ok(_) | Err(Fault::Rpc(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
    }

    /// None if the agent keeps saying that it has no such conversation. Any other error keeps the conversation.
    async fn reopen<Request: JsonRpcRequest + Clone>(&mut self, request: Request) -> Result<Option<Value>, Fault> {
        let mut pauses = REOPEN_AFTER.into_iter();
        loop {
            let error = match self.call(request.clone()).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(Fault::Rpc(error)) if error.code != ErrorCode::AUTH_REQUIRED => error,
                Err(fault) => return Err(fault),
            };
            match pauses.next() {
                Some(pause) => tokio::time::sleep(pause).await,
                None if error.code == ErrorCode::RESOURCE_NOT_FOUND => return Ok(None),
                None if failure::says_conversation_is_lost(&json!(error).to_string()) => return Ok(None),
                None => return Err(Fault::Reopen(error)),
            }
        }
    }
}
