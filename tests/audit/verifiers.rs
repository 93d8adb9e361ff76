//! `hallpass verifier`, and who may ask for a decision.

use crate::{authzen::question, support::*};

const ROUTES: [&str; 2] = ["/access/v1/evaluation", "/access/v1/evaluations"];

#[test]
fn a_verifiers_token_works_until_it_is_removed_and_is_stored_hashed() {
    let w = World::new();
    let ask = |token: &str| w.request("POST", ROUTES[0]).bearer(token).json(&question("planner read aide")).send();
    let token = w.cli("verifier add ' T3 Code '").ok();
    let other = w.cli("--json verifier add other").json();
    w.crash();
    let stored = std::fs::read(w.data.join("hallpass.redb")).unwrap();
    w.start();
    assert_eq!(ask(token.trim()).ok()["decision"], true);

    let listed = w.cli("--json verifier list").ok();
    let secret = token.trim();
    assert!(listed.contains("\"T3 Code\""));
    for text in [listed, w.cli("audit export").ok(), w.log(), String::from_utf8_lossy(&stored).into()] {
        assert!(!text.contains(secret));
    }

    assert!(w.cli("verifier remove t3").failure().contains("there is no verifier \"t3\""));
    w.cli("verifier remove 't3 code'").ok();
    ask(secret).problem(&[401]);
    w.restart();
    ask(secret).problem(&[401]);
    assert_eq!(ask(other["token"].text()).ok()["decision"], true);
    assert_eq!(w.items("/verifiers").each("id"), [other["id"].text()]);
    assert_eq!(w.audit("kind=verifier").each("kind"), ["verifier.added", "verifier.added", "verifier.removed"]);
}

#[test]
fn a_verifiers_name_is_its_own_until_it_is_removed() {
    let server = Server::new();
    let add = |name| server.api("POST", "/verifiers", json!({ "name": name }));
    let old = add("t3").ok()["id"].text().to_owned();
    add(" T3 ").problem(&[409]);
    server.cli(&format!("verifier remove {old}")).ok();
    let new = add("t3").ok();
    assert_eq!(server.items("/verifiers?limit=1").each("id"), [new["id"].text()]);
    server.api("DELETE", &format!("/verifiers/{old}"), Value::Null).problem(&[404]);
    server.api("POST", "/verifiers", json!({"name": " "})).problem(&[400]);
}

#[test]
fn only_a_verifier_or_the_user_may_ask() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    let grants_token = w.get(&format!("/grants/{grant}"))["token"].take();
    for route in ROUTES {
        let request = w.request("POST", route).json(&question("planner read worker"));
        let challenge = |request: Request| request.send().header("www-authenticate").to_owned();
        assert_eq!(challenge(request.clone().without("authorization")), r#"Bearer realm="hallpass""#);
        assert_eq!(challenge(request.clone().bearer("wrong")), r#"Bearer realm="hallpass", error="invalid_token""#);
        request.clone().send().problem(&[401]);
        request.clone().bearer(grants_token.text()).send().problem(&[401]);
        request.clone().bearer(&w.planner.token).send().problem(&[403]);
        let request = request.bearer(&w.admin_token());
        request.clone().header("host", "evil.example").send().problem(&[403]);
        request.clone().header("origin", "null").send().problem(&[403]);
        assert_eq!(request.send().ok()["decision"], true);
    }
}

#[test]
fn a_verifier_may_do_nothing_else() {
    let w = World::new();
    let token = w.asker().token;
    w.planner.tool_request("grant_list", json!({})).bearer(&token).send().problem(&[403]);
    let document = w.get("/openapi.json");
    for (path, item) in document["paths"].as_object().unwrap() {
        let path: Vec<_> = path.split('/').map(|part| if part.starts_with('{') { "worker" } else { part }).collect();
        for method in item.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            w.request(&method.to_uppercase(), &path.join("/")).bearer(&token).send().problem(&[403]);
        }
    }
}
