//! A child process in a process group of its own (a Job Object on Windows), and the end of all that it started.

use std::{
    io::{self, PipeWriter, Write},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::tree::{MARKER_VARIABLE, Member, Tree};
use crate::model::{random_suffix, text};

/// How long a process has to exit by itself once its input is closed.
const EXIT_WITHIN: Duration = Duration::from_secs(2);
/// How many bytes are kept from the end of its standard error.
const TAIL: usize = 2000;
/// Keeps the console's Ctrl-C from the child, so that the server ends it in order.
#[cfg(windows)]
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub(super) struct Process {
    child: Box<dyn ChildWrapper>,
    tree: Tree,
    /// The agent's own processes. Any that it starts later count as its commands.
    own: Vec<Member>,
    /// Ends the tree when its input closes, which happens even if the server is killed.
    watchdog: Option<(Child, PipeWriter)>,
    stderr: AbortOnDropHandle<Vec<u8>>,
}

pub(super) struct Exit {
    /// None if it had to be killed.
    pub status: Option<ExitStatus>,
    /// The end of its standard error.
    pub stderr: String,
}

impl Process {
    /// Spawns a program whose process group ends with it.
    pub fn spawn(command: std::process::Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(process_wrap::tokio::JobObject);
        let mut child = command.wrap(KillOnDrop).spawn()?;
        let parts = (child.id(), child.stdin().take(), child.stdout().take(), child.stderr().take());
        let (Some(group), Some(stdin), Some(stdout), Some(stderr)) = parts else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let (tree, stderr) =
            (Tree { group: Some(group), marker: random_suffix() }, AbortOnDropHandle::new(tokio::spawn(tail(stderr))));
        Ok((Self { child, tree, own: Vec::new(), watchdog: None, stderr }, stdin, stdout))
    }

    /// Spawns an agent. Its detached processes end with it too, and all of them end with the server.
    pub fn spawn_agent(mut command: std::process::Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let marker = random_suffix();
        command.env(MARKER_VARIABLE, &marker);
        // The watchdog comes first, so that there is no moment at which a killed server leaves the agent unwatched.
        #[cfg(unix)]
        let watchdog = Some(spawn_watchdog(&marker)?);
        #[cfg(not(unix))]
        let watchdog = None;
        let (mut process, stdin, stdout) = Self::spawn(command)?;
        (process.tree.marker, process.watchdog) = (marker, watchdog);
        if let (Some((_, input)), Some(group)) = (&mut process.watchdog, process.tree.group) {
            input.write_all(group.to_string().as_bytes())?;
        }
        Ok((process, stdin, stdout))
    }

    /// Call it once the agent has started up, and before its first prompt.
    pub async fn note_own_processes(&mut self) {
        self.own = self.tree.members(&[]).await;
    }

    /// Whether commands that the agent started are still running. Only Linux can tell.
    pub async fn has_commands(&self) -> bool {
        !self.tree.members(&self.own).await.is_empty()
    }

    /// Ends the agent's commands, and returns their names. Do so before stopping a confined agent, whose exit kills
    /// them with no warning.
    pub async fn stop_commands(&self) -> Vec<String> {
        if self.own.is_empty() {
            return Vec::new();
        }
        self.tree.terminate_except(&self.own).await.into_iter().map(|member| member.name).collect()
    }

    /// Returns once the process has exited. Signals the rest of its group, which may be holding its output open.
    pub async fn exited(&mut self) {
        let _ = self.child.inner_mut().wait().await;
        self.tree.signal_group();
        self.end_job();
    }

    fn end_job(&mut self) {
        if cfg!(windows) {
            let _ = self.child.start_kill();
        }
    }

    /// Ends the process, whose input has been closed, and all that it started.
    pub async fn stop(mut self) -> Exit {
        let status = timeout(EXIT_WITHIN, self.child.inner_mut().wait()).await.ok().and_then(Result::ok);
        self.tree.terminate().await;
        self.end_job();
        if let Some((mut watchdog, _input)) = self.watchdog.take() {
            let _ = watchdog.kill().await;
        }
        let tail = timeout(EXIT_WITHIN, &mut self.stderr).await.ok().and_then(Result::ok).unwrap_or_default();
        Exit { status, stderr: text::visible(String::from_utf8_lossy(&tail).trim()).into_owned() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the process has been reaped, the id of its group may be another's.
        if self.child.id().is_some() {
            self.tree.signal_group();
        }
    }
}

/// Starts `hallpass watchdog`, in a group of its own so that the terminal's Ctrl-C does not reach it.
#[cfg(unix)]
fn spawn_watchdog(marker: &str) -> io::Result<(Child, PipeWriter)> {
    // This path still leads to the running program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("hallpass").args(["watchdog", "--", marker]);
    command.env("TOKIO_WORKER_THREADS", "1").current_dir("/").process_group(0);
    let (reader, writer) = io::pipe()?;
    Ok((command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, writer))
}

async fn tail(mut stderr: ChildStderr) -> Vec<u8> {
    let mut kept = Vec::with_capacity(4 * TAIL);
    while stderr.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(TAIL));
    }
    kept
}
