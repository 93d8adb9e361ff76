//! The user works in the repository while agents do.

use super::*;

#[test]
fn the_users_changes_to_settings_and_hooks_stay_and_reach_a_running_agent() {
    let user = User::new();
    let worker = user.worker("git config core.pager agents; echo up");
    user.inside("git config core.pager agents; echo up");
    let hook = r"printf '#!/bin/sh\necho users' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push";
    user.outside(&format!("git config merge.conflictStyle diff3; git config --global alias.new status; {hook}"));
    let files = user.files();
    let look = "git config merge.conflictStyle; git config alias.new; git config core.pager; .git/hooks/pre-push";
    assert_eq!([user.inside(look), user.order(&worker.id, look)], ["diff3\nstatus\nagents\nusers"; 2]);
    assert_same_files(&user.files(), &files);

    user.outside("git config core.pager users; git config --unset merge.conflictStyle; rm .git/hooks/pre-push");
    let look = "git config merge.conflictStyle; git config core.pager; ls .git/hooks";
    assert_eq!([user.inside(look), user.order(&worker.id, look)], ["users"; 2]);
}

#[test]
fn both_commit_at_once_and_no_commit_is_lost() {
    let user = User::new();
    let commit = |who: &str| {
        format!(
            "for n in $(seq 25); do until git commit -q --allow-empty -m {who}$n 2>/dev/null; do :; done; git status >/dev/null; done; echo done"
        )
    };
    user.inside("echo up");
    let sent = user.planner.send("standing", &format!("Run {}", commit("agent"))).unwrap();
    user.outside(&commit("user"));
    assert_eq!(user.completed(&sent), "done");
    let check = "git fsck --no-dangling --no-progress 2>&1; git rev-list --count HEAD; git status --short";
    assert_eq!([user.outside(check), user.inside(check)], ["52"; 2]);
}

#[test]
fn a_worker_reaches_neither_the_users_checkout_nor_their_stash_nor_another_workspace() {
    let user = User::new();
    user.outside("echo idea > src/a; git stash -q; echo mine > src/a");
    let other = user.worker("echo other > note; echo done");
    let (files, folder) = (user.files(), user.folder.display());
    let tree = user.tree(&other.id);
    let worker = user.worker(&format!(
        "git stash pop 2>/dev/null || echo no stash; ls {} 2>/dev/null; cd {folder}; {COMMIT}; git branch -f main; git tag planted",
        tree.display()
    ));
    assert_eq!(worker.said, "no stash\ncommitted");
    assert_same_files(&user.files(), &files);
    assert_eq!(user.outside("git stash list | wc -l; git log -1 --format=%s; git tag"), "1\ntwo");
}

#[test]
fn an_agent_works_in_the_worktree_that_it_starts_in_and_reads_the_others() {
    let user = User::new();
    user.outside("git worktree add -q ../fix");
    let attempt = |folder: &str, script: &str| {
        user.outside(&format!(
            "cd {folder}; {HALLPASS} --data-dir {} project shell app -- sh -c '{script}'",
            user.s.data.display()
        ))
    };
    assert_eq!(attempt("../fix", COMMIT), "committed");
    assert_eq!(attempt(".", "tail -1 ../fix/src/a; touch ../fix/b 2>/dev/null || echo read-only"), "work\nread-only");
    assert_eq!(user.inside("git worktree add -q inner && git -C inner commit -qm own --allow-empty; echo $?"), "0");
    assert_eq!(user.outside("git log -1 --format=%s inner --; git worktree list | wc -l"), "own\n2");
}

#[test]
fn the_next_run_sees_a_file_that_was_saved_by_rename_and_a_folder_that_was_made_anew() {
    let user = User::new();
    user.outside("echo one > ~/spec");
    user.s.patch("/projects/app", json!({"readPaths": [user.home.join("spec")]}));
    assert_eq!(user.inside("cat ~/spec"), "one");
    user.outside("echo two > ~/new; mv ~/new ~/spec");
    assert_eq!(user.inside("cat ~/spec"), "two");
    user.outside("cd; mv app old; mkdir app; touch app/new");
    assert_eq!(user.inside("ls"), "new");
}

#[test]
fn the_user_sees_an_agents_rebase_can_abort_it_and_never_runs_its_steps() {
    let user = User::new();
    user.outside(
        "git switch -qc side HEAD~; echo side > src/a; git commit -qam side; git switch -q main; echo mine > docs/d",
    );
    let rebase = "git rebase --autostash --exec 'touch ~/ran' side >/dev/null 2>&1; git status --short src";
    assert_eq!(user.inside(rebase), "UU src/a");
    assert_mentions(&user.outside("git status"), &["rebas"]);
    user.outside("git add src; ! GIT_EDITOR=: git rebase --continue; git rebase --abort");
    assert!(!user.home.join("ran").exists());
    assert_eq!(user.outside("git status --short --branch; cat docs/d"), "## main\n M docs/d\nmine");
    assert_mentions(&user.inside("git rebase --abort"), &["rebase in progress"]);

    assert_eq!(
        user.inside(&format!(
            "{rebase}; git add src; GIT_EDITOR=: git rebase --continue >/dev/null 2>&1; ls ~/ran | wc -l"
        )),
        "UU src/a\n1"
    );
    assert_eq!(
        user.outside("git status --short --branch; git log --format=%s; ls .git | grep rebase- || :"),
        "## main\n M docs/d\ntwo\nside\none"
    );
}

#[test]
fn an_agent_neither_strands_the_users_worktree_nor_hides_their_files() {
    let user = User::new();
    user.outside("git worktree add -q ../fix; git branch spare");
    let files = user.files();
    let attempts = "for try in 'branch -m fix other' 'branch -m spare renamed' 'sparse-checkout set src'; do git $try 2>/dev/null && echo yes || echo no; done";
    assert_eq!(user.inside(attempts), "no\nyes\nno");
    assert_same_files(&user.files(), &files);
    assert_eq!(user.outside("git -C ../fix status --short --branch; git ls-files -t"), "## fix\nH docs/d\nH src/a");
}

#[test]
fn an_agent_checks_out_its_own_copy_of_a_submodule_that_the_user_has_not() {
    let user = User::with(
        &format!(
            "mkdir library app; cd library; {INIT}; cd ../app; {INIT}; git submodule -q add ../library; git commit -qm library; git submodule -q deinit library"
        ),
        "",
    );
    user.s.patch("/projects/app", json!({"readPaths": [user.home.join("library")]}));
    let files = user.files();
    assert_eq!(user.inside("git submodule -q update --init 2>/dev/null; cat library/docs/d"), "one");
    assert_same_files(&user.files(), &files);
}
