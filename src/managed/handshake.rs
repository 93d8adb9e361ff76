//! Opens a conversation with an agent that has just started: initialize, authenticate, then resume or create.

use std::{path::PathBuf, time::Duration};

use agent_client_protocol::{ErrorCode, JsonRpcRequest, schema::ProtocolVersion, v1::schema::*};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::{
    failure,
    names::{SERVER_NAME, TOKEN_VARIABLE, URL_VARIABLE},
    profile::Extras,
    session::{Fault, Session},
};

/// The pauses before each further try to reopen a conversation.
const REOPEN_AFTER: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

pub(super) struct Setup {
    pub folder: PathBuf,
    /// hallpass's MCP endpoint, and the credential for it.
    pub server: Option<(String, SecretString)>,
    pub extras: Extras,
    /// The id of the conversation to resume.
    pub earlier: Option<String>,
    /// Whether to try the agent's ways to authenticate. The built-in agents need none once they are logged in, and
    /// would open a browser or forget their login.
    pub authenticates: bool,
}

/// Returns the conversation's id. It differs from `earlier` only if the agent cannot resume, or no longer has that one.
pub(super) async fn open(session: &mut Session, setup: Setup) -> Result<String, Fault> {
    let client = Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION"));
    let hello = session.call(InitializeRequest::new(ProtocolVersion::V1).client_info(client)).await?;
    let steerable = hello.meta.is_some_and(|meta| json!(meta)["steering"]["supported"] == true);
    let capabilities = hello.agent_capabilities;
    let servers = Vec::from_iter(mcp_server(&setup, &capabilities)?);
    let methods = hello.auth_methods.iter().filter(|it| setup.authenticates && matches!(it, AuthMethod::Agent(_)));
    let mut opener = Opener { session, methods: methods.rev().map(|method| method.id().clone()).collect() };

    let Setup { folder, extras: Extras { meta, asking_mode, .. }, earlier, .. } = setup;
    let resumed = match earlier.map(SessionId::new) {
        Some(id) if capabilities.session_capabilities.resume.is_some() => {
            let request = ResumeSessionRequest::new(id.clone(), &folder);
            opener.reopen(request.mcp_servers(servers.clone()).meta(meta.clone())).await?.then_some(id)
        }
        Some(id) if capabilities.load_session => {
            let request = LoadSessionRequest::new(id.clone(), &folder);
            opener.reopen(request.mcp_servers(servers.clone()).meta(meta.clone())).await?.then_some(id)
        }
        _ => None,
    };
    let id = match resumed {
        Some(id) => id,
        None => opener.call(NewSessionRequest::new(folder).mcp_servers(servers).meta(meta)).await?.session_id,
    };
    if let Some(mode) = asking_mode {
        session.call(SetSessionConfigOptionRequest::new(id.clone(), "mode", mode)).await?;
    }
    session.opened(id.clone(), steerable).await;
    Ok(id.to_string())
}

/// HTTP where the agent has it, else `hallpass mcp`: ACP requires only stdio.
fn mcp_server(setup: &Setup, capabilities: &AgentCapabilities) -> Result<Option<McpServer>, Fault> {
    let Some((url, token)) = &setup.server else { return Ok(None) };
    if capabilities.mcp_capabilities.http {
        let header = HttpHeader::new("Authorization", &setup.extras.authorization);
        return Ok(Some(McpServer::Http(McpServerHttp::new(SERVER_NAME, url).headers(vec![header]))));
    }
    let program = std::env::current_exe()
        .map_err(|error| Fault::Other(format!("needs `hallpass mcp`, whose program cannot be found ({error})")))?;
    let env = vec![EnvVariable::new(URL_VARIABLE, url), EnvVariable::new(TOKEN_VARIABLE, token.expose_secret())];
    Ok(Some(McpServer::Stdio(McpServerStdio::new(SERVER_NAME, program).args(vec!["mcp".into()]).env(env))))
}

struct Opener<'a> {
    session: &'a mut Session,
    /// The ways to authenticate that are yet to be tried, the next one last.
    methods: Vec<AuthMethodId>,
}

impl Opener<'_> {
    /// Makes a request, and authenticates first if the agent asks for that.
    async fn call<Request: JsonRpcRequest + Clone>(&mut self, request: Request) -> Result<Request::Response, Fault> {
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

    /// False if the agent keeps saying that it has no such conversation. Any other error keeps the conversation.
    async fn reopen<Request: JsonRpcRequest + Clone>(&mut self, request: Request) -> Result<bool, Fault> {
        let mut pauses = REOPEN_AFTER.into_iter();
        loop {
            let error = match self.call(request.clone()).await {
                Ok(_) => return Ok(true),
                Err(Fault::Rpc(error)) if error.code != ErrorCode::AUTH_REQUIRED => error,
                Err(fault) => return Err(fault),
            };
            match pauses.next() {
                Some(pause) => tokio::time::sleep(pause).await,
                None if error.code == ErrorCode::RESOURCE_NOT_FOUND => return Ok(false),
                None if failure::says_conversation_is_lost(&json!(error).to_string()) => return Ok(false),
                None => return Err(Fault::Reopen(error)),
            }
        }
    }
}
