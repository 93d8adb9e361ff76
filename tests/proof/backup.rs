//! `backup`, `restore` and `compact`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use crate::*;

#[track_caller]
fn back_up(server: &Server) -> PathBuf {
    let written = run(server.command().args(["--json", "backup"]).arg(server.scratch.path()), "").json();
    written["path"].text().into()
}

fn restore(server: &Server, backup: &Path) -> Output {
    run(server.command().arg("restore").arg(backup), "")
}

/// A running server, in a new folder.
#[track_caller]
fn restored(backup: &Path) -> Server {
    let server = Server::with().prepare();
    assert_mentions(&restore(&server, backup).ok(), &["starts paused", "hallpass resume"]);
    server.start();
    server
}

/// The key of a browser that has just signed in.
fn sign_in(server: &Server) -> String {
    let code = json!({"code": server.post("/sign-in-links", Value::Null)["code"]});
    server.request("POST", "/console/sign-in").json(&code).send().ok()["key"].text().to_owned()
}

fn status_for(server: &Server, path: &str, token: &str) -> u16 {
    server.request("GET", path).bearer(token).send().status
}

fn holds(path: &Path, text: &str) -> bool {
    String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text)
}

#[test]
fn a_restored_message_has_its_files() {
    let w = World::new();
    let contents = [Vec::from_iter((0..2_500_000_u32).map(|at| (at % 251) as u8)), Vec::new(), b"spec".to_vec()];
    let names = ["large", "empty", "small"];
    names.iter().zip(&contents).for_each(|(name, content)| fs::write(w.give_file("hq", name), content).unwrap());
    w.grant(&w.planner, &["api"]);
    w.planner.send_with(&w.worker, "task", json!({"files": names})).unwrap();

    let copy = restored(&back_up(&w));
    copy.cli("resume").ok();
    copy.cli("thread continue worker").ok();
    let task = copy.connect(&w.worker).take();
    let paths = task["files"].each("path");
    assert!(paths.iter().all(|path| Path::new(path).starts_with(dunce::canonicalize(copy.scratch.path()).unwrap())));
    assert!(Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap())) == contents);
}

#[test]
fn an_old_backup_does_not_quietly_revive_a_grant() {
    let w = Server::with().config("[audit]\nkeep_days = 7").world();
    let (ended, later) = (w.grant(&w.planner, &["web"]), w.grant(&w.planner, &["api"]));
    w.revoke(&ended);
    w.cli("keys rotate").ok();
    w.planner.send(&w.worker, "queued before the backup").unwrap();
    let backup = back_up(&w);
    w.revoke(&later);

    let copy = restored(&backup);
    let (planner, worker) = (copy.connect(&w.planner), copy.connect(&w.worker));
    assert_eq!((copy.environment_id(), copy.items("/keys")), (w.environment_id(), w.items("/keys")));
    assert!(holds(&copy.data.join("hallpass.toml"), "keep_days = 7"));
    assert_ne!(copy.admin_token(), w.admin_token());
    copy.await_log("Restored from a backup");
    copy.restart();
    assert_mentions(copy.get("/pause")["reason"].text(), &["Restored from a backup taken at 20", "live again"]);
    assert_eq!((planner.read(&worker).code(), worker.inbox()), ("paused", None));

    copy.cli("resume").ok();
    copy.restart();
    assert_eq!((copy.queue(&worker).each("heldReason"), worker.inbox()), (vec!["restored".into()], None));
    copy.cli("thread continue worker").ok();
    assert_eq!(worker.drain(), ["queued before the backup"]);
    assert_eq!((planner.read(&worker).code(), planner.read("stranger").code()), ("allowed", "grant_revoked"));
    copy.grant(&planner, &["web"]);
    planner.read("stranger").unwrap();
    assert_eq!(copy.verified_audit().iter().filter(|entry| entry["kind"] == "server.restored").count(), 1);
}

#[test]
fn a_restore_ends_every_credential_and_invite_and_interrupts_runs() {
    let w = Server::with().flags(&["--link-listen", "127.0.0.1:0"]).world();
    let (browser, verifier) = (sign_in(&w), w.post("/verifiers", json!({"name": "t3"})));
    w.post("/invites", json!({"targetProjectIds": ["api"]}));
    let run = w.say(&w.worker, "under way");
    w.worker.take();
    // A token that is known gets 200, or 403 as the wrong kind.
    let statuses =
        |server| [&browser, verifier["token"].text(), &w.worker.token].map(|it| status_for(server, "/api/v1/keys", it));
    assert_eq!((statuses(&w), w.items("/invites").list().len()), ([200, 403, 403], 1));

    let copy = restored(&back_up(&w));
    assert_eq!((statuses(&copy), copy.items("/invites")), ([401; 3], json!([])));
    let waited = copy.connect(&w.peer).wait_with(&w.worker, json!({"runId": run["runId"]})).unwrap();
    assert_eq!(waited["status"], "interrupted");
}

#[test]
fn replacing_the_admin_token_signs_browsers_out() {
    let server = Server::new();
    let (browser, old) = (sign_in(&server), server.admin_token());
    let statuses = || [&browser, &old].map(|token| status_for(&server, "/api/v1/keys", token));
    server.restart();
    assert_eq!(statuses(), [200; 2]);
    fs::remove_file(server.data.join("admin.token")).unwrap();
    server.restart();
    assert_eq!(statuses(), [401; 2]);
}

#[test]
fn a_backup_that_is_copied_into_place_by_hand_starts_paused_too() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let backup = back_up(&w);
    w.crash();
    fs::copy(backup, w.data.join("hallpass.redb")).unwrap();
    w.start();
    assert_eq!(w.connect(&w.planner).read(&w.worker).code(), "paused");
}

#[test]
fn a_backup_under_load_is_one_moment_with_all_that_was_acknowledged() {
    let w = World::new();
    let (said, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (before, backup) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(SeqCst) && said.load(SeqCst) < 2000 {
                w.say(&w.worker, &said.load(SeqCst).to_string());
                said.fetch_add(1, SeqCst);
            }
        });
        let taken = (eventually("some are said", || Some(said.load(SeqCst)).filter(|&count| count > 5)), back_up(&w));
        stop.store(true, SeqCst);
        taken
    });
    let copy = restored(&backup);
    let texts = copy.queue(&w.worker).each("text");
    assert!(texts.len() >= before && texts.iter().enumerate().all(|(at, text)| *text == at.to_string()));
    assert_eq!(copy.get("/threads/worker")["queuedCount"], texts.len());
    copy.verified_audit();
}

#[test]
fn a_backup_is_private_replaces_nothing_and_needs_no_server() {
    let w = World::new();
    w.say(&w.worker, "kept");
    let secret = fs::read_to_string(w.data.join("keys/root-1.key")).unwrap();
    let served = w.api("POST", "/backup", Value::Null).text;
    assert!(served.contains("kept") && !served.contains(&secret), "the API gives the rows, and no key");
    w.crash();
    let backup = back_up(&w);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&backup).unwrap()) & 0o777, 0o600);
    assert_mentions(&run(w.command().arg("backup").arg(&backup), "").failure(), &["exists", "another name"]);
    let as_agent = run(w.command().args(["backup", "x"]).current_dir(&w.scratch).env("HALLPASS_THREAD", "aide"), "");
    assert_mentions(&as_agent.failure(), &["ask the user"]);

    let copy = restored(&backup);
    assert_eq!(copy.queue(&w.worker).each("text"), ["kept"]);
    copy.crash();
    assert!(!holds(&copy.data.join("hallpass.redb"), &secret));
    w.start();
    assert_eq!(w.get("/pause")["paused"], false);
}

#[test]
fn a_folder_with_no_environment_is_not_made_one() {
    let server = Server::with().prepare();
    for command in [&["compact"][..], &["backup", "x"]] {
        let refusal = run(server.command().args(command).current_dir(&server.scratch), "").failure();
        assert_mentions(&refusal, &["has no hallpass.redb", "--data-dir"]);
    }
    assert_eq!(fs::read_dir(&server.scratch).unwrap().count(), 0);
}

#[test]
fn a_restore_replaces_no_database_and_no_key() {
    let (w, other) = (World::new(), Server::new());
    let (backup, database) = (back_up(&w), w.data.join("hallpass.redb"));
    assert_mentions(&restore(&w, &backup).failure(), &["a server is using", "stop it"]);
    w.crash();
    fs::write(&database, "damaged").unwrap();
    assert_mentions(&run(&mut w.serve_command(0), "").failure(), &["not replaced", "move it away", "hallpass restore"]);
    assert_mentions(&restore(&w, &backup).failure(), &["hallpass.redb exists", "Move it away"]);
    assert_eq!(fs::read(&database).unwrap(), b"damaged");

    fs::rename(&database, w.scratch.path().join("damaged")).unwrap();
    restore(&w, &backup).ok();
    w.start();
    assert_eq!(w.connect(&w.planner).sees(), ["aide", "planner"]);

    other.crash();
    fs::remove_file(other.data.join("hallpass.redb")).unwrap();
    let key = fs::read(other.data.join("keys/identity.key")).unwrap();
    assert_mentions(&restore(&other, &backup).failure(), &["identity.key exists"]);
    assert_eq!(fs::read(other.data.join("keys/identity.key")).unwrap(), key);
}

#[test]
fn what_is_not_a_whole_backup_is_refused_and_makes_no_folder() {
    let w = World::new();
    w.say(&w.worker, "a row that must not change");
    let path = back_up(&w);
    let good = fs::read(&path).unwrap();
    let mut flipped = good.clone();
    for (at, _) in good.windows(10).enumerate().filter(|(_, bytes)| bytes == b"a row that") {
        flipped[at] ^= 1;
    }
    w.crash();
    w.cli("compact").ok();
    let (keyless, target) = (fs::read(w.data.join("hallpass.redb")).unwrap(), Server::with().prepare());
    for bad in [vec![], b"text".to_vec(), good[..good.len() / 2].to_vec(), flipped, keyless] {
        fs::write(&path, bad).unwrap();
        assert_mentions(&restore(&target, &path).failure(), &["cannot restore from", "hallpass backup"]);
        assert!(!target.data.exists());
    }
}

#[test]
fn compacting_gives_back_the_room_of_deleted_messages_and_changes_nothing_else() {
    let w = World::new();
    let (grant, database) = (w.grant(&w.planner, &["api"]), w.data.join("hallpass.redb"));
    w.planner.send(&w.worker, "kept").unwrap();
    (0..20).for_each(|_| drop(w.say(&w.peer, &"doomed ".repeat(15_000))));
    w.delete("/threads/peer");
    assert_mentions(&w.cli("compact").failure(), &["a server is using", "stop it"]);
    w.crash();

    let sizes = w.cli("--json compact").json();
    let (before, after) = (sizes["bytesBefore"].as_u64().unwrap(), sizes["bytesAfter"].as_u64().unwrap());
    assert!(after < before / 4 && after == fs::metadata(&database).unwrap().len(), "{sizes}");
    assert!(!holds(&database, "doomed"));
    w.start();
    assert_eq!((w.state(&grant).as_str(), w.worker.drain()), ("active", vec!["kept".to_owned()]));
    w.verified_audit();
}

#[test]
fn a_restore_in_place_keeps_newer_keys_and_says_that_it_kept_the_configuration() {
    let w = Server::with().config("[limits]\nnever_grant = [\"web\"]").world();
    let backup = back_up(&w);
    w.cli("keys rotate").ok();
    let newer = fs::read(w.data.join("keys/root-2.key")).unwrap();
    w.crash();
    fs::remove_file(w.data.join("hallpass.redb")).unwrap();
    fs::write(w.data.join("hallpass.toml"), "").unwrap();
    assert_mentions(&restore(&w, &backup).stderr, &["hallpass.toml here was kept"]);
    w.start();
    assert_eq!(w.cli("keys rotate --json").json()["id"], 3);
    assert_eq!(fs::read(w.data.join("keys/root-2.key")).unwrap(), newer);
    let changed = w.verified_audit().into_iter().find(|entry| entry["kind"] == "config.changed").unwrap();
    assert_eq!(changed["detail"]["limits"]["never_grant"], json!([]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_backup_is_refused_wherever_an_agent_could_read_it() {
    let w = Server::new();
    let [project, shared, home, private] =
        ["api", "shared", "data-sandboxes/projects/api/home", "private"].map(|name| w.scratch.path().join(name));
    let (inner, link) = (project.join("backups"), private.join("link"));
    [&inner, &shared, &home, &private].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    std::os::unix::fs::symlink(&inner, &link).unwrap();
    w.post("/projects", json!({"id": "api", "name": "api", "path": project, "readPaths": [shared]}));
    let back_up_to = |path: &Path| run(w.command().arg("backup").arg(path), "");
    for name in ["served.backup", "stopped.backup"] {
        for (folder, cause) in [
            (&inner, "the project api"),
            (&link, "the project api"),
            (&private.join("../api/backups"), "the project api"),
            (&shared, "from their sandbox"),
            (&home, "from their sandbox"),
        ] {
            assert_mentions(&back_up_to(folder).failure(), &[cause]);
            assert_mentions(&back_up_to(&folder.join(name)).failure(), &[cause]);
            assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
        }
        back_up_to(&private.join(name)).ok();
        w.crash();
    }
}

#[cfg(unix)]
#[test]
fn a_backup_that_is_stopped_leaves_nothing_and_one_that_is_killed_is_cleared_by_the_next() {
    use rustix::process::{Pid, Signal, kill_process};

    let w = World::new();
    let to = tempfile::tempdir().unwrap();
    let names =
        || Vec::from_iter(fs::read_dir(to.path()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()));
    let backup = || run(w.command().arg("backup").arg(to.path().join("whole.backup")), "");
    // The command reads the configuration last. From a pipe that nobody writes to, that takes for ever.
    let config = w.data.join("hallpass.toml");
    let start_stuck = || {
        let _ = fs::remove_file(&config);
        run(std::process::Command::new("mkfifo").arg(&config), "").ok();
        let child = w.command().arg("backup").arg(to.path()).spawn().unwrap();
        let pipe = fs::File::options().write(true).open(&config).unwrap();
        fs::remove_file(&config).unwrap();
        (child, pipe)
    };
    for signal in [Signal::INT, Signal::TERM] {
        let (mut child, _pipe) = start_stuck();
        assert_eq!(names().len(), 1);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!((child.wait().unwrap().code(), names()), (Some(130), vec![]));
    }

    let (mut child, _pipe) = start_stuck();
    backup().ok();
    assert_eq!(names().len(), 2, "a backup in progress is left alone");
    child.kill().unwrap();
    child.wait().unwrap();
    fs::remove_file(to.path().join("whole.backup")).unwrap();
    assert_mentions(&backup().stderr, &["unfinished backup"]);
    assert_eq!(names(), ["whole.backup"]);
}

#[cfg(unix)]
#[test]
fn a_restore_or_a_compaction_that_is_stopped_leaves_no_copy_and_changes_nothing() {
    use std::io::{BufRead, BufReader, Write};

    use rustix::process::{Pid, Signal, kill_process};

    let w = World::new();
    w.say(&w.worker, "kept");
    let backup = back_up(&w);
    w.crash();
    let [key, database, copy, aside] =
        ["keys/identity.key", "hallpass.redb", "hallpass.copy", "aside"].map(|name| w.data.join(name));
    // Both commands read this key before they copy. As a pipe, it holds them until the signal has arrived.
    let stop = |command: &mut std::process::Command| {
        let secret = fs::read(&key).unwrap();
        fs::remove_file(&key).unwrap();
        run(std::process::Command::new("mkfifo").arg(&key), "").ok();
        let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
        let mut pipe = fs::File::options().write(true).open(&key).unwrap();
        fs::remove_file(&key).unwrap();
        fs::write(&key, &secret).unwrap();
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(said.any(|line| line.contains("stopping")));
        pipe.write_all(&secret).unwrap();
        drop(pipe);
        assert!(said.any(|line| line.contains("nothing was changed")));
        assert_eq!((child.wait().unwrap().code(), copy.exists()), (Some(130), false));
    };
    stop(w.command().arg("compact"));
    fs::rename(&database, &aside).unwrap();
    stop(w.command().arg("restore").arg(&backup));
    assert!(!database.exists());
    fs::rename(&aside, &database).unwrap();

    fs::write(&copy, "what a kill leaves").unwrap();
    w.start();
    assert_eq!((w.worker.drain(), copy.exists()), (vec!["kept".to_owned()], false));
}
