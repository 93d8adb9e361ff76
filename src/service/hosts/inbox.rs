//! An external thread's agent collects its own runs, and ends them.

use crate::{
    model::{Host, Run, RunStatus, Thread},
    service::{
        Code, ReadTx, Refusal, Result, WriteTx, context::threads, identity::credentials::ThreadCredential,
        mailbox::runs,
    },
};

/// The calling thread, if it is external.
pub(crate) fn external_thread(tx: ReadTx, credential: &ThreadCredential) -> Result<Thread> {
    let thread = credential.active_thread(tx)?;
    if thread.host != Host::External {
        let message =
            "hallpass brings this thread its messages, and takes your final answer as the result. Just end your turn.";
        return Err(Refusal::new(Code::CapabilityDenied, message));
    }
    Ok(thread)
}

/// Ends the run with `status`, and gives it. One that has ended stays as it is.
pub(crate) fn finish(
    tx: &mut WriteTx,
    credential: &ThreadCredential,
    run: &str,
    status: RunStatus,
    answer: &str,
) -> Result<Run> {
    let mut thread = external_thread(tx.read(), credential)?;
    match runs::named(tx.read(), &thread.id, run)? {
        run if run.status.has_ended() => Ok(run),
        run if run.status.is_active() => {
            runs::finish(tx, &mut thread, status, answer)?;
            threads::save(tx, &mut thread).map(|()| Run { status, ..run })
        }
        _ => {
            Err(Refusal::invalid("runId names a run that has not started. Finish the one that thread_inbox gave you."))
        }
    }
}
