//! The use cases of the connection to T3 Code: making and ending it, starting an agent, and calls through the gate.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use reqwest::{StatusCode, header::HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::timeout,
};
use url::Url;
use utoipa::ToSchema;

use super::{
    client::{Client, PATIENCE, Server},
    failure::Failure,
    files::{Connection, Files, Wrapped},
    gate::{self, Reply},
    identify, install,
    mirror::Mirror,
    settings::{Change, Instance, SettingsFile},
    status::{AgentStatus, Status, T3State},
    supervisor::{Link, supervise},
    wire::Protocol,
};
use crate::{
    kernel::{Code, Refusal, Result, User, identity::credentials::ThreadCredential},
    model::{Host, ProjectId, ThreadId, Timestamp},
    service::admin::t3::AgentCredential,
};

/// How long a request waits for a connection that is being made again. The supervisor retries sooner than this.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// Of a marker: enough to be in no notice by chance.
const MIN_MARKER_CHARS: usize = 12;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = T3Connect)]
pub(crate) struct Connect {
    /// T3's home folder. By default `T3CODE_HOME`, else `~/.t3`.
    #[schema(value_type = Option<String>)]
    pub base_dir: Option<PathBuf>,
    /// Chooses among the servers that run from that folder.
    #[schema(value_type = Option<String>)]
    pub url: Option<Url>,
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
    /// Random text that the wrapper has printed in a notice.
    pub marker: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = T3StartedAgent)]
pub(crate) struct StartedAgent {
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    /// The thread's new token. Its last one has stopped working.
    pub token: String,
    /// Whether the agent is to run in its project's sandbox.
    pub confined: bool,
    /// Whether T3 has thread tools of its own, which `/t3/mcp` passes.
    pub has_gate: bool,
}

pub(crate) struct Connector {
    service: User,
    files: Files,
    link: watch::Sender<Link>,
    /// The supervisor. Its lock also keeps one `connect` or `disconnect` from overlapping another.
    task: Mutex<JoinSet<()>>,
}

impl Connector {
    pub fn new(service: User) -> Arc<Self> {
        let files = Files::new(&service.folder);
        Arc::new(Self { service, files, link: watch::Sender::default(), task: Mutex::default() })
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
        let unconfined = threads.iter().filter(|it| matches!(&it.host, Host::T3(host) if host.unconfined.is_some()));
        let mut status = Status {
            state: T3State::Connecting,
            state_folder: Some(connection.state),
            expires_at: Some(connection.expires_at),
            thread_count: threads.len(),
            unconfined_thread_ids: unconfined.map(|thread| thread.id.clone()).collect(),
            ..Status::default()
        };
        match &*self.link.borrow() {
            Link::None | Link::Opening => {}
            Link::Open { mirror, caught_up } => {
                status.state = if *caught_up { T3State::Connected } else { T3State::Connecting };
                status.agents = mirror.agents.borrow().clone();
                status.unreadable_threads =
                    mirror.unreadable.lock().iter().map(|(id, cause)| format!("{id}: {cause}")).collect();
                describe(&mut status, &mirror.client.server);
            }
            Link::Broken(failure) => {
                status.problem = Some(failure.to_string());
                status.state = match failure {
                    Failure::Unpaired => T3State::Unpaired,
                    Failure::Unsupported(_) => T3State::Unsupported,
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
        let state = install::find(&install::home(request.base_dir.or(stored_home))?, request.url.as_ref())?;
        let server = Server::find(&state).await?;
        if let Some(other) = before.as_ref().filter(|it| (&it.state, &it.environment) != (&state, &server.environment))
        {
            return Err(Refusal::conflict(format!(
                "another T3 Code is connected, from {}. Run `hallpass t3 disconnect` first",
                other.state.display()
            )));
        }
        let mut wrapped = before.map(|connection| connection.wrapped).unwrap_or_default();
        let (agents, changes) = self.plan_wrapping(&SettingsFile::read(&state)?, server.protocol, &mut wrapped)?;
        if request.dry_run {
            let mut status = Status { agents, changes, state_folder: Some(state), ..self.status()? };
            describe(&mut status, &server);
            return Ok(status);
        }

        let (token, seconds) = server.pair(&pairing_code(request.code)?).await?;
        let client = Client { server, token };
        client.shell().await?;
        let expires_at = Timestamp::now() + Duration::from_secs(seconds.into());
        let connection = Connection { state, environment: client.server.environment, expires_at, wrapped };
        self.service.record_t3_connection(Some(client.server.version)).await?;
        // First the record of what the settings were, so that a crash leaves nothing that cannot be put back.
        self.files.save(&connection, &client.token)?;
        let applied = SettingsFile::read(&connection.state).and_then(|settings| settings.apply(&changes));
        self.restart(&mut task, connection).await;
        drop(task);
        applied?;
        let _ = timeout(PATIENCE, self.settled(&agents)).await;
        Ok(Status { changes, ..self.status()? })
    }

    /// Each agent as it will be, and the changes that make it so. What their programs were is added to `wrapped`.
    fn plan_wrapping(
        &self,
        file: &SettingsFile,
        protocol: Protocol,
        wrapped: &mut BTreeMap<String, Wrapped>,
    ) -> Result<(Vec<AgentStatus>, Vec<Change>)> {
        let (mut agents, mut changes) = (Vec::new(), Vec::new());
        for instance in Instance::all(&file.settings).into_iter().filter(|instance| instance.enabled) {
            let (agent, wrapper) = (instance.agent(protocol), self.files.wrapper(&instance.id));
            agents.push(AgentStatus { id: instance.id.clone(), problem: agent.err().map(Into::into) });
            let Ok(agent) = agent else { continue };
            let program = match (self.wrapped_as(&instance, wrapped), &instance.program) {
                (Some(earlier), _) => earlier.program.clone(),
                (None, Some(program)) if Files::is_any_wrapper(program) => {
                    return Err(Refusal::conflict(format!(
                        "T3 Code runs {program}, a wrapper that this data folder has no record of. Run `hallpass t3 \
                         disconnect` with the folder that made it, or clear that path in T3's settings"
                    )));
                }
                (None, program) => program.clone(),
            };
            if !instance.runs(&wrapper) {
                changes.push(instance.change_to(Some(wrapper.to_string_lossy().into())));
            }
            wrapped.insert(instance.id, Wrapped { agent, program });
        }
        Ok((agents, changes))
    }

    /// The record of the wrapper that `instance` runs. A copy of an agent in T3's settings runs the original's.
    fn wrapped_as<'a>(&self, instance: &Instance, wrapped: &'a BTreeMap<String, Wrapped>) -> Option<&'a Wrapped> {
        wrapped.iter().find(|(id, _)| instance.runs(&self.files.wrapper(id))).map(|(_, wrapped)| wrapped)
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
        let mut changes = Vec::new();
        if let Some(connection) = self.files.connection()? {
            let file = SettingsFile::read(&connection.state)?;
            // A setting that the user has changed since is theirs.
            changes.extend(Instance::all(&file.settings).into_iter().filter_map(|instance| {
                Some(instance.change_to(self.wrapped_as(&instance, &connection.wrapped)?.program.clone()))
            }));
            file.apply(&changes)?;
        } else if self.service.open_t3_threads()?.is_empty() {
            return Ok(Status::default());
        }
        task.shutdown().await;
        self.link.send_replace(Link::None);
        self.service.archive_t3_threads(self.service.t3_thread_ids()?, "T3 Code was disconnected").await?;
        self.service.record_t3_connection(None).await?;
        self.files.remove_all()?;
        Ok(Status { changes, ..Status::default() })
    }

    async fn mirror(&self) -> Result<Arc<Mirror>> {
        let mut link = self.link.subscribe();
        let is_final = |link: &Link| matches!(link, Link::None | Link::Open { .. } | Link::Broken(Failure::Unpaired));
        let _ = timeout(RECONNECT_TIME, link.wait_for(is_final)).await;
        match &*link.borrow() {
            Link::Open { mirror, .. } => Ok(Arc::clone(mirror)),
            Link::Broken(failure) => Err(failure.clone().into()),
            Link::Opening => Err(Refusal::new(Code::Unavailable, "T3 Code has not answered yet. Try again")),
            Link::None => Err(Refusal::conflict("T3 Code is not connected. Run `hallpass t3 connect`")),
        }
    }

    /// Finds the thread of an agent that the wrapper is starting, and takes T3's token in exchange for the thread's.
    pub async fn start_agent(&self, start: AgentStart) -> Result<StartedAgent> {
        if start.marker.len() < MIN_MARKER_CHARS {
            return Err(Refusal::invalid(format!("marker must have at least {MIN_MARKER_CHARS} random characters")));
        }
        let (mirror, t3_token) = (self.mirror().await?, SecretString::from(start.t3_token));
        let id = identify::thread(&mirror.client, &t3_token, &start.marker).await?;
        mirror.read_thread(&id, None).await?;
        let AgentCredential { thread, token, confined } = self.service.start_t3_agent(id).await?;
        let has_gate = mirror.client.server.protocol == Protocol::V2;
        if has_gate {
            self.files.save_thread_token(&thread.id, &t3_token)?;
        }
        Ok(StartedAgent {
            thread_id: thread.id,
            project_id: thread.project,
            token: token.expose_secret().into(),
            confined,
            has_gate,
        })
    }

    /// Answers a thread's MCP message to T3's own server.
    pub async fn gate(&self, caller: &ThreadCredential, headers: &HeaderMap, message: &Value) -> Result<Reply> {
        self.service.check_t3_caller(caller)?;
        if let Some(refusal) = gate::refusal(message) {
            return Ok(Reply { status: StatusCode::OK, headers: HeaderMap::new(), body: Some(refusal) });
        }
        let none = || Refusal::new(Code::CapabilityDenied, "T3 Code has given this thread no tools of its own.");
        let token = self.files.thread_token(caller.thread()).ok_or_else(none)?;
        let mirror = self.mirror().await?;
        let call = gate::forward(&mirror.client.server, &token, headers, message);
        Ok(self.service.stopping.run_until_cancelled(call).await.ok_or_else(Refusal::stopping)??)
    }
}

fn describe(status: &mut Status, server: &Server) {
    status.url = Some(server.runtime.origin.origin().ascii_serialization());
    (status.version, status.protocol) = (Some(server.version.clone()), Some(server.protocol));
}

/// T3 shows a code in capitals, alone or at the end of a link.
fn pairing_code(given: Option<String>) -> Result<SecretString> {
    let given = given.unwrap_or_default();
    match given.rsplit("token=").next().unwrap_or_default().trim() {
        "" => Err(Refusal::invalid("a pairing code is needed. Make one with `t3 auth pairing create`")),
        code => Ok(code.to_uppercase().into()),
    }
}
