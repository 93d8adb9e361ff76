//! A project's own home, as an agent's module fills it before the agent starts.

use std::{
    ffi::OsString,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{
    Host,
    dir::{Dir, lock},
    folders::{create_private, replace_file},
    host::Place,
};

/// No other start changes anything in it until this is dropped.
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
    pub fn trusted_search_path(&self, program: &Path) -> Option<OsString> {
        self.host.trusted(program).ok().map(|_| self.host.trusted_search_path())
    }
}
