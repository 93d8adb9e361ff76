//! `t3 connect`, `t3 status`, `t3 disconnect`, and what `doctor` says.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::*;

fn connect(server: &Server, t3: &StandIn, more: &[&str], code: &str) -> Output {
    run(server.command().args(["t3", "connect", "--code", "-"]).args(more).env("T3CODE_HOME", &t3.home), code)
}

#[test]
fn connect_shows_its_changes_and_disconnect_puts_them_back() {
    let server = Server::new();
    let t3 = StandIn::start(&server, Protocol::V1);
    let work = json!({"driver": "claudeAgent", "config": {"binaryPath": "/opt/it's claude", "homePath": "~/work"}});
    let settings = json!({"theme": "dark", "providerInstances": {"work": work}});
    t3.write_settings(&settings);

    let shown = connect(&server, &t3, &["--dry-run"], "").ok();
    for change in ["providers.claudeAgent.binaryPath", "providers.codex.binaryPath", "/opt/it's claude"] {
        assert!(shown.contains(change), "{shown}");
    }
    assert_eq!((t3.settings(), &server.get("/t3")["state"]), (settings.clone(), &json!("disconnected")));

    let pasted = format!(" http://localhost:3773/pair#token={}\r\n", t3.pairing_code().to_lowercase());
    connect(&server, &t3, &[], &pasted).ok();
    let wrapper = t3.settings()["providerInstances"]["work"]["config"]["binaryPath"].clone();
    assert_eq!(wrapper, json!(server.data.join("t3/wrappers/work")));
    assert_eq!(server.get("/t3")["agents"].list().iter().filter(|agent| agent["problem"].is_null()).count(), 3);
    // A second pairing must not take the wrapper for the user's own program.
    assert_eq!(t3.connect(&server)["changes"], json!([]));

    t3.stop();
    server.cli("t3 disconnect").ok();
    assert_eq!(t3.settings(), settings);
    assert!(!server.data.join("t3").exists());
}

#[test]
fn disconnect_leaves_an_entry_of_the_users_that_says_nothing() {
    for protocol in [Protocol::V1, Protocol::V2] {
        let server = Server::new();
        let t3 = StandIn::start(&server, protocol);
        let settings = json!({"providerInstances": {"codex": {"driver": "codex"}}});
        t3.write_settings(&settings);
        (0..2).for_each(|_| drop(t3.connect(&server)));
        server.delete("/t3");
        assert_eq!(t3.settings(), settings);
    }
}

#[test]
fn connect_takes_the_code_as_t3_prints_it() {
    let server = Server::new();
    let t3 = StandIn::start(&server, Protocol::V1);
    connect(&server, &t3, &[], &format!("Issued a token.\nToken: {}\nExpires: soon\n", t3.pairing_code())).ok();
    assert_eq!(server.get("/t3")["state"], "connected");
}

#[test]
fn disconnect_revokes_grants_and_leaves_a_setting_that_the_user_has_changed() {
    let pair = Pair::new(Protocol::V2);
    let mine = json!({"providers": {"claudeAgent": {"binaryPath": "/opt/claude"}}});
    pair.t3.write_settings(&mine);
    pair.delete("/t3");
    assert_eq!((pair.t3.settings(), pair.state(&pair.grant)), (mine, "revoked".into()));
    assert_eq!(pair.get("/threads/worker")["archived"], true);

    pair.t3.connect(&pair);
    assert_eq!((&pair.get("/threads/worker")["archived"], pair.state(&pair.grant)), (&json!(false), "revoked".into()));
}

#[test]
fn a_wrapper_is_never_taken_for_an_agents_own_program() {
    let pair = Pair::new(Protocol::V1);
    let refused = Server::new().api("POST", "/t3", json!({"baseDir": pair.t3.home, "dryRun": true}));
    assert!(refused.problem(&[409])["detail"].text().contains("has no record of"));

    // T3's page copies an agent's settings when the user edits or duplicates it.
    let copy = json!({"driver": "claudeAgent", "config": pair.t3.settings()["providers"]["claudeAgent"]});
    pair.t3
        .write_settings(&merged(pair.t3.settings(), json!({"providerInstances": {"claudeAgent": copy, "twin": copy}})));
    pair.t3.connect(&pair);
    assert!(fs::read_to_string(pair.data.join("t3/wrappers/twin")).unwrap().contains("back to claude"));
    pair.delete("/t3");
    assert!(!pair.t3.settings().to_string().contains("binaryPath"), "{}", pair.t3.settings());
}

#[test]
fn an_untested_version_connects_with_a_note() {
    for (protocol, version, has_note) in [
        (Protocol::V1, "0.0.42", false),
        (Protocol::V1, "0.0.43", true),
        (Protocol::V2, "0.1.13-nightly.20261125.5258", true),
    ] {
        let server = Server::new();
        let t3 = StandIn::start(&server, protocol);
        t3.state.lock().version = version;
        let said = connect(&server, &t3, &[], &t3.pairing_code()).ok();
        assert!(said.contains(&format!("Connected to T3 Code {version}")), "{said}");
        assert_eq!(said.contains("has not been run against"), has_note, "{said}");
    }
}

#[test]
fn an_unknown_protocol_is_refused_before_its_code_is_spent() {
    let server = Server::new();
    let t3 = StandIn::start(&server, Protocol::V2);
    t3.state.lock().named_protocol = Some(3);
    assert!(connect(&server, &t3, &[], &t3.pairing_code()).failure().contains("T3 Code 0.1.13 speaks protocol 3"));
    assert!(t3.state.lock().code.is_some() && !t3.settings_path().exists());
}

#[test]
fn a_server_that_speaks_another_protocol_than_it_names_is_refused() {
    let server = Server::new();
    let t3 = StandIn::start(&server, Protocol::V1);
    t3.state.lock().named_protocol = Some(2);
    assert!(connect(&server, &t3, &[], &t3.pairing_code()).failure().contains("another protocol than it names"));
    assert!(!t3.settings_path().exists() && !server.data.join("t3").exists());
}

#[test]
fn an_upgrade_to_an_unknown_protocol_stops_deliveries() {
    let pair = Pair::new(Protocol::V1);
    pair.t3.stop();
    pair.t3.state.lock().named_protocol = Some(3);
    pair.t3.resume();
    pair.planner.send("worker", "task").unwrap();
    assert!(pair.await_state("unsupported")["problem"].text().contains("protocol 3"));
    assert_eq!((pair.queue("worker").list().len(), pair.t3.prompts("worker").len()), (1, 0));
}

#[test]
fn an_upgrade_to_protocol_2_keeps_the_grants_and_the_history() {
    let pair = Pair::new(Protocol::V1);
    pair.crash();
    pair.t3.say("worker", "before");
    pair.t3.answer("worker", "the upgrade");
    pair.t3.change("worker", |it| it.migrated_turns = 1);
    pair.t3.stop();
    let mut state = pair.t3.state.lock();
    (state.protocol, state.named_protocol) = (Protocol::V2, Some(2));
    drop(state);
    pair.t3.resume();
    pair.start();
    pair.await_thread("worker", "status", "completed");
    assert_eq!(pair.planner.read("worker").unwrap()["items"].each("text"), ["before", "the upgrade"]);
}

#[test]
fn disconnect_needs_no_server_and_the_next_one_revokes_before_it_answers() {
    in_both(|pair| {
        pair.crash();
        assert!(pair.cli("t3 status").failure().contains("T3 Code's agents need hallpass"));
        assert!(pair.cli("t3 disconnect").ok().contains("when hallpass next starts"));
        assert_eq!(pair.t3.settings(), json!({}));
        assert!(!pair.data.join("t3/pairing.token").exists());
        pair.start();
        assert_eq!(pair.state(&pair.grant), "revoked");
        assert!(!pair.data.join("t3").exists());
    });
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let server = Server::new();
    let t3 = StandIn::start(&server, Protocol::V1);
    assert!(connect(&server, &t3, &[], "WRONG").failure().contains("wrong, used or expired"));
    assert!(connect(&server, &t3, &[], "\n").failure().contains("a pairing code is needed"));
    assert!(
        connect(&server, &t3, &["--base-dir", "/missing"], "X").failure().contains("no T3 Code server of /missing")
    );
    assert!(!t3.settings_path().exists());
    fs::write(t3.settings_path(), "{ broken").unwrap();
    assert!(connect(&server, &t3, &[], &t3.pairing_code()).failure().contains("settings.json"));
    assert_eq!(fs::read_to_string(t3.settings_path()).unwrap(), "{ broken");
    assert_eq!(server.get("/t3")["state"], "disconnected");
}

#[test]
fn an_agent_that_the_wrapper_cannot_run_is_named() {
    let server = Server::new();
    let t3 = StandIn::start(&server, Protocol::V2);
    let instances =
        json!({"codex": {"driver": "codex", "config": {"setupMode": "managed"}}, "mine": {"driver": "cursor"}});
    t3.write_settings(&json!({"providerInstances": instances}));
    let said = connect(&server, &t3, &[], &t3.pairing_code()).ok();
    assert!(said.contains("codex is unconfined") && said.contains("mine is unconfined"), "{said}");
    assert_eq!(t3.settings()["providerInstances"]["claudeAgent"]["driver"], "claudeAgent");
    server.cli("t3 disconnect").ok();
    assert_eq!(t3.settings(), json!({"providerInstances": instances}));
}

#[test]
fn the_credential_is_private_and_is_shown_nowhere() {
    let pair = Pair::new(Protocol::V2);
    let (token, path) = (pair.t3.state.lock().token.clone().unwrap(), pair.data.join("t3/pairing.token"));
    assert_eq!(fs::read_to_string(&path).unwrap(), token);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let database = String::from_utf8_lossy(&fs::read(pair.data.join("hallpass.redb")).unwrap()).into_owned();
    for shown in [pair.get("/t3").to_string(), pair.items("/audit").to_string(), pair.log(), database] {
        assert!(!shown.contains(&token) && !shown.contains(&pair.t3.agent_token("planner")));
    }
}

#[test]
fn status_and_doctor_say_what_is_wrong() {
    let pair = Pair::new(Protocol::V1);
    assert!(pair.cli("t3 status").ok().contains("T3 Code 0.0.42"));
    pair.t3.write_settings(&json!({}));
    pair.await_thread("worker", "confinement", "unconfined");
    assert!(pair.cli("doctor").stdout.contains("is not the wrapper"));
    pair.t3.stop();
    pair.await_state("unreachable");
    let status = pair.cli("t3 status");
    assert!(status.code == Some(3) && status.stdout.contains("cannot be reached"), "{status:?}");
    assert!(pair.cli("doctor").stdout.contains("T3 Code cannot be reached"));
}
