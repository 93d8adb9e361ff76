//! A sandbox with every path resolved: what the caller hands to the process that sets it up.

use std::{collections::BTreeMap, env, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    Folders,
    agent::SharedLogin,
    git::Checkout,
    mounts::Mounts,
    network::NetworkPlan,
    settings::{Copies, Destination, Learnt},
    stamp::Sources,
};
use crate::model::{ProjectId, SandboxSettings, ThreadId};

/// The first argument of the hallpass process that sets a sandbox up, and stays outside it.
pub(super) const SUPERVISOR: &str = "sandbox-supervisor";
/// With a number, holds that part of the plan, as JSON. Linux limits one variable to 128 KiB.
const PLAN_VARIABLE: &str = "HALLPASS_SANDBOX_PLAN_";
const PART_BYTES: usize = 100_000;
/// Holds the thread's id in every agent that hallpass starts.
pub(crate) const THREAD_VARIABLE: &str = "HALLPASS_THREAD";
pub(super) const FUSE_DEVICE: &str = "/dev/fuse";
pub(super) const RESOLV_CONF: &str = "/etc/resolv.conf";
/// The sandbox's own `resolv.conf` is here too. Its mount in `/etc` falls off when the user's file is replaced.
pub(super) const SPARE_RESOLV_CONF: &str = "/run/resolv.conf";
/// Starts the name of each of the command's variables on its way in, so that none can act on a process outside.
pub(super) const VARIABLE_PREFIX: &str = "HALLPASS_SANDBOX_ENV_";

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
    /// The project's folder as the user gave it, and without links.
    pub named_folder: PathBuf,
    pub project_folder: PathBuf,
    /// The thread on which its servers are shown.
    pub thread: Option<ThreadId>,
    pub servers: Servers,
    pub working_folder: PathBuf,
    pub mounts: Mounts,
    /// The folders of the other projects that are meant to be visible.
    pub visible_projects: Vec<PathBuf>,
    pub network: NetworkPlan,
    pub login: Option<SharedLogin>,
    pub makes_user_namespace: bool,
    /// The agent's settings of which the project has its own copies, each with that copy's path from its home.
    pub copied_settings: Vec<(PathBuf, PathBuf)>,
    pub git: GitPlan,
    /// What the user allowed the project when the plan was made.
    pub settings: SandboxSettings,
}

/// Who reaches the servers that run in a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Servers {
    /// The user and the other sandboxes in the project's folder, on the same port.
    Shared,
    /// The user alone, on a free port.
    Own,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct GitPlan {
    /// None for a sandbox with no home.
    pub copies: Option<Copies>,
    pub learnt: Learnt,
    pub filtered: Vec<FilteredFolder>,
    pub is_writable: bool,
    /// The places in the user's tree that mounts guard, and what that was worked out from.
    pub guarded: Vec<PathBuf>,
    pub guard_sources: Sources,
    pub submodules: Vec<PathBuf>,
}

/// A git folder of the user's, and the folder that holds what the sandbox has of its own there.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FilteredFolder {
    pub root: PathBuf,
    pub own: PathBuf,
}

impl GitPlan {
    /// The user's worktrees that the sandbox works in.
    pub fn checkouts(&self) -> Vec<Checkout> {
        let all = self.copies.iter().flat_map(|copies| &copies.checkouts);
        all.filter(|(_, to)| matches!(to, Destination::Filtered { .. })).map(|(checkout, _)| checkout.clone()).collect()
    }
}

impl Plan {
    pub fn variables(&self) -> io::Result<Vec<(String, String)>> {
        let (json, mut parts) = (serde_json::to_string(self)?, Vec::new());
        let mut rest = json.as_str();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            parts.push((format!("{PLAN_VARIABLE}{}", parts.len()), part.into()));
            rest = after;
        }
        Ok(parts)
    }

    pub fn from_variables() -> Option<Self> {
        let json: String = (0..).map_while(|part| env::var(format!("{PLAN_VARIABLE}{part}")).ok()).collect();
        serde_json::from_str(&json).ok()
    }
}

/// What it means, for the user, that the filter could not be mounted.
pub(super) fn read_only_git(cause: &io::Error) -> String {
    format!(
        "In the project's folder git can read but not commit, since the sandbox cannot use FUSE ({cause}). It needs \
         {FUSE_DEVICE} with mode 666, as the package fuse3 sets it, and no AppArmor profile that denies bubblewrap's \
         children the right to mount. Workspaces need neither"
    )
}

/// Each project as the server last published it.
pub(super) type Index = BTreeMap<ProjectId, Published>;

#[derive(Serialize, Deserialize)]
pub(super) struct Published {
    pub named_folder: PathBuf,
    pub folder: PathBuf,
    pub settings: SandboxSettings,
}
