//! What earlier releases stored opens whole. `tests/fixtures/format-2/make.py` tells the history that is asserted here.
//!
//! `src/service/tests/fixture` has the data folder in format 1, which needs a clock of its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use redb::{ReadableDatabase, ReadableTableMetadata};
use sha2::{Digest, Sha256};

use crate::*;

type RawTable<'a> = redb::TableDefinition<'a, &'static [u8], &'static [u8]>;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

fn read_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(path)).unwrap()).unwrap()
}

/// Every place at which `now` lacks or changes something of `then`. An answer may gain fields.
fn differences(at: &str, then: &Value, now: &Value) -> Vec<String> {
    match (then, now) {
        (Value::Object(then), Value::Object(_)) => {
            then.iter().flat_map(|(name, then)| differences(&format!("{at}.{name}"), then, &now[name])).collect()
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => (0..then.len())
            .flat_map(|index| differences(&format!("{at}[{index}]"), &then[index], &now[index]))
            .collect(),
        _ if then == now => Vec::new(),
        _ => vec![format!("{at} was {then}, and is {now}")],
    }
}

/// A server on a copy of the fixture in format 2, with what that release answered about it.
struct Upgraded {
    server: Server,
    then: Value,
}

impl Upgraded {
    fn prepare() -> Self {
        Self {
            server: Server::with().flags(&["--loop-limit", "5"]).prepare(),
            then: read_json("format-2/answers.json"),
        }
    }

    fn from_folder(database: &str) -> Self {
        let upgraded = Self::prepare();
        let data = &upgraded.server.data;
        fs::create_dir_all(data.join("keys")).unwrap();
        for (name, text) in upgraded.then["files"].as_object().unwrap() {
            fs::write(data.join(name), text.text()).unwrap();
        }
        fs::copy(fixture(database), data.join("hallpass.redb")).unwrap();
        upgraded.server.start();
        upgraded
    }

    /// The thread, with the token that it had.
    fn thread(&self, id: &str) -> Thread {
        Thread { endpoint: self.server.endpoint.clone(), id: id.into(), token: self.then["tokens"][id].text().into() }
    }

    #[track_caller]
    fn assert_records(&self, which: &str) {
        let records = self.then[which].as_object().unwrap();
        let changed =
            Vec::from_iter(records.iter().flat_map(|(path, then)| differences(path, then, &self.server.get(path))));
        assert!(changed.is_empty(), "{changed:#?}");
        // The hash of the last entry covers all before it.
        let last = &self.then["lastEntry"];
        assert!(
            self.server
                .verified_audit()
                .iter()
                .any(|entry| entry["seq"] == last["seq"] && entry["hash"] == last["hash"])
        );
    }

    #[track_caller]
    fn assert_indexes(&self) {
        let statuses = self.server.assert_handoffs_are_found_by_status();
        for status in ["queued", "completed", "failed"] {
            assert!(statuses.iter().any(|it| it == status), "{statuses:?}");
        }
        for thread in self.server.items("/threads").list() {
            for name in ["id", "title"].map(|field| thread[field].text()) {
                assert!(self.server.threads_named(name).iter().any(|id| thread["id"] == *id), "{name}");
            }
        }
    }

    #[track_caller]
    fn assert_calls(&self) {
        let mut changed = Vec::new();
        for call in self.then["calls"].list() {
            let answer = self.thread(call["caller"].text()).call(call["tool"].text(), call["arguments"].clone());
            let now = answer.clone().unwrap_or_else(|_| answer.code().into());
            let at = format!("{} {} {}", call["caller"], call["tool"], call["arguments"]);
            changed.extend(differences(&at, &call["answer"], &now));
        }
        assert!(changed.is_empty(), "{changed:#?}");
    }

    /// Finishes all that was open.
    fn assert_work_goes_on(&self) {
        let (s, ids) = (&self.server, &self.then["ids"]);
        let [planner, aide, worker, peer, chatty] =
            ["planner", "aide", "worker", "peer", "chatty"].map(|id| self.thread(id));

        assert_eq!(planner.drain(), ["a reply", "which branch?"]);
        assert_eq!(worker.answer_to(&json!({"questionRunId": ids["question"]})).unwrap()["answer"], "done");
        assert_eq!(worker.drain(), ["active task", "last task"]);
        let result = planner.take();
        assert_eq!((&result["text"], &result["inReplyToRunId"]), (&json!("done"), &ids["active"]));
        planner.finish(&result, "noted").unwrap();

        // The user's own message lifts neither hold.
        s.say(&planner, "go on");
        assert_eq!(planner.drain(), ["go on"]);
        assert_eq!(s.queue(&planner).each("heldReason"), ["steered", "mode_ceiling"]);
        for run in s.queue(&planner).each("runId") {
            s.post(&format!("/threads/planner/queue/{run}/release"), Value::Null);
        }
        assert_eq!(Vec::from_iter(planner.drain().iter().map(|text| text.trim())), ["neighbour", "narrow reply"]);

        assert_eq!(chatty.drain().len(), 5);
        s.post("/threads/chatty/continue", Value::Null);
        assert_eq!(chatty.drain(), ["chatter 5", "chatter 6"]);

        assert_eq!(aide.inbox(), None);
        s.renew(ids["expired"].text());
        assert_eq!(aide.drain(), ["withheld result"]);

        assert_eq!(peer.drain(), ["remote task"]);
        let reused = s.api("POST", "/threads", json!({"id": "temp", "projectId": "hq", "title": "temp"}));
        reused.problem(&[409]);
        s.verified_audit();
    }

    fn assert_whole(&self) {
        self.assert_records("records");
        // The migration must be durable, and must not run twice.
        self.server.restart();
        self.assert_records("records");
        self.assert_indexes();
        self.assert_calls();
        self.assert_work_goes_on();
        self.server.assert_handoffs_are_found_by_status();
    }
}

#[test]
fn a_folder_in_format_2_opens_whole() {
    Upgraded::from_folder("format-2/stopped.redb").assert_whole();
}

#[test]
fn a_folder_in_format_2_opens_whole_after_a_crash() {
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::copy(fixture("format-2/crashed.redb"), &copy).unwrap();
    let database = redb::Database::open(&copy).unwrap();
    let commits = database.begin_read().unwrap().open_table(RawTable::new("journal")).unwrap().len().unwrap();
    assert!(commits >= 4, "the last grant, key, send and revocation are to be in the journal, which has {commits}");

    Upgraded::from_folder("format-2/crashed.redb").assert_whole();
}

#[test]
fn a_backup_in_format_2_is_restored_with_its_records_and_without_its_credentials() {
    let mut upgraded = Upgraded::prepare();
    // The first start ends the run that was active, and sending its result is a use of this grant.
    upgraded.then["restored"]["/grants"]["items"][0].as_object_mut().unwrap().remove("lastUsedAt").unwrap();
    let s = &upgraded.server;
    run(s.command().arg("restore").arg(fixture("format-2/hallpass.backup")), "").ok();
    s.start();
    upgraded.assert_records("restored");
    assert_eq!(upgraded.thread("planner").rpc("ping", json!({})).send().status, 401);

    s.cli("resume").ok();
    let (planner, worker) = (s.connect("planner"), s.connect("worker"));
    assert_eq!((planner.inbox(), worker.inbox()), (None, None));
    s.cli("thread continue worker").ok();
    assert_eq!(worker.drain(), ["last task"]);
    s.cli("thread continue planner").ok();
    let queue = s.queue(&planner);
    let held = Vec::from_iter(queue.list().iter().filter_map(|item| item["heldReason"].as_str()));
    assert_eq!(held, ["steered", "mode_ceiling"]);
    assert_eq!(s.connect("stranger").read(&planner).code(), "grant_revoked");
}

/// The fixture is a backup without the one row that holds its keys. That row is added here as `ee7cbe6` wrote it.
#[test]
fn a_backup_in_format_1_is_restored() {
    let server = Server::with().prepare();
    let backup = server.scratch.path().join("backup");
    fs::copy(fixture("format-1/hallpass.redb"), &backup).unwrap();
    let key = |name: &str| hex::encode(Sha256::digest(format!("hallpass format 1 fixture: {name}")));
    let files = json!({"identity": key("identity.key"), "root": key("root-3.key"), "config": null}).to_string();
    let database = redb::Database::open(&backup).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(RawTable::new("backup_files")).unwrap().insert(&[][..], files.as_bytes()).unwrap();
    transaction.commit().unwrap();
    drop(database);

    run(server.command().arg("restore").arg(&backup), "").ok();
    server.start();
    let then = read_json("format-1/answers.json");
    for (name, path) in [("projects", "/projects"), ("timeline of worker", "/threads/worker/timeline")] {
        assert_eq!(differences(name, &then[name], &server.get(path)), [""; 0]);
    }
    assert_eq!(server.items("/grants").each("id"), then["grants"]["items"].each("id"));
    server.verified_audit();
}
