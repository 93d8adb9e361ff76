//! Threads that a planner starts: the user's commands, and a day's work. They need git and bubblewrap.

mod cli;
mod day;
mod work;

use std::{path::Path, process::Command};

use super::*;

/// An order that commits a line to `notes.txt`.
const COMMIT: &str =
    "Run echo $HALLPASS_THREAD >> notes.txt && git add notes.txt && git commit -qm Note && echo committed";

/// A server whose user has a name in git, and no other settings.
fn machine(setup: Setup) -> Server {
    let mut s = setup.prepare();
    let home = s.scratch.path().join("home");
    fs::create_dir(&home).unwrap();
    fs::write(home.join(".gitconfig"), "[user]\nname = Me\nemail = me@example.com\n").unwrap();
    s.setup.env.push(("HOME".into(), home.into()));
    s.start();
    s
}

impl Server {
    /// What a script prints in the user's own shell.
    #[track_caller]
    fn shell(&self, folder: &Path, script: &str) -> String {
        let mut shell = Command::new("sh");
        run(shell.args(["-ec", script]).envs(self.setup.env.clone()).current_dir(folder), "").ok().trim().to_owned()
    }

    /// The folder of a project in which the scripted agent may be started.
    fn startable(&self, project: &str) -> PathBuf {
        let folder = self.folder(project);
        self.patch(&format!("/projects/{project}"), json!({"agents": ["scripted"]}));
        folder
    }

    /// The same, as a repository with one commit on `main`.
    fn repository(&self, project: &str) -> PathBuf {
        let folder = self.startable(project);
        self.shell(&folder, "git init -qb main; echo first > notes.txt; git add .; git commit -qm Begin");
        folder
    }

    /// An external thread in `auto` that holds no grant yet.
    fn lone_planner(&self) -> Thread {
        self.folder("hq");
        self.thread_with("planner", "hq", json!({"runtimeMode": "auto"}))
    }

    fn workspace(&self, project: &str, started: &Value) -> PathBuf {
        let projects = dunce::canonicalize(self.scratch.path()).unwrap().join("data-sandboxes/projects");
        projects.join(project).join("workspaces").join(started["threadId"].text()).join("tree")
    }
}

impl Thread {
    #[track_caller]
    fn hand_off(&self, project: &str, task: &str) -> Value {
        self.start_worker(project, json!({"message": task})).unwrap()
    }

    /// The hand-off's row, once `fits`.
    #[track_caller]
    fn row(&self, started: &Value, fits: impl Fn(&Value) -> bool) -> Value {
        let arguments = json!({"runIds": [started["runId"]], "timeoutMs": 200});
        let look = || Some(self.call("handoff_list", arguments.clone()).unwrap()["handoffs"][0].take()).filter(&fits);
        eventually(&format!("the hand-off gets there: {started}"), look)
    }

    /// The result of a hand-off, which must end with `status`.
    #[track_caller]
    fn result(&self, started: &Value, status: &str) -> String {
        let row =
            self.row(started, |row| !["queued", "starting", "running", "waiting"].contains(&row["status"].text()));
        assert_eq!(row["status"], status, "{row}");
        row["result"].as_str().unwrap_or_default().to_owned()
    }
}
