//! What one thread does to another: sending, replying, interrupting, and the results that go back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    access::{self, Actor, Caller, Permit, Placed, Question},
    audit::Event,
    calls::{self, Route},
    credentials::digest,
    grant_index,
    links::{collect, inbound, outbox, protocol::MAX_OPEN},
    retry::Retry,
    runs::{self, Queuing},
    schedule, threads, timeline, wait,
};
use crate::{
    grant::{Action, Basis, Target},
    model::{
        Address, EnvironmentId, GrantId, HeldReason, Message, MessageKind, Run, RunId, RunStatus, SendMode, Sender,
        Subscriber, Thread, ThreadId, Timestamp, string_enum,
    },
    store::tables::{self, SENT, THREADS},
};

/// Messages that one sender may have in one thread's queue.
pub(crate) const MAX_QUEUED_EACH: u32 = 100;
/// Messages in one thread's queue, past which agents are refused. A linked environment can make up senders.
const MAX_QUEUED: u32 = 10_000;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Interruption {
    pub thread_id: ThreadId,
    pub run_id: Option<RunId>,
    /// `no_active_run`, or how the run ended.
    pub status: String,
}

impl calls::Send {
    pub fn action(&self) -> Action {
        if self.reply_when_done { Action::SendForResult(self.mode) } else { Action::Send(self.mode) }
    }

    pub(crate) fn retry(&self, caller: &Address, target: &Address) -> Option<Retry> {
        let key = self.client_request_id.as_ref()?;
        Retry::new(caller, Some(key), target, &format!("send {}", self.message))
    }

    /// The id given, else that of the run that the sender is working on, else a new one.
    pub(crate) fn correlation(&self, tx: ReadTx, actor: &Actor) -> Result<String> {
        if let Some(given) = &self.correlation_id {
            return Ok(given.clone());
        }
        let working_on = actor.thread().map(|thread| runs::active(tx, thread)).transpose()?.flatten();
        Ok(working_on.map_or_else(runs::new_correlation_id, |run| run.message.correlation_id))
    }
}

fn not_sendable(message: &str) -> Refusal {
    Refusal::new(Code::ThreadNotSendable, message)
}

/// Refuses a message for a thread that takes none at all.
pub(super) fn check_open(thread: &Thread) -> Result<()> {
    if thread.archived {
        return Err(not_sendable("That thread is archived and takes no messages. Choose another from t3_thread_list."));
    }
    Ok(())
}

/// Refuses a message for a thread that takes none from this sender now.
pub(crate) fn check_room(tx: ReadTx, thread: &Thread, sender: &Address) -> Result<()> {
    check_open(thread)?;
    let queued = tx.db.get(&SENT, &(thread.id.clone(), sender.clone()))?.map_or(0, |sent| sent.queued);
    let full = match (queued, thread.ready + thread.held) {
        (MAX_QUEUED_EACH.., _) => format!("{MAX_QUEUED_EACH} of your messages are"),
        (_, MAX_QUEUED..) => format!("{MAX_QUEUED} messages are"),
        _ => return Ok(()),
    };
    Err(Refusal::new(
        Code::QueueFull,
        format!("{full} already queued there. Wait for them, or ask the user to clear the queue."),
    ))
}

/// How the message meets the thread's active run, if it is not held.
pub(crate) fn manner(thread: &Thread, own_project: bool, mode: Option<SendMode>) -> Result<Delivery> {
    let turn = matches!(thread.run_status, Some(RunStatus::Running | RunStatus::Waiting)) && thread.agent.is_some();
    match mode.unwrap_or(SendMode::Auto) {
        SendMode::Auto if own_project && turn => Ok(Delivery::Steered),
        SendMode::Auto | SendMode::Queue => Ok(Delivery::Queued),
        SendMode::Steer if thread.agent.is_none() => Err(not_sendable(
            "That thread's agent collects its own messages, so it cannot be steered. Use mode \"queue\".",
        )),
        SendMode::Steer | SendMode::Restart if thread.active_run.is_none() => {
            Err(not_sendable("That thread has no active run to steer or restart. Use mode \"queue\"."))
        }
        SendMode::Steer => Ok(Delivery::Steered),
        SendMode::Restart => Ok(Delivery::Restarted),
    }
}

fn deliver(tx: &mut WriteTx, actor: &Actor, permit: Permit<Thread>, send: &calls::Send) -> Result<Receipt> {
    let mut thread = permit.target().clone();
    let basis = &permit.allowed().basis;
    check_room(tx.read(), &thread, actor.address())?;
    let manner = manner(&thread, matches!(basis, Basis::OwnProject), send.mode)?;

    let kind = if matches!(basis, Basis::Reply(_)) { MessageKind::Reply } else { MessageKind::Send };
    let correlation_id = send.correlation(tx.read(), actor)?;
    let message =
        runs::message(tx, &mut thread, kind, Some(actor.sender()), &send.message, Some(correlation_id.clone()))?;
    let message =
        Message { grant: permit.grant_id(), origin_grant: permit.origin().map(|it| it.grant_id.clone()), ..message };
    let subscriber = send.reply_when_done.then(|| Subscriber {
        address: actor.address().clone(),
        correlation_id: correlation_id.clone(),
        ticket: permit.origin().and(send.client_request_id.clone()),
    });
    if let Basis::Grant(grant) = basis {
        if let Some(origin) = permit.origin() {
            if collect::is_full(tx.read(), grant.id()) {
                return Err(Refusal::new(
                    Code::QueueFull,
                    format!("{MAX_OPEN} messages over this link are still open. Wait for some to end."),
                ));
            }
            inbound::remember(tx, grant.id(), origin)?;
        }
        grant_index::add_reply_right(tx, grant.id(), &thread.id, actor.address(), message.origin_grant.as_ref())?;
    }

    let message_id = message.id.clone();
    let held = runs::hold_for(tx, &mut thread, &message, permit.ceiling());
    let mut delivery = if held.is_some() { Delivery::Queued } else { manner };
    let run = match runs::active(tx.read(), &thread)? {
        Some(mut run) if delivery == Delivery::Steered => {
            runs::steer(tx, &mut thread, &mut run, message, subscriber)?;
            run
        }
        _ => {
            let first = delivery == Delivery::Restarted;
            if first {
                let why = format!("thread {} restarted it with a new message", actor.address().thread);
                runs::end_active(tx, &mut thread, RunStatus::Interrupted, Some(&why))?;
            }
            runs::enqueue(
                tx,
                &mut thread,
                message,
                Queuing { held, ceiling: Some(permit.ceiling()), subscriber, first },
            )?
        }
    };
    threads::save(tx, &mut thread)?;
    if !matches!(basis, Basis::OwnProject) {
        record(tx, &thread.id, &run, &send.message)?;
    }

    let mut status = run.status;
    if thread.agent.is_some() && thread.active_run.is_none() {
        schedule::settle(tx)?;
        status = tables::run(tx.read().db, &thread.id, &run.id)?.map_or(status, |run| run.status);
        if status.is_active() && delivery == Delivery::Queued {
            delivery = Delivery::Started;
        }
    }
    Ok(Receipt {
        last_seen_at: tx.service.presence.last_seen(&thread.id),
        thread_id: thread.id,
        environment_id: None,
        message_id,
        run_id: Some(run.id),
        status,
        delivery,
        held_reason: held,
        correlation_id,
        grant_id: permit.callers_grant_id(),
    })
}

/// The audit entry of a message that crossed projects.
pub(crate) fn record(tx: &mut WriteTx, thread: &ThreadId, run: &Run, text: &str) -> Result<()> {
    let message = &run.message;
    let Some(sender) = &message.sender else { return Ok(()) };
    let cause =
        tx.db.get(&THREADS, &sender.address.thread)?.filter(|_| sender.address.environment == tx.service.environment);
    let detail = json!({
        "messageId": message.id, "runId": run.id, "senderProjectId": sender.project, "heldReason": run.held,
        "senderRunId": message.in_reply_to.clone().or_else(|| cause?.active_run), "sha256": digest(text),
    });
    Event::by_thread(&sender.address, &format!("message.{}", message.kind))
        .thread(tx.service.address(thread))
        .grant(message.grant.clone())
        .correlation(&message.correlation_id)
        .detail(detail)
        .record(tx)
}

/// What a sender who asked is told about an ended run.
pub(crate) fn outcome(tx: ReadTx, thread: &ThreadId, run: &Run) -> Result<String> {
    let result = run.result.map(|text| timeline::text(tx, thread, text)).transpose()?.filter(|text| !text.is_empty());
    Ok(match (run.status, result) {
        (RunStatus::Completed, Some(answer)) => answer,
        (RunStatus::Completed, None) => "The run completed and gave no answer.".into(),
        (RunStatus::Cancelled, _) => "The run was cancelled before it started.".into(),
        (RunStatus::Failed, Some(cause)) => format!("The run failed: {cause}"),
        (RunStatus::Failed, None) => "The run failed.".into(),
        (_, Some(cause)) => format!("The run was interrupted: {cause}"),
        (_, None) => "The run was interrupted.".into(),
    })
}

/// Queues an ended run's result for each sender who asked and may still wait on it. It was asked for, and the send was
/// counted, so it is neither held nor counted.
pub(super) fn return_result(tx: &mut WriteTx, worker: &ThreadId, run: &Run) -> Result<()> {
    let worker = tx.db.need(&THREADS, worker)?;
    let (target, text) = (access::party(tx.read(), &worker), outcome(tx.read(), &worker.id, run)?);
    let from = Sender { address: target.address.clone(), project: worker.project.clone(), title: worker.title.clone() };
    for subscriber in &run.subscribers {
        if subscriber.address.environment != tx.service.environment {
            outbox::post_result(tx, &worker, run, subscriber, &text)?;
            continue;
        }
        let Some(mut asker) = tx.db.get(&THREADS, &subscriber.address.thread)?.filter(|it| !it.archived) else {
            continue;
        };
        // While the user has paused, the result is queued all the same, and waits there.
        let question = Question::new(access::party(tx.read(), &asker), Action::Wait, Target::Thread(target.clone()));
        let Some(allowed) = access::unless_refused(question.decide_unpaused(tx.read()))? else { continue };
        let grant = allowed.grant().map(|grant| grant.id().clone());
        queue_result(tx, &mut asker, from.clone(), grant, &run.id, &subscriber.correlation_id, &text)?;
    }
    Ok(())
}

pub(crate) fn queue_result(
    tx: &mut WriteTx,
    asker: &mut Thread,
    from: Sender,
    grant: Option<GrantId>,
    in_reply_to: &RunId,
    correlation_id: &str,
    text: &str,
) -> Result<()> {
    let message = runs::message(tx, asker, MessageKind::Result, Some(from), text, Some(correlation_id.into()))?;
    let message = Message { grant, in_reply_to: Some(in_reply_to.clone()), ..message };
    let result = runs::enqueue(tx, asker, message, Queuing::default())?;
    threads::save(tx, asker)?;
    if result.message.grant.is_some() { record(tx, &asker.id, &result, text) } else { Ok(()) }
}

fn stop(tx: &mut WriteTx, actor: &Actor, permit: Permit<Thread>, call: &calls::Interrupt) -> Result<Interruption> {
    let mut thread = permit.target().clone();
    let named = call.run_id.as_deref().map(|id| wait::named_run(tx.read(), &thread.id, id)).transpose()?;
    let run = match named {
        Some(run) if run.status == RunStatus::Queued => {
            let message =
                "That run has not started, and only the user can cancel it. Leave runId out to stop the active run.";
            return Err(Refusal::new(Code::ThreadNotInterruptible, message));
        }
        Some(run) if run.status.has_ended() => Some(run),
        _ if thread.active_run.is_none() => None,
        _ => {
            let reason = call.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let why = format!("thread {} stopped it{reason}", actor.address().thread);
            let run = runs::end_active(tx, &mut thread, RunStatus::Interrupted, Some(&why))?;
            threads::save(tx, &mut thread)?;
            run
        }
    };
    let status = run.as_ref().map_or("no_active_run", |run| run.status.as_str()).into();
    Ok(Interruption { thread_id: thread.id, run_id: run.map(|run| run.id), status })
}

impl Service {
    /// The check and the effect share one transaction, so nothing gets in after a revoke has returned.
    pub(super) async fn send(self: &Arc<Self>, caller: Caller, route: Route, send: calls::Send) -> Result<Receipt> {
        self.write(move |tx| {
            let (actor, address) = (Actor::of(tx.read(), &caller)?, route.to(tx.service, &send.thread_id));
            let retry = send.retry(actor.address(), &address);
            if let Some(first) = Retry::receipt(retry.as_ref(), tx.read())? {
                return Ok(first);
            }
            let receipt = match actor.permit(tx.read(), send.action(), &address, route.grant.as_deref())?.placed() {
                Placed::Here(permit) => deliver(tx, &actor, permit, &send)?,
                Placed::Abroad(permit) => {
                    let from = actor.thread().ok_or_else(Refusal::no_such_thread)?;
                    outbox::post_reply(tx, from, permit, &send, send.correlation(tx.read(), &actor)?)?
                }
            };
            Retry::keep(retry.as_ref(), tx, &receipt)?;
            Ok(receipt)
        })
        .await
    }

    pub(super) async fn interrupt(
        self: &Arc<Self>,
        caller: Caller,
        route: Route,
        call: calls::Interrupt,
    ) -> Result<Interruption> {
        self.write(move |tx| {
            let (actor, address) = (Actor::of(tx.read(), &caller)?, route.to(tx.service, &call.thread_id));
            let what = format!("interrupt {}", call.run_id.as_deref().unwrap_or_default());
            let retry = Retry::new(actor.address(), call.client_request_id.as_ref(), &address, &what);
            if let Some(first) = Retry::receipt(retry.as_ref(), tx.read())? {
                return Ok(first);
            }
            let permit = actor.permit_here(tx.read(), Action::Interrupt, &address, route.grant.as_deref())?;
            let receipt = stop(tx, &actor, permit, &call)?;
            Retry::keep(retry.as_ref(), tx, &receipt)?;
            Ok(receipt)
        })
        .await
    }
}
