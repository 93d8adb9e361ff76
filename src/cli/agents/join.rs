//! `hallpass join`

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use super::terminal::Terminal;
use crate::{
    agent::{TOKEN_VARIABLE, agent_command},
    cli::{
        Context,
        client::{self, Client, given, text},
        confined::{self, Projects},
        output,
    },
    model::{ProjectId, ThreadId},
    sandbox::Sandbox,
    service::{Code, hosts::agent_trust::Confinement},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Its id or title. If it is new, it is made in this folder's project, and so is that
    thread: String,
    /// Seconds that Claude Code lets the waking hook run
    #[arg(long, hide = true, default_value_t = 7 * 24 * 3600)]
    hook_timeout: u64,
    /// claude, codex, opencode or gemini; any other program finds the server in its environment
    program: PathBuf,
    /// Passed to the program as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<()> {
    let api = context.client()?;
    let program = which::which(&args.program)
        .ok()
        .with_context(|| format!("{} is not on PATH; install it, or give its path", args.program.display()))?;
    let thread = thread_here(&api, args.thread.trim()).await?;
    let (projects, project) = project_with_folder(context, &api, &thread).await?;
    let sandbox = projects.sandbox(&project)?;
    // Before the token is replaced, which would cut off an agent that has it.
    sandbox.as_ref().map(Sandbox::check).transpose()?;
    let confinement = if sandbox.is_some() { Confinement::Confined } else { Confinement::Unconfined };
    let token = take_token(&api, thread.as_str(), confinement).await?;
    if sandbox.is_none() {
        output::warn("this agent is unconfined, as you chose with confine = false, and can do all that you can");
    }

    let (scratch, mcp_url) = (tempfile::Builder::new().prefix("hallpass-join-").tempdir()?, mcp_url(&api));
    let mut command = agent_command(&program, &thread, &mcp_url);
    command.env(TOKEN_VARIABLE, &token).env("HALLPASS_MCP_URL", &mcp_url);
    if let Some(agent) = args.program.file_stem().and_then(|name| name.to_str()?.parse().ok()) {
        let (scratch, hook_timeout) = (scratch.path(), args.hook_timeout);
        Terminal { program: &program, mcp_url: &mcp_url, token: &token, scratch, hook_timeout }
            .configure(agent, &mut command)?;
    }
    command.args(args.arguments);
    if let Some(mut sandbox) = sandbox {
        sandbox.write.push(scratch.path().into());
        command = confined::confine_here(sandbox, command)?;
    }
    confined::run_in_foreground(command).await
}

/// The thread's project. A sandbox needs a folder, so a confined project that has none gets this one.
async fn project_with_folder(context: &Context, api: &Client, thread: &ThreadId) -> Result<(Projects, String)> {
    let id = text(&api.get(&format!("/threads/{thread}")).await?, "projectId").to_owned();
    let projects = Projects::load(context, api).await?;
    if projects.get(&id)?.path.is_some() || !projects.is_confined(&id)? {
        return Ok((projects, id));
    }
    let here = std::env::current_dir()?.canonicalize()?;
    let overlaps = |path: &String| here.starts_with(path) || Path::new(path).starts_with(&here);
    if let Some(other) = projects.all.iter().find(|project| project.path.as_ref().is_some_and(overlaps)) {
        bail!(
            "the project {id} has no folder, and this one overlaps that of {}; give it one with `hallpass project edit \
             {id} --path DIR`",
            other.id
        );
    }
    projects.host.check_shareable(&here)?;
    api.patch(&format!("/projects/{id}"), json!({ "path": here })).await?;
    output::warn(&format!("the project {id} had no folder, and now has this one"));
    Ok((Projects::load(context, api).await?, id))
}

fn mcp_url(api: &Client) -> String {
    format!("{}/mcp", api.info.url)
}

async fn take_token(api: &Client, thread: &str, confinement: Confinement) -> Result<String> {
    Ok(text(&api.post(&format!("/threads/{thread}/join"), json!({ "confinement": confinement })).await?, "token")
        .into())
}

async fn thread_here(api: &Client, name: &str) -> Result<ThreadId> {
    if name.contains('/') || !api.named("/threads", "title", name).await?.is_empty() {
        let id = api.thread(name).await?;
        output::warn(&format!(
            "joining the thread {id} of the project {}",
            text(&api.get(&format!("/threads/{id}")).await?, "projectId")
        ));
        return Ok(id.parse()?);
    }
    let project = project_of(api, &std::env::current_dir()?.canonicalize()?).await?;
    let id = name.parse::<ThreadId>().ok();
    let thread = create(api, "/threads", json!({ "id": id, "projectId": project, "title": name })).await?;
    output::warn(&format!("made the thread {thread} in the project {project}"));
    Ok(thread.parse()?)
}

/// The project whose folder is the nearest at or above `folder`, else a new one.
async fn project_of(api: &Client, folder: &Path) -> Result<String> {
    let projects = api.items("/projects", &[]).await?;
    let around = projects.iter().filter_map(|project| {
        let path = Path::new(project["path"].as_str()?).canonicalize().ok()?;
        folder.starts_with(&path).then(|| (path.components().count(), text(project, "id")))
    });
    if let Some((_, id)) = around.max() {
        return Ok(id.into());
    }
    let path = folder.to_str().context("this folder's path is not valid UTF-8")?;
    let last = |folder: &Path| folder.file_name().map_or(path.into(), |name| name.to_string_lossy().into_owned());
    let mut name = last(folder);
    // Two projects of one name would be easy to mix up in a grant.
    if let Some(above) =
        folder.parent().filter(|_| projects.iter().any(|it| text(it, "name").to_lowercase() == name.to_lowercase()))
    {
        name = format!("{}-{name}", last(above));
    }
    let id = name.to_lowercase().replace(' ', "-").parse::<ProjectId>().ok();
    create(api, "/projects", json!({ "id": id, "name": name, "path": path })).await
}

/// Creates something under the id in `body` if that is free, else under a new one, and gives its id.
async fn create(api: &Client, list: &str, mut body: Value) -> Result<String> {
    let mut created = api.post(list, given(body.clone())).await;
    if created.as_ref().is_err_and(|error| client::code(error) == Some(Code::Conflict)) {
        body["id"].take();
        created = api.post(list, given(body)).await;
    }
    Ok(text(&created?, "id").into())
}
