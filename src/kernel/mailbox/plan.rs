//! What becomes of a message that the access check has allowed: the queue's limits, ceilings, the loop limit and
//! steering. [`plan`] is pure, and is asked again whenever a stored message is started, released or continued.

use super::budgets::{MAX_OPEN, Owners};
use crate::{
    grant::Allowed,
    kernel::{
        Code, ReadTx, Refusal, Result,
        access::{Deliver, Inquiry},
        context::{projects, threads},
        store::tables::{OPEN_RUNS, Owner, PAUSE, SENT},
    },
    model::{Address, GrantId, HeldReason, Holds, Host, MessageKind, Modes, Run, RunStatus, SendMode, Thread},
};

/// Messages that one sender may have in one thread's queue.
const MAX_QUEUED_EACH: u32 = 100;
/// Messages in one thread's queue, past which agents are refused. A linked environment can make up senders.
const MAX_QUEUED: u32 = 10_000;
/// Messages that came over a link under one grant, and have not ended.
const MAX_OPEN_OVER_LINK: usize = 1000;
/// Agents' messages from a thread's own project have this many times the loop limit.
const OWN_PROJECT_FACTOR: u32 = 10;

/// The facts about a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub kind: MessageKind,
    pub crosses_projects: bool,
    /// The broadest modes in which it may start work. None where any may.
    pub ceiling: Option<Modes>,
    /// What holds it already. Of these, the derived reasons are worked out again.
    pub holds: Holds,
    /// The user has released it to an unconfined agent.
    pub may_run_unconfined: bool,
}

impl Candidate {
    /// A new message that nothing holds yet.
    pub fn new(kind: MessageKind, crosses_projects: bool, ceiling: Option<Modes>) -> Self {
        Self { kind, crosses_projects, ceiling, holds: Holds::NONE, may_run_unconfined: false }
    }

    /// The message of an allowed send or reply.
    pub fn sent(allowed: &Allowed) -> Self {
        Self::new(allowed.message_kind(), allowed.grant().is_some(), Some(allowed.ceiling))
    }

    /// An allowed question. Like a result, one that the recipient had to expect has no ceiling.
    pub fn question(allowed: &Allowed, is_expected: bool) -> Self {
        Self::new(MessageKind::Question, allowed.grant().is_some(), (!is_expected).then_some(allowed.ceiling))
    }

    pub(super) fn permitted(deliver: &Deliver) -> Self {
        let crosses_projects = deliver.body.source().is_some_and(|from| from.grant.is_some());
        Self { holds: deliver.holds, ..Self::new(deliver.body.kind(), crosses_projects, deliver.ceiling) }
    }

    pub(super) fn stored(run: &Run) -> Self {
        let new = Self::new(run.message.kind(), run.message.grant().is_some(), run.ceiling);
        Self { holds: run.holds(), may_run_unconfined: run.may_run_unconfined, ..new }
    }

    /// Whether an agent chose to send it. Only such a message counts against the queue's limits.
    fn is_an_agents(self) -> bool {
        match self.kind {
            MessageKind::Send | MessageKind::Reply | MessageKind::Question | MessageKind::Answer => true,
            MessageKind::User | MessageKind::Result | MessageKind::Notice => false,
        }
    }

    /// Whether it counts against the loop limit. A result and an expected question were counted when they were asked for.
    pub fn is_counted(self) -> bool {
        let is_expected_question = self.kind == MessageKind::Question && self.ceiling.is_none();
        self.is_an_agents() && !is_expected_question
    }
}

/// Why the message is being planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    Arrived(Option<SendMode>),
    /// It was held, and the user has reset the loop count.
    Continued,
    /// It was held, and the user has released it.
    Released,
    /// It is the next in an idle thread's queue.
    Due,
}

/// The facts about the thread that the message is for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mailbox {
    pub archived: bool,
    pub modes: Modes,
    pub steerable: bool,
    pub active: Option<ActiveRun>,
    pub queued: u32,
    pub queued_by_sender: u32,
    /// For a message that came over a link: how many under its grant have not ended, counted up to the limit.
    pub open_over_link: usize,
    /// It is an idle started thread, and as many others are open as may be.
    pub too_many_started: bool,
    /// Agents' messages since the user last spoke, from other projects and from this one.
    pub foreign_count: u32,
    pub local_count: u32,
    pub loop_limit: u32,
    pub paused: bool,
    /// The user has paused and interrupted every run, and only their own messages start one.
    pub stopped: bool,
    /// It is a T3 Code thread whose agent would run outside the sandbox, which the user has not chosen.
    pub unconfined: bool,
    /// `require_confinement` overrules a release from before it was set.
    pub confinement_required: bool,
    /// Its agent is blocked, and the next try is not yet due.
    pub agent_blocked: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ActiveRun {
    pub status: RunStatus,
    pub for_other_project: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    Hold(Holds),
    Queue,
    /// Join the active run.
    Steer,
    /// Interrupt the active run, and go next.
    Restart,
    Start,
}

impl Plan {
    pub fn holds(self) -> Holds {
        if let Self::Hold(holds) = self { holds } else { Holds::NONE }
    }
}

/// Why a message is refused. Each completes the sentence "That thread ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Undeliverable {
    #[error("is archived and takes no messages")]
    Archived,
    #[error("already has {MAX_QUEUED_EACH} messages of this sender's waiting")]
    FullForSender,
    #[error("already has {MAX_QUEUED} messages in its queue")]
    Full,
    #[error("is behind a link over which {MAX_OPEN_OVER_LINK} messages are still open")]
    LinkFull,
    #[error("was started by an agent and is idle, and {MAX_OPEN} other started threads are still at work")]
    TooManyStarted,
    #[error("has an agent that hallpass does not run, so it cannot be steered")]
    NotSteerable,
    #[error("has no active run to steer or restart")]
    NoActiveRun,
}

impl From<Undeliverable> for Refusal {
    fn from(cause: Undeliverable) -> Self {
        let (code, next) = match cause {
            Undeliverable::Archived => (Code::ThreadNotSendable, "Choose another from t3_thread_list."),
            Undeliverable::FullForSender | Undeliverable::Full | Undeliverable::LinkFull => {
                (Code::QueueFull, "Wait for some to end, or ask the user to clear the queue.")
            }
            Undeliverable::TooManyStarted => (Code::LimitReached, "Wait for one with handoff_list, or cancel one."),
            Undeliverable::NotSteerable | Undeliverable::NoActiveRun => {
                (Code::ThreadNotSendable, "Use mode \"queue\".")
            }
        };
        Self::new(code, format!("That thread {cause}. {next}"))
    }
}

/// Only a message that has just arrived can be refused.
pub(crate) fn plan(message: Candidate, trigger: Trigger, mailbox: &Mailbox) -> Result<Plan, Undeliverable> {
    let unless_held = match trigger {
        Trigger::Arrived(mode) => {
            mailbox.check_room(message)?;
            mailbox.meet_active_run(message, mode.unwrap_or(SendMode::Auto))?
        }
        Trigger::Continued | Trigger::Released => Plan::Queue,
        Trigger::Due if mailbox.paused && message.crosses_projects => return Ok(Plan::Queue),
        Trigger::Due if mailbox.stopped && message.kind != MessageKind::User => return Ok(Plan::Queue),
        Trigger::Due => Plan::Start,
    };
    let holds = mailbox.holds_for(message, trigger);
    Ok(if holds.is_empty() { unless_held } else { Plan::Hold(holds) })
}

impl Mailbox {
    /// An idle thread with nothing queued and no loop limit.
    pub fn empty(modes: Modes) -> Self {
        Self { modes, loop_limit: u32::MAX, ..Self::default() }
    }

    /// The facts that a stored message is planned on.
    pub fn of(tx: ReadTx, thread: &Thread) -> Result<Self> {
        let pause = tx.db.get(&PAUSE, &())?;
        Ok(Self {
            archived: thread.archived,
            steerable: thread.host.is_steerable(),
            queued: thread.ready + thread.held,
            foreign_count: thread.foreign_count,
            local_count: thread.local_count,
            loop_limit: tx.context.settings.loop_limit,
            confinement_required: tx.context.config.limits.require_confinement,
            paused: pause.is_some(),
            stopped: pause.is_some_and(|pause| pause.stops_all),
            unconfined: matches!(&thread.host, Host::T3(host) if host.may_run_unconfined())
                && projects::is_confined(tx, &thread.project)?,
            agent_blocked: thread.agent_state.block().is_some_and(|block| tx.now < block.retry_at),
            ..Self::empty(thread.modes.as_target())
        })
    }

    /// The facts that a new message from `sender`, under `grant`, is planned on.
    pub fn for_arrival(tx: ReadTx, thread: &Thread, sender: Option<&Address>, grant: Option<&GrantId>) -> Result<Self> {
        let mut mailbox = Self::of(tx, thread)?;
        mailbox.too_many_started = thread.is_idle() && !Owners::of(thread).have_room(tx)?;
        if let Some(sender) = sender {
            mailbox.queued_by_sender =
                tx.db.get(&SENT, &(thread.id.clone(), sender.clone()))?.map_or(0, |it| it.queued);
        }
        match grant {
            // Only a message from the user or the thread's own project can meet its active run.
            None => {
                let run = threads::active_run(tx, thread)?;
                mailbox.active =
                    run.map(|run| ActiveRun { status: run.status(), for_other_project: run.is_for_other_project() });
            }
            Some(grant) if sender.is_some_and(|sender| !tx.context.is_local(sender)) => {
                mailbox.open_over_link =
                    tx.db.scan(&OPEN_RUNS, &Owner::Grant(grant.clone())).take(MAX_OPEN_OVER_LINK).count();
            }
            Some(_) => {}
        }
        Ok(mailbox)
    }

    fn check_room(&self, message: Candidate) -> Result<(), Undeliverable> {
        match self {
            Self { archived: true, .. } => Err(Undeliverable::Archived),
            _ if !message.is_an_agents() => Ok(()),
            Self { too_many_started: true, .. } if message.kind == MessageKind::Send => {
                Err(Undeliverable::TooManyStarted)
            }
            Self { queued_by_sender: MAX_QUEUED_EACH.., .. } => Err(Undeliverable::FullForSender),
            Self { queued: MAX_QUEUED.., .. } => Err(Undeliverable::Full),
            Self { open_over_link: MAX_OPEN_OVER_LINK.., .. } => Err(Undeliverable::LinkFull),
            _ => Ok(()),
        }
    }

    fn meet_active_run(&self, message: Candidate, mode: SendMode) -> Result<Plan, Undeliverable> {
        // `auto` never joins a run whose result goes to another project, since the sender's words would go with it.
        let may_join = |run: ActiveRun| run.status != RunStatus::Starting && !run.for_other_project;
        match mode {
            _ if message.crosses_projects => Ok(Plan::Queue),
            SendMode::Auto if self.steerable && self.active.is_some_and(may_join) => Ok(Plan::Steer),
            SendMode::Auto | SendMode::Queue => Ok(Plan::Queue),
            SendMode::Steer if !self.steerable => Err(Undeliverable::NotSteerable),
            SendMode::Steer | SendMode::Restart if self.active.is_none() => Err(Undeliverable::NoActiveRun),
            SendMode::Steer => Ok(Plan::Steer),
            SendMode::Restart => Ok(Plan::Restart),
        }
    }

    /// Every reason that holds the message now.
    fn holds_for(&self, message: Candidate, trigger: Trigger) -> Holds {
        let counts_now = message.is_counted() && matches!(trigger, Trigger::Arrived(_) | Trigger::Continued);
        let may_run_unconfined =
            message.kind == MessageKind::User || (message.may_run_unconfined && !self.confinement_required);
        let applies = |reason: &HeldReason| match reason {
            HeldReason::ModeCeiling => message.ceiling.is_some_and(|ceiling| !self.modes.within(ceiling)),
            HeldReason::LoopLimit => counts_now && self.is_at_loop_limit(message),
            HeldReason::Steered | HeldReason::Restored => false,
            HeldReason::Unconfined => self.unconfined && !may_run_unconfined,
            HeldReason::AgentBlocked => self.agent_blocked,
        };
        let stored = message.holds.iter().filter(|reason| !reason.is_derived());
        HeldReason::ALL.iter().copied().filter(applies).chain(stored).collect()
    }

    fn is_at_loop_limit(&self, message: Candidate) -> bool {
        if message.crosses_projects {
            self.foreign_count >= self.loop_limit
        } else {
            self.local_count >= self.loop_limit.saturating_mul(OWN_PROJECT_FACTOR)
        }
    }
}

impl Inquiry<'_> {
    /// What would become of a message from `sender` that the access check has allowed.
    pub fn plan(
        self,
        allowed: &Allowed,
        sender: &Address,
        target: &Thread,
        mode: Option<SendMode>,
    ) -> Result<Result<Plan, Undeliverable>> {
        let mailbox = Mailbox::for_arrival(self.tx, target, Some(sender), allowed.grant().map(|it| it.id()))?;
        Ok(plan(Candidate::sent(allowed), Trigger::Arrived(mode), &mailbox))
    }
}
