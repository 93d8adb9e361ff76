//! Makes several Codex processes look like the one that T3 Code has started.
//!
//! In protocol 2, T3 opens every thread in one process, each with its own token and folder. Here each gets a process of
//! its own, which hears only of its threads and speaks only for them. The first process answers what names no thread.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::agents::{
    names::TOKEN_VARIABLE,
    t3::{HandOver, Line, ProcessId, Recipient, Relay, Step, T3_SERVER, Tools, Unfamiliar, bearer},
};

/// The requests that load a thread, with the `config` that it runs under.
const OPENING: [&str; 3] = ["thread/start", "thread/resume", "thread/fork"];
/// The one notification that names no thread, and that any process may send.
const RATE_LIMITS: &str = "account/rateLimits/updated";
/// Starts the ids that the router makes.
const OWN_ID: &str = "hallpass:";
/// Of the threads that one process has named itself, such as its subagents'.
const MAX_THREADS: usize = 1024;
const PROCESS_ENDED: &str = "hallpass: the Codex process of this thread has ended";

#[derive(Default)]
pub(super) struct Router {
    /// Whether the first process was started with a thread's token, as in protocol 1.
    has_token: bool,
    /// T3's first two messages, which every process gets.
    handshake: Vec<String>,
    greeted: BTreeSet<ProcessId>,
    /// By Codex's id for the thread.
    threads: BTreeMap<String, Thread>,
    /// T3's open requests, by the JSON of their ids.
    requests: BTreeMap<String, ProcessId>,
}

struct Thread {
    process: ProcessId,
    /// The id of the turn that is under way.
    turn: Option<Value>,
}

pub(super) fn error(id: &Value, why: &str) -> Value {
    json!({"id": id, "error": {"code": -32603, "message": why}})
}

fn is_opening(message: &Value) -> bool {
    OPENING.iter().any(|method| message["method"] == *method)
}

/// Each process counts its own requests from 0, so T3 gets ids that name the process.
fn id_for_t3(process: ProcessId, id: &Value) -> Value {
    format!("{OWN_ID}{}:{id}", process.0).into()
}

fn id_for_process(id: &Value) -> Option<(ProcessId, Value)> {
    let (process, id) = id.as_str()?.strip_prefix(OWN_ID)?.split_once(':')?;
    Some((ProcessId(process.parse().ok()?), id.parse().ok()?))
}

impl Router {
    pub fn new(has_token: bool) -> Self {
        Self { has_token, ..Self::default() }
    }

    fn send(&mut self, process: ProcessId, message: &Value, text: String) -> Vec<Step> {
        if let Some(id) = message.get("method").and(message.get("id")) {
            self.requests.insert(id.to_string(), process);
        }
        let continued = message["params"]["threadId"].as_str().filter(|_| is_opening(message));
        let follow = continued.map(|thread| Step::Follow(process, thread.into()));
        follow.into_iter().chain([Step::ToAgent(process, text)]).collect()
    }

    fn thread_count(&self, process: ProcessId) -> usize {
        self.threads.values().filter(|thread| thread.process == process).count()
    }

    /// The thread, unless it is another process's. One that is new becomes this process's.
    fn claim(&mut self, process: ProcessId, id: &str) -> Option<&mut Thread> {
        if !self.threads.contains_key(id) && self.thread_count(process) < MAX_THREADS {
            self.threads.insert(id.into(), Thread { process, turn: None });
        }
        self.threads.get_mut(id).filter(|thread| thread.process == process)
    }

    fn pass_response(&mut self, process: ProcessId, Line { text, json }: Line) -> Vec<Step> {
        let id = json["id"].to_string();
        if self.requests.get(&id) != Some(&process) {
            return Vec::new();
        }
        self.requests.remove(&id);
        match json["result"]["thread"]["id"].as_str() {
            None => vec![Step::ToT3(text)],
            Some(thread) if self.claim(process, thread).is_some() => {
                vec![Step::Follow(process, thread.into()), Step::ToT3(text)]
            }
            Some(_) => vec![Step::ToT3(error(&json["id"], "hallpass: Codex named another thread").to_string())],
        }
    }

    /// Notes what a notification says of the thread `id`. None if the process may not speak for it.
    fn observe(&mut self, process: ProcessId, id: &str, message: &Value) -> Option<Vec<Step>> {
        let thread = self.claim(process, id)?;
        let params = &message["params"];
        let mut steps = Vec::new();
        match message["method"].as_str()? {
            "turn/started" => thread.turn = Some(params["turn"]["id"].clone()),
            "turn/completed" => {
                thread.turn = None;
                steps.push(Step::SaveTranscripts(process));
            }
            "mcpServer/startupStatus/updated" if params["status"] == "failed" => {
                steps.extend(params["name"].as_str().map(|name| Step::NameFailedServer(process, name.into())));
            }
            "thread/closed" => {
                self.threads.remove(id);
                let is_needed = self.thread_count(process) > 0 || self.requests.values().any(|it| *it == process);
                if process != ProcessId::FIRST && !is_needed {
                    steps.push(Step::Stop(process));
                }
            }
            _ => {}
        }
        Some(steps)
    }
}

impl Relay for Router {
    fn hand_over(&self, message: &Value) -> Result<Option<HandOver>, Unfamiliar> {
        let (method, params) = (&message["method"], &message["params"]);
        let server = params["config"].get(format!("mcp_servers.{T3_SERVER}")).filter(|_| is_opening(message));
        let Some(server) = server else { return Ok(None) };
        let missing = |what: &str| Unfamiliar(format!("{method} has no {what}"));
        let token = bearer(&server["http_headers"]["Authorization"]).ok_or_else(|| missing("Authorization header"))?;
        let folder = params["cwd"].as_str().ok_or_else(|| missing("cwd"))?;
        Ok(Some(HandOver { token, to: Recipient::OwnProcess(folder.into()) }))
    }

    fn pass_hand_over(&mut self, mut message: Value, process: ProcessId, tools: Option<&Tools>) -> Vec<Step> {
        // T3 lists its server twice, the second time as `t3-code-direct`.
        let t3_server = format!("mcp_servers.{T3_SERVER}");
        if let Some(config) = message["params"]["config"].as_object_mut() {
            config.retain(|key, server| {
                let Some(server) = server.as_object_mut().filter(|_| key.starts_with(&t3_server)) else { return true };
                let Some(tools) = tools else { return false };
                server.remove("http_headers");
                server.insert("url".into(), tools.gate_url.as_str().into());
                server.insert("bearer_token_env_var".into(), TOKEN_VARIABLE.into());
                true
            });
        }
        if let Some(thread) = message["params"]["threadId"].as_str().filter(|_| message["method"] == "thread/resume") {
            self.threads.entry(thread.into()).or_insert(Thread { process, turn: None }).process = process;
        }
        let mut steps = Vec::new();
        if self.greeted.insert(process) {
            steps.extend(self.handshake.iter().map(|text| Step::ToAgent(process, text.clone())));
        }
        steps.extend(self.send(process, &message, message.to_string()));
        steps
    }

    fn pass_in(&mut self, Line { text, mut json }: Line) -> Result<Vec<Step>, Unfamiliar> {
        if let Some((process, id)) = id_for_process(&json["id"]) {
            json["id"] = id;
            return Ok(vec![Step::ToAgent(process, json.to_string())]);
        }
        let method = json["method"].as_str().unwrap_or_default();
        match method {
            "initialize" => {
                self.handshake = vec![json!({"id": OWN_ID, "method": method, "params": json["params"]}).to_string()];
            }
            "initialized" => self.handshake.push(text.clone()),
            _ => {}
        }
        let thread = json["params"]["threadId"].as_str().and_then(|id| self.threads.get(id));
        let process = thread.map_or(ProcessId::FIRST, |thread| thread.process);
        if process == ProcessId::FIRST && !self.has_token && is_opening(&json) {
            let config = json["params"]["config"].as_object().into_iter().flatten();
            let keys = Vec::from_iter(config.map(|(key, _)| key.as_str())).join(", ");
            return Err(Unfamiliar(format!("{method} has none, and its config has [{keys}]")));
        }
        Ok(self.send(process, &json, text))
    }

    fn pass_out(&mut self, process: ProcessId, line: Line) -> Vec<Step> {
        if line.json.get("method").is_none() {
            return self.pass_response(process, line);
        }
        let Line { mut text, mut json } = line;
        let steps = match json["params"]["threadId"].as_str().or(json["params"]["thread"]["id"].as_str()) {
            Some(thread) => self.observe(process, thread, &json),
            None => (process == ProcessId::FIRST || json["method"] == RATE_LIMITS).then(Vec::new),
        };
        let Some(mut steps) = steps else { return Vec::new() };
        let id = if json["method"] == "serverRequest/resolved" { "/params/requestId" } else { "/id" };
        if let Some(id) = json.pointer_mut(id).filter(|_| process != ProcessId::FIRST) {
            *id = id_for_t3(process, id);
            text = json.to_string();
        }
        steps.push(Step::ToT3(text));
        steps
    }

    /// Fails what the process has left open, since T3 sees no process end.
    fn ended(&mut self, process: ProcessId) -> Vec<Step> {
        self.greeted.remove(&process);
        let requests = self.requests.extract_if(.., |_, asked| *asked == process);
        let mut messages = Vec::from_iter(requests.filter_map(|(id, _)| Some(error(&id.parse().ok()?, PROCESS_ENDED))));
        for (id, thread) in self.threads.extract_if(.., |_, thread| thread.process == process) {
            if let Some(turn) = thread.turn {
                let turn = json!({"id": turn, "items": [], "status": "failed", "error": {"message": PROCESS_ENDED}});
                messages.push(json!({"method": "turn/completed", "params": {"threadId": id, "turn": turn}}));
            }
            messages.push(json!({"method": "thread/closed", "params": {"threadId": id}}));
        }
        messages.iter().map(|message| Step::ToT3(message.to_string())).collect()
    }
}
