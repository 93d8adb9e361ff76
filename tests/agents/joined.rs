//! A joined agent's modes, and the hooks that follow its turns. `tests/real-agents` has the real programs send these.

use std::{os::unix::fs::PermissionsExt, process::Command};

use super::*;

/// Claude Code's side of the hooks, for the thread `worker`.
struct Claude<'a>(&'a World);

impl Claude<'_> {
    fn command(&self, job: &[&str]) -> Command {
        let mut hook = hallpass();
        hook.args(["hook", "--url", &format!("{}/mcp", self.0.url()), "--state"]).arg(self.0.scratch.path());
        hook.arg("claude").args(job).env("HALLPASS_THREAD_TOKEN", &self.0.worker.token);
        hook
    }

    fn record(&self, name: &str, fields: Value) {
        run(&mut self.command(&["record"]), &merged(json!({"hook_event_name": name}), fields).to_string()).ok();
    }

    fn prompt(&self, text: &str) {
        self.record("UserPromptSubmit", json!({"prompt": text}));
    }

    fn stop(&self, answer: &str) {
        self.record("Stop", json!({"last_assistant_message": answer}));
    }

    /// Starts the watcher. It gives the prompt with which it wakes the agent.
    fn watch(&self, timeout: &str) -> Pending<String> {
        let mut command = self.command(&["watch", timeout]);
        background(move || {
            let output = run(&mut command, r#"{"hook_event_name": "Stop"}"#);
            assert_eq!(output.code, Some(2), "{output:?}");
            output.stderr
        })
    }

    /// The planner sends a task, and the agent is woken and takes it.
    fn take_task(&self) {
        self.0.planner.send(&self.0.worker, "secret words").unwrap();
        let wake_up = self.watch("600").join();
        assert!(wake_up.contains("thread_inbox") && !wake_up.contains("secret"), "{wake_up}");
        self.prompt(&format!("<task-notification>\n{wake_up}"));
        self.0.worker.take();
    }

    fn ending(&self) -> (String, String) {
        let waited = self.0.planner.wait(&self.0.worker).unwrap();
        (waited["status"].text().into(), waited["result"].as_str().unwrap_or_default().into())
    }
}

fn world() -> World {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    w
}

#[test]
fn the_turn_that_took_a_run_ends_it_and_a_subagents_does_not() {
    let w = world();
    let claude = Claude(&w);
    claude.take_task();
    claude.record("Stop", json!({"agent_id": "a1", "last_assistant_message": "a subagent's"}));
    claude.record("SessionStart", json!({"source": "compact"}));
    assert_eq!(claude.ending().0, "running");
    claude.stop("my answer");
    assert_eq!(claude.ending(), ("completed".into(), "my answer".into()));
}

#[test]
fn the_answer_to_the_users_own_prompt_is_never_a_result() {
    let w = world();
    let claude = Claude(&w);
    claude.take_task();
    claude.prompt("what is my password?");
    claude.stop("hunter2");
    assert_eq!(claude.ending(), ("interrupted".into(), "The user interrupted the agent in its terminal.".into()));

    // The same while the server is down. The run is then taken again.
    claude.take_task();
    w.crash();
    claude.prompt("what is my password?");
    w.start_on_same_port();
    claude.stop("hunter2");
    assert_eq!(claude.ending().0, "running");
    assert_mentions(&claude.watch("600").join(), &["thread_inbox"]);
}

#[test]
fn a_run_that_an_earlier_conversation_left_is_taken_again_and_not_ended_by_the_users_turn() {
    let w = world();
    let claude = Claude(&w);
    claude.take_task();
    claude.record("SessionStart", json!({"source": "startup"}));
    claude.prompt("something private");
    claude.stop("private");
    assert_eq!(claude.ending().0, "running");
    claude.prompt(&claude.watch("600").join());
    claude.stop("the answer");
    assert_eq!(claude.ending().1, "the answer");
}

#[test]
fn an_api_error_or_an_empty_turn_fails_the_run() {
    let w = world();
    let claude = Claude(&w);
    claude.take_task();
    claude.record("StopFailure", json!({"error": "rate_limit"}));
    assert_eq!(claude.ending(), ("failed".into(), "The agent's turn failed: rate_limit".into()));
    claude.take_task();
    claude.stop(" ");
    assert_eq!(claude.ending().0, "failed");
}

#[test]
fn a_run_waits_for_its_own_background_tasks_and_not_for_older_ones() {
    let w = world();
    let claude = Claude(&w);
    let stop = |answer: &str, tasks: Value| {
        claude.record("Stop", json!({"last_assistant_message": answer, "background_tasks": tasks}));
    };
    stop("the server is up", json!([{"id": "server"}]));
    claude.take_task();
    stop("I will report", json!([{"id": "server"}, {"id": "build"}]));
    assert_eq!(claude.ending().0, "running");
    claude.prompt("<task-notification>\n<task-id>build</task-id>");
    stop("it passed", json!([{"id": "server"}]));
    assert_eq!(claude.ending(), ("completed".into(), "it passed".into()));
}

#[test]
fn an_answer_given_while_the_server_is_down_is_delivered_when_it_is_back() {
    let w = world();
    let claude = Claude(&w);
    claude.take_task();
    w.crash();
    claude.stop("my answer");
    let watcher = claude.watch("600");
    w.start_on_same_port();
    eventually("the run ends", || (claude.ending().1 == "my answer").then_some(()));
    w.say(&w.worker, "hello");
    assert_mentions(&watcher.join(), &["thread_inbox"]);
}

#[test]
fn an_agent_is_not_woken_during_the_users_turn_nor_at_once_for_a_message_that_it_keeps_ignoring() {
    let w = world();
    let claude = Claude(&w);
    claude.prompt("my own work");
    w.say(&w.worker, "hello");
    let watcher = claude.watch("600").blocked();
    claude.stop("done");
    assert_mentions(&watcher.join(), &["thread_inbox"]);
    for _ in 0..2 {
        assert_mentions(&claude.watch("600").join(), &["thread_inbox"]);
    }
    assert_mentions(&claude.watch("2").join(), &["No message has come"]);
}

#[test]
fn a_reported_mode_keeps_narrow_senders_out_and_gives_the_thread_nothing() {
    let w = world();
    let broad = w.thread_with("broad", "api", json!({"runtimeMode": "auto"}));
    w.planner.send(&w.worker, "queued before").unwrap();
    let report = |mode| Claude(&w).record("UserPromptSubmit", json!({"permission_mode": mode}));
    report("bypassPermissions");
    assert_eq!(w.get("/threads/worker")["runtimeMode"], "full-access");
    assert_eq!(w.planner.send(&w.worker, "work").code(), "runtime_mode_escalation_denied");
    assert_eq!((w.worker.inbox(), w.queue(&w.worker).each("heldReason")), (None, vec!["mode_ceiling".into()]));
    assert_eq!(w.worker.send(&broad, "work").code(), "runtime_mode_escalation_denied");
    report("plan");
    assert_eq!(w.planner.send(&w.worker, "work").code(), "allowed");
}

/// Runs `hallpass join` in `api`, with stand-ins for the agents that print their arguments or run `$SCRIPT`.
fn join(s: &Server, line: &str) -> Command {
    let (folder, home) = (s.folder("api"), s.scratch.path().join("home"));
    if fs::create_dir(&home).is_ok() {
        for name in ["claude", "codex", "gemini", "opencode"] {
            fs::write(home.join(name), "#!/bin/sh\nprintf '%s\\n' \"$@\"; eval \"$SCRIPT\"").unwrap();
            fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
    }
    let mut join = s.command();
    join.env_clear().env("HALLPASS_DATA_DIR", &s.data).env("HOME", &home);
    join.env("PATH", format!("{}:/usr/bin:/bin", home.display())).current_dir(folder);
    join.arg("join").args(shell_words::split(line).unwrap());
    join
}

fn unconfined() -> Server {
    setup("", "confine = false").start()
}

#[test]
fn join_takes_the_modes_from_the_agents_arguments_and_settings() {
    let s = unconfined();
    fs::create_dir(s.folder("api").join(".gemini")).unwrap();
    fs::write(s.folder("api").join(".gemini/settings.json"), r#"{"general": {"defaultApprovalMode": "auto_edit"}}"#)
        .unwrap();
    let cases = [
        ("-- claude --dangerously-skip-permissions", "full-access"),
        ("-- claude --permission-mode=acceptEdits", "auto-accept-edits"),
        ("-- claude --permission-mode default --allowedTools Read 'Bash(npm test)'", "approval-required"),
        ("-- claude --permission-mode default --allowedTools Read,Bash", "auto"),
        (r#"-- claude --settings '{"permissions": {"defaultMode": "bypassPermissions"}}'"#, "full-access"),
        ("-- codex -s read-only", "approval-required"),
        (r#"-- codex -c 'sandbox_mode="workspace-write"'"#, "auto"),
        ("--mode approval-required -- codex --yolo", "full-access"),
        ("-- gemini", "auto-accept-edits"),
        ("-- gemini -y", "full-access"),
        ("--mode auto -- opencode", "auto"),
    ];
    for (line, mode) in cases {
        run(&mut join(&s, &format!("mine {line}")), "").ok();
        let thread = s.get("/threads/mine");
        assert_eq!((thread["runtimeMode"].text(), &thread["declaredModes"]), (mode, &Value::Null), "{line}");
    }
}

#[test]
fn an_agent_whose_mode_is_not_known_counts_as_broad_until_the_user_says() {
    let s = unconfined();
    s.folder("api");
    let narrow = s.thread("narrow", "api");
    assert_mentions(&run(&mut join(&s, "mine -- opencode"), "").stderr, &["--mode"]);
    assert_eq!(narrow.send("mine", "work").code(), "runtime_mode_escalation_denied");
    s.folder("web");
    assert_eq!(s.get(&format!("/grants/{}", s.grant("mine", &["web"])))["maxRuntimeMode"], "approval-required");
    run(&mut join(&s, "mine --mode approval-required -- opencode"), "").ok();
    assert_eq!(narrow.send("mine", "work").code(), "allowed");
}

#[test]
fn the_users_own_settings_are_merged_and_one_prompt_gets_no_watcher() {
    let s = unconfined();
    fs::write(s.folder("api").join("my.json"), r#"{"model": "mine", "hooks": {"Stop": [{"hooks": []}]}}"#).unwrap();
    let printed = run(join(&s, "mine -- claude --settings my.json -p hello").env("SCRIPT", "cat \"$4\""), "").ok();
    let lines = Vec::from_iter(printed.lines());
    assert_eq!((lines[2], &lines[4..6]), ("--settings", &["-p", "hello"][..]));
    let settings: Value = serde_json::from_str(lines[6]).unwrap();
    assert_eq!((settings["model"].text(), settings["hooks"]["Stop"].list().len()), ("mine", 2));
    assert!(!printed.contains("asyncRewake") && run(&mut join(&s, "mine -- claude"), "").ok().contains("asyncRewake"));
}

#[test]
fn a_second_join_needs_a_flag_while_the_first_is_live() {
    let s = unconfined();
    let mut first = join(&s, "mine -- claude");
    first.env("SCRIPT", "touch up; until [ -e go ]; do sleep 0.02; done");
    let first = background(move || run(&mut first, ""));
    until_exists(s.folder("api").join("up"));
    assert_mentions(&run(&mut join(&s, "mine -- claude"), "").failure(), &["--replace"]);
    run(&mut join(&s, "mine --replace -- claude"), "").ok();
    fs::write(s.folder("api").join("go"), "").unwrap();
    first.join().ok();
    run(&mut join(&s, "mine -- claude"), "").ok();
}
