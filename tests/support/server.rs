//! The server's process and its scratch folder.

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Endpoint, Json, Request, World, eventually, hallpass};

/// A child that does not outlive its test.
pub(super) struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// How to start a server. Unless the flags say otherwise it takes a free port and has no rate limit.
#[must_use]
#[derive(Clone, Default)]
pub struct Setup {
    pub flags: Vec<String>,
    pub env: Vec<(String, OsString)>,
    pub config: Option<String>,
}

impl Setup {
    /// More arguments for `hallpass serve`.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// The text of `hallpass.toml`.
    pub fn config(mut self, toml: &str) -> Self {
        self.config = Some(toml.to_owned());
        self
    }

    /// The scratch folder, with no server running on it yet.
    pub fn prepare(self) -> Server {
        let scratch = tempfile::Builder::new().prefix("hallpass-").tempdir().unwrap();
        let data = scratch.path().join("data");
        if let Some(config) = &self.config {
            fs::create_dir(&data).unwrap();
            #[cfg(unix)]
            fs::set_permissions(&data, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
            fs::write(data.join("hallpass.toml"), config).unwrap();
        }
        Server { process: Mutex::new(None), endpoint: Endpoint::default(), setup: self, data, scratch }
    }

    /// A running server with no projects.
    #[track_caller]
    pub fn start(self) -> Server {
        let server = self.prepare();
        server.start();
        server
    }

    /// A running server with the usual projects and threads.
    #[track_caller]
    pub fn world(self) -> World {
        World::on(self.start())
    }
}

/// A server, killed on drop. Its methods speak as the user.
pub struct Server {
    // First, so that the process ends before its folder is removed.
    process: Mutex<Option<Process>>,
    pub endpoint: Endpoint,
    /// A change takes effect at the next start.
    pub setup: Setup,
    /// The data folder.
    pub data: PathBuf,
    /// Holds the data folder and the log, and whatever else a test needs.
    pub scratch: TempDir,
}

impl Server {
    #[track_caller]
    pub fn new() -> Self {
        Self::with().start()
    }

    /// As in `Server::with().flags(&["--loop-limit", "1"]).world()`.
    pub fn with() -> Setup {
        Setup::default()
    }

    /// The command line that starts this server on `port`.
    pub fn serve_command(&self, port: u16) -> Command {
        let mut command = hallpass();
        command.arg("serve").arg("--data-dir").arg(&self.data).args(&self.setup.flags).envs(self.setup.env.clone());
        for (flag, value) in [("--listen", format!("127.0.0.1:{port}")), ("--rate-limit", "0".to_owned())] {
            if !self.setup.flags.iter().any(|given| given == flag) {
                command.args([flag, &value]);
            }
        }
        command
    }

    /// Starts `command` as this server. If it exits instead of serving, the error is what it printed.
    pub fn launch(&self, mut command: Command) -> Result<(), String> {
        let log = fs::File::options().create(true).append(true).open(self.log_path()).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.spawn(command)
    }

    /// The same, with the output going where `command` sends it.
    pub fn spawn(&self, mut command: Command) -> Result<(), String> {
        let before = self.log().len();
        let mut process = Process(command.stdin(Stdio::null()).spawn().unwrap());
        let url = eventually("the server writes server.json", || {
            if process.0.try_wait().unwrap().is_some() {
                return Some(Err(self.log().split_off(before)));
            }
            let info: Value = serde_json::from_slice(&fs::read(self.data.join("server.json")).ok()?).unwrap();
            (info["pid"] == process.0.id()).then(|| Ok(info["url"].text().to_owned()))
        })?;
        self.endpoint.move_to(&url);
        *self.process.lock().unwrap() = Some(process);
        Ok(())
    }

    /// Starts the stopped server on a free port.
    #[track_caller]
    pub fn start(&self) {
        if let Err(log) = self.launch(self.serve_command(0)) {
            panic!("the server did not start:\n{log}");
        }
    }

    /// Starts the stopped server on the port that it had.
    #[track_caller]
    pub fn start_on_same_port(&self) {
        // Another test's connection can hold the port for a moment.
        eventually("the server has its port back", || self.launch(self.serve_command(self.port())).ok());
    }

    /// Kills the server, with no chance to tidy up.
    pub fn crash(&self) {
        self.process.lock().unwrap().take();
    }

    /// Crashes the server and starts it again. Threads follow it to its new port.
    #[track_caller]
    pub fn restart(&self) {
        self.crash();
        self.start();
    }

    #[track_caller]
    pub fn restart_on_same_port(&self) {
        self.crash();
        self.start_on_same_port();
    }

    /// Sends `signal`, and waits for the server to exit.
    #[cfg(unix)]
    #[track_caller]
    pub fn stop(&self, signal: rustix::process::Signal) -> ExitStatus {
        let mut process = self.process.lock().unwrap().take().expect("the server is not running");
        rustix::process::kill_process(rustix::process::Pid::from_child(&process.0), signal).unwrap();
        eventually("the server exits", || process.0.try_wait().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().as_ref().expect("the server is not running").0.id()
    }

    fn log_path(&self) -> PathBuf {
        self.scratch.path().join("log")
    }

    /// All that the server has printed, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Waits for `text` in the log, which the server writes in the background.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || self.log().contains(text).then_some(()));
    }

    /// The contents of `server.json`.
    pub fn info(&self) -> Value {
        serde_json::from_slice(&fs::read(self.data.join("server.json")).unwrap()).unwrap()
    }

    pub fn environment_id(&self) -> String {
        self.info()["environmentId"].text().to_owned()
    }

    pub fn admin_token(&self) -> String {
        fs::read_to_string(self.data.join("admin.token")).unwrap().trim().to_owned()
    }

    pub fn url(&self) -> String {
        self.endpoint.url()
    }

    pub fn port(&self) -> u16 {
        self.endpoint.port()
    }

    /// A request with no credential. `path` starts at the root.
    pub fn request(&self, method: &str, path: &str) -> Request {
        self.endpoint.request(method, path)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the end of the server's log:\n{}", lines[lines.len().saturating_sub(8)..].join("\n"));
        }
    }
}
