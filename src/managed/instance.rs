//! A running agent: its process, its credential and its conversation.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use secrecy::{ExposeSecret, SecretString};

use super::{
    handshake::{self, Setup},
    launch::{Boundary, Launch, agent_command},
    redact::Redactor,
    runner::Runner,
    session::{Fault, Session},
    table::Place,
};
use crate::{
    kernel::{
        context::agent_config::{AgentConfig, BuiltIn, Profile},
        identity::credentials::Lease,
    },
    model::{FailureKind, ThreadId},
    sandbox::{Mounted, Sandbox},
    service::hosts::{failures::Failure, managed::Conversation},
};

pub(super) struct Agent {
    pub session: Session,
    pub conversation: Conversation,
    pub data_dir: PathBuf,
    pub boundary: Boundary,
    pub built_in: Option<BuiltIn>,
    mounted: Option<Mounted>,
    lease: Lease,
}

impl Agent {
    /// Starts the agent and opens `earlier`, or a new conversation. The error is shown as the run's result.
    pub async fn start(
        runner: &Runner,
        thread: &ThreadId,
        name: &str,
        boundary: Boundary,
        earlier: Option<String>,
    ) -> Result<Self, Failure> {
        let lease = runner.service.lend_credential(runner.server, thread);
        let launch = Launch::for_thread(runner, thread, name, &boundary, earlier.clone(), lease.token.expose_secret());
        let mut launch = launch.map_err(cannot_start)?;
        let (data_dir, built_in, mounted) = (launch.data_dir.clone(), launch.built_in, launch.mounted.take());
        let opened = open(
            launch,
            Some((runner.mcp_url.clone(), lease.token.clone())),
            earlier,
            runner.service.config.agents.start_seconds,
        );
        let (session, id) = opened.await?;
        Ok(Self {
            session,
            conversation: Conversation { agent: name.into(), folder: boundary.folders.seen.clone(), id },
            data_dir,
            boundary,
            built_in,
            mounted,
            lease,
        })
    }

    /// Whether it still sees what is on the disk. If so, it gets the user's newest settings.
    pub fn catch_up(&mut self) -> bool {
        let folders = &self.boundary.folders;
        let is_current =
            folders.on_disk(&folders.seen).is_dir() && self.mounted.as_ref().is_none_or(Mounted::is_current);
        self.mounted.iter_mut().filter(|_| is_current).for_each(Mounted::update_settings);
        is_current
    }

    pub fn place(&self) -> Place<'_> {
        Place {
            folders: &self.boundary.folders,
            data_dir: &self.data_dir,
            is_confined: self.boundary.sandbox.is_some(),
        }
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.lease.token.clone())
    }

    /// Stops the agent. Returns the names of the commands that were still running.
    pub async fn stop(self) -> Vec<String> {
        drop(self.lease);
        self.session.stop().await
    }

    /// Stops the agent, and says what went wrong.
    pub async fn explain(self, fault: Fault) -> Failure {
        let redactor = self.redactor();
        explain(self.session, fault, &self.conversation.agent, self.built_in, &redactor).await
    }
}

/// Starts an agent in `folder`, with no credential, and stops it before any prompt.
pub(crate) async fn trial(
    profile: &Profile,
    program: &Path,
    folder: &Path,
    sandbox: Option<Sandbox<'_>>,
    config: &AgentConfig,
    data_dir: &Path,
) -> Result<(), String> {
    let command = agent_command(program, &ThreadId::generate(), "");
    let mut launch = Launch::new(profile, command, folder.into(), data_dir.into(), "")?;
    if let Some(sandbox) = sandbox {
        launch = launch.confined(profile, sandbox)?;
    }
    open(launch, None, None, config.start_seconds).await.map_err(|failure| failure.cause)?.0.stop().await;
    Ok(())
}

/// Spawns the agent and opens a conversation within `seconds`. Returns the session and the conversation's id.
async fn open(
    launch: Launch,
    server: Option<(String, SecretString)>,
    earlier: Option<String>,
    seconds: u32,
) -> Result<(Session, String), Failure> {
    let Launch { name, built_in, command, folder, extras, .. } = launch;
    let redactor = server.as_ref().map(|(_, token)| Redactor::new(token.clone())).unwrap_or_default();
    let spawned = Session::spawn(command, redactor.clone()).await;
    let mut session =
        spawned.map_err(|error| cannot_start(format!("The agent {name} could not be started: {error}.")))?;
    let setup = Setup { folder, server, extras, earlier, authenticates: built_in.is_none() };
    let opened = tokio::time::timeout(Duration::from_secs(seconds.into()), handshake::open(&mut session, setup)).await;
    match opened.unwrap_or_else(|_| Err(Fault::Other(format!("did not start within {seconds} s")))) {
        Ok(id) => Ok((session, id)),
        Err(fault) => Err(match explain(session, fault, &name, built_in, &redactor).await {
            // No message has reached it yet, so none is the cause.
            Failure { kind: FailureKind::Crash | FailureKind::Error, cause } => cannot_start(cause),
            failure => failure,
        }),
    }
}

async fn explain(
    session: Session,
    fault: Fault,
    name: &str,
    built_in: Option<BuiltIn>,
    redactor: &Redactor,
) -> Failure {
    let login = built_in.map_or("Log it in from a terminal.", BuiltIn::how_to_log_in);
    let Failure { kind, cause } = session.explain(fault, login).await;
    Failure { kind, cause: redactor.redact(&format!("The agent {name} {cause}")) }
}

fn cannot_start(cause: String) -> Failure {
    Failure { kind: FailureKind::CannotStart, cause }
}
