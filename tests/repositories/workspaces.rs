//! Making a workspace, and removing it.

use super::*;

#[test]
fn a_workspace_has_the_included_files_and_is_set_up_once() {
    for agents in ["", "confine = false"] {
        let user = User::with(&format!("mkdir app; cd app; {INIT}"), agents);
        user.outside(r"printf '.env\nkeys/\nbig\nbuilt' > .gitignore; printf '.env\r\nkeys/\r\nnotes\r\n' > .worktreeinclude; git add .; git commit -qm ignore");
        user.outside("echo key > .env; mkdir keys; echo k > keys/k; touch big notes");
        user.hallpass(&["project", "edit", "app", "--setup", "cat .env keys/k >> built"]).ok();
        let worker = user.worker("cat built; ls; pwd");
        let place = if agents.is_empty() { user.folder.clone() } else { user.tree(&worker.id) };
        assert_eq!(worker.said, format!("key\nk\nbuilt\ndocs\nkeys\nsrc\n{}", place.display()));
        assert_eq!(user.order(&worker.id, "cat built"), "key\nk");
        assert!(!user.folder.join("built").exists());
    }
}

#[test]
fn a_setup_that_fails_ends_the_run_with_its_output_and_is_tried_again() {
    let user = User::new();
    let look = format!("ls {}/admin.token 2>/dev/null; echo out; echo err >&2; exit 3", user.s.data.display());
    user.s.patch("/projects/app", json!({"setup": look}));
    let started = user.start("echo worked");
    let (status, cause) = user.ending(&started);
    assert_eq!(status, "failed");
    assert_mentions(&cause, &["setup failed: it ended with status 3: out\nerr"]);
    user.s.patch("/projects/app", json!({"setup": "echo ready > made"}));
    assert_eq!(user.order(started["threadId"].text(), "cat made"), "ready");
}

#[test]
fn a_checkout_hook_runs_in_the_sandbox_and_its_failure_is_only_noted() {
    for (agents, seen) in [("", "hidden"), ("confine = false", "visible")] {
        let user = User::with(&format!("mkdir app; cd app; {INIT}"), agents);
        let look = format!("[ -e {}/admin.token ] && echo visible || echo hidden; exit 3", user.s.data.display());
        user.outside(&format!("cd .git/hooks; printf '#!/bin/sh\\n{look}' > post-checkout; chmod +x post-checkout"));
        let worker = user.worker("cat docs/d");
        assert_eq!(worker.said, "one");
        assert_mentions(&user.until_told(&worker.id, "post-checkout hook failed"), &[seen]);
    }
}

#[test]
fn without_a_commit_the_run_fails_and_says_what_to_do() {
    let user = User::with("git init -q app; cd app", "");
    let (status, cause) = user.ending(&user.start("true"));
    assert_eq!(status, "failed");
    assert_mentions(&cause, &["has been committed yet", "worktree false"]);
}

#[test]
fn a_workspace_that_was_cut_short_or_deleted_is_made_again() {
    // The filter holds up the checkout until it is no longer set.
    let filter = "echo 'src/a filter=slow' > .gitattributes; git add .; git commit -qm filter; git config filter.slow.smudge 'sleep 600'";
    let user = User::with(&format!("mkdir app; cd app; {INIT}; {filter}"), "idle_seconds = 0");
    let id = user.start("true")["threadId"].text().to_owned();
    eventually("the checkout has begun", || user.tree(&id).join("docs/d").exists().then_some(()));
    user.s.crash();
    user.outside("git config --unset filter.slow.smudge");
    user.s.start();
    assert_eq!(user.order(&id, &format!("git status --short; {COMMIT}")), "committed");

    std::fs::remove_dir_all(user.tree(&id)).unwrap();
    assert_eq!(user.order(&id, "git status --short; git log -1 --format=%s"), "work");
    user.until_told(&id, "had been deleted");
}

#[test]
fn archiving_removes_a_workspace_says_what_went_and_can_be_undone() {
    for agents in ["", "confine = false"] {
        let user = User::with(&format!("mkdir app; cd app; echo out > .gitignore; {INIT}"), agents);
        let worker = user.worker(&format!("mkdir -p out/locked; touch out/locked/f; chmod 500 out/locked; {COMMIT}"));
        assert_mentions(&user.hallpass(&["thread", "archive", &worker.id]).ok(), &["ignored files: out/"]);
        assert_mentions(&user.until_told(&worker.id, "was removed"), &["ignored files: out/"]);
        assert!(!user.tree(&worker.id).exists());

        user.s.change(&worker.id, json!({"archived": false}));
        assert_eq!(user.order(&worker.id, COMMIT), "committed");
        user.s.delete(&format!("/threads/{}", worker.id));
        eventually("it is removed", || (!user.tree(&worker.id).exists()).then_some(()));
        assert_eq!(user.outside(&format!("git rev-list --count main..{}", worker.branch)), "2");
    }
}

#[test]
fn a_workspace_that_holds_work_is_kept_listed_opened_and_discarded() {
    let user = User::new();
    user.outside("git config status.showUntrackedFiles no");
    for (task, why, check) in [
        ("echo work >> src/a", "uncommitted files: src/a", "tail -1 src/a"),
        ("git update-index --skip-worktree src/a; echo work >> src/a", "overlook changes", "tail -1 src/a"),
        ("echo work > new", "uncommitted files: new", "cat new"),
        ("echo work > src/a; git stash -q", "commit or stash", "git show stash:src/a"),
        ("git switch -q --detach; git commit -qm work --allow-empty", "commit or stash", "git log -1 --format=%s"),
    ] {
        let Worker { id, .. } = user.worker(&format!("{task}; echo done"));
        assert_mentions(&user.hallpass(&["clean", "--discard", &id]).failure(), &["thread archive"]);
        user.s.change(&id, json!({"archived": true}));
        assert_mentions(&user.until_told(&id, "was kept"), &[why]);
        assert_mentions(&user.hallpass(&["clean"]).ok(), &[&format!("{id}: The workspace was kept")]);
        assert_mentions(&user.outside("git branch"), &[&id]);
        assert_eq!(
            user.hallpass(&["project", "shell", "app", "--thread", &id, "--", "sh", "-c", check]).ok(),
            "work\n"
        );
        user.hallpass(&["clean", "--discard", &id]).ok();
        assert!(!user.tree(&id).exists());
    }
}

#[test]
fn deleting_a_thread_says_that_its_workspace_was_kept() {
    let user = User::new();
    let Worker { id, .. } = user.worker("echo work > new; echo done");
    assert_mentions(&user.hallpass(&["thread", "delete", &id]).ok(), &["kept, since it has uncommitted files: new"]);
}

#[test]
fn an_agents_own_rules_and_its_links_count_in_its_workspace() {
    let user = User::new();
    let Worker { id, .. } = user.worker("mkdir -p .git/hooks; ln -s .git/hooks plain; echo done");
    user.s.change(&id, json!({"runtimeMode": "auto-accept-edits"}));
    let write = |file: &str| user.planner.send(&id, &format!("Write {}/{file} text", user.folder.display())).unwrap();
    user.completed(&write("ordinary"));
    write("plain/pre-commit");
    eventually("the user is asked", || user.s.items("/approvals").list().first().cloned());
    user.s.post(&format!("/threads/{id}/interrupt"), Value::Null);

    assert_eq!(user.s.change(&id, json!({"agent": "codex"}))["modesVerified"], true);
    user.outside(&format!(
        "cd {}; mkdir -p .codex/rules; echo 'prefix_rule(pattern = [\"rm\"])' > .codex/rules/a.rules",
        user.tree(&id).display()
    ));
    assert_mentions(&user.s.get(&format!("/threads/{id}"))["warnings"].to_string(), &["a.rules"]);
}
