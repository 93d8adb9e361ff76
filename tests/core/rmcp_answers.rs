//! `/mcp` beside a server made with rmcp, the protocol's own Rust library, over requests that are right and wrong.

use std::sync::Arc;

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};

use crate::*;

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// It has hallpass's instructions and tools, and gives one answer to `grant_list`.
#[derive(Clone)]
struct Twin {
    instructions: String,
    tools: Vec<Tool>,
    grants: Value,
}

impl ServerHandler for Twin {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hallpass", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut list = ListToolsResult::with_all_items(self.tools.clone());
        (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(list)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match &*request.name {
            "grant_list" => Ok(CallToolResult::structured(self.grants.clone()).into()),
            _ => Err(ErrorData::invalid_params("no such tool", None)),
        }
    }
}

fn serve(runtime: &tokio::runtime::Runtime, twin: Twin) -> Thread {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let service =
        StreamableHttpService::new(move || Ok(twin.clone()), Arc::new(NeverSessionManager::default()), config);
    let (listener, endpoint) =
        (runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(), Endpoint::default());
    endpoint.move_to(&format!("http://{}", listener.local_addr().unwrap()));
    runtime.spawn(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).into_future());
    Thread { endpoint, id: String::new(), token: "none".into() }
}

/// The status, and the body without the words of an error.
fn outcome(request: Request) -> (u16, Value) {
    let response = request.send();
    let mut body = if response.header("content-type") == "application/json" { response.json() } else { Value::Null };
    if let Some(error) = body.get_mut("error") {
        *error = error["code"].take();
    }
    (response.status, body)
}

#[test]
fn a_request_gets_the_answer_that_rmcp_gives() {
    let (w, runtime) = (granted().0, tokio::runtime::Runtime::new().unwrap());
    let hello = |revision| json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let result = |method, params| w.planner.rpc(method, params).send().ok()["result"].take();
    let twin = Twin {
        instructions: result("initialize", hello(REVISION))["instructions"].text().into(),
        tools: serde_json::from_value(result("tools/list", json!({}))["tools"].take()).unwrap(),
        grants: w.planner.call("grant_list", json!({})).unwrap(),
    };
    let twin = serve(&runtime, twin);
    let mut codes = std::collections::BTreeSet::new();
    let mut compare = |body: &str, headers: &[(&str, &str)]| {
        let [own, rmcps] = [&w.planner, &twin].map(|thread| {
            let request = thread.rpc("", json!({})).without("mcp-protocol-version").body("application/json", body);
            outcome(headers.iter().fold(request, |request, (name, value)| request.header(name, value)))
        });
        assert_eq!(own, rmcps, "{body} with {headers:?}");
        codes.extend(own.1["error"].as_i64());
    };
    let request =
        |method: &str, params| json!({"jsonrpc": "2.0", "id": "a\"b", "method": method, "params": params}).to_string();

    let described = json!({VERSION: "2026-07-28", CAPABILITIES: {}});
    let metas = [
        json!({}),
        json!({"progressToken": 7}),
        described.clone(),
        json!({VERSION: "2026-07-28", CAPABILITIES: 5}),
        json!({VERSION: "2026-07-28"}),
        json!({VERSION: "2025-11-25", CAPABILITIES: {}}),
        json!({VERSION: "2025-11-25"}),
        json!({VERSION: 5}),
    ];
    for method in ["ping", "tools/list", "server/discover", "prompts/list", "grants/create", "tools/call"] {
        for (meta, name) in metas.iter().flat_map(|meta| [(meta, "grant_list"), (meta, "grant_create")]) {
            let params =
                if method == "tools/call" { json!({"name": name, "_meta": meta}) } else { json!({"_meta": meta}) };
            let body = request(method, params);
            compare(&body, &[]);
            for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
                compare(&body, &[("mcp-protocol-version", revision), ("mcp-method", method), ("mcp-name", name)]);
            }
        }
    }
    let call = request("tools/call", json!({"name": "grant_list", "arguments": {}, "_meta": described}));
    for method in [None, Some("tools/call"), Some("Tools/Call"), Some("ping")] {
        for name in [None, Some("grant_list"), Some("=?base64?Z3JhbnRfbGlzdA==?="), Some("=?base64?!?="), Some("other")]
        {
            let headers = [("mcp-protocol-version", Some("2026-07-28")), ("mcp-method", method), ("mcp-name", name)];
            compare(&call, &Vec::from_iter(headers.into_iter().filter_map(|(name, value)| Some((name, value?)))));
        }
    }
    let future = request("tools/list", json!({"_meta": {VERSION: "2099-01-01", CAPABILITIES: {}}}));
    compare(&future, &[("mcp-protocol-version", "2099-01-01"), ("mcp-method", "tools/list")]);
    for revision in ["2024-11-05", "2025-06-18", "2025-11-25", "2026-07-28", "1999"] {
        compare(&request("initialize", hello(revision)), &[]);
    }
    for method in ["initialize", "ping"] {
        compare(
            &request("initialize", hello("2026-07-28")),
            &[("mcp-protocol-version", "2026-07-28"), ("mcp-method", method)],
        );
    }
    for body in [
        "",
        "{",
        "[]",
        r#"["2.0", 1, "ping", {}]"#,
        r#"{"jsonrpc": "2.0", "id": null, "method": "ping"}"#,
        r#"{"jsonrpc": "2.0", "id": -7, "method": "ping"}"#,
        r#"{"jsonrpc": "2.0", "id": 1, "result": {}}"#,
        r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#,
        r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {}}"#,
        r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "grant_list", "arguments": [1]}}"#,
    ] {
        compare(body, &[]);
    }
    assert_eq!(Vec::from_iter(codes), [-32700, -32602, -32601, -32600, -32022, -32020]);
}
