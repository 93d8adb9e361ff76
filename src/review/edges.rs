//! Puts to the access check every call that could succeed, and makes an edge of each that would.

use super::{
    graph::{End, Flow, Ground, Node},
    world::{Class, World},
};
use crate::{
    grant::{Action, Allowed, Basis, Claim, Party, Request, Target, VerifiedGrant},
    model::{Address, EnvironmentId, GrantId, InteractionMode, Modes, ProjectId, RuntimeMode},
    service::{
        ReadTx, Result,
        access::{self, AccessRequest, GrantSelector},
        context::unless_refused,
        links::collect,
        mailbox::plan::{Candidate, Mailbox, Plan, Trigger, plan},
    },
    store::tables::{ATTACHMENTS, Holder, MESSAGED},
};

const SEND: Action = Action::Send(None);

/// Who is asked about a grant.
pub(super) enum Judge {
    /// The access check, as for any call that names the grant.
    Stored(GrantId),
    /// The rules that the access check asks, for a grant that is not stored or that another environment decides.
    Token(VerifiedGrant),
}

impl Judge {
    /// `environment` is the one that decides.
    fn ask(&self, tx: ReadTx, environment: &EnvironmentId, request: AccessRequest) -> Result<Option<Allowed>> {
        match self {
            Self::Stored(id) => ask(tx, &AccessRequest { using: GrantSelector::Id(id.to_string()), ..request }),
            Self::Token(grant) => {
                let claim = if request.vouched_reply { Claim::replier } else { Claim::holder };
                let request = Request::new(environment.clone(), request.caller, request.action, request.target);
                unless_refused(request.decide([Ok(claim(grant.clone()))], &tx, tx.now))
            }
        }
    }
}

/// A fault fails the review, which would otherwise leave an edge out.
fn ask(tx: ReadTx, request: &AccessRequest) -> Result<Option<Allowed>> {
    unless_refused(request.decide_unpaused(tx))
}

fn call(caller: &Party, action: Action, target: &Party) -> AccessRequest {
    AccessRequest::new(caller.clone(), action, Target::Thread(target.clone()))
}

/// A reply to a message that may not have been sent yet.
fn reply(replier: &Party, sender: &Party) -> AccessRequest {
    AccessRequest { vouched_reply: true, ..call(replier, SEND, sender) }
}

/// What an allowed message does in an idle thread that has `modes`. None if that thread takes no message.
fn message_flow(allowed: &Allowed, modes: Modes, archived: bool) -> Option<Flow> {
    let planned =
        plan(Candidate::sent(allowed), Trigger::Arrived(None), &Mailbox { archived, ..Mailbox::empty(modes) });
    Some(match (planned.ok()?, &allowed.basis) {
        (Plan::Hold(_), _) => Flow::HeldReply,
        (_, Basis::Reply(_)) => Flow::Reply,
        _ => Flow::Send,
    })
}

/// The modes of a reply's recipient. Another environment holds a reply, or not, by modes that are not known here.
fn recipient_modes(request: &AccessRequest) -> Modes {
    if let Target::Thread(recipient) = &request.target { recipient.modes } else { Modes::NARROWEST }
}

impl World {
    /// A thread that stands for all those of `project` in `modes`.
    fn probe(&self, which: usize, environment: &EnvironmentId, project: &ProjectId, modes: Modes) -> Party {
        Party::new(Address::new(environment.clone(), self.probes[which].clone()), project.clone(), modes)
    }

    fn caller(&self, tx: ReadTx, node: Node) -> Party {
        access::caller_party(tx, &self.threads[node])
    }

    pub fn add_own_projects(&mut self, tx: ReadTx) -> Result<()> {
        let here = &tx.context.environment;
        for (project, classes) in &self.classes {
            for (from, to) in
                classes.iter().filter(|it| !it.archived).flat_map(|it| classes.iter().map(move |to| (it, to)))
            {
                let (caller, target) =
                    (self.probe(0, here, project, from.modes), self.probe(1, here, project, to.modes));
                let allowed = ask(tx, &call(&caller, SEND, &target))?;
                if let Some(flow) = allowed.and_then(|it| message_flow(&it, to.modes, to.archived)) {
                    self.graph.add_edge(from.end, to.end, flow, Ground::OwnProject);
                }
                for (action, flow) in [(Action::Read, Flow::Read), (Action::Wait, Flow::Wait)] {
                    if ask(tx, &call(&caller, action, &target))?.is_some() {
                        self.graph.add_edge(to.end, from.end, flow, Ground::OwnProject);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn add_attachments(&mut self, tx: ReadTx) -> Result<()> {
        for (reader, thread) in self.threads.iter().enumerate().filter(|(_, thread)| !thread.archived) {
            let mut attached = tx.db.scan(&ATTACHMENTS, &thread.id).into_vec()?;
            attached.dedup();
            for &read in attached.iter().filter_map(|id| self.nodes.get(id)) {
                let allowed =
                    ask(tx, &call(&self.caller(tx, reader), Action::Read, &access::party(tx, &self.threads[read])))?;
                if allowed.is_some_and(|allowed| matches!(allowed.basis, Basis::Attachment)) {
                    self.graph.add_edge(End::One(read), End::One(reader), Flow::Read, Ground::Attachment);
                }
            }
        }
        Ok(())
    }

    /// The edges of the grant at this position. Its scope only says where to ask.
    pub fn add_edges(&mut self, tx: ReadTx, grant: usize, judge: &Judge) -> Result<()> {
        let (holder, node) = (self.grants[grant].holder.clone(), self.grants[grant].node);
        for project in &self.grants[grant].summary.terms.target_project_ids.clone() {
            match &holder {
                Holder::Thread(_) => self.add_project(tx, grant, judge, &self.caller(tx, node), project)?,
                // It vouches for its own threads' modes, so it can claim any.
                Holder::Environment(source) => {
                    self.add_project(tx, grant, judge, &self.probe(0, source, project, Modes::BROADEST), project)?;
                }
                Holder::Remote { environment, .. } => self.add_remote(tx, grant, judge, environment, project)?,
            }
        }
        match (judge, holder) {
            (Judge::Stored(id), Holder::Thread(_) | Holder::Environment(_)) => self.add_rights(tx, grant, id),
            _ => Ok(()),
        }
    }

    fn add_project(
        &mut self,
        tx: ReadTx,
        grant: usize,
        judge: &Judge,
        caller: &Party,
        project: &ProjectId,
    ) -> Result<()> {
        let (here, holder, ground) = (&tx.context.environment, End::One(self.grants[grant].node), Ground::Grant(grant));
        for &Class { end, modes, archived } in self.classes.get(project).into_iter().flatten() {
            let target = self.probe(1, here, project, modes);
            for (action, flow) in [(Action::Read, Flow::Read), (Action::Wait, Flow::Wait)] {
                if judge.ask(tx, here, call(caller, action, &target))?.is_some() {
                    self.graph.add_edge(end, holder, flow, ground);
                }
            }
            let allowed = judge.ask(tx, here, call(caller, SEND, &target))?;
            let Some(flow) = allowed.and_then(|it| message_flow(&it, modes, archived)) else { continue };
            self.graph.add_edge(holder, end, flow, ground);
            let mut request = reply(&target, caller);
            if caller.address.environment != *here {
                request.target = Target::Unknown(caller.address.clone());
            }
            let modes = recipient_modes(&request);
            if let Some(flow) = judge.ask(tx, here, request)?.and_then(|it| message_flow(&it, modes, false)) {
                self.graph.add_edge(end, holder, flow, ground);
            }
        }
        Ok(())
    }

    /// Rights to reply that messages have given already. They outlast the right to send.
    fn add_rights(&mut self, tx: ReadTx, grant: usize, id: &GrantId) -> Result<()> {
        let holder = self.grants[grant].node;
        for messaged in tx.db.scan(&MESSAGED, id) {
            let messaged = messaged?;
            let Some(&replier) = self.nodes.get(&messaged.thread).filter(|&&node| !self.threads[node].archived) else {
                continue;
            };
            let sender = self.threads.get(holder).map(|thread| Target::Thread(access::party(tx, thread)));
            let request =
                AccessRequest::new(self.caller(tx, replier), SEND, sender.unwrap_or(Target::Unknown(messaged.sender)));
            let request = AccessRequest { using: GrantSelector::Id(id.to_string()), ..request };
            if let Some(flow) = ask(tx, &request)?.and_then(|it| message_flow(&it, recipient_modes(&request), false)) {
                self.graph.add_edge(End::One(replier), End::One(holder), flow, Ground::Grant(grant));
            }
        }
        Ok(())
    }

    /// The threads over there are not known, so one of each kind is supposed.
    fn add_remote(
        &mut self,
        tx: ReadTx,
        grant: usize,
        judge: &Judge,
        there: &EnvironmentId,
        project: &ProjectId,
    ) -> Result<()> {
        let (node, ground) = (self.grants[grant].node, Ground::Grant(grant));
        let (caller, broadest) = (self.caller(tx, node), self.probe(1, there, project, Modes::BROADEST));
        for (action, flow) in [(Action::Read, Flow::Read), (Action::Wait, Flow::Wait)] {
            if judge.ask(tx, there, call(&caller, action, &broadest))?.is_some() {
                let read = self.project_abroad(there, project, None);
                self.graph.add_edge(End::One(read), End::One(node), flow, ground);
            }
        }
        let kinds =
            RuntimeMode::ALL.iter().flat_map(|&it| InteractionMode::ALL.iter().map(move |&to| Modes::new(it, to)));
        let mut messaged = self.grants[grant].summary.id.as_ref().map_or(Ok(false), |id| collect::was_used(tx, id))?;
        for modes in kinds.rev() {
            if judge.ask(tx, there, call(&caller, SEND, &self.probe(1, there, project, modes)))?.is_some() {
                let target = self.project_abroad(there, project, Some(modes));
                self.graph.add_edge(End::One(node), End::One(target), Flow::Send, ground);
                messaged = true;
                break;
            }
        }
        // The other side says who replies and in which modes, so it can claim the broadest that is believed.
        let Judge::Token(token) = judge else { return Ok(()) };
        let replier = self.probe(1, there, project, access::believed_modes(token, Modes::BROADEST));
        let allowed = judge.ask(tx, there, reply(&replier, &caller))?.filter(|_| messaged);
        if let Some(flow) = allowed.and_then(|it| message_flow(&it, caller.modes, false)) {
            let whole = self.environment(there);
            self.graph.add_edge(End::One(whole), End::One(node), flow, ground);
        }
        Ok(())
    }
}
