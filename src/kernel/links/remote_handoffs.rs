//! The source's record of its hand-offs to another environment, and learning how they ended.

use super::protocol::{EndedRun, MAX_HAND_OFFS, WatchedRun};
use crate::{
    kernel::{
        ReadTx, Result, WriteTx,
        context::input::{MAX_KEY_CHARS, MAX_NAME_CHARS},
        mailbox::{
            Receipt,
            handoffs::{self, EXCERPT_CHARS, Handoff, RemoteHandoff},
            results::MAX_FOLLOW_UPS,
        },
        store::{
            Change, Table,
            tables::{self, THREADS},
        },
    },
    model::{Address, EnvironmentId, ProjectId, RemoteProject, RunId, RunStatus, ThreadId, text},
};

/// Those that are not known to have ended, by destination and run.
static OPEN: Table<(EnvironmentId, RunId), WatchedRun> = Table::new("link_open_handoffs");

/// Records the run that `receipt` names, in `thread` of `environment`.
pub(super) fn add(
    tx: &mut WriteTx,
    sender: &ThreadId,
    environment: &EnvironmentId,
    (thread, project): (&ThreadId, Option<ProjectId>),
    task: &str,
    receipt: &Receipt,
    result_once: bool,
) -> Result<()> {
    let (Some(run), address) = (&receipt.run_id, tx.context.address(sender)) else { return Ok(()) };
    if handoffs::find(tx.read(), &address, run)?.is_some() {
        return Ok(());
    }
    let remote = RemoteHandoff {
        environment: environment.clone(),
        grant: receipt.grant_id.clone(),
        correlation_id: text::clip(&receipt.correlation_id, MAX_KEY_CHARS).into(),
        branch: receipt.branch.clone().flatten().map(|branch| text::clip(&branch, MAX_NAME_CHARS).into()),
        requested_at: tx.now,
        status: receipt.status,
        completed_at: None,
        result_run: None,
        follow_ups: 0,
        task: Some(text::clip(task, EXCERPT_CHARS).into()),
        title: None,
    };
    let watched = WatchedRun { sender_thread_id: sender.clone(), thread_id: thread.clone(), run_id: run.clone() };
    tx.db.put(&OPEN, &(environment.clone(), run.clone()), &watched)?;
    tx.db.announce(Change::Link(environment.clone()));
    tx.db.announce(Change::Thread(sender.clone()));
    let handoff = Handoff {
        number: 0,
        sender: address,
        thread: thread.clone(),
        project,
        run: run.clone(),
        result_once,
        result_given: false,
        result_dropped: false,
        deleted: None,
        remote: Some(Box::new(remote)),
    };
    handoffs::insert(tx, handoff, tx.now).map(drop)
}

pub(super) fn watching(tx: ReadTx, environment: &EnvironmentId) -> Result<Vec<WatchedRun>> {
    Ok(tx.db.scan(&OPEN, environment).take(MAX_HAND_OFFS).collect::<Result<_, _>>()?)
}

/// The runs in other environments that `sender` asked for, and that are not known to have ended.
pub(crate) fn open_from(tx: ReadTx, sender: &ThreadId) -> Result<Vec<RunId>> {
    let open = tx.db.all(&OPEN).into_vec()?.into_iter();
    Ok(open.filter(|run| run.sender_thread_id == *sender).map(|run| run.run_id).collect())
}

/// At the destination: those of `watched` that have ended. A run that is gone, or that is not the source's, counts as
/// cancelled. A project that was taken out of the link says nothing.
pub(super) fn ended_among(
    tx: ReadTx,
    source: &EnvironmentId,
    watched: &[WatchedRun],
    projects: &[RemoteProject],
) -> Result<Vec<EndedRun>> {
    let mut ended = Vec::new();
    for WatchedRun { thread_id, run_id, .. } in watched.iter().take(MAX_HAND_OFFS) {
        let run = tables::run(tx.db, thread_id, run_id)?
            .filter(|run| run.message.requester().is_some_and(|it| it.environment == *source));
        let (project_id, title, status, completed_at) = match (run, tx.db.get(&THREADS, thread_id)?) {
            (Some(run), Some(thread))
                if run.status().has_ended() && projects.iter().any(|it| it.id == thread.project) =>
            {
                (Some(thread.project), Some(thread.title), run.status(), run.completed_at())
            }
            (Some(_), Some(_)) => continue,
            _ => (None, None, RunStatus::Cancelled, None),
        };
        ended.push(EndedRun { run_id: run_id.clone(), project_id, title, status, completed_at });
    }
    Ok(ended)
}

pub(super) fn mark_ended(
    tx: &mut WriteTx,
    environment: &EnvironmentId,
    watched: &[WatchedRun],
    ended: &[EndedRun],
) -> Result<()> {
    for WatchedRun { sender_thread_id: sender, run_id, .. } in watched {
        let Some(end) = ended.iter().find(|end| end.run_id == *run_id && end.status.has_ended()) else { continue };
        tx.db.remove(&OPEN, &(environment.clone(), run_id.clone()))?;
        update(tx, sender, run_id, |project, remote| {
            (remote.status, remote.completed_at) = (end.status, end.completed_at);
            remote.title = end.title.as_deref().map(|title| text::clip(title, MAX_NAME_CHARS).into());
            *project = end.project_id.clone().or(project.take());
        })?;
    }
    Ok(())
}

pub(super) fn result_arrived(
    tx: &mut WriteTx,
    sender: &ThreadId,
    run: &RunId,
    result_run: Option<RunId>,
) -> Result<()> {
    update(tx, sender, run, |_, remote| remote.result_run = result_run)
}

/// The correlation id for a follow-up from `worker` to its `run`. None unless `sender` has had that run's result as a
/// message, and fewer follow-ups than a run may have.
pub(super) fn expects_follow_up(
    tx: ReadTx,
    sender: &ThreadId,
    worker: &Address,
    run: &RunId,
) -> Result<Option<String>> {
    let handoff = handoffs::find(tx, &tx.context.address(sender), run)?;
    let remote = handoff.filter(|it| it.thread == worker.thread).and_then(|it| it.remote);
    let answered = remote.filter(|it| it.environment == worker.environment && it.result_run.is_some());
    Ok(answered.filter(|it| it.follow_ups < MAX_FOLLOW_UPS).map(|it| it.correlation_id))
}

pub(super) fn follow_up_arrived(tx: &mut WriteTx, sender: &ThreadId, run: &RunId) -> Result<()> {
    update(tx, sender, run, |_, remote| remote.follow_ups += 1)
}

fn update(
    tx: &mut WriteTx,
    sender: &ThreadId,
    run: &RunId,
    change: impl FnOnce(&mut Option<ProjectId>, &mut RemoteHandoff),
) -> Result<()> {
    let Some(mut handoff) = handoffs::find(tx.read(), &tx.context.address(sender), run)? else { return Ok(()) };
    if let Some(remote) = &mut handoff.remote {
        change(&mut handoff.project, remote);
    }
    tx.db.announce(Change::Thread(sender.clone()));
    handoffs::save(tx, &handoff)
}
