//! What the commands that run a program in a project's sandbox share.

use std::process::{Command, ExitStatus};

use anyhow::{Context as _, Result};

use super::{
    client::Client,
    context::Context,
    output::{self, Exit},
};
use crate::{
    kernel::context::{agent_config::AgentConfig, config::Config},
    model::{Project, ThreadId},
    sandbox::{Access, Host, Sandbox},
};

/// The running server's projects, and the machine that their sandboxes share.
pub(super) struct Projects {
    pub all: Vec<Project>,
    pub host: Host,
    config: AgentConfig,
}

impl Projects {
    pub async fn load(context: &Context, api: &Client) -> Result<Self> {
        let all: Vec<Project> = api.list("/projects").await?;
        let config = Config::load(&context.folder)?.agents;
        Ok(Self { host: Host::new(context.folder.path(), &all, &api.info.url)?.confining(config.confine), all, config })
    }

    /// As [`Self::load`], with the variables that the server's agents get in place of this terminal's.
    pub async fn of_server(context: &Context, api: &Client) -> Result<Self> {
        let projects = Self::load(context, api).await?;
        Ok(Self { host: projects.host.seen_by(api.info.pid), ..projects })
    }

    /// The sandbox for the agents of a project, unless the user has chosen that they have none.
    pub fn sandbox(&self, id: &str) -> Result<Option<Sandbox<'_>>> {
        let project = self.get(id)?;
        Ok(self.is_confined(id)?.then(|| self.host.sandbox(project, Access::Write)).transpose()?)
    }

    pub fn is_confined(&self, id: &str) -> Result<bool> {
        Ok(self.confines(self.get(id)?))
    }

    pub fn confines(&self, project: &Project) -> bool {
        self.config.confines(project)
    }

    pub fn get(&self, id: &str) -> Result<&Project> {
        let found = self.all.iter().find(|project| project.id.as_str() == id);
        found.with_context(|| format!("there is no project {id}; `hallpass project list` shows them"))
    }
}

/// The thread of that name. A deleted one, whose workspace may have been kept, has only its id.
pub(super) async fn thread_with_workspace(api: &Client, name: &str) -> Result<ThreadId> {
    api.thread(name).await.or_else(|error| name.trim().parse().or(Err(error)))
}

/// Confines a joined agent, which starts in this folder or, if the sandbox lacks that, in the project's.
pub(super) fn confine_here(sandbox: Sandbox, mut command: Command) -> Result<Command> {
    let here = std::env::current_dir()?;
    if sandbox.holds(&here) {
        command.current_dir(here);
    } else {
        output::warn(&format!("starting in the project's folder, {}", sandbox.folder().display()));
    }
    Ok(sandbox.confine(&command)?)
}

/// Runs `command` in the user's terminal, and ends with its exit status.
pub(super) async fn run_in_foreground(command: Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let status = wait_or_stop(command.into()).await.with_context(|| format!("cannot run {}", program.display()))?;
    Exit::like(Some(status))
}

/// Passes a request to stop on as SIGTERM, so that the program can restore the terminal. Ctrl-C is its own business.
#[cfg(unix)]
async fn wait_or_stop(mut command: tokio::process::Command) -> std::io::Result<ExitStatus> {
    use rustix::process::{Pid, Signal, kill_process};
    use tokio::signal::unix::{SignalKind, signal};
    const GRACE: std::time::Duration = std::time::Duration::from_secs(10);

    drop(signal(SignalKind::interrupt())?);
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = command.kill_on_drop(true).spawn()?;
    tokio::select! {
        status = child.wait() => return status,
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    if let Some(process) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(process, Signal::TERM)?;
    }
    tokio::time::timeout(GRACE, child.wait()).await?
}

#[cfg(not(unix))]
async fn wait_or_stop(mut command: tokio::process::Command) -> std::io::Result<ExitStatus> {
    let _ignored = tokio::signal::windows::ctrl_c()?;
    command.status().await
}
