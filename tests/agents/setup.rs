//! `hallpass setup`, with no terminal.

use std::{os::unix::fs::PermissionsExt, process::Command};

use super::*;

/// A user with these programs on their `PATH`, and the folder `shop`.
fn setup_command(s: &Server, programs: &[(&str, &str)]) -> Command {
    let (home, bin) = (s.scratch.path().join("home"), s.scratch.path().join("my 100% bin"));
    for folder in [&home.join("shop"), &bin] {
        fs::create_dir_all(folder).unwrap();
    }
    for (name, script) in programs {
        fs::write(bin.join(name), format!("#!/bin/sh\n{script}")).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = hallpass();
    command.env_clear().env("HALLPASS_DATA_DIR", &s.data).env("HOME", &home).env("PATH", bin);
    command.current_dir(home).arg("setup");
    command
}

/// Ends the server that `setup` left in the background.
struct Background<'a>(&'a Server);

impl Drop for Background<'_> {
    fn drop(&mut self) {
        let pid = rustix::process::Pid::from_raw(self.0.info()["pid"].as_i64().unwrap().try_into().unwrap());
        rustix::process::kill_process(pid.unwrap(), rustix::process::Signal::KILL).unwrap();
    }
}

#[test]
fn it_starts_a_server_says_what_is_missing_and_can_be_run_again() {
    let s = Server::with().prepare();
    let first = run(setup_command(&s, &[("codex", "")]).args(["shop", "--listen", "127.0.0.1:0"]), "");
    let _server = Background(&s);
    let first = first.ok();
    for words in [
        "npm install -g @agentclientprotocol/codex-acp",
        "Run `codex login`",
        "until an agent is installed",
        "Install the package bubblewrap",
    ] {
        assert_mentions(&first, &[words]);
    }

    for _ in 0..2 {
        let mut again = setup_command(&s, &[("claude-agent-acp", ""), ("codex-acp", "")]);
        let report = run(again.args(["shop/", "--json"]).env("OPENAI_API_KEY", "sk-secret"), "").json();
        assert_eq!(report["projects"][0]["threadIds"], json!(["shop-worker"]));
        assert_eq!(report["agents"][1]["login"], "$OPENAI_API_KEY");
    }
    assert_eq!(s.cli("thread list --json").json()["items"].each("agent"), ["codex"]);
}

#[test]
fn the_server_that_it_starts_can_be_restarted_and_stopped() {
    let s = Server::with().prepare();
    run(setup_command(&s, &[]).args(["--listen", "127.0.0.1:0"]), "").ok();
    let (_server, first) = (Background(&s), s.info());

    fs::write(s.data.join("hallpass.toml"), "agents.confined = false").unwrap();
    assert_mentions(&s.cli("restart").failure(), &["confined"]);
    assert_eq!(s.info(), first, "a mistake in the settings cost the running server");
    fs::remove_file(s.data.join("hallpass.toml")).unwrap();

    s.cli("restart").ok();
    assert!(s.info()["pid"] != first["pid"] && s.info()["url"] == first["url"]);
    assert_mentions(&s.cli("stop").ok(), &["Stopped"]);
    assert_mentions(&s.cli("status").failure(), &["no server is running"]);
    assert_mentions(&s.cli("stop").ok(), &["No server was running"]);
    s.cli("restart").ok();
    assert_eq!(s.info()["url"], first["url"]);
}

#[test]
fn it_waits_for_a_server_that_is_stopping() {
    let s = Server::with().prepare();
    fs::create_dir_all(&s.data).unwrap();
    let stopping = fs::File::create(s.data.join("hallpass.lock")).unwrap();
    stopping.lock().unwrap();
    let mut command = setup_command(&s, &[]);
    let setup = background(move || run(command.args(["--listen", "127.0.0.1:0"]), "").ok());
    std::thread::sleep(std::time::Duration::from_millis(500));
    drop(stopping);
    let (said, _server) = (setup.join(), Background(&s));
    assert_mentions(&said, &["started as process"]);
}

#[test]
fn a_missing_folder_changes_nothing() {
    let s = Server::with().prepare();
    assert_mentions(&run(setup_command(&s, &[]).args(["shop", "shpo"]), "").failure(), &["shpo"]);
    assert!(!s.data.exists());
}

#[test]
fn the_service_is_installed_only_when_asked_and_an_edited_unit_is_kept() {
    let s = server();
    // It stands in for systemd, and records what it is told.
    let command = || setup_command(&s, &[("systemctl", "echo \"$@\" >> \"$HOME/told\"")]);
    let unit = s.scratch.path().join("home/.config/systemd/user/hallpass.service");
    run(&mut command(), "").ok();
    assert!(!unit.exists());

    run(command().arg("--service"), "").ok();
    let text = fs::read_to_string(&unit).unwrap();
    assert_mentions(&text, &[&format!("ExecStart={HALLPASS:?} \"serve\" \"--data-dir\" {:?} ", s.data)]);
    assert_mentions(&text, &["\"--rate-limit=0\""]);
    assert!(text.contains("my 100%% bin\"\n") && text.contains("\nOOMPolicy=continue\n"), "{text}");
    assert!(fs::read_to_string(s.scratch.path().join("home/told")).unwrap().ends_with("--user enable hallpass\n"));

    fs::write(&unit, "mine").unwrap();
    run(command().arg("--service"), "").ok();
    assert_eq!(fs::read_to_string(&unit).unwrap(), "mine");
}
