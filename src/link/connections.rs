//! The clients of this environment's outbound links.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::client::Client;
use crate::{
    kernel::{Result, Server, Service, grants::linked::Outbound},
    model::EnvironmentId,
};

/// This environment's connections to the destinations of its links.
pub(crate) struct Links {
    pub(super) service: Arc<Service>,
    pub(super) server: Server,
    clients: Mutex<HashMap<EnvironmentId, Arc<Client>>>,
}

impl Links {
    pub fn new(service: Arc<Service>, server: Server) -> Arc<Self> {
        Arc::new(Self { service, server, clients: Mutex::default() })
    }

    /// One client for each link, so that its connections are used again.
    pub(super) fn client(&self, link: &Outbound) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&link.peer.environment).filter(|client| client.place == link.place) {
            return Ok(Arc::clone(client));
        }
        let client = Arc::new(Client::new(link.place.clone(), link.peer.environment.clone(), link.peer.key)?);
        clients.insert(link.peer.environment.clone(), Arc::clone(&client));
        Ok(client)
    }
}
