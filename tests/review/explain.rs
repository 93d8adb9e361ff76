//! `hallpass explain`

use crate::{support::*, *};

fn explain(w: &World, call: &str) -> Value {
    let output = w.cli(&format!("explain --json {call}"));
    let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.code, Some(if answer["allowed"] == true { 0 } else { 3 }));
    answer
}

#[test]
fn each_verdict_is_that_of_the_real_call_and_names_its_rule() {
    let w = World::new();
    let (broad, gone) = (w.thread_with("broad", "api", mode("auto")), w.thread("gone", "api"));
    w.change(&gone, json!({"archived": true}));
    w.grant_with(&w.planner, &["api"], json!({"maxRuntimeMode": "full-access"}));
    w.revoke(&w.grant(&w.aide, &["web"]));
    w.say_with(&w.peer, "look", json!({"attachedThreadIds": ["stranger"]}));
    let steer = json!({"mode": "steer"});
    for (call, real, rule) in [
        ("planner read aide", w.planner.read(&w.aide), "own project"),
        ("planner send worker", w.planner.send(&w.worker, "x"), "holds the grant"),
        ("planner wait worker", w.planner.wait(&w.worker), "holds the grant"),
        ("planner list Api", w.planner.list(json!({"projectId": "api"})), "holds the grant"),
        ("planner list web", w.planner.list(json!({"projectId": "web"})), "no grant, attachment or right to reply"),
        ("planner read stranger", w.planner.read(&w.stranger), "no grant, attachment or right to reply"),
        ("planner send broad", w.planner.send(&broad, "x"), "broader than planner's own"),
        ("planner send planner", w.planner.send(&w.planner, "x"), "to itself"),
        ("planner send gone", w.planner.send(&gone, "x"), "is archived"),
        ("gone read worker", gone.read(&w.worker), "makes no calls"),
        ("planner interrupt worker", w.planner.interrupt(&w.worker), "cannot be steered"),
        ("planner send worker --mode steer", w.planner.send_with(&w.worker, "x", steer.clone()), "cannot be steered"),
        ("planner send aide --mode steer", w.planner.send_with(&w.aide, "x", steer), "cannot be steered"),
        ("worker send planner", w.worker.send(&w.planner, "x"), "this is a reply"),
        ("worker read planner", w.worker.read(&w.planner), "a right to reply allows a queued message"),
        ("peer read stranger", w.peer.read(&w.stranger), "you attached"),
        ("peer send stranger", w.peer.send(&w.stranger, "x"), "can only be read"),
        ("aide read stranger", w.aide.read(&w.stranger), "revoked"),
    ] {
        let answer = explain(&w, call);
        assert_eq!(answer["code"].as_str().unwrap_or("allowed"), real.code(), "{call}");
        assert_mentions(answer["reason"].text(), &[rule]);
    }
    w.cli("pause").ok();
    assert_eq!(explain(&w, "planner read worker")["code"], "paused");
}

#[test]
fn the_caveat_that_refuses_is_named_with_its_block() {
    let w = World::new();
    for thread in [&w.planner, &w.worker] {
        w.change(thread, mode("auto"));
    }
    let grant = w.grant(&w.planner, &["api"]);
    w.attenuate(&grant, json!({"operations": ["send"]}));
    w.attenuate(&grant, json!({"maxRuntimeMode": "approval-required"}));
    assert_eq!(
        w.cli("explain planner read worker").stdout,
        format!(
            "Refused (capability_denied) under {grant}: the grant does not list \"read\".\n  \
             block 1: check if operation($x), {{\"send\"}}.contains($x)\n"
        )
    );
    assert_eq!(
        explain(&w, "planner send worker")["caveats"],
        json!([{"block": 2, "datalog": "check if runtime_mode($x), {\"approval-required\"}.contains($x)"}])
    );
}

#[test]
fn at_moves_the_clock_and_grant_picks_the_grant() {
    let w = World::new();
    let end = from_now(3600);
    let brief = w.grant_with(&w.planner, &["api"], json!({"expiresAt": end}));
    assert_eq!(explain(&w, "planner read worker --at 30m")["grantId"], brief);
    for at in ["2h", &end, "2999-01-31"] {
        let answer = explain(&w, &format!("planner read worker --at {at}"));
        assert_eq!(answer["code"], "grant_expired");
        assert_eq!(answer["caveats"][0]["datalog"], format!("check if time($t), $t < {end}"));
    }
    let lasting = w.grant(&w.planner, &["api"]);
    assert_eq!(explain(&w, "planner read worker --at 2h")["grantId"], lasting);
    assert_eq!(explain(&w, &format!("planner read worker --at 2h --grant {brief}"))["code"], "grant_expired");
    assert_mentions(&w.cli("explain planner read worker --at 01/02/2027").failure(), &["either way round"]);
    assert_mentions(&w.cli("explain planner read worker --mode queue").failure(), &["takes no mode"]);
    assert_mentions(&w.cli("explain planner delete worker").failure(), &["list, read, send, wait, interrupt, reply"]);
}

#[test]
fn a_reply_can_be_asked_about_before_the_message_and_says_when_it_would_be_held() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    assert_eq!(explain(&w, "worker send planner")["code"], "thread_not_found");
    assert_mentions(&w.cli("explain worker reply planner").ok(), &["Allowed", "once the target has messaged worker"]);
    w.change(&w.planner, mode("auto"));
    assert_mentions(&w.cli("explain worker reply planner").ok(), &["Held (mode_ceiling)"]);
    assert_eq!(explain(&w, "stranger reply planner")["code"], "thread_not_found");
}

#[test]
fn start_cancel_and_ask_are_explained_as_their_tools_answer() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    w.grant(&w.planner, &["api"]);
    w.grant_with(&w.aide, &["api", "web"], json!({"operations": EVERY_OPERATION}));
    let (running, queued) = (w.planner.send(&w.worker, "a").unwrap(), w.planner.send(&w.worker, "b").unwrap());
    w.worker.take();
    for (call, real, rule) in [
        ("planner start api", w.planner.start_worker("api", json!({})), "start"),
        ("aide start api", w.aide.start_worker("api", json!({})), "holds the grant"),
        ("aide start web", w.aide.start_worker("web", json!({})), "not allowed any agent"),
        ("worker ask planner", w.worker.ask("which?"), "may reply"),
        ("planner cancel worker", w.planner.cancel(&running), "cancel"),
        ("planner cancel-queued worker", w.planner.cancel(&queued), "holds the grant"),
    ] {
        let answer = explain(&w, call);
        assert_eq!(answer["code"].as_str().unwrap_or("allowed"), real.code(), "{call}");
        assert_mentions(answer["reason"].text(), &[rule]);
    }
}

#[test]
fn a_send_that_the_loop_limit_would_hold_is_explained_as_held() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    w.grant(&w.planner, &["api"]);
    for held in [Value::Null, json!("loop_limit")] {
        assert_eq!(explain(&w, "planner send worker")["heldReason"], held);
        assert_eq!(w.planner.send(&w.worker, "x").unwrap()["heldReason"], held);
    }
}
