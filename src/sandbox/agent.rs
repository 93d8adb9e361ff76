//! What a sandbox is told of the agent in it. It knows no agent by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    folders::{create_private, named_for, replace_file},
    network::NamedServer,
};

/// What an agent gets beyond what every command does. A path inside starts with `$HOME` as it is spelt.
#[derive(Default)]
pub(crate) struct AgentNeeds {
    /// The variables that it inherits. A name that ends in `*` stands for every name that starts so.
    pub variables: Vec<String>,
    /// Its model's provider, and the proxies that the user's settings name. No confined agent can have added one.
    pub servers: BTreeSet<NamedServer>,
    /// Files and folders of the user's that it can read, each with its path inside. Some may not exist.
    pub shown: Vec<(PathBuf, PathBuf)>,
    /// Files of which the project has a copy that it can change, each with that copy's path from the project's home.
    pub copied: Vec<(PathBuf, PathBuf)>,
    /// What it finds, read-only, at these paths inside. That outranks all that is shown.
    pub given: BTreeMap<PathBuf, Given>,
    /// The user's files from which those were made.
    pub watched: Vec<PathBuf>,
    pub login: Option<SharedLogin>,
    /// A shell command that runs inside before it, with its program as `$0`.
    pub first: Option<String>,
    /// Whether it runs its commands in a user namespace of its own. For that, root needs the capability SETFCAP.
    pub makes_user_namespace: bool,
}

pub(crate) enum Given {
    File(String),
    EmptyFolder,
    /// This folder, which the caller has made.
    Folder(PathBuf),
}

/// A file of tokens, of which each project has a copy that is kept in step with the user's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SharedLogin {
    pub users: PathBuf,
    /// The copy's path from the project's home.
    pub in_home: PathBuf,
    /// The fields that come back out when the agent refreshes its login.
    pub refreshed_fields: Vec<String>,
}

impl AgentNeeds {
    pub fn give(&mut self, inside: PathBuf, given: Given) {
        self.given.insert(inside, given);
    }
}

impl Given {
    /// Makes what is to be mounted at `inside`, in `store`, and gives its path.
    pub(super) fn make(&self, store: &Path, inside: &Path) -> io::Result<PathBuf> {
        let path = named_for(store, inside);
        match self {
            Self::File(text) => replace_file(&path, text.as_bytes()).map(|()| path),
            Self::EmptyFolder => create_private(&path).map(|()| path),
            Self::Folder(folder) => Ok(folder.clone()),
        }
    }
}
