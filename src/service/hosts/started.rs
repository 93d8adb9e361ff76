//! Threads that agents start with `handoff_start`.

use jiff::SignedDuration;

use super::{agent_trust, registry, t3, workspaces::NewWorkspace};
use crate::{
    kernel::{
        Code, Refusal, Result, User, WriteTx,
        access::{Permit, StartThread},
        admin::lifecycle,
        audit::{By, Fact},
        context::{input, projects},
    },
    model::{Host, Project, Thread, ThreadId, Timestamp},
};

/// How long a started thread stays idle before it is archived.
const MAX_IDLE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// What the caller chooses about the new thread.
pub(crate) struct NewWorker {
    pub title: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    /// None if it works in the project's folder.
    pub workspace: Option<NewWorkspace>,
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
    let agent = agent_trust::checked_agent(tx.read(), &project.id, agent)?;
    let model = new.model.map(|wanted| listed_model(&project, &wanted)).transpose()?;
    let branch = new.workspace.as_ref().map(|workspace| workspace.branch(new.title.as_deref(), &id));
    let base = new.workspace.map_or(Ok(None), |workspace| workspace.base)?;
    let title = new.title.unwrap_or_else(|| default_title(&id, &permit.by.thread));
    if t3::starting::runs_in_t3(tx.read(), &project.id, &agent)? {
        if model.is_some() || base.is_some() {
            return Err(Refusal::invalid(
                "T3 Code runs that project's threads, and takes no base or model. Leave them out.",
            ));
        }
        let agents = project.agents.iter().filter(allowed).cloned().collect();
        return t3::starting::start(tx, permit, title, agents);
    }
    lifecycle::start(tx, permit, title, Host::Managed(agent), model, branch, base)
}

/// Not the task's first words, since a title is shown to those who may list the project but not read it. What tells two
/// workers apart comes first, since lists cut a title short.
fn default_title(worker: &ThreadId, starter: &ThreadId) -> String {
    format!("Worker {:.4} of {starter}", worker.as_str().trim_start_matches("th_"))
}

fn listed_model(project: &Project, wanted: &str) -> Result<String> {
    project.models.iter().find(|model| input::same_name(wanted, model)).cloned().ok_or_else(|| {
        let others = if project.models.is_empty() { "" } else { ", or name one of: " };
        let message =
            format!("That model may not be chosen there. Leave model out{others}{}.", project.models.join(", "));
        Refusal::new(Code::CapabilityDenied, message)
    })
}

fn is_stale(thread: &Thread, now: Timestamp) -> bool {
    thread.started.is_some()
        && thread.host.agent().is_some()
        && !thread.archived
        && thread.is_idle()
        && thread.updated_at.duration_until(now) >= MAX_IDLE
}

impl User {
    /// Archives the started, managed threads that have been idle for a week.
    pub async fn archive_idle_workers(&self) -> Result<()> {
        let stale = self.read_long(|tx| {
            let stale = tx.db.threads().filter(|thread| thread.as_ref().map_or(true, |it| is_stale(it, tx.now())));
            stale.map(|thread| Ok(thread?.id)).collect::<Result<Vec<_>>>()
        });
        for id in stale.await? {
            self.change(move |tx, user| {
                if !tx.db.thread(&id)?.is_some_and(|it| is_stale(&it, tx.now())) {
                    return Ok(());
                }

                tx.with_thread(user.server(), &id, |tx, thread| {
                    registry::archive(tx, thread, &By::Server, "the thread was idle for a week")?;
                    lifecycle::record(tx, &By::Server, Fact::ThreadChanged, thread)
                })
            })
            .await?;
        }
        Ok(())
    }
}
