//! The other end of a link: its identity, its name, and the last contact with it.

use crate::{
    grant::PublicKey,
    kernel::{
        ReadTx, Refusal, Result, Service, WriteTx,
        context::input,
        grants::{
            self, GrantState,
            linked::{self, INBOUND, Peer},
        },
        store::Change,
    },
    model::{Direction, EnvironmentId, random_suffix},
};

impl Service {
    /// Notes that the other side was heard from, or why it was not.
    pub fn note_contact(&self, environment: &EnvironmentId, direction: Direction, error: Option<String>) {
        let mut contacts = self.contacts.lock();
        let contact = contacts.entry((environment.clone(), direction)).or_default();
        let news = contact.error != error || (contact.at.is_none() && error.is_none());
        contact.at = if error.is_none() { Some(self.now()) } else { contact.at };
        contact.error = error;
        drop(contacts);
        if news {
            self.store.publish(Change::Projects);
        }
    }
}

/// An environment chooses its own id, so the id is bound for good to the key that first used it here.
pub(super) fn new_peer(tx: &WriteTx, name: String, environment: EnvironmentId, key: PublicKey) -> Result<Peer> {
    check_identity(tx.read(), &environment, &key)?;
    Ok(Peer { id: format!("ln_{}", random_suffix()), name, environment, key, created_at: tx.now })
}

pub(super) fn check_identity(tx: ReadTx, environment: &EnvironmentId, key: &PublicKey) -> Result<()> {
    if *environment == tx.context.environment {
        return Err(Refusal::invalid("an environment cannot link to itself; use the invite on the other machine"));
    }
    let known = [
        linked::inbound(tx, environment)?.map(|link| link.peer.key),
        linked::outbound(tx, environment)?.map(|link| link.peer.key),
    ];
    if known.iter().flatten().any(|known| known != key) {
        return Err(Refusal::conflict(format!(
            "{environment} was linked before with another identity key, so this is not it"
        )));
    }
    Ok(())
}

/// A link's name stands before the `/` in `vm/api`, so it has the form of an id.
pub(super) fn link_name(name: &str) -> Result<String> {
    let id = name
        .parse::<EnvironmentId>()
        .map_err(|form| Refusal::invalid(format!("a link's name has the form of an id: {form}")))?;
    Ok(id.to_string())
}

pub(super) fn announce(tx: &mut WriteTx, environment: &EnvironmentId) {
    tx.db.announce(Change::Authority);
    tx.db.announce(Change::Link(environment.clone()));
}

/// Refuses a name that a live link with another environment has. A link each way with one environment may share one.
pub(super) fn check_name_free(tx: ReadTx, name: &str, environment: Option<&EnvironmentId>) -> Result<()> {
    let mut others = Vec::new();
    for link in linked::all_outbound(tx)? {
        // The invited environment is not known yet, and may be this link's destination.
        if environment.is_some() && link.state(tx)? == GrantState::Active {
            others.push(link.peer);
        }
    }
    for link in tx.db.all(&INBOUND).into_vec()? {
        if grants::state_of(tx, Some(&link.grant))? == Some(GrantState::Active) {
            others.push(link.peer);
        }
    }
    others.retain(|peer| Some(&peer.environment) != environment);
    input::check_unique("link", name, others.iter().map(|peer| (&peer.id, &peer.name)))
}
