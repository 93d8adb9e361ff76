//! The source's side: holding a link's token, following its changes, and what the destination has yet to be told.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    feedback,
    peers::{announce, check_identity, check_name_free, link_name, new_peer},
    protocol::{Invite, LinkStatus, MAX_BATCH, Notice, Sync, SyncBacklog},
    remote_handoffs,
};
use crate::{
    grant::{Name, Scope, Token, VerifiedGrant},
    kernel::{
        ReadTx, Refusal, Result, Server, Service, User, WriteTx,
        access::presented::Presented,
        audit::{By, Event, Fact},
        context::{Context, DomainEvent, input::MAX_NAME_CHARS},
        grants::{
            self, GrantState, Terms, index,
            linked::{self, Backlog, OUTBOUND, Outbound, Peer},
        },
        mailbox::{
            plan::{Candidate, Mailbox, Trigger, Undeliverable, plan},
            runs,
        },
        store::{
            Change, Table,
            tables::{GRANTS, Holder, REVOKED, THREADS},
        },
    },
    model::{Address, EnvironmentId, GrantId, MessageKind, Revoked, text},
};

const MAX_ROOT_KEYS: usize = 1000;
const MAX_REPLACED_ROOT_KEYS: usize = 32;

/// The grants made from each link that are not revoked, by serial number.
static DERIVED: Table<(EnvironmentId, u64), GrantId> = Table::new("link_grants");
/// Grants that changed, until the destination has heard.
static NOTICES: Table<(EnvironmentId, GrantId), UnsentNotice> = Table::new("link_notices");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct UnsentNotice {
    grant: GrantId,
    cancel_queued: bool,
}

/// Takes the token, keys and projects that the destination gives, if they are what a link's must be.
fn adopt(link: &mut Outbound, context: &Context, status: &LinkStatus) -> Result<VerifiedGrant> {
    for (&id, &key) in &status.root_keys {
        let key = String::from(key);
        link.replaced_root_keys
            .extend(link.root_keys.insert(id, key.clone()).filter(|old| *old != key).map(|old| (id, old)));
    }
    if link.root_keys.len() > MAX_ROOT_KEYS || link.replaced_root_keys.len() > MAX_REPLACED_ROOT_KEYS {
        return Err(linked::not_a_link("it has too many keys"));
    }
    let grant = link.verify(context, &status.token).map_err(linked::not_a_link)?;
    let only = |name, id: &EnvironmentId| grant.scope().values(name).is_some_and(|values| values.eq([id.as_str()]));
    if !only(Name::Environment, &link.peer.environment) || !only(Name::SourceEnvironment, &context.environment) {
        return Err(linked::not_a_link("its token is not for these two environments"));
    }
    link.token.clone_from(&status.token);
    link.paused = status.paused;
    link.revision = status.revision;
    link.limits = status.limits.within(grant.scope());
    let offered = |id| status.projects.iter().find(|it| it.id == id).cloned();
    link.projects = grant.scope().projects().into_iter().filter_map(offered).collect();
    let clipped = |name: &String| text::clip(name, MAX_NAME_CHARS).to_owned();
    for project in &mut link.projects {
        project.name = clipped(&project.name);
        for names in [&mut project.agents, &mut project.models] {
            *names = names.iter().take(MAX_BATCH).map(clipped).collect();
        }
    }
    Ok(grant)
}

/// If the grant was made from a link, keeps its change, and `cancel_queued`, for the destination.
pub(in crate::kernel) fn grant_changed(tx: &mut WriteTx, id: &GrantId, cancel_queued: bool) -> Result<()> {
    let record = tx.db.need(&GRANTS, id)?;
    let Holder::Remote { environment, .. } = record.holder else { return Ok(()) };
    let key = (environment.clone(), record.serial);
    if record.revoked_at.is_some() {
        tx.db.remove(&DERIVED, &key)?;
    } else if !cancel_queued && !tx.db.has(&DERIVED, &key)? {
        // It is new, and the destination learns of it with its first call.
        return Ok(tx.db.put(&DERIVED, &key, id)?);
    }
    notify(tx, &environment, id, cancel_queued)
}

/// Keeps a notice about the grant, and about each that it renews: the destination still knows its work by their ids.
pub(in crate::kernel) fn notify(
    tx: &mut WriteTx,
    environment: &EnvironmentId,
    id: &GrantId,
    cancel_queued: bool,
) -> Result<()> {
    let mut next = Some(id.clone());
    while let Some(grant) = next {
        next = tx.db.need(&GRANTS, &grant)?.renews;
        let key = (environment.clone(), grant.clone());
        let cancel_queued = cancel_queued || tx.db.get(&NOTICES, &key)?.is_some_and(|unsent| unsent.cancel_queued);
        tx.db.put(&NOTICES, &key, &UnsentNotice { grant, cancel_queued })?;
    }
    tx.db.announce(Change::Link(environment.clone()));
    Ok(())
}

fn notice(tx: ReadTx, unsent: UnsentNotice) -> Result<Notice> {
    let record = grants::newest_renewal(tx, tx.db.need(&GRANTS, &unsent.grant)?)?;
    let (revoked, grant) = (record.revoked_at.is_some(), Presented { grant_id: unsent.grant, token: record.token });
    Ok(Notice { grant, revoked, cancel_queued: unsent.cancel_queued })
}

/// The next thing to tell the destination, or none if the link is over and it knows.
pub(crate) fn next_sync(tx: ReadTx, link: &Outbound, seen: Option<String>) -> Result<Option<Sync>> {
    if link.ended.is_some() && link.unsent_revoke.is_none() {
        return Ok(None);
    }
    let unsent = tx.db.scan(&NOTICES, &link.peer.environment).take(MAX_BATCH);
    let notices: Vec<_> = unsent.map(|unsent| notice(tx, unsent?)).collect::<Result<_>>()?;
    // The end of the link goes last, so that no `cancelQueued` is left behind.
    let revoked = link.unsent_revoke.filter(|_| notices.len() < MAX_BATCH);
    let backlogs: Vec<_> = link.backlogs.iter().map(|it| sync_backlog(tx, link, it)).collect::<Result<_>>()?;
    Ok(Some(Sync {
        link: link.grant(tx.context)?.id().clone(),
        collected: link.collected,
        backlogs,
        feedback: feedback::unsent(tx, &link.peer.environment)?,
        watching: remote_handoffs::watching(tx, &link.peer.environment)?,
        notices,
        revoked,
        seen,
    }))
}

fn sync_backlog(tx: ReadTx, link: &Outbound, backlog: &Backlog) -> Result<SyncBacklog> {
    let Backlog { from, to, grant, collected } = backlog.clone();
    let mut full = false;
    if let Some(thread) = tx.db.get(&THREADS, &to)? {
        let sender = Address::new(link.peer.environment.clone(), from.clone());
        let reply = Candidate::new(MessageKind::Reply, true, None);
        let planned =
            plan(reply, Trigger::Arrived(None), &Mailbox::for_arrival(tx, &thread, Some(&sender), Some(&grant))?);
        full = planned.is_err_and(|cause| cause != Undeliverable::Archived);
    }
    Ok(SyncBacklog { from, to, collected, full })
}

/// Stores the end of each link that was seen to have expired.
pub(in crate::kernel) fn end_expired(tx: &mut WriteTx) -> Result<()> {
    for mut link in linked::all_outbound(tx.read())? {
        if link.ended.is_none() && link.state(tx.read())? == GrantState::Expired {
            end(tx, &mut link, GrantState::Expired, &By::Server, false)?;
        }
    }
    Ok(())
}

/// Forgets what the destination has now heard, unless it has changed again meanwhile.
pub(super) fn mark_sent(tx: &mut WriteTx, link: &mut Outbound, sync: &Sync) -> Result<()> {
    feedback::mark_sent(tx, &link.peer.environment, &sync.feedback)?;
    for sent in &sync.notices {
        let key = (link.peer.environment.clone(), sent.grant.grant_id.clone());
        let now = tx.db.get(&NOTICES, &key)?.map(|unsent| notice(tx.read(), unsent)).transpose()?;
        if now.as_ref() == Some(sent) {
            tx.db.remove(&NOTICES, &key)?;
        }
    }
    link.unsent_revoke = link.unsent_revoke.filter(|_| link.unsent_revoke != sync.revoked);
    Ok(())
}

pub(super) fn save(tx: &mut WriteTx, link: &Outbound) -> Result<()> {
    Ok(tx.db.put(&OUTBOUND, &link.peer.environment, link)?)
}

/// Ends the link here, with every grant that was made from it.
pub(in crate::kernel) fn end(
    tx: &mut WriteTx,
    link: &mut Outbound,
    state: GrantState,
    by: &By,
    cancel_queued: bool,
) -> Result<usize> {
    let environment = link.peer.environment.clone();
    if link.ended.is_none() {
        if state == GrantState::Revoked {
            tx.db.put(&REVOKED, &link.grant(tx.context)?.revocation_ids()[0], &tx.now)?;
            link.revoked.get_or_insert_with(|| Revoked { by: by.to_string(), reason: None });
        }
        Event::new(by, Fact::LinkEnded { link_id: &link.peer.id, environment_id: &environment, state }).record(tx)?;
        link.ended = Some(state);
    }
    save(tx, link)?;
    let mut cancelled = 0;
    for id in tx.db.scan(&DERIVED, &environment).into_vec()? {
        if state == GrantState::Revoked {
            grants::revoke(tx, tx.db.need(&GRANTS, &id)?, by, "its link was revoked")?;
        } else if state == GrantState::Expired {
            index::store_end(tx, &id)?;
        }
        cancelled += if cancel_queued { runs::cancel_under(tx, &id, None)? } else { 0 };
    }
    announce(tx, &environment);
    Ok(cancelled)
}

/// Brings the link up to date. If its token has changed, each grant's own checks are appended to the new one.
pub(super) fn follow(tx: &mut WriteTx, link: &mut Outbound, status: &LinkStatus) -> Result<()> {
    let (environment, old) = (link.peer.environment.clone(), link.clone());
    let by = By::Environment(environment.clone());
    if link.ended.is_some() {
        return Ok(());
    }
    if status.state == GrantState::Revoked {
        let reason = status.reason.as_deref().map(|reason| text::clip(reason, MAX_NAME_CHARS).into());
        link.revoked = Some(Revoked { by: by.to_string(), reason });
    }
    if status.state == GrantState::Expired {
        // The two clocks may differ, and the destination's is the one that counts.
        let own_end = link.grant(tx.context)?.token_scope().expires_at();
        let by_limit = status.limits.ends_at.or(own_end.is_none().then_some(tx.now));
        link.limits.ends_at = by_limit.map(|end| end.min(tx.now));
    }
    if status.state != GrantState::Active {
        return end(tx, link, status.state, &by, status.cancel_queued).map(drop);
    }
    let grant = adopt(link, tx.context, status)?;
    if grant.id() != old.grant(tx.context)?.id() {
        // That is a newer link's token. It is the old one that ends.
        *link = old;
        return end(tx, link, GrantState::Revoked, &by, false).map(drop);
    }
    save(tx, link)?;
    if link.projects != old.projects || link.paused != old.paused {
        tx.db.announce(Change::Projects);
    }
    if link.limits != old.limits {
        announce(tx, &environment);
        for id in tx.db.scan(&DERIVED, &environment).into_vec()? {
            tx.emit(DomainEvent::GrantChanged(id));
        }
    }
    if link.token == old.token {
        return Ok(());
    }
    Event::new(&by, Fact::LinkTermsChanged { link_id: &link.peer.id, terms: Terms::of(grant.scope()) }).record(tx)?;
    for id in tx.db.scan(&DERIVED, &environment).into_vec()? {
        let mut record = tx.db.need(&GRANTS, &id)?;
        let before = grants::verified(tx.read(), &record)?;
        // A grant that has ended stays so, whatever the destination does later.
        if grants::state(tx.read(), &record)? != GrantState::Active {
            tx.db.remove(&DERIVED, &(environment.clone(), record.serial))?;
            continue;
        }
        let Holder::Remote { first_block, .. } = &mut record.holder else { continue };
        let own: Scope = before.blocks().iter().skip(*first_block).flatten().collect();
        let Ok(token) = link.token.parse::<Token>().and_then(|token| token.attenuate(&own)) else {
            grants::revoke(tx, record, &by, "its link's token has no room for another block")?;
            continue;
        };
        (*first_block, record.token) = (grant.blocks().len(), token.expose().into());
        index::remove(tx, &record, &before)?;
        grants::save(tx, &record, &by, Fact::GrantRebased)?;
    }
    announce(tx, &environment);
    Ok(())
}

/// Refuses, before the invite is spent, a link that could not be added.
pub(crate) fn check_new(tx: ReadTx, invite: &Invite, name: &str) -> Result<String> {
    let name = link_name(name)?;
    check_identity(tx, &invite.environment, &invite.key)?;
    if let Some(link) = linked::outbound(tx, &invite.environment)?
        && link.state(tx)? == GrantState::Active
    {
        let name = link.peer.name;
        return Err(Refusal::conflict(format!("that environment is already linked as {name}; revoke that link first")));
    }
    check_name_free(tx, &name, Some(&invite.environment)).map(|()| name)
}

impl Service {
    /// Takes the status that came with a refusal, unless a new link has taken the place of `peer`'s meanwhile.
    pub async fn follow_link(self: &Arc<Self>, _: Server, peer: Peer, status: LinkStatus) -> Result<()> {
        self.write(move |tx| match tx.db.need(&OUTBOUND, &peer.environment)? {
            mut link if link.peer.id == peer.id => follow(tx, &mut link, &status),
            _ => Ok(()),
        })
        .await
    }
}

impl User {
    /// Stores the link that redeeming `invite` gave, and gives its id.
    pub async fn add_link(&self, invite: Invite, name: String, status: LinkStatus) -> Result<String> {
        self.write(move |tx| {
            let name = check_new(tx.read(), &invite, &name)?;
            let (mut root_keys, mut replaced_root_keys) = Default::default();
            if let Some(mut old) = linked::outbound(tx.read(), &invite.environment)? {
                end(tx, &mut old, GrantState::Expired, &By::User, false)?;
                tx.db.purge(&DERIVED, &invite.environment, usize::MAX)?;
                tx.db.purge(&NOTICES, &invite.environment, usize::MAX)?;
                (root_keys, replaced_root_keys) = (old.root_keys, old.replaced_root_keys);
            }
            let peer = new_peer(tx, name, invite.environment, invite.key)?;
            let (token, projects) = (String::new(), Vec::new());
            let mut link = Outbound {
                peer,
                place: invite.place,
                token,
                root_keys,
                replaced_root_keys,
                projects,
                collected: 0,
                backlogs: Vec::new(),
                ended: None,
                revoked: None,
                paused: false,
                limits: Default::default(),
                revision: 0,
                unsent_revoke: None,
            };
            adopt(&mut link, tx.context, &status)?;
            let grant = link.grant(tx.context)?;
            if status.state != GrantState::Active || grant.check_live(&tx.read(), tx.now).is_err() {
                return Err(Refusal::conflict("the link that this invite made has ended; make a new invite"));
            }
            let Peer { id, environment, key, .. } = &link.peer;
            Event::new(
                &By::User,
                Fact::LinkAdded {
                    link_id: id,
                    environment_id: environment,
                    key: *key,
                    terms: Terms::of(grant.scope()),
                },
            )
            .record(tx)?;
            announce(tx, &link.peer.environment);
            save(tx, &link).map(|()| link.peer.id)
        })
        .await
    }
}
