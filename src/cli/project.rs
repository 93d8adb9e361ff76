//! `hallpass project`

mod sandbox;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use serde_json::{Map, Value, json};

use super::{
    Context,
    client::{self, given},
    confined::{self, Projects},
    output::{self, Column, field},
};
use crate::{
    model::{ProjectId, SandboxSettings},
    service::{Code, context::agent_config::BuiltIn},
};

const COLUMNS: &[Column] = &[("ID", "id"), ("NAME", "name"), ("AGENTS", "agents"), ("PATH", "path")];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a project
    #[command(alias = "add")]
    Create {
        /// What to call it
        name: String,
        /// [default: the name, if that can be an id]
        #[arg(long)]
        id: Option<ProjectId>,
        /// The folder in which its agents run
        #[arg(long, value_name = "DIR")]
        path: Option<PathBuf>,
        /// The agents that threads may start in it. The first is the default [default: none]
        #[arg(long, value_delimiter = ',', value_name = "LIST")]
        agents: Option<Vec<String>>,
        /// A shell command that prepares each new workspace, such as `npm ci`. It runs in the sandbox
        #[arg(long, value_name = "COMMAND")]
        setup: Option<String>,
        #[command(flatten)]
        sandbox: sandbox::Options,
    },
    /// List projects
    #[command(alias = "ls")]
    List,
    /// Show a project, and what its agents see
    Show {
        /// The project's id or name
        project: String,
    },
    /// Change a project's name, folder, agents or sandbox
    Edit {
        /// The project's id or name
        project: String,
        /// What to call it
        #[arg(long, required_unless_present_any = ["path", "no_path", "agents", "no_agents", "setup", "no_setup", "remove", "sandbox"])]
        name: Option<String>,
        /// The folder in which its agents run
        #[arg(long, value_name = "DIR")]
        path: Option<PathBuf>,
        /// Forget its folder
        #[arg(long, conflicts_with = "path")]
        no_path: bool,
        /// All the agents that threads may start in it from now on. The first is the default
        #[arg(long, value_delimiter = ',', value_name = "LIST")]
        agents: Option<Vec<String>>,
        /// Let threads start no agent in it
        #[arg(long, conflicts_with = "agents")]
        no_agents: bool,
        /// A shell command that prepares each new workspace, such as `npm ci`. It runs in the sandbox
        #[arg(long, value_name = "COMMAND")]
        setup: Option<String>,
        /// Run no command in new workspaces
        #[arg(long, conflicts_with = "setup")]
        no_setup: bool,
        /// Take this path, port or variable from its agents again
        #[arg(long, value_name = "VALUE", help_heading = "Sandbox")]
        remove: Vec<String>,
        #[command(flatten)]
        sandbox: sandbox::Options,
    },
    /// Open a shell in a project's sandbox, to see what its agents see
    Shell {
        /// The project's id or name
        project: String,
        /// Add this agent's settings and login
        #[arg(long)]
        agent: Option<BuiltIn>,
        /// Open this started thread's workspace instead of the project's folder
        #[arg(long)]
        thread: Option<String>,
        /// A command to run instead of your shell
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Delete a project that has no threads
    #[command(alias = "rm")]
    Delete {
        /// The project's id or name
        project: String,
    },
}

fn folder(path: Option<PathBuf>) -> Result<Option<String>> {
    let resolve =
        |path: &Path| dunce::canonicalize(path).with_context(|| format!("cannot use the folder {}", path.display()));
    path.map(|path| resolve(&path)?.to_str().map(Into::into).context("the folder's path is not UTF-8")).transpose()
}

/// The fields that were given, and those of the sandbox.
fn with(fields: Value, sandbox: &Map<String, Value>) -> Value {
    let mut body = given(fields);
    sandbox.iter().for_each(|(name, value)| body[name] = value.clone());
    body
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let path_of = async |name: &str| api.project(name).await.map(|id| format!("/projects/{id}"));
    let show = async |project: Value| {
        out.record(
            &project,
            &[COLUMNS, &[("READ PATHS", "readPaths"), ("WRITE PATHS", "writePaths"), ("SETUP", "setup")]].concat(),
        )?;
        if out.json || project["path"].is_null() {
            return Ok(());
        }
        sandbox::show(&Projects::of_server(context, &api).await?, client::text(&project, "id"))
    };
    match command {
        Command::Create { name, id, path, agents, setup, sandbox } => {
            let (path, implied) = (folder(path)?, name.parse::<ProjectId>().ok().filter(|_| id.is_none()));
            let sandbox = sandbox.changes(&SandboxSettings::default(), &[])?;
            let create = |id| {
                api.post(
                    "/projects",
                    with(json!({ "id": id, "name": name, "path": path, "agents": agents, "setup": setup }), &sandbox),
                )
            };
            let project = match create(id.or(implied.clone())).await {
                // The name was a deleted project's id, and an id is never used again.
                Err(error) if client::code(&error) == Some(Code::Conflict) && implied.is_some() => create(None).await?,
                other => other?,
            };
            out.say(&project, &format!("Created the project {}.", field(&project, "id")))
        }
        Command::List => out.table(
            api.items("/projects", &[]).await?,
            COLUMNS,
            "No projects yet. Make one with `hallpass project create NAME`.",
        ),
        Command::Show { project } => show(api.get(&path_of(&project).await?).await?).await,
        Command::Edit { project, name, path, no_path, agents, no_agents, setup, no_setup, remove, sandbox } => {
            let project = path_of(&project).await?;
            let sandbox = sandbox.changes(&serde_json::from_value(api.get(&project).await?)?, &remove)?;
            let (agents, setup) = (agents.or(no_agents.then(Vec::new)), setup.or(no_setup.then(String::new)));
            let mut change =
                with(json!({ "name": name, "path": folder(path)?, "agents": agents, "setup": setup }), &sandbox);
            let takes_away = !remove.is_empty() || sandbox.get("confine") == Some(&json!(true));
            if no_path {
                change["path"] = json!(null);
            }
            show(api.patch(&project, change).await?).await?;
            if takes_away {
                output::warn("any agent of this project that had more access is stopped, and its run ends");
            }
            Ok(())
        }
        Command::Shell { project, agent, thread, command } => {
            let thread = match thread {
                Some(name) => Some(confined::thread_with_workspace(&api, &name).await?),
                None => None,
            };
            let projects = Projects::of_server(context, &api).await?;
            sandbox::shell(&projects, api.project(&project).await?.as_str(), agent, thread, command).await
        }
        Command::Delete { project } => {
            let id = api.project(&project).await?;
            api.delete(&format!("/projects/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Deleted the project {id}."))
        }
    }
}
