//! `review reach`, `review who` and `grant create --dry-run`

use crate::{support::*, *};

/// The planner can message the worker alone, and the worker's neighbour holds a grant to `web`.
fn chain() -> (World, [String; 2]) {
    let w = World::new();
    for thread in [&w.planner, &w.worker, &w.peer, &w.stranger] {
        w.change(thread, mode("auto"));
    }
    w.change(&w.aide, json!({"archived": true}));
    let only_send = json!({"operations": ["send"]});
    let grants = [w.grant_with(&w.planner, &["api"], only_send.clone()), w.grant_with(&w.peer, &["web"], only_send)];
    (w, grants)
}

#[test]
fn a_path_through_another_threads_grant_is_given_from_both_ends_with_its_mode() {
    let (w, [first, second]) = chain();
    let words = format!("hq/planner messages api/peer ({first}), which messages web/stranger ({second})");
    assert_mentions(&w.cli("review reach Planner").ok(), &[&format!("web\n    in auto and default: {words}")]);
    let neighbour = format!("api/worker messages api/peer (own project), which messages web/stranger ({second})");
    assert_mentions(&w.cli("review who web").ok(), &[&words, &neighbour]);
    assert_eq!(w.cli("review who web --json").json(), w.who("web"));
    assert_eq!(w.planner.send(&w.stranger, "directly").code(), "thread_not_found");

    w.revoke(&second);
    assert_mentions(&w.cli("review who web").ok(), &["No thread outside the project reaches one in it."]);
}

#[test]
fn a_reply_counts_before_any_message_and_is_told_apart_when_it_would_be_held() {
    let w = World::new();
    let grant = w.grant_with(&w.planner, &["web"], json!({"operations": ["send", "reply"]}));
    let to_planner = |effect| paths(&w.who("hq")["influencedBy"], effect);
    assert_eq!(to_planner("work"), [format!("web/stranger replies to hq/planner ({grant})")]);
    w.change(&w.planner, mode("auto"));
    assert_eq!(to_planner("work"), [""; 0]);
    assert_eq!(
        to_planner("release"),
        [format!("web/stranger replies to hq/planner ({grant}; held until you release it)")]
    );
}

#[test]
fn reading_carries_words_the_other_way_and_attachments_count() {
    let w = World::new();
    w.say_with(&w.planner, "look", json!({"attachedThreadIds": ["stranger"]}));
    let who = w.who("web");
    assert_eq!(
        paths(&who["readBy"], "read"),
        [
            "hq/planner reads web/stranger (attached)",
            "hq/aide messages hq/planner (own project), which reads web/stranger (attached)"
        ]
    );
    assert_eq!(paths(&w.who("hq")["influencedBy"], "text"), ["web/stranger is read by hq/planner (attached)"]);
    w.delete("/threads/planner/attachments/stranger");
    assert_eq!(w.who("web")["readBy"], json!([]));
}

#[test]
fn a_grant_to_a_project_with_no_threads_yet_is_still_shown() {
    let w = World::new();
    w.project("empty");
    let grant = w.grant(&w.planner, &["empty"]);
    assert_eq!(w.who("empty")["grants"].each("id"), [grant.as_str()]);
    let arrows = w.get("/review")["arrows"].take();
    assert_eq!((&arrows[0]["to"]["projectId"], &arrows[0]["grantIds"]), (&json!("empty"), &json!([grant])));
}

#[test]
fn a_long_path_keeps_its_ends_and_its_length() {
    let server = Server::new();
    for at in 0..=40 {
        server.create_thread(&format!("t{at}"), &format!("p{at}"), json!({}));
    }
    for at in 0..40 {
        server.grant_with(format!("t{at}"), &[&format!("p{}", at + 1)], json!({"operations": ["send"]}));
    }
    let reach = server.reach("t0");
    let path = reach["influences"].list().iter().find(|path| path["to"]["threadId"] == "t40").unwrap();
    assert_eq!((path["length"].as_u64(), path["steps"].list().len()), (Some(40), 32));
    assert_mentions(path["words"].text(), &["p0/t0 messages p1/t1", "and so on for 8 steps", "messages p40/t40"]);
}

#[test]
fn a_dry_run_shows_indirect_reach_and_who_shares_it_and_mints_nothing() {
    let w = World::new();
    let onward = w.grant(&w.peer, &["web"]);
    let log = w.items("/audit");
    assert_mentions(
        &w.cli("grant create planner --to api --dry-run").ok(),
        &[
            "Would grant: hq/planner may list, read, send and wait in api",
            &format!("hq/planner messages api/peer (the new grant), which messages web/stranger ({onward})"),
            "api/worker replies to hq/planner (the new grant)",
            "hq/aide messages hq/planner (own project)",
            "indirect-reach",
            "no-expiry",
            "Nothing was granted.",
        ],
    );
    assert_eq!((w.items("/grants").each("id"), w.items("/audit")), (vec![onward], log));
    assert_eq!(w.planner.read(&w.worker).code(), "thread_not_found");

    w.grant(&w.planner, &["api"]);
    assert_mentions(&w.cli("grant create planner --to api --dry-run").ok(), &["no more of today's threads"]);
}

#[test]
fn a_dry_run_is_refused_just_as_minting_is() {
    let w = World::new();
    for terms in [
        json!({"targetProjectIds": ["hq"]}),
        json!({"targetProjectIds": ["nowhere"]}),
        json!({"operations": []}),
        json!({"expires": "2h"}),
        json!({"sourceThreadId": "nobody"}),
    ] {
        let body = merged(json!({"sourceThreadId": "planner", "targetProjectIds": ["api"]}), terms);
        let [preview, mint] =
            ["/review/preview", "/grants"].map(|path| w.api("POST", path, body.clone()).problem(&[400, 404]));
        assert_eq!(preview, mint);
    }
}

#[test]
fn an_unknown_thread_or_project_is_an_error_and_not_an_empty_answer() {
    let w = World::new();
    assert_eq!(w.api("GET", "/review/reach/nobody", Value::Null).problem(&[404])["code"], "thread_not_found");
    assert_eq!(w.api("GET", "/review/who/nowhere", Value::Null).problem(&[404])["code"], "project_not_found");
    assert_mentions(&w.cli("review who nowhere").failure(), &["hallpass project list"]);
}

#[test]
fn a_chain_of_reads_shows_from_both_of_its_ends() {
    let w = World::new();
    let reading = json!({"operations": ["read"]});
    w.grant_with(&w.planner, &["api"], reading.clone());
    w.grant_with(&w.worker, &["web"], reading);
    let chain =
        |all: &Value| paths(all, "text").into_iter().find(|it| it.starts_with("web/") && it.contains("hq/planner"));
    let from_hq = chain(&w.who("hq")["influencedBy"]).unwrap();
    assert_eq!(chain(&w.who("web")["spreadsTo"]).unwrap(), from_hq);
    assert_mentions(&w.cli("review who web").ok(), &["Its words can also get to", "hq/planner"]);
}

#[test]
fn a_budget_that_is_used_up_starts_no_work_and_hides_no_new_reach() {
    let w = World::new();
    w.grant_with(&w.aide, &["api"], json!({"maxTasks": 1}));
    let works = || paths(&w.reach("aide")["influences"], "work").into_iter().filter(|it| it.contains("api/")).count();
    assert_eq!(works(), 2);
    w.aide.send(&w.worker, "task").unwrap();
    assert_eq!((w.aide.send(&w.peer, "task").code(), works()), ("grant_exhausted", 0));
    assert_mentions(&w.cli("grant create planner --to api --dry-run").ok(), &["It could newly start work in"]);
}
