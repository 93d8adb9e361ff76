//! An authenticated caller, and the permits that it gets by asking. Nothing outside this file can make one.

use std::{collections::BTreeSet, sync::Arc};

use super::{Question, Using};
use crate::{
    grant::{Action, Allowed, Basis, Party, Refused, Target, VerifiedGrant},
    model::{Address, EnvironmentId, GrantId, Modes, ProjectId, Sender, Thread, Timestamp},
    service::{
        Code, ReadTx, Refusal, Result,
        credentials::ThreadCredential,
        links::{
            inbound,
            protocol::{Presented, Speaker},
        },
    },
    store::tables::{PROJECTS, REACH, Reach, THREADS},
};

/// Someone who was authenticated as a thread.
#[derive(Clone, Debug)]
pub(crate) enum Caller {
    Thread(ThreadCredential),
    /// A thread of a linked environment, whose identity key signed the request. That environment is trusted only for
    /// which of its threads is calling, and that thread's modes.
    Remote {
        environment: EnvironmentId,
        speaker: Speaker,
        grants: Arc<[Presented]>,
    },
}

/// The calling thread of this environment, if it may call at all.
pub(crate) fn active_thread(tx: ReadTx, credential: &ThreadCredential) -> Result<Thread> {
    let refuse = |message| Err(Refusal::new(Code::ParentNotActive, message));
    match tx.db.get(&THREADS, credential.thread())? {
        None => refuse("The user deleted this thread. Stop working."),
        Some(thread) if thread.archived => {
            refuse("The user archived this thread. Stop working until it is unarchived.")
        }
        Some(thread) if !credential.is_current(tx.service, &thread) => {
            refuse("This thread's token was replaced. Connect again with the new one.")
        }
        Some(thread) => Ok(thread),
    }
}

/// A thread of this environment, as the rules see it.
pub(crate) fn party(tx: ReadTx, thread: &Thread) -> Party {
    Party::new(tx.service.address(&thread.id), thread.project.clone(), thread.modes)
}

/// A caller, as it is at this moment. It lives no longer than one transaction.
#[derive(Clone, Debug)]
pub(crate) struct Actor {
    party: Party,
    title: String,
    /// Its record, if it is of this environment.
    thread: Option<Thread>,
    presented: Option<Arc<[Presented]>>,
}

impl Actor {
    pub fn of(tx: ReadTx, caller: &Caller) -> Result<Self> {
        match caller {
            Caller::Thread(credential) => {
                let thread = active_thread(tx, credential)?;
                Ok(Self {
                    party: party(tx, &thread),
                    title: thread.title.clone(),
                    thread: Some(thread),
                    presented: None,
                })
            }
            Caller::Remote { environment, speaker, grants } => {
                let address = Address::new(environment.clone(), speaker.thread_id.clone());
                let party = Party::new(address, speaker.project_id.clone(), speaker.modes);
                Ok(Self { party, title: speaker.title.clone(), thread: None, presented: Some(Arc::clone(grants)) })
            }
        }
    }

    pub fn party(&self) -> &Party {
        &self.party
    }

    pub fn address(&self) -> &Address {
        &self.party.address
    }

    pub fn thread(&self) -> Option<&Thread> {
        self.thread.as_ref()
    }

    pub fn sender(&self) -> Sender {
        Sender { address: self.party.address.clone(), project: self.party.project.clone(), title: self.title.clone() }
    }

    /// The projects that its grants may reach, and its own. The access check decides on each.
    pub fn projects_in_sight(&self, tx: ReadTx) -> Result<BTreeSet<ProjectId>> {
        let Some(thread) = &self.thread else {
            let tokens = self.presented.iter().flat_map(|all| all.iter());
            let grants = tokens.map(|token| inbound::presented(tx, &self.party.address.environment, token));
            let live = |grant: VerifiedGrant| grant.check_live(&tx, tx.now).map(|()| grant.scope().projects());
            return grants.map(|grant| Ok(live(grant?).map_err(Refused::from)?)).try_fold(
                BTreeSet::new(),
                |mut all, projects: Result<_>| {
                    all.extend(projects?);
                    Ok(all)
                },
            );
        };
        let mut projects = BTreeSet::from([thread.project.clone()]);
        for reached in tx.db.scan(&REACH, &thread.id) {
            let Reach::Project(project) = reached?.reach else { break };
            projects.insert(project);
        }
        Ok(projects)
    }

    fn ask<T>(&self, tx: ReadTx, question: &Question, target: T) -> Result<Permit<T>> {
        let allowed = question.decide_and_count(tx, None)?;
        let origin = question.origin(tx, &allowed)?;
        Ok(Permit { target, allowed, origin })
    }

    /// A question about this caller. Deciding it gives no permit.
    pub fn question(&self, action: Action, target: Target, grant: Option<&str>) -> Question {
        let own = || grant.map_or(Using::Any, |id| Using::Id(id.into()));
        let using = self.presented.clone().map_or_else(own, Using::Presented);
        Question { using, ..Question::new(self.party.clone(), action, target) }
    }

    /// Asks to do `action` to the thread at `address`.
    pub fn permit(
        &self,
        tx: ReadTx,
        action: Action,
        address: &Address,
        grant: Option<&str>,
    ) -> Result<Permit<Reachable>> {
        let here = address.environment == tx.service.environment;
        let thread = if here { tx.db.get(&THREADS, &address.thread)? } else { None };
        let target =
            thread.as_ref().map_or_else(|| Target::Unknown(address.clone()), |it| Target::Thread(party(tx, it)));
        let reachable = thread.map_or_else(|| Reachable::Abroad(address.clone()), Reachable::Here);
        match self.ask(tx, &self.question(action, target, grant), reachable)? {
            Permit { target: Reachable::Abroad(_), .. } if here => Err(Refusal::no_such_thread()),
            permit => Ok(permit),
        }
    }

    /// As `permit`, for what can only be done to a thread of this environment.
    pub fn permit_here(
        &self,
        tx: ReadTx,
        action: Action,
        address: &Address,
        grant: Option<&str>,
    ) -> Result<Permit<Thread>> {
        match self.permit(tx, action, address, grant)?.placed() {
            Placed::Here(permit) => Ok(permit),
            Placed::Abroad(_) => Err(Refusal::no_such_thread()),
        }
    }

    pub fn permit_list(&self, tx: ReadTx, project: &ProjectId, grant: Option<&str>) -> Result<Permit<ProjectId>> {
        let target = if tx.db.has(&PROJECTS, project)? { Target::Project(project.clone()) } else { Target::Nothing };
        self.ask(tx, &self.question(Action::List, target, grant), project.clone())
    }
}

#[derive(Debug)]
pub(crate) enum Reachable {
    Here(Thread),
    /// A sender in another environment, which can only be replied to.
    Abroad(Address),
}

/// Proof that the access check allowed a call on `T`, in the transaction at hand.
#[derive(Debug)]
#[must_use]
pub(crate) struct Permit<T> {
    target: T,
    allowed: Allowed,
    origin: Option<Presented>,
}

impl<T> Permit<T> {
    pub fn target(&self) -> &T {
        &self.target
    }

    pub fn allowed(&self) -> &Allowed {
        &self.allowed
    }

    pub fn grant_id(&self) -> Option<GrantId> {
        self.allowed.grant().map(|grant| grant.id().clone())
    }

    /// For a call across a link: the source's grant.
    pub fn origin(&self) -> Option<&Presented> {
        self.origin.as_ref()
    }

    /// The grant's id as the caller knows it.
    pub fn callers_grant_id(&self) -> Option<GrantId> {
        let held_abroad = self.origin().filter(|_| matches!(self.allowed.basis, Basis::Grant(_)));
        held_abroad.map(|origin| origin.grant_id.clone()).or_else(|| self.grant_id())
    }

    pub fn ceiling(&self) -> Modes {
        self.allowed.ceiling
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.allowed.grant()?.scope().expires_at()
    }
}

/// A permit for a thread, by where that thread is.
pub(crate) enum Placed {
    Here(Permit<Thread>),
    Abroad(Permit<Address>),
}

impl Permit<Reachable> {
    pub fn placed(self) -> Placed {
        let Self { target, allowed, origin } = self;
        match target {
            Reachable::Here(target) => Placed::Here(Permit { target, allowed, origin }),
            Reachable::Abroad(target) => Placed::Abroad(Permit { target, allowed, origin }),
        }
    }
}
