//! A worker's branch in the user's repository.

use super::*;

fn subjects(user: &User, branch: &str) -> String {
    user.outside(&format!("git log --format=%s main..{branch}"))
}

#[test]
fn a_branch_is_named_from_the_title_even_beside_one_named_hallpass() {
    let user = User::new();
    for (before, start) in
        [("git branch hallpass", "hallpass-fix-the-login-"), ("git branch -D hallpass", "hallpass/fix-the-login-")]
    {
        user.outside(before);
        let started = user
            .planner
            .start_worker("app", json!({"message": format!("Run {COMMIT}"), "title": "Fix: the ../Login?"}))
            .unwrap();
        assert_eq!(user.completed(&started), "committed");
        assert!(started["branch"].text().starts_with(start), "{started}");
        assert_eq!(subjects(&user, started["branch"].text()), "work");
    }
}

#[test]
fn a_branch_that_the_user_has_moved_or_checked_out_stays_and_the_commits_get_another() {
    for (meanwhile, why) in
        [("git branch -f $B main~", "is not where hallpass left it"), ("git switch -q $B", "is checked out")]
    {
        let user = User::new();
        let Worker { id, branch, .. } = user.worker(COMMIT);
        assert_eq!(user.order(&id, "git commit -q --amend -m amended; echo done"), "done");
        assert_eq!(subjects(&user, &branch), "amended");
        let users = user.outside(&format!("B={branch}; {meanwhile}; git rev-parse $B"));

        let other = format!("{branch}-2");
        assert_eq!(
            user.order(&id, COMMIT),
            format!("committed\n\n[hallpass] The commits are on the branch {other}, since {branch} {why}.")
        );
        assert_eq!(user.order(&id, COMMIT), "committed");
        assert_eq!(user.outside(&format!("git rev-parse {branch}; git status --short")), users);
        assert_eq!(subjects(&user, &other), "work\nwork\namended");
        assert_eq!(user.s.get(&format!("/threads/{id}"))["branch"], other);
    }
}

#[test]
fn the_user_is_told_when_a_deleted_branch_is_made_again_or_begins_anew() {
    let user = User::new();
    let Worker { id, branch, .. } = user.worker(COMMIT);
    user.outside(&format!("git branch -D {branch}; git reflog expire --expire=now --all; git gc -q --prune=now"));
    assert_mentions(&user.order(&id, COMMIT), &["had been deleted and was made again"]);
    assert_eq!(subjects(&user, &branch), "work\nwork");

    user.s.change(&id, json!({"archived": true}));
    user.until_told(&id, "was removed");
    user.outside(&format!("git branch -D {branch}"));
    user.s.change(&id, json!({"archived": false}));
    assert_eq!(user.order(&id, "git log -1 --format=%s"), "two");
    user.until_told(&id, "no longer in your repository");
}

#[test]
fn commits_come_back_after_an_interrupt_and_after_a_crash() {
    let user = User::new();
    for crashes in [false, true] {
        let started = user.start(&format!("{COMMIT}; touch done; sleep 600"));
        let (id, branch) = (started["threadId"].text(), started["branch"].text());
        eventually("it has committed", || user.tree(id).join("done").exists().then_some(()));
        if crashes {
            user.s.crash();
            user.s.start();
        } else {
            user.s.post(&format!("/threads/{id}/interrupt"), Value::Null);
        }
        eventually("the branch is there", || {
            (user.outside(&format!("git log -1 --format=%s {branch} -- || :")) == "work").then_some(())
        });
    }
}

#[test]
fn a_commit_in_a_submodule_comes_back_with_the_one_that_names_it() {
    let user = User::with(
        &format!(
            "mkdir library app; cd library; {INIT}; cd ../app; {INIT}; git submodule -q add ../library; git commit -qm library"
        ),
        "",
    );
    let worker = user.worker(&format!("(cd library; {COMMIT}); git commit -qam newer"));
    assert_mentions(&worker.said, &["The commits of the submodule library are on the branch"]);
    assert_eq!(
        user.outside(&format!(
            "git merge -q {}; git submodule -q update --no-fetch; tail -1 library/src/a",
            worker.branch
        )),
        "work"
    );
}

#[test]
fn no_hook_runs_and_no_bad_object_gets_in_when_a_branch_comes_back() {
    let user = User::new();
    user.outside(r"printf '#!/bin/sh\ntouch %s' $PWD/.git/ran > .git/hooks/reference-transaction; chmod +x .git/hooks/reference-transaction");
    let tree = r#"printf '100644 blob %s\t.git\n' $(git rev-parse HEAD:src/a) | git mktree"#;
    let worker = user.worker(&format!("git update-ref HEAD $(git commit-tree -p HEAD -m bad $({tree})); echo done"));
    assert_mentions(&worker.said, &["still only in its workspace"]);
    assert_eq!(user.order(&worker.id, &format!("git reset -q --hard HEAD~; {COMMIT}")), "committed");
    assert_eq!(user.outside("git log --all -1 --format=%s --grep bad; ls .git | grep -cx ran || :"), "0");
}

#[test]
fn clean_deletes_only_hallpasss_own_merged_and_empty_branches() {
    let user = User::new();
    let [merged, empty, open, moved] = ["git commit -qm a --allow-empty", ":", "git commit -qm b --allow-empty", ":"]
        .map(|task| user.worker(&format!("{task}; echo done")).branch);
    user.outside(&format!("git merge -q {merged}; git branch -f {moved} main~2; git branch hallpass/mine"));
    let said = user.hallpass(&["clean"]).ok();
    assert_mentions(&said, &[&format!("{empty}: deleted"), &format!("{open}: kept, since it is not merged")]);
    let mut kept = [open, moved, "hallpass/mine".into(), "main".into()];
    kept.sort();
    assert_eq!(user.outside("git branch --format='%(refname:short)'"), kept.join("\n"));
}
