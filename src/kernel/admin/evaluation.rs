//! Decisions for a server that owns its threads. It says who would do what to whom, and the one access check answers.

use serde::Serialize;

use crate::{
    grant::{Action, Allowed, Party, Refused, Target, Token},
    kernel::{
        Code, ReadTx, Refusal, Result,
        access::{self, AccessRequest, GrantSelector, TaskCount},
        mailbox::plan::Undeliverable,
        store::tables::{DELETED_PROJECTS, DELETED_THREADS, THREADS},
    },
    model::{GrantId, InteractionMode, Modes, ProjectId, RuntimeMode, Thread, ThreadId, Timestamp},
};

/// A thread, and what the asker says about it.
pub(crate) struct Described {
    pub id: ThreadId,
    pub project: Option<ProjectId>,
    pub runtime: Option<RuntimeMode>,
    pub interaction: Option<InteractionMode>,
}

pub(crate) enum Resource {
    Thread(Described),
    Project(ProjectId),
}

/// A call that the asker is about to carry out.
pub(crate) struct Evaluation {
    pub subject: Described,
    pub action: Action,
    /// The asker vouches that the resource messaged the subject.
    pub reply: bool,
    pub resource: Resource,
    pub grant: Option<String>,
    pub token: Option<Token>,
    /// How many tasks the asker has carried out under the grant.
    pub tasks_used: Option<u64>,
}

/// What the asker needs to carry out an allowed call.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Permission {
    #[serde(skip_serializing_if = "Option::is_none")]
    grant_id: Option<GrantId>,
    /// When an open wait must end.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    /// The grant's budget. The asker must count the task in the step that stores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tasks: Option<u64>,
    /// For a message: the broadest modes in which it may start work. For a start: the new thread's modes.
    #[serde(skip_serializing_if = "Option::is_none")]
    ceiling: Option<Modes>,
}

/// A thread as the rules see it.
struct Found {
    party: Party,
    record: Option<Thread>,
    /// A mode was neither given nor registered.
    assumed: bool,
}

impl Described {
    /// None for a thread that is nowhere. A mode that nobody gave is taken from `worst`, so that a misspelt property
    /// cannot allow a call.
    fn find(&self, tx: ReadTx, worst: Modes) -> Result<Option<Found>> {
        let record = tx.db.get(&THREADS, &self.id)?;
        let mut party = match (&record, &self.project) {
            (Some(thread), Some(given)) if thread.project != *given => {
                return Err(Refusal::invalid(format!(
                    "{} is not registered in {given}, and a thread never moves; correct projectId, or leave it out",
                    self.id
                )));
            }
            // Only a subject is taken at the narrowest.
            (Some(thread), _) if worst == Modes::NARROWEST => access::caller_party(tx, thread),
            (Some(thread), _) => access::party(tx, thread),
            (None, None) => return Ok(None),
            (None, Some(project)) => {
                // A token still names what the user has deleted.
                if tx.db.has(&DELETED_THREADS, &self.id)? || tx.db.has(&DELETED_PROJECTS, project)? {
                    return Ok(None);
                }
                Party::new(tx.context.address(&self.id), project.clone(), worst)
            }
        };
        party.modes = Modes::new(
            self.runtime.unwrap_or(party.modes.runtime),
            self.interaction.unwrap_or(party.modes.interaction),
        );
        let assumed = record.is_none() && (self.runtime.is_none() || self.interaction.is_none());
        Ok(Some(Found { party, record, assumed }))
    }

    fn caller(&self, tx: ReadTx) -> Result<Found> {
        let ended = |how| Err(Refusal::new(Code::ParentNotActive, format!("The user {how}. Stop working.")));
        match self.find(tx, Modes::NARROWEST)? {
            Some(found) if found.record.as_ref().is_some_and(|it| it.archived) => ended("archived this thread"),
            Some(found) => Ok(found),
            None if self.project.is_some() || tx.db.has(&DELETED_THREADS, &self.id)? => {
                ended("deleted this thread or its project")
            }
            None => Err(Refusal::new(
                Code::ThreadNotFound,
                format!("the subject {} is not registered; register it, or give properties.projectId", self.id),
            )),
        }
    }
}

impl Evaluation {
    /// The verdict, counted for the audit log. `asker` is an actor as that log names one.
    pub fn decide(self, tx: ReadTx, asker: &str) -> Result<Permission> {
        let (caller, target, found) = self.parties(tx).inspect_err(|refusal| count_unasked(tx, asker, refusal))?;
        let assumed = caller.assumed || found.as_ref().is_some_and(|it| it.assumed);
        let sends = self.action.delivers();
        let using = match (self.token, &self.grant) {
            (Some(token), _) => GrantSelector::Token(token),
            (None, Some(id)) => GrantSelector::Id(id.clone()),
            (None, None) => GrantSelector::Any,
        };
        let request = AccessRequest {
            using,
            vouched_reply: self.reply,
            tasks: TaskCount::Reported(self.tasks_used),
            ..AccessRequest::new(caller.party, self.action, target)
        };

        let allowed = request.decide_counting_refusal(tx, Some(asker)).map_err(|refusal| explain(refusal, assumed))?;
        let used = allowed.grant().map(|grant| grant.id().clone());
        let refusal = match (&allowed.held, found) {
            _ if used.as_ref().zip(self.grant).is_some_and(|(used, named)| used.as_str() != named.trim()) => {
                Refusal::invalid("context.token is not a token of context.grantId; give one of the two")
            }
            // The asker is told yes or no, so what would be held here is refused there.
            (Some(denial), _) => Refused { grant: used.clone(), ..denial.clone().into() }.into(),
            (None, Some(target)) if sends && target.record.as_ref().is_some_and(|it| it.archived) => {
                Undeliverable::Archived.into()
            }
            (None, None) if matches!(request.target, Target::Unknown(_)) => Refusal::no_such_thread(),
            (None, _) => {
                request.note_use(tx, &allowed);
                request.count_allowed(tx, Some(asker), &allowed);
                return Ok(Permission::of(&allowed, sends));
            }
        };
        request.count(tx, Some(asker), used, Some(refusal.code));
        Err(explain(refusal, assumed))
    }

    fn parties(&self, tx: ReadTx) -> Result<(Found, Target, Option<Found>)> {
        let caller = self.subject.caller(tx)?;
        let (target, found) = match (&self.resource, self.action.is_on_project()) {
            (Resource::Project(id), true) if tx.db.has(&DELETED_PROJECTS, id)? => (Target::Nothing, None),
            (Resource::Project(id), true) => (Target::Project(id.clone()), None),
            (Resource::Thread(thread), false) => match thread.find(tx, Modes::BROADEST)? {
                Some(found) => (Target::Thread(found.party.clone()), Some(found)),
                None => (Target::Unknown(tx.context.address(&thread.id)), None),
            },
            _ => {
                return Err(Refusal::invalid(
                    "resource.type is \"project\" for list and start, and \"thread\" for all else",
                ));
            }
        };
        Ok((caller, target, found))
    }
}

impl Permission {
    fn of(allowed: &Allowed, sends: bool) -> Self {
        Self {
            grant_id: allowed.grant().map(|grant| grant.id().clone()),
            expires_at: allowed.grant().and_then(|grant| grant.scope().expires_at()),
            max_tasks: allowed.grant().and_then(|grant| grant.scope().max_tasks()),
            ceiling: sends.then_some(allowed.ceiling),
        }
    }
}

/// Counts a refusal that came before the access check.
pub(crate) fn count_unasked(tx: ReadTx, asker: &str, refusal: &Refusal) {
    tx.context.count_refusal(asker, "evaluate", refusal.code);
}

fn explain(mut refusal: Refusal, assumed: bool) -> Refusal {
    if assumed && matches!(refusal.code, Code::RuntimeModeEscalationDenied | Code::InteractionModeEscalationDenied) {
        refusal.message += " A mode that is neither registered nor given counts as the narrowest for the subject and \
                            the broadest for the resource; give properties.runtimeMode and interactionMode.";
    }
    refusal
}
