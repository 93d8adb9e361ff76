//! Replies and results for a source, kept at the destination until the source has stored them.

use std::{ops::Bound, sync::Arc};

use serde_json::json;

use super::{
    INBOUND, inbound,
    protocol::{MAX_BATCH, Parcel, RemoteProject, Speaker},
};
use crate::{
    grant::{Action, Party, Target},
    model::{Address, EnvironmentId, Modes, Run, RunStatus, Subscriber, Thread, ThreadId},
    service::{
        Code, ReadTx, Refusal, Result, WriteTx,
        access::{self, Permit, Question, Using},
        audit::Event,
        calls,
        credentials::digest,
        send::{Delivery, MAX_QUEUED_EACH, Receipt},
    },
    store::{
        Change, Table,
        tables::{GRANTS, PAUSE},
    },
};

/// The text in one answer to a sync, past its first message.
const BATCH_BYTES: usize = 256 << 10;

/// By source and number.
static OUTBOX: Table<(EnvironmentId, u64), Parcel> = Table::new("link_outbox");
/// How many replies of each thread are in a source's outbox.
static OUTBOX_COUNTS: Table<(EnvironmentId, ThreadId), u32> = Table::new("link_outbox_counts");

pub(crate) fn speaker(thread: &Thread) -> Speaker {
    Speaker {
        thread_id: thread.id.clone(),
        project_id: thread.project.clone(),
        title: thread.title.clone(),
        modes: thread.modes,
    }
}

fn count(tx: &mut WriteTx, source: &EnvironmentId, parcel: &Parcel, by: i32) -> Result<u32> {
    let key = (source.clone(), parcel.from.thread_id.clone());
    let count = tx.db.get(&OUTBOX_COUNTS, &key)?.unwrap_or(0).saturating_add_signed(if parcel.result_of.is_none() {
        by
    } else {
        0
    });
    if count == 0 { tx.db.remove(&OUTBOX_COUNTS, &key).map(drop) } else { tx.db.put(&OUTBOX_COUNTS, &key, &count) }?;
    Ok(count)
}

/// Gives the parcel its number.
fn post(tx: &mut WriteTx, source: &EnvironmentId, mut parcel: Parcel) -> Result<u64> {
    if count(tx, source, &parcel, 1)? > MAX_QUEUED_EACH {
        let message = format!(
            "{MAX_QUEUED_EACH} of your replies are waiting for that environment to collect them. Send no more for now."
        );
        return Err(Refusal::new(Code::QueueFull, message));
    }
    let mut link = tx.db.need(&INBOUND, source)?;
    // Numbers follow the clock, so that they still rise after this environment is restored from a backup.
    link.last_parcel = (link.last_parcel + 1).max(tx.now.as_microsecond().unsigned_abs());
    parcel.number = link.last_parcel;
    tx.db.put(&INBOUND, source, &link)?;
    tx.db.put(&OUTBOX, &(source.clone(), parcel.number), &parcel)?;
    tx.db.announce(Change::Link(source.clone()));
    let kind = if parcel.result_of.is_some() { "message.result" } else { "message.reply" };
    let detail = json!({
        "messageId": message_id(parcel.number), "senderProjectId": parcel.from.project_id, "sourceGrantId": parcel.grant_id,
        "senderRunId": parcel.result_of.as_ref().map(|(run, _)| run), "sha256": digest(&parcel.text),
    });
    Event::by_thread(&tx.service.address(&parcel.from.thread_id), kind)
        .thread(Address::new(source.clone(), parcel.to))
        .grant(link.grant)
        .correlation(&parcel.correlation_id)
        .detail(detail)
        .record(tx)?;
    Ok(parcel.number)
}

fn message_id(number: u64) -> String {
    format!("msg_{number}")
}

/// Keeps a reply for a sender in another environment. That side decides whether it is held.
pub(crate) fn post_reply(
    tx: &mut WriteTx,
    from: &Thread,
    permit: Permit<Address>,
    send: &calls::Send,
    correlation_id: String,
) -> Result<Receipt> {
    let (to, origin) = (permit.target(), permit.origin().ok_or_else(Refusal::no_such_thread)?);
    let parcel = Parcel {
        number: 0,
        from: speaker(from),
        to: to.thread.clone(),
        grant_id: origin.grant_id.clone(),
        text: send.message.clone(),
        correlation_id: correlation_id.clone(),
        result_of: None,
    };
    Ok(Receipt {
        message_id: message_id(post(tx, &to.environment, parcel)?),
        thread_id: to.thread.clone(),
        environment_id: Some(to.environment.clone()),
        run_id: None,
        status: RunStatus::Queued,
        delivery: Delivery::Queued,
        held_reason: None,
        correlation_id,
        last_seen_at: None,
        grant_id: permit.grant_id(),
    })
}

/// Keeps a run's result for a sender in another environment, if that sender may still wait on it.
pub(crate) fn post_result(
    tx: &mut WriteTx,
    worker: &Thread,
    run: &Run,
    subscriber: &Subscriber,
    text: &str,
) -> Result<()> {
    let message = &run.message;
    let (Some(sender), Some(link), Some(origin), Some(ticket)) =
        (&message.sender, &message.grant, &message.origin_grant, &subscriber.ticket)
    else {
        return Ok(());
    };
    let view = tx.read();
    let asker = Party::new(sender.address.clone(), sender.project.clone(), Modes::NARROWEST);
    let using = Using::Presented(Arc::new([inbound::returning(view, &view.db.need(&GRANTS, link)?, origin)?]));
    let question =
        Question { using, ..Question::new(asker, Action::Wait, Target::Thread(access::party(view, worker))) };
    if access::unless_refused(question.decide_unpaused(view))?.is_none() {
        return Ok(());
    }
    let parcel = Parcel {
        number: 0,
        from: speaker(worker),
        to: sender.address.thread.clone(),
        grant_id: origin.clone(),
        text: text.into(),
        correlation_id: subscriber.correlation_id.clone(),
        result_of: Some((run.id.clone(), ticket.clone())),
    };
    post(tx, &sender.address.environment, parcel).map(drop)
}

/// The next messages after `collected`, in order, from the projects that the link still has.
pub(super) fn waiting(
    tx: ReadTx,
    source: &EnvironmentId,
    collected: u64,
    projects: &[RemoteProject],
) -> Result<Vec<Parcel>> {
    let (mut parcels, mut bytes) = (Vec::new(), 0);
    if tx.db.has(&PAUSE, &())? {
        return Ok(parcels);
    }
    for parcel in tx.db.scan_from(&OUTBOX, source, Bound::Excluded(&(source.clone(), collected))) {
        let parcel = parcel?;
        if !projects.iter().any(|project| project.id == parcel.from.project_id) {
            continue;
        }
        bytes += parcel.text.len();
        if parcels.len() == MAX_BATCH || (bytes > BATCH_BYTES && !parcels.is_empty()) {
            break;
        }
        parcels.push(parcel);
    }
    Ok(parcels)
}

pub(crate) fn drop_collected(tx: &mut WriteTx, source: &EnvironmentId, collected: u64) -> Result<()> {
    while let Some(parcel) = tx.db.scan(&OUTBOX, source).first()?.filter(|parcel| parcel.number <= collected) {
        tx.db.remove(&OUTBOX, &(source.clone(), parcel.number))?;
        count(tx, source, &parcel, -1)?;
    }
    Ok(())
}
