//! Opening, from outside, a file that an agent names. It must be one that the agent could read itself, as it is.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    Host, Workspace,
    dir::Dir,
    paths::{self, without_dots},
};
use crate::model::ProjectId;

impl Host {
    /// The regular file that an agent of `project` means by `named`, if it lies in that agent's `workspace`, else in the
    /// project's folder or another of its worktrees, or among the files that the project has received.
    pub fn open_own_file(&self, project: &ProjectId, workspace: Option<&Workspace>, named: &Path) -> Option<File> {
        let (root, path) = match workspace {
            _ if named.starts_with(self.folders.received(project)) => (self.folders.received(project), named.into()),
            Some(workspace) => (workspace.tree.clone(), self.in_workspace(project, workspace, named)?),
            None => self.in_folder(project, named)?,
        };
        let real = paths::resolve(&path).ok()?.real;
        let relative = real.strip_prefix(&root).ok()?;
        // The git folder that an agent sees has other settings than the user's, which may hold secrets.
        let is_gits = relative.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            || self.repository(project).is_some_and(|it| real.starts_with(&it.common) && !root.starts_with(&it.common));
        // No link is followed from here on, so one that has been swapped in since leads nowhere.
        if is_gits { None } else { Dir::open(&root).ok()?.file(relative) }
    }

    /// A confined agent sees its workspace in place of the user's checkout.
    fn in_workspace(&self, project: &ProjectId, workspace: &Workspace, named: &Path) -> Option<PathBuf> {
        let folder = workspace.working_folder(false);
        let in_checkout = named.strip_prefix(&workspace.users.repository.top).map(|rest| workspace.tree.join(rest));
        let in_folder = named.strip_prefix(&self.place_of(project)?.named_folder).map(|rest| folder.join(rest));
        Some(in_checkout.or(in_folder).unwrap_or_else(|_| folder.join(named)))
    }

    /// The folder that the file must lie in, and its path.
    fn in_folder(&self, project: &ProjectId, named: &Path) -> Option<(PathBuf, PathBuf)> {
        let folder = self.resolve(&self.place_of(project)?.named_folder).ok()?;
        let path = folder.join(named);
        let worktree = self.worktree_around(&without_dots(&path)).filter(|share| share.project == *project);
        Some((worktree.map_or(folder, |share| share.path), path))
    }
}
