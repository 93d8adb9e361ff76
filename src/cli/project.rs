//! `hallpass project`

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::{
    Context,
    client::{self, given},
    confined::{self, Projects},
    output::{Column, field},
};
use crate::{
    model::ProjectId,
    sandbox::Access,
    service::{Code, context::agent_config::BuiltIn},
};

const COLUMNS: &[Column] = &[("ID", "id"), ("NAME", "name"), ("PATH", "path")];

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
    },
    /// List projects
    #[command(alias = "ls")]
    List,
    /// Show a project
    Show {
        /// The project's id or name
        project: String,
    },
    /// Change a project's name or folder
    Edit {
        /// The project's id or name
        project: String,
        /// What to call it
        #[arg(long, required_unless_present_any = ["path", "no_path"])]
        name: Option<String>,
        /// The folder in which its agents run
        #[arg(long, value_name = "DIR")]
        path: Option<PathBuf>,
        /// Forget its folder
        #[arg(long, conflicts_with = "path")]
        no_path: bool,
    },
    /// Open a shell in a project's sandbox, to see what its agents see
    Shell {
        /// The project's id or name
        project: String,
        /// Add this agent's settings and login
        #[arg(long)]
        agent: Option<BuiltIn>,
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
        |path: &Path| std::fs::canonicalize(path).with_context(|| format!("cannot use the folder {}", path.display()));
    path.map(|path| resolve(&path)?.to_str().map(Into::into).context("the folder's path is not UTF-8")).transpose()
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let path_of = async |name: &str| api.project(name).await.map(|id| format!("/projects/{id}"));
    match command {
        Command::Create { name, id, path } => {
            if let (Some(twin), None) = (api.named("/projects", "name", &name).await?.first(), &id) {
                bail!("the project {} has that name or id; choose another name, or give --id", field(twin, "id"));
            }
            let (path, implied) = (folder(path)?, name.parse::<ProjectId>().ok().filter(|_| id.is_none()));
            let create = |id| api.post("/projects", given(json!({ "id": id, "name": name, "path": path })));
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
        Command::Show { project } => out.record(&api.get(&path_of(&project).await?).await?, COLUMNS),
        Command::Edit { project, name, path, no_path } => {
            let mut change = given(json!({ "name": name, "path": folder(path)? }));
            if no_path {
                change["path"] = json!(null);
            }
            out.record(&api.patch(&path_of(&project).await?, change).await?, COLUMNS)
        }
        Command::Shell { project, agent, command } => {
            let projects = Projects::load(context, &api).await?;
            let mut sandbox = projects.host.sandbox(projects.get(&api.project(&project).await?)?, Access::Write)?;
            sandbox.agent = agent.map(|agent| agent.to_string());
            let mut words = command.into_iter();
            let program = words.next().or_else(|| std::env::var_os("SHELL")).unwrap_or("sh".into());
            let mut command = std::process::Command::new(program);
            command.args(words);
            if let Some(here) = std::env::current_dir().ok().filter(|here| sandbox.holds(here)) {
                command.current_dir(here);
            }
            confined::run_in_foreground(sandbox.confine(&command)?).await
        }
        Command::Delete { project } => {
            let id = api.project(&project).await?;
            api.delete(&format!("/projects/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Deleted the project {id}."))
        }
    }
}
