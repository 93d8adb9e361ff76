//! The steps of `hallpass setup`, in order.

use std::{
    io::IsTerminal,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::{
    agents::{self, Found},
    server::{self, Server},
};
use crate::{
    cli::{
        Context,
        agents::join::project_of,
        client::{self, Client},
        confined::Projects,
        network,
        output::{self, Output, cell},
        thread,
    },
    kernel::context::config::Config,
    model::{Project, ProjectId, ThreadId},
    service::{
        admin::{projects::ProjectChange, threads::NewThread},
        hosts::agent_trust::AgentView,
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Folders to make projects of. Each that has no thread gets a managed one
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The agent for those threads [default: the first that is installed, and logged in if any is]
    #[arg(long)]
    agent: Option<String>,
    /// Let planners start workers with that agent in those projects, without asking
    #[arg(long)]
    workers: bool,
    /// Run the server as a systemd user service, without asking
    #[arg(long)]
    service: bool,
    /// Install no service. If no server is running, start one in the background
    #[arg(long, conflicts_with = "service")]
    no_service: bool,
    /// The address for a server that this starts [default: as for `serve`]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The address at which such a server listens for linked machines
    #[arg(long, value_name = "ADDRESS")]
    link_listen: Option<SocketAddr>,
}

/// A project that is ready for work.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Prepared {
    id: ProjectId,
    path: String,
    thread_ids: Vec<ThreadId>,
    /// Those that planners may start in it.
    agents: Vec<String>,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    client::refuse_agents()?;
    let say = |line: String| if context.out.json { Ok(()) } else { output::print(&line) };
    let asks = std::io::stdin().is_terminal() && !context.out.json;
    let mut folders = args.folders.iter().map(|folder| existing(folder)).collect::<Result<Vec<_>>>()?;

    let found = agents::find(&Config::load(&context.folder)?.agents);
    found.iter().map(describe).try_for_each(say)?;
    if asks && folders.is_empty() {
        folders = ask_for_folders()?;
    }
    let started = start_server(context, &args, asks).await?;
    let api = context.client()?;
    say(format!("server    {}: {started}.", api.info.url))?;
    let default = found.iter().filter(|agent| agent.can_manage).min_by_key(|agent| agent.login.is_none());
    let agent = args.agent.as_deref().or(default.map(|agent| agent.name.as_str()));
    let mut projects = Vec::new();
    for folder in folders {
        let project = project_of(&api, &folder).await?;
        let threads = ensure_worker(&api, &project, agent).await?;
        let list = if threads.is_empty() { "none, until an agent is installed".into() } else { cell(&threads) };
        say(format!("project   {project}: {}. Threads: {list}.", folder.display()))?;
        let agents = offer_workers(&api, &project, agent.filter(|_| args.workers || asks), !args.workers).await?;
        projects.push(Prepared { id: project, path: folder.to_string_lossy().into(), thread_ids: threads, agents });
    }
    let sandbox = sandbox_problem(context, &api, &projects).await?;
    sandbox.iter().try_for_each(|problem| say(format!("sandbox   {problem}. `hallpass doctor` says more.")))?;
    let offers = network::offers(context, &api, |id| projects.iter().any(|project| project.id == *id)).await?;
    if context.out.json {
        return Output::print_json(
            &json!({"url": api.info.url, "agents": found, "sandboxProblem": sandbox, "projects": projects, "offeredHosts": offers}),
        );
    }
    for offer in &offers {
        offer.make(&api, asks, |line| output::print(&format!("network   {line}"))).await?;
    }
    let planner =
        found.iter().find(|agent| agent.can_join).or(found.first()).map_or("AGENT", |agent| agent.name.as_str());
    say(next_steps(planner, &projects))
}

fn next_steps(planner: &str, projects: &[Prepared]) -> String {
    let targets = Vec::from_iter(projects.iter().map(|project| project.id.as_str())).join(",");
    let (terms, note) = if projects.iter().any(|project| !project.agents.is_empty()) {
        (
            " --operations list,read,send,wait,reply,start,cancel --max-mode auto --max-tasks 20",
            format!(
                "A worker is no broader than its planner. For workers that do not ask: hallpass join planner --mode auto -- {planner}"
            ),
        )
    } else {
        ("", "To let a planner start workers of its own, run this again with the folders and --workers.".into())
    };
    format!(
        "\nNext, in the folder that you plan from:  hallpass join planner -- {planner}\n\
         Then, in another terminal:               hallpass grant create planner --to {} --expires 8h{terms}\n\
         If you plan from one of those projects, leave it out of --to.\n{note}",
        if targets.is_empty() { "PROJECT" } else { &targets }
    )
}

/// Lists `agent` for a project that lists none, if the user wants that. Returns the agents that may be started in it.
async fn offer_workers(api: &Client, project: &ProjectId, agent: Option<&str>, asks: bool) -> Result<Vec<String>> {
    let route = format!("/projects/{project}");
    let listed = api.get_as::<Project>(&route).await?.agents;
    let Some(agent) = agent.filter(|_| listed.is_empty()) else { return Ok(listed) };
    if asks
        && !output::confirm(&format!("Let planners start {agent} workers in {project}, each on a branch of its own?"))?
    {
        return Ok(listed);
    }
    let change = ProjectChange { agents: Some(vec![agent.into()]), ..ProjectChange::default() };
    Ok(api.patch_as::<Project>(&route, &change).await?.agents)
}

/// Why agents are not confined, or why those of the first of `projects` could not start.
async fn sandbox_problem(context: &Context, api: &Client, projects: &[Prepared]) -> Result<Option<String>> {
    let offered: Vec<AgentView> = api.list("/agents").await?;
    let mut warnings = offered.iter().flat_map(|agent| &agent.trust.warnings);
    if let Some(unconfined) = warnings.find(|warning| !warning.starts_with("modes")) {
        return Ok(Some(unconfined.into()));
    }
    let Some(first) = projects.first() else { return Ok(None) };
    let checked = Projects::load(context, api)
        .await
        .and_then(|all| Ok(all.sandbox(first.id.as_str())?.map(|it| it.check()).transpose()?));
    Ok(checked.err().map(|why| format!("no agent can start: {why}")))
}

fn existing(folder: &Path) -> Result<PathBuf> {
    let found = dunce::canonicalize(folder).with_context(|| format!("cannot use the folder {}", folder.display()))?;
    ensure!(found.is_dir(), "{} is not a folder", folder.display());
    Ok(found)
}

fn describe(agent: &Found) -> String {
    let state = match (agent.can_manage, agent.can_join) {
        (true, true) => "installed.",
        (true, false) => "installed, for managed threads only.",
        (false, true) => "installed, for `hallpass join` only.",
        (false, false) => "not installed.",
    };
    let login = agent.login.as_ref().filter(|_| agent.can_join || agent.can_manage).map(|at| format!(" Login: {at}."));
    let missing = String::from_iter(agent.missing.iter().map(|line| format!("\n          {line}")));
    format!("{:<9} {state}{}{missing}", agent.name.as_str(), login.unwrap_or_default())
}

fn ask_for_folders() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    loop {
        let typed = output::ask("A project's folder, or nothing to go on:")?;
        if typed.is_empty() {
            return Ok(folders);
        }
        let in_home = typed.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        match existing(&in_home.unwrap_or_else(|| typed.into())) {
            Ok(folder) => folders.push(folder),
            Err(error) => output::warn(&format!("{error:#}")),
        }
    }
}

/// Makes sure that a server runs, and says how.
async fn start_server(context: &Context, args: &Args, asks: bool) -> Result<String> {
    let server = Server::listening(&context.folder, args.listen, args.link_listen);
    server.until_settled().await?;
    let offer = asks && !args.no_service && server::has_systemd();
    if args.service || (offer && (server::unit_path()?.exists() || output::confirm("Run hallpass as a user service?")?))
    {
        server.install_service().await
    } else if context.folder.is_served() {
        Ok("running already".into())
    } else {
        server.start_in_background().await
    }
}

/// Gives a project that has no thread a managed one. Returns the ids of its threads.
async fn ensure_worker(api: &Client, project: &ProjectId, agent: Option<&str>) -> Result<Vec<ThreadId>> {
    let threads = api.threads(Some(project.clone())).await?;
    let mut ids = Vec::from_iter(threads.into_iter().filter(|it| !it.archived).map(|it| it.id));
    if ids.is_empty() && agent.is_some() {
        let new = NewThread {
            id: None,
            project_id: project.clone(),
            title: format!("{project}-worker"),
            runtime_mode: None,
            interaction_mode: None,
            agent: agent.map(Into::into),
            model: None,
        };
        ids.push(thread::create_titled(api, new).await?.id);
    }
    Ok(ids)
}
