//! T3's "shell": the list of its projects and threads, and the stream of changes to that list.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};

use super::Text;
use crate::model::{Timestamp, t3};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::t3) struct Shell {
    pub schema_version: Option<u32>,
    pub snapshot_sequence: u64,
    projects: Vec<Project>,
    pub threads: Vec<Summary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Project {
    id: String,
    title: Text,
    workspace_root: String,
}

impl Shell {
    pub fn projects(&self) -> Vec<t3::Project> {
        let project = |it: &Project| t3::Project {
            id: it.id.clone(),
            title: it.title.0.clone(),
            folder: it.workspace_root.clone(),
        };
        self.projects.iter().map(project).collect()
    }

    /// The agent and model for a new thread in `project`: those of the latest thread that runs on one of `agents`,
    /// in that project if it has any.
    pub fn latest_model(&self, project: &str, agents: &[String]) -> Option<&Value> {
        let fitting = self.threads.iter().filter(|it| agents.iter().any(|id| it.model_selection["instanceId"] == **id));
        let latest = fitting.max_by_key(|it| (it.project_id.as_deref() == Some(project), it.updated_at));
        latest.map(|thread| &thread.model_selection)
    }
}

type Field = Option<Box<RawValue>>;

/// The fields of a listed thread, in either protocol, that change when there is something new to mirror.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::t3) struct Summary {
    pub id: String,
    title: Field,
    runtime_mode: Field,
    interaction_mode: Field,
    #[serde(default)]
    model_selection: Value,
    #[serde(skip_serializing)]
    project_id: Option<String>,
    latest_user_message_at: Field,
    has_actionable_proposed_plan: Field,
    #[serde(skip_serializing)]
    updated_at: Option<Timestamp>,
    // Protocol 1.
    latest_turn: Field,
    session: Option<Session>,
    has_pending_approvals: Field,
    has_pending_user_input: Field,
    // Protocol 2.
    status: Field,
    latest_run_id: Field,
    active_run_id: Option<String>,
    pending_runtime_request: Field,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    status: String,
    updated_at: Timestamp,
}

impl Summary {
    /// Differs whenever the thread must be read again. A turn at work changes `updatedAt` with every tool call, so
    /// that counts only between turns.
    pub fn fingerprint(&self) -> String {
        let at_work = self.active_run_id.is_some() || self.session.as_ref().is_some_and(|it| it.status == "running");
        let fields = serde_json::to_vec(&(self, self.updated_at.filter(|_| !at_work))).unwrap_or_default();
        hex::encode(Sha256::digest(fields))
    }

    /// When its agent process last changed state. Protocol 1 only.
    pub fn session_changed_at(&self) -> Option<Timestamp> {
        self.session.as_ref().map(|session| session.updated_at)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::t3) struct ShellEvent {
    location: Option<String>,
    thread: Option<Summary>,
    thread_id: Option<String>,
}

impl ShellEvent {
    /// The thread that was archived or deleted, if that is the news.
    pub fn closed_thread(&self) -> Option<&str> {
        match (&self.thread, self.is_in_archive()) {
            (Some(thread), true) => Some(&thread.id),
            (None, false) => self.thread_id.as_deref(),
            _ => None,
        }
    }

    /// The thread that is in the archive, if this is news of the archive's own stream.
    pub fn archived_thread(&self) -> Option<&str> {
        self.thread.as_ref().map(|thread| thread.id.as_str())
    }

    /// The thread that was made or changed, if that is the news.
    pub fn open_thread(&self) -> Option<&Summary> {
        self.thread.as_ref().filter(|_| !self.is_in_archive())
    }

    fn is_in_archive(&self) -> bool {
        self.location.as_deref() == Some("archive")
    }
}
