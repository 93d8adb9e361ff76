//! An authenticated caller, and the permits for its own calls.

use std::{collections::BTreeSet, marker::PhantomData, sync::Arc};

use super::{
    permit::{Authority, CancelRun, Deliver, InterruptRun, ListThreads, Permit, ReadThread, StartThread, WaitForRun},
    presented::{self, Presented, UseReport},
    request::{AccessRequest, GrantSelector, TaskCount, caller_party, party},
};
use crate::{
    grant::{Action, Allowed, Basis, Denial, Party, Refused, Target},
    kernel::{
        ReadTx, Refusal, Result, WriteTx,
        context::{questions, threads, unless_refused},
        grants::tasks,
        identity::credentials::ThreadCredential,
        store::tables::{self, PROJECTS, REACH, Reach, THREADS},
    },
    model::{
        Address, Asked, Body, EnvironmentId, InteractionMode, Message, MessageKind, Modes, ProjectId, RemoteThread,
        Run, RunId, SendMode, Sender, Thread, ThreadId, Timestamp,
    },
};

/// Someone who was authenticated as a thread.
#[derive(Clone, Debug)]
pub(crate) enum Caller {
    Thread(ThreadCredential),
    /// A thread of a linked environment, whose identity key signed the request. That environment is trusted only for
    /// which of its threads is calling, and that thread's modes.
    Remote {
        environment: EnvironmentId,
        thread: RemoteThread,
        grants: Arc<[Presented]>,
        uses: UseReport,
    },
}

impl Caller {
    /// For what only a thread of this environment can do.
    pub fn credential(&self) -> Result<&ThreadCredential> {
        match self {
            Self::Thread(credential) => Ok(credential),
            Self::Remote { .. } => Err(Refusal::invalid("that tool cannot be called across a link")),
        }
    }
}

/// A caller, as it is in one transaction.
#[derive(Debug)]
pub(crate) struct Actor<'tx> {
    party: Party,
    title: String,
    /// Its record, if it is of this environment.
    thread: Option<Thread>,
    using: GrantSelector,
    /// Whether an allowed call is counted for the audit log.
    counted: bool,
    /// Set for a caller of another environment.
    uses: Option<UseReport>,
    transaction: PhantomData<&'tx ()>,
}

impl<'tx> Actor<'tx> {
    /// `grant` is the id that the caller named, if it named one.
    pub fn reading(tx: ReadTx<'tx>, caller: &Caller, grant: Option<&str>) -> Result<Self> {
        Self::load(tx, caller, grant)
    }

    pub fn writing(tx: &WriteTx<'tx>, caller: &Caller, grant: Option<&str>) -> Result<Self> {
        Self::load(tx.read(), caller, grant)
    }

    /// The thread whose agent has just ended a question's run, which answers the question.
    pub(super) fn answering(tx: &WriteTx<'tx>, thread: Thread) -> Self {
        let party = caller_party(tx.read(), &thread);
        let title = thread.title.clone();
        Self {
            party,
            title,
            thread: Some(thread),
            using: GrantSelector::Any,
            counted: true,
            uses: None,
            transaction: PhantomData,
        }
    }

    fn load(tx: ReadTx, caller: &Caller, grant: Option<&str>) -> Result<Self> {
        let (party, title, thread, using) = match caller {
            Caller::Thread(credential) => {
                let thread = credential.active_thread(tx)?;
                let using = grant.map_or(GrantSelector::Any, |id| GrantSelector::Id(id.into()));
                (caller_party(tx, &thread), thread.title.clone(), Some(thread), using)
            }
            Caller::Remote { environment, thread, grants, .. } => {
                let address = Address::new(environment.clone(), thread.thread_id.clone());
                let party = Party::new(address, thread.project_id.clone(), thread.modes);
                (party, thread.title.clone(), None, GrantSelector::Presented(Arc::clone(grants)))
            }
        };
        let uses = if let Caller::Remote { uses, .. } = caller { Some(Arc::clone(uses)) } else { None };
        Ok(Self { party, title, thread, using, counted: true, uses, transaction: PhantomData })
    }

    /// With `false`, for a call that was counted when it began and is now authorized again. A refusal always counts.
    pub fn counted(self, counted: bool) -> Self {
        Self { counted, ..self }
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

    pub fn shares_project_with(&self, other: &Thread) -> bool {
        self.thread.as_ref().is_some_and(|own| own.project == other.project)
    }

    fn sender(&self) -> Sender {
        Sender { address: self.party.address.clone(), project: self.party.project.clone(), title: self.title.clone() }
    }

    /// A request by this caller. Deciding it gives no permit.
    pub fn request(&self, action: Action, target: Target) -> AccessRequest {
        AccessRequest { using: self.using.clone(), ..AccessRequest::new(self.party.clone(), action, target) }
    }

    /// Whether any grant of the caller's, named or not, lets it read the thread. A yes is a use of that grant.
    pub fn may_read(&self, tx: ReadTx, thread: &Thread) -> Result<bool> {
        Ok(self.read_basis(tx, thread)?.is_some())
    }

    /// What lets the caller read the thread, if anything does.
    pub fn read_basis(&self, tx: ReadTx, thread: &Thread) -> Result<Option<Basis>> {
        let mut request = self.request(Action::Read, Target::Thread(party(tx, thread)));
        if self.thread.is_some() {
            request.using = GrantSelector::Any;
        }
        let Some(allowed) = unless_refused(request.decide(tx))? else { return Ok(None) };
        self.use_authority(tx, &request, &allowed)?;
        Ok(Some(allowed.basis))
    }

    /// Records the use of the grant behind an allowed request, here and for the environment that presented it.
    fn use_authority(&self, tx: ReadTx, request: &AccessRequest, allowed: &Allowed) -> Result<Authority> {
        let origin = request.origin(tx, allowed)?;
        let usage = request.note_use(tx, allowed);
        if let (Some(uses), Some(origin), Some(usage)) = (&self.uses, &origin, usage) {
            uses.lock().entry(origin.grant_id.clone()).or_default().merge(&usage);
        }
        Ok(Authority::of(allowed, origin))
    }

    fn authorize(&self, tx: ReadTx, action: Action, target: Target) -> Result<(Allowed, Authority)> {
        self.authorize_request(tx, self.request(action, target))
    }

    fn authorize_request(&self, tx: ReadTx, request: AccessRequest) -> Result<(Allowed, Authority)> {
        let allowed = request.decide_counting_refusal(tx, None)?;
        if self.counted {
            request.count_allowed(tx, None, &allowed);
        }
        let authority = self.use_authority(tx, &request, &allowed)?;
        Ok((allowed, authority))
    }

    /// For an action on a thread of this environment.
    fn authorize_on(&self, tx: ReadTx, action: Action, address: &Address) -> Result<(Thread, Authority)> {
        let (thread, target) = find_target(tx, address)?;
        let (_, authority) = self.authorize(tx, action, target)?;
        Ok((thread.ok_or_else(Refusal::no_such_thread)?, authority))
    }

    pub fn permit_read(&self, tx: ReadTx, address: &Address) -> Result<Permit<'tx, ReadThread>> {
        let (thread, authority) = self.authorize_on(tx, Action::Read, address)?;
        Ok(Permit::new(ReadThread { thread }, authority))
    }

    pub fn permit_wait(&self, tx: ReadTx, address: &Address) -> Result<Permit<'tx, WaitForRun>> {
        let (thread, authority) = self.authorize_on(tx, Action::Wait, address)?;
        Ok(Permit::new(WaitForRun { thread }, authority))
    }

    pub fn permit_interrupt(&self, tx: ReadTx, address: &Address) -> Result<Permit<'tx, InterruptRun>> {
        let (thread, authority) = self.authorize_on(tx, Action::Interrupt, address)?;
        Ok(Permit::new(InterruptRun { thread, by: self.sender() }, authority))
    }

    /// For a message or a reply. Only a reply can be for a thread of another environment.
    pub fn permit_send(
        &self,
        tx: ReadTx,
        to: &Address,
        mode: Option<SendMode>,
        wants_result: bool,
    ) -> Result<Permit<'tx, Deliver>> {
        let (deliver, authority) = self.authorize_send(tx, to, mode, wants_result, TaskCount::Stored)?;
        Ok(Permit::new(deliver, authority))
    }

    /// For the answer to the open question `id` that `to` put to the caller. It is checked as a send.
    pub fn permit_answer(
        &self,
        tx: ReadTx,
        to: &Address,
        id: &RunId,
        wants_result: bool,
    ) -> Result<Permit<'tx, Deliver>> {
        let (deliver, authority) = self.authorize_answer(tx, to, id, wants_result)?;
        Ok(Permit::new(deliver, authority))
    }

    pub(super) fn authorize_answer(
        &self,
        tx: ReadTx,
        to: &Address,
        id: &RunId,
        wants_result: bool,
    ) -> Result<(Deliver, Authority)> {
        let question = questions::get_open(tx, to, self.address(), id)?.ok_or_else(questions::not_open)?;
        let (deliver, authority) = self.authorize_send(tx, to, Some(SendMode::Queue), wants_result, TaskCount::Zero)?;
        let from = authority.source(self.sender());
        let body = match deliver.body {
            _ if tx.db.need(&THREADS, &to.thread)?.active_run == Some(question.run) => {
                Body::Answer { from, question: id.clone() }
            }
            Body::Reply { .. } => Body::Reply { from, answers: Some(id.clone()) },
            _ => Body::Task { from, answers: Some(id.clone()) },
        };
        Ok((Deliver { body, ..deliver }, authority))
    }

    /// For a question to the sender of the caller's active run, which is given too.
    pub fn permit_question(&self, tx: ReadTx) -> Result<(Permit<'tx, Deliver>, Run)> {
        let task = self.active_run(tx)?;
        let (Some(asker), Some(task @ Run { message: Message { body: Body::Task { from, .. }, .. }, .. })) =
            (&self.thread, &task)
        else {
            return Err(Refusal::invalid(
                "You are not working on a task that another thread sent, so there is no sender to ask. Put the question \
                 in your answer.",
            ));
        };
        let to = &from.sender.address;
        let (allowed, authority) = self.authorize_message(tx, Action::Ask, to, TaskCount::Zero)?;
        let is_first = !tx.db.has(&questions::BY_RUN, &(asker.id.clone(), task.ordinal))?;
        // The task's result could have said the same, and no ceiling holds that.
        let is_expected = is_first && task.subscriber(to).is_some();
        let asked = Asked { run: task.id.clone(), number: None };
        let body = Body::Question { from: authority.source(self.sender()), asked };
        let deliver =
            Deliver { ceiling: (!is_expected).then_some(allowed.ceiling), ..Deliver::queued(to.clone(), body) };
        Ok((Permit::new(deliver, authority), task.clone()))
    }

    /// Refuses a caller that may no longer put questions to `to`. Gives the time until which it may.
    pub fn check_may_ask(&self, tx: ReadTx, to: &Address) -> Result<Option<Timestamp>> {
        Ok(self.authorize_message(tx, Action::Ask, to, TaskCount::Zero)?.1.expires_at)
    }

    fn active_run(&self, tx: ReadTx) -> Result<Option<Run>> {
        self.thread.as_ref().map_or(Ok(None), |thread| threads::active_run(tx, thread))
    }

    fn authorize_message(
        &self,
        tx: ReadTx,
        action: Action,
        to: &Address,
        tasks: TaskCount,
    ) -> Result<(Allowed, Authority)> {
        let (thread, target) = find_target(tx, to)?;
        let authorized = self.authorize_request(tx, AccessRequest { tasks, ..self.request(action, target) })?;
        if thread.is_none() && tx.context.is_local(to) {
            return Err(Refusal::no_such_thread());
        }
        Ok(authorized)
    }

    fn authorize_send(
        &self,
        tx: ReadTx,
        to: &Address,
        mode: Option<SendMode>,
        wants_result: bool,
        tasks: TaskCount,
    ) -> Result<(Deliver, Authority)> {
        let (allowed, authority) = self.authorize_message(tx, Action::send(mode, wants_result), to, tasks)?;
        let deliver = Deliver { mode, wants_result, ..self.message(to.clone(), &allowed, &authority) };
        Ok((deliver, authority))
    }

    fn message(&self, to: Address, allowed: &Allowed, authority: &Authority) -> Deliver {
        let from = authority.source(self.sender());
        let body = match allowed.basis {
            Basis::Reply(_) => Body::Reply { from, answers: None },
            Basis::OwnProject | Basis::Attachment | Basis::Grant(_) => Body::Task { from, answers: None },
        };
        let is_from_holder = matches!(allowed.basis, Basis::Grant(_));
        Deliver { ceiling: Some(allowed.ceiling), is_from_holder, ..Deliver::queued(to, body) }
    }

    /// For the new thread `id` in `project`, and its first message. `interaction` can only narrow its modes.
    pub fn permit_start(
        &self,
        tx: ReadTx,
        project: &ProjectId,
        id: &ThreadId,
        interaction: Option<InteractionMode>,
        wants_result: bool,
    ) -> Result<Permit<'tx, StartThread>> {
        let (allowed, authority) = self.authorize(tx, Action::start(wants_result), find_project(tx, project)?)?;
        let interaction = interaction.unwrap_or(allowed.ceiling.interaction);
        if interaction > allowed.ceiling.interaction {
            return Err(Refused::from(Denial::InteractionEscalation(interaction)).into());
        }
        let for_grant = self.active_run(tx)?.and_then(|run| run.holders_grant().cloned());
        for_grant.iter().try_for_each(|grant| tasks::check_room(tx, grant))?;
        let start = StartThread {
            project: project.clone(),
            modes: Modes::new(allowed.ceiling.runtime, interaction),
            by: self.address().clone(),
            for_grant,
            first_message: Deliver { wants_result, ..self.message(tx.context.address(id), &allowed, &authority) },
        };
        Ok(Permit::new(start, authority))
    }

    /// A run that the caller did not send is `run_not_found`, once the thread is known to be within its reach.
    pub fn permit_cancel(&self, tx: ReadTx, address: &Address, run: &str) -> Result<Permit<'tx, CancelRun>> {
        let run = run.parse().ok().map(|id| tables::run(tx.db, &address.thread, &id)).transpose()?.flatten();
        let own = run
            .filter(|run| run.message.kind() == MessageKind::Send && run.message.requester() == Some(self.address()));
        let action = if own.as_ref().is_some_and(|run| run.status().is_active()) {
            Action::Cancel
        } else {
            Action::CancelQueued
        };
        let (thread, authority) = self.authorize_on(tx, action, address)?;
        let run = own.ok_or_else(Refusal::no_such_run)?;
        Ok(Permit::new(CancelRun { thread: thread.id, run, by: self.address().clone() }, authority))
    }

    /// As `permit_wait`, for a list: a refusal is none, and is not counted.
    pub fn permit_wait_if_allowed(&self, tx: ReadTx, thread: Thread) -> Result<Option<Permit<'tx, WaitForRun>>> {
        let request = self.request(Action::Wait, Target::Thread(party(tx, &thread)));
        let Some(allowed) = unless_refused(request.decide(tx))? else { return Ok(None) };
        if self.counted {
            request.count_allowed(tx, None, &allowed);
        }
        Ok(Some(Permit::new(WaitForRun { thread }, self.use_authority(tx, &request, &allowed)?)))
    }

    pub fn permit_list(&self, tx: ReadTx, project: &ProjectId) -> Result<Permit<'tx, ListThreads>> {
        let (_, authority) = self.authorize(tx, Action::List, find_project(tx, project)?)?;
        Ok(Permit::new(ListThreads { project: project.clone() }, authority))
    }

    /// A permit for each project that the caller may list. A named grant that has ended, or is not the caller's,
    /// refuses them all.
    pub fn permit_list_all(&self, tx: ReadTx) -> Result<Vec<Permit<'tx, ListThreads>>> {
        let of_nothing = self.request(Action::List, Target::Nothing);
        if matches!(self.using, GrantSelector::Id(_))
            && of_nothing.decide(tx).is_err_and(|refused| refused.denial != Denial::OutOfReach)
        {
            of_nothing.decide_counting_refusal(tx, None)?;
        }
        let mut permits = Vec::new();
        for project in self.candidate_projects(tx)? {
            // Asked first without counting, since leaving a project out of a list is no refusal.
            match self.request(Action::List, Target::Project(project.clone())).decide(tx) {
                Ok(_) if tx.db.has(&PROJECTS, &project)? => permits.push(self.permit_list(tx, &project)?),
                Err(fault) if matches!(fault.denial, Denial::Unavailable(_)) => return Err(fault.into()),
                // Another environment has nothing else to list, so it is told why.
                Err(paused) if paused.denial == Denial::Paused && self.thread.is_none() => return Err(paused.into()),
                _ => {}
            }
        }
        Ok(permits)
    }

    /// Its own project, and those that its grants name.
    fn candidate_projects(&self, tx: ReadTx) -> Result<BTreeSet<ProjectId>> {
        let mut projects = BTreeSet::new();
        if let Some(thread) = &self.thread {
            projects.insert(thread.project.clone());
            for reached in tx.db.scan(&REACH, &thread.id) {
                let Reach::Project(project) = reached?.reach else { break };
                projects.insert(project);
            }
        } else if let GrantSelector::Presented(tokens) = &self.using {
            for token in tokens.iter() {
                let grant = presented::verify(tx, &self.party.address.environment, token)?;
                grant.check_live(&tx, tx.now).map_err(Refused::from)?;
                projects.extend(grant.scope().projects());
            }
        }
        Ok(projects)
    }
}

fn find_project(tx: ReadTx, project: &ProjectId) -> Result<Target> {
    Ok(if tx.db.has(&PROJECTS, project)? { Target::Project(project.clone()) } else { Target::Nothing })
}

/// The thread at `address` if it is stored here, and the target that the rules see.
fn find_target(tx: ReadTx, address: &Address) -> Result<(Option<Thread>, Target)> {
    let thread = if tx.context.is_local(address) { tx.db.get(&THREADS, &address.thread)? } else { None };
    let target = thread.as_ref().map_or_else(|| Target::Unknown(address.clone()), |it| Target::Thread(party(tx, it)));
    Ok((thread, target))
}
