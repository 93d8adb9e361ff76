//! What the stand-in holds, and what its commands do.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use crate::support::{Json, Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    V1,
    V2,
}

#[derive(Clone, Debug)]
pub struct Prompt {
    pub id: String,
    pub text: String,
    pub at: String,
}

#[derive(Clone, Debug)]
pub struct Turn {
    pub prompts: Vec<Prompt>,
    /// `queued`, `starting`, `running`, `completed`, `failed` or `interrupted`.
    pub status: &'static str,
    /// Its answer, or why it failed.
    pub outcome: Option<String>,
    pub ended_at: Option<String>,
}

#[derive(Default)]
pub struct Thread {
    pub project: String,
    pub title: String,
    pub runtime_mode: &'static str,
    /// The agent's id in the settings.
    pub agent: &'static str,
    pub archived: bool,
    pub asks_approval: bool,
    /// When its agent's process started, if that is still running.
    pub process: Option<String>,
    /// When a session stopped although a turn is starting. Protocol 1 only.
    pub stopped_at: Option<String>,
    /// Its agent could not be started, and its session goes on showing as starting. Protocol 1 only.
    pub start_failed: bool,
    /// How many of its first turns come from protocol 1, and so have no runs.
    pub migrated_turns: usize,
    pub notices: Vec<String>,
    pub turns: Vec<Turn>,
    pub updated_at: String,
}

pub struct State {
    pub protocol: Protocol,
    pub version: &'static str,
    /// What its descriptor says.
    pub named_protocol: Option<u32>,
    pub folder: PathBuf,
    pub port: u16,
    /// Rises at each stop. A connection of an older one is closed.
    pub generation: u32,
    pub code: Option<String>,
    /// The paired client's token. Taking it away revokes the pairing.
    pub token: Option<String>,
    pub projects: BTreeMap<String, PathBuf>,
    pub threads: BTreeMap<String, Thread>,
    /// All that has gone to subscribers of the shell.
    pub events: Vec<Value>,
    /// The same for the archive, which has a stream of its own in protocol 2.
    pub archive_events: Vec<Value>,
    /// Every command that has arrived, repeats too.
    pub commands: Vec<Value>,
    /// The tools that were called on T3's own MCP server.
    pub tool_calls: Vec<Value>,
    /// While set, a command that has arrived is neither run nor answered.
    pub stalls_commands: bool,
    /// While set, a command is run, and its connection is then closed without an answer.
    pub loses_answers: bool,
    /// While set, subscribers hear nothing.
    pub withholds_events: bool,
    pub rejects_commands: bool,
    receipts: BTreeSet<String>,
    clock: i64,
}

impl State {
    pub(super) fn new(protocol: Protocol, folder: PathBuf) -> Self {
        Self {
            protocol,
            version: if protocol == Protocol::V1 { "0.0.42" } else { "0.1.13" },
            named_protocol: (protocol == Protocol::V2).then_some(2),
            folder,
            port: 0,
            generation: 0,
            code: None,
            token: None,
            projects: BTreeMap::new(),
            threads: BTreeMap::new(),
            events: Vec::new(),
            archive_events: Vec::new(),
            commands: Vec::new(),
            tool_calls: Vec::new(),
            stalls_commands: false,
            loses_answers: false,
            withholds_events: false,
            rejects_commands: false,
            receipts: BTreeSet::new(),
            clock: 0,
        }
    }

    /// The time in milliseconds, and never the same twice.
    pub(super) fn tick(&mut self) -> i64 {
        self.clock = jiff::Timestamp::now().as_millisecond().max(self.clock + 1);
        self.clock
    }

    pub fn now(&mut self) -> String {
        format!("{:.3}", jiff::Timestamp::from_millisecond(self.tick()).unwrap())
    }

    /// Protocol 2 settles the turns that a stop cut short. Protocol 1 goes on showing them as running.
    pub(super) fn boot(&mut self) {
        for thread in self.threads.values_mut().filter(|_| self.protocol == Protocol::V2) {
            thread.process = None;
            thread
                .turns
                .iter_mut()
                .filter(|turn| turn.status == "running")
                .for_each(|turn| turn.status = "interrupted");
        }
    }

    pub(super) fn settings(&self) -> Value {
        std::fs::read(self.folder.join("settings.json")).map_or(json!({}), |it| serde_json::from_slice(&it).unwrap())
    }

    pub(super) fn add_thread(&mut self, id: &str, project: &str, folder: PathBuf) {
        if self.projects.insert(project.into(), folder).is_none() {
            let kind = if self.protocol == Protocol::V1 { "project-upserted" } else { "project.updated" };
            self.events.push(json!({"kind": kind}));
        }
        let (project, title) = (project.into(), format!("The {id}"));
        let thread =
            Thread { project, title, runtime_mode: "approval-required", agent: "claudeAgent", ..Thread::default() };
        self.threads.insert(id.into(), thread);
        self.change(id, |_| ());
    }

    pub(super) fn change<T>(&mut self, id: &str, change: impl FnOnce(&mut Thread) -> T) -> T {
        let now = self.now();
        let thread = self.threads.get_mut(id).unwrap();
        thread.updated_at = now;
        let answer = change(thread);
        self.events.push(self.thread_event(id));
        if self.threads[id].archived {
            self.archive_events.push(json!({"kind": "thread.updated", "thread": self.summary(id)}));
        }
        answer
    }

    /// For a thread that was in the archive.
    pub(super) fn announce_deletion(&mut self, id: &str) {
        match self.protocol {
            Protocol::V1 => self.events.push(json!({"kind": "thread-removed", "threadId": id})),
            Protocol::V2 => self.archive_events.push(json!({"kind": "thread.removed", "threadId": id})),
        }
    }

    /// `thread.create` and `orchestration.launchThread` have these fields in common.
    pub(super) fn create_thread(&mut self, command: &Value) {
        let (id, project) = (command["threadId"].text(), command["projectId"].text());
        if self.threads.contains_key(id) {
            return;
        }
        let lasting = |text: &Value| &*text.text().to_owned().leak();
        let (runtime_mode, agent) =
            (lasting(&command["runtimeMode"]), lasting(&command["modelSelection"]["instanceId"]));
        let title = command["title"].text().into();
        self.threads
            .insert(id.into(), Thread { project: project.into(), title, runtime_mode, agent, ..Thread::default() });
        self.change(id, |_| ());
    }

    pub fn user_says(&mut self, id: &str, text: &str) {
        let message = format!("typed-{}", self.tick());
        self.prompt(id, message, text);
    }

    /// On a busy thread, protocol 1 steers the turn and protocol 2 queues another.
    fn prompt(&mut self, id: &str, message: String, text: &str) {
        let (steers, prompt) =
            (self.protocol == Protocol::V1, Prompt { id: message, text: text.into(), at: self.now() });
        self.change(id, |thread| match thread.turns.iter_mut().find(|turn| turn.status == "running") {
            Some(turn) if steers => turn.prompts.push(prompt),
            running => {
                let status = if running.is_some() { "queued" } else { "running" };
                thread.turns.push(Turn { prompts: vec![prompt], status, outcome: None, ended_at: None });
            }
        });
    }

    pub(super) fn end_turn(&mut self, id: &str, status: &'static str, outcome: Option<&str>) {
        let now = self.now();
        self.change(id, |thread| {
            let turn = thread.turns.iter_mut().find(|turn| turn.status == "running").unwrap();
            (turn.status, turn.outcome, turn.ended_at) = (status, outcome.map(Into::into), Some(now));
            thread.asks_approval = false;
            thread.turns.iter_mut().filter(|turn| turn.status == "queued").take(1).for_each(|it| it.status = "running");
        });
    }

    /// Runs a command, unless its id has been seen.
    pub(super) fn dispatch(&mut self, command: &Value) {
        if !self.receipts.insert(command["commandId"].text().into()) {
            return;
        }
        let id = command["threadId"].text();
        match (self.protocol, command["type"].text()) {
            (Protocol::V1, "thread.create") => self.create_thread(command),
            (Protocol::V1, "thread.turn.start") => {
                self.prompt(id, command["message"]["messageId"].text().into(), command["message"]["text"].text());
            }
            (Protocol::V2, "message.dispatch") => {
                self.prompt(id, command["messageId"].text().into(), command["text"].text());
            }
            (Protocol::V1, "thread.turn.interrupt") | (Protocol::V2, "run.interrupt") => {
                self.end_turn(id, "interrupted", None);
            }
            (_, other) => panic!("hallpass sent the command {other}"),
        }
    }
}
