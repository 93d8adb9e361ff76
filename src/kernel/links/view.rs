//! Links as the user sees and manages them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{
    outbound,
    peers::{announce, check_name_free, link_name},
};
use crate::{
    grant::PublicKey,
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User,
        audit::{By, Event, Fact},
        context::preconditions::{IfMatch, Tagged},
        grants::{
            self, GrantState, Terms,
            linked::{self, INBOUND, OUTBOUND, Peer},
        },
        store::tables::GRANTS,
    },
    model::{Direction, Endpoint, EnvironmentId, GrantId, RemoteProject, RemoteRun, Revoked, ThreadId, Timestamp},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Link)]
pub(crate) struct LinkView {
    pub id: String,
    pub name: String,
    pub direction: Direction,
    pub state: GrantState,
    /// The other environment.
    pub environment_id: EnvironmentId,
    /// Of the other environment's identity key, and of this one's. Compare them with what the other side shows.
    pub fingerprint: String,
    pub own_fingerprint: String,
    #[serde(flatten)]
    pub terms: Terms,
    /// Of an inbound link: its grant, which can be narrowed and edited like any other.
    pub grant_id: Option<GrantId>,
    /// Of an outbound link.
    pub address: Option<String>,
    pub behind_proxy: bool,
    /// The projects that can be granted from an outbound link, under the names that the other side gave them.
    pub projects: Vec<RemoteProject>,
    /// The work at the other end of an outbound link that had not ended at the last contact.
    pub hand_offs: Vec<RemoteRun>,
    /// Since this server started.
    pub last_contact_at: Option<Timestamp>,
    pub last_error: Option<String>,
    /// Whether the other end of an outbound link was paused at the last contact.
    pub paused: bool,
    pub revoked: Option<Revoked>,
    pub created_at: Timestamp,
}

impl Tagged for LinkView {
    fn settings(&self) -> impl Serialize {
        (&self.name, &self.address, self.behind_proxy)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct LinkChange {
    pub name: Option<String>,
    /// Of an outbound link. Its key stays pinned, so there is no need to pair again.
    pub address: Option<String>,
    pub behind_proxy: Option<bool>,
}

/// The first 128 bits of the key's SHA-256, in groups that can be read aloud.
pub(crate) fn fingerprint(key: &PublicKey) -> String {
    Sha256::digest(key.as_bytes())[..16].chunks(2).map(hex::encode).collect::<Vec<_>>().join("-")
}

fn describe(tx: ReadTx, peer: Peer, direction: Direction, state: GrantState, terms: Terms) -> LinkView {
    let contact = tx.context.contacts.lock().get(&(peer.environment.clone(), direction)).cloned().unwrap_or_default();
    LinkView {
        fingerprint: fingerprint(&peer.key),
        own_fingerprint: fingerprint(&tx.context.identity.public()),
        id: peer.id,
        name: peer.name,
        direction,
        state,
        environment_id: peer.environment,
        terms,
        grant_id: None,
        address: None,
        behind_proxy: false,
        projects: Vec::new(),
        hand_offs: if state == GrantState::Active { contact.hand_offs } else { Vec::new() },
        last_contact_at: contact.at,
        last_error: contact.error,
        paused: false,
        revoked: None,
        created_at: peer.created_at,
    }
}

/// Outbound links, then inbound ones.
pub(crate) fn all(tx: ReadTx) -> Result<Vec<LinkView>> {
    let mut links = Vec::new();
    for link in linked::all_outbound(tx)? {
        let (state, terms) = (link.state(tx)?, Terms::of(link.grant(tx.context)?.scope()));
        let described = describe(tx, link.peer, Direction::Outbound, state, terms);
        links.push(LinkView {
            address: Some(link.place.address),
            behind_proxy: link.place.behind_proxy,
            projects: link.projects,
            paused: link.paused && state == GrantState::Active,
            revoked: link.revoked,
            ..described
        });
    }
    for link in tx.db.all(&INBOUND).into_vec()? {
        let grant = grants::describe(tx, tx.db.need(&GRANTS, &link.grant)?)?;
        links.push(LinkView {
            grant_id: Some(link.grant),
            revoked: grant.revoked,
            ..describe(tx, link.peer, Direction::Inbound, grant.state, grant.terms)
        });
    }
    Ok(links)
}

pub(crate) fn find(tx: ReadTx, id: &str) -> Result<LinkView> {
    let found = all(tx)?.into_iter().find(|link| link.id == id);
    found.ok_or_else(|| Refusal::new(Code::NotFound, "there is no such link; `hallpass link list` shows them"))
}

/// The work that a thread handed to other environments and that had not ended at the last contact, each with its link.
pub(crate) fn hand_offs_from(tx: ReadTx, thread: &ThreadId) -> Result<Vec<(LinkView, RemoteRun)>> {
    let own = |mut link: LinkView| {
        let hand_offs = std::mem::take(&mut link.hand_offs).into_iter().filter(|it| it.sender_thread_id == *thread);
        hand_offs.map(move |hand_off| (link.clone(), hand_off))
    };
    Ok(all(tx)?.into_iter().flat_map(own).collect())
}

impl Service {
    pub fn list_links(&self) -> Result<Vec<LinkView>> {
        self.read(all)
    }

    pub fn link(&self, id: &str) -> Result<LinkView> {
        self.read(|tx| find(tx, id))
    }
}

impl User {
    pub async fn change_link(&self, id: String, change: LinkChange, if_match: IfMatch) -> Result<LinkView> {
        self.write(move |tx| {
            let current = find(tx.read(), &id)?;
            if_match.check(&current)?;
            let LinkView { environment_id: environment, direction, name, .. } = current;
            let name = change.name.as_deref().map_or(Ok(name), link_name)?;
            if change.name.is_some() {
                check_name_free(tx.read(), &name, Some(&environment))?;
            }
            if direction == Direction::Outbound {
                let mut link = tx.db.need(&OUTBOUND, &environment)?;
                let address = change.address.unwrap_or(link.place.address);
                link.place = Endpoint::new(&address, change.behind_proxy.unwrap_or(link.place.behind_proxy))?;
                link.peer.name = name;
                outbound::save(tx, &link)?;
                Event::new(&By::User, Fact::LinkMoved { link_id: &id, place: &link.place }).record(tx)?;
            } else if change.address.is_some() || change.behind_proxy.is_some() {
                return Err(Refusal::invalid(
                    "an inbound link has no address here; set it on the machine that connects",
                ));
            } else {
                let mut link = tx.db.need(&INBOUND, &environment)?;
                link.peer.name = name;
                tx.db.put(&INBOUND, &environment, &link)?;
            }
            announce(tx, &environment);
            find(tx.read(), &id)
        })
        .await
    }
}
