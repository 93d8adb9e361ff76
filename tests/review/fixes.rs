//! A fix says beforehand what it changes, and a grant can be narrowed to what it has used.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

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

#[test]
fn a_grant_that_let_activity_or_a_result_through_has_used_read_or_wait() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let unused = || w.get("/review")["grants"][0]["use"]["unusedOperations"].clone();
    w.planner.send_with(&w.worker, "task", json!({"replyWhenDone": true})).unwrap();
    w.worker.finish(&w.worker.take(), "done").unwrap();
    assert_eq!(unused(), json!(["list", "read", "reply"]));
    assert!(w.planner.handoffs(json!({}))[0]["activity"].is_object());
    assert_eq!(unused(), json!(["list", "reply"]));
}

#[test]
fn a_narrowing_names_the_open_hand_offs_that_it_would_strand() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    w.planner.send(&w.worker, "task").unwrap();
    let effect = || w.get("/review")["grants"][0]["narrowToUse"]["fixEffect"].text().to_owned();
    let stranded = "It will not get the results of its open hand-offs to worker.";
    assert_mentions(&effect(), &[stranded, "no question or reply"]);
    w.worker.drain();
    assert!(!effect().contains("open hand-offs"), "{}", effect());

    w.planner.send(&w.worker, "task").unwrap();
    assert_mentions(&w.cli(&format!("grant narrow {grant} --ops send")).ok(), &[stranded]);
}

#[test]
fn the_fixes_of_the_cycles_leave_none() {
    let mut fixed = 0;
    for seed in 0..4 {
        let (server, mut rng) = (Server::new(), StdRng::seed_from_u64(seed));
        random::PROJECTS.iter().for_each(|id| drop(server.create_thread(id, id, json!({}))));
        for _ in 0..7 {
            let ends = Vec::from_iter(random::PROJECTS.choose_multiple(&mut rng, 2));
            server.grant(ends[0], &[ends[1]]);
        }
        let cycles = server.findings("cycle");
        cycles.iter().for_each(|cycle| server.mend(cycle));
        assert_eq!(server.findings("cycle"), [Value::Null; 0], "seed {seed}");
        fixed += cycles.len();
    }
    assert!(fixed > 0);

    // The newest grant has a twin, so stopping it would break nothing.
    let w = World::new();
    let back = w.grant(&w.worker, &["hq"]);
    w.grant(&w.planner, &["api"]);
    w.grant(&w.planner, &["api"]);
    assert_eq!(w.finding("cycle")["grantId"], back);
    w.mend(&w.finding("cycle"));
    assert!(w.findings("cycle").is_empty());
}
