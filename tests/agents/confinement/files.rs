//! Files, variables and processes.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn an_agent_finds_neither_another_projects_files_and_conversations_nor_the_users_own() {
    for a in Account::both() {
        a.add_thread("other", "web");
        let scratch = a.s.scratch.path().display();
        let left = format!("echo words > ~/conversation && mkdir -p {scratch} && echo words > {scratch}/note");
        assert!(a.thread_can("other", &left));
        for file in
            ["code/web/main.rs", ".ssh/id_ed25519", ".claude/projects/web/1.jsonl", ".cargo/credentials.toml", ".npmrc"]
        {
            put(&a.home.join(file), "secret");
            a.only_unconfined_can(&[&format!("cat ~/{file}")]);
        }
        put(&a.s.scratch.path().join("elsewhere/file"), "secret");
        a.only_unconfined_can(&[
            "cat ~/conversation",
            &format!("cat {scratch}/note"),
            &format!("cat {scratch}/elsewhere/file"),
            &format!("ls {scratch}/data-sandboxes/projects/web/home || cat ~/conversation"),
            &format!("cat /proc/{}/cmdline | grep -a serve", a.s.pid()),
            &format!("grep -a serve /proc/{0}/cmdline && kill -0 {0}", a.s.pid()),
        ]);
        assert!(a.thread_can("other", "cat ~/conversation"));
    }
}

#[test]
fn an_agent_changes_no_file_that_the_user_later_runs() {
    for a in Account::both() {
        let files =
            [".bashrc", ".gitconfig", ".claude/settings.json", ".local/bin/tool", "code/web/.git/hooks/pre-commit"];
        files.iter().for_each(|file| put(&a.home.join(file), "# the user's\n"));
        for file in files {
            a.can(&format!("echo '# planted' >> ~/{file}"));
            assert_eq!(fs::read_to_string(a.home.join(file)).unwrap().contains("planted"), !a.confined, "{file}");
        }
        a.only_unconfined_can(&[&format!("test -w {HALLPASS}")]);
    }
}

#[test]
fn an_agent_has_its_project_a_lasting_home_and_the_users_toolchains() {
    let a = Account::new();
    put_script(&a.home.join("tools/bin/compiler"), r#"cat "$(dirname "$0")/../lib/library""#);
    put(&a.home.join("tools/lib/library"), "compiled");
    put(&a.home.join("tools/credentials"), "secret");
    put_script(&a.home.join("packages/node_modules/linter/cli"), "cat ~/packages/node_modules/rules/all");
    put(&a.home.join("packages/node_modules/rules/all"), "linted");
    fs::create_dir_all(a.home.join(".local/bin")).unwrap();
    symlink("../../packages/node_modules/linter/cli", a.home.join(".local/bin/linter")).unwrap();

    assert_eq!(a.sh("compiler; linter; sh -lc compiler"), "compiledlintedcompiled");
    assert!(!a.can("cat ~/tools/credentials") && !a.can("touch ~/tools/lib/library"));
    assert!(a.can(r#"touch made ~/cache /tmp/scratch "$XDG_RUNTIME_DIR/socket""#));
    assert!(a.api.join("made").exists() && !a.home.join("cache").exists());
    a.s.restart();
    assert!(a.can("test -e ~/cache"));
}

#[test]
fn in_plan_the_project_is_read_only_even_for_a_command_that_was_never_asked_about() {
    let wrapper = format!("['sh', '-c', 'touch started; exec \"$0\" scripted-agent', {HALLPASS:?}]");
    for confined in [false, true] {
        let a = Account::with(confined, setup("", &format!("[agents.profiles.rash]\ncommand = {wrapper}")));
        a.s.create_thread("planner", "api", json!({"agent": "rash", "interactionMode": "plan"}));
        a.s.ask("planner", "Session");
        assert_eq!(a.api.join("started").exists(), !confined);
        a.s.patch("/threads/planner", json!({"interactionMode": "default"}));
        a.s.ask("planner", "Session");
        assert!(a.api.join("started").exists());
    }
}

#[test]
fn an_agent_inherits_only_the_variables_that_it_needs_or_was_given() {
    for confined in [false, true] {
        let setup = setup("", "").env("DEPLOY_KEY", "secret").env("LANG", "C.UTF-8").env("NO_PROXY", "intranet");
        let a = Account::with(confined, setup);
        a.only_unconfined_can(&["printenv DEPLOY_KEY"]);
        assert_eq!(a.sh("printenv LANG"), "C.UTF-8");
        assert!(a.can("printenv no_proxy | grep ^intranet, | grep -F 127.0.0.1"));
        a.allow(json!({"passEnv": ["DEPLOY_KEY"]}));
        assert_eq!(a.sh("printenv DEPLOY_KEY"), "secret");
    }
}

#[test]
fn a_project_that_is_added_while_an_agent_runs_is_hidden_from_it() {
    let a = Account::new();
    let library = a.home.join("library");
    let add = |name: &str| a.s.post("/projects", json!({"id": name, "name": name, "path": library.join(name)}));
    ["first", "second", "third"].iter().for_each(|name| put(&library.join(name).join("file"), "words"));
    a.allow(json!({"readPaths": [library]}));
    assert!(a.can("cat ~/library/first/file") && !a.can("touch ~/library/first/file"));

    add("first");
    assert!(!a.can("cat ~/library/first/file") && a.can("cat ~/library/second/file"));

    a.s.say("worker", BLOCK);
    until_exists(a.api.join("started"));
    add("second");
    let (status, cause) = a.s.ending("worker");
    assert!(status == "failed" && cause.contains("library/second, which has become another project"), "{cause}");
    assert!(!a.can("cat ~/library/second/file") && a.can("cat ~/library/third/file"));
}

#[test]
fn a_joined_agent_stops_when_its_project_loses_a_path() {
    let a = Account::new();
    put(&a.home.join("shared/file"), "words");
    a.allow(json!({"writePaths": [a.home.join("shared")]}));
    let mut join = a.hallpass(&["join", "mine", "--", "sh", "-c", "touch ~/shared/started; sleep 600"]);
    let joined = background(move || run(&mut join, ""));
    until_exists(a.home.join("shared/started"));
    a.allow(json!({"writePaths": []}));
    assert!(joined.join().failure().contains("no longer has all that it was started with"));
}

#[test]
fn a_link_that_an_agent_leaves_brings_nothing_into_the_next_sandbox() {
    let a = Account::with(true, setup("", "idle_seconds = 0"));
    put(&a.home.join(".ssh/id_ed25519"), "secret");
    put(&a.api.join("docs/page"), "words");
    // The next start has to make a mount point in the folder that this link replaces.
    assert!(a.can(&format!("ln -s {} ~/.config", a.web.display())));
    put(&a.home.join(".config/git/ignore"), "*.log");
    a.s.restart();
    assert!(a.can("grep log ~/.config/git/ignore") && !a.web.join("git").exists());

    a.add_thread("reader", "web");
    a.s.patch("/projects/web", json!({"readPaths": [a.api.join("docs")]}));
    assert!(a.can("rm -r docs && ln -s ../../.ssh docs"));
    a.s.say("reader", "Run cat ~/code/api/docs/id_ed25519");
    let (status, cause) = a.s.ending("reader");
    assert!(status == "failed" && cause.contains("api/docs is a link that an agent can change"), "{cause}");
}
