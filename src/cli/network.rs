//! `hallpass network`, and offering a project the hosts that its files name.

use anyhow::{Result, bail};
use serde::Serialize;

use super::{
    client::Client,
    confined::Projects,
    context::Context,
    output::{self, cell},
};
use crate::{
    model::{HostPort, HostRule, Network, Project, ProjectId},
    sandbox::{Offers, is_own_address, network::allow_command},
    service::{
        admin::{
            network::{HostList, ProjectNetwork, SharedNetwork},
            projects::ProjectChange,
        },
        network::reached::{Reached, RunNetwork},
    },
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let confined agents reach these hosts
    #[command(alias = "add")]
    Allow(Change),
    /// Take these hosts away again, which cuts their connections
    #[command(alias = "rm")]
    Remove(Change),
    /// Keep hosts refused for a project, and hear no more of them
    Dismiss {
        /// [default: all that wait for you, and all that are offered]
        #[arg(value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<HostRule>,
        /// The project's id or name
        #[arg(long)]
        project: String,
    },
    /// List the hosts that every project may reach. `project show` has a project's own
    #[command(alias = "ls")]
    List,
    /// List the hosts that each run of a thread reached, with the bytes sent
    Runs {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Change {
    /// A name, *.name, an address or a range. Add :PORT unless it is 80 or 443
    #[arg(value_name = "HOST", required = true, value_delimiter = ',')]
    hosts: Vec<HostRule>,
    /// For this project, by its id or name
    #[arg(long, required_unless_present = "all")]
    project: Option<String>,
    /// For every project, later ones too
    #[arg(long, conflicts_with = "project")]
    all: bool,
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    match command {
        Command::Allow(Change { hosts, project: Some(project), .. }) => {
            let project = allow(api, &api.project(&project).await?, hosts.clone()).await?;
            let (ports, hosts) = HostRule::split_local_ports(hosts);
            let all = [hosts, ports.iter().copied().map(HostRule::local_port).collect()].concat();
            let when =
                if ports.is_empty() { "" } else { " A running agent gets a port of this machine at its next start." };
            out.say(&project, &format!("The agents of {} may reach {}.{when}", project.id, cell(&all)))
        }
        Command::Allow(Change { hosts, project: None, .. }) => {
            let sentence = format!("The agents of every project may reach {}.", cell(&hosts));
            out.say(&api.post_as::<HostList>("/network/allow", &HostList { hosts }).await?, &sentence)
        }
        Command::Remove(Change { hosts, project: Some(project), .. }) => {
            let (project, sentence) = remove(api, &api.project(&project).await?, hosts).await?;
            out.say(&project, &sentence)
        }
        Command::Remove(Change { hosts, project: None, .. }) => {
            let sentence = format!("Took {} from the list for every project.", cell(&hosts));
            out.say(&api.post_as::<HostList>("/network/remove", &HostList { hosts }).await?, &sentence)
        }
        Command::Dismiss { mut hosts, project } => {
            let project = api.project(&project).await?;
            if hosts.is_empty() {
                let offered = offers(context, api, |it| *it == project).await?.into_iter().flat_map(|it| it.hosts);
                hosts = of_project(api, &project).await?.refused.into_iter().chain(offered).collect();
            }
            let (sentence, hosts) = (format!("Dismissed for {project}: {}.", cell(&hosts)), HostList { hosts });
            let path = format!("/projects/{project}/network/dismiss");
            api.send(api.request(reqwest::Method::POST, &path).json(&hosts)).await?;
            out.say(&hosts, &sentence)
        }
        Command::List => {
            let SharedNetwork { hosts, .. } = api.get_as("/network").await?;
            out.list(&hosts, "No host is allowed for every project.", |host| vec![("HOST", cell(host))])
        }
        Command::Runs { thread } => {
            let runs: Vec<RunNetwork> = api.list(&format!("/threads/{}/network", api.thread(&thread).await?)).await?;
            let lines = runs.iter().flat_map(|run| {
                let refused = run.refused.iter().map(|host| format!("{host}: refused"));
                run.reached.iter().map(Reached::summary).chain(refused).map(|line| format!("{}  {line}", run.run_id))
            });
            let text =
                if runs.is_empty() { "No run has used the network.".into() } else { Vec::from_iter(lines).join("\n") };
            out.say(&output::last_page(&runs), &text)
        }
    }
}

pub(super) async fn of_project(api: &Client, project: &ProjectId) -> Result<ProjectNetwork> {
    api.get_as(&format!("/projects/{project}/network")).await
}

async fn allow(api: &Client, project: &ProjectId, hosts: Vec<HostRule>) -> Result<Project> {
    api.post_as(&format!("/projects/{project}/network/allow"), &HostList { hosts }).await
}

/// Gives what to tell the user too, with each other entry that still allows one of `entries`.
async fn remove(api: &Client, id: &ProjectId, entries: Vec<HostRule>) -> Result<(Project, String)> {
    let path = format!("/projects/{id}");
    let old = api.get_as::<Project>(&path).await?.sandbox;
    let (ports, hosts) = HostRule::split_local_ports(entries.clone());
    let kept_hosts = Vec::from_iter(old.hosts.iter().filter(|host| !hosts.contains(host)).cloned());
    let kept_ports = Vec::from_iter(old.local_ports.iter().copied().filter(|port| !ports.contains(port)));
    let shared = of_project(api, id).await?.every_project;
    let still_allowed = |host: &HostRule| {
        let own = kept_hosts.iter().map(|entry| (entry, format!("--project {id}")));
        let (entry, scope) =
            own.chain(shared.iter().map(|entry| (entry, "--all".into()))).find(|(entry, _)| entry.covers(host))?;
        Some(format!(" {host} is still allowed, until you run `hallpass network remove '{entry}' {scope}`."))
    };
    if let Some(host) = hosts.iter().find(|host| !old.hosts.contains(host)) {
        let next = still_allowed(host).unwrap_or(" `hallpass project show` lists them.".into());
        bail!("{host} is not among the project's hosts.{next}");
    }
    if let Some(port) = ports.iter().find(|port| !old.local_ports.contains(port)) {
        bail!("{port} is not among the project's local ports. `hallpass project show` lists them.");
    }
    let mut sentence = format!("Took {} from {id}.", cell(&entries));
    sentence.extend(hosts.iter().filter_map(still_allowed));
    if !ports.is_empty() {
        sentence.push_str(" Any agent that had a port of this machine which is now closed is stopped.");
    }
    let change = ProjectChange { hosts: Some(kept_hosts), local_ports: Some(kept_ports), ..Default::default() };
    Ok((api.patch_as(&path, &change).await?, sentence))
}

/// Hosts that a project's files or the user's package managers name, and that the user has neither allowed nor dismissed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Offer {
    pub project_id: ProjectId,
    pub hosts: Vec<HostRule>,
}

impl Offer {
    pub fn summary(&self) -> String {
        format!(
            "{} cannot reach these hosts, which its files or your package managers name: {}.",
            self.project_id,
            cell(&self.hosts)
        )
    }

    pub fn command(&self) -> String {
        allow_command(&self.hosts, &self.project_id)
    }

    /// Says what is offered. With `asks` the user can take it there, and otherwise gets the command.
    pub async fn make(&self, api: &Client, asks: bool, say: impl Fn(&str) -> Result<()>) -> Result<()> {
        say(&self.summary())?;
        if asks && output::confirm("Allow them? Its agents could send whatever they read to each.")? {
            return allow(api, &self.project_id, self.hosts.clone()).await.map(drop);
        }
        say(&format!("To allow them: {}", self.command()))
    }
}

/// A server at one of this machine's own addresses is allowed as a local port.
fn as_allowed(server: HostPort) -> HostPort {
    let is_own = server.rule().address().is_some_and(|address| is_own_address(address).unwrap_or(false));
    if is_own { HostPort::localhost(server.port) } else { server }
}

/// For each of the confined projects that `is_wanted`, and that has any.
pub(super) async fn offers(
    context: &Context,
    api: &Client,
    is_wanted: impl Fn(&ProjectId) -> bool,
) -> Result<Vec<Offer>> {
    // What keeps a sandbox from being described is for `doctor` to report.
    let Ok(projects) = Projects::of_server(context, api).await else { return Ok(Vec::new()) };
    let (finder, mut offers) = (Offers::new(&projects.host), Vec::new());
    for project in projects.all.iter().filter(|it| is_wanted(&it.id) && projects.confines(it)) {
        let mut named = Vec::from_iter(finder.named_by(&project.id).into_iter().map(as_allowed));
        if named.is_empty() {
            continue;
        }
        let network = of_project(api, &project.id).await?;
        let ports = project.sandbox.local_ports.iter().copied().map(HostRule::local_port).collect();
        let answered = [network.hosts, network.every_project, network.dismissed, ports].concat();
        named.retain(|server| network.network == Network::Listed || server.host.is_loopback());
        named.retain(|server| !answered.iter().any(|rule| rule.allows(server) || *rule == server.rule()));
        let hosts = std::collections::BTreeSet::from_iter(named.iter().map(HostPort::rule));
        if !hosts.is_empty() {
            offers.push(Offer { project_id: project.id.clone(), hosts: hosts.into_iter().collect() });
        }
    }
    Ok(offers)
}
