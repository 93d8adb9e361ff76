//! The source's side: holding a link's token, and making this environment's grants from it.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    OUTBOUND, Outbound, Peer, announce, check_identity, link_name, new_peer,
    protocol::{Invite, MAX_BATCH, Notice, Presented, Standing, Sync},
};
use crate::{
    grant::{InvalidToken, Keyring, Name, Refused, Scope, Token, VerifiedGrant, Verifier},
    model::{EnvironmentId, GrantId, ThreadId, text},
    service::{
        Code, ReadTx, Refusal, Result, Service, WriteTx, audit::Event, grant_index, grant_terms::Terms,
        grant_view::GrantState, grants, page::MAX_NAME_CHARS, runs,
    },
    store::{
        Change, Table,
        tables::{GRANTS, GrantRecord, Holder, REVOKED},
    },
};

const MAX_ROOT_KEYS: usize = 1000;

/// The grants made from each link that are not revoked, by serial number.
static MADE: Table<(EnvironmentId, u64), GrantId> = Table::new("link_grants");
/// Grants that changed, until the destination has heard.
static NOTICES: Table<(EnvironmentId, GrantId), Untold> = Table::new("link_notices");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Untold {
    grant: GrantId,
    cancel_queued: bool,
}

fn verifier(service: &Service, environment: &EnvironmentId, keys: &BTreeMap<u32, String>) -> Arc<Verifier> {
    let mut verifiers = service.links.verifiers.lock();
    if let Some((_, verifier)) = verifiers.get(environment).filter(|(known, _)| known == keys) {
        return Arc::clone(verifier);
    }
    let keyring: Keyring = keys.iter().filter_map(|(&id, key)| Some((id, key.parse().ok()?))).collect();
    let verifier = Arc::new(Verifier::new(keyring));
    verifiers.insert(environment.clone(), (keys.clone(), Arc::clone(&verifier)));
    verifier
}

/// Verifies a token that `environment` minted.
pub(crate) fn verify(tx: ReadTx, environment: &EnvironmentId, token: &str) -> Result<VerifiedGrant, Refused> {
    Ok(tx.db.need(&OUTBOUND, environment)?.verify(tx.service, token).map_err(crate::grant::Denial::from)?)
}

impl Outbound {
    fn verify(&self, service: &Service, token: &str) -> Result<VerifiedGrant, InvalidToken> {
        verifier(service, &self.peer.environment, &self.root_keys).verify(&token.parse()?)
    }

    /// The link's own token.
    pub fn grant(&self, service: &Service) -> Result<VerifiedGrant> {
        self.verify(service, &self.token).map_err(hostile)
    }

    pub fn state(&self, tx: ReadTx) -> Result<GrantState> {
        let expired = self.grant(tx.service)?.scope().expires_at().is_some_and(|end| end <= tx.now);
        Ok(self.ended.unwrap_or(if expired { GrantState::Expired } else { GrantState::Active }))
    }

    /// Takes the token, keys and projects that the destination gives, if they are what a link's must be.
    fn adopt(&mut self, service: &Service, standing: &Standing) -> Result<VerifiedGrant> {
        for (&id, &key) in &standing.root_keys {
            self.root_keys.entry(id).or_insert_with(|| key.into());
        }
        if self.root_keys.len() > MAX_ROOT_KEYS {
            return Err(hostile("it has too many keys"));
        }
        let grant = self.verify(service, &standing.token).map_err(hostile)?;
        let only = |name, id: &EnvironmentId| grant.scope().values(name).is_some_and(|values| values.eq([id.as_str()]));
        if !only(Name::Environment, &self.peer.environment) || !only(Name::SourceEnvironment, &service.environment) {
            return Err(hostile("its token is not for these two environments"));
        }
        self.token.clone_from(&standing.token);
        let offered = grant
            .scope()
            .projects()
            .into_iter()
            .filter_map(|id| standing.projects.iter().find(|it| it.id == id).cloned());
        self.projects = offered.collect();
        self.projects.iter_mut().for_each(|project| project.name = text::clip(&project.name, MAX_NAME_CHARS).into());
        Ok(grant)
    }
}

fn hostile(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::GrantInvalid, format!("the other environment's answer is not a link: {cause}"))
}

fn live(tx: ReadTx, environment: &EnvironmentId) -> Result<Outbound> {
    match super::outbound(tx, environment)? {
        Some(link) if link.state(tx)? == GrantState::Active => Ok(link),
        Some(link) => {
            Err(Refusal::conflict(format!("the link {} has ended; add it again with a new invite", link.peer.name)))
        }
        None => Err(Refusal::invalid(format!("there is no link to {environment}; `hallpass link list` shows them"))),
    }
}

/// Who holds a new grant from `thread` to `environment`, and the most that the link lets it have.
pub(crate) fn offer(tx: ReadTx, thread: ThreadId, environment: &EnvironmentId) -> Result<(Holder, Terms)> {
    let grant = live(tx, environment)?.grant(tx.service)?;
    Ok((
        Holder::Abroad { thread, environment: environment.clone(), first_block: grant.blocks().len() },
        Terms::of(grant.scope()),
    ))
}

/// Refuses terms that the link does not cover. The expiry is cut to the link's, and written into the grant's own block,
/// so that a destination which lengthens the link cannot lengthen what the user here agreed to.
pub(crate) fn within(tx: ReadTx, environment: &EnvironmentId, mut terms: Terms) -> Result<Terms> {
    let link = live(tx, environment)?;
    let most = Terms::of(link.grant(tx.service)?.scope());
    terms.expires_at = terms.expires_at.into_iter().chain(most.expires_at).min();
    match terms.excess_over(&most) {
        None => Ok(terms),
        Some(excess) => Err(Refusal::invalid(format!(
            "the link {} does not allow {excess}; only its other end can widen it",
            link.peer.name
        ))),
    }
}

/// The link's token, attenuated offline to one thread.
pub(crate) fn attenuate(tx: ReadTx, environment: &EnvironmentId, own: &Scope) -> Result<Result<Token, InvalidToken>> {
    Ok(live(tx, environment)?.token.parse::<Token>().and_then(|token| token.attenuate(own)))
}

/// Called whenever a grant made from a link is stored.
pub(crate) fn note_change(
    tx: &mut WriteTx,
    environment: &EnvironmentId,
    record: &GrantRecord,
    cancel_queued: bool,
) -> Result<()> {
    let made = (environment.clone(), record.serial);
    let known = if record.revoked_at.is_some() {
        tx.db.remove(&MADE, &made).map(|_| true)?
    } else {
        let known = tx.db.has(&MADE, &made)?;
        tx.db.put(&MADE, &made, &record.id).map(|()| known)?
    };
    if known {
        let key = (environment.clone(), record.id.clone());
        let cancel_queued = cancel_queued || tx.db.get(&NOTICES, &key)?.is_some_and(|untold| untold.cancel_queued);
        tx.db.put(&NOTICES, &key, &Untold { grant: record.id.clone(), cancel_queued })?;
        tx.db.announce(Change::Link(environment.clone()));
    }
    Ok(())
}

fn notice(tx: ReadTx, untold: Untold) -> Result<Notice> {
    let record = tx.db.need(&GRANTS, &untold.grant)?;
    let (revoked, grant) = (record.revoked_at.is_some(), Presented { grant_id: record.id, token: record.token });
    Ok(Notice { grant, revoked, cancel_queued: untold.cancel_queued })
}

/// The next thing to tell the destination, or none if the link is over and it knows.
pub(crate) fn next_sync(tx: ReadTx, link: &Outbound, seen: Option<String>) -> Result<Option<Sync>> {
    if link.ended.is_some() && link.untold.is_none() {
        return Ok(None);
    }
    let untold = tx.db.scan(&NOTICES, &link.peer.environment).take(MAX_BATCH);
    let notices: Vec<_> = untold.map(|untold| notice(tx, untold?)).collect::<Result<_>>()?;
    // The end of the link goes last, so that no `cancelQueued` is left behind.
    let revoked = link.untold.filter(|_| notices.len() < MAX_BATCH);
    Ok(Some(Sync { link: link.grant(tx.service)?.id().clone(), collected: link.collected, notices, revoked, seen }))
}

/// Forgets what the destination has now heard, unless it has changed again meanwhile.
pub(super) fn told(tx: &mut WriteTx, link: &mut Outbound, sync: &Sync) -> Result<()> {
    for sent in &sync.notices {
        let key = (link.peer.environment.clone(), sent.grant.grant_id.clone());
        let now = tx.db.get(&NOTICES, &key)?.map(|untold| notice(tx.read(), untold)).transpose()?;
        if now.as_ref() == Some(sent) {
            tx.db.remove(&NOTICES, &key)?;
        }
    }
    link.untold = link.untold.filter(|_| link.untold != sync.revoked);
    Ok(())
}

pub(super) fn save(tx: &mut WriteTx, link: &Outbound) -> Result<()> {
    Ok(tx.db.put(&OUTBOUND, &link.peer.environment, link)?)
}

/// Ends the link here, with every grant that was made from it.
pub(super) fn end(
    tx: &mut WriteTx,
    link: &mut Outbound,
    state: GrantState,
    actor: &str,
    cancel_queued: bool,
) -> Result<usize> {
    let environment = link.peer.environment.clone();
    if link.ended.is_none() {
        if state == GrantState::Revoked {
            tx.db.put(&REVOKED, &link.grant(tx.service)?.revocation_ids()[0], &tx.now)?;
        }
        let detail = json!({ "linkId": link.peer.id, "environmentId": environment, "state": state });
        Event::by(actor, "link.ended").detail(detail).record(tx)?;
        link.ended = Some(state);
    }
    let mut cancelled = 0;
    for id in tx.db.scan(&MADE, &environment).into_vec()? {
        if state == GrantState::Revoked {
            grants::revoke(tx, tx.db.need(&GRANTS, &id)?, actor, "its link was revoked")?;
        }
        cancelled += if cancel_queued { runs::cancel_under(tx, &id, None)? } else { 0 };
    }
    announce(tx, &environment);
    save(tx, link).map(|()| cancelled)
}

/// Brings the link up to date. If its token has changed, each grant's own checks are appended to the new one.
pub(super) fn follow(tx: &mut WriteTx, link: &mut Outbound, standing: &Standing) -> Result<()> {
    let (environment, old) = (link.peer.environment.clone(), link.clone());
    let actor = format!("environment:{environment}");
    if link.ended.is_some() {
        return Ok(());
    }
    if standing.state != GrantState::Active {
        return end(tx, link, standing.state, &actor, standing.cancel_queued).map(drop);
    }
    let grant = link.adopt(tx.service, standing)?;
    if grant.id() != old.grant(tx.service)?.id() {
        // That is a newer link's token. It is the old one that ends.
        *link = old;
        return end(tx, link, GrantState::Revoked, &actor, false).map(drop);
    }
    save(tx, link)?;
    if link.projects != old.projects {
        tx.db.announce(Change::Projects);
    }
    if link.token == old.token {
        return Ok(());
    }
    Event::by(&actor, "link.changed")
        .detail(json!({ "linkId": link.peer.id, "terms": Terms::of(grant.scope()) }))
        .record(tx)?;
    for id in tx.db.scan(&MADE, &environment).into_vec()? {
        let mut record = tx.db.need(&GRANTS, &id)?;
        let before = grants::verified(tx.read(), &record)?;
        // A grant that has ended stays so, whatever the destination does later.
        if before.check_live(&tx.read(), tx.now).is_err() {
            tx.db.remove(&MADE, &(environment.clone(), record.serial))?;
            continue;
        }
        let Holder::Abroad { first_block, .. } = &mut record.holder else { continue };
        let own: Scope = before.blocks().iter().skip(*first_block).flatten().collect();
        let Ok(token) = link.token.parse::<Token>().and_then(|token| token.attenuate(&own)) else {
            grants::revoke(tx, record, &actor, "its link's token has no room for another block")?;
            continue;
        };
        (*first_block, record.token) = (grant.blocks().len(), token.expose().into());
        grant_index::remove(tx, &record, before.scope())?;
        grants::save(tx, &record, &actor, "grant.rebased")?;
    }
    announce(tx, &environment);
    Ok(())
}

/// Refuses, before the invite is spent, a link that could not be added.
pub(crate) fn check_new(tx: ReadTx, invite: &Invite, name: &str) -> Result<String> {
    let name = link_name(name)?;
    check_identity(tx, &invite.environment, &invite.key)?;
    for link in super::all_outbound(tx)? {
        let same = link.peer.environment == invite.environment;
        if (same || link.peer.name.eq_ignore_ascii_case(&name)) && link.state(tx)? == GrantState::Active {
            let what = if same { "that environment is already linked as" } else { "there is already a link named" };
            return Err(Refusal::conflict(format!(
                "{what} {}; revoke that link first, or choose another",
                link.peer.name
            )));
        }
    }
    Ok(name)
}

impl Service {
    /// Stores the link that redeeming `invite` gave, and gives its id.
    pub async fn add_link(self: &Arc<Self>, invite: Invite, name: String, standing: Standing) -> Result<String> {
        self.write(move |tx| {
            let name = check_new(tx.read(), &invite, &name)?;
            let mut root_keys = BTreeMap::new();
            if let Some(mut old) = super::outbound(tx.read(), &invite.environment)? {
                end(tx, &mut old, GrantState::Expired, "user", false)?;
                tx.db.purge(&MADE, &invite.environment, usize::MAX)?;
                tx.db.purge(&NOTICES, &invite.environment, usize::MAX)?;
                root_keys = old.root_keys;
            }
            let peer = new_peer(tx, name, invite.environment, invite.key)?;
            let (token, projects) = (String::new(), Vec::new());
            let mut link = Outbound { peer, place: invite.place, token, root_keys, projects, collected: 0, ended: None, untold: None };
            let grant = link.adopt(tx.service, &standing)?;
            if standing.state != GrantState::Active || grant.check_live(&tx.read(), tx.now).is_err() {
                return Err(Refusal::conflict("the link that this invite made has ended; make a new invite"));
            }
            let detail = json!({
                "linkId": link.peer.id, "environmentId": link.peer.environment, "key": link.peer.key, "terms": Terms::of(grant.scope()),
            });
            Event::by_user("link.added").detail(detail).record(tx)?;
            announce(tx, &link.peer.environment);
            save(tx, &link).map(|()| link.peer.id)
        })
        .await
    }

    /// Takes the standing that came with a refusal, unless a new link has taken the place of `peer`'s meanwhile.
    pub async fn follow_link(self: &Arc<Self>, peer: Peer, standing: Standing) -> Result<()> {
        self.write(move |tx| match tx.db.need(&OUTBOUND, &peer.environment)? {
            mut link if link.peer.id == peer.id => follow(tx, &mut link, &standing),
            _ => Ok(()),
        })
        .await
    }
}
