//! Builds the command that starts an agent: its program, folder, environment and sandbox.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use super::{runner::Runner, workspace::Folders};
use crate::{
    agents::{self, Account, BuiltIn, Managed, Site, Starter, TOKEN_VARIABLE},
    kernel::context::agent_config::Profile,
    model::{InteractionMode, Project, ProjectId, SandboxSettings, Thread, ThreadId},
    sandbox::{Access, Mounted, Sandbox, THREAD_VARIABLE, paths},
    service::hosts::own_rules,
};

/// A command that runs `program` as the agent of `thread`, with none of the user's hallpass settings. It reaches
/// `server_url` directly, so that its credential goes to no proxy.
pub(crate) fn agent_command(program: &Path, thread: &ThreadId, server_url: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HALLPASS_")) {
        command.env_remove(name);
    }
    command.env(THREAD_VARIABLE, thread.as_str());
    bypass_proxy(&mut command, server_url);
    command
}

/// Adds the server to the exceptions that `command` has, in both spellings, since programs differ in which they read.
fn bypass_proxy(command: &mut Command, server_url: &str) {
    const NAMES: [&str; 2] = ["NO_PROXY", "no_proxy"];
    let Some(server) = url::Url::parse(server_url).ok().and_then(|url| url.host_str().map(str::to_owned)) else {
        return;
    };
    let lists = NAMES.map(|name| {
        let set = command.get_envs().find_map(|(set, value)| value.filter(|_| set == name).map(ToOwned::to_owned));
        set.or_else(|| env::var_os(name)).unwrap_or_default().to_string_lossy().into_owned()
    });
    let mut hosts = Vec::new();
    for host in lists.iter().flat_map(|list| list.split(',')).chain([&*server, server.trim_matches(['[', ']'])]) {
        if !host.trim().is_empty() && !hosts.contains(&host.trim()) {
            hosts.push(host.trim());
        }
    }
    // Most programs take `*` for every host only when it stands alone.
    let hosts = if hosts.contains(&"*") { "*".into() } else { hosts.join(",") };
    command.envs(NAMES.map(|name| (name, &hosts)));
}

/// What is fixed when a thread's agent starts. When it changes, the agent has to be started again.
#[derive(Clone, PartialEq)]
pub(super) struct Boundary {
    project: ProjectId,
    pub folders: Folders,
    has_workspace: bool,
    /// Whether the thread's modes ask about or refuse anything, so that nothing may act around them.
    pub restricts: bool,
    pub model: Option<String>,
    pub sandbox: Option<SandboxKey>,
}

#[derive(Clone, PartialEq)]
pub(super) struct SandboxKey {
    access: Access,
    settings: SandboxSettings,
    /// The given paths that exist, and the hidden ones among them.
    paths: Vec<PathBuf>,
}

impl Boundary {
    pub fn of(runner: &Runner, thread: &Thread, project: &Project, folders: Folders) -> Self {
        let modes = thread.modes.own();
        let access = if modes.interaction == InteractionMode::Plan { Access::Read } else { Access::Write };
        let sandbox = runner.service.config.agents.confines(project).then(|| {
            // Whatever fails here fails the launch too, which reports it.
            let paths = |sandbox: Sandbox| [sandbox.covered(), sandbox.read, sandbox.write].concat();
            let paths = runner.host().ok().and_then(|(host, _)| host.sandbox(project, access).ok().map(paths));
            SandboxKey { access, settings: project.sandbox.fixed_at_start(), paths: paths.unwrap_or_default() }
        });
        Self {
            project: project.id.clone(),
            folders,
            has_workspace: thread.branch().is_some(),
            restricts: own_rules::restricts(modes),
            model: thread.model.clone(),
            sandbox,
        }
    }
}

/// An agent's command, ready to spawn.
pub(super) struct Launch {
    pub command: Command,
    pub kept: Kept,
}

/// What lasts as long as the agent.
pub(super) struct Kept {
    pub name: String,
    pub built_in: Option<BuiltIn>,
    /// None for an agent that is not built in.
    pub managed: Option<Managed>,
    /// None unless it is confined.
    pub mounted: Option<Mounted>,
}

/// What an agent is started for.
pub(super) struct Purpose<'a> {
    pub thread: &'a ThreadId,
    pub folders: &'a Folders,
    pub restricts: bool,
    pub conversation: Option<&'a str>,
    /// The MCP endpoint, and the credential for it.
    pub server: Option<(&'a str, &'a str)>,
}

impl Launch {
    /// The error is shown as the run's result.
    pub fn new(profile: &Profile, program: &Path, purpose: &Purpose, sandbox: Option<Sandbox>) -> Result<Self, String> {
        // An agent's first start in a project copies its conversations.
        let made = tokio::task::block_in_place(|| Self::make(profile, program, purpose, sandbox));
        made.map_err(|error| not_started(&profile.name, format_args!("{error:#}")))
    }

    fn make(
        profile: &Profile,
        program: &Path,
        purpose: &Purpose,
        mut sandbox: Option<Sandbox>,
    ) -> anyhow::Result<Self> {
        let ((url, token), seen) = (purpose.server.unwrap_or_default(), &purpose.folders.seen);
        let mut command = agent_command(program, purpose.thread, url);
        command.args(&profile.command.arguments).envs(&profile.env).current_dir(seen).env("PWD", seen);
        // The profile may have replaced the exceptions.
        bypass_proxy(&mut command, url);
        let site = Site {
            account: Account::of(&command),
            folder: purpose.folders.on_disk(seen),
            is_confined: sandbox.is_some(),
        };
        if let Some(sandbox) = &mut sandbox {
            sandbox.variables.extend(profile.pass_env.iter().cloned());
            if let Some(agent) = profile.built_in.or_else(|| BuiltIn::started_by(&command)) {
                agents::equip(agent, sandbox, &mut command, Starter::Program(purpose.conversation))?;
            }
        }
        let manage = |agent| agents::manage(agent, site, seen, purpose.restricts, &mut command, sandbox.as_mut());
        let managed = profile.built_in.map(manage).transpose()?;
        if managed.as_ref().is_none_or(|managed| managed.acp.names_token) {
            command.env(TOKEN_VARIABLE, token);
        }
        let (confined, mounted) = sandbox.map(|sandbox| sandbox.confine_and_track(&command)).transpose()?.unzip();
        let kept = Kept { name: profile.name.clone(), built_in: profile.built_in, managed, mounted };
        Ok(Self { command: confined.unwrap_or(command), kept })
    }

    /// The launch of an agent in its thread's boundary.
    pub fn for_thread(
        runner: &Runner,
        profile: &Profile,
        boundary: &Boundary,
        purpose: &Purpose,
    ) -> Result<Self, String> {
        let (name, program) = (&profile.name, profile.locate()?);
        if paths::is_within(&boundary.folders.seen, &paths::real_path(runner.service.folder.path())) {
            return Err(
                "The project's folder is inside hallpass's data folder, which no agent may see. Move it.".into()
            );
        }
        let (host, projects) = runner.host().map_err(|error| not_started(name, error))?;
        let Some(SandboxKey { access, .. }) = boundary.sandbox else {
            // Any program that a confined agent can write would otherwise run here with all of the user's access.
            host.trusted(&program).map_err(|error| not_started(name, error))?;
            return Self::new(profile, &program, purpose, None);
        };
        let project = projects.iter().find(|it| it.id == boundary.project).ok_or("The project has been deleted.")?;
        let sandbox = match boundary.has_workspace.then(|| host.workspace(&project.id, purpose.thread)) {
            Some(workspace) => {
                host.workspace_sandbox(project, &workspace.ok_or("The project's repository is gone.")?, access)
            }
            None => host.sandbox(project, access),
        };
        Self::new(profile, &program, purpose, Some(sandbox.map_err(|error| not_started(name, error))?))
    }
}

fn not_started(agent: &str, cause: impl std::fmt::Display) -> String {
    format!("The agent {agent} could not be started: {cause}.")
}
