//! An external thread's agent collects its own runs, and ends them.

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, WriteTx,
        context::threads::OpenThread,
        identity::credentials::ThreadCredential,
        mailbox::{outcome, runs},
    },
    model::{Ending, Host, Run, SentFile, Thread},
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

/// Changes the calling thread, if it is external.
pub(crate) fn update<T>(
    tx: &mut WriteTx,
    credential: &ThreadCredential,
    work: impl FnOnce(&mut WriteTx, &mut OpenThread) -> Result<T>,
) -> Result<T> {
    external_thread(tx.read(), credential)?;
    tx.with_own_thread(credential, work)
}

/// Ends the run with `ending`, and gives it. One that has ended stays as it is.
pub(crate) fn finish(
    tx: &mut WriteTx,
    credential: &ThreadCredential,
    run: &str,
    ending: Ending,
    answer: &str,
    files: &[SentFile],
) -> Result<Run> {
    let thread = external_thread(tx.read(), credential)?;
    match runs::named(tx.read(), &thread.id, run)? {
        run if run.status().has_ended() => Ok(run),
        run if run.status().is_active() => {
            update(tx, credential, |tx, thread| {
                if !files.is_empty() {
                    outcome::attach(tx, thread, files)?;
                }
                runs::finish(tx, thread, ending, answer)
            })?;
            runs::named(tx.read(), &thread.id, run.id.as_str())
        }
        _ => {
            Err(Refusal::invalid("runId names a run that has not started. Finish the one that thread_inbox gave you."))
        }
    }
}
