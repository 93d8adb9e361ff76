//! What the user has chosen for a project's sandbox.

use serde::{Deserialize, Serialize};

use super::{HostRule, Network, word::string_enum};

string_enum! {
    /// Tools of T3 Code's that act outside the sandbox, as the user.
    pub(crate) enum T3Tools {
        /// Its browser, which reaches every address and file that the user does.
        Previews = "previews",
        /// Simulators and emulators, which all projects share.
        Devices = "devices",
        /// Making a worktree, which runs the project's hooks and setup script.
        Worktrees = "worktrees",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct SandboxSettings {
    /// Whether the project's agents run in its sandbox. An unconfined agent can do all that the user can.
    pub confine: bool,
    /// More files and folders that its agents may read.
    pub read_paths: Vec<String>,
    /// More files and folders that its agents may read and write.
    pub write_paths: Vec<String>,
    /// Ports of this machine to which its agents may connect.
    pub local_ports: Vec<u16>,
    /// Names of more environment variables that its agents inherit.
    pub pass_env: Vec<String>,
    /// The tools of T3 Code's that its agents get although they act outside the sandbox.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub t3_tools: Vec<T3Tools>,
    pub network: Network,
    /// What its agents may reach besides their model's provider.
    pub hosts: Vec<HostRule>,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            confine: true,
            read_paths: vec![],
            write_paths: vec![],
            local_ports: vec![],
            pass_env: vec![],
            t3_tools: vec![],
            network: Network::Listed,
            hosts: vec![],
        }
    }
}

impl SandboxSettings {
    /// Without what a running sandbox follows by itself.
    pub fn fixed_at_start(&self) -> Self {
        Self { network: Network::Listed, hosts: vec![], ..self.clone() }
    }

    /// Whether these give a project's agents all that `earlier` gave them when they started.
    #[cfg(target_os = "linux")]
    pub fn allows_all_of(&self, earlier: &Self) -> bool {
        let may_read = |path| self.read_paths.contains(path) || self.write_paths.contains(path);
        !self.confine
            || earlier.read_paths.iter().all(may_read)
                && earlier.write_paths.iter().all(|path| self.write_paths.contains(path))
                && earlier.local_ports.iter().all(|port| self.local_ports.contains(port))
                && earlier.pass_env.iter().all(|name| self.pass_env.contains(name))
    }
}
