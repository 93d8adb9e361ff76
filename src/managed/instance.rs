//! A running agent: its process, its credential and its conversation.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use secrecy::ExposeSecret;

use super::{
    handshake::{self, Opened, Setup},
    launch::{Boundary, Kept, Launch, Purpose},
    redact::Redactor,
    runner::Runner,
    session::{Fault, Session},
    table::Place,
    workspace::Folders,
};
use crate::{
    agents::{BuiltIn, Managed},
    kernel::{
        context::agent_config::{AgentConfig, Profile},
        identity::credentials::Lease,
    },
    model::{FailureKind, ThreadId},
    sandbox::{Mounted, Sandbox, paths::real_path},
    service::hosts::{failures::Failure, managed::Conversation},
};

pub(super) struct Agent {
    pub session: Session,
    pub conversation: Conversation,
    pub boundary: Boundary,
    data_dir: PathBuf,
    kept: Kept,
    lease: Lease,
}

impl Agent {
    /// Starts the agent and opens `earlier`, or a new conversation. The error is shown as the run's result.
    pub async fn start(
        runner: &Runner,
        thread: &ThreadId,
        profile: &Profile,
        boundary: Boundary,
        earlier: Option<&Conversation>,
    ) -> Result<Self, Failure> {
        let lease = runner.service.lend_credential(runner.server, thread);
        let server = Some((runner.mcp_url.as_str(), lease.token.expose_secret()));
        let (folders, conversation) = (&boundary.folders, earlier.map(|it| it.id.as_str()));
        let purpose = Purpose { thread, folders, restricts: boundary.restricts, conversation, server };
        let Launch { command, kept } =
            Launch::for_thread(runner, profile, &boundary, &purpose).map_err(cannot_start)?;

        let own_model = earlier.and_then(|it| it.own_model.clone());
        let model = boundary.model.as_deref().or(own_model.as_deref());
        let setup = Setup { purpose: &purpose, acp: kept.managed.as_ref().map(|it| &it.acp), model };
        let redactor = Redactor::new(lease.token.clone());
        let (session, opened) = open(command, &kept, setup, redactor, &runner.service.config.agents).await?;
        let own_model = own_model.or(opened.first_model).filter(|_| boundary.model.is_some());
        let cost = earlier.filter(|it| it.id == opened.id).map_or(0.0, |it| it.cost);
        let conversation =
            Conversation { agent: profile.name.clone(), folder: folders.seen.clone(), id: opened.id, own_model, cost };
        Ok(Self { session, conversation, data_dir: real_path(runner.service.folder.path()), boundary, kept, lease })
    }

    /// Whether it still sees what is on the disk. If so, it gets the user's newest settings.
    pub fn catch_up(&mut self) -> bool {
        let (folders, Kept { managed, mounted, .. }) = (&self.boundary.folders, &mut self.kept);
        let is_current = folders.on_disk(&folders.seen).is_dir()
            && mounted.as_ref().is_none_or(Mounted::is_current)
            && managed.as_ref().is_none_or(Managed::is_current);
        mounted.iter_mut().filter(|_| is_current).for_each(Mounted::update_settings);
        is_current
    }

    pub fn built_in(&self) -> Option<BuiltIn> {
        self.kept.built_in
    }

    /// Whether it was started in a mode in which it asks nothing.
    pub fn is_unasked(&self) -> bool {
        self.kept.managed.as_ref().is_some_and(|managed| managed.acp.is_unasked)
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
        explain(self.session, fault, &self.kept, &redactor).await
    }
}

/// Starts an agent in `folder` as for a thread in `approval-required`, with no credential, and stops it before any prompt.
pub(crate) async fn trial(
    profile: &Profile,
    program: &Path,
    folder: &Path,
    sandbox: Option<Sandbox<'_>>,
    config: &AgentConfig,
) -> Result<(), String> {
    let (thread, folders) = (&ThreadId::generate(), &Folders { seen: folder.into(), moved: None });
    let purpose = Purpose { thread, folders, restricts: true, conversation: None, server: None };
    let Launch { command, kept } = Launch::new(profile, program, &purpose, sandbox)?;
    let setup = Setup { purpose: &purpose, acp: kept.managed.as_ref().map(|it| &it.acp), model: None };
    let opened = open(command, &kept, setup, Redactor::default(), config).await;
    opened.map_err(|failure| failure.cause)?.0.stop().await;
    Ok(())
}

/// Spawns the agent, and opens a conversation within `start_seconds`.
async fn open(
    command: std::process::Command,
    kept: &Kept,
    setup: Setup<'_>,
    redactor: Redactor,
    config: &AgentConfig,
) -> Result<(Session, Opened), Failure> {
    let (spawned, seconds) = (Session::spawn(command, redactor.clone()).await, config.start_seconds);
    let mut session =
        spawned.map_err(|error| cannot_start(format!("The agent {} could not be started: {error}.", kept.name)))?;
    let opened = tokio::time::timeout(Duration::from_secs(seconds.into()), handshake::open(&mut session, setup)).await;
    match opened.unwrap_or_else(|_| Err(Fault::Other(format!("did not start within {seconds} s")))) {
        Ok(opened) => Ok((session, opened)),
        Err(fault) => Err(match explain(session, fault, kept, &redactor).await {
            // No message has reached it yet, so none is the cause.
            Failure { kind: FailureKind::Crash | FailureKind::Error, cause } => cannot_start(cause),
            failure => failure,
        }),
    }
}

async fn explain(session: Session, fault: Fault, kept: &Kept, redactor: &Redactor) -> Failure {
    let login = kept.built_in.map_or("Log it in from a terminal.", |agent| agent.facts().how_to_log_in);
    let Failure { kind, cause } = session.explain(fault, login).await;
    Failure { kind, cause: redactor.redact(&format!("The agent {} {cause}", kept.name)) }
}

pub(super) fn cannot_start(cause: String) -> Failure {
    Failure { kind: FailureKind::CannotStart, cause }
}
