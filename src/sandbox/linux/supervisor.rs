//! The process that sets a sandbox up, and serves it from outside until its command ends.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::Stdio,
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    time::{Instant, MissedTickBehavior},
};

use super::{
    bwrap,
    channel::{Channel, Event, Request, Start},
    conversations,
    git_watch::GitWatch,
    home,
    inbound::Inbound,
    login::Login,
    outbound::Outbound,
    probe::Probe,
    relay::MAX_CONNECTIONS,
    terminal::Terminal,
};
use crate::model::text;
use crate::sandbox::plan::{Index, PLAN_VARIABLE, Plan, VARIABLE_PREFIX};

/// How often the supervisor looks for new servers, a refreshed login, planted git files, changed projects and its
/// own parent's end.
const TICK: Duration = Duration::from_millis(100);
/// How long the sandbox has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// The exit status that a shell gives for SIGKILL.
const KILLED: u8 = 137;

/// Gives the command's exit status.
pub(super) fn run(command: Vec<OsString>) -> Result<u8> {
    let parent = rustix::process::getppid();
    let plan = env::var(PLAN_VARIABLE).ok().and_then(|plan| serde_json::from_str(&plan).ok());
    let plan: Plan = plan.context("hallpass has been replaced by another version. Restart it")?;
    home::prepare(&plan)?;
    let command = conversations::with_opencode_import(&plan, command, commands_variables())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new()
        .block_on(&runtime, async { Supervisor::start(&plan, command, parent).await?.run().await })
}

struct Supervisor<'a> {
    plan: &'a Plan,
    parent: Option<Pid>,
    bwrap: Child,
    channel: Rc<Channel>,
    inbound: Inbound,
    _outbound: Outbound,
    login: Option<Login>,
    git: GitWatch<'a>,
    terminal: Option<Terminal>,
    /// When the list of projects had last changed, as of the last look at it.
    projects_changed: Option<SystemTime>,
    kill_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    async fn start(plan: &'a Plan, command: Vec<OsString>, parent: Option<Pid>) -> Result<Self> {
        let (probe, decoys) = Probe::prepare(plan, other_projects(plan, read_index(plan)))?;
        let (bwrap, channel) = spawn_bwrap(plan)?;
        let mut login = plan.agent.as_ref().map(|agent| Login::new(plan, agent)).transpose()?;
        login.iter_mut().try_for_each(Login::sync).context("the agent's login cannot be copied")?;
        let git = GitWatch::start(plan);
        match channel.ask(&Request::Probe(Box::new(probe)), &[]) {
            Ok(_) => drop(decoys),
            Err(found) if found.kind() == io::ErrorKind::Other => {
                bail!("The sandbox failed its test, so nothing was started in it: {found}. Run `hallpass doctor`")
            }
            Err(_) => {
                drop(channel);
                let stderr = bwrap.wait_with_output().await?.stderr;
                bail!(bwrap::explain(plan, &String::from_utf8_lossy(&stderr)));
            }
        }

        raise_descriptor_limit();
        let channel = Rc::new(channel);
        let outbound = Outbound::start(&channel, &plan.local_ports)?;
        let mut inbound = Inbound::new(plan, Rc::clone(&channel), outbound.ports.clone())?;
        inbound.update_siblings();
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned();
        let mut streams = [own(&io::stdin())?, own(&io::stdout())?, own(&io::stderr())?];
        let terminal = Terminal::interpose(&channel, &mut streams)?;
        let start = Start { command, variables: commands_variables(), folder: plan.working_folder.clone() };
        channel.ask(&Request::Start(start), &streams.each_ref().map(OwnedFd::as_fd))?;
        let (projects_changed, kill_at) = (None, None);
        Ok(Self {
            plan,
            parent,
            bwrap,
            channel,
            inbound,
            _outbound: outbound,
            login,
            git,
            terminal,
            projects_changed,
            kill_at,
        })
    }

    async fn run(mut self) -> Result<u8> {
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let (mut interrupt, mut resized) = (signal(SignalKind::interrupt())?, signal(SignalKind::window_change())?);
        let mut events = BufReader::new(self.bwrap.stdout.take().context("bubblewrap has no output")?).lines();
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut ended = Ok(KILLED);
        loop {
            tokio::select! {
                event = events.next_line() => match event?.map(|line| serde_json::from_str(&line)).transpose()? {
                    Some(Event::Suspended) => self.suspend()?,
                    Some(Event::Exited(status)) => ended = ended.map(|_| status),
                    None => break,
                },
                _ = terminate.recv() => self.terminate(),
                _ = hangup.recv() => self.terminate(),
                _ = interrupt.recv() => self.signal(Signal::INT),
                _ = resized.recv() => drop(self.terminal.as_ref().map(Terminal::resize)),
                () = self.git.changed() => self.look_after_files(),
                _ = ticks.tick() => if let Err(cause) = self.tick() {
                    self.channel.close();
                    ended = Err(cause);
                },
            }
        }
        self.bwrap.wait().await?;
        if let Some(terminal) = self.terminal.take() {
            terminal.finish();
        }
        self.look_after_files();
        ended
    }

    /// An error means that the sandbox must end at once.
    fn tick(&mut self) -> Result<()> {
        if rustix::process::getppid() != self.parent {
            self.terminate();
        }
        if self.kill_at.is_some_and(|deadline| deadline <= Instant::now()) {
            self.channel.close();
        }
        self.inbound.update();
        self.look_after_files();
        self.check_projects()
    }

    fn look_after_files(&mut self) {
        // A failure here is tried again at the next tick.
        self.login.as_mut().map(Login::sync);
        for file in self.git.look() {
            let file = text::one_line(&file.to_string_lossy()).into_owned();
            let _ =
                writeln!(io::stderr(), "hallpass: set aside {file}, through which your own git could run a program\r");
        }
    }

    fn check_projects(&mut self) -> Result<()> {
        let changed = self.plan.folders.index().metadata().and_then(|index| index.modified()).ok();
        if std::mem::replace(&mut self.projects_changed, changed) == changed {
            return Ok(());
        }
        let index = read_index(self.plan);
        let own = index.get(&self.plan.project).filter(|_| changed > Some(self.plan.made_at));
        if own.is_some_and(|(folder, settings)| {
            *folder != self.plan.project_folder || !settings.allows_all_of(&self.plan.settings)
        }) {
            bail!("The sandbox was stopped, since the project no longer has all that it was started with. Start again");
        }
        match other_projects(self.plan, index).into_iter().find(|folder| self.plan.mounts.shows(folder)) {
            Some(folder) => Err(anyhow!(
                "The sandbox was stopped, since it could see {}, which has become another project. Start again, and \
                 that folder will be hidden",
                folder.display()
            )),
            None => Ok(()),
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
    let child = Command::from(command).spawn();
    Ok((child.with_context(|| format!("{} cannot be run", plan.bwrap.display()))?, Channel(ours)))
}

fn read_index(plan: &Plan) -> Index {
    serde_json::from_slice(&fs::read(plan.folders.index()).unwrap_or_default()).unwrap_or_default()
}

/// The folders of the projects that this sandbox must not see.
fn other_projects(plan: &Plan, mut index: Index) -> Vec<PathBuf> {
    index.remove(&plan.project);
    let mut folders: Vec<PathBuf> = index.into_values().map(|(folder, _)| folder).collect();
    folders.retain(|folder| !folder.starts_with(&plan.project_folder) && !plan.visible_projects.contains(folder));
    folders
}

fn commands_variables() -> Vec<(OsString, OsString)> {
    let unprefixed =
        |name: &OsStr| Some(OsStr::from_bytes(name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes())?).into());
    env::vars_os().filter_map(|(name, value)| Some((unprefixed(&name)?, value))).collect()
}

/// Each connection takes two descriptors. The sandbox has started, and keeps the limit that it inherited.
fn raise_descriptor_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let wanted = (4 * MAX_CONNECTIONS as u64).min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
