//! What the user has chosen for a project's sandbox.

use serde::{Deserialize, Serialize};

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
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self { confine: true, read_paths: vec![], write_paths: vec![], local_ports: vec![], pass_env: vec![] }
    }
}

impl super::Project {
    pub fn sandbox(&self) -> SandboxSettings {
        SandboxSettings::default()
    }
}
