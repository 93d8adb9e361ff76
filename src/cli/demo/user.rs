//! What the demo does in the user's place. It prints each step, and what the agents really answer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{
    cli::{agents::approval, output::print},
    kernel::{self, ReadTx, Service, User, grants::NewGrant, mailbox::timeline},
    model::{GrantId, Operation, Run, RunStatus, ThreadId},
    service::{
        admin::queue::UserMessage,
        requests::approvals::{self, Answer},
    },
};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn message(text: &str) -> UserMessage {
    UserMessage { text: text.into(), attached_thread_ids: None }
}

/// Grants `thread` the project, for the usual operations unless others are given.
pub(super) async fn grant(
    service: &User,
    thread: &ThreadId,
    project: &str,
    operations: Option<Vec<Operation>>,
) -> Result<GrantId> {
    let new = NewGrant {
        source_thread_id: thread.clone(),
        target_project_ids: vec![project.parse()?],
        environment_id: None,
        operations,
        max_runtime_mode: None,
        max_interaction_mode: None,
        expires_at: None,
        max_tasks: None,
    };
    Ok(service.create_grant(new).await?.id)
}

/// Makes the request, prints the answer, and gives the run's ordinal.
pub(super) async fn ask(service: &User, thread: &ThreadId, request: &str) -> Result<u64> {
    print(&format!("   you: {request}"))?;
    let said = service.say(thread.clone(), message(request)).await?;
    let ordinal = said.run_id.ordinal().context("the run has no ordinal")?;
    answer(service, thread, |run| run.ordinal == ordinal).await.map(|()| ordinal)
}

/// Prints the result of the thread's first run that `fits`, once there is one.
pub(super) async fn answer(service: &Service, thread: &ThreadId, fits: impl Fn(&Run) -> bool) -> Result<()> {
    let ended = |tx: ReadTx| {
        let run = tx.db.runs(thread).into_vec()?.into_iter().find(&fits);
        let ended = run.and_then(|run| Some((run.status(), run.result()?)));
        ended.map(|(status, text)| Ok((status, timeline::text(tx, thread, text)?))).transpose()
    };
    let (status, text) = until(service, thread, ended).await?;
    ensure!(status == RunStatus::Completed, "the scripted agent's run is {status}: {text}");
    print(&format!("   {thread}: {}", text.replace('\n', " ")))
}

/// Shows what the thread asks to do, once it does, and allows it.
pub(super) async fn allow(service: &User, thread: &ThreadId) -> Result<()> {
    let waiting = until(service, thread, |tx| approvals::of_thread(tx, thread)).await?;
    print("   $ hallpass approval list")?;
    approval::print(&waiting, &Default::default(), "   ")?;
    print(&format!("   $ hallpass approval allow {}", waiting.id))?;
    service.answer_approval(waiting.id, Answer::Allow { also: None, choice: None }).await?;
    Ok(())
}

/// Looks again after each change to the thread.
pub(super) async fn until<T>(
    service: &Service,
    thread: &ThreadId,
    find: impl Fn(ReadTx) -> kernel::Result<Option<T>>,
) -> Result<T> {
    let mut watch = service.store.watch(thread);
    loop {
        if let Some(found) = service.read(&find)? {
            return Ok(found);
        }
        tokio::time::timeout(TIMEOUT, watch.changed())
            .await
            .with_context(|| format!("{thread} has stopped answering"))?;
    }
}
