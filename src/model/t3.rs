//! T3 Code's projects, threads and turns, in a form that is the same for each of its protocols. Ids are T3's.

use super::{Modes, RunStatus, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Project {
    pub id: String,
    pub title: String,
    pub folder: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Thread {
    pub id: String,
    pub project: String,
    pub title: String,
    pub modes: Modes,
    /// The agents, by their ids in T3's settings, that may get its next turn.
    pub agents: Vec<String>,
    /// The newest agent process that T3 has running for it.
    pub process: Option<Process>,
    /// Oldest first.
    pub turns: Vec<Turn>,
}

impl Thread {
    pub fn is_idle(&self) -> bool {
        self.turns.iter().all(|turn| turn.status.has_ended())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    /// When T3 opened it, or else a time before that.
    pub opened_at: Timestamp,
    /// Whether it serves all threads of its agent.
    pub is_shared: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Turn {
    /// What T3 calls it in an interrupt. None while it cannot be interrupted.
    pub id: Option<String>,
    pub status: RunStatus,
    pub failure: Option<String>,
    /// Its prompt comes first. More prompts follow if it was steered.
    pub entries: Vec<Entry>,
}

impl Turn {
    pub fn contains(&self, entry: &str) -> bool {
        self.entries.iter().any(|it| it.id == entry)
    }

    /// The plan that it proposed, else the last that the agent said.
    pub fn answer(&self) -> Option<&str> {
        let last = |kind| self.entries.iter().rfind(|it| it.kind == kind && !it.text.trim().is_empty());
        last(EntryKind::Plan).or_else(|| last(EntryKind::Answer)).map(|it| it.text.as_str())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub id: String,
    pub kind: EntryKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// A prompt that T3 took from a paired client: the user's, or one that hallpass delivered.
    ClientPrompt,
    /// A prompt that T3 or one of its agents wrote.
    OtherPrompt,
    Answer,
    Plan,
}

/// A thread that an agent has started, and that T3 does not have yet.
#[derive(Clone, Debug)]
pub(crate) struct NewThread {
    pub id: String,
    pub project: String,
    pub title: String,
    pub modes: Modes,
    /// The agents that may run it, by hallpass's names.
    pub agents: Vec<String>,
}

/// What an argument of one of T3's own tools names.
#[derive(Clone, Debug)]
pub(crate) enum Named {
    Thread(String),
    Project(String),
    /// By its id in T3's settings.
    Agent(String),
    /// A machine that T3 itself has linked.
    Environment,
}

/// What one of T3's own tools does to what it names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Reads,
    Changes,
    /// It makes threads, now or on a schedule.
    Starts,
}
