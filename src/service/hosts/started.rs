//! Managed threads that agents start with `handoff_start`.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{agent_trust, registry};
use crate::{
    model::{GrantId, Host, ProjectId, Started, Thread, ThreadId, Timestamp},
    service::{
        Code, ReadTx, Refusal, Result, Service, WriteTx,
        access::{Deliver, Permit, StartThread},
        context::{input, projects, threads},
        mailbox::runs,
    },
    store::{Change, Table, tables::THREADS},
};

/// Threads with an open run that one grant, or one project for its own threads, may have started.
const MAX_OPEN: usize = 20;
/// How long a started thread stays idle before it is archived.
const MAX_IDLE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The started threads that have an open run, by whose limit they count against.
static OPEN: Table<(String, ThreadId), ()> = Table::new("started_threads_open");

/// What the caller chooses about the new thread.
pub(crate) struct NewWorker {
    pub title: Option<String>,
    pub agent: Option<String>,
    pub worktree: bool,
}

fn owner(grant: Option<&GrantId>, project: &ProjectId) -> String {
    grant.map_or_else(|| format!("project {project}"), |grant| format!("grant {grant}"))
}

/// Refuses a start in `project` under `grant` if as many threads are open as may be.
pub(crate) fn check_room(tx: ReadTx, grant: Option<&GrantId>, project: &ProjectId) -> Result<()> {
    if tx.db.scan(&OPEN, &owner(grant, project)).nth(MAX_OPEN - 1).transpose()?.is_none() {
        return Ok(());
    }
    Err(Refusal::new(
        Code::LimitReached,
        format!("{MAX_OPEN} started threads are still at work. Wait for one with handoff_list, or cancel one."),
    ))
}

/// Makes the thread, and gives it with the permit for its first message.
pub(in crate::service) fn start<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: Permit<'tx, StartThread>,
    new: NewWorker,
) -> Result<(Thread, Permit<'tx, Deliver>)> {
    let (project, id) = (projects::find(tx.read(), &permit.project)?, permit.first_message.to.thread.clone());
    let allowed = |agent: &&String| new.agent.as_ref().is_none_or(|wanted| input::same_name(wanted, agent));
    let agent = project.agents.iter().find(allowed).ok_or_else(|| {
        let message = format!(
            "That agent may not be started there. Leave agent out, or name one of: {}.",
            project.agents.join(", ")
        );
        Refusal::new(Code::CapabilityDenied, message)
    })?;
    let host = Host::Managed(agent_trust::checked_agent(tx.read(), &project.id, agent)?);
    check_room(tx.read(), permit.grant_id(), &project.id)?;
    // Not the task's first words, since a title is shown to those who may list the project but not read it.
    let title = new.title.unwrap_or_else(|| format!("Started by {}", permit.by.thread));
    let started = Started {
        by: permit.by.clone(),
        grant: permit.grant_id().cloned(),
        branch: new.worktree.then(|| format!("hallpass/{id}")),
    };
    let thread = Thread { started: Some(started), ..Thread::new(id, project.id, title, permit.modes, host, tx.now) };
    let thread = registry::create(tx, thread, &format!("thread:{}", permit.by))?;
    Ok((thread, permit.into_first_message()))
}

/// Keeps the count of open threads up to date.
pub(super) fn thread_changed(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    let Some(started) = &thread.started else { return Ok(()) };
    let key = (owner(started.grant.as_ref(), &thread.project), thread.id.clone());
    if is_idle(thread) {
        tx.db.remove(&OPEN, &key).map(drop)?
    } else {
        tx.db.put(&OPEN, &key, &())?
    }
    Ok(())
}

fn is_idle(thread: &Thread) -> bool {
    thread.active_run.is_none() && thread.ready + thread.held == 0
}

/// Counts the open threads that were started under `old` against the grant that renews it.
pub(in crate::service) fn move_to_grant(tx: &mut WriteTx, old: &GrantId, new: &GrantId) -> Result<()> {
    for (id, _) in runs::open_under(tx.read(), old)? {
        let mut thread = threads::find(tx.read(), &id)?;
        if let Some(started) = thread.started.as_mut().filter(|started| started.grant.as_ref() == Some(old)) {
            started.grant = Some(new.clone());
            tx.db.remove(&OPEN, &(owner(Some(old), &thread.project), id))?;
            threads::save(tx, &mut thread)?;
        }
    }
    Ok(())
}

fn is_stale(thread: &Thread, now: Timestamp) -> bool {
    thread.started.is_some() && !thread.archived && is_idle(thread) && thread.updated_at.duration_until(now) >= MAX_IDLE
}

impl Service {
    /// Archives the started threads that have been idle for a week.
    pub async fn archive_idle_workers(self: &Arc<Self>) -> Result<()> {
        let stale = self.read_long(|tx| {
            let stale = tx.db.all(&THREADS).filter(|thread| thread.as_ref().map_or(true, |it| is_stale(it, tx.now)));
            stale.map(|thread| Ok(thread?.id)).collect::<Result<Vec<_>>>()
        });
        for id in stale.await? {
            self.write(move |tx| {
                let Some(mut thread) = tx.db.get(&THREADS, &id)?.filter(|it| is_stale(it, tx.now)) else {
                    return Ok(());
                };
                registry::archive(tx, &mut thread, "server", "the thread was idle for a week")?;
                threads::save(tx, &mut thread)?;
                tx.db.announce(Change::Authority);
                registry::record(tx, "server", "thread.changed", &thread)
            })
            .await?;
        }
        Ok(())
    }
}
