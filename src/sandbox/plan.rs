//! A sandbox with every path resolved: what the caller hands to the process that sets it up.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Folders, agent::AgentFiles, git::Repository, mounts::Mounts};
use crate::model::ProjectId;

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
    /// Whether the project's files can be written, and so git has to be guarded.
    pub writable: bool,
    pub repository: Option<Repository>,
}
