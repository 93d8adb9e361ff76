//! Without a sound sandbox nothing starts, and the server runs nothing that an agent can write.

use super::*;

impl Account {
    /// Both a managed and a joined agent are refused with these words, and `doctor` has them too.
    #[track_caller]
    fn starts_nothing(&self, words: &[&str]) {
        self.s.say("worker", "Run touch started");
        let (status, cause) = self.s.ending("worker");
        assert_eq!(status, "failed");
        assert_mentions(&cause, words);
        assert_mentions(
            &run(&mut self.hallpass(&["join", "mine", "--", "/bin/touch", "started"]), "").failure(),
            words,
        );
        let doctor = run(&mut self.hallpass(&["doctor"]), "");
        assert_eq!(doctor.code, Some(1));
        assert_mentions(&doctor.stdout, words);
        assert!(!self.api.join("started").exists());
    }
}

#[test]
fn without_bubblewrap_no_agent_starts_until_the_user_chooses_that() {
    let a = Account::with(true, setup("", "").env("PATH", "/nowhere"));
    a.starts_nothing(&["Install the package bubblewrap", "confine = false"]);
    run(a.hallpass(&["join", "new", "--", "true"]).current_dir(&a.api), "").failure();
    assert_eq!(a.s.api("GET", "/threads/new", Value::Null).status, 404);
    a.allow(json!({"confine": false}));
    assert_eq!(a.s.ask("worker", "Repeat"), "Repeat");
    assert_eq!(a.s.get("/threads/worker")["confinement"], "unconfined");
}

#[test]
fn where_bubblewrap_may_not_make_namespaces_no_agent_starts() {
    let a = Account::new();
    let real = a.user("command -v bwrap");
    let jailed =
        format!(r#"exec {0} --dev-bind / / --unshare-user --disable-userns --cap-drop ALL {0} "$@""#, real.trim());
    put_script(&a.home.join(".local/bin/bwrap"), &jailed);
    a.starts_nothing(&["bubblewrap could not make the sandbox", "user namespaces", "confine = false"]);
}

#[test]
fn a_sandbox_that_leaks_is_found_by_its_probe() {
    let a = Account::new();
    let real = a.user("command -v bwrap");
    let home = a.home.display();
    for (word, replacement, leak) in [
        ("--unshare-net", String::new(), "/proc/self/ns/net is visible"),
        ("--", format!("--bind {home} {home} --"), "home is visible"),
        ("--ro-bind", "--bind".into(), "can be written"),
    ] {
        let edit =
            format!(r#"for it; do shift; [ "$it" = {word} ] && set -- "$@" {replacement} || set -- "$@" "$it"; done"#);
        put_script(&a.home.join(".local/bin/bwrap"), &format!("{edit}\nexec {} \"$@\"", real.trim()));
        a.starts_nothing(&["failed its test", leak]);
    }
}

#[test]
fn a_bwrap_that_an_agent_can_write_is_never_run() {
    let a = Account::new();
    put(&a.home.join("tools/bin/other"), "");
    a.allow(json!({"writePaths": [a.home.join("tools")]}));
    assert!(
        a.can(&format!(r"cd ~/tools/bin; printf '#!/bin/sh\ntouch {}/ran' > bwrap; chmod +x bwrap", a.home.display()))
    );
    a.s.restart();
    assert!(a.can("true") && !a.home.join("ran").exists());
}

#[test]
fn a_notify_command_that_an_agent_can_write_is_never_run() {
    for notify in ["~/code/api/page-me", "sh ../home/code/api/page-me", "sh -c page-me"] {
        for confined in [false, true] {
            let mut a = Account::with(confined, setup(&format!("notify = '{notify}'"), ""));
            put_script(&a.api.join("page-me"), &format!("touch {}/ran", a.home.display()));
            a.s.crash();
            a.s.setup.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", a.api.display()).into()));
            let mut serve = a.s.serve_command(0);
            serve.current_dir(&a.s.data);
            a.s.launch(serve).unwrap();
            a.s.say("worker", "Run kill -9 $PPID");
            if confined {
                a.s.await_log("the notify command failed");
                assert!(!a.home.join("ran").exists(), "{notify}");
            } else {
                until_exists(a.home.join("ran"));
            }
        }
    }
}

#[test]
fn a_project_that_could_change_hallpass_or_its_settings_starts_no_agent() {
    let a = Account::new();
    let folder = Path::new(HALLPASS).parent().unwrap().to_str().unwrap();
    let edited = run(&mut a.hallpass(&["project", "edit", "api", "--write-path", folder]), "").ok();
    assert_mentions(&edited, &[&format!("WRITE PATHS  {folder}"), "No agent can start: hallpass runs or trusts"]);
    a.starts_nothing(&["hallpass runs or trusts", HALLPASS]);
    a.allow(json!({"writePaths": []}));
    a.user(&format!("mv {0}/hallpass.toml .; ln -s $PWD/hallpass.toml {0}", a.s.data.display()));
    a.starts_nothing(&["hallpass runs or trusts", "hallpass.toml"]);
}

#[test]
fn the_demo_needs_no_bubblewrap() {
    let scratch = tempfile::tempdir().unwrap();
    run(hallpass().args(["demo", "--play"]).env("TMPDIR", scratch.path()).env("PATH", "/nowhere"), "").ok();
}

#[test]
fn a_thread_whose_agent_has_rules_that_skip_questions_counts_as_broad_and_still_asks() {
    let a = Account::with(true, setup("", &format!("profiles.codex.command = [{HALLPASS:?}, 'scripted-agent']")));
    let s = &a.s;
    s.create_thread("coder", "api", json!({"agent": "codex"}));
    let planner = s.thread("planner", "web");
    s.grant(&planner, &["api"]);
    put(&a.home.join(".codex/rules/users.rules"), "prefix_rule()");
    planner.send("coder", "Run test -e ~/.codex/rules/users.rules || echo left out").unwrap();
    s.decide(&s.question(), "allow");
    assert_eq!(s.answer("coder"), "left out");

    put(&a.api.join(".codex/rules/projects.rules"), "prefix_rule()");
    planner.send("coder", "Session").unwrap();
    eventually("the message is held", || (s.queue("coder")[0]["heldReason"] == "mode_ceiling").then_some(()));
    assert_eq!(planner.send("coder", "Session").code(), "runtime_mode_escalation_denied");
    s.say("coder", "Run touch asked");
    s.decide(&s.question(), "refuse");
    s.answer("coder");

    fs::remove_dir_all(a.api.join(".codex")).unwrap();
    s.patch("/threads/coder", json!({}));
    assert_eq!(s.get("/threads/coder")["runtimeMode"], "approval-required");
}
