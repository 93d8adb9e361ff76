//! The destination's side: invites, and the calls and news that a source brings.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;
use utoipa::ToSchema;

use super::{
    INBOUND, Inbound, Place, announce, link_name, new_peer, outbox,
    protocol::{
        Forwarded, HandOff, Invite, MAX_BATCH, MAX_HAND_OFFS, Outcome, Presented, Redeem, RemoteProject, Standing,
        Sync, Synced,
    },
};
use crate::{
    grant::{Denial, Refused, VerifiedGrant},
    model::{EnvironmentId, GrantId, InteractionMode, Modes, Operation, ProjectId, RuntimeMode, Timestamp},
    service::{
        Code, ReadTx, Refusal, Result, Service, WriteTx,
        access::{self, Caller},
        audit::Event,
        calls::{Answer, Route},
        credentials::{self, digest},
        grant_terms::{GrantChange, Terms},
        grant_view::{self, GrantState},
        grants, page,
        presence::Waiter,
        runs,
    },
    store::{
        Change, Table,
        tables::{GRANTS, GrantRecord, Holder, KEYS, OPEN_RUNS, Owner, PROJECTS, RUNS, THREADS},
    },
};

const INVITE_LIFE: SignedDuration = SignedDuration::from_mins(10);
/// How long a sync with no news is held. It is below the idle limit of the usual proxies.
pub(crate) const HOLD: Duration = Duration::from_secs(20);

/// By the digest of the secret.
static INVITES: Table<String, StoredInvite> = Table::new("link_invites");
/// A link's grant, and the id of a source's grant under which a message came.
static ORIGINS: Table<(GrantId, GrantId), Origin> = Table::new("link_origins");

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

/// The last that the source said of one of its grants.
#[derive(Serialize, Deserialize)]
struct Origin {
    token: String,
    revoked: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewInvite {
    pub target_project_ids: Vec<ProjectId>,
    pub operations: Option<Vec<Operation>>,
    /// By default, approval-required.
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// When the link ends. The invite itself lasts ten minutes.
    pub expires_at: Option<Timestamp>,
    /// What to call the other environment here. By default, its id.
    pub name: Option<String>,
    /// Where the other environment reaches this one. By default, the link listener's own address.
    pub address: Option<String>,
    /// At that address a proxy with an ordinary certificate ends TLS.
    pub behind_proxy: Option<bool>,
}

fn actor(environment: &EnvironmentId) -> String {
    format!("environment:{environment}")
}

fn linked(tx: ReadTx, source: &EnvironmentId) -> Result<(Inbound, GrantRecord)> {
    let link = super::inbound(tx, source)?
        .ok_or_else(|| Refusal::new(Code::Forbidden, "that environment has no link here"))?;
    let record = tx.db.need(&GRANTS, &link.grant)?;
    Ok((link, record))
}

fn standing(tx: ReadTx, source: &EnvironmentId) -> Result<Standing> {
    let (link, record) = linked(tx, source)?;
    let state = grant_view::state(tx, &record)?;
    let mut projects = Vec::new();
    for id in grants::verified(tx, &record)?.scope().projects().iter().filter(|_| state == GrantState::Active) {
        projects.extend(tx.db.get(&PROJECTS, id)?.map(|project| RemoteProject { id: project.id, name: project.name }));
    }
    let key_id = grants::verified(tx, &record)?.root_key_id();
    let root_keys = [(key_id, tx.db.need(&KEYS, &key_id.into())?.public_key)].into();
    Ok(Standing { state, cancel_queued: link.cancel_queued, token: record.token, root_keys, projects })
}

/// A token that `source` presents, if it is made from the current token of a grant that `source` holds.
pub(crate) fn presented(tx: ReadTx, source: &EnvironmentId, presented: &Presented) -> Result<VerifiedGrant, Refused> {
    let token =
        presented.token.parse().and_then(|token| tx.service.keys().verifier.verify(&token)).map_err(Denial::from)?;
    let record = tx.db.get(&GRANTS, token.id())?.filter(|record| record.holder == Holder::Environment(source.clone()));
    let record = record.ok_or(Denial::UnknownGrant)?;
    if tx.db.get(&ORIGINS, &(record.id.clone(), presented.grant_id.clone()))?.is_some_and(|origin| origin.revoked) {
        return Err(Refused::under(record.id, Denial::Revoked));
    }
    access::current_copy(tx, &record, token)
}

/// Keeps the token under which a message came, to decide what may go back.
pub(crate) fn remember(tx: &mut WriteTx, link: &GrantId, presented: &Presented) -> Result<()> {
    let origin = Origin { token: presented.token.clone(), revoked: false };
    Ok(tx.db.put(&ORIGINS, &(link.clone(), presented.grant_id.clone()), &origin)?)
}

/// The token that decides what may go back under a source's grant. After the link's token has changed, that is the
/// link's own until the source sends its new one; the source checks again either way.
pub(crate) fn returning(tx: ReadTx, link: &GrantRecord, grant_id: &GrantId) -> Result<Presented, Refused> {
    let origin = tx.db.need(&ORIGINS, &(link.id.clone(), grant_id.clone()))?;
    let known = Presented { grant_id: grant_id.clone(), token: origin.token };
    match &link.holder {
        Holder::Environment(source)
            if presented(tx, source, &known).is_err_and(|it| it.denial == Denial::Superseded) =>
        {
            Ok(Presented { token: link.token.clone(), ..known })
        }
        _ => Ok(known),
    }
}

/// Called when the user here revokes a link's grant with `cancelQueued`, so that the source hears of that too.
pub(crate) fn note_cancelled(tx: &mut WriteTx, source: &EnvironmentId, grant: &GrantId) -> Result<()> {
    if let Some(link) = super::inbound(tx.read(), source)?.filter(|link| link.grant == *grant) {
        tx.db.put(&INBOUND, source, &Inbound { cancel_queued: true, ..link })?;
        announce(tx, source);
    }
    Ok(())
}

/// The link that a sync is about. Each transaction asks anew, since an invite may be redeemed at any moment.
fn synced_link(tx: ReadTx, source: &EnvironmentId, grant: &GrantId) -> Result<(Inbound, GrantRecord)> {
    let replaced = || Refusal::new(Code::GrantRevoked, "a newer link has taken this one's place");
    Some(linked(tx, source)?).filter(|(link, _)| link.grant == *grant).ok_or_else(replaced)
}

/// Withdraws every invite. One that was redeemed is only kept to repeat a lost answer.
pub(crate) fn withdraw_invites(tx: &mut WriteTx) -> Result<()> {
    for invite in tx.db.all(&INVITES).into_vec()? {
        tx.db.remove(&INVITES, &invite.digest)?;
    }
    Ok(())
}

fn take_news(tx: &mut WriteTx, source: &EnvironmentId, sync: &Sync) -> Result<()> {
    let (link, record) = synced_link(tx.read(), source, &sync.link)?;
    outbox::drop_collected(tx, source, sync.collected)?;
    for notice in &sync.notices {
        let key = (link.grant.clone(), notice.grant.grant_id.clone());
        // Only grants under which a message came are kept, so notices cannot fill the disk.
        let Some(known) = tx.db.get(&ORIGINS, &key)? else { continue };
        let revoked = known.revoked || notice.revoked;
        let current = presented(tx.read(), source, &notice.grant).is_ok();
        tx.db.put(
            &ORIGINS,
            &key,
            &Origin { token: if current { notice.grant.token.clone() } else { known.token }, revoked },
        )?;
        tx.db.announce(Change::Authority);
        let cancelled = if notice.cancel_queued { runs::cancel_under(tx, &link.grant, Some(&key.1))? } else { 0 };
        if revoked != known.revoked || cancelled > 0 {
            let detail = json!({ "sourceGrantId": key.1, "cancelled": cancelled });
            Event::by(actor(source), "link.grant_revoked").grant(link.grant.clone()).detail(detail).record(tx)?;
        }
    }
    if let Some(cancel_queued) = sync.revoked {
        grants::revoke(tx, record, &actor(source), "the source's user revoked the link")?;
        if cancel_queued {
            runs::cancel_under(tx, &link.grant, None)?;
        }
    }
    Ok(())
}

fn synced(tx: ReadTx, source: &EnvironmentId, grant: &GrantId, collected: u64) -> Result<Synced> {
    let (grant, link) = (synced_link(tx, source, grant)?.0.grant, standing(tx, source)?);
    let live = link.state == GrantState::Active;
    let mut hand_offs = Vec::new();
    for key in tx.db.scan(&OPEN_RUNS, &Owner::Grant(grant)).take(if live { MAX_HAND_OFFS } else { 0 }) {
        let key = key?;
        let (thread, run) = (tx.db.need(&THREADS, &key.0)?, tx.db.need(&RUNS, &key)?);
        hand_offs.extend(run.message.sender.map(|sender| HandOff {
            sender_thread_id: sender.address.thread,
            grant_id: run.message.origin_grant,
            thread_id: thread.id,
            project_id: thread.project,
            title: thread.title,
            run_id: run.id,
            status: run.status,
            held_reason: run.held,
        }));
    }
    // A project that was taken out of the link says nothing more, not even how its work stands.
    hand_offs.retain(|hand_off| link.projects.iter().any(|project| project.id == hand_off.project_id));
    let messages = if live { outbox::waiting(tx, source, collected, &link.projects)? } else { Vec::new() };
    Ok(Synced { version: digest(&json!([link, hand_offs]).to_string()), link, hand_offs, messages })
}

impl Service {
    /// Gives the invite, and when it expires.
    pub async fn invite(self: &Arc<Self>, new: NewInvite) -> Result<(Invite, Timestamp)> {
        let own = self.links.listening.get().ok_or_else(|| {
            Refusal::conflict(
                "the link listener is off; restart the server with `hallpass serve --link-listen ADDRESS`",
            )
        })?;
        let address = new.address.as_ref().or(own.as_ref()).ok_or_else(|| {
            Refusal::invalid("the link listener has no one address of its own; say where the other machine reaches it, with --address")
        })?;
        let place = Place::new(address, new.behind_proxy == Some(true))?;
        let name = new.name.as_deref().map(link_name).transpose()?;
        let change = GrantChange {
            target_project_ids: Some(new.target_project_ids),
            operations: new.operations,
            max_runtime_mode: new.max_runtime_mode,
            max_interaction_mode: new.max_interaction_mode,
            expires_at: Some(new.expires_at),
        };
        self.write(move |tx| {
            for old in tx.db.all(&INVITES).into_vec()?.into_iter().filter(|old| old.expires_at <= tx.now) {
                tx.db.remove(&INVITES, &old.digest)?;
            }
            // Any environment will do here: the terms are checked again for the one that redeems it.
            let anyone = Holder::Environment(tx.service.environment.clone());
            let terms = grants::checked(tx.read(), &anyone, &Terms::defaults(Modes::default()), &change)?;
            let (secret, expires_at) =
                (credentials::generate("invite"), tx.now.checked_add(INVITE_LIFE).unwrap_or(tx.now));
            let digest = digest(secret.expose_secret());
            Event::by_user("link.invited").detail(json!({ "terms": terms })).record(tx)?;
            tx.db.put(&INVITES, &digest.clone(), &StoredInvite { digest, name, terms, expires_at, redeemed: None })?;
            let (environment, key) = (tx.service.environment.clone(), tx.service.identity.public());
            Ok((Invite { place, environment, key, secret }, expires_at))
        })
        .await
    }

    /// Refuses a secret that is no invite's, before it costs a signature check or a write.
    pub fn check_invite(&self, secret: &str) -> Result<()> {
        self.read(|tx| open_invite(tx, secret).map(drop))
    }

    /// Binds the invite's grant to `source` and its key. The same source may ask again if the answer was lost.
    pub async fn redeem(self: &Arc<Self>, source: EnvironmentId, redeem: Redeem) -> Result<Standing> {
        self.write(move |tx| {
            let invite = open_invite(tx.read(), &redeem.secret)?;
            let old = super::inbound(tx.read(), &source)?;
            if let Some(grant) = &invite.redeemed {
                let same = old.is_some_and(|old| old.grant == *grant && old.peer.key == redeem.key);
                return if same { standing(tx.read(), &source) } else { Err(spent()) };
            }
            let peer =
                new_peer(tx, invite.name.clone().unwrap_or_else(|| source.to_string()), source.clone(), redeem.key)?;
            if let Some(old) = old {
                grants::revoke(tx, tx.db.need(&GRANTS, &old.grant)?, "user", "a new link took its place")?;
                outbox::drop_collected(tx, &source, u64::MAX)?;
            }
            let holder = Holder::Environment(source.clone());
            let terms = grants::checked(tx.read(), &holder, &invite.terms, &GrantChange::default())?;
            let grant = grants::mint(tx, holder, &terms)?.id;
            Event::by(actor(&source), "link.redeemed")
                .grant(grant.clone())
                .detail(json!({ "key": peer.key }))
                .record(tx)?;
            tx.db.put(&INVITES, &invite.digest.clone(), &StoredInvite { redeemed: Some(grant.clone()), ..invite })?;
            tx.db.put(&INBOUND, &source, &Inbound { peer, grant, last_parcel: 0, cancel_queued: false })?;
            announce(tx, &source);
            standing(tx.read(), &source)
        })
        .await
    }

    /// Answers a call from an authenticated source, as it would one from a thread here.
    pub async fn answer_forwarded(
        self: &Arc<Self>,
        source: &EnvironmentId,
        forwarded: Forwarded,
    ) -> Result<Outcome<Answer>> {
        let Forwarded { caller, grants, call } = forwarded;
        page::bounded("title", &caller.title, page::MAX_NAME_CHARS)?;
        if grants.len() > MAX_BATCH {
            return Err(Refusal::invalid(format!("a call presents at most {MAX_BATCH} grants")));
        }
        let grants: Arc<[Presented]> = grants.into();
        let caller = Caller::Remote { environment: source.clone(), speaker: caller, grants: Arc::clone(&grants) };
        let refusal = match self.answer(caller, Route::default(), call).await {
            Ok(answer) => return Ok(Outcome::Answer(answer)),
            Err(refusal) => refusal,
        };
        self.read(|tx| {
            let link = standing(tx, source)?;
            let stale = |grant| presented(tx, source, grant).is_err_and(|refused| refused.denial == Denial::Superseded);
            let news = link.state != GrantState::Active || grants.iter().any(stale);
            Ok(Outcome::Refused { refusal, link: news.then_some(link) })
        })
    }

    /// Takes an authenticated source's news, and gives it ours as soon as there is any.
    pub async fn sync(self: &Arc<Self>, source: &EnvironmentId, sync: Sync) -> Result<Synced> {
        if sync.notices.len() > MAX_BATCH {
            return Err(Refusal::invalid(format!("a sync brings at most {MAX_BATCH} notices")));
        }

        let (grant, collected, mut changes) = (sync.link.clone(), sync.collected, self.store.changes());
        let seen = sync.seen.clone().filter(|_| sync.notices.is_empty() && sync.revoked.is_none());
        let from = source.clone();
        self.write(move |tx| take_news(tx, &from, &sync)).await?;

        let _blocked = self.presence.block(Waiter::Environment(source.clone()))?;
        let deadline = tokio::time::Instant::now() + HOLD;
        loop {
            let synced = self.read(|tx| synced(tx, source, &grant, collected))?;
            if seen.as_ref() != Some(&synced.version) || !synced.messages.is_empty() {
                return Ok(synced);
            }
            let news = async {
                loop {
                    match changes.recv().await {
                        Ok(Change::Link(other)) if other == *source => break,
                        Ok(Change::Authority | Change::Projects) | Err(RecvError::Lagged(_) | RecvError::Closed) => {
                            break;
                        }
                        Ok(_) => {}
                    }
                }
            };
            if !matches!(self.stopping.run_until_cancelled(tokio::time::timeout_at(deadline, news)).await, Some(Ok(())))
            {
                return Ok(synced);
            }
        }
    }
}

fn spent() -> Refusal {
    Refusal::new(
        Code::Forbidden,
        "the invite was used already, has expired, or is not this environment's; make a new one",
    )
}

fn open_invite(tx: ReadTx, secret: &str) -> Result<StoredInvite> {
    tx.db.get(&INVITES, &digest(secret))?.filter(|invite| tx.now < invite.expires_at).ok_or_else(spent)
}
