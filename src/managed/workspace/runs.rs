//! What a thread's worker does with its workspace before a run, after one, and once the thread is archived.

use anyhow::Result;

use super::{
    folders::not_prepared,
    job::{Job, Site},
};
use crate::{
    kernel,
    kernel::mailbox::{activity, outcome},
    managed::{recorder::Recorder, runner::Runner},
    model::{FailureKind, ProjectId, Thread, ThreadId},
    service::hosts::{failures::Failure, workspaces},
};

/// Does `work` on a thread's workspace. Gives its outcome, what the user should be told, and the branch's name.
async fn with_job<T>(
    runner: &Runner,
    project: &ProjectId,
    thread: &ThreadId,
    work: impl AsyncFnOnce(&mut Job) -> Result<T>,
) -> (Result<T>, Vec<String>, Option<String>) {
    let (mut notes, mut branch) = (Vec::new(), None);
    let done = async {
        let (host, projects) = runner.host()?;
        let mut job = Job::new(Site::of(runner, &host, &projects, project)?, thread)?;
        let done = work(&mut job).await;
        branch = job.returned_branch().map(Into::into);
        notes = job.notes;
        done
    };
    (done.await, notes, branch)
}

/// Makes the thread's workspace, if it should have one. What the user should be told is added to `notes`.
pub(crate) async fn prepare(
    runner: &Runner,
    thread: &Thread,
    has_worked: bool,
    notes: &mut Vec<String>,
) -> Result<(), Failure> {
    let Some(branch) = thread.branch() else { return Ok(()) };
    let base = thread.started.as_ref().and_then(|started| started.base.as_deref());
    let (prepared, told, _) =
        with_job(runner, &thread.project, &thread.id, async |job| job.prepare(branch, base, has_worked).await).await;
    notes.extend(told);
    // Not `CannotStart`, which would wait for the user: whoever started the thread can do without a workspace.
    let failure = |error| Failure { kind: FailureKind::Error, cause: not_prepared(&error) };
    prepared.map_err(failure)?;
    // The checkout may have brought settings with which the agent acts unasked.
    runner.service.follow_own_rules(runner.server, &thread.id).await.map_err(|refusal| failure(refusal.into()))
}

/// Brings the branch of the recorder's thread back, if it has a workspace, and stores the run's changes. Gives what whoever
/// waits for the work should be told, which the timeline gets too.
pub(crate) async fn bring_back(runner: &Runner, recorder: &mut Recorder) -> kernel::Result<Vec<String>> {
    let thread = runner.service.read(|tx| workspaces::owner(tx, &recorder.thread))?;
    let Some(thread) = thread else { return Ok(Vec::new()) };
    let ended = recorder.stored_run()?.filter(|run| run.status().has_ended());
    let known_head = ended.and_then(|run| run.extras.changes).map(|changes| changes.head);
    let bring = async |job: &mut Job| {
        job.bring_back().await?;
        if known_head.as_ref().is_some_and(|known| Some(known.as_str()) == job.head()) {
            return Ok(None);
        }
        let changes = job.changes().await;
        job.notes.extend(changes.as_ref().err().map(|error| format!("git could not tell what has changed: {error:#}")));
        Ok(changes.ok().flatten())
    };
    let (brought, mut notes, branch) = with_job(runner, &thread.project, &thread.id, bring).await;
    notes.extend(brought.as_ref().err().map(not_brought_back));
    notes.iter().for_each(|note| recorder.note(note.clone()));
    if let Ok(Some((changes, paths))) = brought {
        // One more than `activity` keeps, so that it knows when some are left out.
        let paths = Vec::from_iter(paths.into_iter().take(activity::MAX_FILES + 1));
        let stored = recorder.write_late(move |tx, thread, run| {
            activity::add(tx, thread, &run, &paths, None)?;
            outcome::set_changes(tx, thread, &run, changes)
        });
        stored.await?;
    }
    follow_branch(runner, &thread, branch).await.map(|()| notes)
}

fn not_brought_back(error: &anyhow::Error) -> String {
    format!("The worker's commits are still only in its workspace, and the end of its next run tries again: {error:#}")
}

async fn follow_branch(runner: &Runner, thread: &Thread, branch: Option<String>) -> kernel::Result<()> {
    let Some(branch) = branch.filter(|branch| Some(branch.as_str()) != thread.branch()) else { return Ok(()) };
    let id = thread.id.clone();
    let server = runner.server;
    runner.service.write(move |tx| workspaces::rename_branch(tx, server, &id, branch)).await
}

/// If that is due, brings the branch back, and removes the workspace of an archived or deleted thread. Its agent must have
/// stopped.
pub(crate) async fn settle_if_due(runner: &Runner, id: &ThreadId) -> kernel::Result<()> {
    let (due, thread) =
        runner.service.read(|tx| Ok((tx.db.get(&workspaces::TO_SETTLE, id)?, workspaces::owner(tx, id)?)))?;
    let Some((id, project)) = due else { return Ok(()) };
    let branch = thread.as_ref().and_then(Thread::branch).map_or_else(|| format!("hallpass/{id}"), Into::into);
    let settle = async |job: &mut Job| match thread.as_ref().is_some_and(|thread| !thread.archived) {
        true => Ok(job.bring_back().await.err().map(|error| not_brought_back(&error))),
        false => Ok(job.remove(&branch).await.describe(&project, &id)),
    };
    let (outcome, mut notes, branch) = with_job(runner, &project, &id, settle).await;
    notes.extend(outcome.unwrap_or_else(|error| Some(format!("The workspace was left as it is, since {error:#}."))));
    match thread.as_ref().and_then(|thread| Some((thread, thread.latest_run.clone()?))) {
        Some((thread, run)) => {
            let mut recorder = Recorder::new(runner, &id, run);
            notes.into_iter().for_each(|note| recorder.note(note));
            recorder.store_notes().await?;
            follow_branch(runner, thread, branch).await?;
        }
        None => {
            notes.iter().for_each(|note| tracing::info!(thread = %id, ?note, "settled a deleted thread's workspace"))
        }
    }
    let was_archived = thread.is_none_or(|thread| thread.archived);
    runner.service.write(move |tx| workspaces::mark_settled(tx, &id, was_archived)).await
}
