//! What the hooks of one joined agent remember. Each hook is a new process, so this is a file.

use std::{
    fs::{self, File},
    io,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    agents::Turn,
    model::{RunStatus, Timestamp},
    sandbox::paths::read_text,
};

const FILE: &str = "state.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// The turn that is under way.
    pub turn: Option<Turn>,
    /// The ids of the last turn that began, and of its conversation.
    pub conversation: String,
    pub last_turn_id: Option<String>,
    /// Whether the thread's active run, if it has one, was taken by the current turn or the one that last ended.
    pub owns_run: bool,
    /// How that run is to end, until the server has been told.
    pub ending: Option<Ending>,
    /// The agent's background tasks when its last turn ended, and those of them that are older than the run.
    pub tasks: Vec<String>,
    pub earlier_tasks: Vec<String>,
    /// Each turn starts a watcher, and only the newest may wake the agent.
    pub watcher: String,
    pub wake_ups: Option<WakeUps>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub status: RunStatus,
    pub result: String,
    /// Given while the run's background tasks may still bring a better answer.
    pub not_before: Option<Timestamp>,
}

impl Ending {
    pub fn now(status: RunStatus, result: String) -> Self {
        Self { status, result, not_before: None }
    }

    pub fn interrupted() -> Self {
        Self::now(RunStatus::Interrupted, "The user interrupted the agent in its terminal.".into())
    }

    pub fn failed(cause: &str) -> Self {
        Self::now(RunStatus::Failed, format!("The agent's turn failed: {cause}"))
    }
}

/// How often the agent has been woken for one run, and when last.
#[derive(Serialize, Deserialize)]
pub(super) struct WakeUps {
    pub run: String,
    pub count: u32,
    pub last: Timestamp,
}

/// The conversation of the last turn of the agent whose hooks use `folder`. The agent can write that, so it is checked.
pub(crate) fn last_conversation(folder: &Path) -> Option<String> {
    let state: State = serde_json::from_str(&read_text(&folder.join(FILE))?).ok()?;
    let is_id = |id: &String| {
        id.starts_with(char::is_alphanumeric) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    Some(state.conversation).filter(is_id)
}

/// The state, which no other hook can read or change until this is dropped.
pub(super) struct Locked {
    state: State,
    path: PathBuf,
    _lock: File,
}

impl Locked {
    /// Fails once `join` has removed the folder.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let lock = File::create(folder.join("state.lock"))?;
        lock.lock()?;
        let path = folder.join(FILE);
        let state = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        Ok(Self { state, path, _lock: lock })
    }

    pub fn save(&self) -> io::Result<()> {
        fs::write(&self.path, serde_json::to_vec(&self.state)?)
    }
}

impl Deref for Locked {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
