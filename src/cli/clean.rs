//! `hallpass clean`

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::{
    Context,
    confined::{self, Projects},
    output::{self, Output},
};
use crate::{
    managed::{Branch, Job, Removal, Site, clean_branches},
    model::{ProjectId, ThreadId, text::one_line},
    service::admin::threads::ThreadView,
};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Remove this archived or deleted thread's workspace, with all that it holds
    #[arg(long, value_name = "THREAD")]
    discard: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Workspace {
    thread_id: ThreadId,
    is_kept: bool,
    detail: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cleaned<'a> {
    project_id: &'a ProjectId,
    workspaces: Vec<Workspace>,
    branches: Vec<Branch>,
}

pub(super) async fn run(context: &Context, options: Options) -> Result<()> {
    let api = context.client()?;
    let projects = Projects::of_server(context, &api).await?;
    let owners: Vec<ThreadView> = api.list("/threads").await?;
    let owner = |thread: &ThreadId| owners.iter().find(|owner| owner.id == *thread);
    let site = |project| Site { host: &projects.host, project, is_confined: projects.confines(project) };
    let mut sites = projects.all.iter().map(site);

    if let Some(name) = &options.discard {
        let thread: ThreadId = confined::thread_with_workspace(&api, name).await?;
        let has_it = |site: &Site| site.host.workspace(&site.project.id, &thread).is_some_and(|it| it.tree.exists());
        let site =
            sites.find(has_it).with_context(|| format!("{name} has no workspace; `hallpass clean` lists them"))?;
        ensure!(
            owner(&thread).is_none_or(|it| it.archived),
            "it is in use; run `hallpass thread archive {thread}` first"
        );
        Job::new(site, &thread)?.discard()?;
        return context
            .out
            .say(&json!({ "threadId": thread, "removed": true }), &format!("Removed the workspace of {thread}."));
    }

    let mut all = Vec::new();
    for site in sites.filter(|site| site.host.repository(&site.project.id).is_some()) {
        let mut workspaces = Vec::new();
        for thread in site.host.threads_with_workspaces(&site.project.id) {
            workspaces.extend(clean_workspace(site, thread.clone(), owner(&thread)).await?);
        }
        let is_needed = |thread: &ThreadId| match owner(thread) {
            Some(owner) if !owner.archived => owner.active_run_id.as_ref().map(|_| "its thread is at work"),
            // The workspace borrows that branch's objects.
            _ => workspaces.iter().any(|it| it.thread_id == *thread && it.is_kept).then_some("its workspace is kept"),
        };
        let branches = clean_branches(site, is_needed).await?;
        all.push(Cleaned { project_id: &site.project.id, workspaces, branches });
    }
    all.retain(|cleaned| !cleaned.workspaces.is_empty() || !cleaned.branches.is_empty());
    if context.out.json { Output::print_json(&json!({ "items": all })) } else { print(&all) }
}

async fn clean_workspace(site: Site<'_>, thread: ThreadId, owner: Option<&ThreadView>) -> Result<Option<Workspace>> {
    if site.host.workspace(&site.project.id, &thread).is_none_or(|workspace| !workspace.tree.exists()) {
        return Ok(None);
    }
    if owner.is_some_and(|owner| !owner.archived) {
        let detail = format!(
            "Its thread can still be given work. `hallpass thread archive {thread}` removes the workspace, unless it holds work."
        );
        return Ok(Some(Workspace { thread_id: thread, is_kept: true, detail }));
    }
    let branch = owner.and_then(|owner| owner.branch.clone()).unwrap_or_else(|| format!("hallpass/{thread}"));
    let mut job = Job::new(site, &thread)?;
    let removal = job.remove(&branch).await;
    job.notes.extend(removal.describe(&site.project.id, &thread));
    Ok(Some(Workspace { thread_id: thread, is_kept: matches!(removal, Removal::Kept(_)), detail: job.notes.join(" ") }))
}

fn print(all: &[Cleaned]) -> Result<()> {
    if all.is_empty() {
        return output::print("No workspace or branch of hallpass's is left.");
    }
    for Cleaned { project_id, workspaces, branches } in all {
        output::print(&format!("{project_id}:"))?;
        for Workspace { thread_id, detail, .. } in workspaces {
            output::print(&format!("  {thread_id}: {}", one_line(detail)))?;
        }
        for Branch { name, kept_because } in branches {
            let what = kept_because.map_or("deleted, since all its commits are on other branches".into(), |why| {
                format!("kept, since {why}")
            });
            output::print(&format!("  branch {}: {what}.", one_line(name)))?;
        }
    }
    Ok(())
}
