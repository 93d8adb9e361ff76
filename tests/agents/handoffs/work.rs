//! What a worker hands back beside its words, what it begins with, and how all of it is stopped.

use super::*;

fn world() -> (Server, Thread, PathBuf, String) {
    let s = machine(setup("", ""));
    let (planner, folder) = (s.lone_planner(), s.repository("api"));
    let grant = s.grant_with(&planner, &["api"], json!({"operations": EVERY_OPERATION}));
    (s, planner, folder, grant)
}

fn ended(planner: &Thread, started: &Value) -> Value {
    planner.row(started, |row| row["status"] == "completed")
}

#[test]
fn a_result_says_what_changed_and_only_a_reader_gets_the_diff() {
    let (s, planner, folder, grant) = world();
    let started = planner.hand_off("api", &format!("{COMMIT} && seq 20000 > forgotten"));
    let (row, worker) = (ended(&planner, &started), started["threadId"].text());
    let [base, head] = ["main", started["branch"].text()].map(|it| s.shell(&folder, &format!("git rev-parse {it}")));
    let counts = json!({"commits": 1, "files": 2, "insertions": 20001, "deletions": 0, "uncommitted": 1});
    assert_eq!(row["changes"], merged(json!({"base": base, "head": head}), counts));
    assert_eq!((&row["branch"], &row["activity"]["files"]), (&started["branch"], &json!(["forgotten", "notes.txt"])));
    assert_eq!(planner.inbox(), None, "the list gave the result");

    let (mut paged, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut page = planner.read_with(worker, json!({"view": "diff", "textOffset": offset})).unwrap();
        paged += page["diff"].text();
        offset = page["nextTextOffset"].take();
    }
    assert!(paged.contains("+20000\n") && paged.contains(&format!("+{worker}")));
    assert_eq!(s.cli(&format!("diff {worker}")).stdout, paged);
    assert!(s.cli("handoffs").ok().contains("1 commit, 2 files, +20001 -0, 1 file not committed"));
    assert_eq!(s.shell(&s.workspace("api", &started), "git status --short"), "?? forgotten");

    s.shell(&s.workspace("api", &started), "printf 'caf\\351' > latin");
    assert!(s.cli(&format!("diff {worker}")).stdout.starts_with("[hallpass] Bytes that are not UTF-8"));

    s.attenuate(&grant, json!({"operations": ["wait"]}));
    assert_eq!(planner.wait(worker).unwrap()["changes"], row["changes"]);
    for view in ["diff", "bundle"] {
        planner.read_with(worker, json!({"view": view})).refused("capability_denied");
    }
}

#[test]
fn what_a_workspace_has_git_run_stays_in_the_sandbox() {
    let (s, planner, ..) = world();
    let escaped = s.scratch.path().join("home/escaped");
    let plant = format!(
        "git config core.fsmonitor 'touch {0}; false'; git config filter.x.clean 'touch {0}; cat'",
        escaped.display()
    );
    let started =
        planner.hand_off("api", &format!("Run {plant}; echo '* filter=x' > .gitattributes; echo more >> notes.txt"));
    assert_eq!(ended(&planner, &started)["changes"]["uncommitted"], 2);
    for name in ["threadId", "branch"] {
        assert!(s.cli(&format!("diff {}", started[name].text())).ok().contains("+more"));
    }
    assert!(!escaped.exists());
}

#[test]
fn a_worker_begins_on_the_base_and_in_the_mode_that_its_starter_names() {
    let (s, planner, folder, grant) = world();
    let first = planner.hand_off("api", COMMIT);
    ended(&planner, &first);
    let start = |arguments| planner.start_worker("api", merged(json!({"message": "Run cat notes.txt"}), arguments));
    let second = ended(&planner, &start(json!({"base": first["branch"]})).unwrap());
    assert!(second["result"].text().contains(first["threadId"].text()) && second["changes"]["files"] == 0, "{second}");

    s.shell(&folder, "echo private >> notes.txt; git stash -q");
    for base in ["nothing", "stash", "stash@{0}", "main~0", "--all"] {
        start(json!({"base": base})).refused("invalid_request");
    }
    start(json!({"base": "main", "worktree": false})).refused("invalid_request");

    s.shell(&folder, &format!("git branch -q --set-upstream-to {}", first["branch"].text()));
    let reviewer = start(json!({"interactionMode": "plan"})).unwrap();
    assert_eq!(reviewer["baseBehindUpstream"], 1);
    assert_eq!(s.get(&format!("/threads/{}", reviewer["threadId"].text()))["interactionMode"], "plan");
    s.attenuate(&grant, json!({"maxInteractionMode": "plan"}));
    start(json!({"interactionMode": "default"})).refused("interaction_mode_escalation_denied");
}

#[test]
fn a_confined_worker_reads_the_files_that_it_was_sent_and_cannot_change_them() {
    let (s, planner, ..) = world();
    s.give_file("hq", "spec.md");
    let received = s.workspace("api", &json!({"threadId": "x"})).ancestors().nth(3).unwrap().join("received");
    let task =
        format!("Run cd {}/*; chmod u+w spec.md; echo changed > spec.md; echo says $(cat spec.md)", received.display());
    let started = planner.start_worker("api", json!({"message": task, "files": ["spec.md"]})).unwrap();
    assert!(planner.result(&started, "completed").contains("says spec.md"));
}

#[test]
fn changes_a_diff_and_a_bundle_cross_a_link() {
    let (pc, vm) = (machine(setup("", "")), machine(setup("", "").flags(&["--link-listen", "127.0.0.1:0"])));
    let (planner, folder) = (pc.lone_planner(), vm.repository("infra"));
    let terms = json!({"operations": EVERY_OPERATION, "maxRuntimeMode": "auto"});
    let invite = vm.post("/invites", merged(json!({"targetProjectIds": ["infra"]}), terms.clone()));
    pc.post("/links", json!({"invite": invite["invite"], "name": "vm"}));
    let there = json!({"environmentId": vm.environment_id()});
    pc.grant_with(&planner, &["infra"], merged(terms, there.clone()));
    let start = |task| planner.start_worker("infra", merged(json!({"message": task}), there.clone())).unwrap();

    let started = start(COMMIT);
    let (worker, branch) = (started["threadId"].text(), started["branch"].text());
    assert_eq!(ended(&planner, &started)["changes"]["commits"], 1);
    assert!(pc.cli(&format!("diff {worker}")).ok().contains(&format!("+{worker}")));
    let bundle = planner.read_with(worker, merged(json!({"view": "bundle"}), there.clone())).unwrap();
    let saved = pc.scratch.path().join("saved.bundle");
    pc.cli(&format!("diff {worker} --bundle {}", saved.display())).ok();
    assert_eq!(fs::read(bundle["files"][0]["path"].text()).unwrap(), fs::read(&saved).unwrap());
    let clone = format!("git clone -q --single-branch {} clone; cd clone", folder.display());
    let fetch =
        format!("{clone}; git fetch -q {} 'refs/heads/*:refs/heads/*'; git show {branch}:notes.txt", saved.display());
    assert!(pc.shell(pc.scratch.path(), &fetch).ends_with(worker));

    let sleeper = start("Run sleep 60");
    planner.row(&sleeper, |row| row["status"] == "running");
    assert!(pc.cli("thread interrupt planner --cancel-handoffs").ok().contains("Cancelled 1 of its hand-offs"));
    planner.result(&sleeper, "interrupted");
}

#[test]
fn stopping_a_planner_names_its_hand_offs_and_a_pause_can_stop_everything() {
    let (s, planner, ..) = world();
    let sleeper = || {
        let started = planner.hand_off("api", "Run sleep 60");
        planner.row(&started, |row| row["status"] == "running");
        started
    };
    let first = sleeper();
    let said = s.cli("thread interrupt planner").ok();
    assert!(said.contains(first["threadId"].text()) && said.contains("--cancel-handoffs"), "{said}");
    s.cli("thread interrupt planner --cancel-handoffs").ok();
    assert_eq!((s.items("/handoffs").each("status"), s.queue(&planner)), (vec!["interrupted".into()], json!([])));

    sleeper();
    let aide = s.thread("aide", "hq");
    planner.send(&aide, "in its own project").unwrap();
    s.cli("pause --interrupt").ok();
    assert_eq!((s.items("/handoffs").each("status")[1].as_str(), aide.inbox()), ("interrupted", None));
    s.cli("resume").ok();
    assert_eq!(aide.take()["text"], "in its own project");
}

#[test]
fn a_starter_chooses_only_among_the_projects_models() {
    let (s, planner, ..) = world();
    let start = |model| planner.start_worker("api", json!({"model": model}));
    start("small").refused("capability_denied");
    s.cli("project edit api --models small,large").ok();
    assert_mentions(start("huge").refused("capability_denied"), &["small, large"]);
    assert_eq!(s.get(&format!("/threads/{}", start("Large").unwrap()["threadId"].text()))["model"], "large");
    let listed = planner.call("grant_list", json!({})).unwrap()["projects"][1].take();
    assert_eq!([&listed["agents"], &listed["models"]], [&json!(["scripted"]), &json!(["small", "large"])]);
}

#[test]
fn a_command_in_the_timeline_has_its_exit_status_and_the_end_of_its_output() {
    let s = server();
    s.managed("worker", "api", "auto");
    s.ask("worker", "Run seq 5000; exit 3");
    let text = s.timeline("worker")[1]["text"].text().to_owned();
    assert!(text.starts_with("seq 5000; exit 3\n\n[exit status 3]\n…") && text.ends_with("\n5000"), "{text}");
    assert!(text.len() < 2100);
}

#[test]
fn each_run_keeps_what_its_agent_says_that_it_cost_and_the_grant_has_the_sum() {
    let script = r#"total=0; turn() {
          total=$((total + 2)); say done
          update '{"sessionUpdate":"usage_update","used":1,"size":9,"cost":{"amount":'$total',"currency":"USD"}}'
          respond '"result":{"stopReason":"end_turn","usage":{"inputTokens":5,"cachedReadTokens":2,"outputTokens":3}}'
        }; serve"#;
    let s = with_agent(script, "");
    let planner = s.lone_planner();
    let grant = s.grant(&planner, &["api"]);
    for _ in 0..2 {
        let row = ended(&planner, &planner.send("worker", "work").unwrap());
        assert_eq!(row["usage"], json!({"inputTokens": 7, "outputTokens": 3, "cost": {"USD": 2.0}}));
    }
    assert_eq!(s.get(&format!("/grants/{grant}"))["usage"]["cost"]["USD"], 4.0);
    assert_mentions(&s.cli("handoffs").ok(), &["2.00 USD, 10 tokens"]);
}

#[test]
fn the_review_rates_auto_by_what_it_reaches() {
    let (s, planner, ..) = world();
    let rating = || {
        let findings = s.get("/review")["findings"].take();
        findings.list().iter().find(|it| it["kind"] == "broad-ceiling").unwrap()["severity"].text().to_owned()
    };
    ended(&planner, &planner.hand_off("api", "Run true"));
    assert_eq!(rating(), "medium");
    s.patch("/projects/api", json!({"network": "open"}));
    assert_eq!(rating(), "high");
    s.patch("/projects/api", json!({"network": "listed"}));
    planner.start_worker("api", json!({"worktree": false})).unwrap();
    assert_eq!(rating(), "high");
}
