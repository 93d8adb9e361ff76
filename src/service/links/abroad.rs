//! A thread's calls to another environment: what the source checks before one leaves, and what it keeps of a send.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Outbound, outbox,
    protocol::{Forwarded, MAX_BATCH, Presented},
};
use crate::{
    grant::{Action, Denial, Name, Refused},
    model::{Address, EnvironmentId, GrantId, Operation, ThreadId, random_suffix},
    service::{
        ReadTx, Refusal, Result, Service, WriteTx,
        access::{self, Actor, Caller},
        audit::Event,
        calls::{self, Call},
        credentials::{ThreadCredential, digest},
        grant_index, grants,
        retry::Retry,
        send::Receipt,
        tally::Counted,
    },
    store::{
        Table,
        tables::{GRANTS, GrantRecord, Holder, PAUSE, Reach},
    },
};

/// Sends that may have arrived, or whose result is still to come, by destination and ticket.
pub(super) static TICKETS: Table<(EnvironmentId, String), Ticket> = Table::new("link_tickets");
/// A grant and a remote thread that may have been messaged under it: by ticket while that is in doubt, then under "".
pub(super) static HANDED: Table<(GrantId, ThreadId, String), ()> = Table::new("link_handed");

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ticket {
    pub sender: ThreadId,
    pub target: ThreadId,
    pub wants_result: bool,
    pub correlation_id: String,
}

/// A call that may leave.
#[derive(Clone)]
pub(crate) struct Leaving {
    pub link: Outbound,
    pub request: Forwarded,
}

/// A send, recorded before it leaves.
pub(crate) enum Sending {
    Repeat(Receipt),
    /// `again` says that an earlier attempt may have arrived.
    Leaving {
        leaving: Box<Leaving>,
        again: bool,
    },
}

/// The grants that the thread holds in `environment`, or the named one if it is among them.
fn held(tx: ReadTx, thread: &ThreadId, environment: &EnvironmentId, named: Option<&str>) -> Result<Vec<GrantRecord>> {
    let ids: Vec<GrantId> = match named {
        Some(id) => id.parse().into_iter().collect(),
        None => {
            let reached = grant_index::reaching(tx, thread.clone(), Reach::Environment(environment.clone()));
            reached.map(|reached| reached.map(|it| it.grant)).collect::<Result<_, _>>()?
        }
    };
    let mut records = Vec::new();
    for id in ids {
        records.extend(tx.db.get(&GRANTS, &id)?.filter(|record| {
            matches!(&record.holder, Holder::Abroad { thread: holder, environment: to, .. } if holder == thread && to == environment)
        }));
    }
    Ok(records)
}

/// What the source can know: that the grant lives and lists the operation. This only ever refuses; the destination,
/// which knows the target, decides.
fn could_allow(tx: ReadTx, record: &GrantRecord, action: Action) -> Result<(), Refused> {
    let grant = grants::usable(tx, record)?;
    let check = || {
        grant.check_live(&tx, tx.now)?;
        let operation = action.operation().ok_or(Denial::CuttingIn)?;
        let mut needed =
            std::iter::once(operation).chain(matches!(action, Action::SendForResult(_)).then_some(Operation::Wait));
        needed
            .find(|it| !grant.scope().admits(Name::Operation, it.as_str()))
            .map_or(Ok(()), |it| Err(Denial::OperationNotListed(it)))
    };
    check().map_err(|denial| Refused::under(record.id.clone(), denial))?;
    if tx.db.has(&PAUSE, &())? { Err(Refused::under(record.id.clone(), Denial::Paused)) } else { Ok(()) }
}

impl Call {
    pub fn action(&self) -> Action {
        match self {
            Self::List(_) => Action::List,
            Self::Read(_) => Action::Read,
            Self::Send(send) => send.action(),
            Self::Wait(_) => Action::Wait,
            Self::Interrupt(_) => Action::Interrupt,
        }
    }

    pub fn thread(&self) -> Option<&ThreadId> {
        match self {
            Self::List(_) => None,
            Self::Read(calls::Read { thread_id, .. })
            | Self::Send(calls::Send { thread_id, .. })
            | Self::Wait(calls::Wait { thread_id, .. })
            | Self::Interrupt(calls::Interrupt { thread_id, .. }) => Some(thread_id),
        }
    }
}

/// Who calls where, and under which grant if one was named.
#[derive(Clone)]
pub(crate) struct Journey {
    pub credential: ThreadCredential,
    pub environment: EnvironmentId,
    pub grant: Option<String>,
}

impl Journey {
    /// Whether the caller holds or held such a grant at all. If not, the call is for this environment to answer.
    pub fn is_granted(&self, tx: ReadTx) -> Result<bool> {
        Ok(!held(tx, self.credential.thread(), &self.environment, self.grant.as_deref())?.is_empty())
    }

    pub fn prepare(&self, tx: ReadTx, call: &Call) -> Result<Leaving> {
        let thread = access::active_thread(tx, &self.credential)?;
        let (mut presented, mut refusals) = (Vec::new(), Vec::new());
        for record in held(tx, &thread.id, &self.environment, self.grant.as_deref())? {
            match could_allow(tx, &record, call.action()) {
                Ok(()) if presented.len() == MAX_BATCH => break,
                Ok(()) => presented.push(Presented { grant_id: record.id, token: record.token }),
                Err(refused) => refusals.push(refused),
            }
        }
        match super::outbound(tx, &self.environment)? {
            Some(link) if !presented.is_empty() => Ok(Leaving {
                link,
                request: Forwarded { caller: outbox::speaker(&thread), grants: presented, call: call.clone() },
            }),
            _ => Err(refusals
                .into_iter()
                .rev()
                .max_by_key(|it| it.denial.closeness())
                .map_or_else(Refusal::no_such_thread, Into::into)),
        }
    }

    /// Counts an answered call for this side's audit log and for the grant's last use.
    pub fn count(&self, service: &Service, call: &Call, outcome: Result<Option<&GrantId>, &Refusal>) {
        let (now, operation) = (service.now(), call.action().operation());
        if let Ok(Some(grant)) = outcome {
            let result = matches!(call.action(), Action::SendForResult(_)).then_some(Operation::Wait);
            service.note_use(grant, &Vec::from_iter(operation.into_iter().chain(result)), None, now);
        }
        if outcome.is_err() || operation != Some(Operation::Send) {
            let counted = Counted {
                caller: Some(service.address(self.credential.thread())),
                action: operation.map_or("interrupt", Operation::as_str),
                thread: call.thread().map(|thread| Address::new(self.environment.clone(), thread.clone())),
                grant: outcome.ok().flatten().cloned(),
                code: outcome.err().map(|refusal| refusal.code),
                ..Counted::default()
            };
            service.count(counted, now);
        }
    }

    fn retry(&self, service: &Service, send: &calls::Send) -> Option<Retry> {
        send.retry(
            &service.address(self.credential.thread()),
            &Address::new(self.environment.clone(), send.thread_id.clone()),
        )
    }

    fn record(
        &self,
        tx: &mut WriteTx,
        kind: &str,
        sent: &calls::Send,
        grant: Option<GrantId>,
        receipt: Option<&Receipt>,
    ) -> Result<()> {
        let sender = tx.db.get(&crate::store::tables::THREADS, self.credential.thread())?;
        let detail = json!({
            "messageId": receipt.map(|it| &it.message_id), "runId": receipt.map(|it| &it.run_id),
            "heldReason": receipt.map(|it| it.held_reason), "senderProjectId": sender.as_ref().map(|it| &it.project),
            "senderRunId": sender.as_ref().map(|it| &it.active_run), "sha256": digest(&sent.message),
        });
        Event::by_thread(&tx.service.address(self.credential.thread()), kind)
            .thread(Address::new(self.environment.clone(), sent.thread_id.clone()))
            .grant(grant)
            .correlation(sent.correlation_id.as_deref().unwrap_or_default())
            .detail(detail)
            .record(tx)
    }
}

impl Service {
    /// Records a send before it leaves, so that an answer to it is taken even if its receipt never comes. The send goes
    /// with a ticket as its `clientRequestId`, so trying it again is always safe.
    pub async fn begin_send(
        self: &Arc<Self>,
        journey: Journey,
        mut send: calls::Send,
        ticket: String,
    ) -> Result<Sending> {
        self.write(move |tx| {
            let actor = Actor::of(tx.read(), &Caller::Thread(journey.credential.clone()))?;
            let retry = journey.retry(tx.service, &send);
            if let Some(first) = Retry::receipt(retry.as_ref(), tx.read())? {
                return Ok(Sending::Repeat(first));
            }
            let key = (journey.environment.clone(), ticket);
            let earlier = tx.db.get(&TICKETS, &key)?;
            let again = earlier.is_some() || Retry::is_kept(retry.as_ref(), tx.read())?;
            let correlation_id =
                earlier.map_or_else(|| send.correlation(tx.read(), &actor), |it| Ok(it.correlation_id))?;
            (send.client_request_id, send.correlation_id) = (Some(key.1.clone()), Some(correlation_id.clone()));
            let leaving = journey.prepare(tx.read(), &Call::Send(send.clone()))?;

            Retry::keep(retry.as_ref(), tx, &None::<Receipt>)?;
            for grant in &leaving.request.grants {
                tx.db.put(&HANDED, &(grant.grant_id.clone(), send.thread_id.clone(), key.1.clone()), &())?;
            }
            let (sender, target) = (actor.address().thread.clone(), send.thread_id.clone());
            tx.db.put(
                &TICKETS,
                &key,
                &Ticket { sender, target, wants_result: send.reply_when_done, correlation_id },
            )?;
            if !again {
                journey.record(
                    tx,
                    "link.send_attempted",
                    &send,
                    leaving.request.grants.first().map(|it| it.grant_id.clone()),
                    None,
                )?;
            }
            Ok(Sending::Leaving { leaving: Box::new(leaving), again })
        })
        .await
    }

    /// Records that the send arrived or, with no receipt, that it certainly did not.
    pub async fn end_send(
        self: &Arc<Self>,
        journey: Journey,
        asked: calls::Send,
        left: Forwarded,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        self.write(move |tx| {
            let Call::Send(sent) = &left.call else { return Ok(()) };
            let key = (journey.environment.clone(), sent.client_request_id.clone().unwrap_or_default());
            for grant in left.grants {
                tx.db.remove(&HANDED, &(grant.grant_id, sent.thread_id.clone(), key.1.clone()))?;
            }
            if receipt.is_none() || !sent.reply_when_done {
                tx.db.remove(&TICKETS, &key)?;
            }
            let retry = journey.retry(tx.service, &asked);
            let Some(receipt) = receipt else { return Retry::release(retry.as_ref(), tx) };
            if let Some(grant) = &receipt.grant_id {
                tx.db.put(&HANDED, &(grant.clone(), sent.thread_id.clone(), String::new()), &())?;
            }
            journey.record(tx, "message.send", sent, receipt.grant_id.clone(), Some(&receipt))?;
            Retry::keep(retry.as_ref(), tx, &receipt)
        })
        .await
    }
}

/// The same for every retry of a send that has a key. The destination learns nothing of the key itself.
pub(crate) fn ticket(thread: &ThreadId, send: &calls::Send) -> String {
    send.client_request_id
        .as_ref()
        .map_or_else(|| random_suffix() + &random_suffix(), |key| digest(&format!("{thread} {key}")))
}
