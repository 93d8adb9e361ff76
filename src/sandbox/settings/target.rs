//! Where one copy goes, and what is learnt while copying.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::sandbox::{
    dir::Dir,
    folders::{create_private, named_for},
    network::NamedServer,
    stamp::Sources,
};

/// What was learnt while copying.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Learnt {
    pub sources: Sources,
    /// The files that git's settings are in or include, under any condition, and whether or not they exist. Also
    /// the untracked files to which hooks are links.
    pub included: Vec<PathBuf>,
    /// The untracked folders in a worktree from which git runs hooks.
    pub hooks: Vec<PathBuf>,
    /// Other files and folders that the settings name, and that should be shown.
    pub named: Vec<PathBuf>,
    /// The proxies in those of git's settings that no agent can change.
    pub git_proxies: BTreeSet<NamedServer>,
    /// The proxies and registries that the package managers' settings name, each with the file that does.
    pub package_servers: BTreeSet<(PathBuf, NamedServer)>,
    /// What differs from outside, and how to change that, for the user.
    pub differences: BTreeSet<String>,
}

/// A folder that an agent can write, and a path in it.
pub(super) struct Target<'a> {
    pub root: &'a Path,
    pub path: PathBuf,
    /// Where the record of the last copy is kept.
    pub records: &'a Path,
}

impl Target<'_> {
    pub fn open_root(&self) -> io::Result<Dir> {
        create_private(self.root)?;
        Dir::open(self.root)
    }

    /// What the user had at the last copy.
    pub fn last<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(self.record()).ok()?).ok()
    }

    /// It need not be durable: without it, the next copy is made afresh.
    pub fn remember(&self, users: &impl Serialize) -> io::Result<()> {
        create_private(self.records)?;
        fs::write(self.record(), serde_json::to_vec(users)?)
    }

    fn record(&self) -> PathBuf {
        named_for(self.records, &self.root.join(&self.path))
    }
}
