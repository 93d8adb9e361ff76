//! The user's projects: creating, changing and deleting them.

use std::{collections::BTreeSet, path::PathBuf, slice};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::confinement::{self, SandboxChange};
use crate::{
    kernel::{
        ReadTx, Refusal, Result, Service, User, WriteTx,
        admin::projects as stored,
        audit::By,
        context::{
            input,
            page::{Page, Paging},
            preconditions::IfMatch,
            projects,
        },
        grants::limits,
    },
    model::{HostRule, Network, Project, ProjectId, T3Tools},
    sandbox::Host,
    service::{
        hosts::{agent_trust, t3},
        network::{lists, reached, waiting},
        requests::allowed_commands,
    },
};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewProject {
    pub id: Option<ProjectId>,
    pub name: String,
    /// An absolute path. A project with managed threads needs one.
    pub path: Option<String>,
    /// Whether its agents run in its sandbox. The default is true.
    pub confine: Option<bool>,
    pub read_paths: Option<Vec<String>>,
    pub write_paths: Option<Vec<String>>,
    pub local_ports: Option<Vec<u16>>,
    pub pass_env: Option<Vec<String>>,
    pub t3_tools: Option<Vec<T3Tools>>,
    /// `listed` by default.
    pub network: Option<Network>,
    /// What its agents may reach besides their model's provider.
    pub hosts: Option<Vec<HostRule>>,
    /// The agents that `handoff_start` may start here. The first is the default. With none, nothing can be started.
    pub agents: Option<Vec<String>>,
    /// The models that `handoff_start` may choose here, by their agents' names for them.
    pub models: Option<Vec<String>>,
    /// A shell command that runs in each new workspace before its first run.
    pub setup: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ProjectChange {
    pub name: Option<String>,
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub path: Option<Option<String>>,
    /// Whether its agents run in its sandbox. Each list replaces the stored one.
    pub confine: Option<bool>,
    pub read_paths: Option<Vec<String>>,
    pub write_paths: Option<Vec<String>>,
    pub local_ports: Option<Vec<u16>>,
    pub pass_env: Option<Vec<String>>,
    pub t3_tools: Option<Vec<T3Tools>>,
    pub network: Option<Network>,
    pub hosts: Option<Vec<HostRule>>,
    /// The agents that `handoff_start` may start here. The first is the default.
    pub agents: Option<Vec<String>>,
    /// The models that `handoff_start` may choose here, by their agents' names for them.
    pub models: Option<Vec<String>>,
    /// A shell command that runs in each new workspace before its first run. Null or an empty one is none.
    #[serde(default, deserialize_with = "input::nullable", skip_serializing_if = "Option::is_none")]
    pub setup: Option<Option<String>>,
}

const MAX_SETUP_CHARS: usize = 8192;

const MAX_MODELS: usize = 16;

fn checked_models(typed: &[String]) -> Result<Vec<String>> {
    if typed.len() > MAX_MODELS {
        return Err(Refusal::invalid(format!("models takes at most {MAX_MODELS} names")));
    }
    typed.iter().filter(|name| !name.trim().is_empty()).map(|name| input::name("models", name)).collect()
}

fn setup_command(typed: Option<String>) -> Result<Option<String>> {
    let command = typed.unwrap_or_default().trim().replace("\r\n", "\n");
    if command.is_empty() {
        return Ok(None);
    }
    input::bounded("setup", &command, MAX_SETUP_CHARS)?;
    if command.contains('\0') {
        return Err(Refusal::invalid("setup has a NUL character, which no shell takes; remove it"));
    }
    Ok(Some(command))
}

fn startable_agents(tx: ReadTx, project: &Project, typed: &[String]) -> Result<Vec<String>> {
    let mut agents = Vec::new();
    for name in typed {
        let name = agent_trust::checked_agent_for(tx, project, name)?;
        if !agents.contains(&name) {
            agents.push(name);
        }
    }
    Ok(agents)
}

fn folder(path: Option<String>) -> Result<Option<String>> {
    path.filter(|path| !path.trim().is_empty()).map(|path| confinement::absolute_path("path", &path)).transpose()
}

fn check_name_free(tx: ReadTx, name: &str, own: &ProjectId) -> Result<()> {
    let others = tx.db.projects().into_vec()?.into_iter().filter(|other| other.id != *own);
    input::check_unique("project", name, others.map(|other| (other.id, other.name)))
}

pub(super) fn save(tx: &mut WriteTx, user: &User, by: &By, project: Project) -> Result<Project> {
    save_all(tx, user, by, slice::from_ref(&project)).map(|()| project)
}

pub(super) fn save_all(tx: &mut WriteTx, user: &User, by: &By, projects: &[Project]) -> Result<()> {
    projects.iter().try_for_each(|project| store(tx, user, by, project))?;
    if projects.is_empty() { Ok(()) } else { bind_neighbours(tx, user) }
}

fn store(tx: &mut WriteTx, user: &User, by: &By, project: &Project) -> Result<()> {
    let folder_of = |project: &Project| project.path.as_ref().map(PathBuf::from);
    let old = tx.db.project(&project.id)?;
    // The same command line can run other code in another folder.
    if old.as_ref().is_some_and(|old| folder_of(old) != folder_of(project)) {
        allowed_commands::forget_project(tx, &project.id)?;
    }
    // Only a lookup would tell which of them are public. The others are asked for again.
    if old.is_some_and(|old| old.sandbox.network < project.sandbox.network) {
        waiting::remove(tx, &project.id, |target| !target.host.is_loopback())?;
    }
    lists::drop_answered(tx, project)?;
    stored::save(tx, user, by, project)
}

/// Deletes projects that have no threads.
pub(super) fn remove_all(tx: &mut WriteTx, user: &User, by: &By, ids: &[ProjectId]) -> Result<()> {
    for id in ids {
        allowed_commands::forget_project(tx, id)?;
        waiting::forget_project(tx, id)?;
        reached::forget_project(tx, id)?;
        stored::remove(tx, user, by, id)?;
    }
    if ids.is_empty() { Ok(()) } else { bind_neighbours(tx, user) }
}

/// Extends `never_grant` to each project that is one boundary with a listed one, such as T3 Code's for the same folder.
/// It looks at every project's folder, so changes to many projects call it once.
pub(super) fn bind_neighbours(tx: &mut WriteTx, user: &User) -> Result<()> {
    let mut neighbours = BTreeSet::new();
    if !tx.context.config.limits.never_grant.is_empty() {
        let projects = tx.db.projects().into_vec()?;
        let host = Host::new(tx.context.folder.path(), &projects, "")
            .map_err(|cause| Refusal::conflict(format!("never_grant cannot be applied: {cause}")))?;
        for project in &projects {
            if limits::is_listed(tx.read(), project)? {
                neighbours.extend(host.neighbours(&project.id).cloned());
            }
        }
    }
    limits::set_neighbours(tx, user, &neighbours)
}

impl Service {
    pub fn project(&self, id: &ProjectId) -> Result<Project> {
        self.read(|tx| projects::find(tx, id))
    }

    pub fn list_projects(&self, paging: &Paging) -> Result<Page<Project>> {
        self.read(|tx| paging.collect(tx.db.projects_after(paging.after()?.as_ref()), |project| project.id.clone(), Ok))
    }
}

impl User {
    /// As `change`, and answers only once running sandboxes have the network's lists as `work` left them.
    pub(super) async fn change_lists<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut WriteTx, &User) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let answer = self.change(work).await?;
        self.publish_network().await.map(|()| answer)
    }

    pub async fn create_project(&self, new: NewProject) -> Result<Project> {
        let NewProject { confine, read_paths, write_paths, local_ports, pass_env, t3_tools, network, hosts, .. } = new;
        self.config.limits.check_confined(confine != Some(false))?;
        confinement::refuse_own_addresses(hosts.iter().flatten())?;
        let (name, path) = (input::name("name", &new.name)?, folder(new.path)?);
        let sandbox =
            SandboxChange { confine, read_paths, write_paths, local_ports, pass_env, t3_tools, network, hosts };
        let sandbox =
            sandbox.checked(self, path.as_deref().filter(|_| confine != Some(false)))?.apply(Default::default());
        self.change_lists(move |tx, user| {
            let told_apart_by_id = new.id.as_ref().is_some_and(|id| id.as_str() != name);
            let id = new.id.unwrap_or_else(ProjectId::generate);
            if !told_apart_by_id {
                check_name_free(tx.read(), &name, &id)?;
            }
            if tx.db.has_project(&id)? || tx.db.was_project_deleted(&id)? {
                return Err(Refusal::conflict(format!("the project id {id} is taken, or once was; choose another")));
            }
            let project = Project {
                id,
                name,
                path,
                sandbox,
                agents: Vec::new(),
                models: checked_models(&new.models.unwrap_or_default())?,
                setup: setup_command(new.setup)?,
                created_at: tx.now(),
            };
            let agents = startable_agents(tx.read(), &project, &new.agents.unwrap_or_default())?;
            save(tx, user, &By::User, Project { agents, ..project })
        })
        .await
    }

    pub async fn change_project(&self, id: ProjectId, change: ProjectChange, if_match: IfMatch) -> Result<Project> {
        let ProjectChange { confine, read_paths, write_paths, local_ports, pass_env, t3_tools, network, hosts, .. } =
            change;
        self.config.limits.check_confined(confine != Some(false))?;
        let (old, path) = (self.project(&id)?, change.path.clone().map(folder).transpose()?);
        confinement::refuse_own_addresses(hosts.iter().flatten().filter(|host| !old.sandbox.hosts.contains(host)))?;
        let confines_anew = confine.unwrap_or(old.sandbox.confine && path.is_some());
        let sandbox =
            SandboxChange { confine, read_paths, write_paths, local_ports, pass_env, t3_tools, network, hosts };
        let sandbox = sandbox.checked(self, path.unwrap_or(old.path).as_deref().filter(|_| confines_anew))?;
        self.change_lists(move |tx, user| {
            let mut project = projects::find(tx.read(), &id)?;
            if_match.check(&project)?;
            if change.name.is_some() || change.path.is_some() {
                t3::rows::check_project_not_mirrored(tx.read(), &id)?;
            }
            if confine == Some(true) && !project.sandbox.confine && tx.context.config.agents.confine {
                confinement::stop_unconfined_agents(tx, user, &project)?;
            }
            if confine == Some(true) {
                stored::forget_confined_by_limit(tx, user, &id)?;
            }
            project.sandbox = sandbox.apply(project.sandbox);
            if let Some(name) = change.name {
                let name = input::name("name", &name)?;
                if !input::same_name(&name, &project.name) {
                    check_name_free(tx.read(), &name, &id)?;
                }
                project.name = name;
            }
            if let Some(path) = change.path {
                project.path = folder(path)?;
            }
            if let Some(setup) = change.setup {
                project.setup = setup_command(setup)?;
            }
            if let Some(models) = &change.models {
                project.models = checked_models(models)?;
            }
            if let Some(agents) = &change.agents {
                project.agents = startable_agents(tx.read(), &project, agents)?;
            }
            save(tx, user, &By::User, project)
        })
        .await
    }

    pub async fn delete_project(&self, id: ProjectId, if_match: IfMatch) -> Result<()> {
        self.change_lists(move |tx, user| {
            if_match.check(&projects::find(tx.read(), &id)?)?;
            if let Some(thread) = tx.db.thread_ids_in(&id).first()? {
                return Err(Refusal::conflict(format!(
                    "the project still has threads, such as {thread}; delete them first"
                )));
            }
            t3::rows::check_project_not_mirrored(tx.read(), &id)?;
            remove_all(tx, user, &By::User, &[id])
        })
        .await
    }
}
