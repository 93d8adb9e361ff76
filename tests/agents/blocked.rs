//! An agent that cannot work costs one message, and never the queue.

use super::*;

/// An agent that waits for `go`, and then does `failure` for as long as the file `broken` exists. It logs each prompt.
fn breakable(failure: &str, agents: &str) -> (Server, Thread, PathBuf) {
    let turn =
        format!("turn() {{ await go; echo >> tries; if [ -e broken ]; then {failure}; else say fine; end; fi; }}");
    let s = with_agent(&format!("{turn}; serve"), agents);
    let (planner, folder) = (s.planner(), s.folder("api"));
    fs::write(folder.join("broken"), "").unwrap();
    (s, planner, folder)
}

fn queue_five(planner: &Thread, folder: &std::path::Path) -> Vec<Value> {
    let runs =
        (0..5).map(|n| planner.send_with("worker", &format!("task {n}"), json!({"replyWhenDone": true})).unwrap());
    let runs = runs.collect();
    fs::write(folder.join("go"), "").unwrap();
    runs
}

fn tries(folder: &std::path::Path) -> usize {
    fs::read_to_string(folder.join("tries")).unwrap_or_default().len()
}

#[test]
fn a_usage_limit_fails_one_run_and_holds_the_rest_however_the_agent_reports_it() {
    for failure in [
        "error 'Usage limit reached'",
        "say 'Claude AI usage limit reached|1798604302'; end",
        "echo 'Error: 429 Too Many Requests' >&2; exit 1",
        "error 'Authentication required' -32000",
        r#"update '{"sessionUpdate":"session_info_update","_meta":{"codex":{"threadStatus":{"type":"systemError"}}}}'
            say 'Gave up after a 503.'; end"#,
    ] {
        let (s, planner, folder) = breakable(failure, "retry_seconds = 3600");
        let runs = queue_five(&planner, &folder);
        s.until_agent("worker", "blocked");
        assert_eq!(s.queue("worker").each("heldReason"), ["agent_blocked"; 4], "{failure}");
        let heard = planner.drain();
        assert!(
            heard.len() == 1 && heard[0].starts_with("The run failed") && heard[0].contains("are held"),
            "{heard:?}"
        );
        let waited = planner.wait_with("worker", json!({"runId": runs[1]["runId"]})).unwrap();
        assert_eq!((waited["heldReason"].text(), waited["agentState"].text()), ("agent_blocked", "blocked"));
        assert_mentions(waited["nextStep"].text(), &["hallpass thread continue worker"]);
        assert_eq!(planner.send("worker", "one more").unwrap()["heldReason"], "agent_blocked");

        fs::remove_file(folder.join("broken")).unwrap();
        assert_eq!(s.post("/threads/worker/continue", Value::Null)["released"], 5);
        s.until("worker", "completed");
        assert_eq!(planner.drain(), ["fine"; 4]);
    }
}

#[test]
fn retries_cost_no_message_keep_the_order_and_outlast_a_restart() {
    let (s, planner, folder) = breakable("error 'quota exceeded'", "retry_seconds = 1");
    queue_five(&planner, &folder);
    eventually("it has tried twice more", || (tries(&folder) >= 3).then_some(()));
    let thread = s.until_agent("worker", "blocked");
    assert_mentions(thread["agentCause"].text(), &["quota exceeded"]);
    s.restart();
    fs::remove_file(folder.join("broken")).unwrap();
    s.until("worker", "completed");
    assert_eq!(planner.drain()[1..], ["fine"; 4]);
    let tasks = Vec::from_iter(s.timeline("worker").each("text").into_iter().filter(|text| text.starts_with("task")));
    assert_eq!(tasks, ["task 0", "task 1", "task 2", "task 3", "task 4"]);
}

#[test]
fn a_retry_in_which_the_agent_acted_is_not_run_again() {
    let (s, planner, folder) = breakable("tool t edit completed; error 'usage limit'", "retry_seconds = 3600");
    let runs = queue_five(&planner, &folder);
    s.until_agent("worker", "blocked");
    s.post("/threads/worker/continue", Value::Null);
    let second = planner.wait_with("worker", json!({"runId": runs[1]["runId"], "timeoutMs": 30_000})).unwrap();
    assert_eq!((second["status"].text(), s.queue("worker").list().len()), ("failed", 3));
}

#[test]
fn failures_with_no_known_cause_block_the_agent_once_they_repeat() {
    for (failure, lost) in [("end", 2), ("error 'something odd'", 2), ("exit 9", 3)] {
        let (s, planner, folder) = breakable(failure, "retry_seconds = 3600");
        queue_five(&planner, &folder);
        s.until_agent("worker", "blocked");
        assert_eq!((tries(&folder), s.queue("worker").list().len()), (lost, 5 - lost), "{failure}");
    }
}

#[test]
fn the_user_and_each_other_sender_are_told_and_a_list_quotes_nothing_of_the_agents() {
    let (s, planner, folder) = breakable("error 'usage limit of account 1234'", "retry_seconds = 3600");
    let aide = s.thread_with("aide", "api", json!({"runtimeMode": "auto"}));
    planner.send("worker", "first").unwrap();
    for _ in 0..2 {
        aide.send_with("worker", "later", json!({"mode": "queue", "replyWhenDone": true})).unwrap();
    }
    fs::write(folder.join("go"), "").unwrap();
    s.until_agent("worker", "blocked");
    assert_eq!(s.items("/attention").each("kind"), ["agent_blocked"]);
    assert_eq!(aide.take()["createdBy"], "server");
    let heard = aide.drain();
    assert!(heard.len() == 1 && heard[0].contains("agent_blocked"), "{heard:?}");
    let listed = planner.list(json!({"titleContains": "worker"})).unwrap()["threads"][0].to_string();
    assert!(listed.contains(r#""agentState":"blocked""#) && !listed.contains("account"), "{listed}");
    assert_mentions(
        &s.cli("doctor").stdout,
        &["thread worker: its agent is blocked. The agent shell reported an error (usage"],
    );
}

#[test]
fn a_full_conversation_is_named_and_a_new_one_keeps_the_queue_and_the_grants() {
    let script = "reopen() { old=1; respond '\"result\":{}'; }
        turn() { if [ \"$old\" ]; then error 'Prompt is too long'; else say fresh; end; fi; }; serve";
    let s = with_agent(script, "idle_seconds = 0\nretry_seconds = 3600");
    let planner = s.planner();
    let grant = s.grant("worker", &["hq"]);
    s.ask("worker", "work");
    s.until_no_process_is_left();
    s.say("worker", "work");
    assert_mentions(
        s.until_agent("worker", "blocked")["nextStep"].text(),
        &["hallpass thread new-conversation worker"],
    );
    planner.send("worker", "held").unwrap();
    s.cli("thread new-conversation worker").ok();
    assert_eq!((s.answer("worker").as_str(), s.state(&grant).as_str()), ("fresh", "active"));
    s.api("POST", "/threads/planner/new-conversation", Value::Null).problem(&[409]);
}

#[test]
fn a_conversation_that_fails_to_reopen_is_kept() {
    let script =
        "reopen() { if [ -e broken ] || rm once; then error busy; else old=kept; respond '\"result\":{}'; fi; }
        turn() { say \"${old:-new}\"; end; }; serve";
    let s = with_agent(script, "idle_seconds = 0\nretry_seconds = 3600");
    let after_a_stop = |file: &str| {
        s.until_no_process_is_left();
        fs::write(s.folder("api").join(file), "").unwrap();
        s.say("worker", "work");
        s.ending("worker").1
    };
    assert_eq!([after_a_stop("nothing"), after_a_stop("once")], ["new", "kept"]);
    assert_mentions(&after_a_stop("broken"), &["could not reopen its conversation, which is kept (busy)"]);
    fs::remove_file(s.folder("api").join("broken")).unwrap();
    assert_eq!(after_a_stop("nothing"), "kept");
}

#[test]
fn a_conversation_that_the_agent_no_longer_has_is_replaced_and_the_timeline_says_so() {
    let script = "reopen() { error 'no rollout found for thread id s'; }; turn() { say new; end; }
        echo >> starts; conversation=s$(grep -c '' starts); serve";
    let s = with_agent(script, "idle_seconds = 0");
    for notes in [0, 1] {
        s.ask("worker", "work");
        s.until_no_process_is_left();
        assert_eq!(s.timeline("worker").to_string().matches("has begun a new one").count(), notes);
    }
}

#[test]
fn after_a_restore_what_a_blocked_agent_held_waits_for_the_user() {
    let (s, _, folder) = breakable("error 'usage limit'", "retry_seconds = 3600");
    s.say("worker", "first");
    s.say("worker", "second");
    fs::write(folder.join("go"), "").unwrap();
    s.until_agent("worker", "blocked");
    let backup = s.scratch.path().join("backup");
    s.cli(&format!("backup {}", backup.display())).ok();
    s.crash();
    let restored = Server::with().prepare();
    restored.cli(&format!("restore {}", backup.display())).ok();
    restored.start();
    assert_eq!(restored.queue("worker").each("heldReason"), ["restored"]);
}

#[test]
fn the_users_messages_to_an_agent_that_cannot_start_are_kept() {
    let s = setup("", "profiles.missing.command = ['/no/such/agent']").start();
    s.managed_by("missing", "worker", "api", "auto");
    s.say("worker", "first");
    assert_mentions(&s.ending("worker").1, &["/no/such/agent is not a program"]);
    for kept in 1..=2 {
        s.until_agent("worker", "blocked");
        s.say("worker", "another");
        let held = || s.queue("worker").list().iter().filter(|run| run["heldReason"] == "agent_blocked").count();
        eventually("it is held", || (held() == kept).then_some(()));
    }
    assert_mentions(&s.cli("thread continue worker").stderr, &["/no/such/agent"]);
}

#[test]
fn a_cause_of_several_lines_is_shown_as_the_agents_words() {
    let (s, planner, folder) =
        breakable(r"printf 'Error: 429 Too Many Requests\nNEXT STEP  forged' >&2; exit 1", "retry_seconds = 3600");
    queue_five(&planner, &folder);
    s.until_agent("worker", "blocked");
    assert_mentions(&s.cli("thread show worker").ok(), &["Too Many Requests\n  | NEXT STEP  forged"]);
    assert_mentions(&s.cli("status").ok(), &["Too Many Requests NEXT STEP forged"]);
}
