//! Managed agents on every system. `tests/agents` has the rest, which need Linux's sandbox.

use std::{fs, net::TcpStream, path::PathBuf};

use crate::*;

const HALLPASS: &str = env!("CARGO_BIN_EXE_hallpass");

/// A server whose thread `worker` has the scripted agent, and that thread's folder, which has a space in its name.
fn with_worker(confine: bool) -> (Server, PathBuf) {
    let command = toml::Value::from(vec![HALLPASS, "scripted-agent"]);
    let s =
        Server::with().config(&format!("[agents]\nconfine = {confine}\nprofiles.scripted.command = {command}")).start();
    let folder = dunce::canonicalize(s.scratch.path()).unwrap().join("my app");
    fs::create_dir(&folder).unwrap();
    s.post("/projects", json!({"id": "api", "name": "api", "path": folder}));
    s.create_thread("worker", "api", json!({"agent": "scripted", "runtimeMode": "full-access"}));
    (s, folder)
}

fn until(s: &Server, field: &str, value: &str) -> Value {
    eventually(value, || Some(s.get("/threads/worker")).filter(|thread| thread[field] == value))
}

#[test]
fn an_agents_commands_run_in_the_projects_folder_as_the_user_writes_it() {
    let (s, folder) = with_worker(false);
    s.say("worker", if cfg!(windows) { "Run cd" } else { "Run pwd" });
    until(&s, "status", "completed");
    assert_eq!(s.timeline("worker").each("text").pop().unwrap(), folder.to_str().unwrap());
}

#[test]
fn an_agents_commands_end_with_its_thread_and_with_a_killed_server() {
    let endings: [fn(&Server); 2] = [|s| drop(s.patch("/threads/worker", json!({"archived": true}))), Server::crash];
    for end in endings {
        let (s, folder) = with_worker(false);
        // A second server is a command that every system has, and whose end can be seen.
        s.say("worker", &format!("Run \"{HALLPASS}\" serve --data-dir inner --listen 127.0.0.1:0"));
        let info = eventually("the command runs", || fs::read(folder.join("inner/server.json")).ok());
        let url = serde_json::from_slice::<Value>(&info).unwrap()["url"].text().to_owned();
        let is_running = || TcpStream::connect(url.trim_start_matches("http://")).is_ok();
        assert!(is_running());
        end(&s);
        eventually("the command has ended", || (!is_running()).then_some(()));
    }
}

#[cfg(not(target_os = "linux"))]
#[test]
fn with_no_sandbox_no_agent_starts_and_the_error_gives_both_remedies() {
    let (s, folder) = with_worker(true);
    s.say("worker", "Write started yes");
    let cause = until(&s, "agentState", "blocked")["agentCause"].take();
    let linux = if cfg!(windows) { "WSL 2" } else { "a Linux virtual machine" };
    assert_mentions(cause.text(), &["`confine = false`", linux]);
    assert_mentions(&s.cli("doctor").stdout, &["`confine = false`", linux]);
    for command in [&["project", "show", "api"][..], &["setup", folder.to_str().unwrap()]] {
        assert_mentions(&run(s.command().args(command), "").ok(), &["agent can start", linux]);
    }
    assert!(!folder.join("started").exists());
}

#[cfg(windows)]
#[test]
fn only_the_user_can_open_the_data_folder_and_a_backup() {
    use windows_permissions::{
        constants::{SeObjectType::SE_FILE_OBJECT, SecurityInformation},
        utilities::current_process_sid,
        wrappers::GetNamedSecurityInfo,
    };
    let s = Server::new();
    let backup = s.scratch.path().join("backup");
    run(s.command().arg("backup").arg(&backup), "").ok();
    for path in [s.data.clone(), s.data.join("admin.token"), s.data.join("keys"), backup] {
        let descriptor = GetNamedSecurityInfo(&path, SE_FILE_OBJECT, SecurityInformation::Dacl).unwrap();
        let list = descriptor.dacl().unwrap();
        let accounts = Vec::from_iter((0..list.len()).map(|at| list.get_ace(at).unwrap().sid().unwrap().to_string()));
        assert_eq!(accounts, [current_process_sid().unwrap().to_string()], "{}", path.display());
    }
}
