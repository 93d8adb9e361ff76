//! What the user calls the things that a review names by id.

use std::collections::HashMap;

use super::world::World;
use crate::{
    kernel::{ReadTx, Result, grants::linked},
    model::{EnvironmentId, ProjectId, ThreadId},
};

#[derive(Debug, Default)]
pub(crate) struct Names {
    pub projects: HashMap<ProjectId, String>,
    pub threads: HashMap<ThreadId, String>,
    pub environments: HashMap<EnvironmentId, String>,
    /// The projects of each link's destination, under the names that it gave them.
    pub remote_projects: HashMap<EnvironmentId, HashMap<ProjectId, String>>,
}

impl Names {
    pub(super) fn of(tx: ReadTx, world: &World) -> Result<Self> {
        let grants = world.grants.iter().map(|grant| &grant.summary);
        let abroad = grants.flat_map(|grant| grant.environment_id.iter().chain(&grant.holder.environment_id));
        let remote_projects = linked::all_outbound(tx)?.into_iter().map(|link| {
            (link.peer.environment, link.projects.into_iter().map(|project| (project.id, project.name)).collect())
        });
        Ok(Self {
            remote_projects: remote_projects.collect(),
            projects: tx.db.projects().into_vec()?.into_iter().map(|project| (project.id, project.name)).collect(),
            threads: world.threads.iter().map(|thread| (thread.id.clone(), thread.title.clone())).collect(),
            environments: abroad.map(|id| Ok((id.clone(), linked::name_of(tx, id)?))).collect::<Result<_>>()?,
        })
    }
}
