//! What the workers of all managed threads share.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::{Semaphore, broadcast};

use crate::{
    kernel::{Server, Service, store::Change},
    model::Project,
    sandbox::{Host, git::leftovers::Leftovers},
};

pub(super) struct Runner {
    pub service: Arc<Service>,
    pub server: Server,
    pub mcp_url: String,
    /// One permit for each process that may stay up while idle. Real agents take hundreds of megabytes each.
    pub idle_slots: Semaphore,
    /// As many again, for idle agents whose commands are still running.
    pub background_slots: Semaphore,
}

impl Runner {
    pub fn new(service: Arc<Service>, server: Server, url: String) -> Self {
        let config = &service.config.agents;
        let slots = || Semaphore::new(config.max_working.get().min(Semaphore::MAX_PERMITS));
        let (idle_slots, background_slots) = (slots(), slots());
        Self { service, server, mcp_url: url + "/mcp", idle_slots, background_slots }
    }

    /// The machine as sandboxes see it now, and the projects that it was made with.
    pub fn host(&self) -> anyhow::Result<(Host, Vec<Project>)> {
        let projects = self.service.read(|tx| Ok(tx.db.projects().into_vec()?))?;
        Ok((
            Host::new(self.service.folder.path(), &projects, &self.mcp_url)?
                .confining(self.service.config.agents.confine),
            projects,
        ))
    }

    /// Keeps the running sandboxes told of the projects, those of `hallpass join` included.
    pub async fn publish_projects(self: Arc<Self>, mut changes: broadcast::Receiver<Change>) {
        let cleared = Arc::new(parking_lot::Mutex::new(HashSet::new()));
        loop {
            if let Err(error) = self.service.publish_network().await {
                tracing::warn!(%error, "running sandboxes could not be told of a change to the network");
            }
            let (runner, cleared) = (Arc::clone(&self), Arc::clone(&cleared));
            let publish = move || {
                let (host, projects) = runner.host()?;
                let published = host.publish_projects();
                let folders = projects.into_iter().flat_map(|it| it.path.into_iter().chain(it.sandbox.write_paths));
                clear_leftovers(folders.filter(|folder| cleared.lock().insert(folder.clone())));
                anyhow::Ok(published?)
            };
            if let Ok(Err(error)) = tokio::task::spawn_blocking(publish).await {
                tracing::warn!(%error, "running sandboxes could not be told of a change to the projects");
            }
            while !matches!(changes.recv().await, Ok(Change::Projects | Change::Authority) | Err(_)) {}
            // One publication covers every change so far.
            while changes.try_recv().is_ok() {}
        }
    }
}

fn clear_leftovers(folders: impl Iterator<Item = String>) {
    let mut leftovers = Leftovers::default();
    folders.for_each(|folder| leftovers.clear(folder.as_ref()));
    leftovers.removed.iter().for_each(|file| tracing::info!(?file, "removed what an earlier hallpass left"));
}
