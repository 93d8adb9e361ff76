//! Builds the command that starts an agent: its program, folder, environment and sandbox.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    profile::{self, Extras},
    runner::Runner,
    workspace::Folders,
};
use crate::{
    kernel::context::agent_config::{BuiltIn, Profile},
    model::{InteractionMode, Project, ProjectId, SandboxSettings, Thread, ThreadId},
    sandbox::{self, Access, Mounted, Sandbox, THREAD_VARIABLE, paths},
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
    restricts: bool,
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
            SandboxKey { access, settings: project.sandbox.clone(), paths: paths.unwrap_or_default() }
        });
        Self {
            project: project.id.clone(),
            folders,
            has_workspace: thread.branch().is_some(),
            restricts: own_rules::restricts(modes),
            sandbox,
        }
    }
}

/// An agent's command, ready to spawn.
pub(super) struct Launch {
    pub name: String,
    pub built_in: Option<BuiltIn>,
    pub command: Command,
    pub folder: PathBuf,
    pub data_dir: PathBuf,
    pub extras: Extras,
    /// None unless it is confined.
    pub mounted: Option<Mounted>,
}

impl Launch {
    /// Completes `command`, which so far ends with the agent's program.
    pub fn new(
        profile: &Profile,
        mut command: Command,
        folder: PathBuf,
        data_dir: PathBuf,
        token: &str,
    ) -> Result<Self, String> {
        command.args(&profile.command.arguments).envs(&profile.env).current_dir(&folder).env("PWD", &folder);
        let extras = profile::apply(profile.built_in, &mut command, token, &data_dir)
            .map_err(|error| not_started(&profile.name, error))?;
        Ok(Self {
            name: profile.name.clone(),
            built_in: profile.built_in,
            command,
            folder,
            data_dir,
            extras,
            mounted: None,
        })
    }

    pub fn confined(self, profile: &Profile, mut sandbox: Sandbox) -> Result<Self, String> {
        sandbox.agent = self.built_in.map(|agent| agent.to_string());
        sandbox.variables.extend(profile.pass_env.iter().cloned());
        let (command, mounted) =
            sandbox.confine_and_track(&self.command).map_err(|error| not_started(&self.name, error))?;
        Ok(Self { command, mounted: Some(mounted), ..self })
    }

    /// The launch of the agent `name` for a thread whose credential is `token`. The error is shown as the run's result.
    pub fn for_thread(
        runner: &Runner,
        thread: &ThreadId,
        name: &str,
        boundary: &Boundary,
        conversation: Option<String>,
        token: &str,
    ) -> Result<Self, String> {
        let (service, config) = (&runner.service, &runner.service.config.agents);
        let profile = config.profile(name).ok_or_else(|| format!("The agent {name} is no longer in hallpass.toml."))?;
        let folder = boundary.folders.seen.clone();
        let data_dir =
            dunce::canonicalize(service.folder.path()).map_err(|error| format!("The data folder is gone: {error}."))?;
        if paths::is_within(&folder, &data_dir) {
            return Err(
                "The project's folder is inside hallpass's data folder, which no agent may see. Move it.".into()
            );
        }
        let command = agent_command(&profile.locate()?, thread, &runner.mcp_url);
        let mut launch = Self::new(&profile, command, folder, data_dir, token)?;
        // The profile may have replaced the exceptions.
        bypass_proxy(&mut launch.command, &runner.mcp_url);
        let (host, projects) = runner.host().map_err(|error| not_started(name, error))?;
        let users_codex_home = own_rules::codex_home(&profile).filter(|_| profile.built_in == Some(BuiltIn::Codex));
        if let Some(agent) = profile.built_in.filter(|_| boundary.restricts) {
            let own_home = sandbox::Folders::new(&launch.data_dir).home(&boundary.project);
            let others = launch
                .folder
                .ancestors()
                .map(|above| boundary.folders.on_disk(above))
                .chain([own_home])
                .map(|above| above.join(".codex"));
            let codex_homes: Vec<PathBuf> = others.chain(users_codex_home.clone()).collect();
            profile::switch_off_extensions(agent, &mut launch.command, &mut launch.extras, &codex_homes);
        }
        let Some(SandboxKey { access, .. }) = boundary.sandbox else {
            // Any program that a confined agent can write would otherwise run here with all of the user's access.
            host.trusted(launch.command.get_program().as_ref()).map_err(|error| not_started(name, error))?;
            return Ok(launch);
        };
        let project = projects.iter().find(|it| it.id == boundary.project).ok_or("The project has been deleted.")?;
        let sandbox = match boundary.has_workspace.then(|| host.workspace(&project.id, thread)) {
            Some(workspace) => {
                host.workspace_sandbox(project, &workspace.ok_or("The project's repository is gone.")?, access)
            }
            None => host.sandbox(project, access),
        };
        let mut sandbox = sandbox.map_err(|error| not_started(name, error))?;
        sandbox.conversation = conversation;
        // No setting switches off Codex's allow rules.
        let rules = users_codex_home
            .filter(|_| boundary.restricts)
            .and_then(|home| dunce::canonicalize(home.join("rules")).ok());
        sandbox.hidden.extend(rules);
        launch.confined(&profile, sandbox)
    }
}

fn not_started(agent: &str, cause: impl std::fmt::Display) -> String {
    format!("The agent {agent} could not be started: {cause}.")
}
