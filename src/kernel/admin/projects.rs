//! Storing and deleting a project.

use crate::{
    kernel::{
        Result, User, WriteTx,
        audit::{By, Event, Fact, ProjectDetail},
        context::limited::CONFINED,
        grants::limits,
        store::{
            Change,
            tables::{DELETED_PROJECTS, PROJECTS},
        },
    },
    model::{Project, ProjectId},
};

/// Stores a project, new or changed. An entry of `never_grant` follows it to a new name.
pub(crate) fn save(tx: &mut WriteTx, _: &User, by: &By, project: &Project) -> Result<()> {
    let old = tx.db.get(&PROJECTS, &project.id)?;
    if let Some(renamed) = old.as_ref().filter(|old| old.name != project.name) {
        limits::follow_rename(tx, renamed)?;
    }
    tx.db.put(&PROJECTS, &project.id, project)?;
    tx.db.announce(Change::Projects);
    let detail = ProjectDetail {
        project_id: &project.id,
        path: project.path.as_deref(),
        sandbox: &project.sandbox,
        agents: &project.agents,
        has_setup: project.setup.is_some(),
    };
    Event::new(by, if old.is_none() { Fact::ProjectCreated(detail) } else { Fact::ProjectChanged(detail) }).record(tx)
}

/// Deletes a project that has no threads. Its id is never used again.
pub(crate) fn remove(tx: &mut WriteTx, _: &User, by: &By, id: &ProjectId) -> Result<()> {
    tx.db.remove(&PROJECTS, id)?;
    tx.db.remove(&CONFINED, id)?;
    tx.db.put(&DELETED_PROJECTS, id, &())?;
    tx.db.announce(Change::Projects);
    Event::new(by, Fact::ProjectDeleted { project_id: id }).record(tx)
}

/// Notes that `require_confinement` overrules the project's own setting.
pub(crate) fn note_confined_by_limit(tx: &mut WriteTx, _: &User, id: &ProjectId) -> Result<()> {
    Ok(tx.db.put(&CONFINED, id, &())?)
}

/// Forgets that, and says whether it was so.
pub(crate) fn forget_confined_by_limit(tx: &mut WriteTx, _: &User, id: &ProjectId) -> Result<bool> {
    Ok(tx.db.remove(&CONFINED, id)?)
}
