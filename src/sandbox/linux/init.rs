//! Process 1 of a sandbox. It takes orders only from the supervisor, and the sandbox ends with it.

use std::{
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, netlink},
    process::{DumpableBehavior, Pid, Signal, WaitOptions},
    pty::OpenptFlags,
};

use super::{
    channel::{Answer, Channel, Event, Request, Resource, Start},
    limits, listens, mounting,
};

/// How long what the command leaves behind has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

struct Init {
    channel: Channel,
    terminal: Option<OwnedFd>,
    command: Option<Pid>,
}

/// Gives the command's exit status.
pub(super) fn run() -> Result<u8> {
    // Anywhere else, the signal to every process would reach the user's own.
    if !rustix::process::getpid().is_init() {
        bail!("the sandbox has no processes of its own");
    }
    limits::apply()?;
    mounting::keep_only_the_right_to_mount()?;
    // The command can then neither trace this process nor take its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut init = Init { channel, terminal: None, command: None };
    // The thread comes first, since the command may use up the sandbox's processes at once.
    let (started, starts) = std::sync::mpsc::sync_channel(0);
    thread::spawn(move || {
        while init.command.is_none() && init.serve_one().is_ok() {}
        if init.command.is_some_and(|command| started.send((command, init.terminal.is_some())).is_ok()) {
            while init.serve_one().is_ok() {}
        }
        std::process::exit(1);
    });
    let (command, has_terminal) = starts.recv()?;

    let status = reap_until_exit(command, has_terminal)?;
    report(&Event::Exited(status))?;
    terminate_all();
    thread::Builder::new().spawn(move || {
        thread::sleep(GRACE);
        std::process::exit(status.into());
    })?;
    while !matches!(rustix::process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    Ok(status)
}

impl Init {
    fn serve_one(&mut self) -> io::Result<()> {
        let (request, mut descriptors) = self.channel.receive()?;
        let done = match request {
            Request::Probe(probe) => probe.run().map(|()| None),
            Request::Open(resource) => self.open(resource).map(Some),
            Request::Start(start) => self.start(start, descriptors).map(|()| None),
            Request::Run(start) => spawn(start, descriptors).map(|_| None),
            Request::MountFilter { folder, is_writable } => {
                let device = descriptors.pop().context("the device is missing");
                device.and_then(|device| mounting::mount_filter(&folder, device, is_writable)).map(Some)
            }
            Request::MakeReadOnly { path, around } => mounting::make_read_only(&path, &around).map(|()| None),
            Request::CoverResolvConf => mounting::cover_resolv_conf().map(|()| None),
            Request::Signal(number) => self.signal(number).map(|()| None),
            Request::Terminate => {
                terminate_all();
                Ok(None)
            }
        };
        match done {
            Ok(opened) => self.channel.send(&Answer::Ok(()), opened.as_ref().map(AsFd::as_fd).as_slice()),
            Err(error) => self.channel.send(&Answer::Err(format!("{error:#}")), &[]),
        }
    }

    fn open(&mut self, resource: Resource) -> Result<OwnedFd> {
        let socket = |family, kind, protocol| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol);
        Ok(match resource {
            Resource::Tcp4 => socket(AddressFamily::INET, SocketType::STREAM, None)?,
            Resource::Tcp6 => socket(AddressFamily::INET6, SocketType::STREAM, None)?,
            Resource::Udp4 => socket(AddressFamily::INET, SocketType::DGRAM, None)?,
            Resource::RouteNetlink => socket(AddressFamily::NETLINK, SocketType::RAW, None)?,
            Resource::FilterNetlink => socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))?,
            Resource::SocketsNetlink => socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::SOCK_DIAG))?,
            Resource::Listens => listens::intercept()?,
            Resource::Processes => std::fs::File::open("/proc")?.into(),
            Resource::Terminal => {
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                let master = rustix::pty::openpt(flags)?;
                rustix::pty::unlockpt(&master)?;
                let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
                rustix::process::ioctl_tiocsctty(&terminal)?;
                self.terminal = Some(terminal);
                master
            }
        })
    }

    fn start(&mut self, start: Start, streams: Vec<OwnedFd>) -> Result<()> {
        let command = spawn(start, streams)?;
        self.command = Some(command);
        if let Some(terminal) = &self.terminal {
            // It may have ended already. If it used the terminal before this, it was stopped, and is now continued.
            let _ = rustix::termios::tcsetpgrp(terminal, command);
            let _ = rustix::process::kill_process_group(command, Signal::CONT);
        }
        Ok(())
    }

    fn signal(&self, number: i32) -> Result<()> {
        let (command, signal) = self.command.zip(Signal::from_named_raw(number)).context("nothing to signal")?;
        Ok(rustix::process::kill_process_group(command, signal)?)
    }
}

fn spawn(start: Start, streams: Vec<OwnedFd>) -> Result<Pid> {
    let [stdin, stdout, stderr] = <[OwnedFd; 3]>::try_from(streams).ok().context("a stream is missing")?;
    let (program, arguments) = start.command.split_first().context("there is no command")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(start.variables).current_dir(&start.folder).process_group(0);
    let child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn().with_context(|| {
        format!(
            "{} cannot be run in {} in the sandbox, which may lack its interpreter or libraries (see `hallpass \
                 project shell`)",
            program.display(),
            start.folder.display()
        )
    })?;
    Ok(Pid::from_child(&child))
}

/// Reaps orphans too.
fn reap_until_exit(command: Pid, has_terminal: bool) -> Result<u8> {
    loop {
        let changed = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::UNTRACED))?;
        let Some((_, status)) = changed.filter(|(process, _)| *process == command) else { continue };
        if let Some(code) = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
            return Ok(code.try_into()?);
        }
        if has_terminal {
            report(&Event::Suspended)?;
        }
    }
}

fn report(event: &Event) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(event)?)
}

fn terminate_all() {
    // The "group" 1 is kill(-1): every process of this namespace but ourselves.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::TERM);
}
