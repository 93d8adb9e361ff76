//! The user's view of the network, and allowing, removing and dismissing hosts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{confinement, projects};
use crate::{
    kernel::{Code, ReadTx, Refusal, Result, User, audit::By, context::projects::find},
    model::{HostRule, Network, Project, ProjectId},
    service::network::{
        lists::{self, Providers},
        reached::{self, Reached},
        waiting,
    },
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostList {
    pub hosts: Vec<HostRule>,
}

/// What holds in every project.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct SharedNetwork {
    pub hosts: Vec<HostRule>,
    /// By agent, the hosts of its model's provider, which only that agent reaches.
    #[schema(value_type = std::collections::BTreeMap<String, Vec<HostRule>>)]
    pub providers: Providers,
}

/// What a project's confined agents may reach, and what they have reached.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProjectNetwork {
    /// Within the limits.
    pub network: Network,
    pub hosts: Vec<HostRule>,
    pub every_project: Vec<HostRule>,
    /// The host that was reached last comes first.
    pub reached: Vec<Reached>,
    /// Those that wait for the user.
    pub refused: Vec<HostRule>,
    pub dismissed: Vec<HostRule>,
}

impl ProjectNetwork {
    pub fn of(tx: ReadTx, project: &Project) -> Result<Self> {
        Ok(Self {
            network: tx.context.config.limits.cap_network(project.sandbox.network),
            hosts: project.sandbox.hosts.clone(),
            every_project: lists::every_project(tx)?,
            reached: reached::by_project(tx, &project.id)?,
            refused: waiting::in_project(tx, &project.id)?.iter().map(|refused| refused.target.rule()).collect(),
            dismissed: waiting::dismissed(tx, &project.id)?,
        })
    }

    /// Under labels for a person.
    pub fn rows(&self, providers: &Providers) -> Vec<(&'static str, Vec<String>)> {
        let shown = |hosts: &[HostRule]| Vec::from_iter(hosts.iter().map(ToString::to_string));
        let network = match self.network {
            Network::Listed => "listed: only the hosts below",
            Network::Open => "open: the hosts below, and any public address",
        };
        let rows = [
            ("Network", vec![network.into()]),
            ("Hosts", shown(&self.hosts)),
            ("All projects", shown(&self.every_project)),
            (
                "Providers",
                providers.iter().map(|(agent, hosts)| format!("{agent}: {}", shown(hosts).join(", "))).collect(),
            ),
            ("Reached", self.reached.iter().map(Reached::summary).collect()),
            ("Refused", shown(&self.refused)),
            ("Dismissed", shown(&self.dismissed)),
        ];
        rows.into_iter().filter(|(_, values)| !values.is_empty()).collect()
    }
}

impl User {
    pub async fn shared_network(&self) -> Result<SharedNetwork> {
        self.read_long(|tx| Ok(SharedNetwork { hosts: lists::every_project(tx)?, providers: lists::providers(tx)? }))
            .await
    }

    pub async fn project_network(&self, id: &ProjectId) -> Result<ProjectNetwork> {
        self.collect_network_reports(self.server()).await;
        self.read(|tx| ProjectNetwork::of(tx, &find(tx, id)?))
    }

    /// Adds to the project's `hosts`. `localhost:PORT` goes to its `localPorts`.
    pub async fn allow_hosts(&self, id: ProjectId, added: HostList) -> Result<Project> {
        self.config.limits.check_hosts(&added.hosts)?;
        confinement::refuse_own_addresses(&added.hosts)?;
        self.change_lists(move |tx, user| {
            let mut project = find(tx.read(), &id)?;
            let (ports, hosts) = HostRule::split_local_ports(added.hosts);
            project.sandbox.hosts = confinement::checked_hosts([project.sandbox.hosts, hosts].concat())?;
            project.sandbox.local_ports = confinement::checked_ports([project.sandbox.local_ports, ports].concat())?;
            projects::save(tx, user, &By::User, project)
        })
        .await
    }

    pub async fn dismiss_hosts(&self, id: ProjectId, dismissed: HostList) -> Result<()> {
        self.change_lists(move |tx, _| {
            let allowed = lists::of_project(tx.read(), &find(tx.read(), &id)?)?;
            for host in &dismissed.hosts {
                if let Some(entry) = allowed.iter().find(|entry| entry.covers(host)) {
                    let cause =
                        format!("{host} is allowed; to refuse it, take {entry} away with `hallpass network remove`");
                    return Err(Refusal::new(Code::Conflict, cause));
                }
            }
            waiting::dismiss(tx, &id, dismissed.hosts)
        })
        .await
    }

    pub async fn allow_hosts_for_every_project(&self, added: HostList) -> Result<HostList> {
        self.config.limits.check_hosts(&added.hosts)?;
        confinement::refuse_own_addresses(&added.hosts)?;
        self.change_lists(move |tx, user| {
            let hosts = confinement::checked_hosts([lists::every_project(tx.read())?, added.hosts].concat())?;
            lists::set_every_project(tx, user, &hosts).map(|()| HostList { hosts })
        })
        .await
    }

    pub async fn remove_hosts_from_every_project(&self, removed: HostList) -> Result<HostList> {
        self.change_lists(move |tx, user| {
            let mut hosts = lists::every_project(tx.read())?;
            if let Some(missing) = removed.hosts.iter().find(|host| !hosts.contains(host)) {
                let cause =
                    format!("{missing} is not among the hosts for every project; `hallpass network list` shows them");
                return Err(Refusal::new(Code::NotFound, cause));
            }
            hosts.retain(|host| !removed.hosts.contains(host));
            lists::set_every_project(tx, user, &hosts).map(|()| HostList { hosts })
        })
        .await
    }
}
