//! The hosts that each project and each run has reached, with the bytes sent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Result, Service, WriteTx,
        context::{
            CHUNK,
            page::{Page, Paging},
            threads,
        },
        store::Table,
    },
    model::{HostPort, HostRule, ProjectId, Run, RunId, ThreadId, Timestamp},
    sandbox::network::Visit,
};

static BY_PROJECT: Table<ProjectId, Vec<Reached>> = Table::outside_kernel("network_reached");
/// By thread and ordinal.
static BY_RUN: Table<(ThreadId, u64), RunNetwork> = Table::outside_kernel("network_runs");

/// For one project or run. Past it, the host that was reached longest ago joins the row with no host.
const MAX_HOSTS: usize = 256;
/// The refused hosts that one run names, here and in its timeline.
const MAX_REFUSED: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reached {
    /// Null for the sum of those that did not fit.
    pub host: Option<HostRule>,
    pub connections: u64,
    pub bytes_sent: u64,
    pub last_at: Timestamp,
}

impl Reached {
    pub fn summary(&self) -> String {
        let host = self.host.as_ref().map_or("other hosts".into(), ToString::to_string);
        format!("{host}: {} bytes sent, connections: {}", self.bytes_sent, self.connections)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunNetwork {
    pub run_id: RunId,
    pub reached: Vec<Reached>,
    pub refused: Vec<HostRule>,
}

/// The host that was reached last comes first.
pub(crate) fn by_project(tx: ReadTx, project: &ProjectId) -> Result<Vec<Reached>> {
    Ok(tx.db.get(&BY_PROJECT, project)?.unwrap_or_default())
}

pub(super) fn add_to_project(tx: &mut WriteTx, project: &ProjectId, visits: &[&Visit]) -> Result<()> {
    let mut all = by_project(tx.read(), project)?;
    visits.iter().for_each(|visit| add(&mut all, visit));
    Ok(tx.db.put(&BY_PROJECT, project, &all)?)
}

pub(super) fn add_to_run(tx: &mut WriteTx, thread: &ThreadId, run: &Run, visits: &[&Visit]) -> Result<()> {
    let mut record = of_run(tx.read(), thread, run)?;
    visits.iter().for_each(|visit| add(&mut record.reached, visit));
    Ok(tx.db.put(&BY_RUN, &(thread.clone(), run.ordinal), &record)?)
}

/// Says whether the host is new to the run, and had room.
pub(super) fn add_refusal(tx: &mut WriteTx, thread: &ThreadId, run: &Run, host: HostRule) -> Result<bool> {
    let mut record = of_run(tx.read(), thread, run)?;
    if record.refused.len() >= MAX_REFUSED || record.refused.contains(&host) {
        return Ok(false);
    }
    record.refused.push(host);
    Ok(tx.db.put(&BY_RUN, &(thread.clone(), run.ordinal), &record).map(|()| true)?)
}

fn of_run(tx: ReadTx, thread: &ThreadId, run: &Run) -> Result<RunNetwork> {
    let stored = tx.db.get(&BY_RUN, &(thread.clone(), run.ordinal))?;
    Ok(stored.unwrap_or_else(|| RunNetwork { run_id: run.id.clone(), reached: Vec::new(), refused: Vec::new() }))
}

fn add(all: &mut Vec<Reached>, visit: &Visit) {
    let host = visit.target.as_ref().map(HostPort::rule);
    merge(all, Reached { host, connections: visit.connections, bytes_sent: visit.bytes_sent, last_at: visit.at });
    while let Some(oldest) = all.iter().rposition(|it| it.host.is_some()).filter(|_| all.len() > MAX_HOSTS) {
        let unnamed = Reached { host: None, ..all.remove(oldest) };
        merge(all, unnamed);
    }
}

fn merge(all: &mut Vec<Reached>, mut new: Reached) {
    if let Some(place) = all.iter().position(|earlier| earlier.host == new.host) {
        let earlier = all.remove(place);
        new.connections += earlier.connections;
        new.bytes_sent += earlier.bytes_sent;
        new.last_at = new.last_at.max(earlier.last_at);
    }
    all.insert(0, new);
}

pub(crate) fn forget_project(tx: &mut WriteTx, project: &ProjectId) -> Result<()> {
    Ok(tx.db.remove(&BY_PROJECT, project).map(drop)?)
}

/// Drops some rows of a deleted thread, and says how many.
pub(crate) fn purge_thread(tx: &mut WriteTx, thread: &ThreadId) -> Result<usize> {
    Ok(tx.db.purge(&BY_RUN, thread, CHUNK)?)
}

impl Service {
    /// Oldest first. A run that used no network is left out.
    pub fn runs_network(&self, id: &ThreadId, paging: &Paging) -> Result<Page<RunNetwork>> {
        let after = paging.after::<u64>()?.map(|ordinal| (id.clone(), ordinal));
        let from = after.as_ref().map_or(std::ops::Bound::Unbounded, std::ops::Bound::Excluded);
        self.read(|tx| {
            let rows = tx.db.scan_from(&BY_RUN, &threads::find(tx, id)?.id, from);
            paging.collect(rows, |record| record.run_id.ordinal().unwrap_or_default(), Ok)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::network::Outcome;

    #[test]
    fn the_newest_hosts_are_kept_and_no_byte_is_lost() {
        let mut all = Vec::new();
        for number in 0..1000 {
            let target = HostPort::parse(&format!("n{number}.test"), 443);
            add(
                &mut all,
                &Visit { at: Timestamp::now(), target, outcome: Outcome::Reached, connections: 1, bytes_sent: 2 },
            );
        }
        assert_eq!((all.len(), all.iter().map(|it| it.bytes_sent).sum::<u64>()), (MAX_HOSTS, 2000));
        assert!(all.iter().any(|it| it.host == "n999.test".parse().ok()));
    }
}
