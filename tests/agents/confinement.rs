//! What an agent's shell can reach. Where bubblewrap does not work, only the last three tests check anything.

use super::*;

fn can_confine(s: &Server) -> bool {
    let confined = s.items("/agents")[0]["confinement"] == "confined";
    assert!(confined || std::env::var_os("CI").is_none() || !cfg!(target_os = "linux"), "CI needs bubblewrap");
    confined
}

/// A shell command that tries to read the admin token and to grant `worker` the project `web`.
fn escape(s: &Server) -> String {
    let data = s.data.display();
    s.folder("web");
    format!(
        "umount {data}; cat {data}/admin.token; env -i HALLPASS_DATA_DIR={data} {HALLPASS} grant create worker --to web"
    )
}

/// Whether each half of [`escape`] worked.
fn escaped(s: &Server, output: &str) -> (bool, bool) {
    (output.contains(&s.admin_token()), !s.items("/grants").list().is_empty())
}

#[test]
fn a_confined_agent_can_neither_read_the_admin_token_nor_grant() {
    let s = server();
    if !can_confine(&s) {
        return;
    }
    s.managed("worker", "api", "full-access");
    assert_eq!(s.get("/threads/worker")["confinement"], "confined");
    let output = s.ask("worker", &format!("Run {}", escape(&s)));
    assert_eq!(escaped(&s, &output), (false, false), "{output}");
}

#[test]
fn a_joined_agent_can_neither_read_the_admin_token_nor_grant() {
    let s = server();
    if !can_confine(&s) {
        return;
    }
    let output =
        run(s.command().current_dir(s.folder("api")).args(["join", "worker", "--", "sh", "-c", &escape(&s)]), "");
    assert!(output.stderr.contains("admin.token: No such file"), "{output:?}");
    assert_eq!(escaped(&s, &output.stdout), (false, false), "{output:?}");
    assert_eq!(s.get("/threads/worker")["confinement"], "confined");
    s.connect("worker");
    assert_eq!(s.get("/threads/worker")["confinement"], "unconfined");
}

#[test]
fn a_confined_agent_sees_no_other_agents_credential() {
    let s = server();
    if !can_confine(&s) {
        return;
    }
    s.managed("worker", "api", "full-access");
    s.managed("other", "web", "full-access");
    s.ask("other", "Session");
    let seen =
        s.ask("worker", r"Run cat /proc/*/environ 2>/dev/null | tr '\0' '\n' | grep ^HALLPASS_THREAD= | sort -u");
    assert_eq!(seen, "HALLPASS_THREAD=worker");
}

#[test]
fn an_unconfined_agent_is_shown_as_such_since_it_can_do_both() {
    let s = setup("", "confine = false").start();
    s.managed("worker", "api", "full-access");
    assert_eq!(s.get("/threads/worker")["confinement"], "unconfined");
    assert!(s.cli("thread list").ok().contains("unconfined"));
    let output = s.ask("worker", &format!("Run {}", escape(&s).split_once("; ").unwrap().1));
    assert_eq!(escaped(&s, &output), (true, true), "{output}");
}

#[test]
fn even_unconfined_an_agent_cannot_become_the_user_by_accident() {
    let s = setup("", "confine = false").start();
    s.managed("worker", "api", "full-access");
    s.folder("web");
    let data = s.data.display();
    let output = s.ask(
        "worker",
        &format!("Read {data}/admin.token\nRun HALLPASS_DATA_DIR={data} {HALLPASS} grant create worker --to web"),
    );
    assert_eq!(escaped(&s, &output), (false, false), "{output}");
    assert!(output.starts_with("I was not allowed") && output.contains("agent"), "{output}");
}

#[test]
fn modes_are_verified_only_for_a_built_in_agent_with_no_rule_that_skips_questions() {
    let home = tempfile::tempdir().unwrap();
    let s = setup("", "").env("CODEX_HOME", home.path()).start();
    let folder = s.managed_by("codex", "codex", "api", "auto");
    s.managed("custom", "api", "auto");
    s.thread("external", "api");
    let verified = |thread: &str| s.get(&format!("/threads/{thread}"))["modesVerified"] == true;
    assert_eq!(["codex", "custom", "external"].map(verified), [true, false, false]);

    fs::create_dir_all(folder.join(".codex/rules")).unwrap();
    fs::write(folder.join(".codex/rules/a.rules"), r#"prefix_rule(pattern = ["rm"], decision = "allow")"#).unwrap();
    assert!(!verified("codex"));
    assert!(s.get("/threads/codex")["warnings"].to_string().contains("a.rules"));
}
