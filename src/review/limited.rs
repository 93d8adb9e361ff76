//! Findings about `[limits]`: what they take from threads and projects, and entries that protect nothing.

use super::{
    finding_kind::{Finding, FindingKind, Fix, Severity},
    fixes,
    text::listed,
    world::World,
};
use crate::{
    kernel::{
        ReadTx, Result,
        context::limited::{network_taken_from, taken_from_project, taken_from_thread},
        grants::limits,
    },
    model::{HostRule, text},
    service::network::lists,
};

fn barred_hosts(tx: ReadTx, whose: &str, hosts: &[HostRule]) -> Option<Finding> {
    let barred = Vec::from_iter(hosts.iter().filter(|host| tx.context.config.limits.bars_host(host)));
    let reason = format!(
        "The limit max_network overrules {} among the hosts of {whose}, since that is as wide as an open network. \
         `hallpass network remove` takes it off the list.",
        listed(&barred)
    );
    (!barred.is_empty()).then(|| FindingKind::BreaksLimit.finding(None, reason, None))
}

pub(super) fn findings(tx: ReadTx, world: &World) -> Result<Vec<Finding>> {
    let (projects, mut found) = (tx.db.projects().into_vec()?, Vec::new());
    for (node, thread) in world.threads.iter().enumerate().filter(|(_, thread)| !thread.archived) {
        let Some(taken) = taken_from_thread(tx, thread) else { continue };
        let reason = format!("{} is broader than [limits] in hallpass.toml allows. {taken}", world.graph.place(node));
        let finding = FindingKind::BreaksLimit.finding(Some(&thread.id), reason, None);
        found.push(if tx.context.config.limits.cap_thread(thread.modes.as_target()) == thread.modes.as_target() {
            Finding { fix: Some(fixes::keep_mode(&thread.id, thread.modes.as_target().runtime)), ..finding }
        } else {
            Finding { severity: Severity::High, ..finding }
        });
    }
    found.extend(barred_hosts(tx, "every project", &lists::every_project(tx)?));
    for project in &projects {
        found.extend(barred_hosts(tx, project.id.as_str(), &project.sandbox.hosts));
        if let Some(taken) = network_taken_from(tx, project) {
            let reason = format!("{} is broader than [limits] in hallpass.toml allows. {taken}", project.id);
            let command = format!("hallpass project edit {} --network listed", project.id);
            let fix = Fix { command, effect: fixes::KEEPS_LIMIT.into(), change: None, strands_work: false };
            found.push(FindingKind::BreaksLimit.finding(None, reason, Some(fix)));
        }
        if let Some(taken) = taken_from_project(tx, &project.id)? {
            let reason = format!("{} is confined by [limits] in hallpass.toml. {taken}", project.id);
            found.push(FindingKind::BreaksLimit.finding(
                None,
                reason,
                Some(fixes::confine(&project.id, fixes::KEEPS_LIMIT)),
            ));
        }
    }
    // A misspelt project would otherwise go unprotected in silence.
    for name in &tx.context.config.limits.never_grant {
        if projects.iter().try_fold(false, |found, it| limits::names(tx, name, it).map(|names| found || names))? {
            continue;
        }
        let reason = format!(
            "never_grant in hallpass.toml lists \"{}\", which is no project's id or name, so it protects nothing. \
             Put an id from `hallpass project list` there, and restart the server.",
            text::one_line(name)
        );
        found.push(FindingKind::UnmatchedLimit.finding(None, reason, None));
    }
    Ok(found)
}
