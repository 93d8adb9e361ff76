//! What managed agents wait to be allowed to do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::allowed_commands::{self, Also};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx, access,
        audit::{ApprovalDetail, By, Event, Fact},
        context::{
            input,
            page::{Page, Paging},
            threads::{self, OpenThread},
        },
        grants::{self, GrantState},
        mailbox::{self, Content, runs, timeline::Provenance},
        store::{Change, Table},
    },
    model::{ActionKind, Message, Phase, ProjectId, Run, RunId, ThreadId, Timestamp, random_suffix, text},
};

/// A thread's agent asks one thing at a time. The row goes with the answer, or with the run.
static PENDING: Table<ThreadId, Pending> = Table::outside_kernel("approvals");
/// The id of the last approval that was answered in the thread's active run, and how.
static ANSWERS: Table<ThreadId, (String, Decision)> = Table::outside_kernel("approval_answers");

const MAX_REASON_CHARS: usize = 10_000;

/// What an agent wants to do, in its own words: show every field as untrusted text.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Action {
    pub kind: ActionKind,
    pub title: String,
    /// Given if this is a command that can be allowed for the project from now on.
    pub command: Option<String>,
    pub paths: Vec<String>,
    /// The command, the changed lines of the edit, or the tool's input. Its last line says so if it was cut.
    pub detail: String,
    /// Given if the agent asks a question. Allowing it then takes one of these.
    #[serde(default)]
    pub choices: Vec<Choice>,
}

impl Action {
    /// Whether it is a command, which an allowed command can cover.
    pub fn is_plain_command(&self) -> bool {
        self.kind == ActionKind::Execute && self.choices.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Choice {
    pub id: String,
    pub name: String,
}

/// What the agent is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Decision {
    Refused,
    /// With the id of the choice, for a question.
    Allowed(Option<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pending {
    id: String,
    thread: ThreadId,
    run: RunId,
    action: Action,
    created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Approval {
    pub id: String,
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    pub run_id: RunId,
    #[serde(flatten)]
    pub action: Action,
    /// Of the message that began the run.
    #[serde(flatten)]
    pub provenance: Provenance,
    /// The state, now, of the grant under which that message came.
    pub grant_state: Option<GrantState>,
    /// The threads that have added messages to the run since.
    pub steered_by: Vec<ThreadId>,
    pub created_at: Timestamp,
}

/// What the user says.
#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Refuse {
        /// The agent is given it as the user's message.
        reason: Option<String>,
    },
    Allow {
        also: Option<Also>,
        choice: Option<String>,
    },
}

/// Has the run wait for the user, and gives the approval's id; or none, if the user has allowed this command already.
pub(crate) fn ask(tx: &mut WriteTx, thread: &mut OpenThread, run: Run, action: Action) -> Result<Option<String>> {
    let covering = || allowed_commands::covering(tx.read(), thread, action.command.as_deref());
    let allowed = action.is_plain_command().then(covering).transpose()?.unwrap_or_default();
    for id in &allowed {
        let fact = Fact::CommandUsed { allowed_command_id: id, run_id: &run.id };
        about_run(Event::new(&By::Server, fact), tx, &thread.id, &run).record_about(tx, &action.detail)?;
    }
    if !allowed.is_empty() {
        return Ok(None);
    }
    let id = format!("ap_{}", random_suffix());
    let pending =
        Pending { id: id.clone(), thread: thread.id.clone(), run: run.id.clone(), action, created_at: tx.now() };
    let by = By::Thread(tx.context.address(&thread.id));
    record(tx, &by, |detail: ApprovalDetail| Fact::ApprovalRequested(detail), &run, &pending)?;
    tx.db.put(&PENDING, &thread.id, &pending)?;
    tx.db.announce(Change::Approval(thread.id.clone(), id.clone()));
    runs::set_phase(tx, thread, Phase::Waiting)?;
    Ok(Some(id))
}

/// What the user decided on the approval `id`, once they have answered.
pub(crate) fn answer_to(tx: ReadTx, thread: &ThreadId, id: &str) -> Result<Option<Decision>> {
    Ok(tx.db.get(&ANSWERS, thread)?.filter(|(answered, _)| answered == id).map(|(_, decision)| decision))
}

/// Drops the thread's pending approval, if it has one, and any answer that its agent has not yet acted on.
pub(crate) fn lapse(tx: &mut WriteTx, thread: &ThreadId, run: &Run) -> Result<()> {
    tx.db.remove(&ANSWERS, thread)?;
    let Some(pending) = tx.db.get(&PENDING, thread)? else { return Ok(()) };
    tx.db.remove(&PENDING, thread)?;
    record(tx, &By::Server, |detail: ApprovalDetail| Fact::ApprovalLapsed(detail), run, &pending)
}

fn about_run(event: Event, tx: &WriteTx, thread: &ThreadId, run: &Run) -> Event {
    let message = &run.message;
    event.thread(tx.context.address(thread)).grant(message.grant().cloned()).correlation(&message.correlation_id)
}

fn record(tx: &mut WriteTx, by: &By, fact: fn(ApprovalDetail) -> Fact, run: &Run, pending: &Pending) -> Result<()> {
    let Pending { id, thread, action, .. } = pending;
    let detail = ApprovalDetail { approval_id: id, run_id: &run.id, kind: action.kind };
    about_run(Event::new(by, fact(detail)), tx, thread, run).record_about(tx, &action.detail)
}

fn describe(tx: ReadTx, pending: Pending) -> Result<Approval> {
    let thread = threads::find(tx, &pending.thread)?;
    let run = runs::active(tx, &thread)?.ok_or_else(|| not_pending(&pending.id))?;
    let mut steered_by = Vec::new();
    for &position in &run.steers {
        let message = tx.db.need_item(&(thread.id.clone(), position))?.message;
        steered_by.extend(message.as_ref().and_then(Message::sender).map(|sender| sender.address.thread.clone()));
    }
    steered_by.sort();
    steered_by.dedup();
    Ok(Approval {
        id: pending.id,
        thread_id: thread.id,
        project_id: thread.project,
        provenance: Provenance::of_run(tx, &run),
        grant_state: grants::state_of(tx, run.message.grant())?,
        run_id: run.id,
        action: pending.action,
        steered_by,
        created_at: pending.created_at,
    })
}

/// What the thread waits for, if anything.
pub(crate) fn of_thread(tx: ReadTx, thread: &ThreadId) -> Result<Option<Approval>> {
    tx.db.get(&PENDING, thread)?.map(|pending| describe(tx, pending)).transpose()
}

/// The command or the edit that the thread waits to be allowed, or else its title.
pub(crate) fn pending_action(tx: ReadTx, thread: &ThreadId) -> Result<Option<String>> {
    let action = tx.db.get(&PENDING, thread)?.map(|pending| pending.action);
    Ok(action.map(|action| if action.detail.is_empty() { action.title } else { action.detail }))
}

/// Every pending approval, oldest first.
pub(crate) fn pending(tx: ReadTx) -> Result<Vec<Approval>> {
    let mut all = tx.db.all(&PENDING).map(|pending| describe(tx, pending?)).collect::<Result<Vec<_>>>()?;
    // The sort is stable, so those of one millisecond stay in the order of their threads.
    all.sort_by_key(|approval| approval.created_at);
    Ok(all)
}

fn not_pending(id: &str) -> Refusal {
    let id = text::clip(id, 64);
    let message =
        format!("{id:?} is not pending: it may have been answered, or its run ended; see `hallpass approval list`");
    Refusal::new(Code::NotFound, message)
}

/// The id of the choice that `typed` names by its id, its name or its number. Nothing is chosen for the user.
fn chosen(action: &Action, typed: Option<&str>) -> Result<Option<String>> {
    let (choices, typed) = (&action.choices, typed.map(str::trim));
    if choices.is_empty() {
        return typed.map_or(Ok(None), |_| Err(Refusal::invalid("this approval has no choices; allow it without one")));
    }
    let by_id = choices.iter().find(|choice| Some(&*choice.id) == typed);
    let by_name = || choices.iter().find(|choice| typed.is_some_and(|typed| input::same_name(&choice.name, typed)));
    let by_number = || choices.get(typed?.parse::<usize>().ok()?.checked_sub(1)?);
    let only = choices.first().filter(|_| choices.len() == 1 && typed.is_none());
    let choice = by_id.or_else(by_name).or_else(by_number).or(only).ok_or_else(|| {
        let ids = Vec::from_iter(choices.iter().map(|choice| format!("{:?}", choice.id))).join(", ");
        Refusal::invalid(format!(
            "the agent asks a question, so choice must be one of {ids}; see `hallpass approval list`"
        ))
    })?;
    Ok(Some(choice.id.clone()))
}

impl Service {
    /// Oldest first.
    pub fn approvals(&self, paging: &Paging) -> Result<Page<Approval>> {
        let key = |approval: &Approval| format!("{:016}.{}", approval.created_at.as_millisecond(), approval.thread_id);
        paging.of_sorted(self.read(pending)?, key)
    }
}

impl User {
    /// Gives the approval as it was. The agent still gets a refusal if its thread has since been put in `plan`.
    pub async fn answer_approval(&self, id: String, answer: Answer) -> Result<Approval> {
        self.change(move |tx, user| {
            let id = id.trim();
            let found = tx.db.all(&PENDING).find(|row| !row.as_ref().is_ok_and(|pending| pending.id != id));
            let pending = found.transpose()?.ok_or_else(|| not_pending(id))?;
            let answered = runs::while_active(tx, user.server(), &pending.thread, &pending.run, |tx, thread, run| {
                let approval = of_thread(tx.read(), &thread.id)?;
                let (decision, fact): (_, fn(ApprovalDetail) -> Fact) = match &answer {
                    Answer::Refuse { .. } => {
                        (Decision::Refused, |detail: ApprovalDetail| Fact::ApprovalRefused(detail))
                    }
                    Answer::Allow { also, choice } => {
                        if let Some(also) = also {
                            allowed_commands::add(tx, thread, pending.action.command.as_deref(), also)?;
                        }
                        (Decision::Allowed(chosen(&pending.action, choice.as_deref())?), |it| Fact::ApprovalAllowed(it))
                    }
                };
                tx.db.remove(&PENDING, &thread.id)?;
                tx.db.put(&ANSWERS, &thread.id, &(pending.id.clone(), decision))?;
                record(tx, &By::User, fact, &run, &pending)?;
                runs::set_phase(tx, thread, Phase::Running)?;
                Ok(approval)
            });
            let approval = answered?.flatten().ok_or_else(|| not_pending(id))?;
            if let Answer::Refuse { reason: Some(reason) } = answer
                && !reason.trim().is_empty()
            {
                input::bounded("reason", &reason, MAX_REASON_CHARS)?;
                let text = format!("I refused that: {reason}");
                mailbox::admit(tx, access::permit_user_steer(tx, user, &pending.thread), Content::new(&text))?;
            }
            Ok(approval)
        })
        .await
    }
}
