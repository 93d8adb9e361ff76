//! A thread's requests for a grant. A request gives nothing until the user approves it.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx, access,
        audit::{By, Event, Fact},
        context::{
            input,
            page::{Page, Paging},
            threads,
        },
        grants::{self, GrantView, NewGrant, linked},
        mailbox::{self, Content},
        store::{Change, Table},
    },
    model::{
        EnvironmentId, InteractionMode, Operation, ProjectId, RuntimeMode, Thread, ThreadId, Timestamp, random_suffix,
    },
};

/// By id.
static REQUESTS: Table<String, Stored> = Table::outside_kernel("grant_requests");
/// The ids of each thread's open requests.
static BY_THREAD: Table<(ThreadId, String), String> = Table::outside_kernel("grant_requests_by_thread");

/// How long a grant that the user approves, or makes in the console, lasts unless they say otherwise.
pub(crate) const DEFAULT_HOURS: i64 = 24;
const MAX_OPEN_EACH: usize = 3;
pub(crate) const MAX_REASON_CHARS: usize = 2000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    id: String,
    thread: ThreadId,
    /// As the agent wrote them. They are looked up only for the user, so the agent cannot learn which exist.
    projects: Vec<String>,
    operations: Option<Vec<Operation>>,
    reason: String,
    created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = GrantRequest)]
pub(crate) struct GrantRequestView {
    pub id: String,
    pub thread_id: ThreadId,
    pub project_id: ProjectId,
    pub projects: Vec<RequestedProject>,
    /// Null asks for the default ones.
    pub operations: Option<Vec<Operation>>,
    /// The agent's words: show them as untrusted text.
    pub reason: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RequestedProject {
    /// The agent's words: show them as untrusted text.
    pub name: String,
    /// The one project that has this id or name, or null. The thread's own project needs no grant, and is null too.
    pub project_id: Option<ProjectId>,
    /// Given if that project is on a linked machine.
    pub environment_id: Option<EnvironmentId>,
}

/// The terms of the grant. What is left out is as requested, or else as for any new grant.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct GrantApproval {
    pub target_project_ids: Option<Vec<ProjectId>>,
    pub environment_id: Option<EnvironmentId>,
    pub operations: Option<Vec<Operation>>,
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// By default, in 24 hours or as late as the limits allow. Null is no expiry.
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Option<Timestamp>>,
    pub max_tasks: Option<u64>,
}

fn default_expiry(tx: ReadTx) -> Option<Timestamp> {
    let usual = SignedDuration::from_hours(DEFAULT_HOURS);
    let lifetime = tx.context.config.limits.max_lifetime.map_or(usual, |limit| limit.length().min(usual));
    tx.now().checked_add(lifetime).ok()
}

/// Gives the request's id.
pub(in crate::service) fn create(
    tx: &mut WriteTx,
    thread: &Thread,
    projects: Vec<String>,
    operations: Option<Vec<Operation>>,
    reason: String,
) -> Result<String> {
    if tx.db.scan(&BY_THREAD, &thread.id).into_vec()?.len() >= MAX_OPEN_EACH {
        let message =
            format!("{MAX_OPEN_EACH} of your requests are waiting for the user. You get a message for each answer.");
        return Err(Refusal::new(Code::LimitReached, message));
    }
    let id = format!("rq_{}", random_suffix());
    let fact = Fact::GrantRequested { request_id: &id, operations: operations.as_deref() };
    Event::new(&By::Thread(tx.context.address(&thread.id)), fact).record_about(tx, &reason)?;
    let request =
        Stored { id: id.clone(), thread: thread.id.clone(), projects, operations, reason, created_at: tx.now() };
    tx.db.put(&REQUESTS, &id, &request)?;
    tx.db.put(&BY_THREAD, &(thread.id.clone(), id.clone()), &id)?;
    tx.db.announce(Change::Thread(thread.id.clone()));
    tx.db.announce(Change::GrantRequest(thread.id.clone(), id.clone()));
    Ok(id)
}

fn remove(tx: &mut WriteTx, thread: &ThreadId, id: &String) -> Result<()> {
    tx.db.remove(&REQUESTS, id)?;
    Ok(tx.db.remove(&BY_THREAD, &(thread.clone(), id.clone())).map(drop)?)
}

/// Drops the requests of a thread that was archived or deleted.
pub(in crate::service) fn withdraw_all(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    tx.db.scan(&BY_THREAD, thread).into_vec()?.iter().try_for_each(|id| remove(tx, thread, id))
}

/// The one project that `name` means. An id comes before a name, and a project here before one on a linked machine,
/// which can also be written `LINK/PROJECT`.
fn look_up(tx: ReadTx, name: &str) -> Result<Option<(ProjectId, Option<EnvironmentId>)>> {
    let mut found = Vec::new();
    let mut consider = |name: &str, id: ProjectId, title: &str, environment: Option<EnvironmentId>| {
        let by_name = !input::same_name(name, id.as_str());
        if !by_name || input::same_name(name, title) {
            found.push(((environment.is_some(), by_name), id, environment));
        }
    };
    for project in tx.db.projects().into_vec()? {
        consider(name, project.id, &project.name, None);
    }
    for link in linked::all_outbound(tx)?.into_iter().filter(|link| link.ended.is_none()) {
        let name = name
            .split_once('/')
            .filter(|(prefix, _)| input::same_name(prefix, &link.peer.name))
            .map_or(name, |it| it.1);
        for project in link.projects {
            consider(name, project.id, &project.name, Some(link.peer.environment.clone()));
        }
    }
    found.sort();
    let is_ambiguous = found.get(1).is_some_and(|second| second.0 == found[0].0);
    Ok(found.into_iter().next().filter(|_| !is_ambiguous).map(|(_, id, environment)| (id, environment)))
}

fn describe(tx: ReadTx, request: Stored) -> Result<GrantRequestView> {
    let Stored { id, thread, projects, operations, reason, created_at } = request;
    let own = threads::find(tx, &thread)?.project;
    let requested = |name: String| {
        let (project_id, environment_id) = look_up(tx, &name)?.filter(|found| *found != (own.clone(), None)).unzip();
        Ok(RequestedProject { name, project_id, environment_id: environment_id.flatten() })
    };
    let projects = projects.into_iter().map(requested).collect::<Result<_>>()?;
    Ok(GrantRequestView { id, thread_id: thread, project_id: own, projects, operations, reason, created_at })
}

pub(crate) fn find(tx: ReadTx, id: &str) -> Result<GrantRequestView> {
    let missing = || {
        Refusal::new(Code::NotFound, "no open request has that id; it may have been answered. See `hallpass status`")
    };
    describe(tx, tx.db.get(&REQUESTS, &id.trim().to_lowercase())?.ok_or_else(missing)?)
}

/// Every open request, oldest first.
pub(crate) fn all(tx: ReadTx) -> Result<Vec<GrantRequestView>> {
    let mut all = tx.db.all(&REQUESTS).into_vec()?;
    all.sort_by_key(|request| request.created_at);
    all.into_iter().map(|request| describe(tx, request)).collect()
}

impl GrantRequestView {
    /// It holds the agent's words.
    pub fn summary(&self) -> String {
        let projects = Vec::from_iter(self.projects.iter().map(|project| project.name.as_str())).join(", ");
        format!("{} asks for a grant to {projects}. It says: {}", self.thread_id, self.reason)
    }

    /// The grant that approving it with `approval` makes.
    pub fn grant(&self, tx: ReadTx, approval: GrantApproval) -> Result<NewGrant> {
        let GrantApproval {
            target_project_ids,
            environment_id,
            operations,
            max_runtime_mode,
            max_interaction_mode,
            expires_at,
            max_tasks,
        } = approval;
        let chosen = |it: &&RequestedProject| match (&it.project_id, &target_project_ids) {
            (Some(id), chosen) => chosen.as_ref().is_none_or(|chosen| chosen.contains(id)),
            (None, _) => false,
        };
        let mut found: Vec<_> = self.projects.iter().filter(chosen).collect();
        found.retain(|it| environment_id.is_none() || it.environment_id == environment_id);
        if found.iter().any(|it| it.environment_id != found[0].environment_id) {
            return Err(Refusal::invalid(
                "one grant reaches one machine, and this request names several; choose its projects",
            ));
        }
        if found.is_empty() && target_project_ids.is_none() {
            return Err(Refusal::invalid(
                "the request names no project that can be granted; choose its projects, or refuse it",
            ));
        }
        Ok(NewGrant {
            source_thread_id: self.thread_id.clone(),
            environment_id: environment_id.or_else(|| found.first()?.environment_id.clone()),
            target_project_ids: target_project_ids
                .unwrap_or_else(|| found.iter().filter_map(|it| it.project_id.clone()).collect()),
            operations: operations.or_else(|| self.operations.clone()),
            max_runtime_mode,
            max_interaction_mode,
            expires_at: expires_at.unwrap_or_else(|| default_expiry(tx)),
            max_tasks,
        })
    }

    /// Closes it, and tells its thread. The message is the server's, so it resets no loop count.
    fn close(&self, tx: &mut WriteTx, user: &User, event: Event, outcome: &str) -> Result<()> {
        remove(tx, &self.thread_id, &self.id)?;
        event.thread(tx.context.address(&self.thread_id)).record(tx)?;
        let text = &format!("Your request {} for a grant was {outcome}", self.id);
        mailbox::admit(tx, access::permit_users_decision(tx, user, &self.thread_id), Content::new(text)).map(drop)
    }
}

impl Service {
    /// Oldest first.
    pub fn grant_requests(&self, paging: &Paging) -> Result<Page<GrantRequestView>> {
        paging
            .of_sorted(self.read(all)?, |request| format!("{:016}.{}", request.created_at.as_millisecond(), request.id))
    }
}

impl User {
    pub async fn approve_grant_request(&self, id: String, approval: GrantApproval) -> Result<GrantView> {
        self.change(move |tx, user| {
            let request = find(tx.read(), &id)?;
            let (holder, terms) = request.grant(tx.read(), approval)?.terms(tx.read())?;
            let record = grants::mint(tx, user, holder, &terms)?;
            let list = |items: Vec<&str>| items.join(", ");
            let outcome = format!(
                "approved. The grant {} covers {} and allows {}. grant_list has its terms. You can go on with the work.",
                record.id,
                list(terms.target_project_ids.iter().map(ProjectId::as_str).collect()),
                list(terms.operations.iter().map(|operation| operation.as_str()).collect()),
            );
            request.close(tx, user, Event::new(&By::User, Fact::RequestApproved { request_id: &request.id }).grant(record.id.clone()), &outcome)?;
            grants::describe_with_token(tx.read(), record)
        })
        .await
    }

    /// Gives the request as it was.
    pub async fn refuse_grant_request(&self, id: String, reason: Option<String>) -> Result<GrantRequestView> {
        let mut outcome = String::from("refused. Do not ask again unless the user tells you to.");
        if let Some(reason) = reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty()) {
            input::bounded("reason", reason, MAX_REASON_CHARS)?;
            outcome += &format!(" The user's reason: {reason}");
        }
        self.change(move |tx, user| {
            let request = find(tx.read(), &id)?;
            request.close(
                tx,
                user,
                Event::new(&By::User, Fact::RequestRefused { request_id: &request.id }),
                &outcome,
            )?;
            Ok(request)
        })
        .await
    }
}
