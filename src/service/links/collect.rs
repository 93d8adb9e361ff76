//! What the source does with a sync's answer.

use std::sync::Arc;

use super::{
    outbound,
    peers::actor,
    protocol::{MAX_BATCH, MAX_HAND_OFFS, Sync, Synced},
    remote_calls::{MESSAGED_REMOTELY, TICKETS},
};
use crate::{
    model::{Address, Direction, EnvironmentId, GrantId, MessageKind, Operation, RemoteRun, ThreadId, text},
    service::{
        Code, ReadTx, Result, Service, WriteTx, access,
        context::{
            counters::Counted,
            input::{MAX_KEY_CHARS, MAX_MESSAGE_CHARS, MAX_NAME_CHARS},
        },
        grants::{
            GrantState,
            linked::{Backlog, OUTBOUND, Outbound},
        },
        mailbox::{self, Draft, outbox::OutboxMessage},
    },
    store::Change,
};

/// Whether any remote thread may have been messaged under the grant.
pub(crate) fn was_used(tx: ReadTx, grant: &GrantId) -> Result<bool> {
    Ok(tx.db.scan(&MESSAGED_REMOTELY, grant).first()?.is_some())
}

/// A result is a whole answer with a few words before it.
const MAX_TEXT_CHARS: usize = MAX_MESSAGE_CHARS + 100;

/// Admits a reply from a thread that was messaged, or the one result of a send that asked for it. `Ok(false)` drops it.
fn accept(tx: &mut WriteTx, environment: &EnvironmentId, message: &OutboxMessage) -> Result<bool> {
    let OutboxMessage { from, to, grant_id: grant, .. } = message;
    let kind = if message.result_of.is_some() { MessageKind::Result } else { MessageKind::Reply };
    let messaged = tx.db.scan(&MESSAGED_REMOTELY, &(grant.clone(), from.thread_id.clone())).first()?.is_some();
    let permit = access::permit_collected(tx, (environment, from), to, grant, kind)?;
    let Some(permit) = permit.filter(|_| messaged) else { return Ok(false) };

    let mut draft = Draft {
        text: text::clip(&message.text, MAX_TEXT_CHARS),
        correlation_id: Some(text::clip(&message.correlation_id, MAX_KEY_CHARS).into()),
        ..Draft::default()
    };
    if let Some((run, ticket)) = &message.result_of {
        // A result is neither held nor counted, so there is exactly one for each send that asked.
        let key = (environment.clone(), ticket.clone());
        let asked = tx.db.get(&TICKETS, &key)?;
        let asked = asked.filter(|it| it.wants_result && it.sender == *to && it.target == from.thread_id);
        let Some(asked) = asked else { return Ok(false) };
        tx.db.remove(&TICKETS, &key)?;
        (draft.correlation_id, draft.result_of) = (Some(asked.correlation_id), Some(run.clone()));
    }
    match mailbox::admit(tx, permit, draft) {
        Err(archived) if archived.code == Code::ThreadNotSendable => return Ok(false),
        admitted => admitted?,
    };
    if kind == MessageKind::Reply {
        tx.context.counters.note_use(grant, &[Operation::Reply], None, tx.now);
    }
    Ok(true)
}

/// Takes each new message in order, and says whether that got anywhere. A message that finds no room stays at the
/// destination with all later ones between the same two threads, and holds up no other.
fn collect(tx: &mut WriteTx, link: &mut Outbound, asked: &Sync, offered: &[OutboxMessage]) -> Result<bool> {
    let (environment, mut full, mut progress) = (link.peer.environment.clone(), Vec::new(), offered.is_empty());
    for message in offered {
        let (from, to) = (&message.from.thread_id, &message.to);
        let backlog = link.backlogs.iter().position(|it| (&it.from, &it.to) == (from, to));
        if message.number <= backlog.map_or(link.collected, |at| link.backlogs[at].collected)
            || full.contains(&(from, to))
        {
            continue;
        }
        progress |= message.number > link.collected;
        link.collected = link.collected.max(message.number);
        let mut collected = message.number;
        match accept(tx, &environment, message) {
            Ok(true) => {}
            Ok(false) => {
                let caller = Some(Address::new(environment.clone(), from.clone()));
                let (thread, code) = (Some(tx.context.address(to)), Some(Code::CapabilityDenied));
                tx.context
                    .counters
                    .count(Counted { caller, action: "reply", thread, code, ..Counted::default() }, tx.now);
            }
            Err(refusal) if refusal.code == Code::QueueFull => {
                full.push((from, to));
                collected -= 1;
            }
            Err(fault) => return Err(fault),
        }
        progress |= collected == message.number;
        link.backlogs.retain(|it| (&it.from, &it.to) != (from, to));
        if collected < link.collected {
            link.backlogs.push(Backlog {
                from: from.clone(),
                to: to.clone(),
                grant: message.grant_id.clone(),
                collected,
            });
        }
    }
    // The destination offers in order, so a backlog that was asked for has nothing left before the last one offered.
    let last = offered.last().map_or(0, |message| message.number);
    let drained = |it: &Backlog| {
        let was_asked_for =
            asked.backlogs.iter().any(|asked| !asked.full && (&asked.from, &asked.to) == (&it.from, &it.to));
        was_asked_for && last >= link.collected && !full.contains(&(&it.from, &it.to))
    };
    link.backlogs.retain(|backlog| !drained(backlog));
    Ok(progress)
}

impl Service {
    /// Stores a sync's answer in one transaction with the number collected, so each message is queued once and in
    /// order. False if the destination offered only messages that cannot be taken now.
    pub async fn take_synced(
        self: &Arc<Self>,
        environment: EnvironmentId,
        asked: Sync,
        mut synced: Synced,
    ) -> Result<bool> {
        synced.hand_offs.truncate(MAX_HAND_OFFS);
        self.note_hand_offs(&environment, std::mem::take(&mut synced.hand_offs));
        self.write(move |tx| {
            let mut link = tx.db.need(&OUTBOUND, &environment)?;
            if *link.grant(tx.context)?.id() != asked.link {
                return Ok(true);
            }
            outbound::mark_sent(tx, &mut link, &asked)?;
            outbound::follow(tx, &mut link, &synced.link)?;
            let progress = collect(tx, &mut link, &asked, &synced.messages[..synced.messages.len().min(MAX_BATCH)])?;
            outbound::save(tx, &link).map(|()| progress)
        })
        .await
    }

    /// Ends a link that the destination no longer knows, since a newer one has taken its place there.
    pub async fn link_was_replaced(self: &Arc<Self>, environment: EnvironmentId, asked: Sync) -> Result<()> {
        self.write(move |tx| {
            let mut link = tx.db.need(&OUTBOUND, &environment)?;
            if *link.grant(tx.context)?.id() == asked.link {
                link.unsent_revoke = None;
                outbound::end(tx, &mut link, GrantState::Revoked, &actor(&environment), false)?;
            }
            Ok(())
        })
        .await
    }

    fn note_hand_offs(&self, environment: &EnvironmentId, mut hand_offs: Vec<RemoteRun>) {
        hand_offs.iter_mut().for_each(|hand_off| hand_off.title = text::clip(&hand_off.title, MAX_NAME_CHARS).into());
        let mut contacts = self.contacts.lock();
        let known = &mut contacts.entry((environment.clone(), Direction::Outbound)).or_default().hand_offs;
        let changed =
            hand_offs.iter().filter(|it| !known.contains(it)).chain(known.iter().filter(|it| !hand_offs.contains(it)));
        let senders: std::collections::BTreeSet<ThreadId> = changed.map(|it| it.sender_thread_id.clone()).collect();
        *known = hand_offs;
        drop(contacts);
        senders.into_iter().for_each(|sender| self.store.publish(Change::Thread(sender)));
    }
}
