//! Brings what is stored within the limits when the server starts, and gives back what a lifted limit had taken.

use super::projects;
use crate::{
    model::{Project, ThreadId},
    service::{
        Result, WriteTx,
        audit::{
            By, Fact,
            search::{self, AuditFilter},
        },
        context::{limited::CONFINED, threads},
        hosts::registry,
    },
    store::{
        Table,
        tables::{GRANTS, PROJECTS, THREADS},
    },
};

/// Present once the grants that were edited before `edited_at` was stored have it.
static EDITS_DATED: Table<(), ()> = Table::new("grant_edits_dated");

pub(super) fn apply(tx: &mut WriteTx) -> Result<()> {
    for thread in tx.db.all(&THREADS).into_vec()? {
        // hallpass sets the modes of no other agent. The access check bounds what those may send.
        if thread.host.agent().is_some() {
            bind_thread(tx, &thread.id)?;
        }
    }
    for project in tx.db.all(&PROJECTS).into_vec()? {
        bind_project(tx, project)?;
    }
    date_edits(tx)
}

fn bind_thread(tx: &mut WriteTx, id: &ThreadId) -> Result<()> {
    threads::update_if_changed(tx, id, |tx, thread| {
        let before = thread.modes;
        thread.modes.lower_to(tx.context.config.limits.max_thread_runtime_mode);
        if thread.modes == before { Ok(()) } else { registry::record(tx, &By::Server, Fact::ThreadChanged, thread) }
    })
}

fn bind_project(tx: &mut WriteTx, mut project: Project) -> Result<()> {
    let required = tx.context.config.limits.require_confinement;
    if required && !project.sandbox.confine {
        tx.db.put(&CONFINED, &project.id, &())?;
    } else if required || !tx.db.remove(&CONFINED, &project.id)? {
        return Ok(());
    }
    project.sandbox.confine = required;
    projects::save(tx, &By::Server, project).map(drop)
}

/// A lifetime counts from the last edit, which an older database has only in its audit log.
fn date_edits(tx: &mut WriteTx) -> Result<()> {
    if tx.context.config.limits.max_lifetime.is_none() || tx.db.has(&EDITS_DATED, &())? {
        return Ok(());
    }
    let filter = AuditFilter { kind: Some("grant.edited".into()), ..AuditFilter::default() };
    for entry in search::find(tx.read(), &filter, None, |entries| entries.collect::<Result<Vec<_>>>())? {
        let record = entry.event.grant_id.map(|id| tx.db.get(&GRANTS, &id)).transpose()?.flatten();
        if let Some(mut record) = record.filter(|record| record.edited_at.is_none()) {
            record.edited_at = Some(entry.at);
            tx.db.put(&GRANTS, &record.id, &record)?;
        }
    }
    Ok(tx.db.put(&EDITS_DATED, &(), &())?)
}
