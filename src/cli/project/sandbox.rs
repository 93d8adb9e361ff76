//! A project's sandbox on the command line: its options, what it holds, and a shell in it.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, ensure};

use crate::{
    agents::{self, BuiltIn, Starter},
    cli::{
        confined::{self, Projects},
        output,
    },
    model::{HostRule, Network, SandboxSettings, T3Tools, ThreadId, text::one_line},
    sandbox::{Access, paths},
    service::admin::projects::ProjectChange,
};

#[derive(clap::Args)]
#[group(id = "sandbox")]
#[command(next_help_heading = "Sandbox")]
pub(in crate::cli) struct Options {
    /// Run its agents with no sandbox, and so with all of your own access
    #[arg(long)]
    no_confine: bool,
    /// Run its agents in its sandbox [default]
    #[arg(long, conflicts_with = "no_confine")]
    confine: bool,
    /// Let its agents read this file or folder too
    #[arg(long, value_name = "PATH")]
    read_path: Vec<PathBuf>,
    /// Let its agents read and write this file or folder too
    #[arg(long, value_name = "PATH")]
    write_path: Vec<PathBuf>,
    /// Let its agents connect to this port of this machine
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    local_port: Vec<u16>,
    /// Let its agents inherit this environment variable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// Give its T3 Code threads these tools of T3's, which act outside the sandbox: previews, devices, worktrees
    #[arg(long, value_name = "TOOLS", value_delimiter = ',')]
    t3_tools: Vec<T3Tools>,
    /// `listed`: its agents reach their model's provider and the hosts that you allow. `open`: any public address too
    #[arg(long, value_name = "KIND")]
    network: Option<Network>,
    /// Let its agents reach this name, *.name, address or range too. Add :PORT unless it is 80 or 443
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    host: Vec<HostRule>,
}

impl Options {
    /// The API's fields that change when these options are added to `old`, and `removed` is taken out.
    pub fn changes(self, old: &SandboxSettings, removed: &[String]) -> Result<ProjectChange> {
        let mut new = old.clone();
        for value in removed.iter().map(|value| value.trim()) {
            let (before, path) = (new.clone(), absolute(value.as_ref())?);
            new.read_paths.retain(|it| *it != path);
            new.write_paths.retain(|it| *it != path);
            new.local_ports.retain(|port| port.to_string() != value);
            new.pass_env.retain(|name| name != value);
            new.t3_tools.retain(|tools| value.parse() != Ok(*tools));
            new.hosts.retain(|host| value.parse().ok().as_ref() != Some(host));
            ensure!(
                new != before,
                "the project has no path, port, variable or host {value}; `hallpass project show` lists them"
            );
        }
        for (given, list) in [(self.read_path, &mut new.read_paths), (self.write_path, &mut new.write_paths)] {
            for path in given {
                let path = absolute(&path)?;
                std::fs::metadata(&path).with_context(|| format!("cannot use {path}"))?;
                list.push(path);
            }
        }
        new.local_ports.extend(self.local_port);
        new.pass_env.extend(self.pass_env);
        new.t3_tools.extend(self.t3_tools);
        new.hosts.extend(self.host);
        new.confine = self.confine || new.confine && !self.no_confine;

        Ok(ProjectChange {
            confine: changed(&old.confine, new.confine),
            read_paths: changed(&old.read_paths, new.read_paths),
            write_paths: changed(&old.write_paths, new.write_paths),
            local_ports: changed(&old.local_ports, new.local_ports),
            pass_env: changed(&old.pass_env, new.pass_env),
            t3_tools: changed(&old.t3_tools, new.t3_tools),
            network: self.network,
            hosts: changed(&old.hosts, new.hosts),
            ..ProjectChange::default()
        })
    }
}

fn changed<T: PartialEq>(old: &T, new: T) -> Option<T> {
    Some(new).filter(|new| new != old)
}

/// Links are kept, so that a program finds the file under the name that the user gave.
fn absolute(path: &Path) -> Result<String> {
    let at_home = paths::at_home(path);
    let path = paths::without_dots(&std::path::absolute(at_home.as_deref().unwrap_or(path))?);
    path.to_str().map(Into::into).context("the path is not UTF-8")
}

/// Each label, with its values.
type Rows = Vec<(&'static str, Vec<String>)>;

/// Prints what the project's agents see and reach.
pub(super) fn show(projects: &Projects, id: &str, network: Rows) -> Result<()> {
    if !projects.is_confined(id)? {
        return output::print("\nIt is not confined, so its agents can do all that you can.");
    }
    let project = projects.get(id)?;
    match projects.host.summary(project) {
        Ok(rows) => print_rows("\nIts agents are confined to:", [rows, network].concat()),
        Err(why) => {
            show_settings(&format!("No agent can start: {}.", one_line(&why.to_string())), &project.sandbox, network)
        }
    }
}

/// Prints `why` the project has no sandbox to describe, and what the user has set for one.
pub(super) fn show_settings(why: &str, settings: &SandboxSettings, network: Rows) -> Result<()> {
    let given: Rows = vec![
        ("Local ports", settings.local_ports.iter().map(ToString::to_string).collect()),
        ("Variables", settings.pass_env.clone()),
        ("T3 tools", settings.t3_tools.iter().map(ToString::to_string).collect()),
    ];
    print_rows(&format!("\n{why}\nIts sandbox would have:"), [given, network].concat())
}

fn print_rows(heading: &str, rows: Rows) -> Result<()> {
    output::print(heading)?;
    for (label, values) in rows {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        labels
            .zip(values)
            .try_for_each(|(label, value)| output::print(&format!("  {label:13}{}", one_line(&value))))?;
    }
    Ok(())
}

pub(super) async fn shell(
    projects: &Projects,
    id: &str,
    agent: Option<BuiltIn>,
    thread: Option<ThreadId>,
    words: Vec<OsString>,
) -> Result<()> {
    let (project, is_confined, mut words) = (projects.get(id)?, projects.is_confined(id)?, words.into_iter());
    let mut command = Command::new(words.next().or_else(|| env::var_os("SHELL")).unwrap_or("sh".into()));
    command.args(words);
    let mut sandbox = if let Some(thread) = thread {
        let workspace = projects.host.workspace(&project.id, &thread).filter(|workspace| workspace.tree.exists());
        let workspace =
            workspace.with_context(|| format!("{thread} has no workspace in {id}; `hallpass clean` lists them"))?;
        command.current_dir(workspace.working_folder(is_confined));
        workspace.borrow_objects(is_confined)?;
        if !is_confined {
            return confined::run_in_foreground(command).await;
        }
        projects.host.workspace_sandbox(project, &workspace, Access::Write)?
    } else {
        ensure!(cfg!(target_os = "linux"), "this opens a project's sandbox, which only Linux has. Use your own shell");
        if !is_confined {
            output::warn("this project's agents are not confined. This shell shows what they would see if they were");
        }
        let sandbox = projects.host.sandbox(project, Access::Write)?;
        if let Some(here) = env::current_dir().ok().filter(|here| sandbox.holds(here)) {
            command.current_dir(here);
        }
        sandbox
    };
    if let Some(agent) = agent.or_else(|| BuiltIn::started_by(&command)) {
        agents::equip(agent, &mut sandbox, &mut command, Starter::Shell)?;
    }
    sandbox.shows_arguments = false;
    confined::run_in_foreground(sandbox.confine(&command)?).await
}
