//! What a supervisor has carried and refused, on its way to the server as a file.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::{
    model::{HostPort, HostRule, ProjectId, ThreadId, Timestamp, random_suffix},
    sandbox::{Folders, folders::create_private, paths::entries},
};

/// Of each outcome in one report. Past it, a visit is added to its host's last one, or to one with no host.
const MAX_VISITS: usize = 256;
/// Bytes that are sent this soon after a visit count towards it, and so towards the same run.
const SAME_VISIT: SignedDuration = SignedDuration::from_millis(100);
/// The extensions of a report's file while it waits, and once the server has it.
const WAITING: &str = "json";
const TAKEN: &str = "taken";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Reached,
    /// No list has the host.
    NotListed,
    /// The connection had to say which host it was for, and did not.
    Unreadable,
}

impl Outcome {
    /// For a refusal: what happened, and what to do. The agent and the user get the same words.
    pub fn explain(self, target: &HostPort, project: &ProjectId) -> Option<String> {
        let host = target.rule();
        let next = match self {
            Self::Reached => return None,
            Self::NotListed => {
                format!("The user can allow it: {}", allow_command(std::slice::from_ref(&host), project))
            }
            Self::Unreadable => {
                "It could not tell which host that was meant for. A proxy must speak plain HTTP or SOCKS5, \
                                 and TLS must name its server."
                    .into()
            }
        };
        Some(format!("The hallpass sandbox refused a connection to {host}. {next}"))
    }
}

pub(crate) fn allow_command(hosts: &[HostRule], project: &ProjectId) -> String {
    format!("hallpass network allow {} --project {project}", shell_words::join(hosts.iter().map(ToString::to_string)))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Visit {
    pub at: Timestamp,
    /// None for the hosts that did not fit.
    pub target: Option<HostPort>,
    pub outcome: Outcome,
    pub connections: u64,
    pub bytes_sent: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub project: ProjectId,
    pub thread: Option<ThreadId>,
    pub visits: Vec<Visit>,
}

impl Report {
    pub fn add(&mut self, mut new: Visit) {
        let is_full = self.visits.iter().filter(|visit| visit.outcome == new.outcome).count() >= MAX_VISITS;
        if is_full && self.last_like(&new).is_none() {
            new.target = None;
        }
        match self.last_like(&new) {
            Some(last) if is_full || (new.connections == 0 && new.at.duration_since(last.at) < SAME_VISIT) => {
                last.connections += new.connections;
                last.bytes_sent += new.bytes_sent;
            }
            _ => self.visits.push(new),
        }
    }

    fn last_like(&mut self, new: &Visit) -> Option<&mut Visit> {
        self.visits.iter_mut().rfind(|visit| visit.outcome == new.outcome && visit.target == new.target)
    }

    /// Leaves it for the server. Whoever manages to remove or rename the file has the report.
    pub fn write(&self, folders: &Folders) -> io::Result<PathBuf> {
        let folder = folders.network_reports();
        create_private(&folder)?;
        let mut new = tempfile::NamedTempFile::new_in(&folder)?;
        io::Write::write_all(&mut new, &serde_json::to_vec(self)?)?;
        let file = folder.join(format!("{}-{}.{WAITING}", Timestamp::now().as_microsecond(), random_suffix()));
        new.persist(&file)?;
        Ok(file)
    }

    /// Takes the reports that wait. Gives their files, oldest first, with those that were taken before and not removed.
    pub fn take_all(folders: &Folders) -> Vec<PathBuf> {
        let take = |file: PathBuf| {
            let taken = file.with_extension(TAKEN);
            let is_waiting = file.extension()? == WAITING;
            (file == taken || (is_waiting && fs::rename(&file, &taken).is_ok())).then_some(taken)
        };
        let mut files = Vec::from_iter(entries(&folders.network_reports()).filter_map(take));
        files.sort();
        files.dedup();
        files
    }

    pub fn read(file: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(file)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_a_report_small_and_hides_neither_bytes_nor_what_was_reached() {
        let mut report = Report { project: "app".parse().unwrap(), thread: None, visits: Vec::new() };
        let visit = |host: &str, outcome, bytes_sent| Visit {
            at: Timestamp::now(),
            target: HostPort::parse(host, 443),
            outcome,
            connections: 1,
            bytes_sent,
        };
        (0..1000).for_each(|number| report.add(visit(&format!("n{number}.test"), Outcome::NotListed, 0)));
        report.add(visit("docs.test", Outcome::Reached, 5));
        assert_eq!(report.visits.last().unwrap().target, HostPort::parse("docs.test", 443));
        (0..1000).for_each(|number| report.add(visit(&format!("n{number}.test"), Outcome::Reached, 1)));
        assert_eq!(report.visits.len(), 2 * (MAX_VISITS + 1));
        assert_eq!(report.visits.iter().map(|visit| visit.bytes_sent).sum::<u64>(), 1005);
    }
}
