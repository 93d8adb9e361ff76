//! What the source does with a sync's answer. It trusts the destination no further than its own grants reach.

use std::sync::Arc;

use super::{
    Direction, OUTBOUND,
    abroad::{HANDED, TICKETS},
    outbound,
    protocol::{HandOff, MAX_BATCH, MAX_HAND_OFFS, MAX_OPEN, Parcel, Sync, Synced},
};
use crate::{
    grant::{Action, Claim, Party, Request, Target, VerifiedGrant},
    model::{Address, EnvironmentId, GrantId, Message, MessageKind, Modes, Operation, Sender, ThreadId, text},
    service::{
        Code, ReadTx, Result, Service, WriteTx, access,
        calls::MAX_KEY_CHARS,
        grant_view::GrantState,
        grants,
        page::{MAX_MESSAGE_CHARS, MAX_NAME_CHARS},
        runs::{self, Queuing},
        send,
        tally::Counted,
        threads,
    },
    store::{
        Change,
        tables::{GRANTS, Holder, OPEN_RUNS, Owner, THREADS},
    },
};

/// A result is a whole answer with a few words before it.
const MAX_PARCEL_CHARS: usize = MAX_MESSAGE_CHARS + 100;

/// The modes that a remote replier is taken to have. No thread above the grant's ceiling was ever messaged under it, so
/// none may claim to be one.
pub(crate) fn believed(grant: &VerifiedGrant, claimed: Modes) -> Modes {
    claimed.meet(grant.scope().ceiling().unwrap_or(Modes::NARROWEST))
}

/// Whether any remote thread may have been messaged under the grant.
pub(crate) fn was_used(tx: ReadTx, grant: &GrantId) -> Result<bool> {
    Ok(tx.db.scan(&HANDED, grant).first()?.is_some())
}

/// Queues a reply or a result if the rules allow it. `Ok(false)` drops it.
fn accept(tx: &mut WriteTx, environment: &EnvironmentId, parcel: &Parcel) -> Result<bool> {
    let view = tx.read();
    let ours = |holder: &Holder| matches!(holder, Holder::Abroad { thread, environment: to, .. } if *thread == parcel.to && to == environment);
    let record = view.db.get(&GRANTS, &parcel.grant_id)?.filter(|record| ours(&record.holder));
    let (Some(record), Some(mut thread)) = (record, view.db.get(&THREADS, &parcel.to)?) else { return Ok(false) };
    let Some(grant) = access::unless_refused(grants::usable(view, &record))? else { return Ok(false) };

    let modes = believed(&grant, parcel.from.modes);
    let address = Address::new(environment.clone(), parcel.from.thread_id.clone());
    let (remote, own) =
        (Party::new(address.clone(), parcel.from.project_id.clone(), modes), access::party(view, &thread));
    let (request, claim) = match parcel.result_of {
        Some(_) => (Request::new(environment.clone(), own, Action::Wait, Target::Thread(remote)), Claim::holder(grant)),
        None => {
            (Request::new(environment.clone(), remote, Action::Send(None), Target::Thread(own)), Claim::replier(grant))
        }
    };
    let messaged = view.db.scan(&HANDED, &(record.id.clone(), address.thread.clone())).first()?.is_some();
    let allowed = access::unless_refused(request.decide([Ok(claim)], &view, view.now))?;
    let Some(allowed) = allowed.filter(|_| messaged && !thread.archived) else { return Ok(false) };

    let title = text::clip(&parcel.from.title, MAX_NAME_CHARS).into();
    let (from, text) = (
        Sender { address, project: parcel.from.project_id.clone(), title },
        text::clip(&parcel.text, MAX_PARCEL_CHARS),
    );
    if let Some((run, ticket)) = &parcel.result_of {
        // A result is neither held nor counted, so there is exactly one for each send that asked.
        let key = (environment.clone(), ticket.clone());
        let asked = tx
            .db
            .get(&TICKETS, &key)?
            .filter(|it| it.wants_result && it.sender == thread.id && it.target == from.address.thread);
        let Some(asked) = asked else { return Ok(false) };
        tx.db.remove(&TICKETS, &key)?;
        return send::queue_result(tx, &mut thread, from, Some(record.id), run, &asked.correlation_id, text)
            .map(|()| true);
    }
    let correlation_id = Some(text::clip(&parcel.correlation_id, MAX_KEY_CHARS).into());
    let message = runs::message(tx, &mut thread, MessageKind::Reply, Some(from), text, correlation_id)?;
    let message = Message { grant: Some(record.id.clone()), ..message };
    let held = runs::hold_for(tx, &mut thread, &message, allowed.ceiling);
    let run = runs::enqueue(
        tx,
        &mut thread,
        message,
        Queuing { held, ceiling: Some(allowed.ceiling), ..Queuing::default() },
    )?;
    threads::save(tx, &mut thread)?;
    tx.service.note_use(&record.id, &[Operation::Reply], None, tx.now);
    send::record(tx, &thread.id, &run, text).map(|()| true)
}

/// Whether as many of a grant's messages are open, across its link, as may be.
pub(crate) fn is_full(tx: ReadTx, grant: &GrantId) -> bool {
    tx.db.scan(&OPEN_RUNS, &Owner::Grant(grant.clone())).nth(MAX_OPEN - 1).is_some()
}

impl Service {
    /// Stores a sync's answer in one transaction with the number collected, so each message is queued once and in
    /// order. Says whether all of them were taken: a full queue leaves the rest at the destination.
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
            if *link.grant(tx.service)?.id() != asked.link {
                return Ok(true);
            }
            outbound::told(tx, &mut link, &asked)?;
            outbound::follow(tx, &mut link, &synced.link)?;
            let mut all = true;
            for parcel in synced.messages.iter().take(MAX_BATCH).filter(|parcel| parcel.number > asked.collected) {
                if is_full(tx.read(), &parcel.grant_id) {
                    all = false;
                    break;
                }
                if parcel.number > link.collected && !accept(tx, &environment, parcel)? {
                    let caller = Some(Address::new(environment.clone(), parcel.from.thread_id.clone()));
                    let (thread, code) = (Some(tx.service.address(&parcel.to)), Some(Code::CapabilityDenied));
                    tx.service.count(Counted { caller, action: "reply", thread, code, ..Counted::default() }, tx.now);
                }
                link.collected = link.collected.max(parcel.number);
            }
            outbound::save(tx, &link).map(|()| all)
        })
        .await
    }

    /// Ends a link that the destination no longer knows, since a newer one has taken its place there.
    pub async fn link_was_replaced(self: &Arc<Self>, environment: EnvironmentId, asked: Sync) -> Result<()> {
        self.write(move |tx| {
            let mut link = tx.db.need(&OUTBOUND, &environment)?;
            if *link.grant(tx.service)?.id() == asked.link {
                link.untold = None;
                outbound::end(tx, &mut link, GrantState::Revoked, &format!("environment:{environment}"), false)?;
            }
            Ok(())
        })
        .await
    }

    fn note_hand_offs(&self, environment: &EnvironmentId, mut hand_offs: Vec<HandOff>) {
        hand_offs.iter_mut().for_each(|hand_off| hand_off.title = text::clip(&hand_off.title, MAX_NAME_CHARS).into());
        let mut contacts = self.links.contacts.lock();
        let known = &mut contacts.entry((environment.clone(), Direction::Outbound)).or_default().hand_offs;
        let changed =
            hand_offs.iter().filter(|it| !known.contains(it)).chain(known.iter().filter(|it| !hand_offs.contains(it)));
        let senders: std::collections::BTreeSet<ThreadId> = changed.map(|it| it.sender_thread_id.clone()).collect();
        *known = hand_offs;
        drop(contacts);
        senders.into_iter().for_each(|sender| self.store.publish(Change::Thread(sender)));
    }
}
