//! Telling the user's `notify` command of each pending approval, hold, stall, failure and refused host.

use std::{io, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    sync::{broadcast::error::RecvError, mpsc},
    time::timeout,
};

use super::{process::Process, runner::Runner};
use crate::{
    kernel::{
        ReadTx, Result,
        context::{agent_config::CommandLine, threads},
        mailbox::timeline,
        store::{Change, tables},
    },
    model::{ProjectId, Run, ThreadId, text},
    sandbox::network::allow_command,
    service::{
        hosts::agent_status::AgentStatus,
        network::waiting,
        requests::{approvals, grant_requests},
    },
};

/// Events that may wait for the command, which runs once at a time. More are dropped, and logged.
const BACKLOG: usize = 256;
const LONGEST_RUN: Duration = Duration::from_secs(30);

pub(super) fn start(runner: &Arc<Runner>) -> impl Future<Output = ()> + use<> {
    let (runner, service) = (Arc::clone(runner), Arc::clone(&runner.service));
    let listening = service.config.notify.clone().map(|command| (command, service.store.changes()));
    async move {
        let Some((command, mut changes)) = listening else { return };
        let (queue, mut events) = mpsc::channel(BACKLOG);
        let listen = async {
            loop {
                let event = match changes.recv().await {
                    Ok(change) => service.read(|tx| describe(tx, &change)).ok().flatten(),
                    Err(RecvError::Lagged(_)) => {
                        tracing::warn!("notify fell behind, and may have missed an event");
                        None
                    }
                    Err(RecvError::Closed) => return,
                };
                if event.is_some_and(|event| queue.try_send(event).is_err()) {
                    tracing::warn!("the notify command is too slow; an event was dropped");
                }
            }
        };
        let tell = async {
            while let Some(event) = events.recv().await {
                if let Err(error) = deliver(&runner, &command, &event).await {
                    tracing::warn!(error = %text::one_line(&error.to_string()), "the notify command failed");
                }
            }
        };
        tokio::join!(listen, tell);
    }
}

/// None if the change is not one for the user, or has been overtaken.
fn describe(tx: ReadTx, change: &Change) -> Result<Option<Value>> {
    let sender = |run: &Run| run.message.sender().map_or("you".into(), |sender| sender.address.thread.to_string());
    let in_project = |kind: &str, project: &ProjectId, thread: Option<&ThreadId>, run: Value, summary: String| {
        json!({
            "event": kind, "summary": text::one_line(text::clip(&summary, 300)), "environmentId": tx.context.environment,
            "projectId": project, "threadId": thread, "runId": run,
        })
    };
    let event = |kind: &str, thread: &ThreadId, run, summary: String| -> Result<Value> {
        Ok(in_project(kind, &threads::find(tx, thread)?.project, Some(thread), run, summary))
    };
    let (mut event, field, value) = match change {
        Change::Approval(thread, id) => {
            let Some(approval) = approvals::of_thread(tx, thread)?.filter(|it| it.id == *id) else { return Ok(None) };
            let summary = format!("{thread} waits for your approval: {}", approval.action.title);
            (event("approval", thread, json!(approval.run_id), summary)?, "approval", json!(approval))
        }
        Change::Held(thread, id) => {
            let Some(run) = tables::run(tx.db, thread, id)? else { return Ok(None) };
            let Some(reason) = run.held() else { return Ok(None) };
            let summary = format!(
                "A message from {} to {thread} is held for you: {}",
                sender(&run),
                reason.as_str().replace('_', " ")
            );
            (event("hold", thread, json!(id), summary)?, "heldReason", json!(reason))
        }
        Change::Failed(thread, id) => {
            let Some(run) = tables::run(tx.db, thread, id)? else { return Ok(None) };
            let cause = run.result().map(|text| timeline::text(tx, thread, text)).transpose()?.unwrap_or_default();
            let summary = format!("{thread} failed: {}", text::single_spaced(&cause));
            (event("failure", thread, json!(id), summary)?, "cause", json!(text::clip(&cause, 4000)))
        }
        Change::GrantRequest(thread, id) => {
            let request = grant_requests::find(tx, id)?;
            (event("grant_request", thread, Value::Null, request.summary())?, "grantRequest", json!(request))
        }
        Change::Stalled(thread, id) => {
            let Some(since) = AgentStatus::of(&threads::find(tx, thread)?).stalled_since else { return Ok(None) };
            let summary = format!("{thread} has said nothing since {since:.0}");
            (event("stall", thread, json!(id), summary)?, "stalledSince", json!(since))
        }
        Change::HostRefused(project, host) => {
            let refused = waiting::in_project(tx, project)?.into_iter().find(|it| it.target.rule() == *host);
            let Some(refused) = refused else { return Ok(None) };
            let summary =
                format!("{}. To allow it: {}", refused.summary(), allow_command(std::slice::from_ref(host), project));
            (in_project("network", project, refused.thread.as_ref(), Value::Null, summary), "host", json!(host))
        }
        _ => return Ok(None),
    };
    event[field] = value;
    Ok(Some(event))
}

async fn deliver(runner: &Runner, line: &CommandLine, event: &Value) -> io::Result<()> {
    let (host, _) = runner.host().map_err(io::Error::other)?;
    let command = host.trusted_command(&line.program, &line.arguments).map_err(io::Error::other)?;
    let (mut process, mut stdin, mut stdout) = Process::spawn(command)?;
    let feed = async move {
        // A command need not read its input.
        let _ = stdin.write_all(format!("{event}\n").as_bytes()).await;
    };
    let mut nowhere = tokio::io::sink();
    let _ = timeout(LONGEST_RUN, async {
        tokio::join!(feed, process.exited(), tokio::io::copy(&mut stdout, &mut nowhere))
    })
    .await;
    let exit = process.stop().await;
    match exit.status {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(io::Error::other(format!("{status}: {}", exit.stderr))),
        None => Err(io::Error::other(format!("it took more than {} s", LONGEST_RUN.as_secs()))),
    }
}
