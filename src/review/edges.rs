//! Puts to the access check every call that could succeed, and makes an edge of each that would.

use super::{
    graph::{End, Flow, Ground, Node},
    load::Snapshot,
    world::{Class, World},
};
use crate::{
    grant::{Action, Allowed, Basis, Party, Target, VerifiedGrant},
    kernel::{
        ReadTx, Result,
        access::{self, AccessRequest, GrantSelector, Inquiry, TaskCount},
        context::unless_refused,
        links::collect,
        mailbox::plan::{Candidate, Mailbox, Plan, Trigger, plan},
        store::tables::Holder,
    },
    model::{Address, EnvironmentId, InteractionMode, Modes, ProjectId, RuntimeMode, ThreadId},
};

const SEND: Action = Action::Send(None);

/// The access check, for calls under one grant or under none.
#[derive(Clone, Copy)]
struct Check<'a> {
    tx: ReadTx<'a>,
    /// The one that decides.
    environment: &'a EnvironmentId,
    grant: Option<&'a VerifiedGrant>,
    /// What that grant has used of its budget.
    tasks_used: u64,
    ground: Ground,
    /// Two ids that no thread has, under which a class is put to the access check.
    probes: &'a [ThreadId; 2],
}

/// One side of the calls that are tried: the same threads as callers and as targets, where their modes may differ.
struct Side {
    end: End,
    caller: Party,
    target: Target,
    archived: bool,
}

impl Check<'_> {
    /// A fault fails the review, which would otherwise leave an edge out.
    fn decide(&self, request: AccessRequest) -> Result<Option<Allowed>> {
        unless_refused(match self.grant {
            Some(grant) => {
                Inquiry::for_analysis(self.tx).decide_under(&request, self.environment, grant, self.tasks_used)
            }
            None => Inquiry::for_analysis(self.tx).decide_unpaused(&request),
        })
    }

    fn call(&self, caller: &Party, action: Action, target: &Target) -> Result<Option<Allowed>> {
        self.decide(AccessRequest::new(caller.clone(), action, target.clone()))
    }

    /// A reply or a question to a sender whose message may not have been sent yet.
    fn call_back(&self, caller: &Party, action: Action, sender: &Target) -> Result<Option<Allowed>> {
        let request = AccessRequest::new(caller.clone(), action, sender.clone());
        self.decide(AccessRequest { vouched_reply: self.grant.is_some(), ..request })
    }

    /// A thread that stands for all those of `project` in `modes`.
    fn probe(&self, which: usize, project: &ProjectId, modes: Modes) -> Party {
        Party::new(Address::new(self.environment.clone(), self.probes[which].clone()), project.clone(), modes)
    }

    fn class(&self, which: usize, project: &ProjectId, class: &Class) -> Side {
        let (caller, target) =
            (self.probe(which, project, class.sender_modes), self.probe(which, project, class.modes));
        Side { end: class.end, caller, target: Target::Thread(target), archived: class.archived }
    }

    /// The flows from `far` to `near` that need no message.
    fn readings(&self, near: &Party, far: &Target) -> Result<impl Iterator<Item = Flow> + use<>> {
        let flow = |action, flow| self.call(near, action, far).map(|allowed| allowed.map(|_| flow));
        Ok([flow(Action::Read, Flow::Read)?, flow(Action::Wait, Flow::Wait)?].into_iter().flatten())
    }

    /// The flows from `far` to `near` once `near` has sent it a message.
    fn returns(&self, near: &Side, far: &Side) -> Result<Vec<Flow>> {
        let mut flows = Vec::new();
        // Within a project, a reply is a message like any other.
        if self.grant.is_some() {
            flows.extend(self.call_back(&far.caller, SEND, &near.target)?.and_then(|it| message_flow(&it, near)));
        }
        let expected = self.call(&near.caller, Action::send(None, true), &far.target)?.is_some();
        flows.extend(expected.then_some(Flow::Result));
        if let Some(allowed) = self.call_back(&far.caller, Action::Ask, &near.target)? {
            flows.extend(
                starts_work(Candidate::question(&allowed, expected), near).filter(|&it| it).map(|_| Flow::Question),
            );
        }
        Ok(flows)
    }
}

/// Whether a message starts work in an idle thread, or is held. None if that thread takes no message.
fn starts_work(message: Candidate, to: &Side) -> Option<bool> {
    // Another environment holds a message, or not, by modes that are not known here.
    let modes = if let Target::Thread(recipient) = &to.target { recipient.modes } else { Modes::NARROWEST };
    let planned = plan(message, Trigger::Arrived(None), &Mailbox { archived: to.archived, ..Mailbox::empty(modes) });
    planned.ok().map(|plan| !matches!(plan, Plan::Hold(_)))
}

fn message_flow(allowed: &Allowed, to: &Side) -> Option<Flow> {
    Some(match (starts_work(Candidate::sent(allowed), to)?, &allowed.basis) {
        (false, _) => Flow::HeldReply,
        (true, Basis::Reply(_)) => Flow::Reply,
        (true, _) => Flow::Send,
    })
}

impl World {
    pub fn of(tx: ReadTx, snapshot: Snapshot) -> Result<Self> {
        let (mut world, probes) = (Self::without_edges(snapshot)?, [ThreadId::generate(), ThreadId::generate()]);
        let check = Check {
            tx,
            environment: &tx.context.environment,
            grant: None,
            tasks_used: 0,
            ground: Ground::OwnProject,
            probes: &probes,
        };
        // Starts come first, since the threads that they make can then be reached like any other.
        world.add_own_starts(check)?;
        world.for_each_grant(check, Self::add_starts)?;
        world.add_own_projects(check)?;
        world.add_attachments(check)?;
        world.for_each_grant(check, Self::add_grant_edges)?;
        Ok(world)
    }

    fn for_each_grant(&mut self, check: Check, add: fn(&mut Self, Check, usize) -> Result<()>) -> Result<()> {
        for position in 0..self.grants.len() {
            let (token, there) =
                (self.grants[position].token.clone(), self.grants[position].summary.environment_id.clone());
            let environment = there.as_ref().unwrap_or(check.environment);
            let (tasks_used, ground) = (self.grants[position].tasks_used, Ground::Grant(position));
            add(self, Check { environment, grant: Some(&token), tasks_used, ground, ..check }, position)?;
        }
        Ok(())
    }

    fn thread(&self, tx: ReadTx, node: Node) -> Side {
        let thread = &self.threads[node];
        let (caller, target) = (access::caller_party(tx, thread), Target::Thread(access::party(tx, thread)));
        Side { end: End::One(node), caller, target, archived: thread.archived }
    }

    fn holder(&self, check: Check, grant: usize, project: &ProjectId) -> Side {
        let node = self.grants[grant].node;
        let Holder::Environment(source) = &self.grants[grant].holder else { return self.thread(check.tx, node) };
        // It vouches for its own threads' modes, so it can claim any.
        let caller = Check { environment: source, ..check }.probe(0, project, Modes::BROADEST);
        Side { end: End::One(node), target: Target::Unknown(caller.address.clone()), caller, archived: false }
    }

    fn add_start(&mut self, check: Check, near: &Side, project: &ProjectId) -> Result<()> {
        if let Some(allowed) = check.call(&near.caller, Action::Start, &Target::Project(project.clone()))? {
            let started = self.started(project, allowed.ceiling);
            self.graph.add_edge(near.end, started, Flow::Start, check.ground);
        }
        Ok(())
    }

    fn add_own_starts(&mut self, check: Check) -> Result<()> {
        for node in 0..self.threads.len() {
            let near = self.thread(check.tx, node);
            if !near.archived {
                self.add_start(check, &near, &near.caller.project)?;
            }
        }
        Ok(())
    }

    fn add_starts(&mut self, check: Check, grant: usize) -> Result<()> {
        if self.lists(grant, Action::Start) && self.grants[grant].summary.environment_id.is_none() {
            for project in &self.grants[grant].summary.terms.target_project_ids.clone() {
                self.add_start(check, &self.holder(check, grant, project), project)?;
            }
        }
        Ok(())
    }

    /// A grant's terms only say where it is worth asking.
    fn lists(&self, grant: usize, action: Action) -> bool {
        action.needs().iter().all(|it| self.grants[grant].summary.terms.operations.contains(it))
    }

    fn add_own_projects(&mut self, check: Check) -> Result<()> {
        for (project, classes) in self.classes.clone() {
            for class in classes.iter().filter(|class| !class.archived) {
                self.add_project(check, &check.class(0, &project, class), &project)?;
            }
        }
        Ok(())
    }

    /// The edges between `near` and the threads of `project`.
    fn add_project(&mut self, check: Check, near: &Side, project: &ProjectId) -> Result<()> {
        let may_cancel = matches!(check.ground, Ground::Grant(grant) if self.lists(grant, Action::Cancel));
        for class in self.classes.get(project).into_iter().flatten() {
            let far = check.class(1, project, class);
            for flow in check.readings(&near.caller, &far.target)? {
                self.graph.add_edge(far.end, near.end, flow, check.ground);
            }
            // The run may have been sent under another grant, or under one that has ended.
            if may_cancel && !far.archived && check.call(&near.caller, Action::Cancel, &far.target)?.is_some() {
                self.graph.add_edge(near.end, far.end, Flow::Cancel, check.ground);
            }
            let sent = check.call(&near.caller, SEND, &far.target)?;
            let Some(flow) = sent.and_then(|it| message_flow(&it, &far)) else { continue };
            self.graph.add_edge(near.end, far.end, flow, check.ground);
            for flow in check.returns(near, &far)? {
                self.graph.add_edge(far.end, near.end, flow, check.ground);
            }
        }
        Ok(())
    }

    fn add_attachments(&mut self, check: Check) -> Result<()> {
        for (reader, thread) in self.threads.iter().enumerate().filter(|(_, thread)| !thread.archived) {
            let mut attached = check.tx.db.attachments(&thread.id).into_vec()?;
            attached.dedup();
            for &read in attached.iter().filter_map(|id| self.nodes.get(id)) {
                let (near, far) = (self.thread(check.tx, reader), self.thread(check.tx, read));
                let allowed = check.call(&near.caller, Action::Read, &far.target)?;
                if allowed.is_some_and(|allowed| matches!(allowed.basis, Basis::Attachment)) {
                    self.graph.add_edge(far.end, near.end, Flow::Read, Ground::Attachment);
                }
            }
        }
        Ok(())
    }

    fn add_grant_edges(&mut self, check: Check, grant: usize) -> Result<()> {
        let is_remote = self.grants[grant].summary.environment_id.is_some();
        for project in &self.grants[grant].summary.terms.target_project_ids.clone() {
            let near = self.holder(check, grant, project);
            if is_remote {
                self.add_remote(check, grant, &near, project)?
            } else {
                self.add_project(check, &near, project)?
            }
        }
        if is_remote { Ok(()) } else { self.add_rights(check, grant) }
    }

    /// Rights to reply that messages have given already. They outlast the right to send.
    fn add_rights(&mut self, check: Check, grant: usize) -> Result<()> {
        let Some(id) = self.grants[grant].summary.id.clone() else { return Ok(()) };
        for messaged in check.tx.db.messaged(&id) {
            let messaged = messaged?;
            let far = self.nodes.get(&messaged.thread).map(|&node| self.thread(check.tx, node));
            let Some(far) = far.filter(|far| !far.archived) else { continue };
            let mut near = self.holder(check, grant, &far.caller.project);
            if let Target::Unknown(sender) = &mut near.target {
                *sender = messaged.sender;
            }
            // The store knows which rights have ended, and the token at hand what a preview supposes.
            let request = AccessRequest::new(far.caller.clone(), SEND, near.target.clone());
            let stored = AccessRequest { using: GrantSelector::Id(id.to_string()), tasks: TaskCount::Zero, ..request };
            let allowed = unless_refused(Inquiry::for_analysis(check.tx).decide_unpaused(&stored))?
                .and(check.call_back(&far.caller, SEND, &near.target)?);
            if let Some(flow) = allowed.and_then(|it| message_flow(&it, &near)) {
                self.graph.add_edge(far.end, near.end, flow, check.ground);
            }
        }
        Ok(())
    }

    /// The threads over there are not known, so one of each kind is supposed.
    fn add_remote(&mut self, check: Check, grant: usize, near: &Side, project: &ProjectId) -> Result<()> {
        let (there, target) = (check.environment, |modes| Target::Thread(check.probe(1, project, modes)));
        for flow in check.readings(&near.caller, &target(Modes::BROADEST))? {
            let read = self.project_abroad(there, project, None);
            self.graph.add_edge(End::One(read), near.end, flow, check.ground);
        }
        let kinds =
            RuntimeMode::ALL.iter().flat_map(|&it| InteractionMode::ALL.iter().map(move |&to| Modes::new(it, to)));
        let broadest = |action| -> Result<Option<Modes>> {
            let allowed = |modes| Ok(check.call(&near.caller, action, &target(modes))?.map(|_| modes));
            kinds.clone().rev().map(allowed).find_map(Result::transpose).transpose()
        };
        if self.lists(grant, Action::Cancel)
            && let Some(modes) = broadest(Action::Cancel)?
        {
            let far = End::One(self.project_abroad(there, project, Some(modes)));
            self.graph.add_edge(near.end, far, Flow::Cancel, check.ground);
        }
        let id = self.grants[grant].summary.id.as_ref();
        let mut messaged = id.map_or(Ok(false), |id| collect::was_used(check.tx, id))?;
        if let Some(modes) = broadest(SEND)? {
            let far = End::One(self.project_abroad(there, project, Some(modes)));
            self.graph.add_edge(near.end, far, Flow::Send, check.ground);
            // Only this side knows whether the holder may start threads.
            if self.threads[self.grants[grant].node].may_start_threads()
                && check.call(&near.caller, Action::Start, &Target::Project(project.clone()))?.is_some()
            {
                self.graph.add_edge(near.end, far, Flow::Start, check.ground);
            }
            messaged = true;
        }
        if messaged {
            // The other side says who replies and in which modes, so it can claim the broadest that is believed.
            let caller = check.probe(1, project, access::believed_modes(&self.grants[grant].token, Modes::BROADEST));
            let far = Side {
                end: End::One(self.environment(there)),
                caller,
                target: target(Modes::NARROWEST),
                archived: false,
            };
            for flow in check.returns(near, &far)? {
                self.graph.add_edge(far.end, near.end, flow, check.ground);
            }
        }
        Ok(())
    }
}
