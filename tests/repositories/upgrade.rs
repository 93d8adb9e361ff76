//! What the release of format 2 left. With `HALLPASS_TEST_FORMAT_2`, the binary at that path makes the worktree. Without
//! it, the same git command does.

use std::{fs, process::Command};

use super::*;

const WORK: &str =
    "echo work >> src/a; git commit -qam work; echo staged > s; git add s; echo changed > docs/d; echo new > n";

/// The id of a thread that has done `WORK` in a worktree. The server is stopped.
fn thread_with_worktree(user: &mut User) -> String {
    if let Some(release) = std::env::var_os("HALLPASS_TEST_FORMAT_2") {
        user.s.stop(rustix::process::Signal::TERM);
        fs::remove_file(user.s.data.join("hallpass.redb")).unwrap();
        fs::remove_dir_all(user.s.data.join("keys")).unwrap();
        let (ours, mut theirs) = (user.s.serve_command(user.s.port()), Command::new(release));
        theirs.args(ours.get_args()).envs(user.s.setup.env.clone());
        user.s.launch(theirs).unwrap();
        user.planner = register(&user.s, &user.folder);
        let id = user.worker(&format!("{WORK}; echo done")).id;
        user.s.stop(rustix::process::Signal::TERM);
        return id;
    }
    let Worker { id, branch, .. } = user.worker("echo done");
    user.s.stop(rustix::process::Signal::TERM);
    fs::remove_dir_all(user.tree(&id).parent().unwrap()).unwrap();
    let add = format!(
        "git worktree add --quiet --no-track -b {branch} ../../data-sandboxes/projects/app/worktrees/{id} HEAD"
    );
    user.outside(&format!("git branch -D {branch}; {add}; echo ./ > .git/commondir; cd ../../data-sandboxes/projects/app/worktrees/{id}; {WORK}"));
    id
}

#[test]
fn a_worktree_opens_with_its_branch_and_its_uncommitted_files() {
    for agents in ["", "confine = false"] {
        let mut user = User::with(&format!("mkdir app; cd app; {INIT}"), agents);
        let id = thread_with_worktree(&mut user);
        user.s.start();
        let look = "git status --short --branch; git log -1 --format=%s; git show :s";
        let expected = format!("## hallpass/{id}\n M docs/d\nA  s\n?? n\nwork\nstaged");
        assert_eq!(user.order(&id, look), expected);
        assert_eq!(
            user.outside("git gc -q --prune=now; git worktree list | wc -l; ls .git | grep -c commondir || :"),
            "1\n0"
        );
        assert_eq!(user.order(&id, look), expected);

        assert_eq!(user.order(&id, "git add .; git commit -qm rest; echo done"), "done");
        assert_eq!(user.outside(&format!("git log --format=%s main..hallpass/{id}")), "rest\nwork");
        user.s.change(&id, json!({"archived": true}));
        user.until_told(&id, "was removed");
    }
}

#[test]
fn doctor_removes_commondir_where_the_project_is_gone_and_lists_what_was_set_aside() {
    let user = User::new();
    user.outside("git init -q ../old; cd ../old; git submodule -q add \"$HOME/app\" deep/lib");
    user.s.post("/projects", json!({"id": "old", "name": "old", "path": user.home.join("old")}));
    user.s.delete("/projects/old");
    user.s.restart();
    let files = user.files();
    user.outside("cd ../old/.git; echo ./ > commondir; touch modules/deep/lib/commondir; touch config.set-aside-1 hooks/pre-push.set-aside-2");
    let told = user.hallpass(&["doctor"]).stdout;
    assert_mentions(&told, &["lib/commondir", ".git/config.set-aside-1", "hooks/pre-push.set-aside-2"]);
    user.outside("cd ../old/.git; rm config.set-aside-1 hooks/pre-push.set-aside-2");
    assert_same_files(&user.files(), &files);
}
