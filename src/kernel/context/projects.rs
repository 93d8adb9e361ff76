//! Loading a project.

use super::{
    refusal::{Code, Refusal, Result},
    transaction::ReadTx,
};
use crate::{
    kernel::store::tables::PROJECTS,
    model::{Project, ProjectId},
};

pub(crate) fn find(tx: ReadTx, id: &ProjectId) -> Result<Project> {
    tx.db.get(&PROJECTS, id)?.ok_or_else(|| {
        Refusal::new(Code::ProjectNotFound, format!("there is no project {id}; `hallpass project list` shows them"))
    })
}

/// Whether the project's agents are to run in its sandbox.
pub(crate) fn is_confined(tx: ReadTx, id: &ProjectId) -> Result<bool> {
    Ok(tx.context.config.agents.confines(&find(tx, id)?))
}
