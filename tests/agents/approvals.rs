//! Modes, approvals, allowed commands and `notify`.

use super::*;

#[test]
fn a_write_waits_for_the_user_who_sees_the_edit_and_who_asked() {
    let s = server();
    let folder = s.managed("worker", "api", "approval-required");
    let planner = s.planner();
    let receipt = planner.send("worker", "Write a.txt hello").unwrap();
    assert_eq!(planner.wait_with("worker", json!({"timeoutMs": 30_000})).unwrap()["status"], "waiting");
    let second_wait = planner.start_wait("worker");

    let approval = s.question();
    let path = folder.join("a.txt");
    let expected = json!({
        "threadId": "worker", "projectId": "api", "runId": receipt["runId"], "kind": "edit", "paths": [path],
        "detail": format!("{}\n+hello\n", path.display()),
        "createdBy": "agent", "senderThreadId": "planner", "senderProjectId": "hq", "grantId": receipt["grantId"],
    });
    assert_eq!(merged(approval.clone(), expected), approval);
    assert_eq!(planner.read("worker").unwrap()["thread"]["pendingRequestCount"], 1);
    assert!(!path.exists());

    s.decide(&approval, "allow").ok();
    assert_eq!(second_wait.join().unwrap()["result"], "I added \"hello\" to a.txt.");
    assert_eq!(fs::read_to_string(path).unwrap(), "hello\n");
    s.decide(&approval, "refuse").problem(&[404]);
}

#[test]
fn a_refused_action_does_not_happen_and_no_thread_can_answer() {
    let s = server();
    let folder = s.managed("worker", "api", "approval-required");
    let planner = s.planner();
    s.say("worker", "Run touch a");
    let approval = s.question();
    let path = format!("/api/v1/approvals/{}/allow", approval["id"].text());
    s.request("POST", &path).bearer(&planner.token).send().problem(&[401, 403]);
    s.decide(&approval, "refuse").ok();
    assert_eq!(s.answer("worker"), "I was not allowed to do this: touch a");
    assert!(!folder.join("a").exists());
}

#[test]
fn accepting_edits_covers_neither_git_nor_other_folders_nor_commands() {
    let s = server();
    let folder = s.managed("worker", "api", "auto-accept-edits");
    fs::create_dir(folder.join(".git")).unwrap();
    s.say("worker", "Write a.txt x\nRead a.txt\nWrite .git/config x\nWrite ../b.txt x\nRun true");
    for title in ["Edit .git/config", "Edit ../b.txt", "true"] {
        let approval = s.question();
        assert_eq!(approval["title"], title);
        s.decide(&approval, "refuse").ok();
    }
    assert!(s.answer("worker").starts_with("I added \"x\" to a.txt.\nx\n"));
}

#[test]
fn narrowing_takes_effect_at_the_next_request_and_plan_refuses_a_pending_one() {
    let s = server();
    let folder = s.managed("worker", "api", "full-access");
    s.say("worker", &format!("{BLOCK}\nWrite a.txt x\nRun touch b\nRead go"));
    until_exists(folder.join("started"));
    s.change("worker", json!({"runtimeMode": "approval-required"}));
    fs::write(folder.join("go"), "still reads").unwrap();
    assert_eq!(s.question()["title"], "Edit a.txt");
    s.change("worker", json!({"runtimeMode": "full-access", "interactionMode": "plan"}));
    assert!(s.answer("worker").ends_with("still reads"));
    assert!(!folder.join("a.txt").exists() && !folder.join("b").exists());
}

#[test]
fn one_exact_command_can_be_allowed_for_one_project_and_taken_back() {
    let s = server();
    s.managed("worker", "api", "approval-required");
    s.managed("peer", "api", "approval-required");
    s.managed("stranger", "web", "approval-required");
    s.say("worker", "Run echo hi");
    s.cli(&format!("approval allow {} --always", s.question()["id"].text())).ok();
    assert_eq!(s.answer("worker"), "hi");
    s.restart();
    assert_eq!(s.ask("peer", "Run echo hi"), "hi");
    s.grant("stranger", &["api"]);
    assert_eq!(s.get("/review/into/peer")["unasked"]["allowedCommands"], json!(["echo hi"]));
    assert_eq!(s.get("/review/who/api")["influencedBy"][0]["allowedCommands"], 1);
    assert!(s.get("/review")["findings"].each("kind").contains(&"allowed-commands".into()));

    let asks = |thread: &str, order: &str| {
        s.say(thread, order);
        s.cli(&format!("approval refuse {}", s.question()["id"].text())).ok();
        assert!(s.answer(thread).starts_with("I was not allowed"));
    };
    asks("worker", "Run echo hi; id");
    asks("stranger", "Run echo hi");
    s.change("peer", json!({"interactionMode": "plan"}));
    assert!(s.ask("peer", "Run echo hi").starts_with("I was not allowed"));

    let allowed = s.items("/allowed-commands");
    assert_eq!((allowed.each("projectId"), allowed.each("command")), (vec!["api".into()], vec!["echo hi".into()]));
    assert!(s.cli("approval commands").ok().contains("echo hi"));
    s.cli(&format!("approval forget {}", allowed[0]["id"].text())).ok();
    asks("worker", "Run echo hi");
}

#[test]
fn an_edit_cannot_be_allowed_for_ever_and_stays_pending() {
    let s = server();
    s.managed("worker", "api", "approval-required");
    s.say("worker", "Write a.txt x");
    let path = format!("/approvals/{}/allow", s.question()["id"].text());
    s.api("POST", &path, json!({"always": true})).problem(&[400, 422]);
    assert_eq!((s.pending().len(), s.status("worker").as_str()), (1, "waiting"));
}

#[test]
fn the_terminal_shows_a_command_with_nothing_hidden() {
    let s = server();
    s.managed("worker", "api", "approval-required");
    s.say("worker", "Run rm x \x1b[2K\u{202e}ls");
    s.question();
    let list = s.cli("approval list").ok();
    assert!(list.contains(r"rm x \u{1b}[2K\u{202e}ls") && !list.contains(['\x1b', '\u{202e}']), "{list}");
}

#[test]
fn notify_hears_of_each_approval_hold_and_failure() {
    let heard = tempfile::NamedTempFile::new().unwrap();
    let notify = format!("notify = ['sh', '-c', 'cat >> \"$0\"', {:?}]", heard.path());
    let s = setup(&notify, "").flags(&["--loop-limit", "1"]).start();
    s.managed("worker", "api", "approval-required");
    let planner = s.planner();
    let event = |count: usize| {
        eventually("notify has run", || {
            serde_json::from_str::<Value>(fs::read_to_string(&heard).unwrap().lines().nth(count)?).ok()
        })
    };
    planner.send("worker", "Run kill -9 $PPID").unwrap();
    let approval = s.question();
    assert_eq!((&event(0)["event"], &event(0)["approval"]), (&json!("approval"), &approval));

    let held = planner.send("worker", "one too many").unwrap();
    let expected = json!({"event": "hold", "threadId": "worker", "runId": held["runId"], "heldReason": "loop_limit"});
    assert_eq!(merged(event(1), expected), event(1));

    s.decide(&approval, "allow").ok();
    assert_eq!((&event(2)["event"], &event(2)["runId"]), (&json!("failure"), &approval["runId"]));
    assert!(event(2)["summary"].text().contains("exited"));
}

#[test]
fn a_notify_command_that_fails_is_logged_and_harms_nothing() {
    let s = setup("notify = \"sh -c 'echo no phone >&2; exit 3'\"", "").start();
    s.managed("worker", "api", "approval-required");
    s.say("worker", "Run echo hi");
    eventually("the failure is logged", || s.log().contains("no phone").then_some(()));
    s.decide(&s.question(), "allow").ok();
    assert_eq!(s.answer("worker"), "hi");
}

#[test]
fn a_yes_for_good_is_the_users_to_give_unless_everything_is_allowed() {
    let always = r#"{"optionId":"ever","name":"Always","kind":"allow_always"}"#;
    let turn =
        format!(r#"turn() {{ ask t read '{always}'; case $answer in *ever*) say yes ;; *) say no ;; esac; end; }}"#);
    let s = with_agent(&format!("{turn}; serve"), "");
    assert_eq!(s.ask("worker", "work"), "yes");
    s.patch("/threads/worker", json!({"runtimeMode": "auto-accept-edits"}));
    s.say("worker", "work");
    let approval = s.question();
    assert_mentions(approval["choices"][0]["name"].text(), &["its only yes"]);
    s.cli(&format!("approval allow {}", approval["id"].text())).ok();
    assert_eq!(s.answer("worker"), "yes");
}

#[test]
fn a_prefix_covers_simple_commands_and_lists_of_them_and_nothing_else() {
    let s = server();
    let folder = s.managed("worker", "api", "approval-required");
    let asks = ["touch a; rm b", "touch a $(rm b)", "touch a > b", "touch ab", "X=1 touch a"];
    s.say("worker", &format!("Run touch a one\nRun touch a b && touch 'a' c\nRun {}", asks.join("\nRun ")));
    let route = format!("/approvals/{}/allow", s.question()["id"].text());
    for prefix in ["", "rm", "tou", "touch a; rm"] {
        s.api("POST", &route, json!({"prefix": prefix})).problem(&[400]);
    }
    s.post(&route, json!({"prefix": "touch a"}));
    for command in asks {
        let approval = s.question();
        assert_eq!(approval["command"], command);
        s.api("POST", &format!("/approvals/{}/allow", approval["id"].text()), json!({"prefix": "X=1"})).problem(&[400]);
        s.decide(&approval, "refuse").ok();
    }
    s.answer("worker");
    assert!(folder.join("b").exists() && folder.join("c").exists());
    assert_mentions(&s.cli("approval commands").ok(), &["touch a …"]);
}

#[test]
fn every_command_can_be_allowed_for_one_run_and_the_review_counts_that() {
    let s = server();
    s.managed("worker", "api", "approval-required");
    s.planner();
    let findings = || s.get("/review")["findings"].each("kind");
    s.say("worker", "Run true\nRun echo $(true) > a\nWrite b x");
    s.cli(&format!("approval allow {} --rest-of-run", s.question()["id"].text())).ok();
    let edit = s.question();
    assert_eq!(edit["kind"], "edit");
    assert!(findings().contains(&"allowed-commands".into()));
    s.decide(&edit, "refuse").ok();
    s.answer("worker");
    assert!(!findings().contains(&"allowed-commands".into()));
    s.say("worker", "Run true");
    assert_eq!(s.question()["command"], "true");
}
