//! Links between environments: what each side stores and decides. The wire is in `link/`.
//!
//! The destination (`inbound`) has the projects and minted the link's grant. The source (`outbound`) holds that grant,
//! and attenuates it for its threads.

pub(crate) mod abroad;
pub(crate) mod collect;
pub(crate) mod inbound;
pub(crate) mod outbound;
pub(crate) mod outbox;
pub(crate) mod protocol;
pub(crate) mod view;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::protocol::{HandOff, RemoteProject};
use super::{ReadTx, Refusal, Result, Service, WriteTx, grant_view::GrantState};
use crate::{
    grant::{PublicKey, Verifier},
    model::{EnvironmentId, GrantId, Timestamp, random_suffix, string_enum},
    store::{Change, Table},
};

/// There is at most one link each way between two environments. A new one takes the place of one that has ended.
static INBOUND: Table<EnvironmentId, Inbound> = Table::new("links_inbound");
static OUTBOUND: Table<EnvironmentId, Outbound> = Table::new("links_outbound");

string_enum! {
    pub(crate) enum Direction {
        /// The other environment reaches projects here.
        Inbound = "inbound",
        /// Threads here reach projects there.
        Outbound = "outbound",
    }
}

/// The other end of a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Peer {
    /// The link's id, which is this side's own.
    pub id: String,
    pub name: String,
    pub environment: EnvironmentId,
    /// Its identity key.
    pub key: PublicKey,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Inbound {
    pub peer: Peer,
    pub grant: GrantId,
    /// The number of the last message put in the outbox.
    pub last_parcel: u64,
    /// Whether the user, on revoking it, had what was queued cancelled.
    pub cancel_queued: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outbound {
    pub peer: Peer,
    pub place: Place,
    pub token: String,
    /// The destination's root keys in hexadecimal, by id. None is ever dropped, since old grants are still shown.
    pub root_keys: BTreeMap<u32, String>,
    pub projects: Vec<RemoteProject>,
    /// The number of the last message collected.
    pub collected: u64,
    pub ended: Option<GrantState>,
    /// Set, to `cancelQueued`, from when the user here revokes the link until the destination has heard.
    pub untold: Option<bool>,
}

/// Where a destination listens, and how its certificate is checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Place {
    pub address: String,
    /// A proxy with an ordinary certificate ends TLS. Otherwise the certificate must hold the identity key.
    pub behind_proxy: bool,
}

impl Place {
    /// `host:port` or an `https` URL, which may have a path.
    pub fn new(address: &str, behind_proxy: bool) -> Result<Self> {
        let address = address.trim();
        let full = if address.contains("://") { address.into() } else { format!("https://{address}") };
        let url = url::Url::parse(&full).ok().filter(|url| {
            url.scheme() == "https"
                && url.authority().len() <= 300
                && url.path().len() <= 300
                && !url.authority().contains('@')
                && url.query().is_none()
                && url.fragment().is_none()
        });
        let refuse = || Refusal::invalid("a link's address is HOST:PORT or https://HOST[:PORT][/PREFIX]");
        Ok(Self { address: url.ok_or_else(refuse)?.as_str().trim_end_matches('/').into(), behind_proxy })
    }
}

/// What is known of a link only while the server runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contact {
    pub at: Option<Timestamp>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
    pub hand_offs: Vec<HandOff>,
}

type KeyedVerifier = (BTreeMap<u32, String>, Arc<Verifier>);

#[derive(Default)]
pub(crate) struct State {
    /// Set when the link listener is on: its own address, unless it listens on every interface.
    pub listening: OnceLock<Option<String>>,
    contacts: Mutex<HashMap<(EnvironmentId, Direction), Contact>>,
    /// One for each destination, so that no destination's key ever verifies another's tokens, or ours.
    verifiers: Mutex<HashMap<EnvironmentId, KeyedVerifier>>,
}

impl Service {
    /// Notes that the other side was heard from, or why it was not.
    pub fn note_contact(&self, environment: &EnvironmentId, direction: Direction, error: Option<String>) {
        let mut contacts = self.links.contacts.lock();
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

pub(crate) fn inbound(tx: ReadTx, environment: &EnvironmentId) -> Result<Option<Inbound>> {
    Ok(tx.db.get(&INBOUND, environment)?)
}

pub(crate) fn outbound(tx: ReadTx, environment: &EnvironmentId) -> Result<Option<Outbound>> {
    Ok(tx.db.get(&OUTBOUND, environment)?)
}

pub(crate) fn all_outbound(tx: ReadTx) -> Result<Vec<Outbound>> {
    Ok(tx.db.all(&OUTBOUND).into_vec()?)
}

/// The user's name for a linked environment, else its id.
pub(crate) fn name_of(tx: ReadTx, environment: &EnvironmentId) -> Result<String> {
    let peer = outbound(tx, environment)?.map(|link| link.peer).or(inbound(tx, environment)?.map(|link| link.peer));
    Ok(peer.map_or_else(|| environment.to_string(), |peer| peer.name))
}

/// An environment's id is only its own word. So it is bound for good to the key that first used it here.
fn new_peer(tx: &WriteTx, name: String, environment: EnvironmentId, key: PublicKey) -> Result<Peer> {
    check_identity(tx.read(), &environment, &key)?;
    Ok(Peer { id: format!("ln_{}", random_suffix()), name, environment, key, created_at: tx.now })
}

fn check_identity(tx: ReadTx, environment: &EnvironmentId, key: &PublicKey) -> Result<()> {
    if *environment == tx.service.environment {
        return Err(Refusal::invalid("an environment cannot link to itself; use the invite on the other machine"));
    }
    let known =
        [inbound(tx, environment)?.map(|link| link.peer.key), outbound(tx, environment)?.map(|link| link.peer.key)];
    if known.iter().flatten().any(|known| known != key) {
        return Err(Refusal::conflict(format!(
            "{environment} was linked before with another identity key, so this is not it"
        )));
    }
    Ok(())
}

/// A link's name stands before the `/` in `vm/api`, so it has the form of an id.
fn link_name(name: &str) -> Result<String> {
    let id = name
        .parse::<EnvironmentId>()
        .map_err(|form| Refusal::invalid(format!("a link's name has the form of an id: {form}")))?;
    Ok(id.to_string())
}

fn announce(tx: &mut WriteTx, environment: &EnvironmentId) {
    tx.db.announce(Change::Authority);
    tx.db.announce(Change::Link(environment.clone()));
}
