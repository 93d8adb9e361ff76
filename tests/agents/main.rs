//! Managed and joined threads, with the scripted agent in place of a real one. `tests/real-agents` has those.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail their test by panicking")]

mod answers;
mod approvals;
mod blocked;
mod bridge;
mod confinement;
mod faults;
mod follow_ups;
mod handoffs;
mod joined;
mod models;
mod processes;
mod runs;
mod settings;
mod setup;
mod soak;
mod states;
mod steering;
#[path = "../support/mod.rs"]
mod support;
mod terminal;

use std::{
    fs,
    path::{Path, PathBuf},
};

use support::*;

const HALLPASS: &str = env!("CARGO_BIN_EXE_hallpass");
/// An order that lasts until the test makes the file `go`.
const BLOCK: &str = "Run touch started; until [ -e go ]; do sleep 0.02; done";

/// A server that offers the agents `scripted` and `unsteerable`. `top` and `agents` are more of `hallpass.toml`.
fn setup(top: &str, agents: &str) -> Setup {
    Server::with().config(&format!(
        "{top}\n[agents]\n{agents}\n\
         [agents.profiles.scripted]\ncommand = [{HALLPASS:?}, 'scripted-agent']\n\
         [agents.profiles.unsteerable]\ncommand = [{HALLPASS:?}, 'scripted-agent', '--no-steering']\n"
    ))
}

fn server() -> Server {
    setup("", "").start()
}

/// A server whose thread `worker`, in `api`, has the shell script `script` as its agent. `agent.sh` has its functions.
fn with_agent(script: &str, agents: &str) -> Server {
    let command = toml::Value::from(vec!["sh", "-c", &format!("{}{script}", include_str!("agent.sh"))]);
    let s = setup("", &format!("{agents}\nprofiles.shell.command = {command}")).start();
    s.managed_by("shell", "worker", "api", "auto");
    s
}

impl Server {
    /// The folder of `project`, which is created if it is missing.
    fn folder(&self, project: &str) -> PathBuf {
        let folder = dunce::canonicalize(self.scratch.path()).unwrap().join(project);
        if fs::create_dir(&folder).is_ok() {
            self.post("/projects", json!({"id": project, "name": project, "path": folder}));
        }
        folder
    }

    /// Creates a thread of the scripted agent, and gives its project's folder.
    fn managed(&self, id: &str, project: &str, mode: &str) -> PathBuf {
        self.managed_by("scripted", id, project, mode)
    }

    fn managed_by(&self, agent: &str, id: &str, project: &str, mode: &str) -> PathBuf {
        let folder = self.folder(project);
        self.create_thread(id, project, json!({"agent": agent, "runtimeMode": mode}));
        folder
    }

    /// An external thread in `hq` that may reach `api`, which must exist.
    fn planner(&self) -> Thread {
        self.folder("hq");
        let planner = self.thread_with("planner", "hq", json!({"runtimeMode": "full-access"}));
        self.grant(&planner, &["api"]);
        planner
    }

    fn status(&self, thread: &str) -> String {
        self.get(&format!("/threads/{thread}"))["status"].text().to_owned()
    }

    #[track_caller]
    fn until(&self, thread: &str, status: &str) {
        eventually(&format!("{thread} is {status}"), || (self.status(thread) == status).then_some(()));
    }

    /// Waits for the thread's agent to be in `state`, and gives the thread.
    #[track_caller]
    fn until_agent(&self, thread: &str, state: &str) -> Value {
        let get = || Some(self.get(&format!("/threads/{thread}"))).filter(|it| it["agentState"] == state);
        eventually(&format!("{thread}'s agent is {state}"), get)
    }

    /// Waits for the thread's runs to end, and gives how the last one did and what it said.
    #[track_caller]
    fn ending(&self, thread: &str) -> (String, String) {
        let ended = |status: &String| ["completed", "failed", "interrupted"].contains(&status.as_str());
        let status = eventually("the run ends", || Some(self.status(thread)).filter(ended));
        (status, self.timeline(thread).each("text").pop().unwrap())
    }

    #[track_caller]
    fn answer(&self, thread: &str) -> String {
        let (status, text) = self.ending(thread);
        assert_eq!(status, "completed", "{text}");
        text
    }

    /// The user writes to a thread, and gets its answer.
    #[track_caller]
    fn ask(&self, thread: &str, text: &str) -> String {
        self.say(thread, text);
        self.answer(thread)
    }

    /// The one approval that is pending, once there is one.
    #[track_caller]
    fn question(&self) -> Value {
        let pending = eventually("an approval is pending", || Some(self.pending()).filter(|all| !all.is_empty()));
        assert_eq!(pending.len(), 1);
        pending[0].clone()
    }

    fn pending(&self) -> Vec<Value> {
        self.items("/approvals").list().to_vec()
    }

    /// `verdict` is `allow` or `refuse`.
    fn decide(&self, approval: &Value, verdict: &str) -> Response {
        self.api("POST", &format!("/approvals/{}/{verdict}", approval["id"].text()), Value::Null)
    }

    /// How many processes work in one of this server's project folders, or supervise one of its sandboxes.
    fn processes(&self) -> usize {
        let scratch = dunce::canonicalize(self.scratch.path()).unwrap();
        let works_here = |process: &Path| process.join("cwd").read_link().is_ok_and(|it| it.starts_with(&scratch));
        let is_our_plan =
            |it: &str| it.starts_with("HALLPASS_SANDBOX_PLAN_0=") && it.contains(scratch.to_str().unwrap());
        let supervises = |process: &Path| {
            fs::read_to_string(process.join("environ")).is_ok_and(|it| it.split('\0').any(is_our_plan))
        };
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(|process| works_here(process) || supervises(process)).count()
    }

    #[track_caller]
    fn until_no_process_is_left(&self) {
        eventually("no process is left", || (self.processes() == 0).then_some(()));
    }
}

#[track_caller]
fn until_exists(path: PathBuf) {
    eventually(&format!("{} exists", path.display()), || path.exists().then_some(()));
}
