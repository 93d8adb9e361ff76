//! One verdict of the access check, with the rule or the caveat that decided it.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    grant::{Action, Allowed, Basis, Caveat, Denial, Name, Refused, Scope, Target, VerifiedGrant},
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        access::{self, AccessRequest, GrantSelector, Inquiry},
        context::{projects, threads},
        grants,
        grants::tasks,
        mailbox::{
            budgets::{self, Owners},
            plan::Plan,
        },
    },
    model::{GrantId, HeldReason, Holds, Modes, ProjectId, Run, SendMode, Thread, ThreadId, Timestamp, string_enum},
};

string_enum! {
    pub(crate) enum Verb {
        List = "list",
        Read = "read",
        Send = "send",
        Wait = "wait",
        Interrupt = "interrupt",
        /// A send, taking it as given that the target has messaged the caller.
        Reply = "reply",
        Start = "start",
        /// Of a run that the caller sent, and that has started.
        Cancel = "cancel",
        /// Of a run that the caller sent, and that has not.
        CancelQueued = "cancel-queued",
        /// A question, taking it as given that the target sent the caller's task.
        Ask = "ask",
    }
}

impl Verb {
    /// `mode` matters only to a message, and `wants_result` to a message or a start.
    pub fn action(self, mode: Option<SendMode>, wants_result: bool) -> Action {
        match self {
            Self::List => Action::List,
            Self::Read => Action::Read,
            Self::Send | Self::Reply => Action::send(mode, wants_result),
            Self::Wait => Action::Wait,
            Self::Interrupt => Action::Interrupt,
            Self::Start => Action::start(wants_result),
            Self::Cancel => Action::Cancel,
            Self::CancelQueued => Action::CancelQueued,
            Self::Ask => Action::Ask,
        }
    }

    pub fn takes_mode(self) -> bool {
        matches!(self, Self::Send | Self::Reply)
    }

    /// Whether it takes it as given that the target has messaged the caller.
    pub fn answers_a_message(self) -> bool {
        matches!(self, Self::Reply | Self::Ask)
    }

    pub fn is_on_project(self) -> bool {
        self.action(None, false).is_on_project()
    }
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Query {
    /// The calling thread.
    pub caller: ThreadId,
    #[param(inline)]
    pub operation: Verb,
    /// A project's id for `list` and `start`, and otherwise a thread's.
    pub target: ThreadId,
    /// How a send or a reply meets a thread that is working.
    #[param(inline)]
    pub mode: Option<SendMode>,
    /// Only this grant may allow the call.
    pub grant_id: Option<GrantId>,
    /// Moves the clock alone: grants, revocations and modes stay as they are now.
    pub at: Option<Timestamp>,
}

/// One check of a token.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Check {
    /// Counted from 0.
    pub block: usize,
    pub datalog: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    pub allowed: bool,
    /// The code that the caller would get. Null if the call is allowed.
    #[schema(value_type = Option<String>)]
    pub code: Option<Code>,
    /// Set if the message would be accepted, and start nothing until the user releases it.
    #[schema(value_type = Option<String>)]
    pub held_reason: Option<HeldReason>,
    /// The rule that decided, in words.
    pub reason: String,
    /// The grant that allows the call, or that came closest.
    pub grant_id: Option<GrantId>,
    /// The check that refuses the call, or all those that let it through.
    pub caveats: Vec<Check>,
    /// The broadest modes in which an allowed message may start work.
    pub ceiling: Option<Modes>,
    pub at: Timestamp,
}

fn checks(grant: &VerifiedGrant) -> impl Iterator<Item = (usize, &Caveat)> {
    grant.blocks().iter().enumerate().flat_map(|(block, caveats)| caveats.iter().map(move |caveat| (block, caveat)))
}

fn check((block, caveat): (usize, &Caveat)) -> Check {
    Check { block, datalog: caveat.to_string() }
}

/// Finds the check that a denial speaks of. It decides nothing.
fn blamed(grant: &VerifiedGrant, denial: &Denial) -> Option<Check> {
    let refuses = |caveat: &Caveat, name, value: &str| !Scope::from_iter([caveat]).admits(name, value);
    let found = checks(grant).find(|&(at, it)| match denial {
        Denial::Caveat { block, caveat } => (at, it) == (*block, caveat),
        Denial::Expired(end) => *it == Caveat::Before(*end),
        Denial::Exhausted(most) => *it == Caveat::MaxTasks(*most),
        Denial::OperationNotListed(operation) => refuses(it, Name::Operation, operation.as_str()),
        Denial::RuntimeEscalation(mode) => refuses(it, Name::RuntimeMode, mode.as_str()),
        Denial::InteractionEscalation(mode) => refuses(it, Name::InteractionMode, mode.as_str()),
        _ => false,
    });
    found.map(check)
}

/// Whether the target of a reply may send the message that the reply takes as given.
fn could_be_messaged(inquiry: Inquiry, reply: &AccessRequest) -> bool {
    let Target::Thread(sender) = &reply.target else { return false };
    let first = AccessRequest::new(sender.clone(), Action::Send(None), Target::Thread(reply.caller.clone()));
    inquiry.decide(&first).is_ok_and(|allowed| matches!(allowed.basis, Basis::Grant(_)))
}

/// Refuses an allowed start that is past one of the mailbox's bounds.
fn check_may_start(tx: ReadTx, caller: &Thread, allowed: &Allowed, project: &ProjectId) -> Result<()> {
    let task = threads::active_run(tx, caller)?;
    let for_grant = task.as_ref().and_then(Run::holders_grant);
    for_grant.into_iter().try_for_each(|grant| tasks::check_room(tx, grant))?;
    Owners::new(project, allowed.grant().map(VerifiedGrant::id), for_grant).check_room(tx)?;
    if allowed.grant().is_some_and(|grant| grant.scope().max_tasks().is_some()) {
        return Ok(());
    }
    budgets::check_allowance(tx, &caller.id).map(drop)
}

impl Explanation {
    fn refusal(inquiry: Inquiry, code: Code, reason: String) -> Self {
        let (code, at) = (Some(code), inquiry.now());
        Self { allowed: false, code, held_reason: None, reason, grant_id: None, caveats: Vec::new(), ceiling: None, at }
    }

    fn of_refused(tx: ReadTx, inquiry: Inquiry, request: &AccessRequest, refused: Refused) -> Result<Self> {
        let record = refused.grant.as_ref().map(|id| grants::find(tx, id)).transpose()?;
        let grant = record.and_then(|record| grants::verified(tx, &record).ok());
        let caveat = grant.and_then(|grant| blamed(&grant, &refused.denial));
        let (caller, modes) = (&request.caller.address.thread, request.caller.modes);
        let broader = |kind, target: &str, own: &str| match caveat {
            Some(_) => format!("the target's {kind} mode, {target}, is above the grant's ceiling"),
            None => format!("the target's {kind} mode, {target}, is broader than {caller}'s own, {own}"),
        };
        let reason = match &refused.denial {
            Denial::Unavailable(_) => return Err(refused.into()),
            Denial::OutOfReach => format!(
                "the target is outside {caller}'s project, and no grant, attachment or right to reply covers it"
            ),
            Denial::RuntimeEscalation(mode) => broader("runtime", mode.as_str(), modes.runtime.as_str()),
            Denial::InteractionEscalation(mode) => broader("interaction", mode.as_str(), modes.interaction.as_str()),
            denial => denial.to_string(),
        };
        let (grant_id, caveats) = (refused.grant.clone(), Vec::from_iter(caveat));
        Ok(Self { grant_id, caveats, ..Self::refusal(inquiry, request.refusal(refused).code, reason) })
    }

    fn of_allowed(inquiry: Inquiry, request: &AccessRequest, allowed: &Allowed, planned: Option<Plan>) -> Self {
        let caller = &request.caller.address.thread;
        let mut reason = match &allowed.basis {
            Basis::OwnProject => format!("the target is in {caller}'s own project, which needs no grant"),
            Basis::Attachment => format!("you attached the target to a message in {caller}"),
            Basis::Grant(_) => format!("{caller} holds the grant, and every check of its token passes"),
            Basis::Reply(_) if request.vouched_reply => {
                let caveat =
                    if could_be_messaged(inquiry, request) { "" } else { ", though the target may not message it now" };
                format!("once the target has messaged {caller} under the grant, {caller} may reply{caveat}")
            }
            Basis::Reply(_) => format!("the target has messaged {caller} under the grant, so this is a reply"),
        };
        let holds = planned.map_or(Holds::NONE, Plan::holds);
        reason.extend(holds.iter().map(|hold| match hold {
            HeldReason::LoopLimit => {
                "; the target has reached its loop limit, so it starts nothing until you continue that thread".into()
            }
            HeldReason::AgentBlocked => {
                "; the target's agent is blocked, so it starts nothing until that agent works again".into()
            }
            HeldReason::Unconfined => {
                "; the target's agent is not confined, so it starts nothing until you release it".into()
            }
            _ if request.action == Action::Ask => format!(
                "; the target is broader than {caller}, so it starts nothing until you release it, unless it is the \
                 first question about a task whose result the target asked for"
            ),
            _ => format!("; the target is broader than {caller}, so it starts nothing until you release it"),
        }));
        reason += match planned {
            Some(Plan::Steer) => "; it joins the target's active run",
            Some(Plan::Restart) => "; it interrupts the target's active run",
            Some(Plan::Hold(_) | Plan::Queue | Plan::Start) | None => "",
        };
        Self {
            allowed: true,
            code: None,
            held_reason: holds.first(),
            reason,
            grant_id: allowed.grant().map(|grant| grant.id().clone()),
            caveats: allowed.grant().into_iter().flat_map(checks).map(check).collect(),
            ceiling: request.action.delivers().then_some(allowed.ceiling),
            at: inquiry.now(),
        }
    }
}

impl Query {
    /// The request, and the target if it is a thread.
    fn request(&self, tx: ReadTx, caller: &Thread) -> Result<(AccessRequest, Option<Thread>)> {
        if self.mode.is_some() && !self.operation.takes_mode() {
            return Err(Refusal::invalid(format!("{} takes no mode; leave it out", self.operation)));
        }
        // Each as its tool is called by default.
        let action = self.operation.action(self.mode, self.operation == Verb::Start);
        let (target, thread) = if action.is_on_project() {
            let id = self.target.as_str().parse::<ProjectId>().map_err(|error| Refusal::invalid(error.to_string()))?;
            (Target::Project(projects::find(tx, &id)?.id), None)
        } else {
            let thread = threads::find(tx, &self.target)?;
            (Target::Thread(access::party(tx, &thread)), Some(thread))
        };
        let request = AccessRequest {
            using: self.grant_id.as_ref().map_or(GrantSelector::Any, |id| GrantSelector::Id(id.to_string())),
            vouched_reply: self.operation.answers_a_message(),
            ..AccessRequest::new(access::caller_party(tx, caller), action, target)
        };
        Ok((request, thread))
    }
}

impl Service {
    /// Asking counts as no use of a grant, and leaves nothing in the audit log.
    pub fn explain(&self, query: &Query) -> Result<Explanation> {
        self.read(|tx| {
            let inquiry = Inquiry::new(tx).at(query.at.unwrap_or(tx.now()));
            let caller = threads::find(tx, &query.caller)?;
            let (request, target) = query.request(tx, &caller)?;
            if caller.archived {
                let reason = format!("{} is archived, and an archived thread makes no calls", caller.id);
                return Ok(Explanation::refusal(inquiry, Code::ParentNotActive, reason));
            }
            let allowed = match inquiry.decide(&request) {
                Ok(allowed) => allowed,
                Err(refused) => return Explanation::of_refused(tx, inquiry, &request, refused),
            };
            if let (Target::Project(project), true) = (&request.target, request.action.starts())
                && let Err(full) = check_may_start(tx, &caller, &allowed, project)
            {
                return Ok(Explanation::refusal(inquiry, full.code, full.message.trim_end_matches('.').into()));
            }
            let Some(target) = target.filter(|_| request.action.delivers()) else {
                return Ok(Explanation::of_allowed(inquiry, &request, &allowed, None));
            };
            let mode = if request.action == Action::Ask { Some(SendMode::Queue) } else { query.mode };
            Ok(match inquiry.plan(&allowed, &request.caller.address, &target, mode)? {
                Ok(planned) => Explanation::of_allowed(inquiry, &request, &allowed, Some(planned)),
                Err(cause) => Explanation::refusal(inquiry, Refusal::from(cause).code, format!("the target {cause}")),
            })
        })
    }
}
