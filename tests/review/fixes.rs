//! A fix says beforehand what it changes, and a grant can be narrowed to what it has used.

use crate::{support::*, *};

#[test]
fn the_fix_of_a_broad_ceiling_also_ends_the_replies_that_would_outlast_it() {
    let w = World::new();
    for thread in [&w.planner, &w.worker] {
        w.change(thread, mode("full-access"));
    }
    w.grant(&w.planner, &["api"]);
    w.planner.send(&w.worker, "work").unwrap();
    let finding = w.finding("broad-ceiling");
    assert_eq!(
        finding["fixEffect"],
        "The grant loses reply and messages to threads above auto-accept-edits. It will get no question or reply about \
         its open hand-offs to worker."
    );
    w.mend(&finding);
    assert!(w.findings("broad-ceiling").is_empty());
    assert_eq!(w.worker.send(&w.planner, "do this").code(), "capability_denied");
}

#[test]
fn a_fix_that_leaves_reach_through_others_says_so_and_its_preview_has_the_finding() {
    let w = World::new();
    for thread in [&w.planner, &w.stranger] {
        w.change(thread, mode("auto"));
    }
    w.change(&w.worker, mode("auto"));
    let low = w.thread("low", "web");
    w.grant_with(&w.planner, &["api"], json!({"maxRuntimeMode": "approval-required"}));
    let onward = w.grant(&w.peer, &["web"]);
    let own = w.grant(&w.planner, &["web"]);
    assert!(w.findings("indirect-reach").is_empty());

    let fix = w.get("/review")["grants"][2]["narrowToUse"].take();
    assert_mentions(fix["fixEffect"].text(), &["hq/planner could still start work in web through api/peer"]);
    let preview = w.get(&format!("/review/fix/{own}"));
    assert_eq!(
        (preview["raises"].each("kind"), preview["raises"].each("grantId")),
        (vec!["indirect-reach".into()], vec![onward])
    );
    let text = w.cli(&format!("review preview {own}")).ok();
    assert_mentions(&text, &["hq/planner reaches web/low by message", "It would raise", "Nothing was changed."]);
    w.planner.send(&low, "it still works").unwrap();
    w.mend(&fix);
    assert_eq!(w.finding("indirect-reach")["reason"], preview["raises"][0]["reason"]);
    assert_mentions(&w.cli(&format!("review preview {own}")).failure(), &["has ended"]);
}

#[test]
fn one_command_narrows_a_grant_to_what_it_has_used() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api", "web"]);
    w.planner.read(&w.worker).unwrap();
    let reviewed = || w.get("/review")["grants"][0].take();
    let expected = json!({
        "usedOperations": ["read"], "unusedOperations": ["list", "send", "wait", "reply"],
        "usedProjectIds": ["api"], "unusedProjectIds": ["web"],
    });
    assert_eq!(reviewed()["use"], expected);
    let command = format!("$ hallpass grant narrow {grant} --to api --operations read");
    assert_mentions(&w.cli("review use").ok(), &["never used: list, send, wait, reply; web", &command]);
    w.mend(&reviewed()["narrowToUse"]);
    assert_eq!(reviewed()["narrowToUse"], Value::Null);
    w.planner.read(&w.worker).unwrap();
    assert_eq!(w.planner.read(&w.stranger).code(), "thread_not_found");
}
