//! `hallpass trace`

use crate::support::*;

fn shape(trace: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let from = it["senderThreadId"].as_str().unwrap_or("user");
        format!("{} {from}>{} {}", it["depth"], it["threadId"].text(), it["kind"].text())
    };
    trace["messages"].list().iter().map(line).collect()
}

#[test]
fn a_trace_follows_work_through_neighbours_replies_and_results() {
    let w = World::new();
    w.grant(&w.planner, &["api", "web"]);
    w.grant(&w.peer, &["web"]);
    w.say(&w.planner, "ship it");
    let id = w.planner.take()["correlationId"].text().to_owned();
    w.planner.send_with(&w.worker, "do the API", json!({"replyWhenDone": true})).unwrap();
    w.planner.send(&w.stranger, "do the page").unwrap();
    w.planner.send_with(&w.stranger, "another matter", json!({"correlationId": "other"})).unwrap();
    let work = w.worker.take();
    w.worker.send(&w.peer, "help me").unwrap();
    w.peer.take();
    w.peer.send(&w.stranger, "\u{1b}[2Jand you\nforged line").unwrap();
    w.worker.send(&w.planner, "a question").unwrap();
    w.worker.finish(&work, "done").unwrap();

    let trace = w.cli(&format!("--json trace ' {id} '")).json();
    let expected = [
        "0 user>planner user",
        "1 planner>worker send",
        "2 worker>peer send",
        "3 peer>stranger send",
        "2 worker>planner reply",
        "2 worker>planner result",
        "1 planner>stranger send",
    ];
    assert_eq!(shape(&trace), expected);
    assert_eq!(trace["messages"][1]["status"], "completed");

    let text = w.cli(&format!("trace {id}")).ok();
    assert_eq!(text.lines().count(), expected.len(), "{text}");
    assert!(text.contains("└ hq/planner → api/worker (send, gr_") && !text.contains('\u{1b}'), "{text}");
    assert!(w.cli("trace cor_none").failure().contains("no message has crossed projects"));
}

#[test]
fn a_trace_outlives_its_threads_and_takes_any_id() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.planner.send_with(&w.worker, "secret", json!({"correlationId": "../a b?"})).unwrap();
    w.delete("/threads/worker");
    let trace = w.cli("--json trace '../a b?'").json();
    assert_eq!(shape(&trace), ["0 planner>worker send"]);
    assert_eq!(trace["messages"][0]["excerpt"], Value::Null);
}

#[test]
fn a_trace_has_results_that_were_waited_for_and_says_where_it_stops() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.planner.send_with(&w.worker, "work", json!({"correlationId": "job"})).unwrap();
    let run = w.worker.take();
    w.worker.send(&w.peer, "this leads nowhere else").unwrap();
    w.worker.finish(&run, &"x".repeat(201)).unwrap();
    w.planner.wait(&w.worker).unwrap();
    let trace = w.cli("--json trace job").json();
    assert_eq!(shape(&trace), ["0 planner>worker send", "1 worker>peer send", "1 worker>planner result"]);
    let result = &trace["messages"][2];
    assert_eq!((&result["notSent"], &result["excerptCut"], &trace["gaps"]), (&json!(true), &json!(true), &json!([])));
    w.delete("/threads/worker");
    assert!(w.cli("trace job").ok().contains("The thread worker was deleted"));
}
