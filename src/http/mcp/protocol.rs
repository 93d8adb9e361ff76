//! The protocol as rmcp serves it: the handshake, the list of tools, every error, and any call that `direct` leaves.

use std::sync::{Arc, LazyLock};

use axum::http::request::Parts;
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
use serde_json::json;

use super::tools::{Server, failure_text};
use crate::{
    http::body::MAX_BODY,
    service::{
        Refusal,
        identity::credentials::Identity,
        tools::{DEFINITIONS, Definition, Effect, INSTRUCTIONS},
    },
};

pub(super) fn transport(server: Server) -> StreamableHttpService<Server, NeverSessionManager> {
    // `Host` and `Origin` are checked for every route, in `guard`.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY)
        .disable_allowed_hosts();
    StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config)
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
            Ok(answer) => CallToolResult::structured(json!(answer)),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(failure_text(&refusal))]),
        };
        Ok(result.into())
    }
}
