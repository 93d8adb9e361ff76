//! `review --into`, and the reach that hand-offs give.

use crate::{support::*, *};

#[test]
fn a_result_and_a_question_start_work_in_a_broader_thread_that_asked() {
    let w = World::new();
    w.change(&w.planner, mode("full-access"));
    let grant = w.grant(&w.planner, &["web"]);
    let way =
        "web/stranger reaches hq/planner by result, question, a reply that is held, being read and being waited on";
    let expected = [
        "Unasked, hq/planner can read, edit files and run any command",
        &format!("{way} ({grant})"),
        "in full-access and default: web/stranger returns a result to hq/planner",
        "The agent of api/worker is not confined",
    ];
    assert_mentions(&w.cli("review --into planner").ok(), &expected);
    assert_eq!(w.get("/review")["arrows"][0]["backRuntimeMode"], "full-access");
    assert_eq!(w.api("GET", "/review/into/nobody", Value::Null).problem(&[404])["code"], "thread_not_found");
}

#[test]
fn a_start_reaches_a_project_with_no_threads_in_the_modes_that_the_real_one_gets() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.project("empty");
    w.change(&w.planner, mode("auto"));
    let terms = json!({"operations": ["send", "start", "cancel"], "maxRuntimeMode": "auto-accept-edits"});
    w.grant_with(&w.planner, &["empty"], terms);
    let start =
        || w.planner.call("handoff_start", json!({"projectId": "empty", "message": "work", "replyWhenDone": false}));
    assert_eq!((w.who("empty")["waysIn"].take(), start().code()), (json!([]), "capability_denied"));

    w.allow_starts("empty");
    let who = w.who("empty");
    assert_eq!(who["waysIn"][0]["via"], json!(["start", "send", "cancel"]));
    let path = &who["influencedBy"][0];
    assert_mentions(path["words"].text(), &["hq/planner starts a new thread in empty"]);
    let started = w.get(&format!("/threads/{}", start().unwrap()["threadId"].text()));
    assert_eq!((path["runtimeMode"].text(), started["runtimeMode"].text()), ("auto-accept-edits", "auto-accept-edits"));
}

#[test]
fn a_project_whose_folder_nests_with_its_own_is_a_way_in() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    let shares = || {
        w.ways_into("worker")["bypasses"]
            .list()
            .iter()
            .any(|it| it["kind"] == "shared-folder" && it["from"]["projectId"] == "web")
    };
    assert!(!shares());
    let inner = std::path::Path::new(w.get("/projects/api")["path"].text()).join("site");
    std::fs::create_dir(&inner).unwrap();
    w.patch("/projects/web", json!({"path": inner}));
    assert!(shares());
}

#[test]
fn threads_that_could_be_started_in_several_modes_are_one_way_in() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    w.patch("/projects/api", json!({"confine": false}));
    w.change(&w.planner, mode("auto"));
    for starter in [&w.planner, &w.stranger] {
        w.grant_with(starter, &["api"], json!({"operations": ["send", "start", "read", "wait"]}));
    }
    for thread in ["worker", "planner"] {
        let shown = w.cli(&format!("review --into {thread} --all")).ok();
        assert_mentions(&shown, &["a new thread in api reaches", "The agent of a new thread in api"]);
        for section in shown.split("\n\n") {
            let lines = std::collections::BTreeSet::from_iter(section.lines());
            assert_eq!(lines.len(), section.lines().count(), "{section}");
        }
    }
}
