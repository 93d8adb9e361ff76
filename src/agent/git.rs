//! Runs git for a project. Agents write what its hooks and filters do, so it gets the sandbox that they get.

use std::{
    collections::HashMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{self, AsyncReadExt},
    sync::{Mutex, RwLock},
};

use super::process::Process;
use crate::{
    model::Project,
    sandbox::{Access, Host},
};

/// Long enough to check out a large repository.
const TIMEOUT: Duration = Duration::from_secs(600);
/// How much is kept from the start of git's output.
const MAX_OUTPUT_BYTES: u64 = 4096;
/// With one of these in the server's environment, git would work on another repository.
const REDIRECTING: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"];

/// The locks of each repository, by its shared git folder.
#[derive(Default)]
pub(super) struct Repositories(parking_lot::Mutex<HashMap<PathBuf, Locks>>);

#[derive(Clone, Default)]
pub(super) struct Locks {
    /// Held while a worktree is added or removed. git can fail on one that another git has half made.
    pub changing: Arc<Mutex<()>>,
    /// A sandbox mounts files of every worktree, and fails if one vanishes meanwhile. Starting an agent takes this
    /// for reading, and deleting a worktree for writing, after `changing`.
    pub mounting: Arc<RwLock<()>>,
}

impl Repositories {
    pub fn locks(&self, repository: &Path) -> Locks {
        self.0.lock().entry(repository.into()).or_default().clone()
    }
}

pub(super) struct Git<'a> {
    pub host: &'a Host,
    pub project: &'a Project,
    pub confined: bool,
    /// The one worktree that it may move.
    pub worktree: &'a Path,
}

impl Git<'_> {
    /// Runs git in the project's folder, and gives the start of its output.
    pub async fn run(&self, arguments: &[&str], paths: &[&OsStr]) -> Result<String> {
        self.query(arguments, paths).await?.context("git failed, and gave no reason")
    }

    /// As [`Self::run`], but gives none if git only says no: status 1, and no message.
    pub async fn query(&self, arguments: &[&str], paths: &[&OsStr]) -> Result<Option<String>> {
        let (mut process, _, mut stdout) = Process::spawn(self.command(arguments, paths)?)?;
        let mut output = Vec::new();
        let read = async {
            (&mut stdout).take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
            io::copy(&mut stdout, &mut io::sink()).await
        };
        let ended = tokio::time::timeout(TIMEOUT, async { tokio::join!(read, process.exited()).0 }).await;
        let exit = process.stop().await;
        ended.ok().with_context(|| format!("git did not finish within {} s", TIMEOUT.as_secs()))??;
        match exit.status.and_then(|status| status.code()) {
            Some(0) => Ok(Some(String::from_utf8_lossy(&output).into())),
            Some(1) if exit.stderr.is_empty() => Ok(None),
            _ => bail!("git failed: {}", exit.stderr),
        }
    }

    fn command(&self, arguments: &[&str], paths: &[&OsStr]) -> Result<Command> {
        let mut command = if self.confined { Command::new("git") } else { self.host.trusted_command("git", &[])? };
        // `WorktreeState` reads one of git's messages.
        command.args(arguments).args(paths).env("LC_ALL", "C");
        if !self.confined {
            command.current_dir(self.project.path.as_deref().context("the project has no path")?);
            for name in REDIRECTING {
                command.env_remove(name);
            }
            return Ok(command);
        }
        let mut sandbox = self.host.sandbox(self.project, Access::Write)?;
        sandbox.shows_arguments = false;
        sandbox.unguarded_worktree = Some(self.worktree.into());
        Ok(sandbox.confine(&command)?)
    }
}
