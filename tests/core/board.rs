//! The user's list of hand-offs: finding one, and what its row says of how it went.

use crate::*;

#[test]
fn a_hand_off_is_found_by_its_words_and_its_date() {
    let (w, _) = granted();
    w.planner.send(&w.worker, &format!("{} Größe totals", "x".repeat(3000))).unwrap();
    w.worker.finish(&w.worker.take(), "Refunds too").unwrap();
    w.planner.send(&w.stranger, "Add /login").unwrap();
    w.patch("/projects/web", json!({"name": "Shop"}));
    for (filter, wanted) in [
        ("--search GRÖßE", &["worker"][..]),
        ("--search shop", &["stranger"]),
        ("--search planner --status queued", &["stranger"]),
        ("--search api/worker", &["worker"]),
        ("--search nowhere", &[]),
        ("--until 2999-01-01", &["stranger", "worker"]),
        ("--until 1h", &[]),
    ] {
        assert_eq!(w.cli(&format!("handoffs --json {filter}")).json()["items"].each("threadId"), wanted, "{filter}");
    }
    let found = w.items("/handoffs?search=+refunds+TOTALS");
    assert_eq!(found.each("task"), ["x".repeat(2000)]);
    assert_eq!(w.items("/handoffs?search=refunds+login"), json!([]));
    w.api("GET", &format!("/handoffs?search={}", "x".repeat(201)), Value::Null).problem(&[400]);
}

#[test]
fn a_deleted_workers_row_stays_without_its_texts() {
    let (w, grant) = granted();
    w.worker.finish(&w.planner.engage(&w.worker), "built").unwrap();
    w.planner.send(&w.worker, "never begun").unwrap();
    w.patch("/threads/worker", json!({"title": "Builder"}));
    w.delete("/threads/worker");
    w.restart();
    let rows = w.items("/handoffs?projectId=api&search=builder");
    assert_eq!(rows.each("status"), ["cancelled", "completed"]);
    assert_fields(&rows[1], json!({"workerDeleted": true, "grantId": grant, "task": null, "result": null}));
    assert_eq!(w.items("/handoffs?status=completed").each("title"), ["Builder"]);
    w.delete("/threads/planner");
    assert_eq!(w.items("/handoffs"), json!([]));
}

#[test]
fn a_row_says_that_its_result_was_withheld_and_then_dropped() {
    let (w, grant) = granted();
    for to in [&w.worker, &w.peer, &w.stranger] {
        w.planner
            .call("t3_thread_send", json!({"threadId": to.as_ref(), "message": "task", "replyWhenDone": true}))
            .unwrap();
    }
    let undelivered = || Value::from_iter(w.items("/handoffs").list().iter().map(|row| row["undelivered"].clone()));
    w.worker.finish(&w.worker.take(), "in time").unwrap();
    w.expire(&grant);
    for late in [&w.peer, &w.stranger] {
        late.finish(&late.take(), "late").unwrap();
    }
    assert_eq!(undelivered(), json!(["withheld", "withheld", null]));
    w.delete("/threads/peer");
    assert_eq!(undelivered(), json!(["withheld", "dropped", null]));
    w.revoke(&grant);
    assert_eq!(undelivered(), json!(["dropped", "dropped", null]));
}

#[test]
fn a_row_says_that_its_question_is_held() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    w.grant(&w.planner, &["api"]);
    w.planner.engage(&w.worker);
    let held = ["a?", "b?"].map(|text| {
        w.worker.ask(text).unwrap();
        w.items("/handoffs")[0]["questionHeldReason"].take()
    });
    assert_eq!(held, [Value::Null, json!("loop_limit")]);
}

#[test]
fn a_grant_is_renewed_without_its_deleted_projects() {
    let w = World::new();
    w.project("gone");
    let [both, only] = [&["api", "gone"][..], &["gone"]].map(|projects| w.grant(&w.planner, projects));
    w.expire_soon(&only);
    w.expire(&both);
    w.delete("/projects/gone");
    assert_eq!(w.get(&format!("/grants/{}", w.renew(&both)))["targetProjectIds"], json!(["api"]));
    let refusal = w.api("POST", &format!("/grants/{only}/renew"), json!({"expiresAt": from_now(60)})).problem(&[409]);
    assert!(refusal["detail"].text().contains("none of its projects is left"), "{refusal}");
}

#[test]
fn a_revoke_says_which_results_it_drops_and_the_list_marks_them() {
    let w = World::new();
    let (queued, withheld) = (w.grant(&w.planner, &["api"]), w.grant(&w.aide, &["api"]));
    for sender in [&w.planner, &w.aide] {
        sender.send_with(&w.worker, "task", json!({"replyWhenDone": true})).unwrap();
    }
    w.expire(&withheld);
    w.worker.drain();

    let said = w.cli(&format!("grant revoke {queued} --cancel-queued")).ok();
    assert!(said.contains("Results among those: 1. They are dropped"), "{said}");
    let said = w.cli(&format!("grant revoke {withheld}")).ok();
    assert!(said.contains("It will never get its withheld result."), "{said}");
    assert!(w.items("/handoffs").list().iter().all(|it| it["undelivered"] == "dropped"));
    assert_eq!(w.cli(&format!("grant revoke {queued}")).ok().trim(), format!("Revoked {queued}."));
}
