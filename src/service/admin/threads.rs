//! The user's threads: making, changing, archiving and deleting them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Refusal, Result, Service, User, WriteTx,
        admin::lifecycle,
        audit::{By, Fact},
        context::{
            CHUNK, input, limited,
            page::{Page, Paging},
            preconditions::{self, IfMatch, Tagged},
            projects,
            threads::{self, OpenThread},
        },
        grants,
        identity::credentials,
    },
    model::{
        EnvironmentId, GrantId, Host, InteractionMode, Modes, ProjectId, RunId, RuntimeMode, Thread, ThreadId,
        ThreadModes, Timestamp,
    },
    sandbox::{Folders, OpenServer},
    service::{
        files,
        hosts::{
            agent_status::AgentStatus,
            agent_trust::{self, AgentTrust},
            failures, managed,
            own_rules::Screenings,
            registry, t3, workspaces,
        },
        network::reached,
    },
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewThread {
    pub id: Option<ThreadId>,
    pub project_id: ProjectId,
    pub title: String,
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// The agent that hallpass runs for it. Without one the thread is external.
    pub agent: Option<String>,
    /// One of that agent's models. Without one its own settings decide.
    pub model: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ThreadChange {
    pub title: Option<String>,
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// Null makes the thread external. It cannot change while a run is active.
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub agent: Option<Option<String>>,
    /// It takes effect at the next run. Null, or another agent, leaves the model to the agent's own settings.
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub model: Option<Option<String>>,
    pub archived: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Thread)]
pub(crate) struct ThreadView {
    pub id: ThreadId,
    pub project_id: ProjectId,
    pub title: String,
    /// What it gets within the limits.
    #[serde(flatten)]
    pub modes: Modes,
    #[serde(skip)]
    stored_modes: Modes,
    /// What the limits take from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limited: Option<String>,
    /// Given while the modes above follow a joined agent that is or may be broader. It sends within these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_modes: Option<Modes>,
    /// The modes that its own sends and starts get.
    pub sends_as: Modes,
    #[serde(flatten)]
    pub agent_status: AgentStatus,
    /// Who runs its turns: `managed`, `external` or `t3`.
    pub host: String,
    pub agent: Option<String>,
    pub model: Option<String>,
    #[serde(flatten)]
    pub trust: AgentTrust,
    /// For a thread that an agent started: that agent's thread, its environment if that is not this one, and the branch of
    /// the thread's workspace if it has one.
    pub started_by_thread_id: Option<ThreadId>,
    pub started_by_environment_id: Option<EnvironmentId>,
    pub branch: Option<String>,
    /// Given while the server has yet to bring its workspace's branch back or, once it is archived, to remove the workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workspace_pending: bool,
    /// The servers that run in its agent's sandbox.
    #[serde(default)]
    pub servers: Vec<OpenServer>,
    pub archived: bool,
    /// `idle` before any run, then a run's status.
    pub status: String,
    pub active_run_id: Option<RunId>,
    pub active_grant_ids: Vec<GrantId>,
    /// Messages in the queue, and how many of those are held.
    pub queued_count: u32,
    pub held_count: u32,
    /// Its agent's last activity since the server started.
    pub last_seen_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Tagged for ThreadView {
    fn settings(&self) -> impl Serialize {
        preconditions::thread_settings(
            &self.title,
            self.stored_modes,
            [self.agent.as_deref(), self.model.as_deref()],
            self.archived,
        )
    }
}

/// It lists folders, so it must not run in the writer.
pub(crate) fn describe(tx: ReadTx, thread: Thread) -> Result<ThreadView> {
    describe_among(tx, thread, &mut Screenings::default())
}

fn describe_among(tx: ReadTx, thread: Thread, screenings: &mut Screenings) -> Result<ThreadView> {
    let started_by = thread.started.as_ref().map(|started| &started.by);
    Ok(ThreadView {
        started_by_thread_id: started_by.map(|by| by.thread.clone()),
        started_by_environment_id: started_by.filter(|by| !tx.context.is_local(by)).map(|by| by.environment.clone()),
        branch: thread.branch().map(Into::into),
        workspace_pending: thread.branch().is_some() && tx.db.has(&workspaces::TO_SETTLE, &thread.id)?,
        servers: Folders::new(tx.context.folder.path()).servers_of(&thread.id),
        active_grant_ids: grants::live_grants(tx, &thread.id)?.into_iter().map(|grant| grant.id).collect(),
        last_seen_at: tx.context.presence.last_seen(&thread.id),
        trust: agent_trust::among(tx, &thread, screenings)?,
        status: thread.status_word().into(),
        agent_status: AgentStatus::for_user(&thread),
        declared_modes: thread.modes.declared(),
        sends_as: thread.modes.as_caller(&tx.context.config.limits),
        limited: limited::taken_from_thread(tx, &thread),
        id: thread.id,
        project_id: thread.project,
        title: thread.title,
        modes: tx.context.config.limits.cap_thread(thread.modes.as_target()),
        stored_modes: thread.modes.as_target(),
        host: thread.host.as_str().into(),
        agent: thread.host.agent().map(Into::into),
        model: thread.model,
        archived: thread.archived,
        active_run_id: thread.active_run,
        queued_count: thread.ready + thread.held,
        held_count: thread.held,
        created_at: thread.created_at,
        updated_at: thread.updated_at,
    })
}

/// The host for the agent's name as the user typed it, or for none.
fn host_for(tx: ReadTx, project: &ProjectId, agent: Option<String>) -> Result<Host> {
    agent.map_or(Ok(Host::External), |agent| agent_trust::checked_agent(tx, project, &agent).map(Host::Managed))
}

/// Only the agent knows its models, so one that it lacks shows when it starts.
fn checked_model(host: &Host, typed: Option<String>) -> Result<Option<String>> {
    let Some(typed) = typed.filter(|typed| !typed.trim().is_empty()) else { return Ok(None) };
    if host.agent().is_none() {
        return Err(Refusal::invalid(
            "only a managed thread has a model; give it an agent, or choose the model in your own",
        ));
    }
    input::name("model", &typed).map(Some)
}

/// Those whose id or title is `name`, in the order of their ids.
fn named(tx: ReadTx, name: &str, project: Option<&ProjectId>) -> Result<Vec<Thread>> {
    let ids = tx.db.thread_ids_named(name)?;
    let mut found = ids.iter().map(|id| tx.db.need_thread(id)).collect::<Result<Vec<_>, _>>()?;
    found.retain(|thread| project.is_none_or(|project| thread.project == *project));
    Ok(found)
}

/// Refuses a title that another thread of the project has, unless that one is archived.
fn check_title_free(tx: ReadTx, project: &ProjectId, title: &str) -> Result<()> {
    let mut others = named(tx, title, Some(project))?;
    others.retain(|other| !other.archived);
    input::check_unique("thread", title, others.into_iter().map(|other| (other.id, other.title)))
}

fn apply(tx: &mut WriteTx, user: &User, thread: &mut OpenThread, change: ThreadChange) -> Result<()> {
    threads::check_not_mirrored(thread)?;
    let limits = &tx.context.config.limits;
    let before = (thread.modes, thread.host.clone(), thread.model.clone(), thread.archived);
    if let Some(title) = change.title {
        let title = input::name("title", &title)?;
        if !input::same_name(&title, &thread.title) {
            check_title_free(tx.read(), &thread.project, &title)?;
        }
        thread.edit(user).title = title;
    }
    if let Some(mode) = change.runtime_mode {
        limits.check_thread_mode(mode)?;
    }
    if change.runtime_mode.is_some() || change.interaction_mode.is_some() {
        let old = thread.modes.chosen();
        let chosen =
            Modes::new(change.runtime_mode.unwrap_or(old.runtime), change.interaction_mode.unwrap_or(old.interaction));
        thread.edit(user).modes = ThreadModes::new(chosen);
        if thread.host.agent().is_some() {
            thread.edit(user).modes.lower_to(limits.max_thread_runtime_mode);
        }
    }
    match change.archived {
        Some(true) => registry::archive(tx, thread, &By::User, "the user archived the thread")?,
        Some(false) => thread.edit(user).archived = false,
        None => {}
    }
    if let Some(agent) = change.agent.filter(|agent| agent.as_deref() != thread.host.agent()) {
        if thread.active_run.is_some() {
            return Err(Refusal::conflict("the agent cannot change while a run is active; interrupt it first"));
        }
        thread.edit(user).host = host_for(tx.read(), &thread.project, agent)?;
        thread.edit(user).model = None;
        managed::reset(tx, user, thread)?;
        limits.check_thread_mode(thread.modes.own().runtime)?;
        // Whoever ran the thread until now must not go on speaking for it.
        credentials::end_thread_token(tx, thread)?;
    }
    if let Some(model) = change.model {
        thread.edit(user).model = checked_model(&thread.host, model)?;
        // The last model may be what blocked it.
        failures::retry(tx, thread)?;
    }
    if before != (thread.modes, thread.host.clone(), thread.model.clone(), thread.archived) {
        lifecycle::record(tx, &By::User, Fact::ThreadChanged, thread)?;
    }
    Ok(())
}

/// Deletes a thread. `purge_deleted` frees its rows afterwards.
pub(super) fn remove(tx: &mut WriteTx, user: &User, thread: Thread, by: &By, why: &str) -> Result<()> {
    workspaces::schedule_settling(tx, &thread)?;
    lifecycle::remove(tx, user, &thread.id, by, why)?;
    managed::forget(tx, &thread.id)?;
    t3::rows::forget(tx, &thread)
}

/// Drops some rows of one deleted thread, and says whether there may be more to do.
pub(super) fn purge_deleted(tx: &mut WriteTx, user: &User) -> Result<bool> {
    let Some(id) = lifecycle::next_to_purge(tx.read())? else { return Ok(false) };
    if tx.db.purge(&t3::rows::ENTRIES, &id, CHUNK)? + reached::purge_thread(tx, &id)? < CHUNK {
        lifecycle::purge(tx, user.server())?;
    }
    Ok(true)
}

impl Service {
    pub fn thread(&self, id: &ThreadId) -> Result<ThreadView> {
        self.read(|tx| describe(tx, threads::find(tx, id)?))
    }

    /// In the order of their ids, archived ones too.
    pub fn list_threads(&self, project: Option<&ProjectId>, paging: &Paging) -> Result<Page<ThreadView>> {
        let (after, screenings) = (paging.after::<ThreadId>()?, &mut Screenings::default());
        self.read(|tx| match project {
            Some(project) => {
                let ids = tx.db.thread_ids_after(&projects::find(tx, project)?.id, after);
                paging.collect(ids, ThreadId::clone, |id| describe_among(tx, threads::find(tx, &id)?, screenings))
            }
            None => paging.collect(
                tx.db.threads_after(after.as_ref()),
                |thread| thread.id.clone(),
                |thread| describe_among(tx, thread, screenings),
            ),
        })
    }

    /// Those of `list_threads` whose id or title is `name`, in any case.
    pub fn find_threads(&self, name: &str, project: Option<&ProjectId>, paging: &Paging) -> Result<Page<ThreadView>> {
        let (after, screenings) = (paging.after::<ThreadId>()?, &mut Screenings::default());
        self.read(|tx| {
            let project = project.map(|id| projects::find(tx, id)).transpose()?.map(|project| project.id);
            let mut found = named(tx, name, project.as_ref())?;
            found.retain(|thread| after.as_ref().is_none_or(|after| thread.id > *after));
            let rows = found.into_iter().map(Ok::<_, Refusal>);
            paging.collect(rows, |thread| thread.id.clone(), |thread| describe_among(tx, thread, screenings))
        })
    }
}

impl User {
    pub async fn create_thread(&self, new: NewThread) -> Result<ThreadView> {
        let created = self.change(move |tx, user| {
            let title = input::name("title", &new.title)?;
            let project = projects::find(tx.read(), &new.project_id)?.id;
            let told_apart_by_id = new.id.as_ref().is_some_and(|id| id.as_str() != title);
            let id = new.id.unwrap_or_else(ThreadId::generate);
            if !told_apart_by_id {
                check_title_free(tx.read(), &project, &title)?;
            }
            let modes = Modes::new(new.runtime_mode.unwrap_or_default(), new.interaction_mode.unwrap_or_default());
            tx.context.config.limits.check_thread_mode(modes.runtime)?;
            let host = host_for(tx.read(), &project, new.agent)?;
            let model = checked_model(&host, new.model)?;
            lifecycle::create(
                tx,
                user,
                Thread { model, ..Thread::new(id, project, title, modes, host, tx.now()) },
                &By::User,
            )
        });
        let id = created.await?.id;
        self.follow_own_rules(self.server(), &id).await?;
        self.thread(&id)
    }

    pub async fn change_thread(&self, id: ThreadId, change: ThreadChange, if_match: IfMatch) -> Result<ThreadView> {
        let changing = id.clone();
        let changed = self.change(move |tx, user| {
            tx.with_thread(user.server(), &changing, |tx, thread| {
                if_match.check(&**thread)?;
                apply(tx, user, thread, change)
            })
        });
        changed.await?;
        self.follow_own_rules(self.server(), &id).await?;
        self.thread(&id)
    }

    pub async fn delete_thread(&self, id: ThreadId, if_match: IfMatch) -> Result<()> {
        let deleted = id.clone();
        self.change(move |tx, user| {
            let thread = threads::find(tx.read(), &id)?;
            if_match.check(&thread)?;
            if !thread.archived {
                threads::check_not_mirrored(&thread)?;
            }
            remove(tx, user, thread, &By::User, "the user deleted the thread")
        })
        .await?;
        self.presence.forget(&deleted);
        // The thread is gone for good. If freeing its rows fails, maintenance goes on with that later.
        while self.change(purge_deleted).await.unwrap_or(false) {}
        files::delete_unused(self).await
    }
}
