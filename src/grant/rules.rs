//! Who may do what to whom, and under which ceiling: the one table behind every access check.
//!
//! | caller to target | list, read, wait | send `auto`, `queue` | `steer`, `restart`, interrupt |
//! |---|---|---|---|
//! | own project | yes | yes, not to itself | yes |
//! | a granted project | if listed | if listed | never |
//! | an attached thread | read only | no | never |
//! | the thread that messaged it | no | `queue`, if `reply` is listed | never |
//!
//! Starting a thread and cancelling a run follow the first column. A question follows the last row, in any project.

use super::{Call, Denial, Name, Refused, RevocationList, VerifiedGrant};
use crate::model::{Address, EnvironmentId, GrantId, Modes, Operation, ProjectId, SendMode, Timestamp};

/// A thread, with the facts about it that decide access.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Party {
    /// Which thread it is.
    pub address: Address,
    /// Its project, in its own environment.
    pub project: ProjectId,
    /// Its modes now.
    pub modes: Modes,
}

impl Party {
    /// The thread at `address`, in `project`.
    pub fn new(address: Address, project: ProjectId, modes: Modes) -> Self {
        Self { address, project, modes }
    }
}

/// What a call is aimed at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A project of the deciding environment, for a list or a start.
    Project(ProjectId),
    /// A thread whose project and modes are known.
    Thread(Party),
    /// A thread that does not exist, or that lives in another environment. Only a reply can reach it.
    Unknown(Address),
    /// A project that does not exist.
    Nothing,
}

impl Target {
    pub(crate) fn address(&self) -> Option<&Address> {
        match self {
            Self::Thread(Party { address, .. }) | Self::Unknown(address) => Some(address),
            Self::Project(_) | Self::Nothing => None,
        }
    }
}

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// List a project's threads.
    List,
    /// Read a thread.
    Read,
    /// Wait for a run.
    Wait,
    /// Send a message or a reply, in the mode that the caller gave, if any.
    Send(Option<SendMode>),
    /// Send a message and have its result sent back, which needs `wait` too.
    SendForResult(Option<SendMode>),
    /// Stop the active run.
    Interrupt,
    /// Start a new thread in a project, with its first message.
    Start,
    /// As `Start`, and have the result sent back.
    StartForResult,
    /// Cancel a run that the caller sent, and that has not started.
    CancelQueued,
    /// Cancel a run that the caller sent, and that has started.
    Cancel,
    /// Put a question to the sender of the caller's run.
    Ask,
}

impl Action {
    /// The main operation that a grant must list. None where no grant can allow it.
    pub fn operation(self) -> Option<Operation> {
        self.needs().first().copied()
    }

    /// Every operation that a grant must list for it. It is empty where no grant can allow it.
    pub fn needs(self) -> &'static [Operation] {
        use SendMode::{Restart, Steer};
        match self {
            Self::Interrupt | Self::Send(Some(Steer | Restart)) | Self::SendForResult(Some(Steer | Restart)) => &[],
            Self::List => &[Operation::List],
            Self::Read => &[Operation::Read],
            Self::Wait => &[Operation::Wait],
            Self::Send(_) | Self::CancelQueued => &[Operation::Send],
            Self::SendForResult(_) => &[Operation::Send, Operation::Wait],
            Self::Start => &[Operation::Start, Operation::Send],
            Self::StartForResult => &[Operation::Start, Operation::Send, Operation::Wait],
            Self::Cancel => &[Operation::Cancel],
            Self::Ask => &[Operation::Reply],
        }
    }

    /// A start, which asks for the result or does not.
    pub fn start(wants_result: bool) -> Self {
        if wants_result { Self::StartForResult } else { Self::Start }
    }

    /// A send, which asks for the result or does not.
    pub fn send(mode: Option<SendMode>, wants_result: bool) -> Self {
        if wants_result { Self::SendForResult(mode) } else { Self::Send(mode) }
    }

    /// The verb that names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Read => "read",
            Self::Wait => "wait",
            Self::Send(_) | Self::SendForResult(_) => "send",
            Self::Interrupt => "interrupt",
            Self::Start | Self::StartForResult => "start",
            Self::CancelQueued | Self::Cancel => "cancel",
            Self::Ask => "ask",
        }
    }

    /// Whether it starts a new thread.
    pub fn starts(self) -> bool {
        matches!(self, Self::Start | Self::StartForResult)
    }

    /// Whether its target is a project, and not a thread.
    pub fn is_on_project(self) -> bool {
        self == Self::List || self.starts()
    }

    /// Whether it stores a message.
    pub fn delivers(self) -> bool {
        self.sends() || self.starts() || self == Self::Ask
    }

    /// Whether a grant's holder spends some of the grant's budget on it.
    pub fn is_task(self) -> bool {
        self.sends() || self.starts()
    }

    fn sends(self) -> bool {
        matches!(self, Self::Send(_) | Self::SendForResult(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Holder,
    Replier,
    /// The caller was messaged under the grant, but not by this target.
    #[cfg(feature = "server")]
    Elsewhere,
}

/// A grant that might allow a call, and the caller's part in it.
#[derive(Clone, Debug)]
pub struct Claim {
    grant: VerifiedGrant,
    role: Role,
    tasks_used: Option<u64>,
}

impl Claim {
    /// The caller holds `grant`. The token's own checks decide whether that is true.
    pub fn holder(grant: VerifiedGrant) -> Self {
        Self { grant, role: Role::Holder, tasks_used: None }
    }

    /// The target sent the caller a message under `grant`. Whoever asks vouches for that.
    pub fn replier(grant: VerifiedGrant) -> Self {
        Self { grant, role: Role::Replier, tasks_used: None }
    }

    /// Says how many tasks the grant has been used for. Without that, a token with a budget allows no send and no start.
    #[must_use]
    pub fn with_tasks_used(self, count: u64) -> Self {
        Self { tasks_used: Some(count), ..self }
    }

    /// The grant that is claimed.
    pub fn grant(&self) -> &VerifiedGrant {
        &self.grant
    }

    #[cfg(feature = "server")]
    pub(crate) fn elsewhere(grant: VerifiedGrant) -> Self {
        Self { grant, role: Role::Elsewhere, tasks_used: None }
    }
}

/// The row of the table that allowed a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Basis {
    /// The target is in the caller's own project.
    OwnProject,
    /// The user attached the target.
    Attachment,
    /// The caller holds this grant.
    Grant(VerifiedGrant),
    /// The target messaged the caller under this grant.
    Reply(VerifiedGrant),
}

/// An allowed call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Allowed {
    /// Why it is allowed.
    pub basis: Basis,
    /// The broadest modes in which a message sent by this call may start work.
    pub ceiling: Modes,
    /// Set for a reply or a question to a broader thread. Such a reply may be stored, but must not start work until the user says so.
    pub held: Option<Denial>,
}

impl Allowed {
    /// The grant that allowed the call, if it needed one.
    pub fn grant(&self) -> Option<&VerifiedGrant> {
        match &self.basis {
            Basis::Grant(grant) | Basis::Reply(grant) => Some(grant),
            Basis::OwnProject | Basis::Attachment => None,
        }
    }

    /// The kind of message that an allowed send makes.
    #[cfg(feature = "server")]
    pub(crate) fn message_kind(&self) -> crate::model::MessageKind {
        use crate::model::MessageKind;
        if matches!(self.basis, Basis::Reply(_)) { MessageKind::Reply } else { MessageKind::Send }
    }
}

/// One call, with every fact that decides it except the grants.
#[derive(Clone, Debug)]
pub struct Request {
    environment: EnvironmentId,
    caller: Party,
    action: Action,
    target: Target,
    attached: bool,
    named: Option<Result<Claim, Refused>>,
}

impl Request {
    /// `caller`, who must already be authenticated, asks to do `action` to `target`. `environment` is the one deciding.
    pub fn new(environment: EnvironmentId, caller: Party, action: Action, target: Target) -> Self {
        Self { environment, caller, action, target, attached: false, named: None }
    }

    /// Says whether the user attached the target to a message in the caller's thread.
    #[must_use]
    pub fn attached(self, attached: bool) -> Self {
        Self { attached, ..self }
    }

    /// The caller named a grant, and no other may allow the call. Give the reason if it is unusable, which counts
    /// only for a call that needs a grant.
    #[must_use]
    pub fn naming(self, claim: Result<Claim, Refused>) -> Self {
        Self { named: Some(claim), ..self }
    }

    /// Decides the call. `claims` are tried in order and never combined, so give the caller's own grants, oldest first,
    /// then its rights to reply. Ended ones may be among them: they make the denial more precise.
    pub fn decide(
        &self,
        claims: impl IntoIterator<Item = Result<Claim, Refused>>,
        revoked: &(impl RevocationList + ?Sized),
        now: Timestamp,
    ) -> Result<Allowed, Refused> {
        if self.in_own_project() {
            return Ok(self.own_project()?);
        }
        let attached = self.attached && matches!(self.target, Target::Thread(_));
        if attached && self.action == Action::Read {
            return Ok(self.allowed(Basis::Attachment));
        }
        let try_claim = |claim: &Claim| self.try_claim(claim, revoked, now).map_err(|denial| about(claim, denial));

        if let Some(named) = &self.named {
            let claim = named.as_ref().map_err(Refused::clone)?;
            claim.grant.check_live(revoked, now).map_err(|denial| about(claim, denial))?;
            if self.covers(claim) {
                return try_claim(claim);
            }
            let live = |other: &Claim| self.covers(other) && other.grant.check_live(revoked, now).is_ok();
            let covered = attached || claims.into_iter().flatten().any(|other| live(&other));
            return Err(about(claim, if covered { Denial::NotTheNamedGrant } else { Denial::OutOfReach }));
        }

        let mut closest = Refused::from(if attached { Denial::OnlyAttached } else { Denial::OutOfReach });
        for claim in claims {
            let refused = match claim {
                Ok(claim) if !self.covers(&claim) => continue,
                Ok(claim) => match try_claim(&claim) {
                    Ok(allowed) => return Ok(allowed),
                    Err(refused) => refused,
                },
                Err(refused) => refused,
            };
            if matches!(refused.denial, Denial::Unavailable(_)) {
                return Err(refused);
            }
            if refused.denial.closeness() > closest.denial.closeness() {
                closest = refused;
            }
        }
        Err(closest)
    }

    /// The target's project and modes, if it is in the deciding environment.
    fn place(&self) -> Option<(&ProjectId, Modes)> {
        match &self.target {
            Target::Project(project) if self.action.is_on_project() => Some((project, Modes::NARROWEST)),
            Target::Thread(thread) if thread.address.environment == self.environment => {
                Some((&thread.project, thread.modes))
            }
            _ => None,
        }
    }

    fn in_own_project(&self) -> bool {
        self.caller.address.environment == self.environment
            && self.place().is_some_and(|(project, _)| *project == self.caller.project)
    }

    fn allowed(&self, basis: Basis) -> Allowed {
        Allowed { basis, ceiling: self.caller.modes, held: None }
    }

    fn own_project(&self) -> Result<Allowed, Denial> {
        if self.action.sends() {
            if self.target.address() == Some(&self.caller.address) {
                return Err(Denial::ToItself);
            }
            self.within(self.caller.modes)?;
        }
        let held = self.within(self.caller.modes).err().filter(|_| self.action == Action::Ask);
        Ok(Allowed { held, ..self.allowed(Basis::OwnProject) })
    }

    /// Refuses a target that is broader than `ceiling`.
    fn within(&self, ceiling: Modes) -> Result<(), Denial> {
        match &self.target {
            Target::Thread(Party { modes, .. }) if modes.runtime > ceiling.runtime => {
                Err(Denial::RuntimeEscalation(modes.runtime))
            }
            Target::Thread(Party { modes, .. }) if modes.interaction > ceiling.interaction => {
                Err(Denial::InteractionEscalation(modes.interaction))
            }
            _ => Ok(()),
        }
    }

    /// The facts that the claim's token is asked about.
    fn call(&self, claim: &Claim, operation: Operation) -> Option<Call> {
        let (source, project, modes) = match claim.role {
            Role::Holder if self.action != Action::Ask => {
                self.place().map(|(project, modes)| (&self.caller.address, project, modes))?
            }
            Role::Replier if self.caller.address.environment == self.environment => {
                (self.target.address()?, &self.caller.project, Modes::NARROWEST)
            }
            _ => return None,
        };
        let modes = match self.action {
            Action::Start | Action::StartForResult => self.ceiling(&claim.grant),
            Action::CancelQueued => Modes::NARROWEST,
            _ => modes,
        };
        let call = Call::new(self.environment.clone(), source.clone(), operation, project.clone(), modes);
        let tasks_used = if self.action.is_task() { claim.tasks_used } else { Some(0) };
        Some(tasks_used.into_iter().fold(call, Call::with_tasks_used))
    }

    /// The narrower of the caller's modes and the grant's. A thread that is started gets these.
    fn ceiling(&self, grant: &VerifiedGrant) -> Modes {
        self.caller.modes.meet(grant.scope().ceiling().unwrap_or(Modes::NARROWEST))
    }

    /// Whether the claim is about this caller and target at all. This picks among denials, and allows nothing.
    fn covers(&self, claim: &Claim) -> bool {
        let admitted =
            |&(name, value): &(Name, &str)| name > Name::TargetProject || claim.grant.token_scope().admits(name, value);
        self.call(claim, Operation::Read).is_some_and(|call| call.facts().iter().all(admitted))
    }

    fn try_claim(
        &self,
        claim: &Claim,
        revoked: &(impl RevocationList + ?Sized),
        now: Timestamp,
    ) -> Result<Allowed, Denial> {
        let grant = &claim.grant;
        let ask = |operation| {
            let verdict = grant.decide(&self.call(claim, operation).ok_or(Denial::OutOfReach)?, revoked, now);
            verdict.map_err(|denial| self.explain(operation, denial))
        };
        let never = |denial| grant.check_live(revoked, now).and(Err(denial));

        if claim.role == Role::Replier {
            if !matches!(self.action, Action::Send(None | Some(SendMode::Queue)) | Action::Ask) {
                return never(Denial::OnlyReply);
            }
            ask(Operation::Reply)?;
            let held = self.within(self.caller.modes).err();
            return Ok(Allowed { held, ..self.allowed(Basis::Reply(grant.clone())) });
        }

        let Some((&operation, others)) = self.action.needs().split_first() else { return never(Denial::CuttingIn) };
        others.iter().try_for_each(|&other| ask(other))?;
        let verdict = ask(operation);
        let ceiling = self.ceiling(grant);
        // The runtime mode is named before the interaction mode, whichever of the two ceilings it breaks.
        if self.action.sends() && matches!(verdict, Ok(()) | Err(Denial::InteractionEscalation(_))) {
            self.within(ceiling)?;
        }
        verdict.map(|()| Allowed { ceiling, ..self.allowed(Basis::Grant(grant.clone())) })
    }

    /// Translates a token's failed check into a denial.
    fn explain(&self, operation: Operation, denial: Denial) -> Denial {
        let Denial::Caveat { caveat, .. } = &denial else { return denial };
        match (caveat.name(), self.place().filter(|_| operation == Operation::Send)) {
            (Some(Name::Operation), _) => Denial::OperationNotListed(operation),
            (Some(Name::RuntimeMode), Some((_, modes))) => Denial::RuntimeEscalation(modes.runtime),
            (Some(Name::InteractionMode), Some((_, modes))) => Denial::InteractionEscalation(modes.interaction),
            _ => denial,
        }
    }
}

fn about(claim: &Claim, denial: Denial) -> Refused {
    Refused::under(GrantId::clone(claim.grant.id()), denial)
}
