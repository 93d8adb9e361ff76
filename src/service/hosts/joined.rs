//! The modes of an agent that the user started. They are the agent's own, and hallpass can only follow them.

use serde::Serialize;
use serde_json::json;

use crate::{
    model::{InteractionMode, Modes, RuntimeMode, Thread},
    service::{Result, WriteTx, audit::Event, context::threads},
    store::Change,
};

/// What the user says of the agent that they are about to start. What is left out stays as it was.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeclaredModes {
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// The agent may be broader. Until it reports its modes, the thread takes messages as a `full-access` one.
    pub modes_unknown: bool,
}

/// The caller saves the thread.
pub(super) fn declare(tx: &mut WriteTx, thread: &mut Thread, declared: DeclaredModes) -> Result<()> {
    declared.runtime_mode.map_or(Ok(()), |mode| tx.context.config.limits.check_thread_mode(mode))?;
    let (before, own) = ((thread.modes, thread.declared_modes), thread.sender_modes());
    let own =
        Modes::new(declared.runtime_mode.unwrap_or(own.runtime), declared.interaction_mode.unwrap_or(own.interaction));
    (thread.modes, thread.declared_modes) = (own, None);
    thread.observe_modes(if declared.modes_unknown { Modes::BROADEST } else { own });
    if before == (thread.modes, thread.declared_modes) {
        Ok(())
    } else {
        record(tx, Event::by_user("thread.changed"), thread)
    }
}

/// Follows the modes that the agent's hooks report. That can make the thread harder to reach, and gives it nothing.
pub(crate) fn observe(tx: &mut WriteTx, mut thread: Thread, modes: Modes) -> Result<()> {
    thread.observe_modes(modes);
    record(tx, Event::by_thread(&tx.context.address(&thread.id), "thread.modes_reported"), &thread)?;
    threads::save(tx, &mut thread)
}

fn record(tx: &mut WriteTx, event: Event, thread: &Thread) -> Result<()> {
    tx.db.announce(Change::Authority);
    let detail = json!({
        "projectId": thread.project, "runtimeMode": thread.modes.runtime, "interactionMode": thread.modes.interaction,
        "declaredModes": thread.declared_modes,
    });
    event.thread(tx.context.address(&thread.id)).detail(detail).record(tx)
}
