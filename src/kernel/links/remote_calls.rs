//! A thread's calls to another environment: what the source checks before one leaves, and what it keeps of a send.

use serde::{Deserialize, Serialize};

use super::{
    remote_handoffs,
    selection::{self, Selection},
};
use crate::{
    grant::{Action, Denial, Refused},
    kernel::{
        Code, ReadTx, Refusal, Result, WriteTx,
        access::presented::{Presented, Uses},
        audit::{By, Event, Fact, FileDetail, MessageDetail},
        context::{
            Context,
            counters::{Counted, Usage},
            digest,
        },
        grants::{
            linked::{OUTBOUND, Outbound},
            tasks,
        },
        identity::credentials::ThreadCredential,
        mailbox::{Receipt, answers, budgets, files, retry::Retry, runs},
        store::{
            Table,
            tables::{PROJECTS, THREADS},
        },
    },
    model::{
        Address, EnvironmentId, GrantId, Operation, ProjectId, RemoteThread, RunId, SentFile, ThreadId, random_suffix,
    },
};

/// Sends that may have arrived, or whose result is still to come, by destination and ticket.
pub(super) static TICKETS: Table<(EnvironmentId, String), Ticket> = Table::new("link_tickets");
/// A grant and a remote thread that may have been messaged under it: by ticket while that is in doubt, then under "".
pub(super) static MESSAGED_REMOTELY: Table<(GrantId, ThreadId, String), ()> = Table::new("link_handed");

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ticket {
    pub sender: ThreadId,
    pub target: ThreadId,
    pub wants_result: bool,
    pub correlation_id: String,
    /// Whether the target has asked a question in the run.
    #[serde(default)]
    pub was_asked: bool,
}

/// Who calls which environment, to do what, and under which grant if one was named.
#[derive(Clone)]
pub(crate) struct RemoteCall {
    pub credential: ThreadCredential,
    pub environment: EnvironmentId,
    pub grant: Option<String>,
    pub action: Action,
    pub target: Option<ThreadId>,
}

/// A call that may leave, with the tokens that it presents.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub link: Outbound,
    pub caller: RemoteThread,
    pub project_name: String,
    pub grants: Vec<Presented>,
}

impl Prepared {
    /// Records what the destination's access check says that an answered call used. It is believed only about the grants
    /// that were presented, and the link's projects. If it does not say, each of them may have been used for `action`.
    pub fn note_uses(&self, context: &Context, action: Action, reported: Option<Uses>) {
        // A send that is repeated gets its first receipt, with no check.
        let mut reported = reported.filter(|uses| !(uses.is_empty() && action.delivers()));
        for Presented { grant_id, .. } in &self.grants {
            let usage = match &mut reported {
                Some(uses) => uses.remove(grant_id),
                None => Some(Usage::of_call(action.needs(), None, context.now())),
            };
            let Some(mut usage) = usage else { continue };
            usage.last_used_at = Some(context.now());
            usage.projects.retain(|id| self.link.projects.iter().any(|project| project.id == *id));
            context.counters.note_use(grant_id, &usage);
        }
    }
}

/// A message for another environment.
#[derive(Clone)]
pub(crate) struct Outgoing {
    pub to: ThreadId,
    pub text: String,
    pub correlation_id: Option<String>,
    pub retry: Option<Retry>,
    /// Goes as its `clientRequestId`, so that trying it again is always safe.
    pub ticket: String,
    /// For a start: where.
    pub project: Option<ProjectId>,
    /// For an answer: the question's run here.
    pub answers: Option<RunId>,
    pub files: Vec<SentFile>,
    /// Its author gets the result as a message only if no wait or list has given it.
    pub result_once: bool,
}

impl Outgoing {
    fn is_task(&self) -> bool {
        self.answers.is_none()
    }

    /// Its row in `MESSAGED_REMOTELY` for as long as it may have arrived under `grant`.
    fn in_doubt(&self, grant: &Presented) -> (GrantId, ThreadId, String) {
        (grant.grant_id.clone(), self.to.clone(), self.ticket.clone())
    }
}

/// Notes that the message may arrive under any of `offered`, and counts a task against each, since the destination picks
/// one. Leaves out those whose budget is used up. A retry is counted once.
fn reserve(tx: &mut WriteTx, message: &Outgoing, offered: Vec<Presented>) -> Result<Vec<Presented>> {
    let (mut reserved, mut exhausted) = (Vec::new(), None);
    for grant in offered {
        if message.is_task() && !tx.db.has(&MESSAGED_REMOTELY, &message.in_doubt(&grant))? {
            if let Err(refused) = tasks::check_room(tx.read(), &grant.grant_id) {
                exhausted.get_or_insert(refused);
                continue;
            }
            tasks::count(tx, &grant.grant_id)?;
        }
        tx.db.put(&MESSAGED_REMOTELY, &message.in_doubt(&grant), &())?;
        reserved.push(grant);
    }
    exhausted.filter(|_| reserved.is_empty()).map_or(Ok(reserved), |refused| Err(refused.into()))
}

pub(crate) enum Sending {
    Repeat(Receipt),
    /// `again` says that an earlier attempt may have arrived.
    Recorded {
        prepared: Box<Prepared>,
        correlation_id: String,
        again: bool,
    },
}

/// The same for every retry of a send that has a key. The destination learns nothing of the key itself.
pub(crate) fn ticket(thread: &ThreadId, key: Option<&String>) -> String {
    key.map_or_else(|| random_suffix() + &random_suffix(), |key| digest(&format!("{thread} {key}")))
}

impl RemoteCall {
    fn selection(&self) -> Selection<'_> {
        Selection {
            thread: self.credential.thread(),
            environment: &self.environment,
            grant: self.grant.as_deref(),
            action: self.action,
        }
    }

    /// Whether the caller holds or held such a grant at all. If not, the call is for this environment to answer.
    pub fn is_granted(&self, tx: ReadTx) -> Result<bool> {
        Ok(!self.selection().held(tx)?.is_empty())
    }

    pub fn prepare(&self, tx: ReadTx) -> Result<Prepared> {
        let thread = self.credential.active_thread(tx)?;
        if self.action.starts() && !thread.may_start_threads() {
            return Err(Refused::from(Denial::StartedByAgent).into());
        }
        let caller = selection::caller(tx, &thread);
        let project_name = tx.db.need(&PROJECTS, &thread.project)?.name;
        let grants = self.selection().select(tx)??;
        Ok(Prepared { link: tx.db.need(&OUTBOUND, &self.environment)?, caller, project_name, grants })
    }

    /// The destination's refusal, with the caller's own modes and any limit here that narrowed its ceiling.
    pub fn name_causes(&self, tx: ReadTx, refusal: Refusal) -> Refusal {
        let limits = &tx.context.config.limits;
        let refusal = match self.credential.active_thread(tx) {
            Ok(thread) => refusal.naming_callers_modes(thread.modes.as_caller(limits)),
            Err(_) => refusal,
        };
        let in_force = match refusal.code {
            Code::RuntimeModeEscalationDenied => vec![
                limits.max_runtime_mode.map(|most| format!("max_runtime_mode is {most}")),
                limits.max_thread_runtime_mode.map(|most| format!("max_thread_runtime_mode is {most}")),
            ],
            Code::InteractionModeEscalationDenied => {
                vec![limits.max_interaction_mode.map(|most| format!("max_interaction_mode is {most}"))]
            }
            _ => Vec::new(),
        };
        let notes: String = in_force.into_iter().flatten().map(|note| format!(" Here, the limit {note}.")).collect();
        Refusal::new(refusal.code, refusal.message + &notes)
    }

    /// Counts an answered call for this side's audit log.
    pub fn count_allowed(&self, context: &Context, grant: Option<GrantId>) {
        // A message gets an entry of its own.
        if !self.action.delivers() {
            self.count(context, grant, None);
        }
    }

    /// Counts a refusal, by either side, under the first grant that was presented or the one that came closest.
    pub fn count_refused(&self, tx: ReadTx, code: Code) -> Result<()> {
        let grant =
            self.selection().select(tx)?.map_or_else(|it| it.grant, |all| all.into_iter().next().map(|it| it.grant_id));
        self.count(tx.context, grant, Some(code));
        Ok(())
    }

    fn count(&self, context: &Context, grant: Option<GrantId>, code: Option<Code>) {
        let caller = Some(context.address(self.credential.thread()));
        let thread = self.target.clone().map(|thread| Address::new(self.environment.clone(), thread));
        let counted = Counted { caller, action: self.action.name(), thread, grant, code, ..Counted::default() };
        context.counters.count(counted, context.now());
    }

    fn wants_result(&self) -> bool {
        self.action.needs().contains(&Operation::Wait)
    }

    /// Whether it counts against the caller's allowance. It does not if budgets that the user here has set bound it.
    fn spends_allowance(&self, tx: ReadTx, message: &Outgoing, presented: &[Presented]) -> Result<bool> {
        let mut is_bounded = message.is_task();
        for grant in presented {
            is_bounded &= tasks::budget(tx, &grant.grant_id)?.is_some();
        }
        Ok(!is_bounded && (self.wants_result() || self.action.starts()))
    }

    /// Keeps for the caller the files of a result or a bundle that this call gave, if the call is still allowed.
    pub fn keep_fetched(&self, tx: &mut WriteTx, fetched: &[SentFile]) -> Result<()> {
        let grant = self.prepare(tx.read())?.grants.into_iter().next().map(|it| it.grant_id);
        files::keep(tx, self.credential.thread(), fetched)?;
        let fact = Fact::FilesFetched { environment_id: &self.environment, files: FileDetail::of(fetched) };
        Event::new(&By::Thread(tx.context.address(self.credential.thread())), fact).grant(grant).record(tx)
    }

    /// Records a send before it leaves, so that an answer to it is taken even if its receipt never comes.
    pub fn begin_send(&self, tx: &mut WriteTx, message: &Outgoing) -> Result<Sending> {
        let (sender, retry) = (self.credential.active_thread(tx.read())?, message.retry.as_ref());
        if let Some(first) = Retry::receipt(retry, tx.read())? {
            return Ok(Sending::Repeat(first));
        }
        let key = (self.environment.clone(), message.ticket.clone());
        let earlier = tx.db.get(&TICKETS, &key)?;
        let again = earlier.is_some() || Retry::is_kept(retry, tx.read())?;
        let given = earlier.map(|it| it.correlation_id).or_else(|| message.correlation_id.clone());
        let correlation_id = given.map_or_else(|| runs::correlation_id_for(tx.read(), Some(&sender)), Ok)?;
        let mut prepared = Box::new(self.prepare(tx.read())?);
        prepared.grants = reserve(tx, message, prepared.grants)?;

        // A run of another grant's that starts a thread counts against that grant too.
        let task = runs::active(tx.read(), &sender)?.filter(|_| !again && self.action.starts());
        if let Some(grant) = task.as_ref().and_then(|run| run.holders_grant()) {
            tasks::check_room(tx.read(), grant)?;
            tasks::count(tx, grant)?;
        }
        if !again && self.spends_allowance(tx.read(), message, &prepared.grants)? {
            budgets::spend(tx, &sender.id)?;
        }
        Retry::keep(retry, tx, &None::<Receipt>)?;
        let (target, wants_result) = (message.to.clone(), self.wants_result());
        let ticket = Ticket {
            sender: sender.id,
            target,
            wants_result,
            correlation_id: correlation_id.clone(),
            was_asked: false,
        };
        tx.db.put(&TICKETS, &key, &ticket)?;
        if !again {
            let event = self
                .event(tx, |detail: MessageDetail| Fact::SendAttempted(detail), message, None)?
                .correlation(&correlation_id);
            event.grant(prepared.grants.first().map(|it| it.grant_id.clone())).record_about(tx, &message.text)?;
        }
        Ok(Sending::Recorded { prepared, correlation_id, again })
    }

    /// Records that the send arrived or, with no receipt, that it certainly did not.
    pub fn end_send(
        &self,
        tx: &mut WriteTx,
        message: &Outgoing,
        presented: Vec<Presented>,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        for grant in &presented {
            let was_reserved = tx.db.remove(&MESSAGED_REMOTELY, &message.in_doubt(grant))?;
            let was_used = |receipt: &Receipt| receipt.grant_id.as_ref().is_none_or(|used| *used == grant.grant_id);
            if was_reserved && message.is_task() && !receipt.as_ref().is_some_and(was_used) {
                tasks::refund(tx, &grant.grant_id)?;
            }
        }
        if receipt.is_none() || !self.wants_result() {
            tx.db.remove(&TICKETS, &(self.environment.clone(), message.ticket.clone()))?;
        }
        let Some(receipt) = receipt else {
            if self.spends_allowance(tx.read(), message, &presented)? {
                budgets::refund(tx, self.credential.thread())?;
            }
            return Retry::release(message.retry.as_ref(), tx);
        };
        if let Some(grant) = &receipt.grant_id {
            tx.db.put(&MESSAGED_REMOTELY, &(grant.clone(), message.to.clone(), String::new()), &())?;
        }
        if let Some(question) = &message.answers {
            answers::mark_answered(tx, self.credential.thread(), question)?;
        }
        let sender = self.credential.thread();
        remote_handoffs::add(
            tx,
            sender,
            &self.environment,
            (&message.to, message.project.clone()),
            &message.text,
            &receipt,
            message.result_once,
        )?;
        let event = self
            .event(tx, |detail: MessageDetail| Fact::Task(detail), message, Some(&receipt))?
            .grant(receipt.grant_id.clone());
        event.correlation(message.correlation_id.as_deref().unwrap_or_default()).record_about(tx, &message.text)?;
        Retry::keep(message.retry.as_ref(), tx, &receipt)
    }

    fn event(
        &self,
        tx: &WriteTx,
        fact: fn(MessageDetail) -> Fact,
        message: &Outgoing,
        receipt: Option<&Receipt>,
    ) -> Result<Event> {
        let sender = tx.db.get(&THREADS, self.credential.thread())?;
        let detail = MessageDetail {
            message_id: receipt.map(|it| it.message_id.as_str()),
            run_id: receipt.and_then(|it| it.run_id.as_ref()),
            held_reason: receipt.and_then(|it| it.held_reason),
            sender_project_id: sender.as_ref().map(|it| &it.project),
            sender_run_id: sender.as_ref().and_then(|it| it.active_run.as_ref()),
            source_grant_id: None,
            files: FileDetail::of(&message.files),
        };
        let event = Event::new(&By::Thread(tx.context.address(self.credential.thread())), fact(detail));
        Ok(event.thread(Address::new(self.environment.clone(), message.to.clone())))
    }
}
