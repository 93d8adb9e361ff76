//! Replies and results for a link's source, kept at the destination until the source has stored them.

use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::files;
use crate::{
    kernel::{
        ReadTx, Refusal, Result, WriteTx,
        access::{Deliver, Permit},
        audit::{By, Event, Fact, FileDetail, MessageDetail},
        grants::linked::INBOUND,
        store::{
            Change, Table,
            tables::{GRANTS, THREADS},
        },
    },
    model::{Body, EnvironmentId, Extras, GrantId, RemoteThread, RunId, Source, ThreadId},
};

/// By source and number.
static OUTBOX: Table<(EnvironmentId, u64), OutboxMessage> = Table::new("link_outbox");
/// How many replies are waiting, by source, sender and recipient.
static WAITING: Table<(EnvironmentId, ThreadId, ThreadId), u32> = Table::new("link_outbox_waiting");

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OutboxMessage {
    pub number: u64,
    pub from: RemoteThread,
    pub to: ThreadId,
    /// The source's grant.
    pub grant_id: GrantId,
    pub text: String,
    /// The source fetches each file before it stores the message.
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    pub extras: Extras,
    pub correlation_id: String,
    /// For a result: the run, and the `clientRequestId` of the send that asked for it.
    pub result_of: Option<(RunId, String)>,
    /// For a result: whether it is what the agent said after its run had ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_follow_up: bool,
    /// For a question: the run that asks it and, if that run's result was asked for, the `clientRequestId` of its send.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question_in: Option<(RunId, Option<String>)>,
}

pub(crate) fn message_id(number: u64) -> String {
    format!("msg_{number}")
}

pub(crate) fn get(tx: ReadTx, source: &EnvironmentId, number: u64) -> Result<Option<OutboxMessage>> {
    Ok(tx.db.get(&OUTBOX, &(source.clone(), number))?)
}

/// How many of the author's replies are waiting for the recipient.
pub(super) fn waiting_from(tx: ReadTx, deliver: &Deliver) -> Result<u32> {
    let from = &deliver.body.source().ok_or_else(Refusal::no_such_thread)?.sender;
    let key = (deliver.to.environment.clone(), from.address.thread.clone(), deliver.to.thread.clone());
    Ok(tx.db.get(&WAITING, &key)?.unwrap_or(0))
}

fn count(tx: &mut WriteTx, source: &EnvironmentId, message: &OutboxMessage, by: i32) -> Result<()> {
    if message.result_of.is_some() {
        return Ok(());
    }
    let key = (source.clone(), message.from.thread_id.clone(), message.to.clone());
    match tx.db.get(&WAITING, &key)?.unwrap_or(0).saturating_add_signed(by) {
        0 => Ok(tx.db.remove(&WAITING, &key).map(drop)?),
        count => Ok(tx.db.put(&WAITING, &key, &count)?),
    }
}

/// Gives the message's number.
pub(super) fn post(
    tx: &mut WriteTx,
    permit: &Permit<Deliver>,
    text: &str,
    extras: Extras,
    correlation_id: String,
    ticket: Option<String>,
) -> Result<u64> {
    let (Some(Source { sender, .. }), Some(origin)) = (permit.body.source(), permit.origin()) else {
        return Err(Refusal::no_such_thread());
    };
    let (result_of, question_in) = match &permit.body {
        Body::Result { of, .. } => (ticket.map(|ticket| (of.clone(), ticket)), None),
        Body::Question { asked, .. } => (None, Some((asked.run.clone(), ticket))),
        _ => (None, None),
    };
    let (source, from) = (&permit.to.environment, tx.db.need(&THREADS, &sender.address.thread)?);
    let mut link = tx.db.need(&INBOUND, source)?;
    // Numbers follow the clock, so that they still rise after this environment is restored from a backup.
    link.last_number = (link.last_number + 1).max(tx.now.as_microsecond().unsigned_abs());
    tx.db.put(&INBOUND, source, &link)?;
    let message = OutboxMessage {
        number: link.last_number,
        from: RemoteThread::new(&from, from.modes.as_caller(&tx.context.config.limits)),
        to: permit.to.thread.clone(),
        grant_id: origin.grant_id.clone(),
        text: text.into(),
        extras,
        correlation_id,
        result_of,
        is_follow_up: matches!(permit.body, Body::Result { is_follow_up: true, .. }),
        question_in,
    };
    files::keep(tx, &from.id, &message.extras.files)?;
    count(tx, source, &message, 1)?;
    tx.db.put(&OUTBOX, &(source.clone(), message.number), &message)?;
    tx.db.announce(Change::Link(source.clone()));
    let id = message_id(message.number);
    let detail = MessageDetail {
        message_id: Some(&id),
        sender_project_id: Some(&sender.project),
        sender_run_id: message.result_of.as_ref().map(|(run, _)| run),
        source_grant_id: Some(&message.grant_id),
        files: FileDetail::of(&message.extras.files),
        ..MessageDetail::default()
    };
    Event::new(&By::Thread(sender.address.clone()), Fact::message(permit.body.kind(), detail))
        .thread(permit.to.clone())
        .grant(link.grant)
        .correlation(&message.correlation_id)
        .record_about(tx, text)?;
    Ok(message.number)
}

/// The messages for `source`, oldest first.
pub(crate) fn all<'a>(tx: ReadTx<'a>, source: &EnvironmentId) -> impl Iterator<Item = Result<OutboxMessage>> + use<'a> {
    tx.db.scan(&OUTBOX, source).map(|message| Ok(message?))
}

/// Drops the messages up to the number `last` that `collected` picks.
pub(in crate::kernel) fn drop_collected(
    tx: &mut WriteTx,
    source: &EnvironmentId,
    last: u64,
    collected: impl Fn(&OutboxMessage) -> bool,
) -> Result<()> {
    let mut after = 0;
    while let Some(message) = (tx.db.scan_from(&OUTBOX, source, Bound::Excluded(&(source.clone(), after))).first()?)
        .filter(|message| message.number <= last)
    {
        after = message.number;
        if collected(&message) {
            tx.db.remove(&OUTBOX, &(source.clone(), message.number))?;
            count(tx, source, &message, -1)?;
        }
    }
    Ok(())
}

/// Drops all that waits for `source` if its link is revoked, since nothing more is collected then.
pub(in crate::kernel) fn drop_if_revoked(tx: &mut WriteTx, source: &EnvironmentId) -> Result<()> {
    match tx.db.get(&INBOUND, source)? {
        Some(link) if tx.db.need(&GRANTS, &link.grant)?.revoked_at.is_some() => {
            drop_collected(tx, source, u64::MAX, |_| true)
        }
        _ => Ok(()),
    }
}
