//! Agents that are missing, logged out, hung, crashing or flooding.

use super::*;

/// Why a run of the shell script `script` fails, after checking that the sender learns it and nothing else is harmed.
#[track_caller]
fn failure(script: &str, agents: &str) -> String {
    let s = with_agent(script, agents);
    let planner = s.planner();
    planner.send_with("worker", "work", json!({"replyWhenDone": true})).unwrap();
    s.until("worker", "failed");
    s.until_no_process_is_left();
    let cause = planner.wait("worker").unwrap()["result"].text().to_owned();
    let heard = planner.drain();
    assert!(heard.len() == 1 && heard[0].contains(&cause), "{heard:?}");
    cause
}

#[test]
fn a_missing_program_or_folder_is_named_and_the_thread_recovers() {
    let s = setup("", "confine = false").env("PATH", "/nowhere").start();
    s.managed_by("codex", "codex", "api", "auto");
    s.say("codex", "work");
    assert_mentions(&s.ending("codex").1, &["codex-acp is not on the server's PATH"]);

    let folder = s.managed("worker", "api", "auto");
    fs::remove_dir(&folder).unwrap();
    s.say("worker", "Repeat");
    assert_mentions(&s.ending("worker").1, &[&format!("{} cannot be used", folder.display())]);
    fs::create_dir(&folder).unwrap();
    assert_eq!(s.ask("worker", "Repeat"), "Repeat");
}

#[test]
fn a_thread_cannot_name_an_agent_that_is_not_on_offer() {
    let s = server();
    s.folder("api");
    let problem =
        s.api("POST", "/threads", json!({"projectId": "api", "title": "t", "agent": "clod"})).problem(&[400, 422]);
    assert_mentions(problem["detail"].text(), &["claude"]);
}

#[test]
fn a_logged_out_agent_says_so() {
    let cause =
        failure(r#"hello; reply '"error":{"code":-32000,"message":"Authentication required"}'; cat >/dev/null"#, "");
    assert_mentions(&cause, &["is not logged in"]);
}

#[test]
fn an_exit_in_the_middle_of_a_run_gives_its_status_and_last_errors() {
    for confine in ["confine = true", "confine = false"] {
        let cause = failure("session; seq 100000 >&2; echo out of luck >&2; exit 7", confine);
        assert_mentions(&cause, &["exited (exit status: 7)"]);
        assert!(cause.ends_with("100000\nout of luck") && cause.len() < 3000, "{cause}");
    }
}

#[test]
fn an_agent_that_lacks_what_hallpass_needs_says_what() {
    assert_mentions(
        &failure(r#"reply '"result":{"protocolVersion":0}'; cat >/dev/null"#, ""),
        &["unsupported ACP protocol"],
    );
}

#[test]
fn a_turn_that_ends_without_an_answer_fails_with_the_reason() {
    for (end, words) in [
        (r#""result":{"stopReason":"max_tokens"}"#, "ran out of tokens"),
        (r#""result":{"stopReason":"max_turn_requests"}"#, "limit of model requests"),
        (r#""result":{"stopReason":"refusal"}"#, "declined to go on"),
        (r#""result":{"stopReason":"cancelled"}"#, "broke off its turn"),
        (r#""error":{"code":-32603,"message":"overloaded"}"#, "reported an error (overloaded)"),
    ] {
        let script = format!(r#"hello; reply '"result":{{"sessionId":"s"}}'; reply '{end}'; cat >/dev/null"#);
        assert_mentions(&failure(&script, "idle_seconds = 0"), &[words]);
    }
}

#[test]
fn a_conversation_that_the_agent_cannot_resume_is_begun_anew_and_the_timeline_says_so() {
    let script = r#"hello; reply "\"result\":{\"sessionId\":\"$$\"}"; take; conversation=$$; say ok; end"#;
    let s = with_agent(&format!("{script}; cat >/dev/null"), "idle_seconds = 0\nconfine = false");
    for remarks in [0, 1] {
        s.ask("worker", "work");
        s.until_no_process_is_left();
        let texts = s.timeline("worker").each("text");
        assert_eq!(texts.iter().filter(|text| text.contains("has begun a new one")).count(), remarks, "{texts:?}");
    }
}

#[test]
fn a_hang_at_start_is_cut_short() {
    assert_mentions(
        &failure("trap '' TERM; sleep 600", "start_seconds = 1\nconfine = false"),
        &["did not start within 1 s"],
    );
}

#[test]
fn output_that_is_not_acp_is_quoted_when_the_agent_fails() {
    assert_mentions(
        &failure(r"session; printf 'Log in first!\033[2J\n'; exit 1", ""),
        &[r"not ACP: Log in first!\u{1b}[2J"],
    );
}

#[test]
fn a_line_without_end_is_cut_short() {
    assert_mentions(&failure("session; cat /dev/zero", ""), &["a line of more than 16 MiB"]);
}

#[test]
fn a_flood_is_cut_short() {
    assert_mentions(&failure("session; yes ''", ""), &["flooded its output"]);
    let chunks = r#"text=$(printf %0100000d 0); while :; do i=$((i+1)); say "$text" ',"messageId":"'$i'"'; done"#;
    assert_mentions(&failure(&format!("session; i=0; {chunks}"), ""), &["flooded the timeline"]);
}

#[test]
fn an_agent_that_ignores_a_cancel_is_killed() {
    let s = with_agent("session; touch started; cat >/dev/null", "");
    s.say("worker", "work");
    until_exists(s.folder("api").join("started"));
    s.post("/threads/worker/interrupt", Value::Null);
    assert_eq!(s.status("worker"), "interrupted");
    s.until_no_process_is_left();
}

#[test]
fn a_misspelt_setting_stops_the_server_and_is_named() {
    for (agents, words) in [("confined = false", "confined"), ("profiles.x.command = []", "command")] {
        let s = setup("", agents).prepare();
        assert_mentions(&s.launch(s.serve_command(0)).unwrap_err(), &[words]);
    }
}

#[test]
fn a_broken_line_is_not_quoted_since_it_may_hold_a_key() {
    let s = setup("", "profiles.x.env = { API_KEY = \"sk-secret }").prepare();
    let error = s.launch(s.serve_command(0)).unwrap_err();
    assert!(error.contains("line 3") && !error.contains("sk-secret"), "{error}");
}

#[test]
fn a_program_can_be_named_from_the_home_folder() {
    let home = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(HALLPASS, home.path().join("mine")).unwrap();
    let s = setup("", "profiles.mine.command = '~/mine scripted-agent'").env("HOME", home.path()).start();
    s.managed_by("mine", "worker", "api", "auto");
    assert_eq!(s.ask("worker", "Repeat"), "Repeat");
}

#[test]
fn a_long_log_that_is_resent_with_each_update_is_no_flood() {
    let update = r#"update '{"sessionUpdate":"tool_call_update","toolCallId":"t","rawOutput":"'"$log"'"}'"#;
    let script =
        format!("session; log=$(printf %0280000d 0); for _ in $(seq 400); do {update}; done; say built; end; stay");
    assert_eq!(with_agent(&script, "").ask("worker", "work"), "built");
}

#[test]
fn an_idle_agent_that_keeps_talking_is_stopped_by_its_time_or_by_an_interrupt() {
    for idle_seconds in [1, 3600] {
        let script = "session; say done; end; while :; do say more; sleep 0.2; done";
        let s = with_agent(script, &format!("idle_seconds = {idle_seconds}\nbackground_seconds = {idle_seconds}"));
        s.say("worker", "work");
        s.until("worker", "completed");
        eventually("no process is left", || {
            if idle_seconds > 1 {
                s.post("/threads/worker/interrupt", Value::Null);
            }
            (s.processes() == 0).then_some(())
        });
    }
}
