//! One running process of the agent, with what is kept in step for it.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures_util::StreamExt;
use secrecy::SecretString;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, ChildStdout},
    sync::mpsc,
};
use tokio_util::sync::CancellationToken;

use super::{
    launcher::{Place, Prepared, Registered},
    t3_side::lines,
};
use crate::{
    agents::t3::ProcessId,
    t3::{Attachments, transcripts::Transcripts},
};

/// How long a process has to end, and how long its output is read afterwards: a child of it may keep the pipe open.
const STOP_TIME: Duration = Duration::from_secs(10);
const DRAIN_TIME: Duration = Duration::from_secs(2);

pub(super) enum Event {
    Output(ProcessId, String),
    Ended(ProcessId, Option<ExitStatus>),
}

/// T3's token for a thread, and what the server gave in exchange, if it could.
pub(super) struct Taken {
    pub t3_token: SecretString,
    pub thread: Option<Registered>,
}

pub(super) struct Process {
    /// As T3 named it.
    pub folder: PathBuf,
    pub place: Place,
    pub taken: Option<Taken>,
    pub transcripts: Option<Transcripts>,
    attachments: Option<Attachments>,
    input: Option<mpsc::UnboundedSender<String>>,
    pid: Option<u32>,
    exited: CancellationToken,
}

impl Process {
    pub fn start(id: ProcessId, prepared: Prepared, folder: PathBuf, events: mpsc::Sender<Event>) -> Result<Self> {
        let Prepared { command, place, transcripts, attachments } = prepared;
        let cannot_run = format!("cannot run {}", command.get_program().display());
        let mut command = tokio::process::Command::from(command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(cannot_run)?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("the agent has no pipes")?;
        let (input, queued) = mpsc::unbounded_channel();
        let (pid, exited) = (child.id(), CancellationToken::new());
        tokio::spawn(write(stdin, queued));
        tokio::spawn(watch(id, child, stdout, exited.clone(), events));
        Ok(Self { folder, place, taken: None, transcripts, attachments, input: Some(input), pid, exited })
    }

    pub fn thread(&self) -> Option<&Registered> {
        self.taken.as_ref()?.thread.as_ref()
    }

    /// A process that has ended takes no more, which its `Event::Ended` tells.
    pub fn send(&self, line: String) {
        let _ = self.input.as_ref().map(|input| input.send(line));
    }

    pub fn show_attachments(&self) -> std::io::Result<()> {
        let both = self.attachments.as_ref().zip(self.thread());
        both.map_or(Ok(()), |(attachments, thread)| attachments.show(&thread.t3_id))
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub fn terminate(&mut self) {
        self.close_input();
        if let Some(pid) = self.pid.take().filter(|_| !self.exited.is_cancelled()) {
            send_sigterm(pid);
        }
    }

    pub async fn stop(&mut self) {
        self.terminate();
        let _ = tokio::time::timeout(STOP_TIME, self.exited.cancelled()).await;
    }
}

async fn write(mut stdin: ChildStdin, mut queued: mpsc::UnboundedReceiver<String>) -> std::io::Result<()> {
    while let Some(line) = queued.recv().await {
        stdin.write_all((line + "\n").as_bytes()).await?;
    }
    Ok(())
}

async fn watch(
    id: ProcessId,
    mut child: Child,
    stdout: ChildStdout,
    exited: CancellationToken,
    events: mpsc::Sender<Event>,
) {
    let exit = async {
        let status = child.wait().await;
        exited.cancel();
        status.ok()
    };
    let read = async {
        let mut output = lines(stdout);
        while let Some(Ok(line)) = output.next().await {
            let _ = events.send(Event::Output(id, line)).await;
        }
    };
    let drained = async {
        exited.cancelled().await;
        tokio::time::sleep(DRAIN_TIME).await;
    };
    let read_until_drained = async {
        tokio::select! {
            () = read => {}
            () = drained => {}
        }
    };
    let (status, ()) = tokio::join!(exit, read_until_drained);
    let _ = events.send(Event::Ended(id, status)).await;
}

#[cfg(unix)]
fn send_sigterm(pid: u32) {
    use rustix::process::{Pid, Signal, kill_process};
    let _ = Pid::from_raw(pid.cast_signed()).map(|pid| kill_process(pid, Signal::TERM));
}

#[cfg(not(unix))]
fn send_sigterm(_: u32) {}
