//! `handoff_start`, and who may call it.

use crate::*;

fn startable(terms: Value) -> (World, String) {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    let grant = w.grant_with(&w.planner, &["api", "web"], merged(json!({"operations": EVERY_OPERATION}), terms));
    (w, grant)
}

#[test]
fn a_started_thread_has_the_narrower_modes_and_no_grant() {
    let (w, grant) = startable(json!({"maxRuntimeMode": "auto-accept-edits", "maxInteractionMode": "default"}));
    w.change(&w.planner, json!({"runtimeMode": "full-access", "interactionMode": "plan"}));
    let started = w.planner.start_worker("api", json!({"title": "Health"})).unwrap();
    assert_fields(&started, json!({"grantId": grant, "branch": null, "heldReason": null}));
    let expected = json!({
        "projectId": "api", "title": "Health", "agent": "idle", "startedByThreadId": "planner", "activeGrantIds": [],
        "runtimeMode": "auto-accept-edits", "interactionMode": "plan",
    });
    assert_fields(&w.get(&format!("/threads/{}", started["threadId"].text())), expected);
}

#[test]
fn start_is_no_default_and_needs_send_and_a_listed_agent() {
    let (w, grant) = startable(json!({}));
    let threads = w.items("/threads").list().len();
    w.grant(&w.aide, &["api"]);
    assert_mentions(w.aide.start_worker("api", json!({})).refused("capability_denied"), &["start"]);
    assert_mentions(w.planner.start_worker("web", json!({})).refused("capability_denied"), &["any agent"]);
    w.planner.start_worker("hq", json!({})).refused("capability_denied");
    assert_mentions(w.planner.start_worker("api", json!({"agent": "claude"})).refused("capability_denied"), &["idle"]);
    let (hidden, missing) = (w.stranger.start_worker("api", json!({})), w.stranger.start_worker("none", json!({})));
    assert_eq!(hidden.refused("project_not_found"), missing.refused("project_not_found"));
    w.attenuate(&grant, json!({"operations": ["start", "wait"]}));
    assert_mentions(w.planner.start_worker("api", json!({})).refused("capability_denied"), &["send"]);
    assert_eq!(w.items("/threads").list().len(), threads);
    assert_eq!(w.worker.start_worker("api", json!({})).unwrap()["grantId"], Value::Null);
}

#[test]
fn a_project_lists_only_agents_that_exist_and_needs_a_folder_for_them() {
    let (w, _) = startable(json!({}));
    let change = |project: &str, agents| w.api("PATCH", &format!("/projects/{project}"), json!({"agents": agents}));
    assert_mentions(&change("api", json!(["nobody"])).problem(BAD_INPUT).to_string(), &["nobody", "idle"]);
    assert_mentions(&change("web", json!(["idle"])).problem(BAD_INPUT).to_string(), &["path"]);
    assert_eq!(change("api", json!([" Idle", "claude", "idle"])).ok()["agents"], json!(["idle", "claude"]));
}

#[test]
fn a_retry_starts_no_second_thread() {
    let (w, _) = startable(json!({}));
    let start = |message| w.planner.start_worker("api", json!({"message": message, "clientRequestId": "k"}));
    let first = start("task").unwrap();
    w.restart();
    assert_eq!(start("task").unwrap(), first);
    start("another").refused("client_request_conflict");
    assert_eq!(w.planner.handoffs(json!({})).list().len(), 1);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "its agents stay at work only in the sandbox")]
fn a_grant_has_at_most_twenty_started_threads_at_work() {
    let (w, _) = startable(json!({}));
    let started = Vec::from_iter((0..20).map(|_| w.planner.start_worker("api", json!({})).unwrap()));
    w.planner.start_worker("api", json!({})).refused("limit_reached");
    w.worker.start_worker("api", json!({})).unwrap();
    w.planner.cancel(&started[19]).unwrap();
    w.planner.start_worker("api", json!({})).unwrap();
}
