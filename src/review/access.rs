//! What calls under one grant get, found by putting a call of each kind to the access check.

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    load::supposed_token,
    words::{Named, Words},
};
use crate::{
    grant::{Action, Denial, Party, Refused, Target, VerifiedGrant},
    kernel::{
        ReadTx, Result,
        access::{self, AccessRequest, Inquiry},
        context::threads,
        grants::{self, GrantState, GrantView, Terms, linked, tasks},
        links::view::LinkView,
        store::tables::{GrantRecord, Holder},
    },
    model::{
        Address, EnvironmentId, InteractionMode, Modes, Operation, Project, ProjectId, RuntimeMode, Thread, ThreadId,
    },
};

const SEND: Action = Action::Send(None);

/// A grant's terms, less what no call would get. The pause is left out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = GrantAccess)]
pub(crate) struct Access {
    /// The environment that the projects are in.
    pub environment_id: EnvironmentId,
    #[serde(flatten)]
    pub terms: Terms,
    /// Those projects, as a person knows them.
    #[schema(value_type = Vec<String>)]
    pub project_names: Vec<Words>,
}

impl Access {
    fn new(tx: ReadTx, environment: &EnvironmentId, terms: Terms) -> Result<Self> {
        let names = terms.target_project_ids.iter().map(|id| Named::project(tx, environment, id).map(Words::from));
        Ok(Self { environment_id: environment.clone(), project_names: names.collect::<Result<_>>()?, terms })
    }

    /// Of a grant that has ended, the terms that it had.
    pub fn of(tx: ReadTx, grant: &GrantView) -> Result<Self> {
        if grant.state != GrantState::Active {
            return Self::new(tx, &grant.environment_id, grant.terms.clone());
        }
        Probe::stored(tx, &grants::find(tx, &grant.id)?)?.access()
    }

    /// The most that a thread of the link's source can get.
    pub fn of_link(tx: ReadTx, link: &LinkView) -> Result<Self> {
        if let Some(grant) = &link.grant_id {
            return Self::of(tx, &grants::describe(tx, grants::find(tx, grant)?)?);
        }
        match linked::outbound(tx, &link.environment_id)?.filter(|_| link.state == GrantState::Active) {
            Some(outbound) => {
                let ends = [&tx.context.environment, &link.environment_id];
                Probe::new(tx, ends, None, outbound.grant(tx.context)?, link.terms.clone(), 0).access()
            }
            None => Self::new(tx, &link.environment_id, link.terms.clone()),
        }
    }

    pub fn allows(&self, operation: Operation, environment: &EnvironmentId, project: &ProjectId) -> bool {
        self.environment_id == *environment
            && self.terms.operations.contains(&operation)
            && self.terms.target_project_ids.contains(project)
    }
}

/// Asks about calls under one token.
#[derive(Clone)]
pub(super) struct Probe<'a> {
    tx: ReadTx<'a>,
    /// The one that decides.
    environment: EnvironmentId,
    /// None for a link, whose source can claim any thread in any modes.
    holder: Option<Thread>,
    caller: Party,
    token: VerifiedGrant,
    /// They only say where it is worth asking.
    terms: Terms,
    tasks_used: u64,
}

impl<'a> Probe<'a> {
    fn new(
        tx: ReadTx<'a>,
        [source, destination]: [&EnvironmentId; 2],
        holder: Option<Thread>,
        token: VerifiedGrant,
        terms: Terms,
        tasks_used: u64,
    ) -> Self {
        let caller = match &holder {
            Some(thread) => access::caller_party(tx, thread),
            None => {
                Party::new(Address::new(source.clone(), ThreadId::generate()), ProjectId::generate(), Modes::BROADEST)
            }
        };
        Self { tx, environment: destination.clone(), holder, caller, token: token.for_analysis(), terms, tasks_used }
    }

    fn held_by(tx: ReadTx<'a>, holder: &Holder, token: VerifiedGrant, terms: Terms, tasks_used: u64) -> Result<Self> {
        let here = &tx.context.environment;
        let ends = match holder {
            Holder::Thread(_) => [here, here],
            Holder::Environment(source) => [source, here],
            Holder::Remote { environment, .. } => [here, environment],
        };
        let thread = holder.thread().map(|id| threads::find(tx, id)).transpose()?;
        Ok(Self::new(tx, ends, thread, token, terms, tasks_used))
    }

    /// The grant is taken not to be revoked.
    pub fn stored(tx: ReadTx<'a>, record: &GrantRecord) -> Result<Self> {
        let token = grants::verified(tx, record)?;
        let terms = grants::own_terms(record, &token);
        Self::held_by(tx, &record.holder, token, terms, tasks::used(tx, &record.id)?)
    }

    pub fn supposed(tx: ReadTx<'a>, holder: &Holder, terms: &Terms, tasks_used: u64) -> Result<Self> {
        Self::held_by(tx, holder, supposed_token(tx, holder, terms)?, terms.clone(), tasks_used)
    }

    fn is_remote(&self) -> bool {
        self.environment != self.tx.context.environment
    }

    /// Why the request would be refused, if it would.
    fn denial(&self, request: AccessRequest) -> Result<Option<Denial>> {
        match Inquiry::for_analysis(self.tx).decide_under(&request, &self.environment, &self.token, self.tasks_used) {
            Ok(_) => Ok(None),
            Err(fault @ Refused { denial: Denial::Unavailable(_), .. }) => Err(fault.into()),
            Err(refused) => Ok(Some(refused.denial)),
        }
    }

    /// A thread that stands for all those of `project` in `modes`.
    fn thread(&self, project: &ProjectId, modes: Modes) -> Party {
        Party::new(Address::new(self.environment.clone(), ThreadId::generate()), project.clone(), modes)
    }

    fn call(&self, action: Action, project: &ProjectId, modes: Modes) -> Result<Option<Denial>> {
        let target = if action.is_on_project() {
            Target::Project(project.clone())
        } else {
            Target::Thread(self.thread(project, modes))
        };
        self.denial(AccessRequest::new(self.caller.clone(), action, target))
    }

    fn start(&self, project: &ProjectId) -> Result<Option<Denial>> {
        let denial = self.call(Action::Start, project, Modes::NARROWEST)?;
        if denial.is_some() || !self.is_remote() {
            return Ok(denial);
        }
        // Across a link the source checks the first of these, and the destination has told it the second.
        if self.holder.as_ref().is_some_and(|holder| !holder.may_start_threads()) {
            return Ok(Some(Denial::StartedByAgent));
        }
        let offered = linked::outbound(self.tx, &self.environment)?.map(|link| link.projects).unwrap_or_default();
        let has_agents = offered.iter().any(|it| it.id == *project && !it.agents.is_empty());
        Ok((!has_agents).then_some(Denial::NoStartableAgent))
    }

    fn allows(&self, operation: Operation, project: &ProjectId) -> Result<bool> {
        let call = |action: Action| self.call(action, project, Modes::NARROWEST);
        let denial = match operation {
            Operation::List => call(Action::List)?,
            Operation::Read => call(Action::Read)?,
            Operation::Send => call(SEND)?,
            Operation::Wait => call(Action::Wait)?,
            Operation::Cancel => call(Action::Cancel)?,
            // Each project decides that for itself, and a note names those that list no agent.
            Operation::Start => self.start(project)?.filter(|denial| *denial != Denial::NoStartableAgent),
            Operation::Reply => {
                let holder = Target::Unknown(self.caller.address.clone());
                let reply = AccessRequest::new(self.thread(project, Modes::NARROWEST), SEND, holder);
                self.denial(AccessRequest { vouched_reply: true, ..reply })?
            }
        };
        Ok(denial.is_none())
    }

    /// The broadest modes of a thread that can be sent to.
    fn ceiling(&self, project: &ProjectId) -> Result<Option<Modes>> {
        for &runtime in RuntimeMode::ALL.iter().rev() {
            for &interaction in InteractionMode::ALL.iter().rev() {
                let modes = Modes::new(runtime, interaction);
                if self.call(SEND, project, modes)?.is_none() {
                    return Ok(Some(modes));
                }
            }
        }
        Ok(None)
    }

    /// Those of its projects that still exist.
    fn projects(&self) -> Result<BTreeSet<ProjectId>> {
        let named = &self.terms.target_project_ids;
        if self.is_remote() {
            let offered = linked::outbound(self.tx, &self.environment)?.into_iter().flat_map(|link| link.projects);
            return Ok(offered.map(|project| project.id).filter(|id| named.contains(id)).collect());
        }
        let mut projects = BTreeSet::new();
        for id in named {
            projects.extend(self.tx.db.has_project(id)?.then(|| id.clone()));
        }
        Ok(projects)
    }

    /// A token allows the same in each of its projects, so one is asked about.
    pub fn access(&self) -> Result<Access> {
        let mut terms = Terms { target_project_ids: self.projects()?, ..self.terms.clone() };
        if let Some(project) = terms.target_project_ids.first() {
            terms.operations.clear();
            for &operation in Operation::ALL {
                terms.operations.extend(self.allows(operation, project)?.then_some(operation));
            }
            let ceiling = self.ceiling(project)?.unwrap_or(Modes::NARROWEST);
            terms.max_runtime_mode = ceiling.runtime;
            terms.max_interaction_mode = ceiling.interaction;
        }
        Access::new(self.tx, &self.environment, terms)
    }

    /// Those of `access`'s projects in which only an agent is missing for a start.
    pub fn without_agents(&self, access: &Access) -> Result<Vec<ProjectId>> {
        let mut found = Vec::new();
        for project in &access.terms.target_project_ids {
            found.extend((self.start(project)? == Some(Denial::NoStartableAgent)).then(|| project.clone()));
        }
        Ok(found)
    }

    fn names<'p>(&self, projects: impl IntoIterator<Item = &'p ProjectId>) -> Result<Words> {
        let names = projects.into_iter().map(|id| Named::project(self.tx, &self.environment, id));
        Ok(Words::list(names.collect::<Result<Vec<_>>>()?))
    }

    /// A sentence for each thing that keeps calls from getting all that the terms say.
    pub fn notes(&self, access: &Access, without_agents: &[ProjectId]) -> Result<Vec<Words>> {
        let mut notes = Vec::new();
        let gone = &self.terms.target_project_ids - &access.terms.target_project_ids;
        if !gone.is_empty() {
            notes.push(Words::from("It names ").then(self.names(&gone)?).then(", which can no longer be reached."));
        }
        let Some(project) = access.terms.target_project_ids.first() else { return Ok(notes) };
        if let Some(Denial::Exhausted(most)) = self.call(SEND, project, Modes::NARROWEST)? {
            notes.push(format!("Its budget of {most} is used up, so it allows no more tasks.").into());
        }
        if self.terms.operations.contains(&Operation::Start) {
            notes.extend(match self.start(project)? {
                Some(Denial::OperationNotListed(_)) => {
                    Some("Without send, start does nothing: a new thread begins with a message.".into())
                }
                Some(Denial::StartedByAgent) => {
                    Some("An agent started its holder, which can therefore start no thread.".into())
                }
                _ => None::<Words>,
            });
        }
        if !without_agents.is_empty() {
            let projects = self.names(without_agents)?;
            notes.push(
                Words::from("No thread can be started in ").then(projects).then(" until an agent is listed there."),
            );
        }
        if access.terms.operations.contains(&Operation::Send) {
            notes.extend(self.ceiling_note(project, access.terms.ceiling())?);
            notes.extend(self.threads_above(access)?);
        }
        notes.extend(self.same_folders(access)?);
        Ok(notes)
    }

    /// Names the projects here that the grant leaves out though it covers their folder, as T3 Code's beside the user's own.
    fn same_folders(&self, access: &Access) -> Result<Option<Words>> {
        let projects = if self.is_remote() { Vec::new() } else { self.tx.db.projects().into_vec()? };
        let (covered, others): (Vec<_>, Vec<_>) =
            projects.iter().partition(|it| access.terms.target_project_ids.contains(&it.id));
        let folders: HashSet<_> = covered.iter().filter_map(|it| it.path.as_deref().map(Path::new)).collect();
        let own = self.holder.as_ref().map(|holder| &holder.project);
        let is_twin =
            |it: &&Project| Some(&it.id) != own && it.path.as_ref().is_some_and(|it| folders.contains(Path::new(it)));
        let twins = Vec::from_iter(others.into_iter().filter(is_twin).map(|it| Named::new(&it.id, &it.name)));
        Ok((!twins.is_empty()).then(|| {
            Words::from("It does not reach the threads of ")
                .then(Words::list(twins))
                .then(": that is another project for the same folder. Grant it too if you want them.")
        }))
    }

    fn ceiling_note(&self, project: &ProjectId, ceiling: Modes) -> Result<Option<Words>> {
        let mut raised = self.clone();
        raised.caller.modes = Modes::BROADEST;
        let most = raised.ceiling(project)?.unwrap_or(ceiling);
        let Modes { runtime, interaction } = self.caller.modes;
        Ok(match &self.holder {
            Some(holder) if most != ceiling => Some(Words::from(Named::thread(holder)).then(format!(
                " is in {runtime} and {interaction}, and can message no thread that is broader than itself. If you raise \
                 its modes, the ceiling rises as far as {} and {}.",
                most.runtime, most.interaction
            ))),
            _ if most != self.terms.ceiling() => {
                Some(format!("The limit max_thread_runtime_mode lowers its ceiling to {}.", most.runtime).into())
            }
            _ => None,
        })
    }

    /// Names the threads here that the grant covers, and that it cannot message.
    fn threads_above(&self, access: &Access) -> Result<Option<Words>> {
        let mut above = Vec::new();
        for project in access.terms.target_project_ids.iter().filter(|_| !self.is_remote()) {
            for id in self.tx.db.thread_ids_in(project) {
                let thread = self.tx.db.need_thread(&id?)?;
                let target = access::party(self.tx, &thread);
                let Modes { runtime, interaction } = target.modes;
                let send = AccessRequest::new(self.caller.clone(), SEND, Target::Thread(target));
                if !thread.archived && self.denial(send)?.is_some() {
                    above.push(Words::from(Named::thread(&thread)).then(format!(" ({runtime}, {interaction})")));
                }
            }
        }
        let lead = Words::from("Above its ceiling, so it cannot message them: ");
        Ok((!above.is_empty()).then(|| lead.then(Words::list(above)).then(".")))
    }
}
