//! Starting and stopping the server, and what it keeps on disk and in its log.

use std::{collections::BTreeMap, fs, path::Path};

use crate::*;

/// Every file under `folder`, with its contents.
fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.insert(path.display().to_string(), fs::read(path).unwrap());
        }
    }
    found
}

/// What a server that must refuse to start says.
fn refusal_to_start(server: &Server) -> String {
    run(&mut server.serve_command(0), "").failure()
}

#[test]
fn an_environment_keeps_its_id_its_keys_and_its_admin_token() {
    let identity = |server: &Server| (server.environment_id(), server.admin_token(), server.items("/keys"));
    let server = Server::new();
    let first = identity(&server);
    assert_fields(&server.info(), json!({"url": format!("http://127.0.0.1:{}", server.port()), "pid": server.pid()}));
    assert_eq!((first.2.list().len(), &first.2[0]["state"]), (1, &json!("active")));
    server.restart_on_same_port();
    assert_eq!(identity(&server), first);
    let other = identity(&Server::new());
    assert!(other.0 != first.0 && other.1 != first.1 && other.2[0]["publicKey"] != first.2[0]["publicKey"]);
}

#[test]
fn the_data_folder_can_come_from_the_environment() {
    let server = Server::with().prepare();
    let mut command = server.command();
    command.args(["serve", "--listen", "127.0.0.1:0"]);
    server.launch(command).unwrap();
    assert!(server.data.join("hallpass.redb").is_file());
    assert_eq!(server.request("GET", "/healthz").send().status, 200);
}

#[cfg(unix)]
#[test]
fn only_the_user_can_open_the_data_folder_and_its_secrets() {
    use std::os::unix::fs::PermissionsExt;
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let server = Server::with().prepare();
    fs::create_dir(&server.data).unwrap();
    fs::set_permissions(&server.data, fs::Permissions::from_mode(0o755)).unwrap();
    server.start();
    assert_eq!((mode(&server.data), mode(&server.data.join("admin.token"))), (0o700, 0o600));
    let keys = files(&server.data.join("keys"));
    assert!(!keys.is_empty() && keys.keys().all(|key| mode(Path::new(key)) == 0o600));
}

#[test]
fn a_start_outwaits_a_killed_servers_child_that_still_has_the_lock() {
    let server = Server::new();
    server.crash();
    let lock = fs::File::options().write(true).open(server.data.join("hallpass.lock")).unwrap();
    lock.lock().unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(lock);
    });
    server.start();
    assert_eq!(server.items("/projects"), json!([]));
}

#[test]
fn a_second_server_on_one_folder_is_refused_and_changes_nothing() {
    let (w, _) = granted();
    let (info, keys) = (w.info(), files(&w.data.join("keys")));
    assert_mentions(&refusal_to_start(&w), &["already", w.data.to_str().unwrap()]);
    assert_eq!((w.info(), files(&w.data.join("keys"))), (info, keys));
    w.planner.engage(&w.worker);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let (first, second) = (Server::new(), Server::with().prepare());
    assert_mentions(&run(&mut second.serve_command(first.port()), "").failure(), &[&first.port().to_string()]);
    assert!(!second.data.join("server.json").exists());
}

#[test]
fn a_start_that_is_refused_for_its_options_or_ports_changes_no_file() {
    let (w, taken) = (World::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (taken_address, fresh) = (taken.local_addr().unwrap().to_string(), Server::with().prepare());
    w.crash();
    let before = files(&w.data);
    for (flags, cause) in [
        (&["--listen", &taken_address][..], "with --listen"),
        (&["--listen", "127.0.0.1:0", "--link-listen", &taken_address], "with --link-listen"),
        (&["--listen", "127.0.0.1:0", "--link-listen", "0.0.0.0:0", "--link-plain-http"], "--allow-plain-http"),
    ] {
        for server in [&w.server, &fresh] {
            assert_mentions(&run(server.command().arg("serve").args(flags), "").failure(), &[cause]);
        }
        assert!(files(&w.data) == before && !fresh.data.exists(), "{flags:?} changed a file");
    }
}

#[cfg(unix)]
#[test]
fn a_configuration_that_is_a_dangling_link_stops_the_start() {
    let server = Server::with().prepare();
    fs::create_dir(&server.data).unwrap();
    std::os::unix::fs::symlink("moved.toml", server.data.join("hallpass.toml")).unwrap();
    for said in [refusal_to_start(&server), server.cli("doctor").stdout] {
        assert_mentions(&said, &["hallpass.toml", "a link to moved.toml, which does not exist"]);
    }
}

#[test]
fn a_start_that_cannot_write_server_json_starts_and_ends_no_run() {
    let command = toml::Value::from(vec![env!("CARGO_BIN_EXE_hallpass"), "scripted-agent"]);
    let server =
        Server::with().config(&format!("agents.confine = false\nagents.profiles.scripted.command = {command}")).start();
    server.post(
        "/projects",
        json!({"id": "api", "name": "api", "path": tempfile::tempdir_in(&server.scratch).unwrap().keep()}),
    );
    server.create_thread("worker", "api", json!({"agent": "scripted"}));
    for name in ["first", "second", "third"] {
        server.say("worker", &format!("Write {name} text"));
    }
    let asks_for =
        |name| eventually("an edit waits", || server.items("/approvals").to_string().contains(name).then_some(()));
    asks_for("first");
    server.crash();
    let info = server.data.join("server.json");
    fs::remove_file(&info).and_then(|()| fs::create_dir(&info)).unwrap();
    assert_mentions(&refusal_to_start(&server), &["cannot write server.json"]);
    fs::remove_dir(&info).unwrap();
    server.start();
    asks_for("second");
    assert_eq!(server.queue("worker").each("text"), ["Write third text"]);
}

#[test]
fn serve_and_doctor_name_the_files_that_are_not_theirs() {
    let w = World::new();
    assert!(!w.cli("doctor").stdout.contains("does not read"));
    for name in ["hallpass.toml.txt", "hallpass.yaml"] {
        fs::write(w.data.join(name), "").unwrap();
    }
    let named = "does not read: hallpass.toml.txt, hallpass.yaml.";
    assert_mentions(&w.cli("doctor").stdout, &[named]);
    w.restart();
    w.await_log(named);
}

#[cfg(unix)]
#[test]
fn output_that_nobody_reads_blocks_no_call_and_no_signal() {
    use std::io::Write;
    let (_unread, full) = std::os::unix::net::UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while (&full).write(&[0; 1024]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let stream = || std::os::fd::OwnedFd::from(full.try_clone().unwrap());
    let server = Server::with().env("HALLPASS_LOG", "debug").prepare();
    let mut command = server.serve_command(0);
    command.stdout(stream()).stderr(stream());
    server.spawn(command).unwrap();
    for id in ["api", "hq", "web"] {
        server.project(id);
    }
    assert_eq!(server.stop(rustix::process::Signal::TERM).code(), Some(0));
}

#[test]
fn closed_output_does_not_change_a_commands_exit_status() {
    let w = World::new();
    for (line, status) in [("thread show nobody", 1), ("thread list", 0), ("verifier add t3", 0), ("nonsense", 2)] {
        let closed = || std::io::pipe().unwrap().1;
        let ended = w.command().args(line.split(' ')).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{line}");
    }
}

#[test]
fn without_its_keys_the_server_refuses_to_start_and_makes_none() {
    let (w, _) = granted();
    w.crash();
    let (keys, away) = (w.data.join("keys"), w.scratch.path().join("away"));
    fs::rename(&keys, &away).unwrap();
    assert_mentions(&refusal_to_start(&w), &[keys.to_str().unwrap()]);
    assert!(!keys.exists());
    fs::create_dir(&keys).unwrap();
    assert_mentions(&refusal_to_start(&w), &[keys.to_str().unwrap()]);
    fs::remove_dir(&keys).unwrap();
    fs::rename(&away, &keys).unwrap();
    w.start();
    w.planner.engage(&w.worker);
}

#[test]
fn another_environments_keys_are_refused() {
    let (server, other) = (Server::new(), Server::new());
    server.crash();
    fs::remove_dir_all(server.data.join("keys")).unwrap();
    fs::rename(other.data.join("keys"), server.data.join("keys")).unwrap();
    assert_mentions(&refusal_to_start(&server), &[server.data.join("keys").to_str().unwrap()]);
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    for (config, cause) in [("mispelt = 1", "mispelt"), ("[unclosed", "line 1")] {
        assert_mentions(&refusal_to_start(&Server::with().config(config).prepare()), &["hallpass.toml", cause]);
    }
}

#[cfg(unix)]
#[test]
fn sigterm_and_sigint_end_open_waits_and_stop_the_server_cleanly() {
    let (w, _) = granted();
    let run = w.planner.engage(&w.worker);
    for signal in [rustix::process::Signal::TERM, rustix::process::Signal::INT] {
        let calls = [w.planner.start_wait(&w.worker), w.aide.start("thread_inbox", json!({}))];
        eventually("both calls have arrived", || {
            let listed = w.api("GET", "/threads", Value::Null).ok();
            let seen = |id| listed["items"].list().iter().any(|it| it["id"] == id && it["lastSeenAt"].is_string());
            (seen("planner") && seen("aide")).then_some(())
        });
        assert_eq!(w.stop(signal).code(), Some(0));
        for answer in calls.map(Pending::join) {
            assert_eq!(answer.code(), "unavailable");
        }
        w.start();
        assert_eq!(w.worker.take(), run);
    }
}

#[cfg(unix)]
#[test]
fn a_client_that_stalls_does_not_keep_the_server_from_stopping() {
    use std::io::Write;
    let server = Server::new();
    let mut stalled = std::net::TcpStream::connect(("127.0.0.1", server.port())).unwrap();
    stalled.write_all(b"POST /api/v1/projects HTTP/1.1\r\nHost: 127.").unwrap();
    server.items("/keys");
    assert_eq!(server.stop(rustix::process::Signal::TERM).code(), Some(0));
}

#[test]
fn no_secret_or_message_reaches_the_log_and_no_thread_token_the_disk() {
    let w = Server::with().env("RUST_LOG", "trace").env("HALLPASS_LOG", "trace").world();
    let grant = w.get(&format!("/grants/{}", w.grant(&w.planner, &["api"])));
    w.say(&w.planner, "private words");
    w.planner.send(&w.worker, "private words").unwrap();
    w.worker.finish(&w.worker.take(), "private words").unwrap();
    w.planner.read(&w.worker).unwrap();
    w.planner.send(&w.stranger, "private words").unwrap_err();
    w.api("POST", "/threads/planner/messages", json!("private words")).problem(BAD_INPUT);
    w.planner.rpc("tools/call", json!("private words")).send();
    w.request("GET", &format!("/api/v1/keys?token={}", w.admin_token())).bearer(&w.worker.token).send();
    w.await_log(&w.url());
    w.await_log(w.request("GET", "/healthz").send().header("x-request-id"));
    w.crash();
    let log = w.log();
    for secret in [&w.admin_token(), &w.planner.token, &w.worker.token, grant["token"].text(), "private words"] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
    for (path, bytes) in files(&w.data) {
        assert!(!String::from_utf8_lossy(&bytes).contains(&w.planner.token), "a thread's token is in {path}");
    }
}

#[test]
fn a_requests_id_is_in_its_answer_and_in_the_log() {
    let server = Server::new();
    let answer = server.api("POST", "/projects", json!({"name": "New"}));
    assert_ne!(answer.header("x-request-id"), "");
    server.await_log(answer.header("x-request-id"));
}

#[test]
fn the_rate_limit_allows_a_burst_of_four_seconds_worth_for_each_thread() {
    let w = Server::with().flags(&["--rate-limit", "2"]).world();
    let started = std::time::Instant::now();
    let allowed = (0..200).take_while(|_| w.planner.send(&w.aide, "task").code() != "rate_limited").count();
    let most = 8 + (started.elapsed().as_secs_f64() * 2.0) as usize;
    assert!((8..=most).contains(&allowed), "{allowed} calls were allowed");
    assert_eq!(w.queue(&w.aide).list().len(), allowed);
    w.aide.grants();
    eventually("the planner may call again", || w.planner.list(json!({})).ok());
}
