//! Long lists come in pages and long texts in pieces. The harness checks that every result is under 64 KiB.

use crate::*;

/// The longest message, of characters that take one to six bytes in JSON.
fn longest() -> String {
    "a\u{1}é\"😀\\\n漢".chars().cycle().take(120_000).collect()
}

/// Joins the pieces of `field`, asking `piece` for each offset in turn.
fn reassemble(field: &str, piece: impl Fn(usize) -> Value) -> String {
    let mut whole = String::new();
    loop {
        let holder = piece(whole.chars().count());
        assert_ne!(holder[field], "", "a piece must make progress");
        whole += holder[field].text();
        if holder["textTruncated"] != true {
            assert!(holder["nextTextOffset"].is_null());
            return whole;
        }
        assert_eq!(holder["nextTextOffset"], whole.chars().count());
    }
}

#[test]
fn the_longest_text_arrives_whole_through_the_inbox_a_wait_and_a_read() {
    let (w, _) = granted();
    let text = longest();
    let sent = w.planner.send(&w.worker, &text).unwrap();
    let inbox = |at| w.worker.call("thread_inbox", json!({"textOffset": at})).unwrap()["run"].take();
    assert!(reassemble("text", inbox) == text);
    w.worker.finish(&sent, &text).unwrap();
    assert!(reassemble("result", |at| w.planner.wait_with(&w.worker, json!({"textOffset": at})).unwrap()) == text);
    for item in w.timeline(&w.worker).each("itemId") {
        let read = |at| w.planner.read_with(&w.worker, json!({"itemId": item, "textOffset": at})).unwrap();
        assert!(reassemble("text", |at| read(at)["items"][0].take()) == text);
    }
}

#[test]
fn an_item_is_cut_at_max_chars_per_item_counted_in_characters() {
    let w = World::new();
    w.say(&w.worker, "größer😀als");
    w.say(&w.worker, &"x".repeat(20_001));
    w.worker.drain();
    let items = |arguments| w.peer.read_with(&w.worker, arguments).unwrap()["items"].take();
    let cut = &items(json!({"maxCharsPerItem": 7}))[0];
    assert_fields(cut, json!({"text": "größer😀", "textTruncated": true, "nextTextOffset": 7}));
    assert_fields(&items(json!({"maxCharsPerItem": 10}))[0], json!({"text": "größer😀als", "textTruncated": false}));
    assert_eq!(items(json!({"itemId": cut["itemId"], "textOffset": 7})).each("text"), ["als"]);
    assert_eq!(items(json!({"itemId": cut["itemId"], "textOffset": 999})).each("text"), [""]);
    assert_eq!(items(json!({}))[2]["nextTextOffset"], 20_000);
}

#[test]
fn an_item_is_found_only_in_its_own_thread() {
    let w = World::new();
    for (thread, text) in [(&w.worker, "open"), (&w.stranger, "secret")] {
        w.say(thread, text);
        thread.take();
    }
    let answer = w.peer.read_with(&w.worker, json!({"itemId": w.timeline(&w.stranger)[0]["itemId"]}));
    assert!(!format!("{answer:?}").contains("secret"));
    assert_mentions(w.peer.read_with(&w.worker, json!({"itemId": "nonsense"})).refused("invalid_request"), &["itemId"]);
}

#[test]
fn a_read_pages_by_position() {
    let w = World::new();
    let said = ["a", "b", "c"].map(|text| w.say(&w.worker, text)["runId"].text().to_owned());
    w.worker.drain();
    let read = |arguments| w.peer.read_with(&w.worker, arguments).unwrap();
    let first = read(json!({"limit": 4, "afterPosition": -1, "runLimit": 2}));
    assert_eq!(first["items"].each("text"), ["a", "done", "b", "done"]);
    assert_eq!(first["recentRuns"].each("runId"), [&*said[2], &*said[1]]);
    assert_fields(&first, json!({"nextPosition": 3, "hasMore": true}));
    assert_fields(&read(json!({"limit": 2, "afterPosition": 3})), json!({"nextPosition": 5, "hasMore": false}));
    assert_fields(&read(json!({"afterPosition": 5})), json!({"items": [], "nextPosition": null, "hasMore": false}));
    assert_eq!(read(json!({"afterPosition": 0}))["items"][0]["position"], 1, "position 0 is not absence");
}

#[test]
fn a_page_that_would_be_too_large_is_shortened_and_skips_nothing() {
    let w = World::new();
    for _ in 0..8 {
        w.say(&w.worker, &"😀\u{1}".repeat(9_000));
    }
    w.worker.drain();
    let (mut positions, mut after) = (Vec::new(), json!(-1));
    loop {
        let arguments = json!({"afterPosition": after, "limit": 100, "maxCharsPerItem": 1_000_000});
        let page = w.peer.read_with(&w.worker, arguments).unwrap();
        positions.extend(page["items"].list().iter().map(|item| item["position"].as_u64().unwrap()));
        if page["hasMore"] == false {
            break;
        }
        assert!(page["nextPosition"].as_i64() > after.as_i64());
        after = page["nextPosition"].clone();
    }
    assert_eq!(positions, Vec::from_iter(0..16));
}

#[test]
fn a_list_is_filtered_and_puts_the_latest_change_first() {
    let (w, _) = granted();
    w.change(&w.peer, json!({"title": "Große Änderung"}));
    w.planner.engage(&w.stranger);
    w.say(&w.worker, "task");
    let ids = |arguments| w.planner.list(arguments).unwrap()["threads"].each("threadId");
    assert_eq!(ids(json!({"statuses": ["running", "queued"]})), ["worker", "stranger"]);
    assert_eq!(ids(json!({"statuses": ["idle"], "projectId": "api"})), ["peer"]);
    assert_eq!(ids(json!({"titleContains": "äNDER"})), ["peer"]);
    assert_eq!(ids(json!({"statuses": []})).len(), 5);
    let page = w.planner.list(json!({"limit": 1})).unwrap();
    assert_fields(&page, json!({"currentThreadId": "planner", "total": 5, "nextCursor": 1}));
    assert_fields(
        &page["threads"][0],
        json!({"threadId": "worker", "projectId": "api", "title": "Worker", "status": "queued",
               "runtimeMode": "approval-required", "interactionMode": "default"}),
    );
    assert_fields(&w.planner.list(json!({"cursor": 99})).unwrap(), json!({"threads": [], "nextCursor": null}));
}

#[test]
fn long_lists_are_clamped_and_their_pages_cover_everything_once() {
    let w = World::new();
    for n in 0..110 {
        w.create_thread(&format!("{n:x<128}"), "hq", json!({"title": "😀".repeat(200)}));
    }
    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    loop {
        let page = w.planner.list(json!({"limit": 5000, "cursor": cursor})).unwrap();
        assert!((1..=100).contains(&page["threads"].list().len()));
        ids.extend(page["threads"].each("threadId"));
        cursor = page["nextCursor"].clone();
        if cursor.is_null() {
            break;
        }
    }
    assert_eq!((ids.len(), std::collections::BTreeSet::from_iter(&ids).len()), (112, 112));
    for id in ids.iter().filter(|id| id.len() == 128) {
        w.change(id, json!({"title": id[..3]}));
    }
    let sizes = [0, 5000].map(|limit| w.planner.list(json!({"limit": limit})).unwrap()["threads"].list().len());
    assert_eq!(sizes, [50, 100]);
    assert_eq!(w.get("/threads")["items"].list().len(), 100);
    assert_eq!(w.items("/threads").list().len(), 115);
}

#[test]
fn grants_that_do_not_fit_one_result_go_on_to_a_second() {
    let w = World::new();
    let projects: Vec<_> = (0..100).map(|n| w.project(&format!("{n:x<128}"))["id"].text().to_owned()).collect();
    let projects: Vec<_> = projects.iter().map(String::as_str).collect();
    let grants = [(); 6].map(|()| w.grant(&w.planner, &projects));
    let first = w.planner.grants();
    let rest = w.planner.call("grant_list", json!({"cursor": first["nextCursor"]})).unwrap();
    assert_eq!([first["grants"].each("id"), rest["grants"].each("id")].concat(), grants);
    assert!(rest["nextCursor"].is_null());
}

#[test]
fn every_list_of_the_users_api_pages_with_limit_and_cursor() {
    let w = World::new();
    for n in 0..5 {
        w.grant(&w.planner, &["api"]);
        w.say(&w.worker, &format!("queued {n}"));
        w.say(&w.peer, &format!("done {n}"));
    }
    w.peer.drain();
    for path in ["/projects", "/threads", "/grants", "/threads/worker/queue", "/threads/peer/timeline"] {
        let all = w.get(path);
        assert_eq!(all.get("nextCursor"), Some(&Value::Null), "{path}");
        assert_eq!(w.get(&format!("{path}?limit=2"))["items"].list(), &all["items"].list()[..2], "{path}");
        assert_eq!(w.items(&format!("{path}?limit=2")), all["items"], "{path}");
        assert_eq!(w.get(&format!("{path}?limit=1000000")), all, "{path}");
        for query in ["limit=many", "limit=-1", "cursor=%00", "limt=2"] {
            w.api("GET", &format!("{path}?{query}"), Value::Null).problem(BAD_INPUT);
        }
    }
}
