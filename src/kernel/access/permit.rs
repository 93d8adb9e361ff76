//! Proof that the access check allowed one action in one transaction. Only `access` can make a permit.

use std::{marker::PhantomData, ops::Deref};

use super::presented::Presented;
use crate::{
    grant::{Allowed, Basis},
    model::{
        Address, Body, GrantId, Holds, Modes, ProjectId, Run, SendMode, Sender, Source, Thread, ThreadId, Timestamp,
    },
};

/// It dereferences to the action `A`, which cannot be changed, and it cannot outlive its transaction.
#[derive(Debug)]
#[must_use]
pub(crate) struct Permit<'tx, A> {
    action: A,
    authority: Authority,
    transaction: PhantomData<&'tx ()>,
}

/// The grant behind a permit, if it needed one.
#[derive(Debug, Default)]
pub(super) struct Authority {
    pub grant: Option<GrantId>,
    pub callers_grant: Option<GrantId>,
    pub origin: Option<Presented>,
    pub expires_at: Option<Timestamp>,
    pub has_budget: bool,
}

impl Authority {
    pub fn of(allowed: &Allowed, origin: Option<Presented>) -> Self {
        let grant = allowed.grant().map(|grant| grant.id().clone());
        let remote_holder = origin.as_ref().filter(|_| matches!(allowed.basis, Basis::Grant(_)));
        Self {
            callers_grant: remote_holder.map(|origin| origin.grant_id.clone()).or_else(|| grant.clone()),
            expires_at: allowed.grant().and_then(|grant| grant.scope().expires_at()),
            has_budget: allowed.grant().is_some_and(|grant| grant.scope().max_tasks().is_some()),
            grant,
            origin,
        }
    }

    /// What a message of `sender`'s keeps of it.
    pub fn source(&self, sender: Sender) -> Source {
        let origin_grant = self.origin.as_ref().map(|origin| origin.grant_id.clone());
        Source { sender, grant: self.grant.clone(), origin_grant }
    }
}

impl<A> Permit<'_, A> {
    pub(super) fn new(action: A, authority: Authority) -> Self {
        Self { action, authority, transaction: PhantomData }
    }

    /// The grant's id in this environment.
    pub fn grant_id(&self) -> Option<&GrantId> {
        self.authority.grant.as_ref()
    }

    /// The grant's id as the caller knows it.
    pub fn callers_grant_id(&self) -> Option<GrantId> {
        self.authority.callers_grant.clone()
    }

    /// For a call across a link: the source's grant.
    pub fn origin(&self) -> Option<&Presented> {
        self.authority.origin.as_ref()
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.authority.expires_at
    }

    /// Whether its grant bounds the number of tasks.
    pub fn has_budget(&self) -> bool {
        self.authority.has_budget
    }
}

impl<A> Deref for Permit<'_, A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.action
    }
}

#[derive(Debug)]
pub(crate) struct ListThreads {
    pub project: ProjectId,
}

#[derive(Debug)]
pub(crate) struct ReadThread {
    pub thread: Thread,
}

#[derive(Debug)]
pub(crate) struct WaitForRun {
    pub thread: Thread,
}

#[derive(Debug)]
pub(crate) struct InterruptRun {
    pub thread: Thread,
    pub by: Sender,
}

/// Cancelling a run that the caller sent.
#[derive(Debug)]
pub(crate) struct CancelRun {
    pub thread: ThreadId,
    pub run: Run,
    pub by: Address,
}

/// Making the thread `first_message.to` in `project`, with `modes`.
#[derive(Debug)]
pub(crate) struct StartThread {
    pub project: ProjectId,
    pub modes: Modes,
    pub by: Address,
    /// The grant of the task that the caller is working on, if that came from another project.
    pub for_grant: Option<GrantId>,
    pub first_message: Deliver,
}

impl<'tx> Permit<'tx, StartThread> {
    pub(in crate::kernel) fn into_first_message(self) -> Permit<'tx, Deliver> {
        Permit::new(self.action.first_message, self.authority)
    }
}

/// Storing one message for a thread. It is the whole decision: the holder adds only the content.
#[derive(Debug)]
pub(crate) struct Deliver {
    pub to: Address,
    /// The kind of message, and its author.
    pub body: Body,
    /// The broadest modes in which the message may start work. None where any may.
    pub ceiling: Option<Modes>,
    /// What holds it from the start.
    pub holds: Holds,
    pub mode: Option<SendMode>,
    /// Whether the author is to be sent the result.
    pub wants_result: bool,
    /// Whether the author holds the grant, so that the recipient may reply.
    pub is_from_holder: bool,
}

impl Deliver {
    /// A message that waits its turn and has no ceiling.
    pub(super) fn queued(to: Address, body: Body) -> Self {
        let mode = Some(SendMode::Queue);
        Self { to, body, ceiling: None, holds: Holds::NONE, mode, wants_result: false, is_from_holder: false }
    }
}
