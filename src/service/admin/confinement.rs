//! Checks a project's sandbox settings, and applies a change of them to its threads.

use std::path::Path;

use crate::{
    kernel::{
        Refusal, Result, User, WriteTx,
        context::{Context, input, threads},
        mailbox::runs,
    },
    model::{Ending, Host, HostRule, Network, Project, SandboxSettings, T3Tools},
    sandbox,
};

const MAX_PATH_CHARS: usize = 4096;
/// In each list but `hosts`.
const MAX_ENTRIES: usize = 64;
const MAX_HOSTS: usize = 256;

/// The settings that a request gives. The rest stay as they are.
pub(super) struct SandboxChange {
    pub confine: Option<bool>,
    pub read_paths: Option<Vec<String>>,
    pub write_paths: Option<Vec<String>>,
    pub local_ports: Option<Vec<u16>>,
    pub pass_env: Option<Vec<String>>,
    pub t3_tools: Option<Vec<T3Tools>>,
    pub network: Option<Network>,
    pub hosts: Option<Vec<HostRule>>,
}

impl SandboxChange {
    /// Cleans the lists. `folder` is the project's, if the request confines the project there. This reads the disk, so
    /// it must not run in the writer.
    pub fn checked(self, context: &Context, folder: Option<&str>) -> Result<Self> {
        let shareable = |field: &str, path: &str| {
            let host = sandbox::Host::new(context.folder.path(), &[], "");
            let checked = host.and_then(|host| host.check_shareable(Path::new(path)));
            checked.map_err(|why| Refusal::invalid(format!("{field}: {why}")))
        };
        folder.filter(|_| context.config.agents.confine).map(|folder| shareable("path", folder)).transpose()?;
        let paths = |field: &str, given: Option<Vec<String>>| {
            let clean = |path: String| {
                let path = absolute_path(field, &path)?;
                shareable(field, &path).map(|()| path)
            };
            given.map(|given| list(field, given, MAX_ENTRIES, clean)).transpose()
        };
        self.network.map(|network| context.config.limits.check_network(network)).transpose()?;
        context.config.limits.check_hosts(self.hosts.as_deref().unwrap_or_default())?;
        Ok(Self {
            confine: self.confine,
            read_paths: paths("readPaths", self.read_paths)?,
            write_paths: paths("writePaths", self.write_paths)?,
            local_ports: self.local_ports.map(checked_ports).transpose()?,
            pass_env: self.pass_env.map(|names| list("passEnv", names, MAX_ENTRIES, variable_name)).transpose()?,
            network: self.network,
            hosts: self.hosts.map(checked_hosts).transpose()?,
            t3_tools: self.t3_tools.map(|tools| list("t3Tools", tools, MAX_ENTRIES, Ok)).transpose()?,
        })
    }

    pub fn apply(self, old: SandboxSettings) -> SandboxSettings {
        SandboxSettings {
            confine: self.confine.unwrap_or(old.confine),
            read_paths: self.read_paths.unwrap_or(old.read_paths),
            write_paths: self.write_paths.unwrap_or(old.write_paths),
            local_ports: self.local_ports.unwrap_or(old.local_ports),
            pass_env: self.pass_env.unwrap_or(old.pass_env),
            t3_tools: self.t3_tools.unwrap_or(old.t3_tools),
            network: self.network.unwrap_or(old.network),
            hosts: self.hosts.unwrap_or(old.hosts),
        }
    }
}

pub(super) fn checked_ports(ports: Vec<u16>) -> Result<Vec<u16>> {
    list("localPorts", ports, MAX_ENTRIES, |port| match port {
        0 => Err(Refusal::invalid("localPorts takes ports from 1 to 65535")),
        port => Ok(port),
    })
}

pub(super) fn checked_hosts(hosts: Vec<HostRule>) -> Result<Vec<HostRule>> {
    list("hosts", hosts, MAX_HOSTS, |host| match host.local_ports() {
        Some(_) => Err(Refusal::invalid(format!(
            "hosts has {host}, which is this machine; give a project that port in localPorts (--local-port)"
        ))),
        None => Ok(host),
    })
}

/// Refuses an entry for an address that this machine has on a network, since a sandbox reaches this machine only at its
/// local ports. Only new entries are checked: a stored one may have become this machine's. It must not run in the writer.
pub(super) fn refuse_own_addresses<'a>(added: impl IntoIterator<Item = &'a HostRule>) -> Result<()> {
    let is_own = |host: &HostRule| host.address().is_some_and(|it| sandbox::is_own_address(it).unwrap_or(false));
    let Some(host) = added.into_iter().find(|host| host.local_ports().is_none() && is_own(host)) else { return Ok(()) };
    let ports = Vec::from_iter(host.ports().iter().map(ToString::to_string)).join(",");
    Err(Refusal::invalid(format!(
        "{host} is this machine's own address, which agents reach only at a project's localPorts; run `hallpass project \
         edit PROJECT --local-port {ports}`"
    )))
}

/// Cleans each entry, and drops repeats.
fn list<T: PartialEq>(field: &str, given: Vec<T>, most: usize, clean: impl Fn(T) -> Result<T>) -> Result<Vec<T>> {
    if given.len() > most {
        return Err(Refusal::invalid(format!("{field} has {} entries; give at most {most}", given.len())));
    }
    let mut cleaned = Vec::new();
    for entry in given {
        let entry = clean(entry)?;
        if !cleaned.contains(&entry) {
            cleaned.push(entry);
        }
    }
    Ok(cleaned)
}

/// Takes `~` for the server's home folder.
pub(super) fn absolute_path(field: &str, typed: &str) -> Result<String> {
    input::bounded(field, typed.trim(), MAX_PATH_CHARS)?;
    let path = Path::new(typed.trim());
    let at_home = crate::sandbox::paths::at_home(path);
    let path =
        at_home.as_deref().unwrap_or(path).to_str().filter(|it| Path::new(it).is_absolute() && !it.contains('\0'));
    path.map(Into::into).ok_or_else(|| Refusal::invalid(format!("{field} must be an absolute path, or start with ~/")))
}

fn variable_name(typed: String) -> Result<String> {
    let name = input::name("passEnv", &typed)?;
    let stem = name.strip_suffix('*').unwrap_or(&name);
    if stem.is_empty() || !stem.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
        return Err(Refusal::invalid(
            "passEnv takes the names of variables, such as DATABASE_URL or AWS_*, and no values",
        ));
    }
    Ok(name)
}

/// Stops the managed agents of a project that has just been confined, which its threads now show. Saving a thread
/// wakes the worker of an idle agent, which then stops it.
pub(super) fn stop_unconfined_agents(tx: &mut WriteTx, user: &User, project: &Project) -> Result<()> {
    for id in tx.db.thread_ids_in(&project.id).into_vec()? {
        if matches!(threads::find(tx.read(), &id)?.host, Host::Managed(_)) {
            let why = Some("its project was confined during the run");
            tx.with_thread(user.server(), &id, |tx, thread| runs::end_active(tx, thread, Ending::Interrupted, why))?;
        }
    }
    Ok(())
}
