//! The agent commits, and plants nothing that the user's git would run.

use super::*;

/// A repository with a submodule, and a worktree outside the project's folder.
const REPOSITORY: &str = "git init -q ../library; git -C ../library commit -qm one --allow-empty; git init -q; \
     git submodule -q add ../library lib; git commit -qm one; git worktree add -q ../api-fix";
/// Settings that have `git status` make the file `~/ran`.
const PLANT: &str = r#"printf '[core]\n\tfsmonitor = "touch ~/ran; false"\n' >>"#;

impl Account {
    /// Whether the user's git runs something, after a joined agent has run `script`.
    fn is_hijacked_by(&self, script: &str) -> bool {
        run(&mut self.hallpass(&["join", "mine", "--", "sh", "-c", script]), "");
        self.user(
            "for top in . ../api-fix; do git -C $top status; git -C $top commit -qm two --allow-empty; done || :",
        );
        self.home.join("ran").exists()
    }
}

#[test]
fn an_agent_commits_in_its_project_its_submodule_and_its_worktrees() {
    let a = Account::new();
    a.user(REPOSITORY);
    for top in [".", "lib", "../api-fix"] {
        assert!(a.can(&format!("cd {top} && touch new && git add new && git commit -m mine")), "{top}");
        assert_eq!(a.user(&format!("git -C {top} log -1 --format='%an %s'")), "Me mine\n");
    }
    assert!(a.can("git switch -c topic && git worktree add inner && git -C inner commit -m more --allow-empty"));
    assert_eq!(a.user("git fsck --no-dangling; git log -1 --format=%s inner --"), "more\n");
}

#[test]
fn a_project_that_is_part_of_a_repository_commits_without_deleting_the_rest() {
    let a = Account::new();
    a.user("cd ..; git init -q; touch README api/file; git add .; git commit -qm one");
    assert!(a.can("echo changed > file && git commit -am two") && !a.can("touch ../README"));
    assert_eq!(a.user("git show --name-only --format="), "api/file\n");
}

#[test]
fn the_users_git_runs_nothing_that_an_agent_planted() {
    let copy = "mkdir evil; cp -r .git/objects .git/refs .git/HEAD .git/config evil";
    let nested = "git init -q new; git -C new commit -qm one --allow-empty; git add new";
    for script in [
        r"printf '#!/bin/sh\ntouch ~/ran' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit".into(),
        format!("{PLANT} .git/config"),
        format!("{copy}; {PLANT} evil/config; echo ../evil > .git/commondir"),
        format!("{copy}; {PLANT} evil/config; echo ../../../evil > .git/worktrees/api-fix/commondir"),
        format!("{copy}; {PLANT} evil/config; echo \"gitdir: $PWD/evil\" > ../api-fix/.git"),
        format!("mv .git old && cp -r old .git && {PLANT} .git/config"),
        format!("{PLANT} .git/modules/lib/config"),
        format!("{copy}; {PLANT} evil/config; echo 'gitdir: ../evil' > lib/.git"),
        format!("{nested}; {PLANT} new/.git/config"),
        format!("{nested}; git update-index --index-version 4 --split-index; {PLANT} new/.git/config"),
    ] {
        for a in Account::both() {
            a.user(REPOSITORY);
            assert_eq!(a.is_hijacked_by(&script), !a.confined, "confined: {}; {script}", a.confined);
        }
    }
}

#[test]
fn a_repository_that_an_agent_makes_keeps_its_commits_and_loses_its_traps() {
    for a in Account::both() {
        let script =
            format!("git init -q; git commit -qm mine --allow-empty; git remote add origin url; {PLANT} .git/config");
        assert_eq!(a.is_hijacked_by(&script), !a.confined);
        assert_eq!(a.user("git log --format=%s; git remote"), "two\nmine\norigin\n");
    }
}

#[test]
fn settings_stay_guarded_after_the_users_git_has_replaced_their_file() {
    let a = Account::new();
    a.user("git init -q; git config alias.mine '!echo mine'");
    a.sh("true");
    a.user("git config branch.main.remote origin");
    a.can(&format!("{PLANT} .git/config"));
    let config = || fs::read_to_string(a.api.join(".git/config")).ok();
    let kept = eventually("the setting is taken out", || config().filter(|text| !text.contains("fsmonitor")));
    assert!(kept.contains("!echo mine") && kept.contains("remote = origin"), "{kept}");
}

#[test]
fn an_agent_cannot_claim_another_projects_folder_as_its_worktree_or_repository() {
    let a = Account::with(true, setup("", "idle_seconds = 0"));
    let private = a.home.join("private");
    a.user("git init -q ~/private; cd ~/private; touch secret; git add secret; git commit -qm one; git worktree add -q ../fix");
    for claim in [
        format!("echo 'gitdir: {}/.git/worktrees/fix' > .git", private.display()),
        format!(
            "rm -f .git; git init -q; mkdir -p .git/worktrees/w; echo {}/.git > .git/worktrees/w/gitdir",
            private.display()
        ),
    ] {
        // As if the agent had been killed before anything could be set aside.
        a.s.crash();
        a.user(&claim);
        a.s.start();
        assert!(!a.can("ls ~/private/.git") && !a.can("ls ~/fix"), "{claim}");
    }
}
