//! What a sandbox is told of the agent in it. It knows no agent by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Host,
    dir::{Dir, lock},
    folders::{create_private, named_for, replace_file},
    host::Place,
};

/// What an agent gets beyond what every command does. A path inside starts with `$HOME` as it is spelt.
#[derive(Default)]
pub(crate) struct AgentNeeds {
    /// The variables that it inherits. A name that ends in `*` stands for every name that starts so.
    pub variables: Vec<String>,
    /// The ports of the proxies and model servers on this machine that the user's settings name.
    pub local_ports: BTreeSet<u16>,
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

/// A project's own home, in which no other start changes anything until this is dropped.
pub(crate) struct OwnHome<'a> {
    pub dir: Dir,
    host: &'a Host,
    place: &'a Place,
    _lock: File,
}

impl<'a> OwnHome<'a> {
    pub(super) fn open(host: &'a Host, place: &'a Place) -> io::Result<Self> {
        let home = host.folders.home(&place.project);
        create_private(&home)?;
        let lock = lock(&host.folders.project(&place.project).join("lock"))?;
        Ok(Self { dir: Dir::open(&home)?, host, place, _lock: lock })
    }

    pub fn project_folder(&self) -> &Path {
        &self.place.folder
    }

    /// That, and the other worktrees of its repository. T3 Code gives a thread one outside the project's folder.
    pub fn project_folders(&self) -> Vec<PathBuf> {
        let repository = self.place.repository.as_ref().filter(|repository| repository.top == self.place.folder);
        let worktrees =
            repository.into_iter().flat_map(|it| it.worktrees().into_iter().filter(|top| it.has_worktree(top)));
        worktrees.chain([self.place.folder.clone()]).collect()
    }

    /// Runs `import`, unless that has succeeded before for this folder of the home and this conversation.
    pub fn once(
        &self,
        folder: &Path,
        conversation: Option<&str>,
        import: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let name = hex::encode(Sha256::digest(conversation.unwrap_or_default()));
        let done = self.host.folders.project(&self.place.project).join("imported").join(folder).join(name);
        if done.exists() { Ok(()) } else { import().and_then(|()| replace_file(&done, b"")) }
    }

    /// The `PATH` with which `program` may be run outside any sandbox. None if a confined agent can change it.
    pub fn trusted_search_path(&self, program: &Path) -> Option<std::ffi::OsString> {
        self.host.trusted(program).ok().map(|_| self.host.trusted_search_path())
    }
}
