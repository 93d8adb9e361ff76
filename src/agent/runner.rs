//! What the workers of all managed threads share.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::confine::Bubblewrap;
use crate::service::Service;

pub(super) struct Runner {
    pub service: Arc<Service>,
    pub mcp_url: String,
    pub bubblewrap: Option<Bubblewrap>,
    /// One permit for each process that may stay up while idle. Real agents take hundreds of megabytes each.
    pub idle_slots: Semaphore,
}

impl Runner {
    /// Probes the sandbox, and records the result in the service.
    pub fn new(service: Arc<Service>, url: String) -> Self {
        let config = &service.config.agents;
        let bubblewrap = Bubblewrap::find(config, service.folder.path());
        let _ = service.confinement.set(bubblewrap.as_ref().map(drop).map_err(Clone::clone));
        let idle_slots = Semaphore::new(config.max_working.get().min(Semaphore::MAX_PERMITS));
        Self { service, mcp_url: url + "/mcp", bubblewrap: bubblewrap.ok(), idle_slots }
    }
}
