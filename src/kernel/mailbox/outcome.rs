//! What a run gathers for its result: the files that its agent attaches, its workspace's changes, and its cost.

use super::{files, queue, runs};
use crate::{
    kernel::{
        Refusal, Result, WriteTx,
        audit::{By, Event, Fact, FileDetail},
        context::threads::OpenThread,
        grants::tasks,
        store::tables::RUNS,
    },
    model::{Changes, Run, SentFile, Usage},
};

/// Adds files to the active run's result, each in place of any earlier one that is the same. Gives the run.
pub(crate) fn attach(tx: &mut WriteTx, thread: &OpenThread, new: &[SentFile]) -> Result<Run> {
    let idle = || Refusal::invalid("This thread has no active run, and so no result to come. Use t3_thread_send.");
    let mut run = runs::active(tx.read(), thread)?.ok_or_else(idle)?;
    if run.message.asked().is_some_and(|asked| asked.number.is_some()) {
        return Err(Refusal::invalid(
            "This run's result answers a question from another machine, and takes no files. Answer with t3_thread_send \
             and answersRunId.",
        ));
    }
    let is_replaced =
        |old: &mut SentFile| new.iter().any(|file| (&file.name, &file.sha256) == (&old.name, &old.sha256));
    for old in run.extras.files.extract_if(.., is_replaced) {
        files::release(tx, &thread.id, &old.id)?;
    }
    run.extras.files.extend_from_slice(new);
    files::keep(tx, &thread.id, &run.extras.files)?;
    queue::save(tx, &thread.id, &run)?;

    let address = tx.context.address(&thread.id);
    Event::new(&By::Thread(address.clone()), Fact::FilesAttached { run_id: &run.id, files: FileDetail::of(new) })
        .thread(address)
        .grant(run.message.grant().cloned())
        .correlation(&run.message.correlation_id)
        .record(tx)?;
    Ok(run)
}

fn update(tx: &mut WriteTx, thread: &OpenThread, run: &Run, change: impl FnOnce(&mut Run)) -> Result<Run> {
    let mut run = tx.db.need(&RUNS, &(thread.id.clone(), run.ordinal))?;
    change(&mut run);
    queue::save(tx, &thread.id, &run).map(|()| run)
}

pub(crate) fn set_changes(tx: &mut WriteTx, thread: &OpenThread, run: &Run, changes: Changes) -> Result<()> {
    update(tx, thread, run, |run| run.extras.changes = Some(changes)).map(drop)
}

/// Adds to the run's cost, and to that of each grant whose budget its task counted against. Gives the run.
pub(crate) fn add_usage(tx: &mut WriteTx, thread: &OpenThread, run: &Run, more: &Usage) -> Result<Run> {
    let started_for =
        thread.started.as_ref().and_then(|started| started.for_grant.as_ref()).filter(|_| run.ordinal == 1);
    run.holders_grant().into_iter().chain(started_for).try_for_each(|grant| tasks::add_cost(tx, grant, more))?;
    update(tx, thread, run, |run| run.usage = Some(run.usage.take().unwrap_or_default().plus(more)))
}
