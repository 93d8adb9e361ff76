//! Who may change a thread, and how much of it.

use crate::{
    kernel::{
        Result, Server, User, WriteTx,
        context::threads::{self, OpenThread},
        identity::credentials::ThreadCredential,
    },
    model::{AgentEvent, Modes, Thread, ThreadId},
};

impl<'tx> WriteTx<'tx> {
    /// Lets `work` change a thread, and saves it.
    pub fn with_thread<T>(
        &mut self,
        _: Server,
        id: &ThreadId,
        work: impl FnOnce(&mut Self, &mut OpenThread) -> Result<T>,
    ) -> Result<T> {
        threads::update(self, id, work)
    }

    /// As `with_thread`, but if the thread's own row is unchanged, nothing is saved and nobody is woken.
    pub fn with_thread_if_changed<T>(
        &mut self,
        _: Server,
        id: &ThreadId,
        work: impl FnOnce(&mut Self, &mut OpenThread) -> Result<T>,
    ) -> Result<T> {
        threads::update_if_changed(self, id, work)
    }

    /// As `with_thread_if_changed`, for the thread whose token the caller showed, if that token still counts.
    pub fn with_own_thread<T>(
        &mut self,
        credential: &ThreadCredential,
        work: impl FnOnce(&mut Self, &mut OpenThread) -> Result<T>,
    ) -> Result<T> {
        let id = credential.active_thread(self.read())?.id;
        threads::update_if_changed(self, &id, work)
    }

    /// Notes that the caller's agent has begun or ended a wait. This holds even if its token has ended meanwhile.
    pub fn note_wait(&mut self, credential: &ThreadCredential, event: AgentEvent) -> Result<()> {
        threads::update(self, credential.thread(), |_, thread| {
            thread.apply(event);
            Ok(())
        })
    }
}

/// Without the user, only what is known of the thread's agent and its work can change. None of it widens what the thread may ask.
impl OpenThread {
    pub fn apply(&mut self, event: AgentEvent) {
        self.row.agent_state.apply(event);
    }

    pub fn set_failures(&mut self, count: u32) {
        self.row.failures = count;
    }

    pub fn set_mode_violation(&mut self, what: String) {
        self.row.mode_violation = Some(what);
    }

    /// Renames a started thread's branch.
    pub fn set_branch(&mut self, branch: String) {
        if let Some(started) = &mut self.row.started {
            started.branch = Some(branch);
        }
    }

    /// Raises the modes that senders are checked against to `observed`.
    pub fn observe_modes(&mut self, observed: Modes) {
        self.row.modes.observe(observed);
    }

    /// The whole row, with its modes, its host and its title.
    pub fn edit(&mut self, _: &User) -> &mut Thread {
        &mut self.row
    }
}
