//! `hallpass join`

use std::{
    ffi::OsString,
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail};

use super::joined::{presence, state};
use crate::{
    agents::{self, Account, Arguments, BuiltIn, Detected, Starter, TOKEN_VARIABLE, Terminal, URL_VARIABLE, Way},
    cli::{
        Context,
        client::{self, Client},
        confined::{self, Projects},
        output, thread,
    },
    http::api::agents::{Joined, Joining},
    kernel::Code,
    managed::agent_command,
    model::{Project, ProjectId, RuntimeMode, ThreadId},
    sandbox::{Folders, Sandbox},
    service::{
        admin::{
            projects::{NewProject, ProjectChange},
            threads::{NewThread, ThreadView},
        },
        hosts::{agent_trust::Confinement, joined::DeclaredModes},
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Its id or title. If it is new, it is made in this folder's project, and so is that
    thread: String,
    /// What the agent may do unasked, where its arguments and settings do not say
    #[arg(long, visible_alias = "runtime-mode")]
    mode: Option<RuntimeMode>,
    /// Take the thread from an agent that has joined it in another terminal
    #[arg(long)]
    replace: bool,
    /// Seconds that the agent lets the waking hook run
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
    let agent: Option<BuiltIn> = args.program.file_stem().and_then(|name| name.to_str()?.parse().ok());
    let (account, arguments) = (Account::current(), Arguments(&args.arguments));
    let name = args.thread.trim();
    let (known, project) = thread_and_project(&api, name).await?;
    let projects = projects_with_folder(context, &api, project.as_str()).await?;
    let sandbox = projects.sandbox(project.as_str())?;
    let own_home = Folders::new(context.folder.path()).home(&projects.get(project.as_str())?.id);
    let own_home = sandbox.is_some().then_some(own_home.as_path());
    let here = std::env::current_dir()?;
    let detected = agent.map(|agent| agent.modes(&account, &arguments, &here, own_home)).transpose()?;
    let declared = declare(detected.unwrap_or_default(), args.mode);
    // Before a thread is made, or its token is replaced, which would cut off an agent that has it.
    sandbox.as_ref().map(Sandbox::check).transpose()?;
    let thread = match known {
        Some(thread) => thread,
        None => create_thread(&api, name, &project, declared.runtime_mode).await?,
    };
    let confinement = if sandbox.is_some() { Confinement::Confined } else { Confinement::Unconfined };
    let _presence = presence::claim(&context.folder, &thread, args.replace)?;
    let joining = Joining {
        confinement,
        runtime_mode: declared.runtime_mode,
        interaction_mode: declared.interaction_mode,
        modes_unknown: Some(declared.modes_unknown),
    };
    let Joined { token } = api.post_as(&format!("/threads/{thread}/join"), &joining).await?;
    if declared.modes_unknown {
        output::warn(
            "the agent's own mode is not known, so until it reports one, only a full-access thread can start work here; \
             --mode says what it is",
        );
    }
    if sandbox.is_none() {
        output::warn("this agent is unconfined, as you chose with confine = false, and can do all that you can");
    }

    let obstacles = agent.into_iter().flat_map(|agent| agent.obstacles(&account));
    obstacles.filter(|it| it.way != Way::Confined || sandbox.is_some()).for_each(|it| output::warn(&it.text));

    let (scratch, mcp_url) = (tempfile::Builder::new().prefix("hallpass-join-").tempdir()?, mcp_url(&api));
    let mut command = agent_command(&program, &thread, &mcp_url);
    command.env(TOKEN_VARIABLE, &token).env(URL_VARIABLE, &mcp_url);
    let terminal = Terminal {
        account: &account,
        program: &program,
        arguments,
        mcp_url: &mcp_url,
        token: &token,
        scratch: scratch.path(),
        hook_timeout: args.hook_timeout,
    };
    let _kept = agent.map(|agent| agent.join(&terminal, &mut command)).transpose()?;
    if agent.is_none() {
        command.args(&args.arguments);
    }
    if let Some(mut sandbox) = sandbox {
        sandbox.write.push(scratch.path().into());
        if let Some(agent) = BuiltIn::started_by(&command) {
            agents::equip(agent, &mut sandbox, &mut command, Starter::Terminal)?;
        }
        command = confined::confine_here(sandbox, command)?;
    }
    let ended = confined::run_in_foreground(command).await;
    // The conversation is in the project's own home, so the line that the agent prints does not find it.
    let conversation = state::last_conversation(scratch.path()).filter(|_| confinement == Confinement::Confined);
    if let Some((agent, id)) = agent.zip(conversation).filter(|_| std::io::stderr().is_terminal()) {
        let resume = agent.facts().resume;
        output::note(&format!(
            "This session is in the project's sandbox, so resume it with:\nhallpass join {thread} -- {agent} {resume} {id}"
        ));
    }
    ended
}

/// What to tell the server, where the user has said that the mode is `stated`. The broader claim wins.
fn declare(Detected { modes, at_least }: Detected, stated: Option<RuntimeMode>) -> DeclaredModes {
    let rules = Some(at_least).filter(|mode| *mode != RuntimeMode::default());
    DeclaredModes {
        runtime_mode: modes.map(|modes| modes.runtime).max(stated).max(rules),
        interaction_mode: modes.map(|modes| modes.interaction),
        modes_unknown: modes.is_none() && stated.is_none(),
    }
}

/// All projects. A sandbox needs a folder, so if `id` is confined and has none, it gets this one.
async fn projects_with_folder(context: &Context, api: &Client, id: &str) -> Result<Projects> {
    let projects = Projects::load(context, api).await?;
    if projects.get(id)?.path.is_some() || !projects.is_confined(id)? {
        return Ok(projects);
    }
    let here = dunce::canonicalize(".")?;
    let overlaps = |path: &String| here.starts_with(path) || Path::new(path).starts_with(&here);
    if let Some(other) = projects.all.iter().find(|project| project.path.as_ref().is_some_and(overlaps)) {
        bail!(
            "the project {id} has no folder, and this one overlaps that of {}; give it one with `hallpass project edit \
             {id} --path DIR`",
            other.id
        );
    }
    projects.host.check_shareable(&here)?;
    let change = ProjectChange { path: Some(Some(utf8(&here)?.into())), ..ProjectChange::default() };
    api.patch_as::<Project>(&format!("/projects/{id}"), &change).await?;
    output::warn(&format!("the project {id} had no folder, and now has this one"));
    Projects::load(context, api).await
}

fn mcp_url(api: &Client) -> String {
    format!("{}/mcp", api.info.url)
}

/// The thread of that name and its project or, if there is no such thread, this folder's project.
async fn thread_and_project(api: &Client, name: &str) -> Result<(Option<ThreadId>, ProjectId)> {
    if !name.contains('/') && !api.has_thread(name).await? {
        return Ok((None, project_of(api, &dunce::canonicalize(".")?).await?));
    }
    let id = api.thread(name).await?;
    let project = api.get_as::<ThreadView>(&format!("/threads/{id}")).await?.project_id;
    output::warn(&format!("joining the thread {id} of the project {project}"));
    Ok((Some(id), project))
}

/// The server refuses a `mode` that is above its limit.
async fn create_thread(api: &Client, name: &str, project: &ProjectId, mode: Option<RuntimeMode>) -> Result<ThreadId> {
    let new = NewThread {
        id: None,
        project_id: project.clone(),
        title: name.into(),
        runtime_mode: mode,
        interaction_mode: None,
        agent: None,
        model: None,
    };
    let thread = thread::create_titled(api, new).await?.id;
    output::warn(&format!("made the thread {thread} in the project {project}"));
    Ok(thread)
}

fn utf8(folder: &Path) -> Result<&str> {
    folder.to_str().context("this folder's path is not valid UTF-8")
}

/// The project whose folder is the nearest at or above `folder`, else a new one.
pub(super) async fn project_of(api: &Client, folder: &Path) -> Result<ProjectId> {
    let projects: Vec<Project> = api.list("/projects").await?;
    let around = projects.iter().filter_map(|project| {
        let path = dunce::canonicalize(project.path.as_ref()?).ok()?;
        folder.starts_with(&path).then(|| (path.components().count(), &project.id))
    });
    if let Some((_, id)) = around.max() {
        return Ok(id.clone());
    }
    let path = utf8(folder)?;
    let last = |folder: &Path| folder.file_name().map_or(path.into(), |name| name.to_string_lossy().into_owned());
    let mut name = last(folder);
    // Two projects of one name would be easy to mix up in a grant.
    if let Some(above) =
        folder.parent().filter(|_| projects.iter().any(|it| it.name.to_lowercase() == name.to_lowercase()))
    {
        name = format!("{}-{name}", last(above));
    }
    let id = name.to_lowercase().replace(' ', "-").parse().ok();
    let mut new = NewProject { id, name, path: Some(path.into()), ..NewProject::default() };
    let project: Project = match api.post_as("/projects", &new).await {
        Err(error) if client::code(&error) == Some(Code::Conflict) => {
            new.id = None;
            api.post_as("/projects", &new).await?
        }
        created => created?,
    };
    output::warn(&format!("made the project {} for {path}", project.id));
    Ok(project.id)
}
