//! Managed threads that agents start with `handoff_start`.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{agent_trust, registry, workspaces::BranchPrefix};
use crate::{
    model::{Host, Started, Thread, Timestamp},
    service::{
        Code, Refusal, Result, Service, WriteTx,
        access::{Permit, StartThread},
        audit::{By, Fact},
        context::{input, projects, threads},
        mailbox::budgets::Owners,
    },
    store::{Change, tables::THREADS},
};

/// How long a started thread stays idle before it is archived.
const MAX_IDLE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// What the caller chooses about the new thread.
pub(crate) struct NewWorker {
    pub title: Option<String>,
    pub agent: Option<String>,
    /// None if it works in the project's folder.
    pub workspace: Option<BranchPrefix>,
}

/// Makes the thread. The permit's first message is still to be admitted.
pub(in crate::service) fn start<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: &Permit<'tx, StartThread>,
    new: NewWorker,
) -> Result<Thread> {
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
    Owners::new(&project.id, permit.grant_id(), permit.for_grant.as_ref()).check_room(tx.read())?;
    let branch = new.workspace.map(|prefix| prefix.name(new.title.as_deref(), &id));
    // Not the task's first words, since a title is shown to those who may list the project but not read it.
    let title = new.title.unwrap_or_else(|| format!("Started by {}", permit.by.thread));
    let started = Started {
        by: permit.by.clone(),
        grant: permit.grant_id().cloned(),
        for_grant: permit.for_grant.clone(),
        branch,
    };
    let thread = Thread { started: Some(started), ..Thread::new(id, project.id, title, permit.modes, host, tx.now) };
    registry::create(tx, thread, &By::Thread(permit.by.clone()))
}

fn is_stale(thread: &Thread, now: Timestamp) -> bool {
    thread.started.is_some()
        && !thread.archived
        && thread.is_idle()
        && thread.updated_at.duration_until(now) >= MAX_IDLE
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
                if !tx.db.get(&THREADS, &id)?.is_some_and(|it| is_stale(&it, tx.now)) {
                    return Ok(());
                }
                tx.db.announce(Change::Authority);
                threads::update(tx, &id, |tx, thread| {
                    registry::archive(tx, thread, &By::Server, "the thread was idle for a week")?;
                    registry::record(tx, &By::Server, Fact::ThreadChanged, thread)
                })
            })
            .await?;
        }
        Ok(())
    }
}
