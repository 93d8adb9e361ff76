//! What a hook is told. Agents that have hooks share this form, and hallpass's own plugins copy it.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(rename = "hook_event_name")]
    pub kind: Kind,
    #[serde(default)]
    pub session_id: String,
    #[serde(alias = "prompt_id")]
    pub turn_id: Option<String>,
    /// Given if the event is a subagent's.
    pub agent_id: Option<String>,
    pub transcript_path: Option<PathBuf>,
    /// Why a session started.
    pub source: Option<String>,
    #[serde(default)]
    pub prompt: String,
    pub last_assistant_message: Option<String>,
    pub error: Option<String>,
    #[serde(default)]
    pub background_tasks: Vec<Task>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum Kind {
    SessionStart,
    UserPromptSubmit,
    Stop,
    StopFailure,
    Interrupt,
}

#[derive(Deserialize)]
pub(super) struct Task {
    #[serde(default)]
    pub id: String,
}

impl Event {
    /// Whether it says nothing of the main conversation's turns. Compaction restarts a session in the middle of one.
    pub fn is_irrelevant(&self) -> bool {
        self.agent_id.is_some() || (self.kind == Kind::SessionStart && self.source.as_deref() == Some("compact"))
    }
}
