//! The folder beside the data folder that holds what belongs to each project's sandbox.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::paths::{entries, real_path};
use crate::model::ProjectId;

/// `DATA-sandboxes`, for the data folder `DATA`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Folders(PathBuf);

impl Folders {
    pub fn new(data_dir: &Path) -> Self {
        let mut name = real_path(data_dir).into_os_string();
        name.push("-sandboxes");
        Self(real_path(Path::new(&name)))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// No sandbox sees this folder itself, only some of those in it.
    pub fn project(&self, id: &ProjectId) -> PathBuf {
        self.0.join("projects").join(id.as_str())
    }

    /// Mounted in place of the user's home folder.
    pub fn home(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("home")
    }

    pub(super) fn tmp(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("tmp")
    }

    pub(super) fn runtime(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("run")
    }

    /// Holds a folder for each started thread that has, or had, a workspace.
    pub fn workspaces(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("workspaces")
    }

    /// Where releases of format 2 made worktrees.
    pub fn worktrees(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("worktrees")
    }

    /// The server's copies of the files that threads have sent. No sandbox sees it.
    pub fn sent_files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// The files that a linked environment has put here for a message that is still to come.
    pub fn uploads(&self) -> PathBuf {
        self.0.join("uploads")
    }

    /// The files that the project's threads have been given. Its sandboxes read them at this same path.
    pub fn received(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("received")
    }

    /// That folder of every project that has one, deleted projects included.
    pub fn all_received(&self) -> impl Iterator<Item = PathBuf> {
        let projects = entries(&self.0.join("projects")).filter_map(|it| it.file_name()?.to_str()?.parse().ok());
        projects.map(|id| self.received(&id))
    }

    pub(super) fn first_sight(&self, id: &ProjectId) -> PathBuf {
        self.project(id).join("repositories.json")
    }

    pub(super) fn servers(&self) -> PathBuf {
        self.0.join("servers")
    }

    /// Running sandboxes learn from this file of a new project, and of a change to their own.
    pub(super) fn index(&self) -> PathBuf {
        self.0.join("projects.json")
    }

    /// Running sandboxes learn from this file which hosts they may reach.
    pub(super) fn network_lists(&self) -> PathBuf {
        self.0.join("network.json")
    }

    /// Supervisors leave their reports of the network here.
    pub fn network_reports(&self) -> PathBuf {
        self.0.join("reports")
    }

    /// Files that sandboxes get in place of those in `/etc`.
    pub(super) fn etc(&self) -> PathBuf {
        self.0.join("etc")
    }
}

/// An entry of `folder` that stands for `path`.
pub(super) fn named_for(folder: &Path, path: &Path) -> PathBuf {
    folder.join(hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..12]))
}

/// Makes a folder and those above it, closed to other accounts.
pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Gives `file` this content in one step and with mode 0600, unless it has it already.
pub(crate) fn replace_file(file: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(file).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    io::Write::write_all(&mut new, content)?;
    new.as_file().sync_data()?;
    new.persist(file)?;
    Ok(())
}
