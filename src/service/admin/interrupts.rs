//! An interrupt that the disk does not take. An agent can fill the disk, and must still stop when the user says so.

use std::sync::Arc;

use crate::{
    kernel::{Code, Refusal, Result, Server, Service, context::threads, mailbox::runs, store::Change},
    model::{Ending, RunId, ThreadId},
};

pub(super) const STOPPED_BY_USER: &str = "the user stopped it";

impl Service {
    /// If `outcome`, that of the user's interrupt, says that it was not stored, stops the thread's agent all the same.
    pub(super) fn stop_if_unstored<T>(&self, id: &ThreadId, outcome: Result<T>) -> Result<T> {
        let Some(fault) = outcome.as_ref().err().filter(|fault| fault.code == Code::Unavailable) else {
            return outcome;
        };
        let thread = self.read(|tx| threads::find(tx, id)).ok().filter(|thread| thread.host.agent().is_some());
        let Some(run) = thread.and_then(|thread| thread.active_run) else { return outcome };
        self.unstored_interrupts.lock().insert(run);
        self.store.publish(Change::Thread(id.clone()));
        let next = "The agent is being stopped all the same. Its run shows as active until the disk can be written.";
        Err(Refusal::new(Code::Unavailable, format!("{fault} {next}")))
    }

    /// Ends a run whose interrupt could not be stored earlier.
    pub async fn store_interrupt(self: &Arc<Self>, server: Server, id: ThreadId, run: RunId) -> Result<()> {
        let interrupted = run.clone();
        let stored = self.write(move |tx| {
            tx.with_thread(server, &id, |tx, thread| {
                if thread.active_run == Some(interrupted) {
                    runs::end_active(tx, thread, Ending::Interrupted, Some(STOPPED_BY_USER))?;
                }
                Ok(())
            })
        });
        stored.await?;
        self.unstored_interrupts.lock().remove(&run);
        Ok(())
    }
}
