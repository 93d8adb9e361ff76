//! Making an outbound link from an invite.

use secrecy::ExposeSecret;

use super::{
    Links,
    client::{self, Client},
    invite,
};
use crate::{
    kernel::{
        Result, User,
        links::{outbound, protocol::Redeem, view::LinkView},
    },
    model::Direction,
};

impl Links {
    /// Redeems an invite, and keeps the link that it gives.
    pub async fn add(&self, user: &User, invite: &str, name: String) -> Result<LinkView> {
        let (service, invite) = (&self.service, invite::decode(invite)?);
        service.read(|tx| outbound::check_new(tx, &invite, &name))?;
        let client = Client::new(invite.place.clone(), invite.environment.clone(), invite.key)?;
        self.settle_old_link(&client, &invite.environment).await?;
        let redeem = Redeem { secret: invite.secret.expose_secret().into(), key: service.identity.public() };
        let status = client
            .post(service, "redeem", &redeem, client::ANSWER_TIMEOUT)
            .await
            .map_err(|failure| failure.for_user(&invite.place))?;
        let environment = invite.environment.clone();
        let id = user.add_link(invite, name, status).await?;
        service.note_contact(&environment, Direction::Outbound, None);
        service.link(&id)
    }
}
