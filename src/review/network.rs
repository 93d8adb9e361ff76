//! What each project's confined agents reach on the network, with no grant.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{ReadTx, Result},
    model::{HostRule, Network, ProjectId},
    service::network::lists::{self, Providers},
};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NetworkReach {
    pub every_project: Vec<HostRule>,
    /// By agent, the hosts of its model's provider.
    #[schema(value_type = std::collections::BTreeMap<String, Vec<HostRule>>)]
    pub providers: Providers,
    /// Each that is confined.
    pub projects: Vec<ProjectHosts>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProjectHosts {
    pub project_id: ProjectId,
    /// Within the limits.
    pub network: Network,
    pub hosts: Vec<HostRule>,
}

impl NetworkReach {
    pub(super) fn of(tx: ReadTx) -> Result<Self> {
        let config = &tx.context.config;
        let confined = tx.db.projects().into_vec()?.into_iter().filter(|project| config.agents.confines(project));
        let projects = confined.map(|project| ProjectHosts {
            project_id: project.id,
            network: config.limits.cap_network(project.sandbox.network),
            hosts: config.limits.cap_hosts(project.sandbox.hosts),
        });
        Ok(Self {
            every_project: config.limits.cap_hosts(lists::every_project(tx)?),
            providers: lists::providers(tx)?,
            projects: projects.collect(),
        })
    }

    pub fn sentences(&self) -> Vec<String> {
        let always = "Each confined agent can reach its model's provider, and send whatever it reads to any host that it reaches.";
        [vec![always.into()], self.gained_since(&Self::default())].concat()
    }

    /// A sentence for each list that allows something that `earlier` did not.
    pub fn gained_since(&self, earlier: &Self) -> Vec<String> {
        let mut lines = Vec::from_iter(gained("Every project", &self.every_project, &earlier.every_project));
        for (agent, hosts) in &self.providers {
            let had = earlier.providers.get(agent).map_or(&[][..], Vec::as_slice);
            lines.extend(gained(&format!("The agent {agent}"), hosts, had));
        }
        for ProjectHosts { project_id, network, hosts } in &self.projects {
            let was = earlier.projects.iter().find(|it| it.project_id == *project_id);
            let who = format!("The agents of {project_id}");
            if *network > was.map_or(Network::Listed, |was| was.network) {
                lines.push(format!("{who} can reach any public address."));
            }
            let had = was.iter().flat_map(|was| &was.hosts).chain(&earlier.every_project);
            lines.extend(gained(&who, hosts, &Vec::from_iter(had.cloned())));
        }
        lines
    }
}

fn gained(who: &str, hosts: &[HostRule], had: &[HostRule]) -> Option<String> {
    let shown =
        |host: &HostRule| format!("{host}{}", if host.is_open() { " (as wide as an open network)" } else { "" });
    let new = Vec::from_iter(hosts.iter().filter(|host| !had.iter().any(|it| it.covers(host))).map(shown));
    (!new.is_empty()).then(|| format!("{who} can reach {}.", new.join(", ")))
}
