//! The use cases of the connection to T3 Code: making and ending it, starting an agent, and calls through the gate.

use std::{path::PathBuf, sync::Arc, time::Duration};

use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::timeout,
};
use utoipa::ToSchema;

use super::{
    client::{Client, PATIENCE, Server},
    failure::Failure,
    files::{Connection, Files},
    gate::{self, Passage, Reply},
    identify, install,
    mirror::Mirror,
    settings_file::SettingsFile,
    status::{AgentStatus, Status, T3State},
    supervisor::{Link, supervise},
    wire::TESTED_VERSIONS,
    wrapping,
};
use crate::{
    kernel::{Code, Refusal, Result, User, identity::credentials::ThreadCredential},
    model::{Host, ProjectId, T3Host, T3Tools, Thread, ThreadId, Timestamp},
    service::admin::t3::AgentCredential,
};

/// Of a marker: enough to be in no notice by chance.
const MIN_MARKER_CHARS: usize = 12;
/// The MCP methods that pass the gate, beside `tools/call`.
const OTHER_METHODS: [&str; 5] =
    ["initialize", "ping", "tools/list", "notifications/initialized", "notifications/cancelled"];

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = T3Connect)]
pub(crate) struct Connect {
    /// T3's home folder. By default `T3CODE_HOME`, else `~/.t3`.
    #[schema(value_type = Option<String>)]
    pub base_dir: Option<PathBuf>,
    /// From `t3 auth pairing create`: the code, or the link that holds it. A dry run needs none.
    pub code: Option<String>,
    /// Only says what would change.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = T3AgentStart)]
pub(crate) struct AgentStart {
    /// The token that T3 made for the agent.
    pub t3_token: String,
    /// Random text that the wrapper has printed in a notice. Protocol 1 needs it.
    pub marker: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = T3StartedAgent)]
pub(crate) struct StartedAgent {
    pub thread_id: ThreadId,
    /// T3's id for the thread.
    pub t3_thread_id: String,
    pub project_id: ProjectId,
    /// The thread's new token. Its last one has stopped working.
    pub token: String,
    /// Whether the agent is to run in its project's sandbox.
    pub confined: bool,
}

/// What the gate makes of a message.
pub(crate) enum Gated {
    /// It passed, and this is T3's answer.
    Answered(Reply),
    /// It is a call for this tool of hallpass's to answer.
    ForOwnTool {
        tool: String,
        arguments: Map<String, Value>,
    },
    /// It is a call that does not pass.
    Refused(Refusal),
    UnknownMethod,
}

pub(crate) struct Connector {
    service: User,
    files: Files,
    link: watch::Sender<Link>,
    /// The supervisor. Its lock also keeps one `connect` or `disconnect` from overlapping another.
    task: Mutex<JoinSet<()>>,
}

impl Connector {
    /// Ends the grants of a T3 that was disconnected while no server ran, so it comes before the first call.
    pub async fn open(service: User) -> Result<Arc<Self>> {
        let files = Files::new(&service.folder);
        let connector = Self { service, files, link: watch::Sender::default(), task: Mutex::default() };
        if connector.files.is_marked_disconnected() {
            connector.finish_disconnecting().await?;
        }
        Ok(Arc::new(connector))
    }

    /// Follows the stored connection, if there is one, until the server stops.
    pub async fn run(self: Arc<Self>) {
        let resume = async {
            let mut task = self.task.lock().await;
            let Some(connection) = self.files.connection()? else {
                self.link.send_replace(Link::None);
                return Ok(());
            };
            self.restart(&mut task, connection.clone()).await;
            self.files.write_wrappers(&connection)
        };
        if let Err(refusal) = resume.await {
            tracing::error!("T3 Code: {refusal}");
        }
        self.service.stopping.cancelled().await;
        self.task.lock().await.shutdown().await;
        self.link.send_replace(Link::None);
    }

    async fn restart(&self, task: &mut JoinSet<()>, connection: Connection) {
        task.shutdown().await;
        self.link.send_replace(Link::Opening);
        task.spawn(supervise(self.service.clone(), self.files.clone(), connection, self.link.clone()));
    }

    pub fn status(&self) -> Result<Status> {
        let Some(connection) = self.files.connection()? else { return Ok(Status::default()) };
        let threads = self.service.open_t3_threads()?;
        let unconfined = threads.iter().filter(|it| t3_host(it).is_some_and(T3Host::may_run_unconfined));
        let mut status = Status {
            state: T3State::Connecting,
            state_folder: Some(connection.state),
            expires_at: Some(connection.expires_at),
            thread_count: threads.len(),
            unconfined_thread_ids: unconfined.map(|thread| thread.id.clone()).collect(),
            incidents: self.files.incidents(),
            ..Status::default()
        };
        match &*self.link.borrow() {
            Link::None | Link::Opening => {}
            Link::Open { mirror, caught_up } => {
                status.state = if *caught_up { T3State::Connected } else { T3State::Connecting };
                status.agents = mirror.agents.borrow().clone();
                status.unreadable_threads =
                    mirror.unreadable.lock().iter().map(|(id, cause)| format!("{id}: {cause}")).collect();
                status.kept_out_tools = mirror.kept_out_tools.lock().iter().cloned().collect();
                describe(&mut status, &mirror.client.server);
            }
            Link::Broken(failure) => {
                status.problem = Some(failure.to_string());
                status.state = match failure {
                    Failure::Unpaired => T3State::Unpaired,
                    Failure::Unsupported { .. } => T3State::Unsupported,
                    _ => T3State::Unreachable,
                };
            }
        }
        Ok(status)
    }

    /// Pairs, and points T3's agents at the wrapper. Doing it again renews the pairing, and keeps all grants.
    pub async fn connect(&self, request: Connect) -> Result<Status> {
        let mut task = self.task.lock().await;
        let before = self.files.connection()?;
        let stored_home = before.as_ref().and_then(|it| it.state.parent().map(PathBuf::from));
        let state = install::find(&install::home(request.base_dir.or(stored_home))?)?;
        let server = Server::find(&state).await?;
        if let Some(other) = before.as_ref().filter(|it| (&it.state, &it.environment) != (&state, &server.environment))
        {
            return Err(Refusal::conflict(format!(
                "another T3 Code is connected, from {}. Run `hallpass t3 disconnect` first",
                other.state.display()
            )));
        }
        let mut wrapped = before.map(|connection| connection.wrapped).unwrap_or_default();
        let (agents, changes) =
            wrapping::plan(&self.files, &SettingsFile::read(&state)?, server.protocol, &mut wrapped)?;
        if request.dry_run {
            let mut status = Status { agents, changes, state_folder: Some(state), ..self.status()? };
            describe(&mut status, &server);
            return Ok(status);
        }

        let (token, seconds) = server.pair(&pairing_code(request.code)?).await?;
        let connected_at = Timestamp::now();
        let client = Client { server, token, connected_at };
        client.shell().await?;
        let expires_at = connected_at + Duration::from_secs(seconds.into());
        let connection =
            Connection { state, environment: client.server.environment, connected_at, expires_at, wrapped };
        self.service.record_t3_connection(Some(client.server.version)).await?;
        // First the record of what the settings were, so that a crash leaves nothing that cannot be put back.
        self.files.save(&connection, &client.token)?;
        self.files.forget_incidents_after(0);
        let applied = SettingsFile::read(&connection.state).and_then(|settings| settings.apply(&changes));
        self.restart(&mut task, connection).await;
        drop(task);
        applied?;
        let _ = timeout(PATIENCE, self.settled(&agents)).await;
        Ok(Status { changes, ..self.status()? })
    }

    /// Waits until T3 has been read, and has taken up the wrapper for each of `planned` that can have it.
    async fn settled(&self, planned: &[AgentStatus]) {
        let mut link = self.link.subscribe();
        let done = link.wait_for(|link| matches!(link, Link::Open { caught_up: true, .. } | Link::Broken(_))).await;
        let Ok(Link::Open { mirror, .. }) = done.map(|link| link.clone()) else { return };
        let is_taken_up = |now: &Vec<_>| planned.iter().all(|agent| agent.problem.is_some() || now.contains(agent));
        let _ = mirror.agents.subscribe().wait_for(is_taken_up).await;
    }

    /// Puts T3's settings back, and archives its threads here, which revokes their grants. T3 need not be running.
    /// In a restored backup there are threads to archive, and no connection.
    pub async fn disconnect(&self) -> Result<Status> {
        let mut task = self.task.lock().await;
        let changes = match self.files.connection()? {
            Some(connection) => wrapping::undo(&self.files, &connection)?,
            None if self.service.open_t3_threads()?.is_empty() => return Ok(Status::default()),
            None => Vec::new(),
        };
        task.shutdown().await;
        self.link.send_replace(Link::None);
        self.files.mark_disconnected()?;
        self.finish_disconnecting().await?;
        Ok(Status { changes, ..Status::default() })
    }

    async fn finish_disconnecting(&self) -> Result<()> {
        let threads = self.service.open_t3_threads()?;
        let ids = threads.iter().filter_map(t3_host).map(|host| host.id.clone()).collect();
        self.service.archive_t3_threads(ids, "T3 Code was disconnected").await?;
        self.service.record_t3_connection(None).await?;
        self.files.remove_all()
    }

    /// Waits for a connection that is being made again.
    async fn mirror(&self) -> Result<Arc<Mirror>> {
        let mut link = self.link.subscribe();
        let is_final = |link: &Link| matches!(link, Link::None | Link::Open { .. } | Link::Broken(Failure::Unpaired));
        let _ = timeout(PATIENCE, link.wait_for(is_final)).await;
        match &*link.borrow() {
            Link::Open { mirror, .. } => Ok(Arc::clone(mirror)),
            Link::Broken(failure) => Err(failure.clone().into()),
            Link::Opening => Err(Refusal::new(Code::Unavailable, "T3 Code has not answered yet. Try again")),
            Link::None => Err(Refusal::conflict("T3 Code is not connected. Run `hallpass t3 connect`")),
        }
    }

    /// Finds the thread of an agent that the wrapper is starting, and takes T3's token in exchange for the thread's.
    pub async fn start_agent(&self, start: AgentStart) -> Result<StartedAgent> {
        if start.marker.as_ref().is_some_and(|marker| marker.len() < MIN_MARKER_CHARS) {
            return Err(Refusal::invalid(format!("marker must have at least {MIN_MARKER_CHARS} random characters")));
        }
        let (mirror, t3_token) = (self.mirror().await?, SecretString::from(start.t3_token));
        let id = identify::thread(&mirror.client, &t3_token, start.marker.as_deref()).await?;
        mirror.read_thread(&id, None).await?;
        let AgentCredential { thread, token, confined } = self.service.start_t3_agent(id.clone()).await?;
        self.files.save_thread_token(&thread.id, &t3_token)?;
        Ok(StartedAgent {
            thread_id: thread.id,
            t3_thread_id: id,
            project_id: thread.project,
            token: token.expose_secret().into(),
            confined,
        })
    }

    /// Decides on a thread's MCP message to T3's own server, and sends it there if it passes.
    pub async fn gate(&self, caller: &ThreadCredential, headers: &HeaderMap, message: &Value) -> Result<Gated> {
        let choices = self.service.admit_t3_caller(caller)?;
        let method = message["method"].as_str().unwrap_or_default();
        if method == "tools/call" {
            match self.stop_call(caller, &message["params"], &choices) {
                Ok(None) => {}
                Ok(Some(own)) => return Ok(own),
                Err(refusal) => return Ok(Gated::Refused(refusal)),
            }
        } else if !OTHER_METHODS.contains(&method) {
            return Ok(Gated::UnknownMethod);
        }
        let none = || Refusal::new(Code::CapabilityDenied, "T3 Code has given this thread no tools of its own.");
        let token = self.files.thread_token(caller.thread()).ok_or_else(none)?;
        let mirror = self.mirror().await?;
        let call = gate::forward(&mirror.client.server, &token, headers, message);
        let mut reply = self.service.stopping.run_until_cancelled(call).await.ok_or_else(Refusal::stopping)??;
        if let Some(result) = reply.body.as_mut().and_then(|body| body.get_mut("result")?.as_object_mut()) {
            match (method, result.get_mut("tools")) {
                ("tools/list", Some(Value::Array(tools))) => {
                    mirror.kept_out_tools.lock().extend(gate::trim_tools(tools, &choices));
                }
                ("initialize", _) => gate::describe_server(result),
                _ => {}
            }
        }
        Ok(Gated::Answered(reply))
    }

    /// None if T3 is to answer the call.
    fn stop_call(&self, caller: &ThreadCredential, params: &Value, choices: &[T3Tools]) -> Result<Option<Gated>> {
        match gate::passage(params, choices)? {
            Passage::ToT3 { effect, named } => self.service.check_t3_call(caller, effect, &named).map(|()| None),
            Passage::ToOwn { tool, mut arguments } => {
                self.service.adapt_t3_arguments(caller, &tool, &mut arguments)?;
                Ok(Some(Gated::ForOwnTool { tool, arguments }))
            }
        }
    }
}

fn t3_host(thread: &Thread) -> Option<&T3Host> {
    match &thread.host {
        Host::T3(host) => Some(host),
        Host::External | Host::Managed(_) => None,
    }
}

fn describe(status: &mut Status, server: &Server) {
    status.url = Some(server.runtime.origin.origin().ascii_serialization());
    status.version = Some(server.version.clone());
    status.protocol = Some(server.protocol);
    status.tested = TESTED_VERSIONS.contains(&server.version.as_str());
}

/// T3 shows a code in capitals, alone or at the end of a link.
fn pairing_code(given: Option<String>) -> Result<SecretString> {
    let given = given.unwrap_or_default();
    match given.rsplit("token=").next().unwrap_or_default().trim() {
        "" => Err(Refusal::invalid("a pairing code is needed. Make one with `t3 auth pairing create`")),
        code => Ok(code.to_uppercase().into()),
    }
}
