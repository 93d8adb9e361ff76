//! The destination's side of a sync: it takes the source's news, and gives the link's status and what waits in the outbox.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::sync::broadcast::error::RecvError;

use super::{
    feedback,
    peers::announce,
    protocol::{LinkStatus, MAX_ACTION_CHARS, MAX_BATCH, MAX_HAND_OFFS, Sync, Synced},
    remote_handoffs,
};
use crate::{
    grant::{Denial, Name, Refused},
    kernel::{
        Code, ReadTx, Refusal, Result, Server, Service, WriteTx,
        access::presented::{self, ORIGINS, Origin},
        audit::{By, Event, Fact},
        context::{DomainEvent, Hosts, counters::Usage, digest, presence::Waiter},
        grants::{
            self, GrantState,
            linked::{self, INBOUND, Inbound, LinkLimits},
        },
        mailbox::{
            outbox::{self, OutboxMessage},
            runs,
        },
        store::{
            Change,
            tables::{GRANTS, GrantRecord, KEYS, OPEN_RUNS, Owner, PAUSE, PROJECTS, RUNS, THREADS},
        },
    },
    model::{EnvironmentId, GrantId, Operation, RemoteProject, RemoteRun, text},
};

/// The text in one answer to a sync, past its first message.
const BATCH_BYTES: usize = 256 << 10;
/// How long a sync with no news is held. It is below the idle limit of the usual proxies.
pub(crate) const HOLD: Duration = Duration::from_secs(20);

fn find(tx: ReadTx, source: &EnvironmentId) -> Result<(Inbound, GrantRecord)> {
    let link = linked::inbound(tx, source)?
        .ok_or_else(|| Refusal::new(Code::Forbidden, "that environment has no link here"))?;
    let record = tx.db.need(&GRANTS, &link.grant)?;
    Ok((link, record))
}

fn lists(tx: ReadTx, link: &GrantRecord, operation: Operation) -> Result<bool> {
    Ok(grants::verified(tx, link)?.scope().admits(Name::Operation, operation.as_str()))
}

/// Refuses to move files for a source whose link has ended, or lists none of `operations`, and while the user has paused.
pub(crate) fn check_may_transfer(tx: ReadTx, source: &EnvironmentId, operations: &[Operation]) -> Result<()> {
    let link = grants::live(tx, &find(tx, source)?.1)?;
    let denial = match operations {
        [first, ..] if !link.scope().operations().iter().any(|it| operations.contains(it)) => {
            Denial::OperationNotListed(*first)
        }
        _ if tx.db.has(&PAUSE, &())? => Denial::Paused,
        _ => return Ok(()),
    };
    Err(Refused::from(denial).into())
}

pub(crate) fn status(tx: ReadTx, source: &EnvironmentId) -> Result<LinkStatus> {
    let (link, record) = find(tx, source)?;
    let state = grants::state(tx, &record)?;
    let (mut projects, may_start) = (Vec::new(), lists(tx, &record, Operation::Start)?);
    for id in grants::verified(tx, &record)?.scope().projects().iter().filter(|_| state == GrantState::Active) {
        let project = tx.db.get(&PROJECTS, id)?.map(RemoteProject::from);
        projects.extend(project.map(|project| if may_start { project } else { project.without_agents() }));
    }
    let limits = grants::verified(tx, &record)?.cap().map(LinkLimits::from).unwrap_or_default();
    let key_id = grants::verified(tx, &record)?.root_key_id();
    let root_keys = [(key_id, tx.db.need(&KEYS, &key_id.into())?.public_key)].into();
    let (paused, reason) = (tx.db.has(&PAUSE, &())?, record.revoked.and_then(|revoked| revoked.reason));
    Ok(LinkStatus {
        state,
        cancel_queued: link.cancel_queued,
        token: record.token,
        root_keys,
        projects,
        paused,
        reason,
        limits,
        revision: super::protocol::REVISION,
    })
}

/// Called when the user here revokes a link's grant with `cancelQueued`, so that the source hears of that too.
pub(in crate::kernel) fn note_cancelled(tx: &mut WriteTx, source: &EnvironmentId, grant: &GrantId) -> Result<()> {
    if let Some(link) = linked::inbound(tx.read(), source)?.filter(|link| link.grant == *grant) {
        tx.db.put(&INBOUND, source, &Inbound { cancel_queued: true, ..link })?;
        announce(tx, source);
    }
    Ok(())
}

/// The link that a sync is about. Each transaction asks anew, since an invite may be redeemed at any moment.
fn synced_link(tx: ReadTx, source: &EnvironmentId, grant: &GrantId) -> Result<(Inbound, GrantRecord)> {
    let replaced = || Refusal::new(Code::GrantRevoked, "a newer link has taken this one's place");
    Some(find(tx, source)?).filter(|(link, _)| link.grant == *grant).ok_or_else(replaced)
}

fn take_news(tx: &mut WriteTx, source: &EnvironmentId, sync: &Sync) -> Result<()> {
    let (link, record) = synced_link(tx.read(), source, &sync.link)?;
    sync.feedback.iter().try_for_each(|feedback| feedback::apply(tx, source, feedback))?;
    outbox::drop_collected(tx, source, sync.collected, |message| sync.has_collected(message))?;
    for notice in &sync.notices {
        let key = (link.grant.clone(), notice.grant.grant_id.clone());
        // Only grants under which a message came are kept, so notices cannot fill the disk.
        let Some(known) = tx.db.get(&ORIGINS, &key)? else { continue };
        let revoked = known.revoked || notice.revoked;
        let current = presented::verify(tx.read(), source, &notice.grant).is_ok();
        tx.db.put(
            &ORIGINS,
            &key,
            &Origin { token: if current { notice.grant.token.clone() } else { known.token }, revoked },
        )?;
        tx.db.announce(Change::Authority);
        let cancelled = if notice.cancel_queued { runs::cancel_under(tx, &link.grant, Some(&key.1))? } else { 0 };
        if revoked != known.revoked || cancelled > 0 {
            let fact = Fact::SourceGrantRevoked { source_grant_id: &key.1, cancelled };
            Event::new(&By::Environment(source.clone()), fact).grant(link.grant.clone()).record(tx)?;
        }
    }

    if !sync.notices.is_empty() {
        tx.emit(DomainEvent::SourceGrantsChanged(source.clone()));
    }
    if let Some(cancel_queued) = sync.revoked {
        grants::revoke(tx, record, &By::Environment(source.clone()), "the source's user revoked the link")?;
        if cancel_queued {
            runs::cancel_under(tx, &link.grant, None)?;
        }
    }
    Ok(())
}

/// The next messages that the source wants, in order, from the projects that the link still has.
fn next_messages(
    tx: ReadTx,
    source: &EnvironmentId,
    sync: &Sync,
    projects: &[RemoteProject],
) -> Result<Vec<OutboxMessage>> {
    let (mut messages, mut bytes) = (Vec::new(), 0);
    if tx.db.has(&PAUSE, &())? {
        return Ok(messages);
    }
    for message in outbox::all(tx, source) {
        let message = message?;
        if !sync.wants(&message) || !projects.iter().any(|project| project.id == message.from.project_id) {
            continue;
        }
        bytes += message.text.len();
        if messages.len() == MAX_BATCH || (bytes > BATCH_BYTES && !messages.is_empty()) {
            break;
        }
        messages.push(message);
    }
    Ok(messages)
}

fn synced(tx: ReadTx, hosts: Hosts, source: &EnvironmentId, sync: &Sync) -> Result<Synced> {
    let (record, link) = (synced_link(tx, source, &sync.link)?.1, status(tx, source)?);
    let may_read = !link.paused && lists(tx, &record, Operation::Read)?;
    let live = link.state == GrantState::Active;
    let mut hand_offs = Vec::new();
    for key in tx.db.scan(&OPEN_RUNS, &Owner::Grant(record.id.clone())).take(if live { MAX_HAND_OFFS } else { 0 }) {
        let key = key?;
        let (thread, run) = (tx.db.need(&THREADS, &key.0)?, tx.db.need(&RUNS, &key)?);
        let is_active = thread.active_run.as_ref() == Some(&run.id);
        let action = if may_read && is_active { (hosts.pending_action)(tx, &thread.id)? } else { None };
        if action.is_some() {
            tx.context
                .counters
                .note_use(&record.id, &Usage::of_call(&[Operation::Read], Some(&thread.project), tx.now));
        }
        hand_offs.extend(run.message.sender().map(|sender| RemoteRun {
            sender_thread_id: sender.address.thread.clone(),
            grant_id: run.message.origin_grant().cloned(),
            thread_id: thread.id,
            project_id: thread.project,
            title: thread.title,
            run_id: run.id.clone(),
            status: run.status(),
            held_reason: run.held(),
            approval: action.map(|action| text::shorten(&action, MAX_ACTION_CHARS).into()),
        }));
    }
    // A project that was taken out of the link sends nothing more, not even the status of its runs.
    hand_offs.retain(|hand_off| link.projects.iter().any(|project| project.id == hand_off.project_id));
    let messages = if live { next_messages(tx, source, sync, &link.projects)? } else { Vec::new() };
    let ended =
        if live { remote_handoffs::ended_among(tx, source, &sync.watching, &link.projects)? } else { Vec::new() };
    Ok(Synced { version: digest(&json!([link, hand_offs]).to_string()), link, hand_offs, messages, ended })
}

impl Service {
    /// Takes an authenticated source's news, and gives it ours as soon as there is any.
    pub async fn sync(self: &Arc<Self>, _: Server, source: &EnvironmentId, sync: Sync) -> Result<Synced> {
        if sync.notices.len().max(sync.feedback.len()) > MAX_BATCH {
            return Err(Refusal::invalid(format!("a sync brings at most {MAX_BATCH} notices, and as much feedback")));
        }

        let mut changes = self.store.changes();
        let seen = sync.seen.clone().filter(|_| !sync.has_news());
        let (from, news) = (source.clone(), sync.clone());
        self.write(move |tx| take_news(tx, &from, &news)).await?;

        let _blocked = self.presence.block(Waiter::Sync(source.clone()))?;
        let deadline = tokio::time::Instant::now() + HOLD;
        loop {
            let synced = self.read(|tx| synced(tx, self.hosts, source, &sync))?;
            if seen.as_ref() != Some(&synced.version) || !synced.messages.is_empty() || !synced.ended.is_empty() {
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
