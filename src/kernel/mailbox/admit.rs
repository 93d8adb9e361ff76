//! The one way in for a message: from the user, a thread, a link or the server.

use serde::{Deserialize, Serialize};

use super::{
    budgets, files, given, handoffs, outbox,
    plan::{Candidate, Mailbox, Plan, Trigger, plan},
    questions, queue, runs, timeline,
};
use crate::{
    kernel::{
        Result, WriteTx,
        access::{Deliver, Permit, StartThread, presented},
        audit::{By, Event, Fact, FileDetail, MessageDetail},
        context::{
            input,
            threads::{self, OpenThread},
        },
        grants::{index, tasks},
        store::tables::THREADS,
    },
    model::{
        Address, Body, Ending, EnvironmentId, Extras, GrantId, HeldReason, Message, Modes, Run, RunId, RunState,
        RunStatus, Sender, Subscriber, ThreadId, Timestamp, string_enum,
    },
};

string_enum! {
    pub(crate) enum Delivery {
        Started = "started",
        Queued = "queued",
        Steered = "steered",
        Restarted = "restarted",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    pub thread_id: ThreadId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_id: Option<EnvironmentId>,
    pub message_id: String,
    /// Null for a reply to another environment, where the run is made later.
    pub run_id: Option<RunId>,
    pub status: RunStatus,
    pub delivery: Delivery,
    pub held_reason: Option<HeldReason>,
    pub correlation_id: String,
    pub last_seen_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
    /// Given for a thread that was started: the branch of its workspace, or null if it has none.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "input::nullable")]
    pub branch: Option<Option<String>>,
    /// Given if the branch at which that workspace begins lacks commits of its upstream's: how many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_behind_upstream: Option<u64>,
}

/// What a permit's holder adds to it.
pub(crate) struct Content<'a> {
    pub text: &'a str,
    /// Without one, the message starts a new chain.
    pub correlation_id: Option<String>,
    /// What a sender in another environment calls the send: this one, or the one that a result or a question is about.
    pub ticket: Option<String>,
    pub extras: Extras,
    /// Its author gets the result as a message only if no wait or list has given it.
    pub result_once: bool,
}

impl<'a> Content<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, correlation_id: None, ticket: None, extras: Extras::default(), result_once: false }
    }

    /// For a message that continues the chain `correlation_id`.
    pub fn in_chain(text: &'a str, correlation_id: &str) -> Self {
        Self { correlation_id: Some(correlation_id.into()), ..Self::new(text) }
    }
}

/// Plans the message and stores it. A refusal writes nothing.
pub(crate) fn admit<'tx>(tx: &mut WriteTx<'tx>, permit: Permit<'tx, Deliver>, content: Content) -> Result<Receipt> {
    let is_self_caused = permit.wants_result;
    admit_counting(tx, permit, content, is_self_caused)
}

/// As `admit`, for the first message of a thread that its author has just started.
pub(crate) fn admit_first<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, StartThread>,
    content: Content,
) -> Result<Receipt> {
    permit.for_grant.iter().try_for_each(|grant| tasks::count(tx, grant))?;
    admit_counting(tx, permit.into_first_message(), content, true)
}

/// `is_self_caused` says that the message counts against its author's allowance, unless a grant's budget bounds it. Another
/// environment counts its own.
fn admit_counting<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, Deliver>,
    content: Content,
    is_self_caused: bool,
) -> Result<Receipt> {
    let correlation_id = content.correlation_id.clone().unwrap_or_else(runs::new_correlation_id);
    let receipt = if tx.context.is_local(&permit.to) {
        threads::update(tx, &permit.to.thread, |tx, thread| store(tx, thread, &permit, content, correlation_id))?
    } else {
        post(tx, &permit, content, correlation_id)?
    };
    let is_granted_task = permit.is_from_holder && matches!(permit.body, Body::Task { answers: None, .. });
    if let Some(grant) = permit.grant_id().filter(|_| is_granted_task) {
        tasks::count(tx, grant)?;
    }
    let spends_allowance = is_self_caused && !(is_granted_task && permit.has_budget());
    if let Some(author) = author(&permit).filter(|author| spends_allowance && tx.context.is_local(author)) {
        budgets::spend(tx, &author.thread)?;
    }
    Ok(receipt)
}

fn author(deliver: &Deliver) -> Option<&Address> {
    deliver.body.source().map(|from| &from.sender.address)
}

impl Receipt {
    fn queued(permit: &Permit<Deliver>, message_id: String, correlation_id: String) -> Self {
        Self {
            thread_id: permit.to.thread.clone(),
            environment_id: None,
            message_id,
            run_id: None,
            status: RunStatus::Queued,
            delivery: Delivery::Queued,
            held_reason: None,
            correlation_id,
            last_seen_at: None,
            grant_id: permit.callers_grant_id(),
            branch: None,
            base_behind_upstream: None,
        }
    }
}

/// Puts a message for a link's source in the outbox. Only the queue's limits apply here, since the source plans the
/// message again when it collects it.
fn post(tx: &mut WriteTx, permit: &Permit<Deliver>, content: Content, correlation_id: String) -> Result<Receipt> {
    let mailbox =
        Mailbox { queued_by_sender: outbox::waiting_from(tx.read(), permit)?, ..Mailbox::empty(Modes::NARROWEST) };
    plan(Candidate::permitted(permit), Trigger::Arrived(permit.mode), &mailbox)?;
    let number = outbox::post(tx, permit, content.text, content.extras, correlation_id.clone(), content.ticket)?;
    Ok(Receipt {
        run_id: matches!(permit.body, Body::Question { .. }).then(|| RunId::of_remote_question(number)),
        environment_id: Some(permit.to.environment.clone()),
        ..Receipt::queued(permit, outbox::message_id(number), correlation_id)
    })
}

/// Puts a message in the queue of a thread here, or into its active run.
fn store(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    permit: &Permit<Deliver>,
    content: Content,
    correlation_id: String,
) -> Result<Receipt> {
    let candidate = Candidate::permitted(permit);
    let mailbox = Mailbox::for_arrival(tx.read(), thread, author(permit), permit.grant_id())?;
    let plan = plan(candidate, Trigger::Arrived(permit.mode), &mailbox)?;
    queue::count_towards_loop_limit(thread, candidate);
    give_right_to_reply(tx, permit)?;

    let subscriber = author(permit).filter(|_| permit.wants_result).map(|address| Subscriber {
        address: address.clone(),
        correlation_id: correlation_id.clone(),
        ticket: permit.origin().and(content.ticket),
    });
    let text = timeline::store_text(tx, thread, content.text)?;
    files::keep(tx, &thread.id, &content.extras.files)?;
    let message = Message { extras: content.extras, ..Message::new(text, correlation_id.clone(), permit.body.clone()) };
    let queued = Receipt::queued(permit, message.id.clone(), correlation_id);
    let new = queue::new_run(tx, thread, message.clone(), permit.ceiling, subscriber);
    let (mut run, delivery) = carry_out(tx, thread, new, plan)?;

    match &permit.body {
        Body::Task { from, .. } => handoffs::add(tx, &from.sender.address, thread, &run, content.result_once)?,
        Body::Question { .. } => questions::open(tx, &thread.id, &run)?,
        Body::Result { .. } => given::settle_if_given(tx, thread, &mut run)?,
        _ => {}
    }
    if let Some(from) = permit.body.source().filter(|from| from.grant.is_some() || !message.extras.files.is_empty()) {
        record(tx, &from.sender, &thread.id, &run, &message, content.text)?;
    }
    Ok(Receipt {
        status: run.status(),
        held_reason: run.held(),
        run_id: Some(run.id),
        delivery,
        last_seen_at: tx.context.presence.last_seen(&thread.id),
        ..queued
    })
}

/// Gives the run that has the message of `new`. Its host starts a queued one, once the transaction's events are dispatched.
fn carry_out(tx: &mut WriteTx, thread: &mut OpenThread, mut new: Run, plan: Plan) -> Result<(Run, Delivery)> {
    let delivery = match plan {
        Plan::Steer => return Ok((runs::steer(tx, thread, new)?, Delivery::Steered)),
        Plan::Restart => {
            let why =
                new.message.sender().map(|it| format!("thread {} restarted it with a new message", it.address.thread));
            runs::end_active(tx, thread, Ending::Interrupted, why.as_deref())?;
            new.place = queue::first_place(thread);
            Delivery::Restarted
        }
        Plan::Hold(_) | Plan::Queue | Plan::Start => Delivery::Queued,
    };
    new.state = RunState::Queued { holds: plan.holds() };
    queue::add(tx, thread, &new)?;
    Ok((new, delivery))
}

fn give_right_to_reply(tx: &mut WriteTx, permit: &Permit<Deliver>) -> Result<()> {
    let (true, Some(grant), Some(holder)) = (permit.is_from_holder, permit.grant_id(), author(permit)) else {
        return Ok(());
    };
    if let Some(origin) = permit.origin() {
        presented::remember(tx, grant, origin)?;
    }
    index::add_reply_right(tx, grant, &permit.to.thread, holder, permit.origin().map(|it| &it.grant_id))
}

/// The audit entry of a message that crossed projects, or has files.
fn record(
    tx: &mut WriteTx,
    sender: &Sender,
    thread: &ThreadId,
    run: &Run,
    message: &Message,
    text: &str,
) -> Result<()> {
    let sending = tx.db.get(&THREADS, &sender.address.thread)?.filter(|_| tx.context.is_local(&sender.address));
    let detail = MessageDetail {
        message_id: Some(&message.id),
        run_id: Some(&run.id),
        held_reason: run.held(),
        sender_project_id: Some(&sender.project),
        sender_run_id: message.in_reply_to().or_else(|| sending.as_ref()?.active_run.as_ref()),
        source_grant_id: None,
        files: FileDetail::of(&message.extras.files),
    };
    Event::new(&By::Thread(sender.address.clone()), Fact::message(message.kind(), detail))
        .thread(tx.context.address(thread))
        .grant(message.grant().cloned())
        .correlation(&message.correlation_id)
        .record_about(tx, text)
}
