//! T3's projects, threads and turns, as hallpass shows them.

use crate::*;

#[test]
fn threads_appear_and_are_edited_in_t3_alone() {
    in_both(|pair| {
        assert_eq!(pair.get("/projects/api")["path"], json!(pair.t3.folder("api")));
        let worker = pair.get("/threads/worker");
        assert_eq!([&worker["host"], &worker["title"], &worker["confinement"]], ["t3", "The worker", "pending"]);
        for (method, path, body) in [
            ("PATCH", "/threads/worker", json!({"runtimeMode": "full-access"})),
            ("DELETE", "/threads/worker", Value::Null),
            ("POST", "/threads/worker/token", Value::Null),
            ("PATCH", "/projects/api", json!({"path": "/srv"})),
        ] {
            assert!(pair.api(method, path, body).problem(&[409])["detail"].text().contains("T3 Code"), "{path}");
        }
        assert_eq!(pair.planner.call("thread_inbox", json!({"timeoutMs": 0})).code(), "capability_denied");

        pair.t3.change("worker", |it| (it.title, it.runtime_mode) = ("Two\nlines".into(), "full-access"));
        pair.await_thread("worker", "runtimeMode", "full-access");
        assert_eq!(pair.get("/threads/worker")["title"], "Two lines");
        assert_eq!(pair.planner.send("worker", "task").code(), "runtime_mode_escalation_denied");
        pair.t3.add_thread("later", "web");
        pair.await_thread("later", "projectId", "web");
    });
}

#[test]
fn turns_can_be_read_under_a_grant_and_are_stored_once() {
    in_both(|pair| {
        pair.crash();
        pair.t3.say("worker", "first");
        pair.t3.answer("worker", "one");
        pair.t3.say("worker", "second");
        pair.start();
        pair.await_thread("worker", "status", "running");
        pair.t3.answer("worker", "two");
        pair.await_thread("worker", "status", "completed");
        let read = pair.planner.read("worker").unwrap();
        assert_eq!(read["items"].each("text"), ["first", "one", "second", "two"]);
        assert_eq!(read["items"].each("createdBy"), ["user", "agent", "user", "agent"]);
        assert_eq!(read["recentRuns"].each("status"), ["completed", "completed"]);
    });
}

#[test]
fn archiving_revokes_even_if_it_is_undone_at_once() {
    in_both(|pair| {
        pair.t3.state.lock().withholds_events = true;
        pair.t3.change("planner", |it| it.archived = true);
        pair.t3.change("planner", |it| (it.archived, it.title) = (false, "Back".into()));
        pair.t3.state.lock().withholds_events = false;
        pair.await_thread("planner", "title", "Back");
        assert_eq!(
            (&pair.get("/threads/planner")["archived"], pair.state(&pair.grant)),
            (&json!(false), "revoked".into())
        );
    });
}

#[test]
fn what_was_archived_or_deleted_while_hallpass_was_down_is_so_here() {
    in_both(|pair| {
        pair.crash();
        pair.t3.change("planner", |it| it.archived = true);
        pair.t3.delete("worker");
        pair.t3.state.lock().projects.remove("api");
        pair.start();
        pair.await_state("connected");
        assert_eq!(
            (&pair.get("/threads/planner")["archived"], pair.state(&pair.grant)),
            (&json!(true), "revoked".into())
        );
        assert_eq!(
            (pair.items("/threads").each("id"), pair.items("/projects").each("id")),
            (vec!["planner".into()], vec!["hq".into()])
        );
    });
}

#[test]
fn a_thread_that_is_deleted_from_the_archive_goes() {
    in_both(|pair| {
        pair.t3.change("worker", |it| it.archived = true);
        pair.await_thread("worker", "archived", true);
        pair.t3.delete("worker");
        eventually("it goes", || (pair.items("/threads").each("id") == ["planner"]).then_some(()));
    });
}

#[test]
fn an_id_that_is_taken_or_unusable_gets_another() {
    let server = Server::new();
    server.thread("worker", "api");
    let t3 = StandIn::start(&server, Protocol::V2);
    t3.add_thread("worker", "api");
    t3.add_thread("thread:mcp%3A1", "api");
    t3.connect(&server);
    assert_eq!(server.get("/threads/worker")["host"], "external");
    let threads = server.items("/threads");
    let mirrored = Vec::from_iter(threads.list().iter().filter(|thread| thread["host"] == "t3"));
    assert_eq!(mirrored.len(), 2);
    assert!(mirrored.iter().all(|thread| thread["projectId"] != "api"), "a grant to api must not reach them");
}

/// A T3 that has the folder of the user's own project `id` open as `api`, with `planner` in `hq` and `worker` in `api`.
fn beside_own_project(server: &Server, id: &str) -> StandIn {
    let t3 = StandIn::start(server, Protocol::V2);
    t3.add_thread("planner", "hq");
    t3.add_thread("worker", "api");
    server.post("/projects", json!({"id": id, "name": id, "path": t3.folder("api")}));
    t3.connect(server);
    t3
}

#[test]
fn a_project_whose_name_is_taken_gets_another_and_a_grant_for_the_first_says_so() {
    let server = Server::new();
    let t3 = beside_own_project(&server, "api");
    let planner = t3.start_agent(&server, "planner");
    let own = server.cli("grant create planner --to api");
    assert_mentions(&own.stderr, &["does not reach the threads of \"api-t3\""]);
    assert_eq!(planner.send("worker", "task").code(), "thread_not_found");
    let both = server.cli("grant create planner --to api,api-t3");
    assert!(!both.stderr.contains("does not reach"), "{}", both.stderr);
    planner.send("worker", "task").unwrap();
}

#[test]
fn never_grant_covers_t3s_project_for_a_listed_folder() {
    let server = Server::with().config("limits.never_grant = ['billing']").start();
    let _t3 = beside_own_project(&server, "billing");
    assert_mentions(&server.cli("grant create planner --to api").failure(), &["shares a folder", "never_grant"]);
}

#[test]
fn commands_show_a_uuid_by_its_name_and_take_its_start() {
    let (project, thread) = ("286d1020-7b3e-40b6-bdc0-75df8b01bff1", "8c51bb25-9daa-4543-babb-89142816c7f4");
    let pair = Pair::new(Protocol::V2);
    pair.t3.add_thread(thread, project);
    pair.t3.change(thread, |it| it.title = "Refunds".into());
    pair.await_thread(thread, "title", "Refunds");
    assert_mentions(&pair.cli("explain planner send 8C51BB25").stdout, &["Refused"]);
    pair.cli("grant create planner --to 286d1020").ok();
    pair.planner.send(thread, "task").unwrap();
    assert_mentions(&pair.cli("handoffs --thread 8c51bb25").ok(), &["\"Refunds\" (8c51bb25)"]);
    let chain = pair.items("/handoffs")[0]["correlationId"].clone();
    assert_mentions(&pair.cli("handoffs --long").ok(), &[&format!("Chain: {}", chain.text())]);
}

#[test]
fn a_thread_that_cannot_be_read_gets_nothing_and_stops_no_other() {
    in_both(|pair| {
        pair.t3.add_thread("peer", "api");
        pair.t3.change("worker", |it| it.runtime_mode = "a-new-mode");
        pair.await_thread("peer", "host", "t3");
        pair.planner.send("worker", "task").unwrap();
        pair.planner.send("peer", "task").unwrap();
        pair.t3.await_turn("peer");
        assert!(pair.get("/t3")["unreadableThreads"][0].text().contains("a-new-mode"));
        assert!(pair.t3.prompts("worker").is_empty());
    });
}
