//! Finds and ends every process that an agent started, including those that left its process group.
//!
//! On Linux a process belongs to the tree if it is in the group, has the tree's marker in its environment, or descends
//! from one that does. Other Unix systems have only the group. On Windows the Job Object does all of this.

use std::{collections::HashSet, fs, time::Duration};

use tokio::time::{Instant, sleep};

/// The variable that holds a tree's marker.
pub(super) const MARKER_VARIABLE: &str = "HALLPASS_PROCESS_TREE";
/// The time between SIGTERM and SIGKILL, in which git, for one, removes its lock files.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub(crate) struct Tree {
    /// The id of the process group, if that is known.
    pub group: Option<u32>,
    pub marker: String,
}

#[derive(Clone)]
pub(super) struct Member {
    pid: u32,
    parent: u32,
    group: u32,
    /// In clock ticks since boot. It tells a process from a later one with the same id.
    started: u64,
    /// The program's name. Arguments are left out, since they may hold secrets.
    pub name: String,
}

#[derive(Clone, Copy)]
enum Signal {
    Terminate,
    Kill,
}

impl Tree {
    /// The processes that are running now, other than `except`.
    pub(super) async fn members(&self, except: &[Member]) -> Vec<Member> {
        let tree = self.clone();
        let mut members = tokio::task::spawn_blocking(move || tree.scan()).await.unwrap_or_default();
        members.retain(|member| !except.iter().any(|it| (it.pid, it.started) == (member.pid, member.started)));
        members
    }

    /// Sends SIGTERM to the members other than `except`, and SIGKILL to those that outlast [`GRACE`]. Returns them all.
    pub(super) async fn terminate_except(&self, except: &[Member]) -> Vec<Member> {
        let (found, deadline) = (self.members(except).await, Instant::now() + GRACE);
        found.iter().for_each(|member| send(member.pid, Signal::Terminate));
        let mut left = found.clone();
        // The second deadline is for a process that cannot be killed, or that is started again each time.
        while !left.is_empty() && Instant::now() < deadline + GRACE {
            if Instant::now() >= deadline {
                left.iter().for_each(|member| send(member.pid, Signal::Kill));
            }
            sleep(POLL).await;
            left = self.members(except).await;
        }
        found
    }

    /// Ends the whole tree.
    pub(crate) async fn terminate(&self) {
        if cfg!(target_os = "linux") {
            self.terminate_except(&[]).await;
            // A scan misses the child of a process that forks and exits while it runs.
            self.terminate_except(&[]).await;
            if let Some(group) = self.group {
                send_to_group(group, Signal::Kill);
            }
        } else if let Some(group) = self.group
            && send_to_group(group, Signal::Terminate)
        {
            sleep(GRACE).await;
            send_to_group(group, Signal::Kill);
        }
    }

    /// Asks the process group to end, without waiting for it.
    pub(super) fn signal_group(&self) {
        if let Some(group) = self.group {
            send_to_group(group, Signal::Terminate);
        }
    }

    fn scan(&self) -> Vec<Member> {
        let entry = format!("{MARKER_VARIABLE}={}", self.marker);
        let is_marked = |pid: u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|variable| variable == entry.as_bytes())
        };
        let pids =
            fs::read_dir("/proc").into_iter().flatten().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        let mut all: Vec<Member> = pids.filter_map(read_process).collect();
        let roots = all.iter().filter(|it| Some(it.group) == self.group || is_marked(it.pid));
        let mut inside: HashSet<u32> = roots.map(|it| it.pid).collect();
        while let Some(child) = all.iter().find(|it| inside.contains(&it.parent) && !inside.contains(&it.pid)) {
            inside.insert(child.pid);
        }
        all.retain(|it| inside.contains(&it.pid));
        all
    }
}

/// Reads `/proc/PID/stat`, as proc_pid_stat(5) describes it. None for a process that has exited.
fn read_process(pid: u32) -> Option<Member> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').collect();
    let [state, parent, group, ..] = fields[..] else { return None };
    let started = fields.get(19)?.parse().ok()?;
    let member = Member { pid, parent: parent.parse().ok()?, group: group.parse().ok()?, started, name: name.into() };
    (state != "Z").then_some(member)
}

#[cfg(unix)]
fn unix_arguments(id: u32, signal: Signal) -> Option<(rustix::process::Pid, rustix::process::Signal)> {
    let signal = match signal {
        Signal::Terminate => rustix::process::Signal::TERM,
        Signal::Kill => rustix::process::Signal::KILL,
    };
    // To kill(2), the group 1 means every process.
    Some((rustix::process::Pid::from_raw(id.try_into().ok().filter(|&id| id > 1)?)?, signal))
}

#[cfg(unix)]
fn send(pid: u32, signal: Signal) {
    let _ = unix_arguments(pid, signal).map(|(pid, signal)| rustix::process::kill_process(pid, signal));
}

/// False if the group has no process left.
#[cfg(unix)]
fn send_to_group(group: u32, signal: Signal) -> bool {
    unix_arguments(group, signal).is_some_and(|(id, signal)| rustix::process::kill_process_group(id, signal).is_ok())
}

#[cfg(not(unix))]
fn send(_: u32, _: Signal) {}

#[cfg(not(unix))]
fn send_to_group(_: u32, _: Signal) -> bool {
    false
}
