//! Makes a workspace that is ready to work in.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tokio::task::block_in_place;

use super::{
    job::{Job, delete, run},
    skeleton::{self, Head},
};
use crate::sandbox::{ClonedRepository, Returned, Stage, dir::Dir, git::Checkout};

/// Lists the ignored files that a new worktree gets, in gitignore's syntax.
const INCLUDE_FILE: &str = ".worktreeinclude";

impl Job<'_> {
    /// `has_worked` if the thread's agent has had a turn, and so may remember files that are no longer there.
    /// `base` is the commit that the thread's starter chose.
    pub async fn prepare(&mut self, branch: &str, base: Option<&str>, has_worked: bool) -> Result<()> {
        self.adopt_worktree(branch).await?;
        if self.workspace.state.stage != Stage::Absent && self.workspace.tree.symlink_metadata().is_err() {
            self.notes
                .push("The workspace had been deleted, with whatever was not on its branch. It was made again.".into());
            self.workspace.state.stage = Stage::Absent;
        }
        if self.workspace.state.stage == Stage::Absent {
            self.create(branch, base, has_worked).await?;
        }
        self.connect()?;
        if self.workspace.state.stage == Stage::CheckedOut {
            self.run_checkout_hook().await?;
            self.set_up().await?;
            self.reach(Stage::Ready)?;
        }
        Ok(())
    }

    pub(super) fn reach(&mut self, stage: Stage) -> Result<()> {
        self.workspace.state.stage = stage;
        Ok(block_in_place(|| self.workspace.save())?)
    }

    /// Gives the clones the user's objects and settings, as this kind of agent reaches them.
    pub(super) fn connect(&self) -> Result<()> {
        let tree = self.workspace.tree.display();
        self.workspace.borrow_objects(self.site.is_confined).with_context(|| format!("{tree} cannot be used"))?;
        if !self.site.is_confined {
            block_in_place(|| self.site.host.copy_settings_into(&self.site.project.id, &self.workspace))?;
        }
        Ok(())
    }

    async fn create(&mut self, branch: &str, base: Option<&str>, has_worked: bool) -> Result<()> {
        self.discard_tree()?;
        let (starts, clones): (Vec<String>, _) = self.plan_clones(branch, base, has_worked)?.into_iter().unzip();
        self.workspace.state.branch = branch.into();
        self.workspace.state.clones = clones;
        fs::create_dir(&self.workspace.tree)?;
        let (tree, mut first_refs) = (Dir::open(&self.workspace.tree)?, String::new());
        for (clone, commit) in self.workspace.state.clones.iter().zip(&starts) {
            let head = if clone.is_top() { Head::Branch { name: branch, commit } } else { Head::Detached(commit) };
            let git_dir = tree.make(&clone.path.join(".git"))?;
            first_refs += &block_in_place(|| skeleton::write(&self.git, &clone.source.repository, head, &git_dir))?;
        }
        fs::write(self.workspace.first_refs(), first_refs)?;
        self.connect()?;
        for clone in &self.workspace.state.clones {
            let checkout = self.git(clone, &["reset", "--hard", "--quiet", "--no-recurse-submodules"], "");
            checkout.await.context("git could not check the files out")?;
        }
        block_in_place(|| self.copy_included_files(&tree))
            .with_context(|| format!("{INCLUDE_FILE} cannot be followed"))?;
        self.reach(Stage::CheckedOut)
    }

    /// The rename comes first, so that a crash leaves no half of a tree in its place.
    pub(super) fn discard_tree(&mut self) -> Result<()> {
        let discarded = self.workspace.folder.join("discarded");
        delete(&discarded)?;
        if self.workspace.tree.symlink_metadata().is_ok() {
            fs::rename(&self.workspace.tree, &discarded)?;
        }
        if self.workspace.record().exists() {
            self.reach(Stage::Absent)?;
        }
        delete(&self.workspace.copy_records())?;
        delete(&discarded)
    }

    /// The repository and each submodule that the user has checked out, with the commit to check out.
    fn plan_clones(
        &mut self,
        branch: &str,
        base: Option<&str>,
        has_worked: bool,
    ) -> Result<Vec<(String, ClonedRepository)>> {
        let mut checkouts = block_in_place(|| self.site.host.checkouts(&self.site.project.id)).into_iter();
        let users = checkouts.next().context(super::job::NO_REPOSITORY)?;
        let mut clones = vec![self.plan_top(users, branch, base, has_worked)?];
        for source in checkouts {
            let path: PathBuf = source.repository.top.strip_prefix(&self.workspace.users.repository.top)?.into();
            let Some((start, parent)) = clones.iter().rfind(|(_, parent)| path.starts_with(&parent.path)) else {
                continue;
            };
            let in_parent = format!("{start}:{}", slashed(path.strip_prefix(&parent.path)?));
            let Some(wanted) = self.find(&parent.source.repository, &in_parent)? else { continue };
            let Some(base) = self.find(&source.repository, &format!("{wanted}^{{commit}}"))? else {
                self.notes.push(format!(
                    "The submodule {} is empty, since your checkout of it lacks {wanted}.",
                    path.display()
                ));
                continue;
            };
            let earlier = self.workspace.state.clones.iter().find(|earlier| earlier.path == path);
            let returned = earlier.and_then(|earlier| earlier.returned.clone());
            clones.push((base.clone(), ClonedRepository { path, source, base, returned }));
        }
        Ok(clones)
    }

    /// It goes on from the thread's branch if that is there, else begins at `base` or at what the user has checked out.
    fn plan_top(
        &mut self,
        source: Checkout,
        branch: &str,
        base: Option<&str>,
        has_worked: bool,
    ) -> Result<(String, ClonedRepository)> {
        let (users, earlier) = (&source.repository, self.workspace.state.clones.first().cloned());
        let on_branch = if has_worked { self.find(users, &format!("refs/heads/{branch}"))? } else { None };
        if let Some(commit) = on_branch {
            let own = Returned { branch: branch.into(), commit: commit.clone() };
            let (base, returned) =
                earlier.map_or((commit.clone(), Some(own)), |earlier| (earlier.base, earlier.returned));
            return Ok((commit, ClonedRepository { path: PathBuf::new(), source, base, returned }));
        }
        let start = base.unwrap_or("HEAD");
        let part = self.find(users, &format!("{start}:{}", slashed(&self.workspace.part)))?;
        let base = self.find(users, start)?.filter(|_| part.is_some());
        let base = base
            .context("nothing in the project's folder has been committed yet, and a workspace starts from a commit")?;
        if has_worked {
            self.notes.push(format!(
                "The branch {branch} is no longer in your repository, so the workspace begins again at {base}."
            ));
        }
        Ok((base.clone(), ClonedRepository { path: PathBuf::new(), source, base, returned: None }))
    }

    fn copy_included_files(&self, tree: &Dir) -> Result<()> {
        let users = &self.workspace.users.repository;
        if [&users.top, &users.top.join(&self.workspace.part)].iter().all(|it| !it.join(INCLUDE_FILE).is_file()) {
            return Ok(());
        }
        let by_file = format!("--exclude-per-directory={INCLUDE_FILE}");
        let listed = self.git.read(Some(users), &["ls-files", "-z", "--others", "--ignored", &by_file], b"")?;
        let ignored = self.git.read(Some(users), &["check-ignore", "-z", "--stdin"], &listed)?;
        let checkout = Dir::open(&users.top)?;
        // A name that ends in a slash is another repository.
        for file in String::from_utf8_lossy(&ignored).split_terminator('\0').filter(|file| !file.ends_with('/')) {
            if !tree.has(file) {
                checkout.copy(file.as_ref(), tree).with_context(|| format!("{file} cannot be copied"))?;
            }
        }
        Ok(())
    }

    /// As after `git worktree add`. The files are there whatever the hook says.
    async fn run_checkout_hook(&mut self) -> Result<()> {
        let top = self.workspace.state.clones.first().context("the workspace's record is damaged")?;
        let users = &top.source.repository;
        if !users.top.join(self.ask(users, &["rev-parse", "--git-path", "hooks"])?).join("post-checkout").exists() {
            return Ok(());
        }
        let none = "0".repeat(top.base.len());
        let hook = ["hook", "run", "--ignore-missing", "post-checkout", "--", &none, &top.base, "1"];
        if let Err(error) = self.git(top, &hook, "").await {
            self.notes
                .push(format!("The post-checkout hook failed in the new workspace, and the run goes on: {error:#}"));
        }
        Ok(())
    }

    async fn set_up(&self) -> Result<()> {
        let Some(setup) = &self.site.project.setup else { return Ok(()) };
        let folder = self.workspace.working_folder(self.site.is_confined);
        let (shell, option) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
        ensure!(self.workspace.working_folder(false).is_dir(), "the workspace lacks the project's folder");
        // The command is a variable, since it may hold a secret. Its two outputs become one, whose end is kept.
        let script = if cfg!(windows) { "%HALLPASS_SETUP% 1>&2" } else { r#"exec >&2; eval "$HALLPASS_SETUP""# };
        let mut command = Command::new(self.site.host.trusted_command(shell, &[])?.get_program());
        command.args([option, script]).env("HALLPASS_SETUP", setup);
        run(self.inside(command, &folder)?, tokio::io::empty(), tokio::io::sink(), 0)
            .await
            .context("the project's setup failed")
    }
}

/// As git writes a path on every system.
fn slashed(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}
