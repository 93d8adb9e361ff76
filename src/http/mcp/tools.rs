//! The MCP server: its description, `tools/list` and `tools/call`.

use std::sync::{Arc, LazyLock};

use axum::http::request::Parts;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use serde_json::{Value, json};

use crate::{
    http::App,
    kernel::{
        Code, Refusal, Result,
        identity::credentials::{Identity, ThreadCredential},
    },
    link::Links,
    service::tools::{DEFINITIONS, Definition, Effect, INSTRUCTIONS, Parsed},
};

static LISTED: LazyLock<Vec<Tool>> = LazyLock::new(|| DEFINITIONS.iter().map(describe).collect());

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

fn find(name: &str) -> Result<&'static Definition, ErrorData> {
    DEFINITIONS.iter().find(|tool| tool.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let names = Vec::from_iter(DEFINITIONS.iter().map(|tool| tool.name)).join(", ");
        ErrorData::invalid_params(format!("no such tool; there are {names}"), None)
    })
}

#[derive(Clone)]
pub(in crate::http) struct Tools {
    pub service: App,
    pub links: Arc<Links>,
}

impl Tools {
    /// The result of the tool with this name.
    pub async fn answer(
        &self,
        caller: &ThreadCredential,
        name: &str,
        arguments: JsonObject,
    ) -> Result<CallToolResult, ErrorData> {
        let outcome = self.call(caller, find(name)?, arguments).await;
        Ok(outcome.unwrap_or_else(|refusal| self.refuse(caller, refusal)))
    }

    /// Some agents show their model only the text, and others only the structure, so a result has both.
    async fn call(
        &self,
        caller: &ThreadCredential,
        tool: &Definition,
        arguments: JsonObject,
    ) -> Result<CallToolResult> {
        self.service.presence.note_call(caller.thread(), self.service.now())?;
        let Parsed { call, route, ignored } = tool.parse(arguments)?;
        let answer = call.route(&*self.links, caller, route).await?;
        let mut answer: Value = serde_json::from_str(answer.as_json()).map_err(|error| Refusal::unwritable(&error))?;
        if !ignored.is_empty() {
            answer["ignoredArguments"] = ignored.into();
        }
        Ok(CallToolResult::structured(answer))
    }

    /// A refusal is a result, and no error of the protocol, so that the model reads it.
    pub fn refuse(&self, caller: &ThreadCredential, Refusal { code, message }: Refusal) -> CallToolResult {
        // The access check counts its own refusals.
        if matches!(code, Code::RateLimited | Code::QueueFull | Code::ParentNotActive) {
            self.service.count_thread_refusal(caller.thread(), "call", code);
        }
        let failure = json!({ "_tag": "OrchestratorMcpFailure", "code": code, "message": message });
        CallToolResult::error(vec![ContentBlock::text(failure.to_string())])
    }
}

impl ServerHandler for Tools {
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
        let mut list = ListToolsResult::with_all_items(LISTED.clone());
        list.ttl_ms = Some(0);
        list.cache_scope = Some(CacheScope::Private);
        Ok(list)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let identity = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
        let Some(Identity::Thread(caller)) = identity else {
            return Err(ErrorData::internal_error("the request has no thread", None));
        };
        // Boxed, since rmcp moves this future several times.
        let call = Box::pin(self.answer(caller, &request.name, request.arguments.unwrap_or_default()));
        // A caller that hangs up ends a wait. The writer finishes a write either way.
        let result = context.ct.run_until_cancelled(call).await;
        result.unwrap_or_else(|| Ok(self.refuse(caller, Refusal::stopping()))).map(Into::into)
    }
}
