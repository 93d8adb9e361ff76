//! Whatever a tool is given, it answers or names what is wrong, and gives away nothing that is out of reach.

use std::{cell::RefCell, collections::BTreeSet};

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::*;

const SECRET: &str = "only for the stranger";

fn anything(words: Vec<String>) -> impl Strategy<Value = Value> {
    let edges = json!([
        null,
        true,
        0,
        1,
        -1,
        0.5,
        1e308,
        -1e308,
        i64::MAX,
        i64::MIN,
        u64::MAX,
        u32::MAX,
        "",
        " ",
        "\0",
        "NaN",
        "inf",
        "-0",
        "1e999",
        "18446744073709551616",
        "[",
        "[\"idle\"]",
        ",,",
        "\u{feff}",
        "run_",
        "é".repeat(300),
    ]);
    let single = prop_oneof![
        4 => select(edges.list().to_vec()),
        3 => select(words.clone()).prop_map(Value::from),
        1 => (select(words), any::<Index>(), ".{0,2}").prop_map(|(word, at, end)| {
            json!(word[..at.index(word.len())].to_owned() + &end)
        }),
        1 => (0..40).prop_map(Value::from),
        1 => any::<String>().prop_map(Value::from),
    ];
    single.prop_recursive(2, 4, 8, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(".?", inner, 0..3).prop_map(|it| json!(it))
        ]
    })
}

#[test]
fn no_arguments_make_a_tool_fail() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("hq");
    let grant = w.grant(&w.planner, &["api"]);
    w.say(&w.stranger, SECRET);
    w.stranger.take();
    let done = w.planner.send(&w.worker, "größe 😀 task").unwrap();
    w.worker.finish(&w.worker.take(), "größe 😀 answer").unwrap();
    w.aide.send(&w.planner, "größe 😀 order").unwrap();
    let (own, item) = (w.planner.take(), w.timeline(&w.worker)[0]["itemId"].take());
    let asked = w.planner.ask("größe 😀 question").unwrap();
    let file = w.give_file("hq", "spec.md");
    let words = "planner aide worker stranger hq api web auto queue steer restart activity idle running failed true";
    let ids = [&grant, &w.environment_id(), done["runId"].text(), own["runId"].text(), item.text()].map(String::from);
    let value = anything(words.split(' ').map(String::from).chain(ids).collect());
    let tools = w.planner.rpc("tools/list", json!({})).send().ok()["result"]["tools"].list().to_vec();

    let cases = size("HALLPASS_TEST_CALLS", 600);
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let (allowed, codes) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));
    let call = (select(tools.clone()), select(&["aide", "worker"][..]), vec((any::<Index>(), value), 0..4));
    let outcome = TestRunner::new(config).run(&call, |(tool, target, changes)| {
        // A call that works, with a few arguments changed, gets further than one that is all noise.
        let mut arguments = json!({"threadId": target, "message": "task", "result": "done", "timeoutMs": 0});
        match tool["name"].text() {
            "thread_finish" => arguments["runId"] = own["runId"].clone(),
            "handoff_cancel" => arguments["runId"] = done["runId"].clone(),
            "handoff_start" => arguments["projectId"] = json!("hq"),
            "handoff_attach" => arguments["files"] = json!([file]),
            "handoff_ask" => arguments["questionRunId"] = asked["questionRunId"].clone(),
            "grant_request" => arguments = json!({"projects": ["web"], "reason": "to help"}),
            _ => {}
        }
        let names = Vec::from_iter(tool["inputSchema"]["properties"].as_object().unwrap().keys());
        for (name, value) in changes {
            arguments[name.get(&names)] = value;
        }
        // The calls that can block would do so for any timeout that they accept.
        let timeout = arguments["timeoutMs"].as_str().map_or(arguments["timeoutMs"].to_string(), |it| it.trim().into());
        if ["", "null"].contains(&timeout.as_str()) || timeout.parse().is_ok_and(|number: f64| number > 40.0) {
            arguments["timeoutMs"] = json!(1);
        }
        let response = w.planner.tool_request(tool["name"].text(), arguments).send();
        let answer = response.answer();
        prop_assert!(answer.code() != "unavailable" && !response.text.contains(SECRET), "{answer:?}");
        allowed.borrow_mut().extend(answer.is_ok().then(|| tool["name"].text().to_owned()));
        codes.borrow_mut().insert(answer.code().to_owned());
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    println!("{cases} calls met {:?}", codes.borrow());
    assert_eq!(allowed.borrow().len(), tools.len());
    assert!(codes.borrow().contains("invalid_request") && !w.log().contains("panicked"));
    assert_eq!((w.queue(&w.stranger), w.get("/threads/stranger")["status"].take()), (json!([]), json!("running")));
}
