//! A child process in a process group of its own (a Job Object on Windows), which ends with it.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::model::text;

/// How long a process has to exit by itself once its input is closed.
const GRACE: Duration = Duration::from_secs(2);
/// How many bytes are kept from the end of its standard error.
const TAIL: usize = 2000;

pub(super) struct Process {
    child: Box<dyn ChildWrapper>,
    /// The group is killed only once, since its id may be reused afterwards.
    killed: bool,
    stderr: AbortOnDropHandle<Vec<u8>>,
}

pub(super) struct Exit {
    /// None if it had to be killed.
    pub status: Option<ExitStatus>,
    /// The end of its standard error.
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: std::process::Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        let mut child = command.wrap(KillOnDrop).spawn()?;
        let pipes = (child.stdin().take(), child.stdout().take(), child.stderr().take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { return Err(io::ErrorKind::BrokenPipe.into()) };
        Ok((Self { child, killed: false, stderr: AbortOnDropHandle::new(tokio::spawn(tail(stderr))) }, stdin, stdout))
    }

    /// Returns once the process has exited. Kills the rest of its group, which may be holding its output open.
    pub async fn exited(&mut self) {
        let _ = self.child.inner_mut().wait().await;
        self.kill_group();
    }

    /// Ends the process, whose input has been closed.
    pub async fn stop(mut self) -> Exit {
        let status = timeout(GRACE, self.child.inner_mut().wait()).await.ok().and_then(Result::ok);
        self.kill_group();
        let _ = timeout(GRACE, self.child.inner_mut().wait()).await;
        let tail = timeout(GRACE, &mut self.stderr).await.ok().and_then(Result::ok).unwrap_or_default();
        Exit { status, stderr: text::visible(String::from_utf8_lossy(&tail).trim()).into_owned() }
    }

    fn kill_group(&mut self) {
        if !std::mem::replace(&mut self.killed, true) {
            let _ = self.child.start_kill();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
    }
}

async fn tail(mut stderr: ChildStderr) -> Vec<u8> {
    let mut kept = Vec::with_capacity(4 * TAIL);
    while stderr.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(TAIL));
    }
    kept
}
