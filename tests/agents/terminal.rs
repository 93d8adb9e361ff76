//! `join`, `connect`, `doctor` and `demo`.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn join_creates_the_thread_and_its_project_and_passes_on_the_exit_status() {
    let s = server();
    let folder = dunce::canonicalize(s.scratch.path()).unwrap().join("My App");
    fs::create_dir_all(folder.join("src")).unwrap();
    let join = |thread: &str, from: &str| {
        let agent = ["sh", "-c", "echo $HALLPASS_THREAD_TOKEN $HALLPASS_MCP_URL; exit 3"];
        run(s.command().current_dir(folder.join(from)).args(["join", thread, "--"]).args(agent), "")
    };
    let output = join("mine", "");
    assert_eq!(output.code, Some(3), "{output:?}");
    let (token, url) = output.stdout.trim().split_once(' ').unwrap();
    assert_eq!(url, format!("{}/mcp", s.url()));
    let agent = Thread { endpoint: s.endpoint.clone(), id: "mine".into(), token: token.into() };
    assert_eq!(agent.list(json!({})).unwrap()["currentThreadId"], "mine");

    join("second", "src");
    join("mine", "");
    assert_eq!(s.items("/threads").each("projectId"), ["my-app"; 2]);
    assert_eq!(s.items("/projects").each("path"), [folder.to_str().unwrap()]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn join_makes_no_thread_when_it_cannot_start() {
    let s = setup("limits.max_thread_runtime_mode = 'auto'", "").start();
    let folder = s.managed("worker", "api", "auto");
    let too_broad = run(s.command().args(["join", "new", "--mode", "full-access", "--", "sh"]).current_dir(folder), "");
    assert_mentions(&too_broad.failure(), &["max_thread_runtime_mode"]);
    assert!(s.cli("join worker -- sh").failure().contains("managed"));
    assert!(s.cli("join new -- no-such-agent").failure().contains("no-such-agent is not on PATH"));
    assert_eq!(s.items("/threads").each("id"), ["worker"]);
}

#[test]
fn connect_prints_a_configuration_that_works() {
    let s = server();
    s.thread("mine", "api");
    let server = s.cli("connect mine").json()["mcpServers"]["hallpass"].take();
    assert_eq!(server["url"], format!("{}/mcp", s.url()));
    let token = server["headers"]["Authorization"].text().strip_prefix("Bearer ").unwrap().to_owned();
    let agent = Thread { endpoint: s.endpoint.clone(), id: "mine".into(), token };
    assert_eq!(agent.list(json!({})).unwrap()["currentThreadId"], "mine");
}

#[test]
fn doctor_names_each_fault_and_how_to_mend_it() {
    let s = setup("", "profiles.gone.command = 'no-such-agent --acp'").start();
    s.managed("worker", "api", "auto");
    let healthy = s.cli("doctor").ok();
    assert!(healthy.contains("modes not verified") && healthy.contains(&s.url()), "{healthy}");

    s.managed_by("gone", "lost", "api", "auto");
    fs::set_permissions(s.data.join("admin.token"), fs::Permissions::from_mode(0o644)).unwrap();
    let report = s.cli("doctor");
    assert_eq!(report.code, Some(1));
    assert!(report.stdout.contains("chmod 600") && report.stdout.contains("no-such-agent is not on"), "{report:?}");

    s.crash();
    assert!(s.cli("doctor").stdout.contains("hallpass serve"));
}

#[test]
fn doctor_says_why_agents_are_unconfined_and_finds_a_missing_notify_command_or_folder() {
    let s = setup("notify = 'no-such-bell --loud'", "confine = false").start();
    fs::remove_dir(s.managed("worker", "api", "auto")).unwrap();
    let report = s.cli("doctor").stdout;
    for line in [
        "note   confinement: hallpass.toml has confine = false",
        "fault  notify: \"no-such-bell\" is not a program",
        "fault  project api: its folder",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn doctor_plans_every_projects_sandbox_and_starts_one_of_each_layout() {
    let mut s = setup("", "").prepare();
    let [bin, starts] = ["bin", "starts"].map(|name| s.scratch.path().join(name));
    let counter = format!("#!/bin/sh\necho >> {}\nexec /usr/bin/bwrap \"$@\"\n", starts.display());
    fs::create_dir(&bin).unwrap();
    fs::write(bin.join("bwrap"), counter).unwrap();
    fs::set_permissions(bin.join("bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    s.setup.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", bin.display()).into()));
    s.start();
    let add = |project: &str, script: &str| {
        run(std::process::Command::new("sh").args(["-ec", script]).current_dir(s.folder(project)), "").ok();
    };
    let doctor = || {
        fs::write(&starts, "").unwrap();
        let report = s.cli("doctor").stdout;
        (report, fs::read(&starts).unwrap().len())
    };
    add("first", "git init -q");
    let (_, for_one) = doctor();
    add("second", "git init -q; git config commit.gpgSign true");
    add("third", "git init -q");
    let (report, for_three) = doctor();
    assert_eq!(for_three, for_one);
    assert!(report.lines().any(|it| it.contains("project second: ") && it.contains("are not signed")), "{report}");
    add("without-git", "true");
    assert_eq!(doctor().1, for_one + 1);
}

#[test]
fn the_demo_shows_a_refusal_a_grant_a_hand_off_an_approval_a_revocation_workers_and_a_renewal() {
    let scratch = tempfile::tempdir().unwrap();
    let story = run(hallpass().args(["demo", "--play"]).env("TMPDIR", scratch.path()), "").ok();
    let mut rest = story.as_str();
    for words in [
        "scripted",
        "project_not_found",
        "gr_",
        "I asked backend",
        "+GET /health",
        "backend answered",
        "grant_revoked",
        "on the branch hallpass/",
        "on the branch hallpass/",
        "planner: Yes.",
        "I took my task back",
        "+GET /login",
        "interrupted, grant expired",
        "completed, result withheld, grant expired",
        "grant renew",
        "answered: I was told: Yes.",
    ] {
        let Some((_, after)) = rest.split_once(words) else { panic!("no {words:?} in its place:\n{story}") };
        rest = after;
    }
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}
