//! `hallpass project`

mod sandbox;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};

use super::{
    Context, client,
    confined::{self, Projects},
    network,
    output::{self, Fields, cell},
};
use crate::{
    agents::BuiltIn,
    kernel::Code,
    model::{Project, ProjectId, SandboxSettings},
    sandbox::Folders,
    service::admin::{
        network::SharedNetwork,
        projects::{NewProject, ProjectChange},
    },
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a project
    #[command(alias = "add")]
    Create {
        /// What to call it
        #[arg(allow_hyphen_values = true)]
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
        /// The models that they may choose for those agents [default: none]
        #[arg(long, value_delimiter = ',', value_name = "LIST")]
        models: Option<Vec<String>>,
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
        #[arg(long, allow_hyphen_values = true, required_unless_present_any = ["path", "no_path", "agents", "no_agents", "models", "setup", "no_setup", "remove", "sandbox"])]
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
        /// All the models that they may choose for those agents from now on; '' for none
        #[arg(long, value_delimiter = ',', value_name = "LIST")]
        models: Option<Vec<String>>,
        /// A shell command that prepares each new workspace, such as `npm ci`. It runs in the sandbox
        #[arg(long, value_name = "COMMAND")]
        setup: Option<String>,
        /// Run no command in new workspaces
        #[arg(long, conflicts_with = "setup")]
        no_setup: bool,
        /// Take this path, port, variable or host from its agents again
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

fn row(project: &Project) -> Fields {
    let Project { id, name, agents, path, .. } = project;
    vec![("ID", cell(id)), ("NAME", cell(name)), ("AGENTS", cell(agents)), ("PATH", cell(path))]
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let path_of = async |name: &str| api.project(name).await.map(|id| format!("/projects/{id}"));
    let show = async |project: Project| {
        let mut fields = row(&project);
        fields.extend((!project.models.is_empty()).then(|| ("MODELS", cell(&project.models))));
        fields.push(("READ PATHS", cell(&project.sandbox.read_paths)));
        fields.push(("WRITE PATHS", cell(&project.sandbox.write_paths)));
        fields.push(("SETUP", cell(&project.setup)));
        out.show(&project, fields)?;
        if out.json {
            return Ok(());
        }
        let SharedNetwork { providers, .. } = api.get_as("/network").await?;
        let network = network::of_project(&api, &project.id).await?.rows(&providers);
        if project.path.is_none() {
            let why = "It has no folder, so hallpass starts no agent in it. `project edit --path DIR` gives it one.";
            return sandbox::show_settings(why, &project.sandbox, network);
        }
        sandbox::show(&Projects::of_server(context, &api).await?, project.id.as_str(), network)
    };
    match command {
        Command::Create { name, id, path, agents, models, setup, sandbox } => {
            let implied = name.parse::<ProjectId>().ok().filter(|_| id.is_none());
            let ProjectChange {
                confine, read_paths, write_paths, local_ports, pass_env, t3_tools, network, hosts, ..
            } = sandbox.changes(&SandboxSettings::default(), &[])?;
            let (id, path) = (id.or(implied.clone()), folder(path)?);
            let new = NewProject {
                id,
                name,
                path,
                confine,
                read_paths,
                write_paths,
                local_ports,
                pass_env,
                network,
                hosts,
                t3_tools,
                agents,
                models,
                setup,
            };
            let project: Project = match api.post_as("/projects", &new).await {
                // The name was a deleted project's id, and an id is never used again.
                Err(error) if client::code(&error) == Some(Code::Conflict) && implied.is_some() => {
                    api.post_as("/projects", &NewProject { id: None, ..new }).await?
                }
                other => other?,
            };
            out.say(&project, &format!("Created the project {}.", project.id))?;
            for offer in network::offers(context, &api, |id| *id == project.id && !out.json).await? {
                offer.make(&api, true, output::print).await?;
            }
            Ok(())
        }
        Command::List => out.list(
            &api.list("/projects").await?,
            "No projects yet. Make one with `hallpass project create NAME`.",
            row,
        ),
        Command::Show { project } => show(api.get_as(&path_of(&project).await?).await?).await,
        Command::Edit { project, name, path, no_path, agents, no_agents, models, setup, no_setup, remove, sandbox } => {
            let project = path_of(&project).await?;
            let old = api.get_as::<Project>(&project).await?.sandbox;
            let change = ProjectChange {
                name,
                path: folder(path)?.map(Some).or(no_path.then_some(None)),
                agents: agents.or(no_agents.then(Vec::new)),
                models,
                setup: setup.map(Some).or(no_setup.then_some(None)),
                ..sandbox.changes(&old, &remove)?
            };
            show(api.patch_as(&project, &change).await?).await?;
            // A running sandbox loses a host without being stopped.
            let only_hosts = remove.iter().all(|value| value.parse().is_ok_and(|host| old.hosts.contains(&host)));
            if !only_hosts || change.confine == Some(true) {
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
            let mut sentence = format!("Deleted the project {id}.");
            let left = Folders::new(context.folder.path()).project(&id);
            if left.exists() {
                sentence += &format!(
                    "\nIts agents' conversations, their copies of your logins and any kept workspace are still in {}. \
                     Delete that folder when you no longer need them.",
                    left.display()
                );
            }
            out.say(&serde_json::json!({ "id": id, "deleted": true }), &sentence)
        }
    }
}
