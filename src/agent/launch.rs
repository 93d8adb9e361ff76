//! Builds the command that starts an agent: its program, folder, environment and sandbox.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    profile::{self, Extras},
    runner::Runner,
};
use crate::{
    model::{InteractionMode, Project, ProjectId, SandboxSettings, Thread, ThreadId},
    sandbox::{Access, Folders, Sandbox, paths},
    service::context::agent_config::{BuiltIn, Profile},
    service::hosts::own_rules,
};

/// Holds the thread's id in every agent that hallpass starts.
const THREAD_VARIABLE: &str = "HALLPASS_THREAD";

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

/// The canonical folder in which a project's agents work.
pub(super) fn folder_of(project: &Project) -> Result<PathBuf, String> {
    let path = project.path.as_ref().ok_or_else(|| format!("The project {} has no path. Give it one.", project.id))?;
    let folder = dunce::canonicalize(path).and_then(|folder| folder.read_dir().map(|_| folder));
    folder.map_err(|error| format!("The project's folder {path} cannot be used: {error}. Make it, or change the path."))
}

/// What is fixed when a thread's agent starts. When it changes, the agent has to be started again.
#[derive(Clone, PartialEq)]
pub(super) struct Boundary {
    project: ProjectId,
    /// Whether the thread's modes ask about or refuse anything, so that nothing may act around them.
    restricts: bool,
    pub sandbox: Option<SandboxKey>,
}

#[derive(Clone, PartialEq)]
pub(super) struct SandboxKey {
    access: Access,
    settings: SandboxSettings,
    covered: Vec<PathBuf>,
}

impl Boundary {
    pub fn of(runner: &Runner, thread: &Thread, project: &Project) -> Self {
        let modes = thread.modes.own();
        let access = if modes.interaction == InteractionMode::Plan { Access::Read } else { Access::Write };
        let sandbox = runner.service.config.agents.confines(project).then(|| {
            // Whatever fails here fails the launch too, which reports it.
            let covered = runner.host().ok().and_then(|(host, _)| Some(host.sandbox(project, access).ok()?.covered()));
            SandboxKey { access, settings: project.sandbox.clone(), covered: covered.unwrap_or_default() }
        });
        Self { project: project.id.clone(), restricts: own_rules::restricts(modes), sandbox }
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
        Ok(Self { name: profile.name.clone(), built_in: profile.built_in, command, folder, data_dir, extras })
    }

    pub fn confined(self, profile: &Profile, mut sandbox: Sandbox) -> Result<Self, String> {
        sandbox.agent = self.built_in.map(|agent| agent.to_string());
        sandbox.variables.extend(profile.pass_env.iter().cloned());
        let command = sandbox.confine(&self.command).map_err(|error| not_started(&self.name, error))?;
        Ok(Self { command, ..self })
    }

    /// The launch of the agent `name` for a thread whose credential is `token`. The error is shown as the run's result.
    pub fn for_thread(
        runner: &Runner,
        thread: &ThreadId,
        name: &str,
        folder: PathBuf,
        boundary: &Boundary,
        conversation: Option<String>,
        token: &str,
    ) -> Result<Self, String> {
        let (service, config) = (&runner.service, &runner.service.config.agents);
        let profile = config.profile(name).ok_or_else(|| format!("The agent {name} is no longer in hallpass.toml."))?;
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
            let own_home = Folders::new(&launch.data_dir).home(&boundary.project);
            let others = launch.folder.ancestors().chain([own_home.as_path()]).map(|above| above.join(".codex"));
            let codex_homes: Vec<PathBuf> = others.chain(users_codex_home.clone()).collect();
            profile::switch_off_extensions(agent, &mut launch.command, &mut launch.extras, &codex_homes);
        }
        let Some(SandboxKey { access, .. }) = boundary.sandbox else {
            // Any program that a confined agent can write would otherwise run here with all of the user's access.
            host.trusted(launch.command.get_program().as_ref()).map_err(|error| not_started(name, error))?;
            return Ok(launch);
        };
        let project = projects.iter().find(|it| it.id == boundary.project).ok_or("The project has been deleted.")?;
        let mut sandbox = host.sandbox(project, access).map_err(|error| not_started(name, error))?;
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
