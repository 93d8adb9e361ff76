//! Reaching other environments: invites, TLS, signed requests, forwarded calls and the collecting of replies.

mod answers;
mod client;
mod exchange;
mod forward;
pub(crate) mod invite;
pub(crate) mod signature;
mod sync;
pub(crate) mod tls;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use self::client::Client;
use crate::{
    model::{Direction, EnvironmentId},
    service::{
        Result, Service,
        grants::linked::Outbound,
        links::{outbound, protocol::Redeem, view::LinkView},
    },
};

/// This environment's connections to the destinations of its links.
pub(crate) struct Links {
    service: Arc<Service>,
    clients: Mutex<HashMap<EnvironmentId, Arc<Client>>>,
}

impl Links {
    pub fn new(service: Arc<Service>) -> Arc<Self> {
        Arc::new(Self { service, clients: Mutex::default() })
    }

    /// One client for each link, so that its connections are used again.
    fn client(&self, link: &Outbound) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&link.peer.environment).filter(|client| client.place == link.place) {
            return Ok(Arc::clone(client));
        }
        let client = Arc::new(Client::new(link.place.clone(), link.peer.environment.clone(), link.peer.key)?);
        clients.insert(link.peer.environment.clone(), Arc::clone(&client));
        Ok(client)
    }

    /// Redeems an invite, and keeps the link that it gives.
    pub async fn add(&self, invite: &str, name: String) -> Result<LinkView> {
        use secrecy::ExposeSecret;
        let (service, invite) = (&self.service, invite::decode(invite)?);
        service.read(|tx| outbound::check_new(tx, &invite, &name))?;
        let client = Client::new(invite.place.clone(), invite.environment.clone(), invite.key)?;
        self.settle_old_link(&client, &invite.environment).await?;
        let redeem = Redeem { secret: invite.secret.expose_secret().into(), key: service.identity.public() };
        let standing = client
            .post(service, "redeem", &redeem, client::PATIENCE)
            .await
            .map_err(|failure| failure.for_user(&invite.place))?;
        let environment = invite.environment.clone();
        let id = service.add_link(invite, name, standing).await?;
        service.note_contact(&environment, Direction::Outbound, None);
        service.link(&id)
    }
}
