//! A stand-in for T3 Code's server, which speaks either of its protocols on a real socket. It runs no agent: the test
//! plays both the user and the agent. `tests/t3/real` checks protocol 1 against T3 itself. Protocol 2 follows T3's source
//! and a published client's schemas, which docs/t3.md names.
//!
//! Another test crate includes it with `#[path = "../t3/stand_in/mod.rs"] mod stand_in;`, beside `support`.
//!
//! ```ignore
//! let t3 = StandIn::start(&server, Protocol::V2);
//! t3.add_thread("worker", "api");
//! t3.connect(&server);
//! planner.send("worker", "add /health").unwrap();
//! t3.await_turn("worker");
//! t3.answer("worker", "done");
//! ```

#![allow(dead_code, reason = "each test crate uses a part of it")]

mod serve;
mod state;
mod wire;

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;
pub use state::{Protocol, State, Turn};

use crate::support::{Json, Server, Thread, Value, eventually, json};

pub struct StandIn {
    pub state: Arc<Mutex<State>>,
    /// What T3 calls its base folder.
    pub home: PathBuf,
}

impl StandIn {
    /// A running server in the scratch folder of `server`, not connected to it yet.
    pub fn start(server: &Server, protocol: Protocol) -> Self {
        Self::start_in(dunce::canonicalize(server.scratch.path()).unwrap().join("t3"), protocol)
    }

    pub fn start_in(home: PathBuf, protocol: Protocol) -> Self {
        let folder = home.join("userdata");
        fs::create_dir_all(folder.join("secrets")).unwrap();
        fs::write(folder.join("secrets/signing-key"), "T3's own secret").unwrap();
        let stand_in = Self { state: Arc::new(Mutex::new(State::new(protocol, folder))), home };
        stand_in.resume();
        stand_in
    }

    /// Ends every connection, and every agent process.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.generation += 1;
        let _ = fs::remove_file(state.folder.join("server-runtime.json"));
        // This wakes the listener, which then sees that it is out of date.
        let _ = TcpStream::connect(("127.0.0.1", state.port));
    }

    /// Starts the stopped server on a new port.
    pub fn resume(&self) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut state = self.state.lock();
        state.boot();
        state.port = listener.local_addr().unwrap().port();
        let origin = format!("http://127.0.0.1:{}", state.port);
        let runtime = json!({"pid": std::process::id(), "origin": origin, "startedAt": state.now()});
        fs::write(state.folder.join("server-runtime.json"), runtime.to_string()).unwrap();
        let (shared, generation) = (Arc::clone(&self.state), state.generation);
        std::thread::spawn(move || serve::listen(&listener, &shared, generation));
    }

    pub fn settings_path(&self) -> PathBuf {
        self.state.lock().folder.join("settings.json")
    }

    pub fn settings(&self) -> Value {
        self.state.lock().settings()
    }

    pub fn write_settings(&self, settings: &Value) {
        let (path, new) = (self.settings_path(), self.home.join("settings.new"));
        fs::write(&new, settings.to_string()).and_then(|()| fs::rename(new, path)).unwrap();
    }

    /// A code that pairs once.
    pub fn pairing_code(&self) -> String {
        let mut state = self.state.lock();
        let code = format!("CODE{}", state.tick());
        state.code = Some(code.clone());
        code
    }

    #[track_caller]
    pub fn connect(&self, server: &Server) -> Value {
        server.post("/t3", json!({"baseDir": self.home, "code": self.pairing_code()}))
    }

    pub fn folder(&self, project: &str) -> PathBuf {
        self.home.with_file_name(project)
    }

    /// A Claude Code thread in the default modes, and its project if that is missing.
    pub fn add_thread(&self, id: &str, project: &str) {
        fs::create_dir_all(self.folder(project)).unwrap();
        self.state.lock().add_thread(id, project, self.folder(project));
    }

    /// Changes a thread, and tells subscribers.
    pub fn change<T>(&self, id: &str, change: impl FnOnce(&mut state::Thread) -> T) -> T {
        self.state.lock().change(id, change)
    }

    pub fn delete(&self, id: &str) {
        self.change(id, |thread| thread.archived = true);
        let mut state = self.state.lock();
        state.threads.remove(id);
        state.announce_deletion(id);
    }

    /// The user sends a message.
    pub fn say(&self, id: &str, text: &str) {
        self.state.lock().user_says(id, text);
    }

    /// The agent ends its turn.
    pub fn answer(&self, id: &str, text: &str) {
        self.state.lock().end_turn(id, "completed", Some(text));
    }

    pub fn fail(&self, id: &str, why: &str) {
        self.state.lock().end_turn(id, "failed", Some(why));
    }

    pub fn turns(&self, id: &str) -> Vec<Turn> {
        self.state.lock().threads[id].turns.clone()
    }

    /// The text of every prompt that the thread has been given.
    pub fn prompts(&self, id: &str) -> Vec<String> {
        self.turns(id).into_iter().flat_map(|turn| turn.prompts).map(|prompt| prompt.text).collect()
    }

    /// Waits until a turn is running, and gives its prompt.
    #[track_caller]
    pub fn await_turn(&self, id: &str) -> String {
        let running = || self.turns(id).into_iter().find(|turn| turn.status == "running");
        eventually("a turn starts in T3", running).prompts[0].text.clone()
    }

    /// T3's own token for the thread's agent.
    pub fn agent_token(&self, id: &str) -> String {
        format!("t3-token-of-{id}")
    }

    /// Does what the wrapper does as the thread's agent starts, and gives that agent's view of hallpass.
    #[track_caller]
    pub fn start_agent(&self, server: &Server, id: &str) -> Thread {
        let marker = format!("marker-{:012}", self.state.lock().tick());
        self.change(id, |thread| thread.notices.push(marker.clone()));
        let started = server.post("/t3/agents", json!({"t3Token": self.agent_token(id), "marker": marker}));
        let (id, token) = (started["threadId"].text().into(), started["token"].text().into());
        Thread { endpoint: server.endpoint.clone(), id, token }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.stop();
    }
}
