//! `/mcp`: stateless Streamable HTTP that answers in JSON, so clients carry on across a restart.

mod arguments;
mod catalog;
mod tools;

use std::sync::Arc;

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
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::json;

use super::{App, body::MAX_BODY};
use crate::{
    link::Links,
    service::{Refusal, credentials::Identity},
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

#[derive(Clone)]
struct Server(App, Arc<Links>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hallpass", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalog::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut list = ListToolsResult::with_all_items(catalog::TOOLS.clone());
        (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(list)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        catalog::TOOLS.iter().find(|tool| tool.name == name).cloned()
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
        let tool = request
            .name
            .parse()
            .map_err(|unknown| ErrorData::invalid_params(format!("no such tool: {unknown}"), None))?;
        let arguments = arguments::Arguments::new(request.arguments.unwrap_or_default());
        // Boxed, since rmcp moves this future several times.
        let call = Box::pin(tools::call(&self.0, &self.1, credential, tool, arguments));
        // A cancel ends a wait. It cannot undo a write, which the writer finishes either way.
        let answer = context.ct.run_until_cancelled(call).await;
        let result = match answer.unwrap_or_else(|| Err(Refusal::stopping())) {
            Ok(value) => CallToolResult::structured(value),
            Err(Refusal { code, message }) => {
                self.0.count_stopped(credential.thread(), code);
                let failure = json!({ "_tag": "OrchestratorMcpFailure", "code": code, "message": message });
                CallToolResult::error(vec![ContentBlock::text(failure.to_string())])
            }
        };
        Ok(result.into())
    }
}
