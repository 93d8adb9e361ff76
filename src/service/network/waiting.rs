//! The refused hosts that wait for the user, and those that the user has dismissed.

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{
        ReadTx, Result, WriteTx,
        store::{Change, Table},
    },
    model::{HostPort, HostRule, ProjectId, ThreadId, Timestamp},
};

/// Oldest first. A project with none has no row.
static WAITING: Table<ProjectId, Vec<RefusedHost>> = Table::outside_kernel("network_waiting");
static DISMISSED: Table<ProjectId, Vec<HostRule>> = Table::outside_kernel("network_dismissed");

/// For one project. A later host waits only once there is room, and it is refused again.
const MAX_WAITING: usize = 20;
/// For one project. Past it, the oldest can wait for the user again.
const MAX_DISMISSED: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RefusedHost {
    pub project: ProjectId,
    /// The first that was refused it.
    pub thread: Option<ThreadId>,
    pub target: HostPort,
    pub since: Timestamp,
}

impl RefusedHost {
    pub fn summary(&self) -> String {
        let who = self.thread.as_ref().map_or("A command", ThreadId::as_str);
        format!("{who} in {} was refused a connection to {}", self.project, self.target.rule())
    }
}

pub(crate) fn all(tx: ReadTx) -> Result<Vec<RefusedHost>> {
    Ok(tx.db.all(&WAITING).into_vec()?.concat())
}

pub(crate) fn in_project(tx: ReadTx, project: &ProjectId) -> Result<Vec<RefusedHost>> {
    Ok(tx.db.get(&WAITING, project)?.unwrap_or_default())
}

pub(crate) fn dismissed(tx: ReadTx, project: &ProjectId) -> Result<Vec<HostRule>> {
    Ok(tx.db.get(&DISMISSED, project)?.unwrap_or_default())
}

pub(super) fn add(tx: &mut WriteTx, new: RefusedHost) -> Result<()> {
    let (project, host) = (new.project.clone(), new.target.rule());
    let mut waiting = in_project(tx.read(), &project)?;
    if waiting.len() >= MAX_WAITING || waiting.iter().any(|earlier| earlier.target.rule() == host) {
        return Ok(());
    }
    waiting.push(new);
    tx.db.put(&WAITING, &project, &waiting)?;
    tx.db.announce(Change::HostRefused(project, host));
    Ok(())
}

pub(crate) fn remove(tx: &mut WriteTx, project: &ProjectId, is_answered: impl Fn(&HostPort) -> bool) -> Result<()> {
    let mut waiting = in_project(tx.read(), project)?;
    waiting.retain(|refused| !is_answered(&refused.target));
    if waiting.is_empty() {
        return Ok(tx.db.remove(&WAITING, project).map(drop)?);
    }
    Ok(tx.db.put(&WAITING, project, &waiting)?)
}

/// They stay refused, and no longer wait for the user or are offered.
pub(crate) fn dismiss(tx: &mut WriteTx, project: &ProjectId, hosts: Vec<HostRule>) -> Result<()> {
    remove(tx, project, |target| hosts.iter().any(|host| host.allows(target)))?;
    let mut all = dismissed(tx.read(), project)?;
    all.retain(|earlier| !hosts.contains(earlier));
    all.extend(hosts);
    all.drain(..all.len().saturating_sub(MAX_DISMISSED));
    tx.db.announce(Change::Projects);
    Ok(tx.db.put(&DISMISSED, project, &all)?)
}

pub(crate) fn forget_project(tx: &mut WriteTx, project: &ProjectId) -> Result<()> {
    tx.db.remove(&WAITING, project)?;
    Ok(tx.db.remove(&DISMISSED, project).map(drop)?)
}
