//! Every route and tool refuses whom it should. The server itself says which there are, so none can be forgotten.

use crate::*;

/// Routes that the OpenAPI document need not describe.
const UNDESCRIBED: [(&str, &str); 4] =
    [("POST", "/mcp"), ("GET", "/mcp"), ("GET", "/healthz"), ("GET", "/api/v1/openapi.json")];

/// The only routes that answer without a credential.
const OPEN: [&str; 1] = ["/healthz"];

/// Every method and path, with `id` for each parameter.
fn routes(server: &Server, id: &str) -> Vec<(String, String)> {
    let document = server.get("/openapi.json");
    let base = document["servers"][0]["url"].as_str().unwrap_or_default().trim_end_matches('/');
    let mut routes = Vec::from(UNDESCRIBED.map(|(method, path)| (method.to_owned(), path.to_owned())));
    for (path, item) in document["paths"].as_object().unwrap() {
        let parts: Vec<_> = path.split('/').map(|part| if part.starts_with('{') { id } else { part }).collect();
        let methods = ["get", "post", "put", "patch", "delete"].into_iter().filter(|method| item.get(method).is_some());
        routes.extend(methods.map(|method| (method.to_uppercase(), base.to_owned() + &parts.join("/"))));
    }
    routes
}

/// Each route as a request with no credential, the credential that opens it, and one of another kind.
fn guarded_routes(w: &World, id: &str) -> Vec<(Request, String, String)> {
    let route = |(method, path): (String, String)| {
        let request = w.request(&method, &path).json(&if method == "GET" { Value::Null } else { json!({}) });
        let (admin, thread) = (w.admin_token(), w.planner.token.clone());
        if path == "/mcp" { (request, thread, admin) } else { (request, admin, thread) }
    };
    routes(w, id).into_iter().map(route).collect()
}

#[track_caller]
fn assert_refused(request: Request, statuses: &[u16]) -> Value {
    let route = format!("{} {}", request.method, request.url);
    let response = request.send();
    assert!(statuses.contains(&response.status), "{route}: {} {}", response.status, response.text);
    if response.status == 401 {
        assert!(response.header("www-authenticate").starts_with("Bearer"), "{route}");
    }
    response.problem(statuses)
}

#[test]
fn the_openapi_document_describes_the_whole_api() {
    let server = Server::new();
    let routes = routes(&server, "_");
    for (methods, path) in [
        ("POST GET", "/projects"),
        ("GET PATCH DELETE", "/projects/_"),
        ("POST GET", "/threads"),
        ("GET PATCH DELETE", "/threads/_"),
        ("POST", "/threads/_/token"),
        ("POST", "/threads/_/messages"),
        ("GET", "/threads/_/timeline"),
        ("GET DELETE", "/threads/_/queue"),
        ("DELETE", "/threads/_/queue/_"),
        ("POST", "/threads/_/queue/_/release"),
        ("POST", "/threads/_/interrupt"),
        ("POST", "/threads/_/continue"),
        ("POST GET", "/grants"),
        ("GET PATCH", "/grants/_"),
        ("POST", "/grants/_/attenuate"),
        ("POST", "/grants/_/revoke"),
        ("GET", "/keys"),
    ] {
        for method in methods.split(' ') {
            assert!(routes.contains(&(method.to_owned(), format!("/api/v1{path}"))), "{method} {path}");
        }
    }
    let document = server.get("/openapi.json");
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    for (path, item) in document["paths"].as_object().unwrap() {
        assert_eq!(item["parameters"].list().len(), path.matches('{').count(), "{path}");
    }
    let modes = &document["components"]["schemas"]["RuntimeMode"];
    assert!(modes.to_string().contains(r#""auto-accept-edits""#), "{modes}");
}

#[test]
fn every_route_refuses_no_credential_a_wrong_one_and_one_of_the_wrong_kind() {
    let (w, grant) = granted();
    let token = w.get(&format!("/grants/{grant}"))["token"].take();
    let state = || ["/projects", "/grants", "/threads/worker/queue", "/threads/worker"].map(|path| w.get(path));
    let before = state();
    for (request, right, wrong_kind) in guarded_routes(&w, "worker") {
        if OPEN.iter().any(|path| request.url == w.url() + path) {
            assert_eq!(request.send().status, 200);
            continue;
        }
        assert_refused(request.clone(), &[401]);
        for wrong in ["wrong", "", &right[..right.len() - 1], &format!("{right}x"), &grant, token.text()] {
            assert_refused(request.clone().bearer(wrong), &[401]);
        }
        assert_refused(request.clone().header("authorization", &format!("Basic {right}")), &[401]);
        assert_refused(request.bearer(&wrong_kind), &[401, 403]);
    }
    assert_eq!(state(), before);
}

#[test]
fn every_route_refuses_a_foreign_host_or_origin_even_with_the_right_credential() {
    let w = World::new();
    let port = w.port();
    let elsewhere = ["/", "/nothing"].map(|path| (w.request("GET", path), w.admin_token(), String::new()));
    for (request, right, _) in guarded_routes(&w, "worker").into_iter().chain(elsewhere) {
        let request = request.bearer(&right);
        for host in ["evil.example", &format!("localhost.evil.example:{port}"), &format!("evil.example:{port}")] {
            let problem = assert_refused(request.clone().header("host", host), &[403]);
            assert_mentions(problem["detail"].text(), &["allowed_hosts", "hallpass.toml"]);
        }
        let other_port = format!("http://127.0.0.1:{}", port - 1);
        for origin in ["null", "https://evil.example", &format!("http://evil.example:{port}"), &other_port] {
            assert_refused(request.clone().header("origin", origin), &[403]);
        }
    }
}

#[test]
fn every_route_answers_to_the_loopback_names_and_to_a_configured_one() {
    let w = Server::with().config("allowed_hosts = [\"desk.example:8443\"]").world();
    let port = w.port();
    let hosts = ["localhost", "LocalHost", "[::1]"].map(|name| format!("{name}:{port}"));
    for (request, right, _) in guarded_routes(&w, "nobody") {
        // Without a credential, so that no route has an effect: 401 comes only after the host is accepted.
        let wanted = request.clone().send().status;
        assert!([200, 401].contains(&wanted), "{}", request.url);
        for host in hosts.iter().map(String::as_str).chain(["desk.example:8443"]) {
            let request = request.clone().header("host", host).header("origin", &format!("http://{host}"));
            assert_eq!(request.clone().send().status, wanted, "{host} {}", request.url);
            if request.url.ends_with("/mcp") && request.method == "POST" {
                let call = w.planner.tool_request("grant_list", json!({})).header("host", host);
                call.send().answer().unwrap();
            } else if request.url.ends_with("/projects") && request.method == "GET" {
                request.bearer(&right).send().ok();
            }
        }
    }
}

#[test]
fn a_route_about_something_that_does_not_exist_says_so_in_a_problem() {
    let w = World::new();
    for (request, right, _) in guarded_routes(&w, "nobody").into_iter().filter(|route| route.0.url.contains("/nobody"))
    {
        let statuses: &[u16] = if request.method == "GET" { &[400, 404] } else { &[400, 404, 422] };
        assert_refused(request.bearer(&right), statuses);
    }
}

#[test]
fn every_tool_has_a_refusal_of_its_own_and_refuses_an_archived_caller() {
    let w = World::new();
    let others = w.peer.engage(&w.worker);
    let arguments = json!({"projectId": "api", "threadId": "worker", "message": "task", "runId": others["runId"],
                           "result": "done", "timeoutMs": 0, "projects": ["api"], "reason": "to help"});
    w.change(&w.aide, json!({"archived": true}));
    let tools = w.planner.rpc("tools/list", json!({})).send().ok()["result"]["tools"].each("name");
    assert!(tools.len() >= 8);
    for tool in tools {
        let arguments = merged(arguments.clone(), json!({"files": (tool == "handoff_attach").then_some(["spec.md"])}));
        let wanted = match tool.as_str() {
            "t3_thread_list" | "handoff_start" => "project_not_found",
            "t3_thread_read" | "t3_thread_send" | "t3_thread_wait" | "t3_thread_interrupt" | "handoff_cancel" => {
                "thread_not_found"
            }
            "thread_finish" => "run_not_found",
            "handoff_ask" | "handoff_attach" => "invalid_request",
            // These take no target: they show the caller only what is its own.
            "grant_list" | "thread_inbox" | "handoff_list" | "grant_request" => "allowed",
            _ => panic!("{tool} has no refusal test: add one here"),
        };
        assert_eq!(w.planner.call(&tool, arguments.clone()).code(), wanted, "{tool}");
        assert_eq!(w.aide.call(&tool, arguments.clone()).code(), "parent_not_active", "{tool}");
    }
    assert_eq!(w.worker.take(), others);
}
