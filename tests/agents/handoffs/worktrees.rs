//! A started thread's worktree: making it, working in it, and removing it.

use super::*;

/// A planner, and the repository of `api`.
fn world(agents: &str) -> (Server, Thread, PathBuf) {
    let s = machine(setup("", agents));
    let api = s.repository("api");
    let planner = s.starter();
    (s, planner, api)
}

/// A started thread that has done `task`, and its worktree.
#[track_caller]
fn worked(s: &Server, planner: &Thread, task: &str) -> (String, PathBuf) {
    let started = planner.hand_off("api", task);
    planner.result(&started, "completed");
    (started["threadId"].text().to_owned(), s.worktree("api", &started))
}

#[track_caller]
fn until_removed(s: &Server, repository: &Path, worktree: &Path) {
    // The list fails if it is read while an entry is being removed.
    let is_listed = || {
        let list = s.shell(repository, "git worktree list 2>&1 || echo busy");
        list.ends_with("busy") || list.contains(worktree.to_str().unwrap())
    };
    eventually("the worktree is gone", || (!worktree.exists() && !is_listed()).then_some(()));
}

#[test]
fn archiving_removes_a_clean_worktree_and_unarchiving_brings_its_commits_back() {
    for agents in ["", "confine = false"] {
        let (s, planner, api) = world(agents);
        s.shell(&api, "git worktree add -q ../away; mv ../away ../unplugged");
        let (id, worktree) = worked(&s, &planner, COMMIT);
        let (other, _) = worked(&s, &planner, "Run true");
        s.change(&id, json!({"archived": true}));
        until_removed(&s, &api, &worktree);
        assert_eq!(s.shell(&api, &format!("git show hallpass/{id}:notes.txt")), format!("first\n{id}"));
        assert_says(&s.shell(&api, "git worktree list"), "/away ");
        assert_eq!(s.ask(&other, COMMIT), "committed");

        s.change(&id, json!({"archived": false}));
        assert_eq!(s.ask(&id, "Run pwd; tail -1 notes.txt"), format!("{}\n{id}", worktree.display()));
        s.delete(&format!("/threads/{id}"));
        until_removed(&s, &api, &worktree);
        assert_eq!(s.shell(&api, &format!("git rev-list --count hallpass/{id}; git status --short")), "2");
    }
}

#[test]
fn archiving_keeps_whatever_is_on_no_branch() {
    let (s, planner, api) = world("");
    s.shell(&api, "git config status.showUntrackedFiles no");
    for (task, check) in [
        ("Run echo work >> notes.txt", "tail -1 notes.txt"),
        ("Run echo work > new.txt", "cat new.txt"),
        ("Run git switch -q --detach && git commit -qm work --allow-empty", "git log -1 --format=%s"),
    ] {
        let (id, worktree) = worked(&s, &planner, task);
        s.change(&id, json!({"archived": true}));
        let is_kept = |line: &str| line.contains("kept the worktree") && line.contains(&id);
        eventually("the removal was tried", || s.log().lines().any(is_kept).then_some(()));
        assert_eq!(s.shell(&worktree, check), "work");
        s.change(&id, json!({"archived": false}));
        assert_eq!(s.ask(&id, &format!("Run {check}")), "work");
    }
}

#[test]
fn a_crash_loses_no_work_and_no_removal() {
    let (s, planner, api) = world("");
    let (id, worktree) = worked(&s, &planner, "Run echo work > new.txt");
    s.restart();
    assert_eq!(s.ask(&id, "Run git add new.txt && git commit -qm New && cat new.txt"), "work");

    // The hook holds up the removal's `git status` until the server has crashed.
    let hook = api.join(".git/hooks/slow");
    let script = format!("#!/bin/sh\\ncd {}; touch asked; until [ -e go ]; do sleep 0.02; done; exit 1", api.display());
    s.crash();
    s.until_no_process_is_left();
    s.shell(&api, &format!("printf '{script}' > {0}; chmod +x {0}; git config core.fsmonitor {0}", hook.display()));
    s.start();
    s.change(&id, json!({"archived": true}));
    until_exists(api.join("asked"));
    s.crash();
    s.until_no_process_is_left();
    assert!(worktree.exists());
    fs::write(api.join("go"), "").unwrap();
    s.start();
    until_removed(&s, &api, &worktree);
    assert_eq!(s.shell(&api, &format!("git show hallpass/{id}:new.txt")), "work");
}

#[test]
fn a_worktree_that_is_gone_half_made_or_half_deleted_is_made_again() {
    let (s, planner, _) = world("idle_seconds = 0");
    let (id, worktree) = worked(&s, &planner, COMMIT);
    for damage in [
        "rm -r $PWD",
        "rm notes.txt; echo initializing > $(git rev-parse --git-dir)/locked",
        "git worktree move $PWD $PWD~discarded; rm .git",
    ] {
        s.until_no_process_is_left();
        s.shell(&worktree, damage);
        assert_eq!(s.ask(&id, "Run git status --short; tail -1 notes.txt"), id, "{damage}");
        assert_eq!(fs::read_dir(worktree.parent().unwrap()).unwrap().count(), 1, "{damage}");
    }
}

#[test]
fn a_link_in_a_worktrees_place_is_neither_worked_in_nor_deleted_through() {
    let (s, planner, api) = world("idle_seconds = 0");
    let (id, worktree) = worked(&s, &planner, "Run true");
    s.until_no_process_is_left();
    s.shell(&api, &format!("rm -r {0}; ln -s $PWD {0}", worktree.display()));
    s.say(&id, COMMIT);
    assert_says(&s.ending(&id).1, "is not a worktree of the project's repository");
    s.change(&id, json!({"archived": true}));
    s.await_log("kept the worktree");
    assert_eq!(s.shell(&api, "cat notes.txt"), "first");
}

#[test]
fn a_project_that_is_part_of_a_repository_works_in_the_same_part_of_its_worktree() {
    let s = machine(setup("", ""));
    let top = dunce::canonicalize(s.scratch.path()).unwrap().join("all");
    fs::create_dir_all(top.join("services/api")).unwrap();
    s.shell(&top, "git init -q; touch README; git add .; git commit -qm Begin");
    s.post("/projects", json!({"id": "api", "name": "api", "path": top.join("services/api"), "agents": ["scripted"]}));
    let planner = s.starter();
    assert_says(&planner.result(&planner.hand_off("api", COMMIT), "failed"), "has been committed yet");

    s.shell(&top, "touch services/api/main.rs; git add .; git commit -qm Api");
    let (id, _) = worked(&s, &planner, COMMIT);
    assert_eq!(s.shell(&top, &format!("git show hallpass/{id}:services/api/notes.txt")), id);
}

#[test]
fn without_a_commit_the_run_fails_and_without_a_worktree_it_works_in_place() {
    let s = machine(setup("", ""));
    let api = s.startable("api");
    let planner = s.starter();
    let plain = planner.hand_off("api", "Run pwd");
    assert_eq!((&plain["branch"], planner.result(&plain, "completed")), (&Value::Null, api.display().to_string()));

    s.shell(&api, "git init -q");
    let cause = planner.result(&planner.hand_off("api", COMMIT), "failed");
    assert_says(&cause, "has been committed yet");
    assert_says(&cause, "worktree false");
    let in_place = planner.call("handoff_start", json!({"projectId": "api", "message": COMMIT, "worktree": false}));
    assert_eq!(planner.result(&in_place.unwrap(), "completed"), "committed");
    assert_eq!(s.shell(&api, "git rev-list --count --all"), "1");
}

#[test]
fn an_agents_own_rules_count_in_its_worktree_too() {
    let (s, planner, _) = world("");
    let (id, worktree) = worked(&s, &planner, "Run true");
    assert_eq!(s.change(&id, json!({"agent": "codex"}))["modesVerified"], true);
    s.shell(&worktree, "mkdir -p .codex/rules; echo 'prefix_rule(pattern = [\"rm\"])' > .codex/rules/a.rules");
    assert_says(&s.get(&format!("/threads/{id}"))["warnings"].to_string(), "a.rules");
}

#[test]
fn hooks_run_in_the_sandbox_and_their_failure_is_the_runs() {
    for (agents, seen) in [("", "hidden"), ("confine = false", "visible")] {
        let (s, planner, api) = world(agents);
        let look = format!("[ -e {}/admin.token ] && echo visible || echo hidden; exit 3", s.data.display());
        s.shell(&api, &format!("cd .git/hooks; printf '#!/bin/sh\\n{look}' > post-checkout; chmod +x post-checkout"));
        assert_says(&planner.result(&planner.hand_off("api", "Run true"), "failed"), &format!("git failed: {seen}"));
    }
}
