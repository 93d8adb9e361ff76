//! Pairing, at the destination: making invites, and redeeming them.

use std::sync::Arc;

use jiff::SignedDuration;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    inbound,
    peers::{announce, check_name_free, link_name, new_peer},
    protocol::{Invite, LinkStatus, Redeem},
};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx,
        audit::{By, Event, Fact},
        context::digest,
        grants::{
            self, GrantChange, Terms,
            linked::{self, INBOUND, Inbound},
        },
        identity::credentials,
        mailbox::outbox,
        store::{
            Change, Table,
            tables::{GRANTS, Holder},
        },
    },
    model::{Endpoint, EnvironmentId, GrantId, InteractionMode, Modes, Operation, ProjectId, RuntimeMode, Timestamp},
};

const INVITE_LIFE: SignedDuration = SignedDuration::from_mins(10);

/// By the digest of the secret.
static INVITES: Table<String, StoredInvite> = Table::new("link_invites");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredInvite {
    digest: String,
    name: Option<String>,
    terms: Terms,
    expires_at: Timestamp,
    /// The grant that redeeming it made.
    redeemed: Option<GrantId>,
}

impl StoredInvite {
    fn id(&self) -> String {
        format!("inv_{:.12}", self.digest)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewInvite {
    pub target_project_ids: Vec<ProjectId>,
    pub operations: Option<Vec<Operation>>,
    /// By default, approval-required.
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// When the link ends. The invite itself lasts ten minutes.
    pub expires_at: Option<Timestamp>,
    /// How many sends and starts the link allows in all. By default, any number.
    pub max_tasks: Option<u64>,
    /// What to call the other environment here. By default, its id.
    pub name: Option<String>,
    /// Where the other environment reaches this one. By default, the link listener's own address.
    pub address: Option<String>,
    /// At that address a proxy with an ordinary certificate ends TLS.
    pub behind_proxy: Option<bool>,
}

/// Withdraws every invite. One that was redeemed is only kept to repeat a lost answer.
pub(in crate::kernel) fn withdraw_invites(tx: &mut WriteTx) -> Result<()> {
    for invite in tx.db.all(&INVITES).into_vec()? {
        tx.db.remove(&INVITES, &invite.digest)?;
    }
    Ok(())
}

/// An invite that can still be redeemed. Its secret is not stored.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenInvite {
    pub id: String,
    /// What the other environment will be called here.
    pub name: Option<String>,
    /// The terms of the link that it makes.
    #[serde(flatten)]
    pub terms: Terms,
    pub invite_expires_at: Timestamp,
}

/// Oldest first.
fn all_open(tx: ReadTx) -> Result<Vec<StoredInvite>> {
    let mut open = tx.db.all(&INVITES).into_vec()?;
    open.retain(|invite| invite.redeemed.is_none() && tx.now < invite.expires_at);
    open.sort_by_key(|invite| invite.expires_at);
    Ok(open)
}

fn spent() -> Refusal {
    Refusal::new(
        Code::Forbidden,
        "the invite was used already, has expired, was withdrawn, or is not this environment's; make a new one",
    )
}

fn open_invite(tx: ReadTx, secret: &str) -> Result<StoredInvite> {
    tx.db.get(&INVITES, &digest(secret))?.filter(|invite| tx.now < invite.expires_at).ok_or_else(spent)
}

impl Service {
    /// Refuses a secret that is no invite's, before it costs a signature check or a write.
    pub fn check_invite(&self, secret: &str) -> Result<()> {
        self.read(|tx| open_invite(tx, secret).map(drop))
    }

    /// Binds the invite's grant to `source` and its key. The same source may ask again if the answer was lost.
    pub async fn redeem(self: &Arc<Self>, source: EnvironmentId, redeem: Redeem) -> Result<LinkStatus> {
        self.write(move |tx| {
            let invite = open_invite(tx.read(), &redeem.secret)?;
            let old = linked::inbound(tx.read(), &source)?;
            if let Some(grant) = &invite.redeemed {
                let same = old.is_some_and(|old| old.grant == *grant && old.peer.key == redeem.key);
                return if same { inbound::status(tx.read(), &source) } else { Err(spent()) };
            }
            // Another link may have taken the name since the invite was made, and the source cannot choose another.
            let name = invite.name.clone().filter(|name| check_name_free(tx.read(), name, Some(&source)).is_ok());
            let peer = new_peer(tx, name.unwrap_or_else(|| source.to_string()), source.clone(), redeem.key)?;
            if let Some(old) = old {
                grants::revoke(tx, tx.db.need(&GRANTS, &old.grant)?, &By::User, "a new link took its place")?;
                outbox::drop_collected(tx, &source, u64::MAX, |_| true)?;
            }
            let holder = Holder::Environment(source.clone());
            let terms = grants::checked(tx.read(), &holder, &invite.terms, &GrantChange::default())?;
            let grant = grants::mint_invited(tx, source.clone(), &terms)?.id;
            Event::new(&By::Environment(source.clone()), Fact::LinkRedeemed { key: peer.key })
                .grant(grant.clone())
                .record(tx)?;
            tx.db.put(&INVITES, &invite.digest.clone(), &StoredInvite { redeemed: Some(grant.clone()), ..invite })?;
            tx.db.put(&INBOUND, &source, &Inbound { peer, grant, last_number: 0, cancel_queued: false })?;
            announce(tx, &source);
            inbound::status(tx.read(), &source)
        })
        .await
    }

    /// Oldest first.
    pub fn list_invites(&self) -> Result<Vec<OpenInvite>> {
        let describe = |it: StoredInvite| OpenInvite {
            id: it.id(),
            name: it.name,
            terms: it.terms,
            invite_expires_at: it.expires_at,
        };
        Ok(self.read(all_open)?.into_iter().map(describe).collect())
    }
}

impl User {
    pub async fn withdraw_invite(&self, id: String) -> Result<()> {
        self.write(move |tx| {
            let invite = all_open(tx.read())?.into_iter().find(|invite| invite.id() == id).ok_or_else(|| {
                let message =
                    "no open invite has that id. If it was used in the meantime, revoke the link that it made";
                Refusal::new(Code::NotFound, message)
            })?;
            tx.db.remove(&INVITES, &invite.digest)?;
            tx.db.announce(Change::Projects);
            Event::new(&By::User, Fact::LinkInviteWithdrawn { terms: &invite.terms }).record(tx)
        })
        .await
    }

    /// Gives the invite, and when it expires.
    pub async fn invite(&self, new: NewInvite) -> Result<(Invite, Timestamp)> {
        let own = self.link_listener.get().ok_or_else(|| {
            Refusal::conflict(
                "the link listener is off; set link_listen in hallpass.toml, or give --link-listen, and restart the server",
            )
        })?;
        let address = new.address.as_ref().or(own.as_ref()).ok_or_else(|| {
            Refusal::invalid("the link listener has no one address of its own; say where the other machine reaches it, with --address")
        })?;
        let place = Endpoint::new(address, new.behind_proxy == Some(true))?;
        let name = new.name.as_deref().map(link_name).transpose()?;
        let change = GrantChange {
            target_project_ids: Some(new.target_project_ids),
            operations: new.operations,
            max_runtime_mode: new.max_runtime_mode,
            max_interaction_mode: new.max_interaction_mode,
            expires_at: Some(new.expires_at),
            max_tasks: Some(new.max_tasks),
        };
        self.write(move |tx| {
            for old in tx.db.all(&INVITES).into_vec()?.into_iter().filter(|old| old.expires_at <= tx.now) {
                tx.db.remove(&INVITES, &old.digest)?;
            }
            name.iter().try_for_each(|name| check_name_free(tx.read(), name, None))?;
            // Any environment will do here: the terms are checked again for the one that redeems it.
            let anyone = Holder::Environment(tx.context.environment.clone());
            let terms = grants::checked(tx.read(), &anyone, &Terms::defaults(Modes::default()), &change)?;
            let (secret, expires_at) =
                (credentials::generate("invite"), tx.now.checked_add(INVITE_LIFE).unwrap_or(tx.now));
            let digest = digest(secret.expose_secret());
            Event::new(&By::User, Fact::LinkInvited { terms: &terms }).record(tx)?;
            tx.db.put(&INVITES, &digest.clone(), &StoredInvite { digest, name, terms, expires_at, redeemed: None })?;
            tx.db.announce(Change::Projects);
            let (environment, key) = (tx.context.environment.clone(), tx.context.identity.public());
            Ok((Invite { place, environment, key, secret }, expires_at))
        })
        .await
    }
}
