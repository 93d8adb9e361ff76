//! Brings what is stored within the limits when the server starts, and gives back what a lifted limit had taken.

use super::projects;
use crate::{
    kernel::{
        Result, User, WriteTx,
        admin::{lifecycle, projects as stored},
        audit::{By, Fact},
    },
    model::{Project, ThreadId},
};

pub(super) fn apply(tx: &mut WriteTx, user: &User) -> Result<()> {
    for thread in tx.db.threads().into_vec()? {
        // hallpass sets the modes of no other agent. The access check bounds what those may send.
        if thread.host.agent().is_some() {
            bind_thread(tx, user, &thread.id)?;
        }
    }
    for project in tx.db.projects().into_vec()? {
        bind_project(tx, user, project)?;
    }
    projects::bind_neighbours(tx, user)
}

fn bind_thread(tx: &mut WriteTx, user: &User, id: &ThreadId) -> Result<()> {
    tx.with_thread_if_changed(user.server(), id, |tx, thread| {
        let before = thread.modes;
        thread.edit(user).modes.lower_to(tx.context.config.limits.max_thread_runtime_mode);
        if thread.modes == before { Ok(()) } else { lifecycle::record(tx, &By::Server, Fact::ThreadChanged, thread) }
    })
}

fn bind_project(tx: &mut WriteTx, user: &User, mut project: Project) -> Result<()> {
    let required = tx.context.config.limits.require_confinement;
    if required && !project.sandbox.confine {
        stored::note_confined_by_limit(tx, user, &project.id)?;
    } else if required || !stored::forget_confined_by_limit(tx, user, &project.id)? {
        return Ok(());
    }
    project.sandbox.confine = required;
    projects::save(tx, user, &By::Server, project).map(drop)
}
