//! What an agent says, and leaves running, after its turn.

use super::*;

/// An agent whose first turn starts a build in the background. It reports once the test makes the file `built`.
const BUILDER: &str = "turn() {
    [ \"$begun\" ] || (await built; say 'The build'; say ' passed.') &
    begun=1; say 'I will report.'; end
}; serve";

fn build(s: &Server) {
    fs::write(s.folder("api").join("built"), "").unwrap();
    let stored = || s.timeline("worker").each("text").contains(&"The build passed.".into());
    eventually("the late answer is stored", || stored().then_some(()));
}

#[test]
fn a_late_answer_reaches_the_sender_as_a_follow_up_to_its_run() {
    let s = with_agent(BUILDER, "");
    let planner = s.planner();
    let receipt = planner.send_with("worker", "build", json!({"replyWhenDone": true})).unwrap();
    s.answer("worker");
    assert_eq!(planner.drain(), ["I will report."]);
    build(&s);
    let late = planner.take();
    assert_eq!((late["text"].text(), &late["inReplyToRunId"]), ("Follow-up: The build passed.", &receipt["runId"]));
    assert_eq!(planner.wait("worker").unwrap()["result"], "I will report.\n\nFollow-up: The build passed.");
}

#[test]
fn a_late_answer_reaches_a_sender_on_a_linked_machine() {
    let s = with_agent(BUILDER, "");
    let config = s.data.join("hallpass.toml");
    fs::write(&config, format!("link_listen = '127.0.0.1:0'\n{}", fs::read_to_string(&config).unwrap())).unwrap();
    s.restart();
    let pc = World::new();
    let invite = s.post("/invites", json!({"targetProjectIds": ["api"], "maxRuntimeMode": "auto"}))["invite"].take();
    pc.post("/links", json!({"invite": invite, "name": "vm"}));
    pc.change("planner", json!({"runtimeMode": "auto"}));
    let there = json!({"environmentId": s.environment_id()});
    pc.grant_with(&pc.planner, &["api"], there.clone());
    let receipt = pc.planner.send_with("worker", "build", merged(there, json!({"replyWhenDone": true}))).unwrap();
    s.answer("worker");
    build(&s);
    let queue = eventually("both arrive", || Some(pc.queue("planner")).filter(|it| it.list().len() == 2));
    assert_eq!(queue.each("text"), ["I will report.", "Follow-up: The build passed."]);
    assert_eq!(queue[1]["correlationId"], receipt["correlationId"]);
}

#[test]
fn a_late_answer_is_checked_as_a_result_is() {
    let s = with_agent(BUILDER, "");
    let planner = s.planner();
    let receipt = planner.send_with("worker", "build", json!({"replyWhenDone": true})).unwrap();
    s.answer("worker");
    planner.drain();
    s.revoke(receipt["grantId"].text());
    build(&s);
    assert_eq!(planner.inbox(), None);
}

#[test]
fn a_late_answer_that_may_be_about_the_users_own_work_goes_to_no_other_thread() {
    let s = with_agent(BUILDER, "");
    let planner = s.planner();
    s.ask("worker", "my private build");
    planner.send_with("worker", "something else", json!({"replyWhenDone": true})).unwrap();
    s.answer("worker");
    build(&s);
    assert_eq!(planner.drain(), ["I will report."]);
    assert_eq!(planner.wait("worker").unwrap()["result"], "I will report.");
}

#[test]
fn a_run_has_five_follow_ups_at_most() {
    let s = with_agent("session; say done; end; for n in 1 2 3 4 5 6; do await $n; say \"Late $n.\"; done; stay", "");
    let planner = s.planner();
    planner.send_with("worker", "work", json!({"replyWhenDone": true})).unwrap();
    s.answer("worker");
    for n in 1..=6 {
        fs::write(s.folder("api").join(n.to_string()), "").unwrap();
        eventually("it is stored", || (s.ending("worker").1 == format!("Late {n}.")).then_some(()));
    }
    assert_mentions(planner.drain().last().unwrap(), &["Follow-up: Late 5.\n\n[hallpass] This is the last follow-up."]);
}

#[test]
fn a_server_that_the_agent_left_running_outlasts_the_idle_time_and_its_end_is_in_the_timeline() {
    let s = setup("", "idle_seconds = 0\nbackground_seconds = 2").start();
    s.managed("worker", "api", "auto");
    s.say("worker", "Run setsid sh -c 'sleep 0.5; touch alive; exec tail -f /dev/null' >/dev/null 2>&1 & echo started");
    until_exists(s.folder("api").join("alive"));
    let note = eventually("its end is noted", || s.timeline("worker").each("text").pop().filter(|it| it != "started"));
    assert!(note.contains("left running: tail") && note.contains("background_seconds"), "{note}");
    s.until_no_process_is_left();
}
