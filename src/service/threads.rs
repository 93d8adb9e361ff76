//! The user's threads: making, changing, archiving and deleting them.

use std::{ops::Bound, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    audit::Event,
    credentials, grant_index, grants,
    housekeeping::CHUNK,
    managed,
    page::{self, Page, Paging},
    projects, runs, schedule,
    standing::{self, Standing},
};
use crate::{
    model::{GrantId, InteractionMode, Modes, ProjectId, RunId, RunStatus, RuntimeMode, Thread, ThreadId, Timestamp},
    store::{
        Change, Table,
        tables::{
            ATTACHMENTS, DELETED_THREADS, ENDED_REACH, ITEMS, REACH, RUNS, SENT, TEXTS, THREADS, THREADS_BY_PROJECT,
        },
    },
};

/// Deleted threads whose rows are not all gone yet.
static PURGES: Table<ThreadId, ThreadId> = Table::new("purges");

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewThread {
    pub id: Option<ThreadId>,
    pub project_id: ProjectId,
    pub title: String,
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// The agent that hallpass runs for it. Without one the thread is external.
    pub agent: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ThreadChange {
    pub title: Option<String>,
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// Null makes the thread external. It cannot change while a run is active.
    #[serde(default, deserialize_with = "page::nullable")]
    pub agent: Option<Option<String>>,
    pub archived: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Thread)]
pub(crate) struct ThreadView {
    pub id: ThreadId,
    pub project_id: ProjectId,
    pub title: String,
    #[serde(flatten)]
    pub modes: Modes,
    pub agent: Option<String>,
    #[serde(flatten)]
    pub standing: Standing,
    pub archived: bool,
    /// `idle` before any run, then a run's status.
    pub status: String,
    pub active_run_id: Option<RunId>,
    pub active_grant_ids: Vec<GrantId>,
    /// Messages in the queue, and how many of those are held.
    pub queued_count: u32,
    pub held_count: u32,
    /// Its last tool call since the server started.
    pub last_seen_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

pub(crate) fn find(tx: ReadTx, id: &ThreadId) -> Result<Thread> {
    tx.db.get(&THREADS, id)?.ok_or_else(|| {
        Refusal::new(Code::ThreadNotFound, format!("there is no thread {id}; `hallpass thread list` shows them"))
    })
}

/// Stores a changed thread. What may start because of the change starts before the request ends.
pub(crate) fn save(tx: &mut WriteTx, thread: &mut Thread) -> Result<()> {
    thread.updated_at = tx.now;
    tx.db.put(&THREADS, &thread.id, thread)?;
    tx.db.announce(Change::Thread(thread.id.clone()));
    tx.pending.touch(thread);
    Ok(())
}

pub(crate) fn describe(tx: ReadTx, thread: Thread) -> Result<ThreadView> {
    Ok(ThreadView {
        active_grant_ids: grant_index::live_grants(tx, &thread.id)?.into_iter().map(|grant| grant.id).collect(),
        last_seen_at: tx.service.presence.last_seen(&thread.id),
        standing: standing::of(tx, &thread)?,
        status: thread.status_word().into(),
        id: thread.id,
        project_id: thread.project,
        title: thread.title,
        modes: thread.modes,
        agent: thread.agent,
        archived: thread.archived,
        active_run_id: thread.active_run,
        queued_count: thread.ready + thread.held,
        held_count: thread.held,
        created_at: thread.created_at,
        updated_at: thread.updated_at,
    })
}

/// The agent's name as it is stored.
fn checked_agent(tx: ReadTx, project: &ProjectId, agent: Option<String>) -> Result<Option<String>> {
    agent.map(|agent| standing::checked_agent(tx, project, &agent)).transpose()
}

fn record(tx: &mut WriteTx, kind: &str, thread: &Thread) -> Result<()> {
    let detail = json!({
        "projectId": thread.project, "runtimeMode": thread.modes.runtime, "interactionMode": thread.modes.interaction,
        "agent": thread.agent, "archived": thread.archived,
    });
    Event::by_user(kind).thread(tx.service.address(&thread.id)).detail(detail).record(tx)
}

/// Ends all that the thread does or may do.
fn shut_down(tx: &mut WriteTx, thread: &mut Thread, why: &str) -> Result<()> {
    thread.archived = true;
    for grant in grant_index::live_grants(tx.read(), &thread.id)? {
        grants::revoke(tx, grant, "user", why)?;
    }
    runs::end_active(tx, thread, RunStatus::Interrupted, Some(why))?;
    runs::cancel_all(tx, thread).map(drop)
}

/// Drops some rows of one deleted thread, and says whether there may be more to do.
pub(super) fn purge_deleted(tx: &mut WriteTx) -> Result<bool> {
    let Some(id) = tx.db.all(&PURGES).first()? else { return Ok(false) };
    let dropped = tx.db.purge(&TEXTS, &id, CHUNK)?
        + tx.db.purge(&ITEMS, &id, CHUNK)?
        + tx.db.purge(&RUNS, &id, CHUNK)?
        + tx.db.purge(&SENT, &id, CHUNK)?
        + tx.db.purge(&ATTACHMENTS, &id, CHUNK)?
        + tx.db.purge(&REACH, &id, CHUNK)?
        + tx.db.purge(&ENDED_REACH, &id, CHUNK)?;
    if dropped < CHUNK {
        tx.db.remove(&PURGES, &id)?;
    }
    Ok(true)
}

impl Service {
    pub async fn create_thread(self: &Arc<Self>, new: NewThread) -> Result<ThreadView> {
        self.write(move |tx| {
            let title = page::name("title", &new.title)?;
            let project = projects::find(tx.read(), &new.project_id)?.id;
            let id = new.id.unwrap_or_else(ThreadId::generate);
            if tx.db.has(&THREADS, &id)? || tx.db.has(&DELETED_THREADS, &id)? {
                return Err(Refusal::conflict(format!("the thread id {id} is taken, or once was; choose another")));
            }
            let modes = Modes::new(new.runtime_mode.unwrap_or_default(), new.interaction_mode.unwrap_or_default());
            let agent = checked_agent(tx.read(), &project, new.agent)?;
            tx.db.put(&THREADS_BY_PROJECT, &(project.clone(), id.clone()), &id)?;
            let mut thread = Thread::new(id, project, title, modes, agent, tx.now);
            save(tx, &mut thread)?;
            record(tx, "thread.created", &thread)?;
            describe(tx.read(), thread)
        })
        .await
    }

    pub fn thread(&self, id: &ThreadId) -> Result<ThreadView> {
        self.read(|tx| describe(tx, find(tx, id)?))
    }

    /// In the order of their ids, archived ones too.
    pub fn list_threads(&self, project: Option<&ProjectId>, paging: &Paging) -> Result<Page<ThreadView>> {
        let after = paging.after::<ThreadId>()?;
        self.read(|tx| match project {
            Some(project) => {
                let after = after.map(|id| (project.clone(), id));
                let from = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
                let ids = tx.db.scan_from(&THREADS_BY_PROJECT, &projects::find(tx, project)?.id, from);
                paging.collect(ids, ThreadId::clone, |id| describe(tx, find(tx, &id)?))
            }
            None => {
                let from = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
                let threads = tx.db.range(&THREADS, from, Bound::Unbounded);
                paging.collect(threads, |thread| thread.id.clone(), |thread| describe(tx, thread))
            }
        })
    }

    pub async fn change_thread(self: &Arc<Self>, id: ThreadId, change: ThreadChange) -> Result<ThreadView> {
        self.write(move |tx| {
            let mut thread = find(tx.read(), &id)?;
            let before = (thread.modes, thread.agent.clone(), thread.archived);
            if let Some(title) = change.title {
                thread.title = page::name("title", &title)?;
            }
            thread.modes.runtime = change.runtime_mode.unwrap_or(thread.modes.runtime);
            thread.modes.interaction = change.interaction_mode.unwrap_or(thread.modes.interaction);
            match change.archived {
                Some(true) => shut_down(tx, &mut thread, "the user archived the thread")?,
                Some(false) => thread.archived = false,
                None => {}
            }
            if let Some(agent) = change.agent.filter(|agent| *agent != thread.agent) {
                if thread.active_run.is_some() {
                    return Err(Refusal::conflict("the agent cannot change while a run is active; interrupt it first"));
                }
                thread.agent = checked_agent(tx.read(), &thread.project, agent)?;
            }
            save(tx, &mut thread)?;
            if before != (thread.modes, thread.agent.clone(), thread.archived) {
                tx.db.announce(Change::Authority);
                record(tx, "thread.changed", &thread)?;
            }
            describe(tx.read(), thread)
        })
        .await
    }

    pub async fn delete_thread(self: &Arc<Self>, id: ThreadId) -> Result<()> {
        let deleted = id.clone();
        self.write(move |tx| {
            let mut thread = find(tx.read(), &id)?;
            shut_down(tx, &mut thread, "the user deleted the thread")?;
            save(tx, &mut thread)?;
            // Those who asked for a result hear of the end while the thread can still be waited on.
            schedule::settle(tx)?;
            if let Some(digest) = &thread.credential {
                credentials::withdraw(tx, digest)?;
            }
            tx.db.remove(&THREADS, &id)?;
            tx.db.remove(&THREADS_BY_PROJECT, &(thread.project.clone(), id.clone()))?;
            managed::forget(tx, &id)?;
            tx.db.put(&DELETED_THREADS, &id, &())?;
            tx.db.put(&PURGES, &id, &id)?;
            tx.db.announce(Change::Authority);
            record(tx, "thread.deleted", &thread)
        })
        .await?;
        self.presence.forget(&deleted);
        // The thread is gone for good. If freeing its rows fails, housekeeping goes on with that later.
        while self.write(purge_deleted).await.unwrap_or(false) {}
        Ok(())
    }
}
