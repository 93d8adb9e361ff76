//! The stand-in's state as each protocol gives it.

use super::state::{Protocol, State, Thread, Turn};
use crate::support::{Value, json, merged};

impl State {
    pub(super) fn shell(&self, archived: bool) -> Value {
        let projects = self.projects.iter().map(|(id, folder)| json!({"id": id, "title": id, "workspaceRoot": folder}));
        let threads = self.threads.iter().filter(|(_, thread)| thread.archived == archived);
        let shell = json!({
            "snapshotSequence": self.events.len(), "projects": Value::from_iter(projects),
            "threads": Value::from_iter(threads.map(|(id, _)| self.summary(id))),
        });
        if self.protocol == Protocol::V1 {
            shell
        } else {
            merged(shell, json!({"schemaVersion": 2, "archivedThreads": []}))
        }
    }

    pub(super) fn thread_event(&self, id: &str) -> Value {
        match (self.protocol, self.threads[id].archived) {
            (Protocol::V1, false) => json!({"kind": "thread-upserted", "thread": self.summary(id)}),
            (Protocol::V1, true) => json!({"kind": "thread-removed", "threadId": id}),
            (Protocol::V2, false) => {
                json!({"kind": "thread.updated", "location": "active", "thread": self.summary(id)})
            }
            (Protocol::V2, true) => json!({"kind": "thread.removed", "location": "active", "threadId": id}),
        }
    }

    pub(super) fn summary(&self, id: &str) -> Value {
        let thread = &self.threads[id];
        let last_prompt = thread.turns.iter().flat_map(|turn| &turn.prompts).next_back();
        let common = json!({
            "id": id, "projectId": thread.project, "title": thread.title, "runtimeMode": thread.runtime_mode,
            "interactionMode": "default", "modelSelection": {"instanceId": thread.agent, "model": "m"}, "updatedAt": thread.updated_at,
            "archivedAt": thread.archived.then_some(&thread.updated_at),
            "latestUserMessageAt": last_prompt.map(|prompt| &prompt.at),
        });
        merged(common, if self.protocol == Protocol::V1 { v1_status(thread) } else { v2_status(thread) })
    }

    /// None where T3 answers 404.
    pub(super) fn detail(&self, id: &str) -> Option<Value> {
        let thread = self.threads.get(id)?;
        match self.protocol {
            Protocol::V1 => (!thread.archived).then(|| json!({"thread": merged(self.summary(id), v1_content(thread))})),
            Protocol::V2 => {
                Some(json!({"projection": merged(json!({"thread": self.summary(id)}), v2_content(thread))}))
            }
        }
    }
}

fn turn_id(turn: &Turn) -> String {
    format!("turn:{}", turn.prompts[0].id)
}

fn failure(turn: &Turn) -> Option<&String> {
    turn.outcome.as_ref().filter(|_| turn.status == "failed")
}

/// With the fields of both protocols. Protocol 2 takes every client's message for the user's, as T3 does.
fn messages(thread: &Thread) -> Value {
    let mut all = Vec::new();
    for (index, turn) in thread.turns.iter().enumerate() {
        let prompts = turn.prompts.iter().map(|it| (it.id.clone(), "user", "user", &it.text, &it.at));
        let answer = turn.outcome.as_ref().zip(turn.ended_at.as_ref()).filter(|_| turn.status == "completed");
        let answer = answer.map(|(text, at)| (format!("answer:{}", turn_id(turn)), "assistant", "agent", text, at));
        all.extend(prompts.chain(answer).map(|(id, role, by, text, at)| {
            json!({
                "id": id, "role": role, "createdBy": by, "text": text, "createdAt": at, "streaming": false,
                "runId": (index >= thread.migrated_turns).then(|| turn_id(turn)),
            })
        }));
    }
    all.into()
}

fn v1_status(thread: &Thread) -> Value {
    let Some(turn) = thread.turns.iter().rfind(|turn| turn.status != "starting") else {
        let session = thread.start_failed.then(|| json!({"status": "starting", "updatedAt": thread.updated_at}));
        return json!({"latestTurn": null, "session": session});
    };
    let (state, session) = match turn.status {
        "completed" => ("completed", "ready"),
        "failed" => ("error", "error"),
        other => (other, other),
    };
    let began = &turn.prompts[0].at;
    let session = match &thread.stopped_at {
        Some(at) => json!({"status": "stopped", "updatedAt": at}),
        // With no process, T3 has stopped the session.
        None => json!({
            "status": if session == "ready" && thread.process.is_none() { "stopped" } else { session },
            "lastError": failure(turn), "updatedAt": turn.ended_at.as_ref().unwrap_or(began),
        }),
    };
    json!({
        "latestTurn": {"turnId": turn_id(turn), "state": state, "requestedAt": began, "completedAt": turn.ended_at},
        "session": session,
        "hasPendingApprovals": thread.asks_approval,
    })
}

fn v1_content(thread: &Thread) -> Value {
    let activity = |kind, summary: &str| json!({"kind": kind, "summary": summary, "payload": {"requestId": "1"}, "createdAt": thread.updated_at});
    let notices = thread.notices.iter().map(|notice| activity("runtime.warning", notice));
    let approval = thread.asks_approval.then(|| activity("approval.requested", "Command approval requested"));
    let failure = thread.start_failed.then(|| activity("provider.turn.start.failed", "Provider turn start failed"));
    let activities = Value::from_iter(notices.chain(approval).chain(failure));
    json!({"messages": messages(thread), "proposedPlans": [], "activities": activities})
}

fn v2_status(thread: &Thread) -> Value {
    json!({
        "providerInstanceId": thread.agent, "status": thread.turns.last().map_or("idle", |turn| turn.status),
        "latestRunId": thread.turns.last().map(turn_id),
        "activeRunId": thread.turns.iter().find(|turn| turn.status == "running").map(turn_id),
        "pendingRuntimeRequest": thread.asks_approval.then(|| json!({"kind": "command"})),
    })
}

fn v2_content(thread: &Thread) -> Value {
    let turns = || thread.turns.iter().skip(thread.migrated_turns);
    let run = |turn| json!({"id": turn_id(turn), "userMessageId": turn.prompts[0].id, "status": turn.status});
    let error = |turn| Some(json!({"runId": turn_id(turn), "type": "error", "failure": {"message": failure(turn)?}}));
    let capabilities = json!({"sessions": {"supportsMultipleProviderThreadsPerSession": thread.agent == "codex"}});
    let session = |at| json!({"providerInstanceId": thread.agent, "status": "ready", "createdAt": at, "capabilities": capabilities});
    let question = json!({"status": "pending", "kind": "user_input", "blocking": false});
    let approval = thread.asks_approval.then(|| json!({"status": "pending", "kind": "command"}));
    json!({
        "runs": Value::from_iter(turns().map(run)), "messages": messages(thread), "plans": [],
        "turnItems": Value::from_iter(turns().filter_map(error)),
        "providerSessions": Value::from_iter(thread.process.iter().map(session)),
        "runtimeRequests": Value::from_iter([question].into_iter().chain(approval)),
    })
}
