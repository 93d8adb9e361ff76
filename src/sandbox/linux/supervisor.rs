//! The process that sets a sandbox up, and serves it from outside until its command ends.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{PidfdFlags, Resource, Rlimit, Signal};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until},
};

use super::{
    bwrap,
    changes::Changes,
    channel::{Channel, Event, Request, Start},
    git::GitKeeper,
    home,
    inbound::Inbound,
    limits,
    login::Login,
    outbound::Outbound,
    probe::Probe,
    projects::Projects,
    readable::Readable,
    relay::MAX_CONNECTIONS,
    terminal::Terminal,
};
use crate::sandbox::plan::{Plan, RESOLV_CONF, VARIABLE_PREFIX, read_only_git};

/// How long the sandbox has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// Each lookup of a name has a thread.
const MAX_LOOKUPS: usize = 64;
const LOOKUP_THREAD_STAYS: Duration = Duration::from_millis(500);
/// The exit status that a shell gives for SIGKILL.
const KILLED: u8 = 137;

/// Gives the command's exit status.
pub(super) fn run(command: Vec<OsString>) -> Result<u8> {
    // The parent of a process that is entered from another namespace has no id here.
    let parent = rustix::process::getppid().map(|parent| rustix::process::pidfd_open(parent, PidfdFlags::empty()));
    let parent = parent.transpose()?;
    let plan = Plan::from_variables().context("hallpass has been replaced by another version. Restart it")?;
    home::prepare(&plan)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime =
        runtime.max_blocking_threads(MAX_LOOKUPS).thread_keep_alive(LOOKUP_THREAD_STAYS).enable_all().build()?;
    let status = tokio::task::LocalSet::new()
        .block_on(&runtime, async { Supervisor::start(Arc::new(plan), command).await?.run(parent).await });
    // A lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    status
}

struct Supervisor {
    plan: Arc<Plan>,
    bwrap: Child,
    channel: Arc<Channel>,
    inbound: Inbound,
    outbound: Outbound,
    login: Option<Login>,
    git: GitKeeper,
    changes: Changes,
    terminal: Option<Terminal>,
    kill_at: Option<Instant>,
}

impl Supervisor {
    async fn start(plan: Arc<Plan>, command: Vec<OsString>) -> Result<Self> {
        let mut changes = Changes::new()?;
        let projects = Projects::caught_up(&plan, &mut changes).await?;
        let mut git = GitKeeper::new(&plan)?;
        let (probe, decoys) = Probe::prepare(&plan, projects.others(&plan))?;
        let (bwrap, channel) = spawn_bwrap(&plan)?;
        let mut login = plan.login.as_ref().map(|login| Login::new(&plan, login)).transpose()?;
        login.iter_mut().try_for_each(Login::sync).context("the agent's login cannot be copied")?;
        match channel.ask(&Request::Probe(Box::new(probe)), &[]) {
            Ok(_) => drop(decoys),
            Err(found) if found.kind() == io::ErrorKind::Other => {
                bail!("The sandbox failed its test, so nothing was started in it: {found}. Run `hallpass doctor`")
            }
            Err(_) => {
                drop(channel);
                let stderr = bwrap.wait_with_output().await?.stderr;
                bail!(bwrap::explain(&plan, &String::from_utf8_lossy(&stderr)));
            }
        }

        raise_descriptor_limit();
        let channel = Arc::new(channel);
        if let Err(cause) = git.mount_filters(&channel, commands_variables()) {
            writeln!(io::stderr(), "hallpass: {}", read_only_git(&cause))?;
        }
        let outbound = Outbound::start(&channel, &plan)?;
        let inbound = Inbound::new(&plan, Arc::clone(&channel), outbound.ports.clone())?;
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned();
        let mut streams = [own(&io::stdin())?, own(&io::stdout())?, own(&io::stderr())?];
        let terminal = Terminal::interpose(&channel, &mut streams)?;
        let start = Start { command, variables: commands_variables(), folder: plan.working_folder.clone() };
        let mut supervisor =
            Self { plan, bwrap, channel, inbound, outbound, login, git, changes, terminal, kill_at: None };
        supervisor.follow_files()?;
        supervisor.channel.ask(&Request::Start(start), &streams.each_ref().map(OwnedFd::as_fd))?;
        Ok(supervisor)
    }

    /// `parent` becomes readable when that process ends.
    async fn run(mut self, parent: Option<OwnedFd>) -> Result<u8> {
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let (mut interrupt, mut resized) = (signal(SignalKind::interrupt())?, signal(SignalKind::window_change())?);
        let mut events = BufReader::new(self.bwrap.stdout.take().context("bubblewrap has no output")?).lines();
        let parent = parent.map(Readable::new).transpose()?;
        let (mut ended, mut is_closed) = (Ok(KILLED), false);
        loop {
            tokio::select! {
                event = events.next_line() => match event?.map(|line| serde_json::from_str(&line)).transpose()? {
                    Some(Event::Suspended) => self.suspend()?,
                    Some(Event::Exited(status)) => ended = ended.map(|_| status),
                    None => break,
                },
                _ = terminate.recv() => self.terminate(),
                _ = hangup.recv() => self.terminate(),
                Some(_) = async { Some(parent.as_ref()?.ready().await) }, if self.kill_at.is_none() => self.terminate(),
                _ = interrupt.recv() => self.signal(Signal::INT),
                _ = resized.recv() => drop(self.terminal.as_ref().map(Terminal::resize)),
                () = self.inbound.follow() => {}
                () = sleep_until(self.kill_at.unwrap_or_else(Instant::now)), if self.kill_at.is_some() && !is_closed => {
                    self.channel.close();
                    is_closed = true;
                }
                changed = self.changes.next(), if !is_closed => {
                    if let Err(cause) = changed.map_err(Into::into).and_then(|()| self.follow_files()) {
                        self.channel.close();
                        (ended, is_closed) = (Err(cause), true);
                    }
                }
            }
        }
        self.bwrap.wait().await?;
        if let Some(terminal) = self.terminal.take() {
            terminal.finish();
        }
        self.login.as_mut().map(Login::sync);
        ended
    }

    /// Acts on the files that it depends on, and watches them. An error means that the sandbox must end at once.
    fn follow_files(&mut self) -> Result<()> {
        loop {
            let projects = Projects::read(&self.plan);
            projects.check(&self.plan)?;
            self.inbound.claim(projects.local_ports());
            self.outbound.follow_lists();
            // Without the right to mount, queries for the user's name servers still come to ours.
            let _ = self.channel.ask(&Request::CoverResolvConf, &[]);
            self.git.follow(&self.channel)?;
            self.inbound.update_siblings();
            // A failure here is tried again at the next change.
            self.login.as_mut().map(Login::sync);

            let own = [self.plan.folders.index(), self.plan.folders.network_lists(), RESOLV_CONF.into()];
            let logins = self.login.iter().flat_map(Login::files);
            let others = logins.chain(Inbound::sockets_folder(&self.plan)).chain(own);
            let mut may_have_missed = false;
            for path in self.git.sources().map(PathBuf::from).chain(others) {
                may_have_missed |= self.changes.add(&path)?;
            }
            if !may_have_missed {
                return Ok(());
            }
        }
    }

    fn terminate(&mut self) {
        if self.kill_at.is_none() {
            self.kill_at = Some(Instant::now() + GRACE);
            let _ = self.channel.ask(&Request::Terminate, &[]);
        }
    }

    fn signal(&self, signal: Signal) {
        let _ = self.channel.ask(&Request::Signal(signal.as_raw()), &[]);
    }

    /// Suspends this job in the user's shell, and resumes the command when the user resumes the job.
    fn suspend(&self) -> io::Result<()> {
        let Some(terminal) = &self.terminal else { return Ok(()) };
        terminal.hand_back();
        rustix::process::kill_current_process_group(Signal::TSTP)?;
        terminal.take_over()?;
        self.signal(Signal::CONT);
        Ok(())
    }
}

/// bubblewrap gets a process group of its own, so that Ctrl-C and Ctrl-Z leave it alone.
fn spawn_bwrap(plan: &Plan) -> Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = bwrap::command(plan);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = limits::leaving_processes(|| Command::from(command).spawn());
    Ok((child.with_context(|| format!("{} cannot be run", plan.bwrap.display()))?, Channel::new(ours)))
}

fn commands_variables() -> Vec<(OsString, OsString)> {
    let unprefixed =
        |name: &OsStr| Some(OsStr::from_bytes(name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes())?).into());
    env::vars_os().filter_map(|(name, value)| Some((unprefixed(&name)?, value))).collect()
}

/// Each connection takes two descriptors, and up to four for pipes. The sandbox has started, and keeps the limit that it inherited.
fn raise_descriptor_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let wanted = (8 * MAX_CONNECTIONS as u64).min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
