//! A thread in protocol 2, where a turn is a run with an id and a status.

use serde::Deserialize;
use serde_json::Value;

use super::Text;
use crate::model::{
    InteractionMode, Modes, RunStatus, RuntimeMode, Timestamp,
    t3::{self, Entry, EntryKind, Turn},
};

#[derive(Deserialize)]
pub(super) struct Detail {
    projection: Projection,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Projection {
    thread: Thread,
    runs: Vec<Run>,
    messages: Vec<Message>,
    plans: Vec<Plan>,
    turn_items: Vec<Item>,
    provider_sessions: Vec<Session>,
    runtime_requests: Vec<Request>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    id: String,
    project_id: String,
    title: Text,
    runtime_mode: RuntimeMode,
    interaction_mode: InteractionMode,
    provider_instance_id: String,
    archived_at: Option<Timestamp>,
    deleted_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    id: String,
    user_message_id: String,
    status: Status,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Preparing,
    Queued,
    Starting,
    Running,
    /// For its checkpoint, and not for the user.
    Waiting,
    Completed,
    Interrupted,
    Failed,
    Cancelled,
    RolledBack,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: String,
    run_id: Option<String>,
    role: String,
    created_by: String,
    text: Text,
    streaming: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    id: String,
    run_id: Option<String>,
    /// A list of things to do has none.
    markdown: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    run_id: Option<String>,
    failure: Option<ProviderFailure>,
}

#[derive(Deserialize)]
struct ProviderFailure {
    message: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    provider_instance_id: String,
    status: String,
    created_at: Timestamp,
    capabilities: Value,
}

#[derive(Deserialize)]
struct Request {
    status: String,
    /// False for a question that the agent works on past.
    blocking: Option<bool>,
}

impl Detail {
    pub fn into_thread(self) -> Option<t3::Thread> {
        let all = Some(self.projection).filter(|it| it.thread.archived_at.or(it.thread.deleted_at).is_none())?;
        let sessions = all.provider_sessions.iter().filter(|session| {
            session.provider_instance_id == all.thread.provider_instance_id
                && !matches!(session.status.as_str(), "stopped" | "error")
        });
        let process = sessions.max_by_key(|session| session.created_at).map(|session| t3::Process {
            opened_at: session.created_at,
            is_shared: session.capabilities["sessions"]["supportsMultipleProviderThreadsPerSession"] == true,
        });
        Some(t3::Thread {
            turns: all.migrated_turns().into_iter().chain(all.runs.iter().map(|run| all.turn(run))).collect(),
            process,
            agents: vec![all.thread.provider_instance_id],
            id: all.thread.id,
            project: all.thread.project_id,
            title: all.thread.title.0,
            modes: Modes::new(all.thread.runtime_mode, all.thread.interaction_mode),
        })
    }
}

impl Message {
    fn entry(&self) -> Option<Entry> {
        let kind = match (self.role.as_str(), self.created_by.as_str()) {
            _ if self.streaming => return None,
            ("user", "user") => EntryKind::ClientPrompt,
            ("user", _) => EntryKind::OtherPrompt,
            ("assistant", _) => EntryKind::Answer,
            _ => return None,
        };
        Some(Entry { id: self.id.clone(), kind, text: self.text.0.clone() })
    }
}

impl Request {
    fn blocks(&self) -> bool {
        self.status == "pending" && self.blocking != Some(false)
    }
}

impl Projection {
    /// A thread from protocol 1 keeps its earlier messages, but not their runs.
    fn migrated_turns(&self) -> Vec<Turn> {
        let mut turns = Vec::<Turn>::new();
        for entry in self.messages.iter().take_while(|it| it.run_id.is_none()).filter_map(Message::entry) {
            match turns.last_mut() {
                _ if entry.kind != EntryKind::Answer => {
                    turns.push(Turn { id: None, status: RunStatus::Completed, failure: None, entries: vec![entry] });
                }
                Some(turn) => turn.entries.push(entry),
                None => {}
            }
        }
        turns
    }

    fn turn(&self, run: &Run) -> Turn {
        let is_its = |id: &Option<String>| id.as_ref() == Some(&run.id);
        let messages = self.messages.iter().filter(|it| is_its(&it.run_id)).filter_map(Message::entry);
        let plans = self.plans.iter().filter(|it| is_its(&it.run_id));
        let plans = plans
            .filter_map(|it| Some(Entry { id: it.id.clone(), kind: EntryKind::Plan, text: it.markdown.clone()?.0 }));
        let mut entries = Vec::from_iter(messages.chain(plans));
        entries.sort_by_key(|entry| entry.id != run.user_message_id);
        let status = match run.status {
            Status::Queued => RunStatus::Queued,
            Status::Preparing | Status::Starting => RunStatus::Starting,
            Status::Running if self.runtime_requests.iter().any(Request::blocks) => RunStatus::Waiting,
            Status::Running | Status::Waiting => RunStatus::Running,
            Status::Completed => RunStatus::Completed,
            Status::Failed => RunStatus::Failed,
            Status::Interrupted | Status::Cancelled | Status::RolledBack => RunStatus::Interrupted,
        };
        let failures = self.turn_items.iter().filter(|it| is_its(&it.run_id)).filter_map(|it| it.failure.as_ref());
        let failure = failures.map(|failure| failure.message.0.clone()).next_back();
        Turn { id: Some(run.id.clone()), status, failure, entries }
    }
}
