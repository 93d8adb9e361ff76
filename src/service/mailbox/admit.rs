//! The one way in for a message: from the user, a thread, a link or the server.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    handoffs, outbox,
    plan::{Candidate, Mailbox, Plan, Trigger, plan},
    questions, queue, runs, timeline,
};
use crate::{
    model::{
        Asked, EnvironmentId, GrantId, HeldReason, Message, MessageKind, Modes, Run, RunId, RunStatus, Sender,
        Subscriber, ThreadId, Timestamp, random_suffix, string_enum,
    },
    service::{
        Result, WriteTx,
        access::{Deliver, Permit, presented},
        audit::Event,
        context::{input, threads},
        grants::index,
    },
    store::tables::THREADS,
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
    /// Given for a thread that was started: the branch of its worktree, or null if it has none.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "input::nullable")]
    pub branch: Option<Option<String>>,
}

/// The content of a message. Its author, its recipient and its ceiling are the permit's.
#[derive(Default)]
pub(in crate::service) struct Draft<'a> {
    pub text: &'a str,
    /// Without one, the message starts a new chain.
    pub correlation_id: Option<String>,
    /// The run that a result is of, or the question that an answer is to. And whether a third thread steered that run.
    pub in_reply_to: Option<RunId>,
    pub steered: bool,
    /// What a sender in another environment calls the send: this one, or the one that a result answers.
    pub ticket: Option<String>,
    /// Threads that the user lets the recipient read.
    pub attached: Vec<ThreadId>,
    /// For a question: where it was asked, and whether it is the first in a run whose result the recipient asked for.
    pub question: Option<Asked>,
    pub expected: bool,
    /// It answers a question that the recipient's active run asked.
    pub is_answer: bool,
}

/// Plans the message and stores it. A refusal writes nothing.
pub(in crate::service) fn admit<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, Deliver>,
    mut draft: Draft,
) -> Result<Receipt> {
    let (crosses_projects, sender) = (permit.grant_id().is_some(), permit.author.sender());
    let kind = if draft.is_answer { MessageKind::Answer } else { permit.kind };
    let candidate = Candidate {
        kind,
        crosses_projects,
        ceiling: permit.ceiling,
        steered: draft.steered,
        may_run_unconfined: false,
    }
    .expected(draft.expected);
    let correlation_id = draft.correlation_id.take().unwrap_or_else(runs::new_correlation_id);
    let mut receipt = Receipt {
        thread_id: permit.to.thread.clone(),
        environment_id: None,
        message_id: format!("msg_{}", random_suffix()),
        run_id: None,
        status: RunStatus::Queued,
        delivery: Delivery::Queued,
        held_reason: None,
        correlation_id: correlation_id.clone(),
        last_seen_at: None,
        grant_id: permit.callers_grant_id(),
        branch: None,
    };
    if !tx.context.is_local(&permit.to) {
        // Only the limits apply here. The source plans the message again when it collects it.
        let queued_by_sender = outbox::waiting_from(tx.read(), &permit)?;
        plan(
            candidate,
            Trigger::Arrived(permit.mode),
            &Mailbox { queued_by_sender, ..Mailbox::empty(Modes::NARROWEST) },
        )?;
        let question = draft.question.map(|asked| (asked.run, draft.ticket.clone()));
        let number =
            outbox::post(tx, &permit, draft.text, correlation_id, draft.in_reply_to.zip(draft.ticket), question)?;
        let run_id = (kind == MessageKind::Question).then(|| RunId::of_remote_question(number));
        return Ok(Receipt {
            message_id: outbox::message_id(number),
            run_id,
            environment_id: Some(permit.to.environment.clone()),
            ..receipt
        });
    }

    let thread = &mut threads::find(tx.read(), &permit.to.thread)?;
    let mailbox = Mailbox::for_arrival(tx.read(), thread, sender.map(|it| &it.address), permit.grant_id())?;
    let plan = plan(candidate, Trigger::Arrived(permit.mode), &mailbox)?;
    queue::count_towards_loop_limit(thread, candidate);
    give_right_to_reply(tx, &permit)?;
    let subscriber = sender.filter(|_| permit.wants_result).map(|sender| Subscriber {
        address: sender.address.clone(),
        correlation_id: correlation_id.clone(),
        ticket: permit.origin().and(draft.ticket),
    });
    let message = Message {
        id: receipt.message_id.clone(),
        kind,
        text: timeline::store_text(tx, thread, draft.text)?,
        sender: sender.cloned(),
        grant: permit.grant_id().cloned(),
        correlation_id,
        in_reply_to: draft.in_reply_to,
        attached: draft.attached,
        origin_grant: permit.origin().map(|origin| origin.grant_id.clone()),
        question: draft.question,
    };

    let mut run = queue::new_run(tx, thread, message, candidate.ceiling, subscriber);
    match plan {
        Plan::Steer => (run, receipt.delivery) = (runs::steer(tx, thread, run)?, Delivery::Steered),
        Plan::Restart => {
            let why = sender.map(|it| format!("thread {} restarted it with a new message", it.address.thread));
            runs::end_active(tx, thread, RunStatus::Interrupted, why.as_deref())?;
            (run.place, receipt.delivery) = (queue::first_place(thread), Delivery::Restarted);
            queue::add(tx, thread, &run)?;
        }
        Plan::Hold(reason) => {
            (run.held, receipt.held_reason) = (Some(reason), Some(reason));
            queue::add(tx, thread, &run)?;
        }
        // Its host starts it, once the transaction's events are dispatched.
        Plan::Queue | Plan::Start => queue::add(tx, thread, &run)?,
    }
    threads::save(tx, thread)?;
    match (kind, sender) {
        (MessageKind::Send, Some(sender)) => handoffs::add(tx, &sender.address, thread, &run)?,
        (MessageKind::Question, _) => questions::open(tx, &thread.id, &run)?,
        _ => {}
    }
    if let Some(sender) = sender.filter(|_| crosses_projects) {
        record(tx, sender, &thread.id, &run, draft.text)?;
    }
    let last_seen_at = tx.context.presence.last_seen(&thread.id);
    Ok(Receipt { run_id: Some(run.id), status: run.status, last_seen_at, ..receipt })
}

fn give_right_to_reply(tx: &mut WriteTx, permit: &Permit<Deliver>) -> Result<()> {
    let (MessageKind::Send, Some(grant), Some(sender)) = (permit.kind, permit.grant_id(), permit.author.sender())
    else {
        return Ok(());
    };
    if let Some(origin) = permit.origin() {
        presented::remember(tx, grant, origin)?;
    }
    index::add_reply_right(tx, grant, &permit.to.thread, &sender.address, permit.origin().map(|it| &it.grant_id))
}

/// The audit entry of a message that crossed projects.
fn record(tx: &mut WriteTx, sender: &Sender, thread: &ThreadId, run: &Run, text: &str) -> Result<()> {
    let message = &run.message;
    let sending = tx.db.get(&THREADS, &sender.address.thread)?.filter(|_| tx.context.is_local(&sender.address));
    let detail = json!({
        "messageId": message.id, "runId": run.id, "senderProjectId": sender.project, "heldReason": run.held,
        "senderRunId": message.in_reply_to.clone().or_else(|| sending?.active_run),
    });
    Event::by_thread(&sender.address, &format!("message.{}", message.kind))
        .thread(tx.context.address(thread))
        .grant(message.grant.clone())
        .correlation(&message.correlation_id)
        .detail(detail)
        .record_about(tx, text)
}
