//! Builds the command that starts an agent: its program, folder, environment and sandbox.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    confine::Bubblewrap,
    profile::{self, Extras},
    runner::Runner,
};
use crate::{
    model::{Project, ThreadId},
    service::agent_config::{BuiltIn, Profile},
};

/// Holds the thread's id in every agent that hallpass starts.
const THREAD_VARIABLE: &str = "HALLPASS_THREAD";

/// A command that runs `program` as the agent of `thread`, with none of the user's hallpass settings.
pub(crate) fn agent_command(
    program: &Path,
    thread: &ThreadId,
    bubblewrap: Option<&Bubblewrap>,
    in_terminal: bool,
) -> Command {
    let mut command = match bubblewrap {
        Some(bubblewrap) => {
            let mut command = bubblewrap.command(in_terminal);
            command.arg(program);
            command
        }
        None => Command::new(program),
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HALLPASS_")) {
        command.env_remove(name);
    }
    command.env(THREAD_VARIABLE, thread.as_str());
    command
}

/// The canonical folder in which a project's agents work.
pub(super) fn folder_of(project: &Project) -> Result<PathBuf, String> {
    let path = project.path.as_ref().ok_or_else(|| format!("The project {} has no path. Give it one.", project.id))?;
    let folder = Path::new(path).canonicalize().and_then(|folder| folder.read_dir().map(|_| folder));
    folder.map_err(|error| format!("The project's folder {path} cannot be used: {error}. Make it, or change the path."))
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
            .map_err(|error| format!("The agent {} could not be started: {error}.", profile.name))?;
        Ok(Self { name: profile.name.clone(), built_in: profile.built_in, command, folder, data_dir, extras })
    }

    /// The launch of the agent `name` for a thread whose credential is `token`. The error is shown as the run's result.
    pub fn for_thread(
        runner: &Runner,
        thread: &ThreadId,
        name: &str,
        folder: PathBuf,
        token: &str,
    ) -> Result<Self, String> {
        let (service, config) = (&runner.service, &runner.service.config.agents);
        let profile = config.profile(name).ok_or_else(|| format!("The agent {name} is no longer in hallpass.toml."))?;
        let data_dir =
            service.folder.path().canonicalize().map_err(|error| format!("The data folder is gone: {error}."))?;
        if folder.starts_with(&data_dir) {
            return Err(
                "The project's folder is inside hallpass's data folder, which no agent may see. Move it.".into()
            );
        }
        let command = agent_command(&profile.locate()?, thread, runner.bubblewrap.as_ref(), false);
        Self::new(&profile, command, folder, data_dir, token)
    }
}
