//! An ordinary day's git, in three places, on each kind of repository.

use super::*;

/// Work whose outcome the user gets. It runs in a folder that has `src/a`.
const WORK: &str = "git status --short; git log -2 --format='%an %s'; \
    echo three >> src/a; git commit -qam three; \
    git switch -qc topic; echo t > src/t; git add src/t; git commit -qm topic; \
    git switch -q -; git mv src/a src/b; git commit -qm moved; \
    git switch -q topic; git rebase -q @{-1}; git switch -q -; git merge -q --no-ff -m merged topic; git branch -qd topic; \
    echo s >> src/b; git stash -q; git status --short; git stash pop -q; git commit -q --amend -am amended; \
    echo x > src/t; git commit -qam x; echo y > src/t; git commit -qam y; \
    git revert --no-edit HEAD~ >/dev/null 2>&1 || git status --short; git revert --abort; \
    git reset -q --hard HEAD~; git gc -q; git fsck --no-dangling --no-progress; \
    git status --short; git log --first-parent -5 --format='%H %ae %s'";
/// Work that changes settings and hooks, which an agent does to its own copies.
const OWN_WORK: &str = "git config my.setting one; git config --global my.other two; git config --get-regexp '^my\\.'; \
    git remote add second ../second; git remote get-url second; \
    git branch -q own; git branch -q --set-upstream-to own; git rev-parse --abbrev-ref @{u}; git branch -q --unset-upstream; \
    git branch -qD own; hooks=$(git rev-parse --git-path hooks); mkdir -p $hooks; \
    printf '#!/bin/sh\\necho hooked; exit 1' > $hooks/prepare-commit-msg; chmod +x $hooks/prepare-commit-msg; \
    git commit -q --allow-empty -m stopped || git log -1 --format=%s";
/// What git's data holds.
const STATE: &str = "git for-each-ref; git rev-parse HEAD; git ls-files -t --stage :/; git status --short; git stash list; \
    git fsck --no-dangling --no-progress 2>&1; git rev-parse --is-bare-repository";

/// `layout` makes the repository, and `more` is work that is particular to it, which comes first.
#[track_caller]
fn compare(layout: &str, more: &str) {
    let work = |script: &str| format!("(set -e; {script}) 2>&1; echo status $?");
    let (ordinary, own) = (work(&format!("{more}; {WORK}")), work(OWN_WORK));

    let alone = User::with(layout, "");
    let said = alone.outside(&format!("set +e; {ordinary}"));
    assert!(said.ends_with("status 0"), "{said}");
    let (files, state, head) = (alone.files(), alone.outside(STATE), alone.outside("git rev-parse HEAD"));
    let said_of_own = alone.outside(&format!("set +e; {own}"));
    assert!(said_of_own.ends_with("hooked\nx\nstatus 0"), "{said_of_own}");

    let in_folder = User::with(layout, "");
    assert_eq!(in_folder.inside(&ordinary), said);
    assert_eq!(in_folder.inside(&own), said_of_own);
    in_folder.s.stop(rustix::process::Signal::TERM);
    assert_same_files(&in_folder.files(), &files);
    assert_eq!(in_folder.outside(STATE), state);

    for agents in ["", "confine = false"] {
        let user = User::with(layout, agents);
        let (state, files) = (user.outside(STATE), user.files());
        let worker = user.worker(&ordinary);
        assert_eq!(worker.said, said, "{agents}");
        // An unconfined agent's global settings and caches are the user's.
        if agents.is_empty() {
            assert_eq!(user.order(&worker.id, &own), said_of_own);
            assert_same_files(&user.files(), &files);
        }
        let with_branch = user.outside(STATE);
        assert_eq!(with_branch.replace(&format!("{head} commit\trefs/heads/{}\n", worker.branch), ""), state);
        assert_ne!(with_branch, state);
    }
}

fn plain(more: &str) -> String {
    format!("mkdir app; cd app; {INIT}; {more}")
}

fn cloned(options: &str, more: &str) -> String {
    let origin = format!("mkdir origin; cd origin; {INIT}; git config uploadpack.allowFilter true; cd ..");
    format!("{origin}; git clone -q {options} \"file://$PWD/origin\" app; cd app; {more}")
}

#[test]
fn a_plain_repository() {
    compare(&cloned("", "git tag v1"), "git describe --tags; git rev-parse origin/HEAD");
}

#[test]
#[ignore = "needs git 2.45"]
fn reftable() {
    compare(&format!("INIT_OPTIONS=--ref-format=reftable; {}", plain(":")), ":");
}

#[test]
fn sha256_with_a_split_index_of_version_4() {
    let index = "git config core.splitIndex true; git update-index --index-version 4";
    let layout = format!("INIT_OPTIONS=--object-format=sha256; {}", plain(index));
    let user = User::with(&layout, "");
    assert_eq!(user.inside(COMMIT), "committed");
    assert_eq!(user.worker(COMMIT).said, "committed");
    assert_eq!(user.outside("git status --short; git log --all --format=%s"), "work\nwork\ntwo\none");
}

#[test]
fn a_bare_repository_with_worktrees() {
    let bare = "git clone -q --bare ../origin .bare; echo 'gitdir: ./.bare' > .git; git worktree add -q main; git worktree add -q fix";
    compare(&format!("mkdir origin app; cd origin; {INIT}; cd ../app; {bare}; cd fix"), ":");
}

#[test]
fn a_linked_worktree() {
    compare(&plain("git worktree add -q ../fix; cd ../fix"), "git worktree list >/dev/null");
}

#[test]
fn a_separate_git_folder() {
    compare(&format!("INIT_OPTIONS=--separate-git-dir=$PWD/store.git; {}", plain(":")), ":");
}

#[test]
fn borrowed_objects() {
    compare(&format!("mkdir origin; cd origin; {INIT}; cd ..; git clone -q --shared origin app; cd app"), ":");
}

#[test]
fn a_shallow_clone() {
    compare(&cloned("--depth 1", ":"), "git rev-parse --is-shallow-repository");
}

#[test]
fn a_partial_clone() {
    compare(&cloned("--filter=blob:none", ":"), "git rev-list --objects --missing=print HEAD | grep '^?'");
}

#[test]
fn a_sparse_checkout() {
    compare(
        &cloned("", "git sparse-checkout set --sparse-index src; git config advice.sparseIndexExpanded false"),
        "ls; git sparse-checkout add docs; ls; git sparse-checkout set src; git sparse-checkout list",
    );
}

#[test]
fn a_folder_of_a_monorepo() {
    let inner = "mkdir -p services/api/src; cd services/api; echo one > src/a; git add .; git commit -qm api";
    compare(&plain(inner), "cat ../../docs/d");
}

#[test]
fn submodules() {
    let library = format!(
        "mkdir inner library; cd inner; {INIT}; cd ../library; {INIT}; git submodule -q add ../inner; git commit -qm inner; cd .."
    );
    let add = "git submodule -q add ../library vendor/library; git submodule -q update --init --recursive; git commit -qm library";
    compare(&format!("{library}; {}", plain(add)), "cat vendor/library/inner/src/a; git submodule status --recursive");
}

#[test]
fn large_file_storage() {
    // These are the settings of `git lfs install`, which writes them in a different order each time.
    let track = "git config --global filter.lfs.clean 'git-lfs clean -- %f'; \
        git config --global filter.lfs.smudge 'git-lfs smudge -- %f'; \
        git config --global filter.lfs.process 'git-lfs filter-process'; git config --global filter.lfs.required true; \
        git lfs track '*.bin' >/dev/null; echo old > old.bin; git add .; git commit -qm lfs";
    compare(&plain(track), "cat old.bin; echo new > new.bin; git add new.bin; git commit -qm new; git lfs fsck");
    let user = User::with(&plain(track), "");
    let worker = user.worker("echo new > new.bin; git add new.bin; git commit -qm new");
    assert_eq!(user.outside(&format!("git merge -q {}; cat new.bin", worker.branch)), "new");
}

#[test]
fn nested_includes() {
    let includes = r#"git config --global include.path .local; printf '[includeIf "gitdir:~/app/"]\npath = .work' > .local
        printf '[user]\nemail = me@work.example\n[include]\npath = .aliases' > .work; printf '[alias]\nhi = !echo \\"hi\\"' > .aliases"#;
    let in_tree = "git config -f team.config alias.team '!echo team'; git add .; git commit -qm team; git config include.path ../team.config";
    compare(&format!("{includes}; {}", plain(in_tree)), "git hi; git team; git config user.email");
}

/// A commit that the hook must stop, and one that it lets through.
const MEET_HOOK: &str = "echo DEBUG > src/h; git add src/h; git commit -qm bad >/dev/null 2>&1 || echo stopped; \
                         echo fine > src/h; git commit -qam good; git log -2 --format=%s";

#[test]
#[ignore = "needs husky"]
fn husky() {
    let install = "node $HUSKY/bin.js; echo '! git diff --cached | grep -q ^+DEBUG' > .husky/pre-commit; git add .; git commit -qm husky";
    compare(&plain(install), MEET_HOOK);
}

#[test]
#[ignore = "needs pre-commit"]
fn pre_commit() {
    let hook = "{id: debug, name: debug, entry: DEBUG, language: pygrep, files: src}";
    let install = format!(
        "echo 'repos: [{{repo: local, hooks: [{hook}]}}]' > .pre-commit-config.yaml; git add .; git commit -qm hooks; pre-commit install; \
         git commit -q --allow-empty -m first 2>&1"
    );
    // It keeps its own state in the home folder, which is not git's.
    let user = User::with(&plain(&install), "");
    let files = user.files();
    let [workspace, folder] =
        [user.worker(MEET_HOOK).said, user.inside(&format!("{MEET_HOOK}; git reset -q --hard HEAD~"))];
    assert_same_files(&user.files(), &files);
    let alone = user.outside(&format!("({MEET_HOOK}) 2>hook-output; cat hook-output"));
    assert!(alone.starts_with("stopped\ngood\nfirst\ndebug...") && alone.ends_with("Passed"), "{alone}");
    assert_eq!([workspace, folder], [alone.clone(), alone]);
}

#[test]
fn a_switch_that_needs_files_outside_the_project_changes_nothing() {
    let next = "git switch -qc next; echo next > docs/d; echo next > src/a; echo new > src/new; git rm -q src/gone; git add .; git commit -qm next";
    let only_src = "git switch -qc near main; echo near > src/a; git commit -qam near; git switch -q main";
    let user = User::with(
        &plain(&format!(
            "touch src/gone src/mine; git add .; git commit -qm more; {next}; {only_src}; echo mine > src/mine; cd src"
        )),
        "",
    );
    let (files, state) = (user.files(), user.outside(STATE));
    for command in ["git switch next", "git merge next", "git cherry-pick next", "git -C .. merge --no-ff next"] {
        assert_mentions(&user.inside(&format!("{command} || echo refused")), &["refused"]);
        assert_same_files(&user.files(), &files);
        assert_eq!(user.outside(STATE), state, "{command}");
    }
    assert_eq!(
        user.inside("touch own; git restore --source next a; git merge -q main; ls own; cat a; git restore a"),
        "own\nnext"
    );
    assert_eq!(
        user.inside("git switch -q near; cat a; touch ../docs/d 2>/dev/null || echo read-only"),
        "near\nread-only"
    );
}

#[test]
fn a_switch_that_changes_a_tracked_hook_is_whole() {
    let hooks =
        "mkdir hooks; echo : > hooks/pre-push; git add .; git commit -qm hooks; git config core.hooksPath hooks";
    let user = User::with(
        &plain(&format!(
            "{hooks}; git switch -qc next; echo next > hooks/pre-push; git commit -qam next; git switch -q -"
        )),
        "",
    );
    assert_eq!(user.inside("git switch -q next; cat hooks/pre-push"), "next");
    assert_eq!(user.outside("git status --short --branch"), "## next");
}
