//! Turns a worktree that a release of format 2 made into a workspace, in its place and with all that it holds.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{
    job::{Job, delete},
    skeleton::{self, Head},
};
use crate::sandbox::{
    ClonedRepository, Returned, Stage,
    dir::Dir,
    git::Repository,
    paths::{self, is_folder},
};

/// What ties a worktree to its repository, or is written anew. The rest, such as the index or a merge in progress, is kept.
const NOT_KEPT: [&str; 8] = ["HEAD", "commondir", "gitdir", "locked", "config.worktree", "refs", "reftable", "modules"];

impl Job<'_> {
    pub(super) async fn adopt_worktree(&mut self, branch: &str) -> Result<()> {
        let new_git_dir = self.workspace.folder.join("git");
        if self.workspace.was_worktree() && self.workspace.state.stage == Stage::Absent {
            self.write_git_dir(branch)?;
        }
        // It is there from the moment that the record is saved until the last step.
        let note = self.workspace.folder.join("worktree");
        let Some(old_git_dir) = paths::read_text(&note).filter(|_| self.workspace.state.stage != Stage::Absent) else {
            return Ok(());
        };
        if new_git_dir.exists() {
            let tree = Dir::open(&self.workspace.tree)?;
            tree.remove(".git".as_ref())?;
            fs::rename(new_git_dir, tree.entry(".git"))?;
        }
        // Once the repository has forgotten the worktree, its `git gc` may drop what is only staged or on no branch.
        self.connect()?;
        let top = self.workspace.state.clones.first().context("the workspace's record is damaged")?;
        let keep = ["pack-objects", "--quiet", "--revs", "--indexed-objects", ".git/objects/pack/pack"];
        self.git(top, &keep, &format!("HEAD\n^{}\n", top.base)).await?;
        // The submodules that the user checked out in it still live there.
        let old_git_dir = PathBuf::from(old_git_dir);
        if !old_git_dir.join("modules").exists() {
            delete(&old_git_dir)?;
        }
        Ok(fs::remove_file(note)?)
    }

    fn write_git_dir(&mut self, branch: &str) -> Result<()> {
        let (tree, users) = (self.workspace.tree.clone(), self.workspace.users.clone());
        let worktree = Repository::at(&tree).filter(|it| is_folder(&tree) && it.common == users.repository.common);
        let lock = worktree.as_ref().and_then(|worktree| paths::read_text(&worktree.git_dir.join("locked")));
        // git was stopped while it made it, so no agent has worked in it.
        if lock.is_some_and(|reason| reason.trim() == "initializing") || paths::entries(&tree).next().is_none() {
            worktree.map_or(Ok(()), |worktree| delete(&worktree.git_dir))?;
            self.discard_tree()?;
            self.workspace.tree = self.workspace.folder.join("tree");
            return Ok(());
        }
        let worktree = worktree.with_context(|| {
            format!(
                "{} is not a worktree of the project's repository. Move it away or, if the repository has moved, run \
                 `git worktree repair` on it",
                tree.display()
            )
        })?;
        let commit = self.find(&worktree, "HEAD")?.context("the worktree has no commit checked out")?;
        let checked_out = self.ask(&worktree, &["symbolic-ref", "--quiet", "HEAD"])?;
        let head = match checked_out.strip_prefix("refs/heads/") {
            Some(name) => Head::Branch { name, commit: &commit },
            None => Head::Detached(&commit),
        };
        delete(&self.workspace.folder.join("git"))?;
        let (old, new) = (Dir::open(&worktree.git_dir)?, Dir::open(&self.workspace.folder)?.make("git".as_ref())?);
        fs::write(self.workspace.first_refs(), skeleton::write(&self.git, &worktree, head, &new)?)?;
        let kept = old.files(3).into_iter().filter(|file| NOT_KEPT.iter().all(|name| !file.starts_with(name)));
        kept.into_iter().try_for_each(|file| old.copy(&file, &new))?;

        let on_branch = self.find(&worktree, &format!("refs/heads/{branch}"))?;
        let tip = on_branch.clone().unwrap_or(commit);
        let base = Some(self.ask(&users.repository, &["merge-base", "HEAD", &tip])?).filter(|it| !it.is_empty());
        let returned = on_branch.map(|commit| Returned { branch: branch.into(), commit });
        fs::write(self.workspace.folder.join("worktree"), worktree.git_dir.as_os_str().as_encoded_bytes())?;
        self.workspace.state.branch = branch.into();
        self.workspace.state.clones =
            vec![ClonedRepository { path: PathBuf::new(), source: users, base: base.unwrap_or(tip), returned }];
        self.reach(Stage::Ready)
    }
}
