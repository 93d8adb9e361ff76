//! A thread in protocol 1. It lists messages, and describes only its latest turn, so turns are inferred.

use std::{collections::HashSet, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Text;
use crate::model::{
    InteractionMode, Modes, RunStatus, RuntimeMode, Timestamp,
    t3::{self, Entry, EntryKind, Turn},
};

/// A session that has stopped is started again within this time, if T3 has a turn for it.
const RESTART_TIME: Duration = Duration::from_secs(30);
/// The activity that says that a turn's agent could not be started.
const START_FAILED: &str = "provider.turn.start.failed";

#[derive(Deserialize)]
pub(in crate::t3) struct Detail {
    thread: Thread,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    id: String,
    project_id: String,
    title: Text,
    runtime_mode: RuntimeMode,
    interaction_mode: InteractionMode,
    model_selection: ModelSelection,
    archived_at: Option<Timestamp>,
    latest_turn: Option<LatestTurn>,
    session: Option<Session>,
    messages: Vec<Message>,
    proposed_plans: Vec<Plan>,
    activities: Vec<Activity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModelSelection {
    instance_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LatestTurn {
    turn_id: String,
    state: String,
    requested_at: Timestamp,
    completed_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    status: String,
    provider_name: Option<String>,
    provider_instance_id: Option<String>,
    last_error: Option<Text>,
    updated_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: String,
    role: String,
    text: Text,
    streaming: bool,
    created_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    id: String,
    plan_markdown: Text,
    created_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Activity {
    kind: String,
    summary: Text,
    /// Its shape depends on `kind`.
    payload: Box<RawValue>,
    created_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestPayload {
    request_id: String,
}

impl Detail {
    /// Whether the thread's agent process has printed a notice with `words`.
    pub fn has_notice(&self, words: &str) -> bool {
        self.thread.activities.iter().any(|it| it.summary.0.contains(words))
    }

    pub(super) fn into_thread(self, boot: Timestamp, connected_at: Timestamp) -> Option<t3::Thread> {
        let thread = Some(self.thread).filter(|thread| thread.archived_at.is_none())?;
        let running = thread.session.as_ref().and_then(|session| session.provider_instance_id.clone());
        // T3 ends an agent's processes when its settings change, and still shows their sessions as ready.
        let is_alive =
            |it: &Session| matches!(it.status.as_str(), "ready" | "running") && it.updated_at >= boot.max(connected_at);
        let process =
            thread.session.as_ref().is_some_and(is_alive).then_some(t3::Process { opened_at: boot, is_shared: false });
        Some(t3::Thread {
            turns: thread.turns(boot),
            agents: [thread.model_selection.instance_id].into_iter().chain(running).collect(),
            process,
            id: thread.id,
            project: thread.project_id,
            title: thread.title.0,
            modes: Modes::new(thread.runtime_mode, thread.interaction_mode),
        })
    }
}

impl Thread {
    /// Its finished messages and its plans, oldest first.
    fn entries(&self) -> Vec<(Timestamp, Entry)> {
        let entry = |id: &String, kind, text: &Text| Entry { id: id.clone(), kind, text: text.0.clone() };
        let messages = self.messages.iter().filter(|it| !it.streaming).filter_map(|it| {
            let kind = match it.role.as_str() {
                "user" => EntryKind::ClientPrompt,
                "assistant" => EntryKind::Answer,
                _ => return None,
            };
            Some((it.created_at, entry(&it.id, kind, &it.text)))
        });
        let plans = self.proposed_plans.iter();
        let plans = plans.map(|it| (it.created_at, entry(&it.id, EntryKind::Plan, &it.plan_markdown)));
        let mut entries = Vec::from_iter(messages.chain(plans));
        entries.sort_by_key(|(at, _)| *at);
        entries
    }

    fn turns(&self, boot: Timestamp) -> Vec<Turn> {
        let mut turns = Vec::<(Timestamp, Turn)>::new();
        for (at, entry) in self.entries() {
            match turns.last_mut() {
                Some((began, turn)) if entry.kind != EntryKind::ClientPrompt || self.steers(*began, at, boot) => {
                    turn.entries.push(entry);
                }
                _ if entry.kind == EntryKind::ClientPrompt => {
                    turns.push((
                        at,
                        Turn { id: None, status: RunStatus::Completed, failure: None, entries: vec![entry] },
                    ));
                }
                _ => {}
            }
        }
        let newest = turns.last().map(|(began, _)| *began);
        // T3 dates a turn by its prompt, or by its start if a session stopped in between.
        let is_before_latest =
            |began: &Timestamp| self.latest_turn.as_ref().is_some_and(|it| *began <= it.requested_at);
        let latest_began = turns.iter().map(|(began, _)| *began).rfind(is_before_latest);
        for (began, turn) in &mut turns {
            let latest = self.latest_turn.as_ref().filter(|_| latest_began == Some(*began));
            turn.id = latest.map(|latest| latest.turn_id.clone());
            turn.status = match latest {
                _ if newest == Some(*began) => self.newest_status(*began, boot),
                Some(latest) => ended_as(&latest.state),
                None if turn.answer().is_some() => RunStatus::Completed,
                None => RunStatus::Interrupted,
            };
            // An interrupt of a Codex turn that waits for the user hangs T3's command queue, so it has no id until then.
            let is_codex = self.session.as_ref().is_some_and(|it| it.provider_name.as_deref() == Some("codex"));
            turn.id.take_if(|_| is_codex && turn.status == RunStatus::Waiting);
            if turn.status == RunStatus::Failed {
                turn.failure = self.session.as_ref().and_then(|it| it.last_error.clone()).map(|text| text.0);
            }
        }
        turns.into_iter().map(|(_, turn)| turn).collect()
    }

    /// Whether a prompt at `at` joined the turn that began at `began`.
    fn steers(&self, began: Timestamp, at: Timestamp, boot: Timestamp) -> bool {
        match self.latest_turn.as_ref().filter(|latest| latest.requested_at >= began) {
            Some(latest) if latest.requested_at >= at => false,
            Some(latest) if latest.state == "running" => self.is_at_work(boot),
            Some(latest) => latest.completed_at.is_some_and(|end| at < end),
            // The turn has been asked for, and the agent has not begun it yet.
            None => self.newest_status(began, boot).is_active(),
        }
    }

    /// A server that was killed leaves its sessions marked as running.
    fn is_at_work(&self, boot: Timestamp) -> bool {
        self.session
            .as_ref()
            .is_some_and(|it| matches!(it.status.as_str(), "starting" | "running") && it.updated_at >= boot)
    }

    fn newest_status(&self, began: Timestamp, boot: Timestamp) -> RunStatus {
        let latest = self.latest_turn.as_ref().filter(|latest| latest.requested_at >= began);
        // T3 can go on showing the session as starting.
        if latest.is_none() && self.failed_to_start(began) {
            return RunStatus::Failed;
        }
        if self.is_at_work(boot) {
            return if self.waits_for_user(began) { RunStatus::Waiting } else { RunStatus::Running };
        }
        if let Some(latest) = latest {
            return ended_as(&latest.state);
        }
        let session = self.session.as_ref().filter(|session| session.updated_at >= began);
        if session.is_some_and(|session| session.status == "error") {
            return RunStatus::Failed;
        }
        // The session of an interrupted turn can stop after the next turn was asked for, which that does not end.
        let stays_stopped = |it: &Session| it.status != "ready" && it.updated_at + RESTART_TIME < Timestamp::now();
        if began < boot || session.is_some_and(stays_stopped) { RunStatus::Interrupted } else { RunStatus::Starting }
    }

    fn failed_to_start(&self, began: Timestamp) -> bool {
        self.activities.iter().any(|it| it.kind == START_FAILED && it.created_at >= began)
    }

    /// Requests are matched by id, since Codex reports each answer twice.
    fn waits_for_user(&self, began: Timestamp) -> bool {
        let ids = |kinds: [&str; 2]| -> HashSet<String> {
            let found = self.activities.iter().filter(|it| it.created_at >= began && kinds.contains(&it.kind.as_str()));
            let payloads = found.filter_map(|it| serde_json::from_str::<RequestPayload>(it.payload.get()).ok());
            payloads.map(|payload| payload.request_id).collect()
        };
        !ids(["approval.requested", "user-input.requested"])
            .is_subset(&ids(["approval.resolved", "user-input.resolved"]))
    }
}

fn ended_as(state: &str) -> RunStatus {
    match state {
        "completed" => RunStatus::Completed,
        "error" => RunStatus::Failed,
        _ => RunStatus::Interrupted,
    }
}
