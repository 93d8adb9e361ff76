//! Files that go with a message or a result.

use std::{fs, path::Path};

use crate::*;

fn world() -> (World, String) {
    let w = World::new();
    w.give_file("hq", "spec.md");
    w.give_file("api", "report.md");
    let grant = w.grant(&w.planner, &["api"]);
    (w, grant)
}

fn send(w: &World, files: Value) -> Answer {
    w.planner.send_with(&w.worker, "task", json!({"files": files}))
}

fn content(given: &Value) -> String {
    fs::read_to_string(given["files"][0]["path"].text()).unwrap()
}

/// How many files there are below `folder`.
fn count(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.map(|path| if path.is_dir() { count(&path) } else { 1 }).sum()
}

fn copies(w: &World) -> usize {
    // The files at the top are the folder's own.
    let entries = fs::read_dir(w.scratch.path().join("data-sandboxes")).into_iter().flatten();
    entries.map(|entry| count(&entry.unwrap().path())).sum()
}

#[test]
fn a_result_keeps_two_files_of_one_name_and_one_of_two_that_are_the_same() {
    let (w, _) = world();
    send(&w, json!([])).unwrap();
    let task = w.worker.take();
    for content in ["first", "second", "second"] {
        fs::write(w.give_file("api", "mod.rs"), content).unwrap();
        w.worker.call("handoff_attach", json!({"files": ["mod.rs"]})).unwrap();
    }
    w.worker.finish(&task, "done").unwrap();
    let paths = w.planner.wait(&w.worker).unwrap()["files"].each("path");
    assert_eq!(Vec::from_iter(paths.iter().map(|path| fs::read_to_string(path).unwrap())), ["first", "second"]);
}

#[test]
fn files_go_both_ways_and_on_and_the_log_has_their_digests() {
    let (w, _) = world();
    let sent = w.planner.send_with(&w.worker, "task", json!({"files": ["spec.md"], "replyWhenDone": true})).unwrap();
    let task = w.worker.take();
    assert_eq!(content(&task), "spec.md");
    w.worker.call("handoff_attach", json!({"files": [task["files"][0]["path"]]})).unwrap();
    w.worker.call("thread_finish", json!({"runId": task["runId"], "result": "done", "files": ["report.md"]})).unwrap();

    let row = w.planner.handoffs(json!({}))[0].take();
    for given in [w.planner.wait(&w.worker).unwrap(), row, w.planner.take()] {
        assert_eq!(given["files"].each("name"), ["spec.md", "report.md"]);
        assert_eq!(content(&given), "spec.md");
        assert_ne!(given["files"][0]["path"], task["files"][0]["path"]);
    }
    let log = w.items("/audit").to_string();
    assert!(log.contains(task["files"][0]["sha256"].text()) && log.contains("report.md"), "{log}");
    let shown = w.cli(&format!("handoffs --long --thread {}", sent["threadId"].text())).ok();
    assert!(shown.contains("Sent: spec.md (7 bytes)") && shown.contains("Returned: report.md"), "{shown}");
}

#[test]
fn a_file_that_is_not_the_senders_own_refuses_the_whole_message() {
    let (w, _) = world();
    let theirs = w.give_file("api", "secret");
    let own = w.give_file("hq", "own").with_file_name("");
    fs::create_dir_all(own.join(".git")).unwrap();
    fs::write(own.join(".git/config"), "").unwrap();
    let mut paths = vec![theirs.clone(), "../api/secret".into(), ".".into(), ".git/config".into(), "missing".into()];
    paths.push(w.data.join("admin.token"));
    #[cfg(unix)]
    for (link, to, path) in [("link", &*theirs, "link"), ("folder", theirs.parent().unwrap(), "folder/secret")] {
        std::os::unix::fs::symlink(to, own.join(link)).unwrap();
        paths.push(path.into());
    }
    for path in paths {
        send(&w, json!(["spec.md", path])).refused("invalid_request");
    }
    assert_eq!((w.queue(&w.worker), copies(&w)), (json!([]), 0));

    // What another project was sent is not the sender's either.
    send(&w, json!(["spec.md"])).unwrap();
    send(&w, json!([w.worker.take()["files"][0]["path"]])).refused("invalid_request");
}

#[test]
fn a_message_has_at_most_100_files_and_64_mebibytes() {
    let (w, _) = world();
    send(&w, json!(vec!["spec.md"; 101])).refused("invalid_request");
    fs::File::create(w.give_file("hq", "large")).unwrap().set_len((64 << 20) + 1).unwrap();
    assert!(send(&w, json!(["large"])).refused("invalid_request").contains("64 MiB"));
    assert_eq!(copies(&w), 0);
}

#[test]
fn a_retry_gets_its_receipt_after_the_file_has_gone() {
    let (w, _) = world();
    let send = |file| w.planner.send_with(&w.worker, "task", json!({"files": [file], "clientRequestId": "k"}));
    let first = send("spec.md").unwrap();
    fs::remove_file(w.give_file("hq", "spec.md")).unwrap();
    assert_eq!(send("spec.md").unwrap(), first);
    send("other").refused("client_request_conflict");
    assert_eq!(copies(&w), 1);
}

#[test]
fn a_file_is_given_only_with_its_message_and_is_deleted_with_it() {
    let (w, grant) = world();
    w.planner.send_with(&w.worker, "task", json!({"files": ["spec.md"], "replyWhenDone": true})).unwrap();
    assert_eq!(copies(&w), 1, "a queued message's file is given to nobody");
    let task = w.worker.take();
    assert_eq!(w.planner.read(&w.worker).unwrap()["items"][0]["files"][0]["path"], Value::Null);
    w.revoke(&grant);
    send(&w, json!(["spec.md"])).refused("grant_revoked");
    w.worker.call("thread_finish", json!({"runId": task["runId"], "result": "done", "files": ["report.md"]})).unwrap();
    assert_eq!((w.planner.inbox(), &w.planner.handoffs(json!({}))[0]["files"]), (None, &Value::Null));
    assert_eq!(copies(&w), 3);
    w.delete("/threads/worker");
    eventually("the copies are deleted", || (copies(&w) == 0).then_some(()));
}

#[test]
fn a_list_repeats_only_the_start_of_a_result_that_it_has_given() {
    let (w, _) = world();
    let sent = w.planner.send(&w.worker, "task").unwrap();
    w.worker.finish(&w.worker.take(), &"x".repeat(1000)).unwrap();
    let length = |arguments| w.planner.handoffs(arguments)[0]["result"].text().len();
    assert_eq!([json!({}), json!({}), json!({"runIds": [sent["runId"]]})].map(length), [1000, 200, 1000]);
}
