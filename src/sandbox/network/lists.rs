//! What the user has allowed, as the server publishes it for running sandboxes.

use std::{collections::BTreeMap, fs, io};

use serde::{Deserialize, Serialize};

use crate::{
    model::{HostRule, Network, ProjectId},
    sandbox::{Folders, folders::replace_file},
};

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lists {
    pub every_project: Vec<HostRule>,
    /// A project that is missing has the default.
    pub projects: BTreeMap<ProjectId, ProjectLists>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct ProjectLists {
    /// Within the limits.
    pub network: Network,
    pub hosts: Vec<HostRule>,
    pub local_ports: Vec<u16>,
    /// The user wants to hear no more of these.
    pub dismissed: Vec<HostRule>,
}

impl Default for ProjectLists {
    fn default() -> Self {
        Self { network: Network::Listed, hosts: Vec::new(), local_ports: Vec::new(), dismissed: Vec::new() }
    }
}

impl Lists {
    /// A file that is missing or damaged allows nothing.
    pub fn read(folders: &Folders) -> Self {
        serde_json::from_slice(&fs::read(folders.network_lists()).unwrap_or_default()).unwrap_or_default()
    }

    pub fn publish(mut self, folders: &Folders) -> io::Result<()> {
        self.projects.retain(|_, lists| *lists != ProjectLists::default());
        if self == Self::read(folders) {
            return Ok(());
        }
        // With no room for the new lists, having none is safer than keeping the old.
        replace_file(&folders.network_lists(), &serde_json::to_vec(&self)?)
            .inspect_err(|_| drop(fs::remove_file(folders.network_lists())))
    }
}
