//! Work on one workspace, and the commands that it runs.

use std::{fs::File, io, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    task::block_in_place,
};

use crate::{
    managed::{process::Process, runner::Runner},
    model::{Project, ProjectId, ThreadId},
    sandbox::{
        Access, ClonedRepository, Host, Workspace,
        git::{Checkout, Git, Repository},
    },
};

/// For one command. It is long enough to check out a large repository, or to install its dependencies.
const TIMEOUT: Duration = Duration::from_secs(1800);
/// Of what a command prints, where that is read.
const MAX_TEXT_BYTES: u64 = 16 << 20;
/// Of the objects that one run brings back.
pub(super) const MAX_PACK_BYTES: u64 = 4 << 30;
/// With one of these in the server's environment, git would work on another repository.
const REDIRECTING: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"];
pub(super) const NO_REPOSITORY: &str = "the project's folder is no longer in a git repository";

/// A project, on the machine as it is now.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub host: &'a Host,
    pub project: &'a Project,
    pub is_confined: bool,
}

pub(crate) struct Job<'a> {
    pub(super) site: Site<'a>,
    pub(super) git: Git,
    pub workspace: Workspace,
    /// What the user should be told.
    pub notes: Vec<String>,
    /// None for a job that only looks.
    _only_one: Option<File>,
}

impl<'a> Site<'a> {
    /// `host` was made with `projects`.
    pub(super) fn of(runner: &Runner, host: &'a Host, projects: &'a [Project], id: &ProjectId) -> Result<Self> {
        let project = projects.iter().find(|it| it.id == *id).context("its project has been deleted")?;
        Ok(Self { host, project, is_confined: runner.service.config.agents.confines(project) })
    }

    /// Has git change the user's repository, with none of its hooks or remotes.
    pub(super) async fn change(
        &self,
        checkout: &Checkout,
        arguments: &[&str],
        input: impl AsyncRead + Unpin,
    ) -> Result<()> {
        run(self.git_in_repository(checkout, arguments)?, input, tokio::io::sink(), 0).await
    }

    pub(super) fn git_in_repository(&self, checkout: &Checkout, arguments: &[&str]) -> Result<Command> {
        let (mut git, common) = (self.host.git()?.inert(), &checkout.repository.common);
        REDIRECTING.iter().for_each(|name| _ = git.env_remove(name));
        git.args(arguments).current_dir(common).env("GIT_DIR", common).env("GIT_WORK_TREE", common);
        if self.is_confined {
            git = block_in_place(|| self.host.receiving_sandbox(self.project, checkout)?.confine(&git))?;
        }
        Ok(git)
    }
}

impl<'a> Job<'a> {
    /// Waits until no other job has the workspace.
    pub fn new(site: Site<'a>, thread: &ThreadId) -> Result<Self> {
        let mut job = Self::looking(site, thread)?;
        job._only_one = Some(block_in_place(|| job.workspace.lock())?);
        Ok(job)
    }

    /// For a job that changes nothing, and so need not wait for a long `setup`.
    pub(super) fn looking(site: Site<'a>, thread: &ThreadId) -> Result<Self> {
        let workspace = site.host.workspace(&site.project.id, thread).context(NO_REPOSITORY)?;
        Ok(Self { site, git: site.host.git()?, workspace, notes: Vec::new(), _only_one: None })
    }

    pub(super) fn ask(&self, repository: &Repository, arguments: &[&str]) -> io::Result<String> {
        block_in_place(|| self.git.ask(repository, arguments))
    }

    /// The object that `revision` names in one of the user's repositories.
    pub(super) fn find(&self, repository: &Repository, revision: &str) -> io::Result<Option<String>> {
        Ok(Some(self.ask(repository, &["rev-parse", "--quiet", "--verify", revision])?).filter(|id| !id.is_empty()))
    }

    /// Makes `command` one that runs in the workspace, as its agent would.
    pub(super) fn inside(&self, mut command: Command, folder: &Path) -> Result<Command> {
        let Site { host, project, is_confined } = self.site;
        for name in REDIRECTING {
            if command.get_envs().all(|(set, _)| set != name) {
                command.env_remove(name);
            }
        }
        command.current_dir(folder);
        if !is_confined {
            return Ok(command);
        }
        let mut sandbox = host.workspace_sandbox(project, &self.workspace, Access::Write)?;
        sandbox.shows_arguments = false;
        Ok(block_in_place(|| sandbox.confine(&command))?)
    }

    pub(super) fn git_inside(&self, clone: &ClonedRepository, arguments: &[&str]) -> Result<Command> {
        self.git_with_index(clone, arguments, None)
    }

    /// `index` takes the place of the agent's. It is a path from the top of the clone.
    pub(super) fn git_with_index(
        &self,
        clone: &ClonedRepository,
        arguments: &[&str],
        index: Option<&Path>,
    ) -> Result<Command> {
        let folder: std::path::PathBuf =
            self.workspace.top(self.site.is_confined).join(&clone.path).components().collect();
        let mut git = Command::new(&self.git.program);
        // If the agent has removed its git folder, git must not take one above for it.
        git.args(arguments).env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap_or(&folder));
        git.envs(index.map(|index| ("GIT_INDEX_FILE", folder.join(index))));
        self.inside(git, &folder)
    }

    /// What git prints in one of the workspace's clones.
    pub(super) async fn git(&self, clone: &ClonedRepository, arguments: &[&str], input: &str) -> Result<String> {
        let mut output = Vec::new();
        run(self.git_inside(clone, arguments)?, input.as_bytes(), &mut output, MAX_TEXT_BYTES).await?;
        Ok(String::from_utf8_lossy(&output).into())
    }
}

/// Runs `command` to its end. It may print `most` bytes. The error has the end of what it wrote to standard error.
pub(super) async fn run(
    command: Command,
    mut input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    most: u64,
) -> Result<()> {
    let (mut process, mut stdin, stdout) = Process::spawn(command)?;
    // A command that stops reading says why.
    let write = async move { drop(tokio::io::copy(&mut input, &mut stdin).await) };
    let read = async move { tokio::io::copy(&mut stdout.take(most + 1), &mut output).await };
    let ended = tokio::time::timeout(TIMEOUT, async { tokio::join!(read, write, process.exited()).0 }).await;
    let exit = process.stop().await;
    if ended.ok().with_context(|| format!("it did not finish within {} s", TIMEOUT.as_secs()))?? > most {
        bail!("it gave more than {most} bytes");
    }
    match exit.status.and_then(|status| status.code()) {
        Some(0) => Ok(()),
        Some(code) => bail!("it ended with status {code}: {}", exit.stderr),
        None => bail!("it was killed: {}", exit.stderr),
    }
}

/// It follows no link, so an agent cannot turn it on files outside the folder.
pub(super) fn delete(folder: &Path) -> Result<()> {
    let removed = block_in_place(|| {
        std::fs::remove_dir_all(folder).or_else(|_| {
            // Some tools, such as Go, leave folders that cannot be written.
            crate::sandbox::dir::Dir::open(folder)?.make_all_writable();
            std::fs::remove_dir_all(folder)
        })
    });
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("{} cannot be deleted", folder.display())),
    }
}
