//! `join`, its hook, `connect`, `doctor` and `demo`.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn join_creates_the_thread_and_its_project_and_passes_on_the_exit_status() {
    let s = server();
    let folder = s.scratch.path().canonicalize().unwrap().join("My App");
    fs::create_dir_all(folder.join("src")).unwrap();
    let join = |thread: &str, from: &str| {
        let agent = ["sh", "-c", "echo $HALLPASS_THREAD_TOKEN $HALLPASS_MCP_URL; exit 3"];
        run(s.command().current_dir(folder.join(from)).args(["join", thread, "--"]).args(agent), "")
    };
    let output = join("mine", "");
    assert_eq!(output.code, Some(3), "{output:?}");
    let (token, url) = output.stdout.trim().split_once(' ').unwrap();
    assert_eq!(url, format!("{}/mcp", s.url()));
    let agent = Thread { endpoint: s.endpoint.clone(), id: "mine".into(), token: token.into() };
    assert_eq!(agent.list(json!({})).unwrap()["currentThreadId"], "mine");

    join("second", "src");
    join("mine", "");
    assert_eq!(s.items("/threads").each("projectId"), ["my-app"; 2]);
    assert_eq!(s.items("/projects").each("path"), [folder.to_str().unwrap()]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn join_changes_nothing_when_it_cannot_start() {
    let s = server();
    s.managed("worker", "api", "auto");
    assert!(s.cli("join worker -- sh").failure().contains("managed"));
    assert!(s.cli("join new -- no-such-agent").failure().contains("no-such-agent is not on PATH"));
    assert_eq!(s.items("/threads").each("id"), ["worker"]);
}

#[test]
fn connect_prints_a_configuration_that_works() {
    let s = server();
    s.thread("mine", "api");
    let server = s.cli("connect mine").json()["mcpServers"]["hallpass"].take();
    assert_eq!(server["url"], format!("{}/mcp", s.url()));
    let token = server["headers"]["Authorization"].text().strip_prefix("Bearer ").unwrap().to_owned();
    let agent = Thread { endpoint: s.endpoint.clone(), id: "mine".into(), token };
    assert_eq!(agent.list(json!({})).unwrap()["currentThreadId"], "mine");
}

/// Starts the hook as the agent of `thread` would.
fn hook(s: &Server, thread: &Thread, arguments: &[&str], input: Value) -> Pending<Output> {
    let mut hook = hallpass();
    hook.args(["hook", "--url", &format!("{}/mcp", s.url()), "--state"]).arg(s.scratch.path()).args(arguments);
    hook.env("HALLPASS_THREAD_TOKEN", &thread.token);
    background(move || run(&mut hook, &input.to_string()))
}

/// Starts Claude Code's Stop hook for `thread`, after a turn that ended with `answer`.
fn stop_hook(s: &Server, thread: &Thread, timeout: &str, answer: &str) -> Pending<Output> {
    hook(s, thread, &["claude", timeout], json!({"hook_event_name": "Stop", "last_assistant_message": answer}))
}

#[test]
fn a_new_conversation_is_woken_for_a_run_that_the_last_one_left() {
    let w = World::new();
    let run = w.say(&w.worker, "hello");
    w.worker.take();
    let woken = hook(&w, &w.worker, &["claude", "600"], json!({"hook_event_name": "SessionStart"})).join();
    assert!(woken.code == Some(2) && woken.stderr.contains("thread_inbox"), "{woken:?}");
    assert_eq!(w.worker.take()["runId"], run["runId"]);
}

#[test]
fn the_hook_waits_through_a_restart_of_the_server() {
    let w = World::new();
    let hook = stop_hook(&w, &w.worker, "600", "").blocked();
    w.restart_on_same_port();
    w.say(&w.worker, "hello");
    assert!(hook.join().stderr.contains("thread_inbox"));
}

#[test]
fn codex_is_woken_without_the_senders_text_and_its_forgotten_run_is_ended() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let first = w.planner.send(&w.worker, "first").unwrap();
    w.worker.take();
    let event = json!({"thread-id": "c1", "last-assistant-message": "my answer"}).to_string();
    // `echo` stands in for `codex`, and shows what it would be told.
    let hook = hook(&w, &w.worker, &["codex", "echo", &event], Value::Null);
    let ended = w.planner.wait_with(&w.worker, json!({"runId": first["runId"], "timeoutMs": 30_000})).unwrap();
    assert_eq!(ended["result"], "my answer");

    let hook = hook.blocked();
    w.planner.send(&w.worker, "secret words").unwrap();
    let told = hook.join().ok();
    assert!(told.starts_with("queue --thread c1 --message [hallpass] This is not the user."), "{told}");
    assert!(!told.contains("secret"), "{told}");
}

#[test]
fn the_hook_wakes_without_the_senders_text_and_ends_a_forgotten_run() {
    let w = World::new();
    w.grant(&w.planner, &["api"]);
    let hook = stop_hook(&w, &w.worker, "600", "").blocked();
    w.planner.send(&w.worker, "secret words").unwrap();
    let woken = hook.join();
    assert!(
        woken.code == Some(2) && woken.stderr.contains("thread_inbox") && !woken.stderr.contains("secret"),
        "{woken:?}"
    );
    assert_eq!(w.planner.wait(&w.worker).unwrap()["status"], "queued");

    w.worker.take();
    let renewed = stop_hook(&w, &w.worker, "4", "my answer").join();
    assert!(renewed.code == Some(2) && renewed.stderr.contains("No message has come"), "{renewed:?}");
    assert_eq!(w.planner.wait(&w.worker).unwrap()["result"], "my answer");
}

#[test]
fn an_agent_that_ignores_a_message_is_not_woken_for_ever() {
    let w = World::new();
    w.say(&w.worker, "hello");
    for _ in 0..3 {
        assert!(stop_hook(&w, &w.worker, "600", "").join().stderr.contains("thread_inbox"));
    }
    assert!(!stop_hook(&w, &w.worker, "2", "").join().stderr.contains("thread_inbox"));
}

#[test]
fn doctor_names_each_fault_and_how_to_mend_it() {
    let s = setup("", "profiles.gone.command = 'no-such-agent --acp'").start();
    s.managed("worker", "api", "auto");
    let healthy = s.cli("doctor").ok();
    assert!(healthy.contains("modes not verified") && healthy.contains(&s.url()), "{healthy}");

    s.managed_by("gone", "lost", "api", "auto");
    fs::set_permissions(s.data.join("admin.token"), fs::Permissions::from_mode(0o644)).unwrap();
    let report = s.cli("doctor");
    assert_eq!(report.code, Some(1));
    assert!(report.stdout.contains("chmod 600") && report.stdout.contains("no-such-agent is not on"), "{report:?}");

    s.crash();
    assert!(s.cli("doctor").stdout.contains("hallpass serve"));
}

#[test]
fn doctor_says_why_agents_are_unconfined_and_finds_a_missing_notify_command_or_folder() {
    let s = setup("notify = 'no-such-bell --loud'", "confine = false").start();
    fs::remove_dir(s.managed("worker", "api", "auto")).unwrap();
    let report = s.cli("doctor").stdout;
    for line in [
        "note   confinement: hallpass.toml has confine = false",
        "fault  notify: \"no-such-bell\" is not a program",
        "fault  project api: its folder",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn the_demo_shows_a_refusal_a_grant_a_hand_off_an_approval_a_reply_and_a_revocation() {
    let scratch = tempfile::tempdir().unwrap();
    let story = run(hallpass().args(["demo", "--play"]).env("TMPDIR", scratch.path()), "").ok();
    let mut rest = story.as_str();
    for words in
        ["scripted", "project_not_found", "gr_", "I asked backend", "+GET /health", "backend answered", "grant_revoked"]
    {
        let Some((_, after)) = rest.split_once(words) else { panic!("no {words:?} in its place:\n{story}") };
        rest = after;
    }
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}
