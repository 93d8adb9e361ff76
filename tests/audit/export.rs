//! `audit export`, `audit checkpoint` and `audit verify`.

use std::fs;

use crate::support::*;

fn verify(w: &World, export: &str, flags: &str) -> Output {
    let mut command = hallpass();
    command.current_dir(w.scratch.path()).args(["audit", "verify", "-"]).args(flags.split_whitespace());
    run(&mut command, export)
}

fn key(w: &World, id: usize) -> String {
    format!("--key {}", w.items("/keys")[id - 1]["publicKey"].text())
}

#[test]
fn an_export_verifies_offline_however_it_was_saved() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w.planner.send_with(&w.worker, "work", json!({"correlationId": "größe \u{202e}\u{7f}😀\n\""})).unwrap();
    let (export, key) = (w.cli("audit export").ok(), key(&w, 1));
    assert!(export.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    let lines: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[lines.len() - 2]["correlationId"], "größe \u{202e}\u{7f}😀\n\"");
    w.crash();

    let file = w.scratch.path().join("log.jsonl");
    fs::write(&file, format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"))).unwrap();
    let report = w.cli(&format!("--json audit verify '{}' {key}", file.display())).json();
    assert_eq!(report["lastSeq"], lines[lines.len() - 2]["seq"]);
    let changed = export.replacen("\"web\"", "\"api\"", 1);
    let entry = &lines[export.lines().position(|line| line.contains("\"web\"")).unwrap()]["seq"];
    assert!(verify(&w, &changed, &key).failure().contains(&format!("entry {entry} was changed")));
    assert!(verify(&w, "", &key).failure().contains("entry 1 and any after it were cut off"));
}

#[test]
fn a_kept_checkpoint_finds_an_older_export_and_a_log_that_was_put_back() {
    let w = World::new();
    let (older, key) = (w.cli("audit export").ok(), key(&w, 1));
    let next = w.audit("").list().len() + 1;
    w.crash();
    let (database, copy) = (w.data.join("hallpass.redb"), w.scratch.path().join("copy"));
    fs::copy(&database, &copy).unwrap();
    w.start();
    w.grant(&w.planner, &["api"]);
    fs::write(w.scratch.path().join("kept"), w.cli("audit checkpoint").ok()).unwrap();
    w.grant(&w.planner, &["web"]);
    let with_kept = format!("{key} --checkpoint kept");

    verify(&w, &w.cli("audit export").ok(), &with_kept).ok();
    assert!(verify(&w, &older, &key).ok().contains("Without --checkpoint"));
    assert!(verify(&w, &older, &with_kept).failure().contains(&format!("entry {next} and any after it were cut off")));

    w.crash();
    fs::copy(&copy, &database).unwrap();
    w.start();
    w.grant(&w.aide, &["api"]);
    assert!(verify(&w, &w.cli("audit export").ok(), &with_kept).failure().contains("the log was rewritten"));
}

#[test]
fn an_export_needs_each_key_until_that_is_retired() {
    let w = World::new();
    w.cli("keys rotate").ok();
    let export = w.cli("audit export").ok();
    verify(&w, &export, &format!("{} {}", key(&w, 1), key(&w, 2))).ok();
    assert!(verify(&w, &export, &key(&w, 2)).failure().contains("key 1 signed it"));
    assert!(verify(&w, &export, &key(&w, 1)).failure().contains("key 2 signed it"));

    w.cli("keys retire 1").ok();
    verify(&w, &w.cli("audit export").ok(), &key(&w, 2)).ok();
}
