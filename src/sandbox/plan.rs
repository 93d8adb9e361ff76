//! A sandbox with every path resolved: what the caller hands to the process that sets it up.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Folders, agent::AgentFiles, mounts::Mounts};
use crate::model::{ProjectId, SandboxSettings};

/// The first argument of the hallpass process that sets a sandbox up, and stays outside it.
pub(super) const SUPERVISOR: &str = "sandbox-supervisor";
/// Holds the plan, as JSON.
pub(super) const PLAN_VARIABLE: &str = "HALLPASS_SANDBOX_PLAN";
/// Starts the name of each of the command's variables on its way in, so that none can act on a process outside.
pub(super) const VARIABLE_PREFIX: &str = "HALLPASS_SANDBOX_ENV_";
/// The one part of the data folder that agents see, read-only: settings that they must load and must not change.
pub(crate) const PROFILES: &str = "profiles";

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Plan {
    pub bwrap: PathBuf,
    pub hallpass: PathBuf,
    /// The user's home folder, which the project's own covers.
    pub home: PathBuf,
    pub data_dir: PathBuf,
    pub folders: Folders,
    pub project: ProjectId,
    pub project_folder: PathBuf,
    pub working_folder: PathBuf,
    pub mounts: Mounts,
    /// The folders of the other projects that are meant to be visible.
    pub visible_projects: Vec<PathBuf>,
    pub local_ports: BTreeSet<u16>,
    /// The agent that the command starts, if it is a known one.
    pub agent: Option<AgentFiles>,
    /// The agent's settings files of which the project has its own copies.
    pub copied_settings: Vec<PathBuf>,
    /// The conversation that the agent is about to resume, if that is known.
    pub conversation: Option<String>,
    /// The `PATH` with which the command's program may be run outside too. None if a confined agent can change it.
    pub trusted_path: Option<String>,
    /// The folders in and around which git is guarded.
    pub git_roots: Vec<PathBuf>,
    /// What the user allowed the project at `made_at`.
    pub settings: SandboxSettings,
    pub made_at: SystemTime,
}

/// The folder and settings of each project, as the server last published them.
pub(super) type Index = BTreeMap<ProjectId, (PathBuf, SandboxSettings)>;
