//! The modes of an agent that the user started. They are the agent's own, and hallpass can only follow them.

use serde::Serialize;

use crate::{
    kernel::{
        Result, User, WriteTx,
        admin::lifecycle,
        audit::{By, Fact},
        context::threads::OpenThread,
    },
    model::{InteractionMode, Modes, RuntimeMode, ThreadModes},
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

pub(super) fn declare(tx: &mut WriteTx, user: &User, thread: &mut OpenThread, declared: DeclaredModes) -> Result<()> {
    declared.runtime_mode.map_or(Ok(()), |mode| tx.context.config.limits.check_thread_mode(mode))?;
    let (before, own) = (thread.modes, thread.modes.own());
    let own =
        Modes::new(declared.runtime_mode.unwrap_or(own.runtime), declared.interaction_mode.unwrap_or(own.interaction));
    thread.edit(user).modes = ThreadModes::new(own);
    if declared.modes_unknown {
        thread.observe_modes(Modes::BROADEST);
    }
    if before == thread.modes { Ok(()) } else { lifecycle::record(tx, &By::User, Fact::ThreadChanged, thread) }
}

/// Follows the modes that the agent's hooks report. That can make the thread harder to reach, and gives it nothing.
pub(crate) fn observe(tx: &mut WriteTx, thread: &mut OpenThread, modes: Modes) -> Result<()> {
    thread.observe_modes(modes);

    lifecycle::record(tx, &By::Thread(tx.context.address(&thread.id)), Fact::ModesReported, thread)
}
