//! Each finding appears for its cause alone, and its command mends it.

use crate::{support::*, *};

fn soon() -> Value {
    json!({"expiresAt": from_now(3600)})
}

fn kinds(server: &Server) -> Vec<String> {
    server.get("/review")["findings"].each("kind")
}

#[test]
fn only_live_grants_are_reviewed_and_each_is_put_in_words() {
    let w = World::new();
    let end = from_now(3600);
    let live = w.grant_with(&w.planner, &["web", "api"], json!({"expiresAt": end}));
    w.attenuate(&live, json!({"operations": ["read", "send"]}));
    w.revoke(&w.grant(&w.aide, &["api"]));
    w.expire(&w.grant(&w.aide, &["web"]));

    let review = w.cli("review --json").json();
    assert_eq!(review["grants"].each("id"), [live.as_str()]);
    let words = format!(
        "hq/planner may read and send in api, web, until {end}. It may message threads up to approval-required and default."
    );
    assert_eq!(review["grants"][0]["words"], words);
    assert_mentions(&w.cli("review").ok(), &[&format!("{live}  {words}")]);
    assert!(!review.to_string().contains(w.get(&format!("/grants/{live}"))["token"].text()));
}

#[test]
fn a_tight_grant_to_read_has_no_findings() {
    let server = Server::new();
    for (thread, project) in [("planner", "hq"), ("worker", "api")] {
        server.create_thread(thread, project, mode("full-access"));
    }
    server.grant_with("planner", &["api"], merged(soon(), json!({"operations": ["list", "read"]})));
    assert_eq!(kinds(&server), [""; 0]);
    assert_mentions(&server.cli("review --fail-on low").ok(), &["Findings: 0 high, 0 medium, 0 low."]);
}

#[test]
fn no_expiry_and_a_broad_ceiling_are_found_and_mended() {
    let w = World::new();
    w.grant_with(&w.aide, &["web"], merged(soon(), json!({"maxRuntimeMode": "auto-accept-edits"})));
    for ceiling in ["auto", "full-access"] {
        let grant = w.grant_with(&w.planner, &["api"], json!({"maxRuntimeMode": ceiling}));
        for (kind, severity) in [("broad-ceiling", "high"), ("no-expiry", "medium")] {
            let finding = w.finding(kind);
            assert_eq!((finding["severity"].text(), finding["grantId"].text()), (severity, grant.as_str()));
            w.mend(&finding);
            assert!(w.findings(kind).is_empty());
        }
        assert_eq!(w.state(&grant), "active");
    }
}

#[test]
fn fail_on_exits_3_from_its_level_up_and_still_prints_the_review() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let exits = || ["low", "Medium", "high"].map(|level| w.cli(&format!("review --fail-on {level}")).code.unwrap());
    assert_eq!(exits(), [3, 3, 0]);
    w.grant_with(&w.aide, &["api"], json!({"maxRuntimeMode": "auto"}));
    assert_eq!(exits(), [3, 3, 3]);

    let printed: Value = serde_json::from_str(&w.cli("review --json --fail-on high").stdout).unwrap();
    let mut severities = printed["findings"].each("severity");
    severities.dedup();
    assert_eq!(severities, ["high", "medium", "low"]);
    assert_mentions(&w.cli("review --fail-on severe").failure(), &["low, medium, high"]);
    assert_mentions(&w.cli("review --fail-on low who api").failure(), &["--fail-on"]);
    w.crash();
    assert_eq!(w.cli("review --fail-on high").code, Some(1));
}

#[test]
fn what_was_never_used_is_narrowed_away_and_what_was_still_works() {
    let w = World::new();
    let grant = w.grant_with(&w.planner, &["api", "web"], soon());
    assert!(w.findings("unused-projects").is_empty(), "a new grant has had no chance yet");
    w.planner.send(&w.worker, "work").unwrap();
    w.worker.send(&w.planner, "a question").unwrap();
    // Neither a refused call nor a question is a use.
    assert_eq!(w.planner.interrupt(&w.stranger).code(), "capability_denied");
    w.cli("explain planner read stranger").ok();

    let [projects, operations] = ["unused-projects", "unused-operations"].map(|kind| w.finding(kind));
    assert_eq!(projects["fix"], format!("hallpass grant narrow {grant} --to api"));
    assert_eq!(operations["fix"], format!("hallpass grant narrow {grant} --operations send,reply"));
    w.mend(&projects);
    w.mend(&operations);
    assert!(!kinds(&w).iter().any(|kind| kind.starts_with("unused")));
    let calls = [w.planner.send(&w.worker, "more"), w.worker.send(&w.planner, "done"), w.planner.read(&w.worker)];
    assert_eq!(calls.each_ref().map(Outcome::code), ["allowed", "allowed", "capability_denied"]);
}

#[test]
fn a_grant_that_has_gone_unused_for_long_is_found() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    let unused = || {
        w.cli("review --json --unused-for 1s").json()["findings"]
            .list()
            .iter()
            .find(|it| it["kind"] == "unused")
            .cloned()
    };
    let finding = eventually("a second has passed", unused);
    assert!(w.findings("unused").is_empty());
    assert_mentions(finding["reason"].text(), &["has never been used", "more than 1s ago"]);
    w.planner.read(&w.worker).unwrap();
    let finding = eventually("another second has passed", unused);
    assert_mentions(finding["reason"].text(), &["was last used"]);
    w.mend(&finding);
    assert_eq!(w.state(&grant), "revoked");
    assert_mentions(&w.cli("review --unused-for soon").failure(), &["30d"]);
    assert_mentions(w.api("GET", "/review?unusedfor=1d", Value::Null).problem(&[400])["detail"].text(), &["unusedFor"]);
}

#[test]
fn a_cycle_is_found_through_neighbours_and_not_where_modes_break_it() {
    let w = World::new();
    let first = w.grant(&w.planner, &["api"]);
    w.grant(&w.peer, &["web"]);
    assert!(w.findings("cycle").is_empty(), "a right to reply is no cycle");
    let last = w.grant(&w.stranger, &["hq"]);
    let cycle = w.finding("cycle");
    assert_mentions(cycle["reason"].text(), &[&first, &last, "web/stranger messages hq/planner"]);

    w.change(&w.planner, mode("auto"));
    assert!(w.findings("cycle").is_empty(), "nothing can message the planner now");
    w.change(&w.planner, mode("approval-required"));
    w.mend(&cycle);
    assert!(w.findings("cycle").is_empty());
    assert_eq!(w.stranger.send(&w.planner, "round").code(), "capability_denied");
}

#[test]
fn reach_that_nobody_was_granted_is_found() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let onward = w.grant(&w.peer, &["web"]);
    let finding = w.finding("indirect-reach");
    assert_eq!(finding["grantId"], onward);
    assert_mentions(finding["reason"].text(), &["hq/planner may not message web, but can start work there"]);

    let own = w.grant(&w.planner, &["web"]);
    assert!(w.findings("indirect-reach").is_empty());
    w.revoke(&own);
    w.mend(&finding);
    assert!(w.findings("indirect-reach").is_empty());
}

#[test]
fn agents_that_are_unconfined_or_whose_modes_may_not_hold_are_found() {
    let server = Server::with().config("[agents]\nconfine = false\nprofiles.mine.command = 'true'\n").start();
    server.post("/projects", json!({"id": "api", "name": "Api", "path": server.scratch.path()}));
    server.create_thread("known", "api", json!({"agent": "claude"}));
    server.create_thread("custom", "api", json!({"agent": "mine"}));
    server.thread("planner", "hq");
    server.create_thread("idle", "web", json!({}));
    let about = |kind| {
        Vec::from_iter(
            server.findings(kind).iter().map(|it| format!("{} {}", it["severity"].text(), it["threadId"].text())),
        )
    };
    assert_eq!(about("unconfined-agent"), ["high custom", "high known", "medium planner"]);
    assert_mentions(server.findings("unconfined-agent")[0]["reason"].text(), &["confine = false"]);
    assert!(about("declared-modes").is_empty(), "no ceiling rests on them yet");

    server.grant("planner", &["api"]);
    assert_eq!(about("declared-modes"), ["low planner"]);
    assert_eq!(about("unverified-modes"), ["medium custom"]);

    server.post("/threads/planner/join", json!({"confinement": "confined"}));
    server.change("custom", json!({"archived": true}));
    assert_eq!(about("unconfined-agent"), ["high known"]);
}

#[test]
fn a_review_leaves_no_trace_and_shows_through_a_pause() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    let before = w.reach(&w.planner)["direct"].take();
    w.cli("pause").ok();
    let log = w.items("/audit");
    assert_eq!(w.reach(&w.planner)["direct"], before);
    for command in ["review", "review reach planner", "review who api"] {
        assert_mentions(&w.cli(command).ok(), &["paused", &grant]);
    }
    assert_eq!((w.items("/audit"), w.get(&format!("/grants/{grant}"))["lastUsedAt"].take()), (log, Value::Null));
}

#[test]
fn a_right_to_reply_that_outlasts_a_broad_ceiling_is_found_and_mended() {
    let w = World::new();
    for thread in [&w.planner, &w.worker] {
        w.change(thread, mode("full-access"));
    }
    let grant = w.grant_with(&w.planner, &["api"], soon());
    w.planner.send(&w.worker, "work").unwrap();
    w.attenuate(&grant, json!({"maxRuntimeMode": "auto-accept-edits"}));
    let left = w.finding("broad-ceiling");
    assert_mentions(left["reason"].text(), &["api/worker", "reply", "full-access"]);
    w.mend(&left);
    assert!(w.findings("broad-ceiling").is_empty());
    assert_eq!(w.worker.send(&w.planner, "do this").code(), "capability_denied");
}

#[test]
fn among_findings_of_one_kind_the_broadest_mode_comes_first() {
    let w = World::new();
    (0..20).for_each(|_| drop(w.grant_with(&w.planner, &["api"], json!({"maxRuntimeMode": "auto"}))));
    let broadest = w.grant_with(&w.planner, &["web"], json!({"maxRuntimeMode": "full-access"}));
    assert_eq!(w.get("/review")["findings"][0]["grantId"], broadest);
}
