//! What calls will get once a holder's grants are made, narrowed, edited or revoked. Dialogs and commands show it as it is.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    access::{Access, Probe},
    open_work::{self, OpenRun},
    words::{Named, Words},
};
use crate::{
    grant::{Action, Basis, Target},
    kernel::{
        ReadTx, Refusal, Result,
        access::{self, AccessRequest, GrantSelector, Inquiry, TaskCount},
        context::{threads, unless_refused},
        grants::{self, GrantChange, Terms, linked, tasks},
        mailbox::undelivered,
        store::tables::{GrantRecord, Holder, Reach},
    },
    model::{EnvironmentId, GrantId, Modes, Operation, ProjectId, Thread, ThreadId, string_enum},
    service::admin::queue,
};

string_enum! {
    pub(crate) enum ProposalKind {
        /// The grant as it stands.
        Keep = "keep",
        Narrow = "narrow",
        Edit = "edit",
        Revoke = "revoke",
    }
}

/// A change to a grant that is only asked about.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Proposal {
    pub grant_id: GrantId,
    pub kind: ProposalKind,
    /// For `narrow` and `edit`.
    pub terms: Option<GrantChange>,
}

impl Proposal {
    pub fn plan(&self, tx: ReadTx) -> Result<Plan> {
        let (id, record) = (self.grant_id.clone(), grants::find(tx, &self.grant_id)?);
        let old = grants::own_terms(&record, &grants::verified(tx, &record)?);
        Ok(match (self.kind, &self.terms) {
            (ProposalKind::Keep, None) => Plan::change(id, old),
            (ProposalKind::Revoke, None) => Plan::revoke(vec![id]),
            (ProposalKind::Narrow, Some(change)) => Plan::change(id, grants::narrowed(tx, &old, change)?),
            (ProposalKind::Edit, Some(change)) => Plan::change(id, grants::checked(tx, &record.holder, &old, change)?),
            _ => return Err(Refusal::invalid("give terms with the kinds narrow and edit, and with no other")),
        })
    }
}

/// What the user does in one step, to grants of one holder.
pub(crate) struct Plan {
    grants: Vec<GrantId>,
    /// The new terms of the one grant. Without them, the grants are revoked.
    pub terms: Option<Terms>,
    /// What else ends. Only those count that the outcome offers.
    pub also_revoked: Vec<GrantId>,
    pub detached: Vec<ThreadId>,
}

impl Plan {
    pub fn revoke(grants: Vec<GrantId>) -> Self {
        Self { grants, terms: None, also_revoked: Vec::new(), detached: Vec::new() }
    }

    pub fn change(grant: GrantId, terms: Terms) -> Self {
        Self { terms: Some(terms), ..Self::revoke(vec![grant]) }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = GrantOutcome)]
pub(crate) struct Outcome {
    /// The holder, as a person knows it.
    #[schema(value_type = String)]
    pub holder: Words,
    /// Null for a link.
    pub holder_thread_id: Option<ThreadId>,
    /// What calls under the grant get. Null once it is revoked.
    pub access: Option<Access>,
    /// What keeps them from getting all that its terms say.
    #[schema(value_type = Vec<String>)]
    pub notes: Vec<Words>,
    /// Its projects in which a start lacks only an agent.
    pub projects_without_agents: Vec<ProjectId>,
    /// For the projects that the grant no longer reaches, whether anything else still does.
    #[schema(value_type = Vec<String>)]
    pub losses: Vec<Words>,
    /// What open hand-offs lose.
    #[schema(value_type = Vec<String>)]
    pub stranded: Vec<Words>,
    /// The holder's other grants that allow some of what is taken away.
    pub other_grants: Vec<OtherGrant>,
    /// The attached threads that it can still read.
    pub attached: Vec<Attached>,
    /// The threads that are working under a revoked grant, and go on.
    #[schema(value_type = Vec<String>)]
    pub running: Vec<Words>,
    /// How many of the messages that are queued under it are results.
    pub queued_results: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct OtherGrant {
    pub id: GrantId,
    pub access: Access,
    /// Whether the plan revokes it too.
    #[serde(skip)]
    pub ends: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AttachedThread)]
pub(crate) struct Attached {
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    #[schema(value_type = String)]
    pub name: Words,
    /// Whether the plan takes it back too.
    #[serde(skip)]
    pub ends: bool,
}

/// One of the holder's grants, before or after the plan.
#[derive(Clone)]
struct Held {
    id: GrantId,
    access: Access,
    /// The threads here that were messaged under it.
    messaged: HashSet<ThreadId>,
}

impl Held {
    fn of(tx: ReadTx, id: &GrantId, probe: &Probe) -> Result<Self> {
        let messaged = tx.db.messaged(id).into_vec()?.into_iter().map(|it| it.thread).collect();
        Ok(Self { id: id.clone(), access: probe.access()?, messaged })
    }

    fn stored(tx: ReadTx, record: &GrantRecord) -> Result<Self> {
        Self::of(tx, &record.id, &Probe::stored(tx, record)?)
    }

    fn places(&self) -> impl Iterator<Item = (&EnvironmentId, &ProjectId)> {
        let Access { environment_id, terms, .. } = &self.access;
        terms.target_project_ids.iter().filter(|_| !terms.operations.is_empty()).map(move |id| (environment_id, id))
    }

    /// Whether the holder can make any call there. A reply is a call of the other side's.
    fn reaches(&self, environment: &EnvironmentId, project: &ProjectId) -> bool {
        Operation::ALL.iter().any(|&it| it != Operation::Reply && self.access.allows(it, environment, project))
    }

    fn serves(&self, operation: Operation, task: &OpenRun) -> bool {
        let was_messaged = task.grant.as_ref() == Some(&self.id) || self.messaged.contains(&task.thread);
        self.access.allows(operation, &task.environment, &task.project)
            && (operation != Operation::Reply || was_messaged)
    }

    /// Whether it allows a call that `old` does, and that `new` in its place does not.
    fn overlaps(&self, old: &Self, new: Option<&Self>) -> bool {
        let (own, other) = (&self.access.terms, &old.access.terms);
        // After a revoke, any access to the same projects is worth knowing of.
        let operations = if new.is_some() { &own.operations & &other.operations } else { own.operations.clone() };
        let ceiling =
            if operations.contains(&Operation::Send) { own.ceiling().meet(other.ceiling()) } else { Modes::NARROWEST };
        let shared = Terms {
            target_project_ids: &own.target_project_ids & &other.target_project_ids,
            expires_at: own.expires_at.into_iter().chain(other.expires_at).min(),
            max_tasks: own.max_tasks.into_iter().chain(other.max_tasks).min(),
            operations,
            ..Terms::defaults(ceiling)
        };
        self.access.environment_id == old.access.environment_id
            && !shared.target_project_ids.is_empty()
            && !shared.operations.is_empty()
            && new.is_none_or(|new| shared.excess_over(&new.access.terms).is_some())
    }
}

/// A holder's access, before and after a plan.
struct Comparison<'a> {
    tx: ReadTx<'a>,
    /// The first of the plan's grants.
    record: GrantRecord,
    holder: Option<Thread>,
    /// That grant on its new terms.
    changed: Option<(Probe<'a>, Held)>,
    /// The grants that the plan changes or ends, as they are now.
    before: Vec<Held>,
    /// All that the holder has afterwards.
    after: Vec<Held>,
    other_grants: Vec<OtherGrant>,
    attached: Vec<Attached>,
}

impl<'a> Comparison<'a> {
    fn of(tx: ReadTx<'a>, plan: &Plan) -> Result<Option<Self>> {
        let records = plan.grants.iter().map(|id| grants::find(tx, id)).collect::<Result<Vec<_>>>()?;
        let mut before = records.iter().map(|record| Held::stored(tx, record)).collect::<Result<Vec<_>>>()?;
        let Some(record) = records.into_iter().next() else { return Ok(None) };
        let mut changed = None;
        if let Some(terms) = &plan.terms {
            let probe = Probe::supposed(tx, &record.holder, terms, tasks::used(tx, &record.id)?)?;
            let held = Held::of(tx, &record.id, &probe)?;
            changed = Some((probe, held));
        }
        let new = changed.as_ref().map(|(_, held)| held);
        let holder = record.holder.thread().map(|id| threads::find(tx, id)).transpose()?;
        let live = holder.as_ref().map(|holder| grants::live_grants(tx, &holder.id)).transpose()?.unwrap_or_default();

        let (mut after, mut ended, mut other_grants) = (Vec::from_iter(new.cloned()), Vec::new(), Vec::new());
        for other in live.iter().filter(|other| !plan.grants.contains(&other.id)) {
            let other = Held::stored(tx, other)?;
            let is_offered = before.iter().any(|old| other.overlaps(old, new));
            let ends = is_offered && plan.also_revoked.contains(&other.id);
            other_grants.extend(is_offered.then(|| OtherGrant {
                id: other.id.clone(),
                access: other.access.clone(),
                ends,
            }));
            if ends { ended.push(other) } else { after.push(other) }
        }
        before.extend(ended);
        let mut comparison = Self { tx, record, holder, changed, before, after, other_grants, attached: Vec::new() };
        comparison.attached = comparison.attachments(plan)?;
        Ok(Some(comparison))
    }

    /// The projects that a grant reaches now, and will not.
    fn dropped(&self) -> BTreeSet<(&EnvironmentId, &ProjectId)> {
        let mut dropped: BTreeSet<_> = self.before.iter().flat_map(Held::places).collect();
        for place in self.changed.iter().flat_map(|(_, held)| held.places()) {
            dropped.remove(&place);
        }
        dropped
    }

    /// The row of the rules that lets the holder do `action` to `thread`, if one does.
    fn basis(&self, holder: &Thread, action: Action, thread: &Thread, using: GrantSelector) -> Result<Option<Basis>> {
        let target = Target::Thread(access::party(self.tx, thread));
        let request = AccessRequest::new(access::caller_party(self.tx, holder), action, target);
        let request = AccessRequest { using, tasks: TaskCount::Zero, ..request };
        Ok(unless_refused(Inquiry::new(self.tx).decide_unpaused(&request))?.map(|allowed| allowed.basis))
    }

    /// Those in the projects that are dropped, or whose reading is taken away.
    fn attachments(&self, plan: &Plan) -> Result<Vec<Attached>> {
        let Some(holder) = &self.holder else { return Ok(Vec::new()) };
        let (here, dropped, mut attached) = (&self.tx.context.environment, self.dropped(), Vec::new());
        for id in queue::attachments(self.tx, &holder.id)? {
            let thread = threads::find(self.tx, &id)?;
            let reads = |held: &Held| held.access.allows(Operation::Read, here, &thread.project);
            let loses_reading = self.before.iter().any(reads) && !self.changed.iter().any(|(_, held)| reads(held));
            if (loses_reading || dropped.contains(&(here, &thread.project)))
                && matches!(self.basis(holder, Action::Read, &thread, GrantSelector::Any)?, Some(Basis::Attachment))
            {
                let (name, ends) = (Named::thread(&thread).into(), plan.detached.contains(&id));
                attached.push(Attached { thread_id: id, project_id: thread.project.clone(), name, ends });
            }
        }
        Ok(attached)
    }

    /// The threads here that have messaged the holder under grants of their own, and that it may answer.
    fn may_reply_to(&self) -> Result<Vec<Thread>> {
        let (Some(holder), mut senders) = (&self.holder, Vec::<Thread>::new()) else { return Ok(Vec::new()) };
        for reached in self.tx.db.reach(&holder.id) {
            let reached = reached?;
            let Reach::Sender(sender) = &reached.reach else { continue };
            let thread =
                self.tx.db.thread(&sender.thread)?.filter(|it| self.tx.context.is_local(sender) && !it.archived);
            let Some(thread) = thread.filter(|it| senders.last().is_none_or(|last| last.id != it.id)) else { continue };
            let using = GrantSelector::Id(reached.grant.to_string());
            if matches!(self.basis(holder, Action::Send(None), &thread, using)?, Some(Basis::Reply(_))) {
                senders.push(thread);
            }
        }
        Ok(senders)
    }

    fn losses(&self, holder: &Words) -> Result<Vec<Words>> {
        let (here, dropped, mut senders) = (&self.tx.context.environment, self.dropped(), self.may_reply_to()?);
        senders.retain(|sender| dropped.contains(&(here, &sender.project)));
        let keeps = |&(environment, project): &(&EnvironmentId, &ProjectId)| {
            let is_attached = self.attached.iter().any(|it| !it.ends && it.project_id == *project);
            let is_owed = senders.iter().any(|sender| sender.project == *project);
            self.after.iter().any(|held| held.reaches(environment, project))
                || (environment == here && (is_attached || is_owed))
        };
        let (kept, lost): (Vec<_>, Vec<_>) = dropped.iter().copied().partition(keeps);
        let names = |places: &[(&EnvironmentId, &ProjectId)]| -> Result<Words> {
            let names = places.iter().map(|(environment, id)| Named::project(self.tx, environment, id));
            Ok(Words::list(names.collect::<Result<Vec<_>>>()?))
        };
        let replies = |all: &[Held]| {
            all.iter()
                .any(|held| lost.iter().any(|(environment, id)| held.access.allows(Operation::Reply, environment, id)))
        };

        let mut losses = Vec::new();
        if !lost.is_empty() {
            let end = if replies(&self.before) && !replies(&self.after) {
                " at once. Replies from there stop too."
            } else {
                " at once."
            };
            losses.push(holder.clone().then(" loses its access to ").then(names(&lost)?).then(end));
        }
        if !kept.is_empty() {
            losses.push(holder.clone().then(" keeps some access to ").then(names(&kept)?).then("."));
        }
        if !senders.is_empty() {
            let senders = Words::list(senders.iter().map(Named::thread));
            losses.push(
                Words::from("It may still reply to ").then(senders).then(", which messaged it under another grant."),
            );
        }
        Ok(losses)
    }

    fn stranded(&self) -> Result<Vec<Words>> {
        let tasks = open_work::tasks(self.tx, &self.record.id, &self.record.holder)?;
        let loses = |operation: Operation, task: &OpenRun| {
            let serves = |all: &[Held]| all.iter().any(|held| held.serves(operation, task));
            serves(&self.before) && !serves(&self.after)
        };
        let loses_activity = |task: &OpenRun| {
            let is_listed = self.after.iter().any(|held| held.serves(Operation::Wait, task));
            let is_attached = self.attached.iter().any(|it| !it.ends && it.thread_id == task.thread);
            loses(Operation::Read, task) && is_listed && !is_attached
        };
        let sentence = |lead: &str, is_hit: &dyn Fn(&OpenRun) -> bool| {
            let mut seen = HashSet::new();
            let hit = tasks.iter().filter(|task| is_hit(task) && seen.insert((&task.environment, &task.thread)));
            let names = Vec::from_iter(hit.map(|task| task.name.clone()));
            (!names.is_empty()).then(|| Words::from(lead).then(Words::list(names)).then("."))
        };
        let sentences = [
            sentence("It will not get the results of its open hand-offs to ", &|task| loses(Operation::Wait, task)),
            sentence("It will get no question or reply about its open hand-offs to ", &|task| {
                loses(Operation::Reply, task)
            }),
            sentence("It will no longer see the activity of its open hand-offs to ", &loses_activity),
        ];
        Ok(sentences.into_iter().flatten().collect())
    }
}

/// What open hand-offs lose by the plan.
pub(super) fn stranded(tx: ReadTx, plan: &Plan) -> Result<Vec<Words>> {
    Comparison::of(tx, plan)?.map_or(Ok(Vec::new()), |comparison| comparison.stranded())
}

impl Outcome {
    /// `probe` asks about the grant that `holder` will have, if it will have one.
    fn new(tx: ReadTx, holder: &Holder, probe: Option<&Probe>) -> Result<Self> {
        let name = match holder {
            Holder::Thread(id) | Holder::Remote { thread: id, .. } => Named::thread(&threads::find(tx, id)?).into(),
            Holder::Environment(source) => format!("Any thread on {}", linked::name_of(tx, source)?).into(),
        };
        let mut outcome = Self { holder: name, holder_thread_id: holder.thread().cloned(), ..Self::default() };
        if let Some(probe) = probe {
            let access = probe.access()?;
            outcome.projects_without_agents = probe.without_agents(&access)?;
            outcome.notes = probe.notes(&access, &outcome.projects_without_agents)?;
            outcome.access = Some(access);
        }
        Ok(outcome)
    }

    pub(super) fn of_new(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<Self> {
        Self::new(tx, holder, Some(&Probe::supposed(tx, holder, terms, 0)?))
    }

    /// Of a live grant as it stands.
    pub fn of_stored(tx: ReadTx, record: &GrantRecord) -> Result<Self> {
        Self::new(tx, &record.holder, Some(&Probe::stored(tx, record)?))
    }

    pub fn of(tx: ReadTx, plan: &Plan) -> Result<Self> {
        let Some(comparison) = Comparison::of(tx, plan)? else { return Ok(Self::default()) };
        let holder = &comparison.record.holder;
        let mut outcome = Self::new(tx, holder, comparison.changed.as_ref().map(|(probe, _)| probe))?;
        if comparison.record.revoked_at.is_none() {
            outcome.losses = comparison.losses(&outcome.holder)?;
            outcome.stranded = comparison.stranded()?;
        }
        if plan.terms.is_none() {
            outcome.add_revoked_work(tx, holder, &plan.grants)?;
        }
        Ok(Self { other_grants: comparison.other_grants, attached: comparison.attached, ..outcome })
    }

    /// Adds what is running, queued and withheld under grants that are revoked.
    fn add_revoked_work(&mut self, tx: ReadTx, holder: &Holder, revoked: &[GrantId]) -> Result<()> {
        let by_grant = holder.thread().map(|thread| undelivered::by_grant(tx, thread)).transpose()?.unwrap_or_default();
        let mut withheld = 0;
        for id in revoked {
            let running = open_work::running(tx, id, &grants::find(tx, id)?.holder)?;
            self.running.extend(running.into_iter().map(|run| Words::from(run.name)));
            self.queued_results += open_work::queued_results(tx, id)?;
            withheld += by_grant.get(id).map_or(0, Vec::len);
        }
        self.stranded.extend(match withheld {
            0 => None,
            1 => Some("It will never get its withheld result.".into()),
            _ => Some(format!("It will never get its {withheld} withheld results.").into()),
        });
        Ok(())
    }
}
