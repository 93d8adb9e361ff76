//! Answers the requests for a diff or a bundle, a few at a time.

use std::{fs::File, io::Seek, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{io::AsyncWriteExt, sync::mpsc, task::JoinSet};

use super::job::{Job, Site};
use crate::{
    kernel::{
        Refusal,
        context::exports::{Export, ExportRequest},
    },
    managed::runner::Runner,
    model::{ProjectId, ThreadId},
};

const AT_ONCE: usize = 2;
/// Agents cut a tool call at 30 or 60 seconds.
const WITHIN: Duration = Duration::from_secs(25);

/// Returns the task that answers. Requests can be made from this call on.
pub(crate) fn serve_exports(runner: Arc<Runner>) -> impl Future<Output = ()> {
    let (sender, mut requests) = mpsc::channel(1);
    runner.service.exports.requests.get_or_init(|| sender);
    async move {
        let mut tasks = JoinSet::new();
        while let Some(request) = requests.recv().await {
            if tasks.len() == AT_ONCE {
                tasks.join_next().await;
            }
            tasks.spawn(answer(Arc::clone(&runner), request));
        }
    }
}

async fn answer(runner: Arc<Runner>, ExportRequest { project, thread, what, reply }: ExportRequest) {
    let exported = tokio::time::timeout(WITHIN, export(&runner, &project, &thread, what)).await;
    let exported = exported.context("git took too long").flatten();
    let _ = reply.send(exported.map_err(|error| Refusal::invalid(format!("That cannot be given now: {error:#}."))));
}

async fn export(runner: &Runner, project: &ProjectId, thread: &ThreadId, what: Export) -> Result<File> {
    let (host, projects) = runner.host()?;
    let job = Job::looking(Site::of(runner, &host, &projects, project)?, thread)?;
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(runner.service.folder.path())?);
    match what {
        Export::Diff => job.diff(&mut file).await?,
        Export::Bundle => job.bundle(&mut file).await?,
    }
    file.flush().await?;
    let mut file = file.into_std().await;
    file.rewind()?;
    Ok(file)
}
