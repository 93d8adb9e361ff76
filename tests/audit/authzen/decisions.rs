//! What is decided for a server that owns its threads.

use hallpass::{
    grant::{RootKey, Scope, Token},
    model::{Address, Operation},
};

use super::*;

const NONE: &Value = &Value::Null;

fn facts(project: &str, runtime: &str, interaction: &str) -> Value {
    json!({"projectId": project, "runtimeMode": runtime, "interactionMode": interaction})
}

#[test]
fn a_decision_follows_a_grant_through_its_narrowing_a_pause_and_its_revocation() {
    let w = World::new();
    let asker = w.asker();
    assert_eq!(asker.ask("planner send worker").code(), "thread_not_found");
    assert_eq!(asker.ask("planner list api").code(), "project_not_found");
    assert_eq!(asker.ask("planner read aide").unwrap(), json!({}));

    let grant = w.grant_with(&w.planner, &["api"], json!({"expiresAt": "2999-01-01T00:00:00Z"}));
    let ceiling = json!({"runtimeMode": "approval-required", "interactionMode": "default"});
    let expected = json!({"grantId": grant, "expiresAt": "2999-01-01T00:00:00Z", "ceiling": ceiling});
    assert_eq!(asker.ask("planner send worker queue").unwrap(), expected);
    assert_eq!(asker.ask("planner send worker steer").code(), "capability_denied");
    assert_eq!(asker.ask("planner send planner").code(), "thread_not_sendable");
    assert_eq!(asker.evaluate(&in_context("aide read worker", json!({"grantId": grant}))).code(), "grant_not_found");

    w.attenuate(&grant, json!({"operations": ["list", "send"]}));
    let mut for_result = question("planner send worker");
    for_result["action"]["properties"] = json!({"replyWhenDone": true});
    assert!(asker.evaluate(&for_result).refused("capability_denied").contains("\"wait\""));
    w.post("/pause", Value::Null);
    assert_eq!(asker.ask("planner list api").code(), "paused");
    w.post("/resume", Value::Null);
    assert_eq!(asker.ask("planner list api").code(), "allowed");
    w.revoke(&grant);
    assert_eq!(asker.ask("planner list api").code(), "grant_revoked");
}

#[test]
fn properties_describe_a_thread_that_is_not_registered() {
    let w = World::new();
    let asker = w.asker();
    w.grant(&w.planner, &["api"]);
    let ask = |words, subject: &Value, resource: &Value| asker.evaluate(&described(words, subject, resource));
    let usual = |project| facts(project, "approval-required", "default");
    assert_eq!(ask("planner send theirs", NONE, &usual("api")).code(), "allowed");
    assert_eq!(ask("planner send theirs", NONE, &usual("web")).code(), "thread_not_found");
    assert_eq!(ask("planner send theirs", NONE, NONE).code(), "thread_not_found");
    assert_eq!(ask("one interrupt two", &usual("private"), &usual("private")).code(), "allowed");
    assert_eq!(ask("one list private", &usual("private"), NONE).code(), "allowed");
    assert_eq!(ask("one read worker", &usual("hq"), NONE).code(), "thread_not_found");
    assert!(ask("one read worker", NONE, NONE).refused("thread_not_found").contains("properties.projectId"));
}

#[test]
fn a_mode_that_nobody_gave_counts_against_the_call() {
    let w = World::new();
    let asker = w.asker();
    w.grant(&w.planner, &["api"]);
    let misspelt = json!({"projectId": "api", "runtime_mode": "approval-required"});
    let send = asker.evaluate(&described("planner send theirs", NONE, &misspelt));
    assert!(send.refused("runtime_mode_escalation_denied").contains("give properties.runtimeMode"));
    assert_eq!(asker.evaluate(&described("planner read theirs", NONE, &misspelt)).code(), "allowed");
    let send = asker.evaluate(&described("theirs send worker", &misspelt, NONE));
    assert_eq!(send.code(), "interaction_mode_escalation_denied");
}

#[test]
fn given_modes_override_registered_ones_and_a_given_project_does_not() {
    let w = World::new();
    let asker = w.asker();
    w.grant_with(&w.planner, &["api"], json!({"maxRuntimeMode": "auto"}));
    let send = |subject: &Value, resource: &Value| asker.evaluate(&described("planner send worker", subject, resource));
    let [auto, full] = ["auto", "full-access"].map(|mode| json!({"runtimeMode": mode}));
    assert_eq!(send(NONE, &auto).code(), "runtime_mode_escalation_denied");
    assert_eq!(send(&full, &auto).unwrap()["ceiling"]["runtimeMode"], "auto");
    assert_eq!(send(&full, &full).code(), "runtime_mode_escalation_denied");
    assert_eq!(send(&json!({"interactionMode": "plan"}), NONE).code(), "interaction_mode_escalation_denied");
    assert!(send(NONE, &json!({"runtimeMode": "root"})).refused("invalid_request").contains("resource.properties"));

    let moved = described("planner read stranger", NONE, &json!({"projectId": "api"}));
    assert!(asker.evaluate(&moved).refused("invalid_request").contains("never moves"));
}

#[test]
fn properties_bring_back_nothing_that_the_user_archived_or_deleted() {
    let w = World::new();
    let asker = w.asker();
    w.grant(&w.planner, &["api", "web"]);
    w.change(&w.peer, json!({"archived": true}));
    for path in ["/threads/worker", "/threads/stranger", "/projects/web"] {
        w.delete(path);
    }
    let [api, web] = ["api", "web"].map(|project| facts(project, "approval-required", "default"));
    for (words, subject, resource, code) in [
        ("planner read peer", NONE, &api, "allowed"),
        ("planner send peer", NONE, &api, "thread_not_sendable"),
        ("planner read worker", NONE, &api, "thread_not_found"),
        ("planner read theirs", NONE, &web, "thread_not_found"),
        ("planner list web", NONE, NONE, "project_not_found"),
        ("peer list api", &api, NONE, "parent_not_active"),
        ("worker list api", NONE, NONE, "parent_not_active"),
        ("worker reply planner", &api, NONE, "parent_not_active"),
        ("theirs reply planner", &web, NONE, "parent_not_active"),
    ] {
        assert_eq!(asker.evaluate(&described(words, subject, resource)).code(), code, "{words}");
    }
}

#[test]
fn a_vouched_reply_needs_a_live_grant_that_lists_it_and_may_not_start_broader_work() {
    let w = World::new();
    let asker = w.asker();
    let grant = w.grant(&w.planner, &["api"]);
    assert_eq!(asker.ask("worker reply planner").unwrap()["grantId"], grant);
    assert_eq!(asker.evaluate(&in_context("worker reply planner", json!({"grantId": grant}))).code(), "allowed");
    assert_eq!(asker.ask("worker send planner").code(), "thread_not_found");
    assert_eq!(asker.ask("worker reply planner steer").code(), "capability_denied");
    for words in ["worker reply aide", "stranger reply planner", "planner reply worker"] {
        assert_eq!(asker.ask(words).code(), "thread_not_found", "{words}");
        assert_eq!(asker.evaluate(&in_context(words, json!({"grantId": grant}))).code(), "thread_not_found", "{words}");
    }
    let reply = |modes| asker.evaluate(&described("theirs reply planner", &facts("api", "auto", modes), NONE));
    assert_eq!(reply("default").code(), "allowed");
    assert_eq!(reply("plan").code(), "interaction_mode_escalation_denied");

    w.attenuate(&grant, json!({"operations": ["send"]}));
    assert_eq!(asker.ask("worker reply planner").code(), "capability_denied");
    w.revoke(&grant);
    assert_eq!(asker.ask("worker reply planner").code(), "grant_revoked");
}

#[test]
fn a_presented_token_is_bound_by_its_own_blocks_and_ends_with_its_grant() {
    let w = World::new();
    let asker = w.asker();
    let (grant, other) = (w.grant(&w.planner, &["api"]), w.grant(&w.planner, &["api"]));
    let stored = || w.get(&format!("/grants/{grant}"))["token"].text().parse::<Token>().unwrap();
    let ask = |words, token: &str| asker.evaluate(&in_context(words, json!({"token": token})));
    let narrowed = stored().attenuate(&Scope::default().with_operations([Operation::Read])).unwrap();
    assert_eq!(ask("planner read worker", &format!(" {}\r\n", narrowed.expose())).unwrap()["grantId"], grant);
    assert_eq!(ask("planner send worker", narrowed.expose()).code(), "capability_denied");
    assert_eq!(ask("aide read worker", narrowed.expose()).code(), "grant_not_found");
    for (named, code) in [(&grant, "allowed"), (&other, "invalid_request")] {
        let both = in_context("planner read worker", json!({"token": narrowed.expose(), "grantId": named}));
        assert_eq!(asker.evaluate(&both).code(), code);
    }

    let planner = Address::new(w.environment_id().parse().unwrap(), "planner".parse().unwrap());
    let scope = Scope::for_thread(&planner, ["api".parse().unwrap()]);
    let forged = RootKey::generate(1).mint(&grant.parse().unwrap(), &scope).unwrap();
    for bad in ["", "not a token", forged.expose(), &"A".repeat(50_000)] {
        assert_eq!(ask("planner read worker", bad).code(), "grant_invalid", "{bad:.20}");
    }
    let mut seed = [0; 32];
    hex::decode_to_slice(std::fs::read(w.data.join("keys/root-1.key")).unwrap(), &mut seed).unwrap();
    let unstored = RootKey::from_secret(1, &seed).mint(&"gr_unstored".parse().unwrap(), &scope).unwrap();
    assert_eq!(ask("planner read worker", unstored.expose()).code(), "grant_not_found");

    w.attenuate(&grant, json!({"operations": ["read", "send"]}));
    assert!(ask("planner read worker", narrowed.expose()).refused("grant_revoked").contains("replaced"));
    let current = stored();
    assert_eq!(ask("planner read worker", current.expose()).code(), "allowed");
    w.revoke(&grant);
    assert_eq!(ask("planner read worker", current.expose()).code(), "grant_revoked");
}

#[test]
fn asking_changes_nothing_but_the_audit_log() {
    let w = World::new();
    let asker = w.asker();
    let grant = w.grant(&w.planner, &["api"]);
    let before = w.items("/threads");
    asker.ask("planner send worker").unwrap();
    asker.ask("planner send worker").unwrap();
    asker.evaluate(&described("worker reply planner", &json!({"interactionMode": "plan"}), NONE)).unwrap_err();
    asker.ask("planner fly worker").unwrap_err();
    assert_eq!(w.items("/threads"), before);
    assert_eq!(w.worker.send(&w.planner, "a reply to nothing").code(), "thread_not_found");

    let by = format!("verifier:{}", asker.id);
    let counted = |filter: &str| {
        let entries = w.audit(filter);
        let asked = entries.list().iter().filter(|it| it["detail"]["askedBy"] == by || it["actor"] == by);
        let line = |it: &Value| (it["detail"]["action"].text().to_owned(), it["detail"]["count"].as_u64().unwrap());
        asked.map(line).fold(std::collections::BTreeMap::new(), |mut all, (action, count)| {
            *all.entry(action).or_insert(0) += count;
            all
        })
    };
    assert_eq!(json!(counted(&format!("kind=call.allowed&grantId={grant}"))), json!({"send": 2}));
    assert_eq!(json!(counted("kind=call.refused")), json!({"evaluate": 1, "reply": 1}));
}

#[test]
fn start_cancel_and_ask_are_decided_as_their_tools_are() {
    let w = Server::with().config(IDLE_AGENT).world();
    let asker = w.asker();
    w.allow_starts("api");
    let grant = w.grant(&w.planner, &["api", "web"]);
    let codes = |questions: &[&str]| Vec::from_iter(questions.iter().map(|it| asker.ask(it).code().to_owned()));
    let about_planner = ["planner start api", "planner cancel worker", "planner cancel-queued worker"];
    assert_eq!(codes(&about_planner), ["capability_denied", "capability_denied", "allowed"]);
    assert_eq!(codes(&["worker ask planner", "stranger ask aide"]), ["allowed", "thread_not_found"]);

    w.patch(
        &format!("/grants/{grant}"),
        json!({"operations": ["send", "start", "cancel"], "maxInteractionMode": "plan"}),
    );
    assert_eq!(codes(&about_planner[..1]), ["allowed"]);
    assert_eq!(asker.ask("planner start api").unwrap()["ceiling"]["interactionMode"], "plan");
    let others = ["planner start web", "aide start api", "worker start api", "worker ask planner"];
    assert_eq!(codes(&others), ["capability_denied", "project_not_found", "allowed", "capability_denied"]);
    w.change(&w.worker, json!({"interactionMode": "plan"}));
    assert_eq!(codes(&about_planner[1..]), ["allowed", "allowed"]);
}

#[test]
fn a_budget_is_decided_on_the_count_that_the_caller_gives() {
    let w = World::new();
    let asker = w.asker();
    w.grant_with(&w.planner, &["api"], json!({"maxTasks": 2}));
    let ask = |used| asker.evaluate(&in_context("planner send worker", json!({"tasksUsed": used})));
    assert!(asker.ask("planner send worker").refused("invalid_request").contains("tasksUsed"));
    assert_eq!(ask(1).unwrap()["maxTasks"], 2);
    assert_eq!(ask(2).code(), "grant_exhausted");
    assert_eq!(asker.ask("planner read worker").code(), "allowed");
    // A caller's count does not undo what hallpass itself has counted.
    (0..2).for_each(|_| drop(w.planner.send(&w.worker, "task").unwrap()));
    assert_eq!(ask(0).code(), "grant_exhausted");
}
