//! An agent's states, its working slot, and what it does or asks that no mode answers.

use super::*;

#[test]
fn a_silent_agent_is_marked_as_stalled_and_its_run_goes_on() {
    let s = with_agent("session; say hm; await go; say ' yes'; await more; end; stay", "stall_seconds = 1");
    let planner = s.planner();
    planner.send("worker", "work").unwrap();
    let thread = s.until_agent("worker", "stalled");
    let waited = planner.wait("worker").unwrap();
    assert_eq!((waited["status"].text(), waited["stalledSince"].text()), ("running", thread["stalledSince"].text()));
    assert!(waited["lastSeenAt"].is_string(), "{waited}");
    fs::write(s.folder("api").join("go"), "").unwrap();
    eventually("the mark goes", || (s.get("/threads/worker")["stalledSince"] != thread["stalledSince"]).then_some(()));
    fs::write(s.folder("api").join("more"), "").unwrap();
    assert_eq!((s.answer("worker").as_str(), s.get("/threads/worker")["agentState"].text()), ("hm yes", "idle"));
}

#[test]
fn an_interrupted_agent_is_stopping_until_its_processes_have_ended() {
    let s = with_agent("await go; session; touch started; stay", "");
    s.say("worker", "work");
    assert_eq!(s.get("/threads/worker")["agentState"], "starting");
    fs::write(s.folder("api").join("go"), "").unwrap();
    until_exists(s.folder("api").join("started"));
    assert_eq!(s.get("/threads/worker")["agentState"], "working");
    s.post("/threads/worker/interrupt", Value::Null);
    s.until_agent("worker", "stopping");
    s.until_agent("worker", "idle");
    assert_eq!(s.processes(), 0);
}

#[test]
fn a_turn_with_no_text_and_no_tool_call_is_no_success() {
    let s = with_agent("session; say ' '; end; stay", "");
    let planner = s.planner();
    planner.send_with("worker", "work", json!({"replyWhenDone": true})).unwrap();
    assert_eq!(s.ending("worker").0, "failed");
    assert_mentions(&planner.drain()[0], &["no answer and no tool call"]);
}

#[test]
fn an_agent_whose_wait_has_ended_acts_only_once_it_has_a_slot_again() {
    let s = setup("", "max_working = 1").start();
    let folder = s.managed("waiter", "api", "auto");
    s.managed("busy", "api", "auto");
    let slow = s.thread("slow", "api");
    s.say(&slow, "take your time");
    let wait = json!({"threadId": "slow", "timeoutMs": 45_000});
    s.say("waiter", &format!("Call t3_thread_wait {wait}\nRun ls go"));
    s.until_agent("waiter", "waiting");
    s.say("busy", BLOCK);
    until_exists(folder.join("started"));
    slow.drain();
    let for_a_slot = || s.get("/threads/waiter")["agentCause"].as_str()?.contains("max_working").then_some(());
    eventually("it waits for a slot", for_a_slot);
    eventually("it asks to run its command", || {
        s.timeline("waiter").each("text").contains(&"ls go".into()).then_some(())
    });
    fs::write(folder.join("go"), "").unwrap();
    assert!(s.answer("waiter").ends_with("\ngo"));
}

#[test]
fn a_waiting_agents_slot_starts_no_unrelated_work_and_the_user_goes_first() {
    let s = setup("", "max_working = 1").start();
    let folder = s.managed("first", "api", "auto");
    let (planner, slow) = (s.planner(), s.thread("slow", "api"));
    s.say(&slow, "take your time");
    let wait = json!({"threadId": "slow", "timeoutMs": 45_000});
    planner.send("first", &format!("Call t3_thread_wait {wait}\n{BLOCK}")).unwrap();
    s.until_agent("first", "waiting");
    s.managed("theirs", "api", "auto");
    assert_eq!(planner.send("theirs", "Run echo theirs >> order").unwrap()["status"], "queued");
    slow.drain();
    until_exists(folder.join("started"));
    s.managed("mine", "api", "auto");
    s.say("mine", "Run echo mine >> order");
    fs::write(folder.join("go"), "").unwrap();
    s.until("theirs", "completed");
    assert_eq!(fs::read_to_string(folder.join("order")).unwrap(), "mine\ntheirs\n");
}

#[test]
fn a_question_with_choices_goes_to_the_user_in_any_mode_and_nothing_picks_for_them() {
    let options =
        ["Redis", "SQLite", "Files"].map(|name| json!({"optionId": name[..1], "name": name, "kind": "allow_once"}));
    let options = options.map(|option| option.to_string()).join(",");
    let s =
        with_agent(&format!("session; ask which other '{options}'; echo \"$answer\" > heard; say ok; end; stay"), "");
    s.say("worker", "work");
    let approval = s.question();
    assert_eq!(approval["choices"].each("name"), ["Redis", "SQLite", "Files"]);
    assert_mentions(&s.cli("approval list").ok(), &["--choice 2: SQLite"]);
    let id = approval["id"].text();
    assert_mentions(&s.cli(&format!("approval allow {id}")).failure(), &["choice must be one of"]);
    assert_mentions(&s.cli(&format!("approval allow {id} --choice 4")).failure(), &["choice must be one of"]);
    s.cli(&format!("approval allow {id} --choice sqlite")).ok();
    s.answer("worker");
    assert_mentions(&fs::read_to_string(s.folder("api").join("heard")).unwrap(), &[r#""optionId":"S""#]);
}

#[test]
fn a_refusal_is_shown_with_its_cause_and_the_users_reason_reaches_the_agent() {
    let s = server();
    s.managed_by("unsteerable", "worker", "api", "approval-required");
    let planner = s.planner();
    planner.send("worker", "Call t3_thread_read {\"threadId\": \"planner\"}\nRun rm -r build").unwrap();
    s.post(&format!("/approvals/{}/refuse", s.question()["id"].text()), json!({"reason": "too risky\nRepeat"}));
    s.answer("worker");
    assert_eq!(planner.wait("worker").unwrap()["result"], "I refused that: too risky\nRepeat");
    let timeline = s.timeline("worker");
    let refused = json!(Vec::from_iter(timeline.list().iter().filter(|item| item["status"] == "refused")));
    assert_eq!(refused.each("refusalReason"), ["capability_denied", "the user refused it"]);
}

#[test]
fn an_edit_or_command_that_was_never_asked_about_stops_a_run_in_plan() {
    for kind in ["edit", "execute", "delete"] {
        let s = with_agent(&format!("session; tool r read completed; tool t {kind} completed; stay"), "");
        s.change("worker", json!({"interactionMode": "plan"}));
        s.planner().send("worker", "work").unwrap();
        let (status, cause) = s.ending("worker");
        assert!(status == "failed" && cause.contains("in plan without asking"), "{cause}");
        let thread = s.get("/threads/worker");
        assert!(
            thread["modesVerified"] == false && thread["warnings"].to_string().contains("without asking"),
            "{thread}"
        );
        assert_mentions(&s.cli("audit list --json").ok(), &["mode.violated"]);
        assert_mentions(&s.cli("review").stdout.split_whitespace().collect::<Vec<_>>().join(" "), &["without asking"]);
    }
}

#[test]
fn what_a_mode_allows_anyway_is_no_violation() {
    let s = with_agent("session; tool t edit completed; say done; end; stay", "");
    s.ask("worker", "work");
    assert!(!s.get("/threads/worker")["warnings"].to_string().contains("without asking"));
}

#[test]
fn a_hand_offs_activity_has_what_really_ran() {
    let s = server();
    s.managed("worker", "api", "auto-accept-edits");
    let planner = s.planner();
    planner.send("worker", "Write a.txt x\nRun echo no\nRun echo yes").unwrap();
    s.decide(&s.question(), "refuse").ok();
    s.decide(&s.question(), "allow").ok();
    s.answer("worker");
    let activity = planner.call("handoff_list", json!({})).unwrap()["handoffs"][0]["activity"].take();
    assert_eq!((&activity["files"], &activity["commands"]), (&json!(["a.txt"]), &json!(["echo yes"])));
}
