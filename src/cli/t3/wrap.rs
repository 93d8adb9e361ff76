//! `hallpass t3 wrap`, which T3 Code runs in place of an agent. It becomes the agent, confined and with hallpass's tools.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, bail};
use secrecy::{ExposeSecret, SecretString};

use super::status;
use crate::{
    agents::{self, BuiltIn, SERVER_NAME, Starter, TOKEN_VARIABLE},
    cli::{client::Client, confined::Projects, context::Context},
    model::{Project, ProjectId, Timestamp, random_suffix},
    sandbox::{Access, Host},
    t3::{
        AgentStart, StartedAgent,
        wrapper::{Agent, Invocation, Tools},
    },
};

/// Stands for a project when T3 starts an agent outside any, as it does to ask about the login.
const NO_PROJECT: &str = "t3:no-project";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which agent it is
    agent: Agent,
    /// The agent's own program
    program: PathBuf,
    /// T3 Code's arguments for it
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<()> {
    let invocation = Invocation::parse(args.agent, args.arguments);
    let command = prepare(context, args.agent, &args.program, &invocation).await;
    // T3 shows a notice in the thread, and drops what an agent writes to standard error.
    if let (Err(error), Some(_)) = (&command, &invocation.t3_token) {
        invocation.print_notice(&format!("cannot start this agent: {error:#}"))?;
    }
    exec(command?)
}

async fn prepare(context: &Context, agent: Agent, program: &Path, invocation: &Invocation) -> Result<Command> {
    if invocation.is_unfamiliar() {
        bail!("T3 Code passes its token in a form that hallpass does not know; run `hallpass t3 disconnect`");
    }
    let api = context.client().context("T3 Code's agents start under hallpass until `hallpass t3 disconnect`")?;
    let started = match &invocation.t3_token {
        Some(token) => register(&api, invocation, token).await?,
        None => None,
    };
    let mut projects = Projects::load(context, &api).await?;
    let mut folder = dunce::canonicalize(".")?;
    let project = match started.as_ref().map(|it| it.project_id.clone()).or_else(|| project_at(&projects, &folder)) {
        Some(project) => project,
        None if invocation.t3_token.is_some() => {
            bail!("{} is in no project; see `hallpass t3 status`", folder.display())
        }
        None => {
            folder = dirs::cache_dir().context("there is no home folder")?.join("hallpass/empty");
            std::fs::create_dir_all(&folder)?;
            let project = Project {
                id: NO_PROJECT.parse()?,
                name: NO_PROJECT.into(),
                path: Some(folder.to_str().context("the cache folder's path is not valid UTF-8")?.into()),
                sandbox: Default::default(),
                agents: Vec::new(),
                setup: None,
                created_at: Timestamp::now(),
            };
            projects.all.push(project.clone());
            projects.host = Host::new(context.folder.path(), &projects.all, &api.info.url)?;
            project.id
        }
    };

    let (url, gate_url) = (format!("{}/mcp", api.info.url), format!("{}/t3/mcp", api.info.url));
    let token = SecretString::from(started.as_ref().map_or("", |started| &started.token));
    let tools = started.as_ref().map(|started| Tools {
        server_name: SERVER_NAME,
        url: &url,
        gate_url: started.has_gate.then_some(&gate_url),
        token_variable: TOKEN_VARIABLE,
        token: &token,
    });
    let mut command = invocation.command(program, tools.as_ref());
    command.current_dir(&folder);
    if !started.as_ref().map_or_else(|| projects.is_confined(project.as_str()), |it| Ok(it.confined))? {
        return Ok(command);
    }
    let mut sandbox = projects.host.sandbox(projects.get(project.as_str())?, Access::Write)?;
    sandbox.write.extend(invocation.output_files());
    if let Some(agent) = BuiltIn::named(agent.as_str()) {
        agents::equip(agent, &mut sandbox, &mut command, Starter::Program(None))?;
    }
    sandbox.hidden.extend(status::fetch(&api).await?.state_folder);
    sandbox.check()?;
    Ok(sandbox.confine(&command)?)
}

/// Has the server find this agent's thread. If it cannot, the agent still starts, confined but without tools.
async fn register(api: &Client, invocation: &Invocation, token: &SecretString) -> Result<Option<StartedAgent>> {
    let marker = random_suffix();
    invocation.print_notice(&format!("starting this agent ({marker})"))?;
    let start = AgentStart { t3_token: token.expose_secret().into(), marker };
    match api.post_as("/t3/agents", &start).await {
        Ok(started) => Ok(Some(started)),
        Err(error) => {
            Ok(invocation.print_notice(&format!("this agent gets none of its tools. {error}")).map(|()| None)?)
        }
    }
}

/// The project whose sandbox holds `folder`. Of projects that nest, the innermost.
fn project_at(projects: &Projects, folder: &Path) -> Option<ProjectId> {
    let holds = |project: &&Project| projects.host.sandbox(project, Access::Write).is_ok_and(|it| it.holds(folder));
    let depth = |project: &&Project| project.path.as_ref().filter(|path| folder.starts_with(path)).map(String::len);
    projects.all.iter().filter(holds).max_by_key(depth).map(|project| project.id.clone())
}

/// Replaces this process, so that T3's signals reach the agent and T3's token leaves the list of processes.
#[cfg(unix)]
fn exec(mut command: Command) -> Result<()> {
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

#[cfg(not(unix))]
fn exec(_: Command) -> Result<()> {
    bail!("the wrapper runs only on Unix")
}
