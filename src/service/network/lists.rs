//! The hosts that are allowed for every project, and telling running sandboxes of all the lists.

use std::{collections::BTreeMap, sync::Arc};

use super::waiting;
use crate::{
    agents::Account,
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx,
        audit::{By, Event, Fact},
        store::{Change, Table},
    },
    model::{HostPort, HostRule, Project},
    sandbox::{
        Folders, Host,
        network::{Lists, NamedServer, ProjectLists},
    },
};

static EVERY_PROJECT: Table<(), Vec<HostRule>> = Table::outside_kernel("network_hosts");

/// Held from reading the lists until they are written, so that older ones never replace newer.
static PUBLISHING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

pub(crate) fn every_project(tx: ReadTx) -> Result<Vec<HostRule>> {
    Ok(tx.db.get(&EVERY_PROJECT, &())?.unwrap_or_default())
}

pub(crate) fn set_every_project(tx: &mut WriteTx, _: &User, hosts: &Vec<HostRule>) -> Result<()> {
    tx.db.put(&EVERY_PROJECT, &(), hosts)?;
    tx.db.announce(Change::Projects);
    for project in tx.db.projects().into_vec()? {
        drop_answered(tx, &project)?;
    }
    Event::new(&By::User, Fact::NetworkChanged { hosts }).record(tx)
}

/// By agent, the hosts of its model's provider.
pub(crate) type Providers = BTreeMap<String, Vec<HostRule>>;

/// As a managed agent gets them now. It reads files, so it must not run in the writer.
pub(crate) fn providers(tx: ReadTx) -> Result<Providers> {
    let config = &tx.context.config.agents;
    // Where there is no home folder, no confined agent starts.
    let Ok(host) = Host::new(tx.context.folder.path(), &tx.db.projects().into_vec()?, "") else {
        return Ok(Providers::new());
    };
    let mut providers = Providers::new();
    for profile in config.names().filter_map(|name| config.profile(name)) {
        let account = Account::current().with(&serde_json::json!(profile.env));
        let mut servers = profile.built_in.map(|agent| agent.servers(&account, &host)).unwrap_or_default();
        let names = profile.env.keys().chain(&profile.pass_env);
        servers.extend(names.filter_map(|name| NamedServer::of(name, account.text(name)?)));
        let models =
            servers.iter().filter_map(|it| if let NamedServer::Model(at) = it { Some(at.rule()) } else { None });
        providers.insert(profile.name, models.collect());
    }
    providers.retain(|_, hosts| !hosts.is_empty());
    Ok(providers)
}

/// Every entry that holds for the project, with its local ports.
pub(crate) fn of_project(tx: ReadTx, project: &Project) -> Result<Vec<HostRule>> {
    let ports = project.sandbox.local_ports.iter().copied().map(HostRule::local_port);
    let hosts = project.sandbox.hosts.iter().cloned().chain(every_project(tx)?).chain(ports);
    Ok(tx.context.config.limits.cap_hosts(hosts.collect()))
}

/// Takes what the project may now reach from what waits for the user.
pub(crate) fn drop_answered(tx: &mut WriteTx, project: &Project) -> Result<()> {
    let rules = of_project(tx.read(), project)?;
    waiting::remove(tx, &project.id, |target: &HostPort| rules.iter().any(|rule| rule.allows(target)))
}

fn published(tx: ReadTx) -> Result<Lists> {
    let limits = &tx.context.config.limits;
    let mut lists = Lists { every_project: limits.cap_hosts(every_project(tx)?), ..Lists::default() };
    for Project { id, sandbox, .. } in tx.db.projects().into_vec()? {
        let own = ProjectLists {
            network: limits.cap_network(sandbox.network),
            hosts: limits.cap_hosts(sandbox.hosts),
            local_ports: sandbox.local_ports,
            dismissed: waiting::dismissed(tx, &id)?,
        };
        lists.projects.insert(id, own);
    }
    Ok(lists)
}

impl Service {
    /// Once it has returned, every sandbox holds new connections to the lists as they are stored.
    pub async fn publish_network(self: &Arc<Self>) -> Result<()> {
        let service = Arc::clone(self);
        let publish = move || {
            let _only_one = PUBLISHING.lock();
            service.read(published)?.publish(&Folders::new(service.folder.path())).map_err(|error| {
                let cause = format!(
                    "The change is stored, but the sandboxes could not be told which hosts they may reach: {error}"
                );
                Refusal::new(
                    Code::Unavailable,
                    format!("{cause}. Make room beside the data folder, and restart the server."),
                )
            })
        };
        tokio::task::spawn_blocking(publish).await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }
}
