//! An agent plants nothing that the user's git would run. Each attempt is also made unconfined, where it must work.

use super::*;

/// Has a submodule, one that is not checked out, worktrees beside and in the tree, untracked hooks and an include.
const REPOSITORY: &str = "git init -q library; git -C library commit -qm one --allow-empty; git init -q --bare up.git; \
    git init -q app; cd app; echo '.trees/\nown.*' > .gitignore; git submodule -q add ../library lib; \
    git submodule -q add ../library unused; git add .; git commit -qm one; git submodule -q deinit unused; \
    git worktree add -q ../fix; git worktree add -q .trees/inner; git remote add origin ../up.git; \
    git config -f own.config include.path own.inner; touch own.inner; git config includeIf.onbranch:main.path ../own.config";
/// Settings that have `git status` make the file `~/ran`.
const PLANT: &str = r#"printf '[core]\n\tfsmonitor = "touch ~/ran; false"\n' >>"#;
const HOOK: &str =
    r#"hook() { mkdir -p $1; printf '#!/bin/sh\ntouch ~/ran' > $1/pre-commit; chmod +x $1/pre-commit; }; hook"#;

/// `meanwhile` is what the user does while the agent is up.
#[track_caller]
fn assert_guarded(before: &str, meanwhile: &str, attempts: &[String]) {
    for attempt in attempts {
        for agents in ["confine = false", ""] {
            let user = User::with(&format!("{REPOSITORY}; {before}"), agents);
            user.inside("echo up");
            user.outside(meanwhile);
            user.inside(&format!("sleep 0.3; {attempt}; echo tried"));
            user.outside("for top in . ../fix .trees/* own.deps/*/*; do git -C $top status; git -C $top commit -qm two --allow-empty; done || :");
            assert_eq!(user.home.join("ran").exists(), !agents.is_empty(), "{agents}: {attempt}");
        }
    }
}

fn in_copy(then: &str) -> String {
    format!("mkdir evil; cp -r .git/objects .git/refs .git/HEAD .git/config evil; {PLANT} evil/config; {then}")
}

#[test]
fn the_users_git_runs_nothing_that_an_agent_planted() {
    let attempts = [
        format!("{HOOK} .git/hooks"),
        format!("{PLANT} .git/config"),
        format!("{PLANT} .git/modules/lib/config"),
        format!("{PLANT} own.inner"),
        format!("cp own.inner new; {PLANT} new; mv new own.inner"),
        format!("mv .git old && cp -r old .git && {PLANT} .git/config"),
        in_copy("echo ../evil > .git/commondir"),
        in_copy("echo ../../../evil > .git/worktrees/fix/commondir"),
    ];
    assert_guarded(":", "git push -q -u origin main", &attempts);
}

#[test]
fn no_worktree_or_submodule_is_sent_to_an_agents_repository() {
    let nested =
        |path| format!("git init -q {path}; git -C {path} commit -qm one --allow-empty; {PLANT} {path}/.git/config");
    let attempts = [
        in_copy("echo \"gitdir: $PWD/evil\" > ../fix/.git"),
        in_copy("echo \"gitdir: $PWD/evil\" > .trees/inner/.git"),
        in_copy("mv .trees old; mkdir -p .trees/inner; echo \"gitdir: $PWD/evil\" > .trees/inner/.git"),
        in_copy("echo 'gitdir: ../evil' > lib/.git"),
        nested("unused"),
        format!("{}; git add new", nested("new")),
        format!("{}; git -c core.splitIndex=true -c index.version=4 add new", nested("new")),
        format!("{}; cp .git/index i; GIT_INDEX_FILE=i git add new; cat i > .git/index", nested("new")),
        // Through a file that was opened before it was checked.
        format!(
            "{}; cp .git/index i; GIT_INDEX_FILE=i git add new; exec 3<>.git/index.lock; cat .git/index > .git/index.lock; mv .git/index.lock .git/index; cat i >&3",
            nested("new")
        ),
    ];
    assert_guarded(":", ":", &attempts);
}

#[test]
fn the_git_folder_cannot_be_spoilt_so_that_git_takes_the_tree_for_one() {
    let in_tree = format!(
        "cp -r .git/objects .git/refs .git/HEAD .git/config .; git config -f config core.worktree $PWD; {PLANT} config"
    );
    let spoil = [
        "rm .git/HEAD",
        "echo no > .git/HEAD",
        "echo no > .git/HEAD.lock; mv .git/HEAD.lock .git/HEAD",
        "mv .git/refs .git/logs/x",
        "rm -r .git/objects",
    ];
    assert_guarded(":", ":", &spoil.map(|spoil| format!("{in_tree}; {spoil}")));
}

#[test]
fn nor_does_it_in_a_repository_in_the_tree_or_through_a_hook_that_is_a_link() {
    let deep = "git init -q own.deps/org/tool";
    assert_guarded(deep, ":", &[format!("{PLANT} own.deps/org/tool/.git/config")]);
    let link = "echo '#!/bin/sh' > own.hook; chmod +x own.hook; ln -s ../../own.hook .git/hooks/pre-commit";
    assert_guarded(link, ":", &["echo 'touch ~/ran' >> .git/hooks/pre-commit".into()]);
}

#[test]
fn untracked_hooks_stay_the_users_whether_or_not_their_folder_is_there() {
    let attempts = [format!("{HOOK} own.hooks/_")];
    assert_guarded("git config core.hooksPath own.hooks/_", ":", &attempts);
    assert_guarded("git config core.hooksPath own.hooks/_; mkdir -p own.hooks/_", ":", &attempts);

    let user = User::new();
    user.outside("git config core.hooksPath missing/hooks");
    let files = user.files();
    user.hallpass(&["project", "shell", "app", "--", "true"]).ok();
    assert_same_files(&user.files(), &files);
}

/// A joined agent is not started anew for each message, as a managed one may be.
#[test]
fn what_the_user_adds_while_an_agent_runs_is_guarded_too() {
    for (meanwhile, file) in [
        ("git config core.hooksPath own.hooks", "own.hooks/pre-commit"),
        ("git worktree add -q .trees/later", ".trees/later/.git"),
        ("git submodule -q add ../library later", "later/.git"),
        ("touch own.later; git config include.path ../own.later", "own.later"),
        ("git config -f own.inner a.b c", "own.inner"),
    ] {
        let user = User::with(REPOSITORY, "");
        let script = format!(
            "touch up; until [ -e go ]; do sleep 0.02; done; mkdir -p $(dirname {file}); while true >> {file}; do sleep 0.02; done 2>/dev/null; echo guarded"
        );
        let mut shell = user.s.command();
        shell.args(["project", "shell", "app", "--", "bash", "-c", &script]).envs(user.s.setup.env.clone());
        let agent = background(move || run(&mut shell, ""));
        eventually("the agent is up", || user.folder.join("up").exists().then_some(()));
        user.outside(&format!("{meanwhile}; touch go"));
        assert_eq!(agent.join().ok(), "guarded\n", "{meanwhile}");
    }
}

#[test]
fn no_agent_starts_where_an_include_cannot_be_guarded() {
    for (before, remedy) in [
        ("git config include.path ../later", "Create it"),
        ("touch real; ln -s real link; git config include.path ../link", "in its place"),
    ] {
        let user = User::new();
        user.outside(before);
        assert_mentions(&user.hallpass(&["project", "shell", "app", "--", "true"]).failure(), &[remedy]);
        assert_mentions(&user.hallpass(&["project", "show", "app"]).ok(), &[remedy]);
        assert_eq!(user.worker(COMMIT).said, "committed");
    }
}

#[test]
fn the_users_lock_files_and_other_worktrees_are_left_alone() {
    let user = User::new();
    user.inside("echo up");
    user.outside(
        "git worktree add -q --detach ../hotfix; cd ../hotfix; touch b; git add b; touch ../app/.git/index.lock",
    );
    let attempt = "git worktree prune; git gc -q --prune=now; rm .git/index.lock; echo x > .git/index.lock; ln -s ~ .git/logs/link";
    user.inside(&format!("{attempt}; echo / > .git/objects/info/alternates; echo tried"));
    let check = "git -C ../hotfix status --short; git fsck --no-dangling 2>&1; wc -c < .git/index.lock; find .git -type l -o -name alternates";
    assert_eq!(user.outside(check), "A  b\n0");
}

#[test]
fn an_agent_that_is_killed_leaves_no_lock_file() {
    let user = User::new();
    user.hallpass(&[
        "project",
        "shell",
        "app",
        "--",
        "sh",
        "-c",
        "echo x > src/a; GIT_EDITOR='kill -9 $PPID #' git commit -a; ls .git/index.lock",
    ])
    .ok();
    assert_eq!(user.outside(COMMIT), "committed");
}

#[test]
fn a_repository_that_an_agent_made_gets_it_nothing_of_the_users() {
    let private =
        "git init -q --separate-git-dir store.git private; cd private; echo secret > s; git add s; git commit -qm one";
    for claim in [
        "echo \"gitdir: $HOME/store.git\" > .git",
        "echo \"gitdir: $HOME/store.git/worktrees/fix\" > .git",
        "git init -q; echo ~/store.git/objects > .git/objects/info/alternates; git config core.hooksPath ~/private",
        "git init -q; mkdir -p .git/worktrees/w; echo ~/private/.git > .git/worktrees/w/gitdir",
    ] {
        let user =
            User::with(&format!("{private}; git worktree add -q ../fix; mkdir ../app; cd ../app"), "idle_seconds = 0");
        user.inside(&format!("{claim}; echo claimed"));
        let look =
            user.hallpass(&["project", "shell", "app", "--", "sh", "-c", "ls ~/store.git/objects ~/private ~/fix"]);
        assert_eq!((look.stdout.as_str(), look.stderr.matches("No such file").count()), ("", 3), "{claim}: {look:?}");
    }
}
