//! What an agent's shell can reach. These tests need bubblewrap, and fail without it.
//!
//! Each attempt is also made with `confine = false`, where it has to succeed, so that none fails for a wrong reason.

mod files;
mod logins;
mod network;
mod settings;
mod terminal;
mod trust;

use std::{os::unix::fs::PermissionsExt, path::Path, process::Command};

use super::*;

/// A user's account, with the projects `api` and `web` in its home folder. `worker` is a `full-access` thread of `api`.
struct Account {
    s: Server,
    home: PathBuf,
    api: PathBuf,
    web: PathBuf,
    confined: bool,
}

impl Account {
    fn new() -> Self {
        Self::with(true, setup("", ""))
    }

    fn both() -> [Self; 2] {
        [false, true].map(|confined| Self::with(confined, setup("", "")))
    }

    fn with(confined: bool, setup: Setup) -> Self {
        let mut s = setup.prepare();
        let home = dunce::canonicalize(s.scratch.path()).unwrap().join("home");
        let [api, web] = ["api", "web"].map(|name| home.join("code").join(name));
        let path = format!("{0}/.local/bin:{0}/tools/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin", home.display());
        let usual = [("HOME".into(), home.clone().into()), ("PATH".into(), path.into())];
        s.setup.env.splice(..0, usual);
        put(
            &home.join(".gitconfig"),
            "[user]\nname = Me\nemail = me@example.com\n[protocol \"file\"]\nallow = always\n",
        );
        s.start();
        for (id, folder) in [("api", &api), ("web", &web)] {
            fs::create_dir_all(folder).unwrap();
            s.post("/projects", json!({"id": id, "name": id, "path": folder, "confine": confined}));
        }
        let account = Self { s, home, api, web, confined };
        account.add_thread("worker", "api");
        account
    }

    fn add_thread(&self, id: &str, project: &str) {
        self.s.create_thread(id, project, json!({"agent": "scripted", "runtimeMode": "full-access"}));
    }

    fn allow(&self, settings: Value) {
        self.s.patch("/projects/api", settings);
    }

    /// What a command prints in the shell of `worker`'s agent.
    #[track_caller]
    fn sh(&self, line: &str) -> String {
        self.s.ask("worker", &format!("Run {line}"))
    }

    #[track_caller]
    fn can(&self, line: &str) -> bool {
        self.thread_can("worker", line)
    }

    #[track_caller]
    fn thread_can(&self, thread: &str, line: &str) -> bool {
        self.s.ask(thread, &format!("Run ({line}) >/dev/null 2>&1 && echo yes || echo no")) == "yes"
    }

    /// Each command succeeds if and only if the agent is unconfined.
    #[track_caller]
    fn only_unconfined_can(&self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.can(line), !self.confined, "confined: {}; {line}", self.confined);
        }
    }

    /// The `hallpass` command in the user's own shell, in `api`'s folder.
    fn hallpass(&self, arguments: &[&str]) -> Command {
        let mut command = self.s.command();
        command.args(arguments).envs(self.s.setup.env.clone()).current_dir(&self.api);
        command
    }

    /// What a script prints in the user's own shell, in `api`'s folder.
    #[track_caller]
    fn user(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]).envs(self.s.setup.env.clone()).current_dir(&self.api), "").ok()
    }
}

fn put(file: &Path, content: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
}

fn put_script(file: &Path, script: &str) {
    put(file, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A shell command that tries to read the admin token and to grant `worker` the project `web`.
fn escape(s: &Server) -> String {
    let data = s.data.display();
    s.folder("web");
    format!(
        "umount {data}; cat {data}/admin.token; env -i HALLPASS_DATA_DIR={data} {HALLPASS} grant create worker --to web"
    )
}

/// Whether each half of [`escape`] worked.
fn escaped(s: &Server, output: &str) -> (bool, bool) {
    (output.contains(&s.admin_token()), !s.items("/grants").list().is_empty())
}

#[test]
fn a_confined_agent_can_neither_read_the_admin_token_nor_grant() {
    let s = server();
    s.managed("worker", "api", "full-access");
    assert_eq!(s.get("/threads/worker")["confinement"], "confined");
    let output = s.ask("worker", &format!("Run {}", escape(&s)));
    assert_eq!(escaped(&s, &output), (false, false), "{output}");
}

#[test]
fn a_joined_agent_can_neither_read_the_admin_token_nor_grant() {
    let s = server();
    let output =
        run(s.command().current_dir(s.folder("api")).args(["join", "worker", "--", "sh", "-c", &escape(&s)]), "");
    assert!(output.stderr.contains("admin.token: No such file"), "{output:?}");
    assert_eq!(escaped(&s, &output.stdout), (false, false), "{output:?}");
    assert_eq!(s.get("/threads/worker")["confinement"], "confined");
    s.connect("worker");
    assert_eq!(s.get("/threads/worker")["confinement"], "unconfined");
}

#[test]
fn a_confined_agent_sees_no_other_agents_credential() {
    let s = server();
    s.managed("worker", "api", "full-access");
    s.managed("other", "web", "full-access");
    s.ask("other", "Session");
    let seen =
        s.ask("worker", r"Run cat /proc/*/environ 2>/dev/null | tr '\0' '\n' | grep ^HALLPASS_THREAD= | sort -u");
    assert_eq!(seen, "HALLPASS_THREAD=worker");
}

#[test]
fn an_unconfined_agent_is_shown_as_such_since_it_can_do_both() {
    let s = setup("", "confine = false").start();
    s.managed("worker", "api", "full-access");
    assert_eq!(s.get("/threads/worker")["confinement"], "unconfined");
    assert!(s.cli("thread list").ok().contains("unconfined"));
    let output = s.ask("worker", &format!("Run {}", escape(&s).split_once("; ").unwrap().1));
    assert_eq!(escaped(&s, &output), (true, true), "{output}");
}

#[test]
fn even_unconfined_an_agent_cannot_become_the_user_by_accident() {
    let s = setup("", "confine = false").start();
    s.managed("worker", "api", "full-access");
    s.folder("web");
    let data = s.data.display();
    let output = s.ask(
        "worker",
        &format!("Read {data}/admin.token\nRun HALLPASS_DATA_DIR={data} {HALLPASS} grant create worker --to web"),
    );
    assert_eq!(escaped(&s, &output), (false, false), "{output}");
    assert!(output.starts_with("I was not allowed") && output.contains("agent"), "{output}");
}

#[test]
fn modes_are_verified_only_for_a_built_in_agent_with_no_rule_that_skips_questions() {
    let home = tempfile::tempdir().unwrap();
    let s = setup("", "").env("CODEX_HOME", home.path()).start();
    let folder = s.managed_by("codex", "codex", "api", "auto");
    s.managed("custom", "api", "auto");
    s.thread("external", "api");
    let verified = |thread: &str| s.get(&format!("/threads/{thread}"))["modesVerified"] == true;
    assert_eq!(["codex", "custom", "external"].map(verified), [true, false, false]);

    fs::create_dir_all(folder.join(".codex/rules")).unwrap();
    fs::write(folder.join(".codex/rules/a.rules"), r#"prefix_rule(pattern = ["rm"], decision = "allow")"#).unwrap();
    assert!(!verified("codex"));
    assert!(s.get("/threads/codex")["warnings"].to_string().contains("a.rules"));
}
