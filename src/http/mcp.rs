//! `/mcp`: stateless Streamable HTTP that answers in JSON, so clients carry on across a restart.

use std::sync::{Arc, LazyLock};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, header, request::Parts},
    routing::any,
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::{Map, Value, json};

use super::{App, body::MAX_BODY};
use crate::{
    link::Links,
    service::{
        Code, Refusal,
        identity::credentials::{Identity, ThreadCredential},
        tools::{DEFINITIONS, Definition, Effect, INSTRUCTIONS, Parsed},
    },
};

pub(super) fn router(service: &App, links: &Arc<Links>) -> Router<App> {
    // `Host` and `Origin` are checked for every route, in `guard`.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY)
        .disable_allowed_hosts();
    let server = Server(Arc::clone(service), Arc::clone(links));
    let transport = Arc::new(StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    ));
    let handle = async move |mut request: Request| {
        // Every answer is JSON, so a client need not say that it takes event streams.
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        Box::pin(transport.handle(request)).await
    };
    Router::new().route("/mcp", any(handle))
}

static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| DEFINITIONS.iter().map(describe).collect());

fn describe(tool: &Definition) -> Tool {
    let annotations = ToolAnnotations::new()
        .read_only(tool.effect == Effect::ReadOnly)
        .destructive(tool.effect == Effect::Destructive)
        .idempotent(tool.effect != Effect::Destructive)
        .open_world(false);
    Tool::new(tool.name, tool.schema.description(), tool.schema.published())
        .with_title(tool.title)
        .with_annotations(annotations)
}

#[derive(Clone)]
struct Server(App, Arc<Links>);

impl Server {
    async fn call(
        &self,
        credential: &ThreadCredential,
        tool: &Definition,
        arguments: Map<String, Value>,
    ) -> Result<Value, Refusal> {
        let Self(service, links) = self;
        service.presence.note_call(credential.thread(), service.now())?;
        let Parsed { call, route, ignored } = tool.parse(arguments)?;
        let mut answer = links.answer(credential, route, call).await?;
        if !ignored.is_empty() {
            answer["ignoredArguments"] = ignored.into();
        }
        Ok(answer)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hallpass", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut list = ListToolsResult::with_all_items(TOOLS.clone());
        (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(list)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        TOOLS.iter().find(|tool| tool.name == name).cloned()
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(Identity::Thread(credential)) =
            context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get())
        else {
            return Err(ErrorData::internal_error("the request has no thread", None));
        };
        let tool =
            DEFINITIONS.iter().find(|tool| tool.name.eq_ignore_ascii_case(request.name.trim())).ok_or_else(|| {
                let names = Vec::from_iter(DEFINITIONS.iter().map(|tool| tool.name)).join(", ");
                ErrorData::invalid_params(format!("no such tool; there are {names}"), None)
            })?;
        // Boxed, since rmcp moves this future several times.
        let call = Box::pin(self.call(credential, tool, request.arguments.unwrap_or_default()));
        // A cancel ends a wait. It cannot undo a write, which the writer finishes either way.
        let answer = context.ct.run_until_cancelled(call).await;
        let result = match answer.unwrap_or_else(|| Err(Refusal::stopping())) {
            Ok(value) => CallToolResult::structured(value),
            Err(Refusal { code, message }) => {
                // The access check counts its own refusals.
                if matches!(code, Code::RateLimited | Code::QueueFull | Code::ParentNotActive) {
                    self.0.count_thread_refusal(credential.thread(), "call", code);
                }
                let failure = json!({ "_tag": "OrchestratorMcpFailure", "code": code, "message": message });
                CallToolResult::error(vec![ContentBlock::text(failure.to_string())])
            }
        };
        Ok(result.into())
    }
}
