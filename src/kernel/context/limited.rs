//! What the limits have taken from stored threads and projects.

use super::{refusal::Result, transaction::ReadTx};
use crate::{
    kernel::store::Table,
    model::{Project, ProjectId, Thread},
};

/// Projects for which the user chose `confine = false`, while `require_confinement` overrules that.
pub(in crate::kernel) static CONFINED: Table<ProjectId, ()> = Table::new("confined_by_limit");

/// What the limits take from a thread, as a sentence.
pub(crate) fn taken_from_thread(tx: ReadTx, thread: &Thread) -> Option<String> {
    let most = tx.context.config.limits.max_thread_runtime_mode?;
    let real = thread.modes.as_target().runtime;
    if real > most {
        return Some(format!(
            "The limit max_thread_runtime_mode lets it send only as {most}. Its agent may be in {real}, which hallpass \
             cannot change, so no thread can message it until you narrow the agent and the thread."
        ));
    }
    let chosen = thread.modes.chosen().runtime;
    (chosen > most).then(|| format!("The limit max_thread_runtime_mode lowers it from {chosen} to {most}."))
}

/// What the limits take from a project's network, as a sentence.
pub(crate) fn network_taken_from(tx: ReadTx, project: &Project) -> Option<&'static str> {
    let is_taken = tx.context.config.limits.check_network(project.sandbox.network).is_err();
    is_taken.then_some("The limit max_network overrules its open network, so it reaches only listed hosts.")
}

/// What the limits take from a project, as a sentence.
pub(crate) fn taken_from_project(tx: ReadTx, project: &ProjectId) -> Result<Option<&'static str>> {
    Ok(tx.db.has(&CONFINED, project)?.then_some("The limit require_confinement overrules its confine = false."))
}
