//! A user's account with one project, `app`, and a planner that may start workers there.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::support::*;

pub const HALLPASS: &str = env!("CARGO_BIN_EXE_hallpass");
/// Makes a repository with two commits in the current folder.
pub const INIT: &str = "git init -q $INIT_OPTIONS; mkdir -p src docs; echo first > src/a; echo one > docs/d; git add .; \
                        git commit -qm one; echo two >> src/a; git commit -qam two";
pub const COMMIT: &str = "echo work >> src/a && git commit -qam work && echo committed";
/// What holds git's data. A repository's commands tell what is in it.
#[rustfmt::skip]
const GIT_DATA: &[&str] = &[
    "objects", "refs", "logs", "reftable", "lfs", "index", "packed-refs", "shallow", "HEAD", "ORIG_HEAD", "AUTO_MERGE",
    "COMMIT_EDITMSG", "REBASE_HEAD", "FETCH_HEAD",
];

pub struct User {
    pub s: Server,
    pub home: PathBuf,
    /// The project's folder.
    pub folder: PathBuf,
    pub planner: Thread,
}

impl User {
    /// With a plain repository.
    pub fn new() -> Self {
        Self::with(&format!("mkdir app; cd app; {INIT}"), "")
    }

    /// `script` runs in the home folder, and ends in the project's. `agents` is more of that table in `hallpass.toml`.
    #[track_caller]
    pub fn with(script: &str, agents: &str) -> Self {
        let config = format!("[agents]\n{agents}\nprofiles.scripted.command = [{HALLPASS:?}, 'scripted-agent']");
        let mut s = Server::with().config(&config).flags(&["--loop-limit", "100"]).prepare();
        let home = dunce::canonicalize(s.scratch.path()).unwrap().join("home");
        fs::create_dir(&home).unwrap();
        let settings = "[user]\nname = Me\nemail = me@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n";
        fs::write(home.join(".gitconfig"), settings).unwrap();
        s.setup.env.push(("HOME".into(), home.clone().into()));
        // Cargo gives its tests the real one.
        s.setup.env.push(("CARGO_HOME".into(), home.join(".cargo").into()));
        // So the same work gives the same commits.
        s.setup
            .env
            .extend(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|it| (it.into(), "2020-01-01T00:00:00Z".into())));
        let made = shell(&s, &home, &format!("{script}\npwd"));
        let folder = PathBuf::from(made.lines().last().unwrap());
        s.start();
        Self { planner: register(&s, &folder), s, home, folder }
    }

    /// What a script prints in the user's own shell, in the project's folder.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        shell(&self.s, &self.folder, script)
    }

    /// What it prints for an agent in the project's folder. That agent stays up between calls.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        self.order("standing", script)
    }

    #[track_caller]
    pub fn order(&self, thread: &str, script: &str) -> String {
        let sent = self.planner.call("t3_thread_send", json!({"threadId": thread, "message": format!("Run {script}")}));
        self.completed(&sent.unwrap())
    }

    /// Starts a worker, and gives the receipt.
    #[track_caller]
    pub fn start(&self, script: &str) -> Value {
        self.planner.start_worker("app", json!({"message": format!("Run {script}")})).unwrap()
    }

    #[track_caller]
    pub fn ending(&self, receipt: &Value) -> (String, String) {
        let wait = json!({"threadId": receipt["threadId"], "runId": receipt["runId"], "timeoutMs": 45_000});
        let ended = self.planner.call("t3_thread_wait", wait).unwrap();
        (ended["status"].text().into(), ended["result"].as_str().unwrap_or_default().into())
    }

    #[track_caller]
    pub fn completed(&self, receipt: &Value) -> String {
        let (status, result) = self.ending(receipt);
        assert_eq!(status, "completed", "{result}");
        result
    }

    /// A worker that has run `script` in its workspace.
    #[track_caller]
    pub fn worker(&self, script: &str) -> Worker {
        let receipt = self.start(script);
        Worker {
            said: self.completed(&receipt),
            id: receipt["threadId"].text().into(),
            branch: receipt["branch"].text().into(),
        }
    }

    pub fn tree(&self, thread: &str) -> PathBuf {
        self.home.with_file_name("data-sandboxes/projects/app/workspaces").join(thread).join("tree")
    }

    #[track_caller]
    pub fn hallpass(&self, arguments: &[&str]) -> Output {
        run(self.s.command().args(arguments).envs(self.s.setup.env.clone()).current_dir(&self.folder), "")
    }

    /// Waits until a thread's timeline has `words`, and gives that item.
    #[track_caller]
    pub fn until_told(&self, thread: &str, words: &str) -> String {
        eventually(words, || self.s.timeline(thread).each("text").into_iter().find(|text| text.contains(words)))
    }

    /// Every file, link and folder in the home folder, but for git's data.
    pub fn files(&self) -> BTreeMap<PathBuf, String> {
        let (mut found, mut folders) = (BTreeMap::new(), vec![self.home.clone()]);
        while let Some(folder) = folders.pop() {
            let is_git_dir = folder.join("HEAD").is_file() || folder.with_file_name("HEAD").is_file();
            for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
                let (path, kind) = (entry.path(), entry.file_type().unwrap());
                if is_git_dir && GIT_DATA.iter().any(|name| entry.file_name() == *name) {
                    continue;
                }
                let content = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
                let mode = entry.metadata().unwrap().permissions();
                let content = format!("{mode:?} {}", content.replace(self.home.to_str().unwrap(), "~"));
                found.insert(path.strip_prefix(&self.home).unwrap().into(), content);
                folders.extend(kind.is_dir().then_some(path));
            }
        }
        found
    }
}

/// Makes the project and its threads, and gives the planner.
pub fn register(s: &Server, folder: &Path) -> Thread {
    s.post("/projects", json!({"id": "app", "name": "app", "path": folder, "agents": ["scripted"]}));
    s.create_thread("standing", "app", json!({"agent": "scripted", "runtimeMode": "auto"}));
    let planner = s.thread_with("planner", "hq", json!({"runtimeMode": "auto"}));
    s.grant_with(&planner, &["app"], json!({"operations": EVERY_OPERATION}));
    planner
}

pub struct Worker {
    pub id: String,
    pub branch: String,
    pub said: String,
}

#[track_caller]
fn shell(s: &Server, folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    run(shell.args(["-ec", script]).envs(s.setup.env.clone()).current_dir(folder), "").ok().trim().to_owned()
}

#[track_caller]
pub fn assert_same_files(found: &BTreeMap<PathBuf, String>, expected: &BTreeMap<PathBuf, String>) {
    let paths = found.keys().chain(expected.keys()).filter(|path| found.get(*path) != expected.get(*path));
    let differences: Vec<_> = paths.map(|path| (path, found.get(path), expected.get(path))).collect();
    assert!(differences.is_empty(), "path, found, expected: {differences:#?}");
}
