//! What the source does with a sync's answer.

use std::sync::Arc;

use super::{
    feedback, outbound,
    protocol::{MAX_ACTION_CHARS, MAX_BATCH, MAX_HAND_OFFS, Sync, Synced},
    remote_calls::{MESSAGED_REMOTELY, TICKETS, Ticket},
    remote_handoffs,
};
use crate::{
    kernel::{
        Code, ReadTx, Result, Server, Service, WriteTx,
        access::{self, Collected},
        audit::By,
        context::{
            counters::Counted,
            input::{MAX_KEY_CHARS, MAX_MESSAGE_CHARS, MAX_NAME_CHARS},
        },
        grants::{
            self, GrantState,
            linked::{Backlog, OUTBOUND, Outbound},
        },
        mailbox::{
            self, Content, Receipt, files,
            outbox::OutboxMessage,
            undelivered::{self, Withheld},
        },
        store::Change,
    },
    model::{Address, Asked, Direction, EnvironmentId, GrantId, MessageKind, RemoteRun, RunId, ThreadId, text},
};

/// Whether any remote thread may have been messaged under the grant.
pub(crate) fn was_used(tx: ReadTx, grant: &GrantId) -> Result<bool> {
    Ok(tx.db.scan(&MESSAGED_REMOTELY, grant).first()?.is_some())
}

/// A result is a whole answer with a few words before it.
const MAX_TEXT_CHARS: usize = MAX_MESSAGE_CHARS + 100;

/// Admits a reply or a question from a thread that was messaged, or the one result of a send that asked for it. None
/// if it is not admitted.
fn accept(tx: &mut WriteTx, environment: &EnvironmentId, message: &OutboxMessage) -> Result<Option<Receipt>> {
    if let Some((run, _)) = message.result_of.as_ref().filter(|_| message.is_follow_up) {
        return accept_follow_up(tx, environment, message, run);
    }
    let OutboxMessage { from, to, grant_id: grant, .. } = message;
    let (kind, ticket) = match (&message.result_of, &message.question_in) {
        (Some((_, ticket)), _) => (MessageKind::Result, Some(ticket)),
        (None, Some((_, ticket))) => (MessageKind::Question, ticket.as_ref()),
        (None, None) => (MessageKind::Reply, None),
    };
    let key = ticket.map(|ticket| (environment.clone(), ticket.clone()));
    let asked = key.as_ref().map(|key| tx.db.get(&TICKETS, key)).transpose()?.flatten();
    let asked = key.zip(asked.filter(|it| it.wants_result && it.sender == *to && it.target == from.thread_id));
    let messaged = tx.db.scan(&MESSAGED_REMOTELY, &(grant.clone(), from.thread_id.clone())).first()?.is_some();
    // A result is neither held nor counted, so there is exactly one for each send that asked.
    if !messaged || (kind == MessageKind::Result && asked.is_none()) {
        return Ok(None);
    }
    let text = text::clip(&message.text, MAX_TEXT_CHARS);
    let collected = match (&message.result_of, &message.question_in) {
        (Some((run, _)), _) => Collected::Result { of: run.clone(), is_follow_up: false },
        (None, Some((run, _))) => Collected::Question {
            asked: Asked { run: run.clone(), number: Some(message.number) },
            is_expected: asked.as_ref().is_some_and(|(_, ticket)| !ticket.was_asked),
        },
        (None, None) => Collected::Reply,
    };
    let Some(permit) = access::permit_collected(tx, (environment, from), to, grant, collected)? else {
        if kind == MessageKind::Result {
            withhold(tx, environment, OutboxMessage { text: text.into(), ..message.clone() })?;
        }
        return Ok(None);
    };
    let given = text::clip(&message.correlation_id, MAX_KEY_CHARS);
    let correlation_id = asked.as_ref().map_or(given, |(_, ticket)| &ticket.correlation_id);
    let content = Content { extras: message.extras.clone(), ..Content::in_chain(text, correlation_id) };
    let receipt = match mailbox::admit(tx, permit, content) {
        Err(archived) if archived.code == Code::ThreadNotSendable => return Ok(None),
        admitted => admitted?,
    };
    match (&message.result_of, asked) {
        (Some((run, _)), Some((key, _))) => {
            tx.db.remove(&TICKETS, &key)?;
            remote_handoffs::result_arrived(tx, to, run, receipt.run_id.clone())?;
            return Ok(Some(receipt));
        }
        (None, Some((key, ticket))) => tx.db.put(&TICKETS, &key, &Ticket { was_asked: true, ..ticket })?,
        (_, None) => {}
    }
    Ok(Some(receipt))
}

/// Admits what the agent said after `run` had ended. Like a result it is neither held nor counted, so a run has only a few.
fn accept_follow_up(
    tx: &mut WriteTx,
    environment: &EnvironmentId,
    message: &OutboxMessage,
    run: &RunId,
) -> Result<Option<Receipt>> {
    let OutboxMessage { from, to, grant_id: grant, .. } = message;
    let worker = Address::new(environment.clone(), from.thread_id.clone());
    let Some(correlation_id) = remote_handoffs::expects_follow_up(tx.read(), to, &worker, run)? else {
        return Ok(None);
    };
    let collected = Collected::Result { of: run.clone(), is_follow_up: true };
    let Some(permit) = access::permit_collected(tx, (environment, from), to, grant, collected)? else {
        return Ok(None);
    };
    let content = Content::in_chain(text::clip(&message.text, MAX_TEXT_CHARS), &correlation_id);
    let receipt = match mailbox::admit(tx, permit, content) {
        Err(archived) if archived.code == Code::ThreadNotSendable => return Ok(None),
        admitted => admitted?,
    };
    remote_handoffs::follow_up_arrived(tx, to, run)?;
    Ok(Some(receipt))
}

/// Keeps a result that no grant lets through now, unless its own grant never will.
fn withhold(tx: &mut WriteTx, environment: &EnvironmentId, message: OutboxMessage) -> Result<()> {
    let record = grants::find(tx.read(), &message.grant_id)?;
    let is_its_own = record.holder.is_remote(&message.to, environment);
    if !is_its_own || !undelivered::may_come(tx.read(), &grants::newest_renewal(tx.read(), record)?)? {
        return Ok(());
    }
    let (to, grant) = (tx.context.address(&message.to), message.grant_id.clone());
    files::keep(tx, &message.to, &message.extras.files)?;
    undelivered::keep(tx, to, grant, Withheld::Collected { environment: environment.clone(), message: message.into() })
}

/// Tries again to admit a result that was withheld.
pub(in crate::kernel) fn accept_again(
    tx: &mut WriteTx,
    environment: EnvironmentId,
    message: Box<OutboxMessage>,
) -> Result<()> {
    let record = grants::newest_renewal(tx.read(), grants::find(tx.read(), &message.grant_id)?)?;
    if accept(tx, &environment, &message)?.is_some() || !undelivered::may_come(tx.read(), &record)? {
        let to = tx.context.address(&message.to);
        undelivered::remove(tx, &to, &Withheld::Collected { environment, message })?;
    }
    Ok(())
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
            Ok(Some(receipt)) => feedback::collected(tx, &environment, message, Some(&receipt))?,
            Ok(None) => {
                feedback::collected(tx, &environment, message, None)?;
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
    /// order. Their files must have been fetched, and have this side's ids. False if the destination offered only
    /// messages that cannot be taken now.
    pub async fn take_synced(
        self: &Arc<Self>,
        _: Server,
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
            remote_handoffs::mark_ended(tx, &environment, &asked.watching, &synced.ended)?;
            outbound::follow(tx, &mut link, &synced.link)?;
            let progress = collect(tx, &mut link, &asked, &synced.messages[..synced.messages.len().min(MAX_BATCH)])?;
            outbound::save(tx, &link).map(|()| progress)
        })
        .await
    }

    /// Ends a link that the destination no longer knows, since a newer one has taken its place there.
    pub async fn link_was_replaced(self: &Arc<Self>, _: Server, environment: EnvironmentId, asked: Sync) -> Result<()> {
        self.write(move |tx| {
            let mut link = tx.db.need(&OUTBOUND, &environment)?;
            if *link.grant(tx.context)?.id() == asked.link {
                link.unsent_revoke = None;
                outbound::end(tx, &mut link, GrantState::Revoked, &By::Environment(environment), false)?;
            }
            Ok(())
        })
        .await
    }

    fn note_hand_offs(&self, environment: &EnvironmentId, mut hand_offs: Vec<RemoteRun>) {
        for RemoteRun { title, approval, .. } in &mut hand_offs {
            *title = text::clip(title, MAX_NAME_CHARS).into();
            *approval = approval.as_deref().map(|action| text::shorten(action, MAX_ACTION_CHARS).into());
        }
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
