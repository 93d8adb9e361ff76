//! The user's projects: creating, changing and deleting them.

use std::{path::Path, sync::Arc};

use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    model::{Project, ProjectId},
    service::{
        ReadTx, Refusal, Result, Service, WriteTx,
        audit::Event,
        context::{
            input,
            page::{Page, Paging},
            projects,
        },
        grants::limits,
        hosts::t3,
        requests::allowed_commands,
    },
    store::{
        Change,
        tables::{DELETED_PROJECTS, PROJECTS, THREADS_BY_PROJECT},
    },
};

const MAX_PATH_CHARS: usize = 4096;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewProject {
    pub id: Option<ProjectId>,
    pub name: String,
    /// An absolute path. A project with managed threads needs one.
    pub path: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ProjectChange {
    pub name: Option<String>,
    #[serde(default, deserialize_with = "input::nullable")]
    pub path: Option<Option<String>>,
}

fn folder(path: Option<String>) -> Result<Option<String>> {
    let Some(path) = path.as_deref().map(str::trim).filter(|path| !path.is_empty()) else { return Ok(None) };
    input::bounded("path", path, MAX_PATH_CHARS)?;
    if !Path::new(path).is_absolute() || path.contains('\0') {
        return Err(Refusal::invalid("path must be an absolute path to the project's folder"));
    }
    Ok(Some(path.into()))
}

fn check_name_free(tx: ReadTx, name: &str, own: &ProjectId) -> Result<()> {
    let others = tx.db.all(&PROJECTS).into_vec()?.into_iter().filter(|other| other.id != *own);
    input::check_unique("project", name, others.map(|other| (other.id, other.name)))
}

pub(super) fn save(tx: &mut WriteTx, actor: &str, kind: &str, project: Project) -> Result<Project> {
    tx.db.put(&PROJECTS, &project.id, &project)?;
    tx.db.announce(Change::Projects);
    Event::by(actor, kind).detail(json!({ "projectId": project.id, "path": project.path })).record(tx)?;
    Ok(project)
}

/// Deletes a project that has no threads.
pub(super) fn remove(tx: &mut WriteTx, actor: &str, id: &ProjectId) -> Result<()> {
    tx.db.remove(&PROJECTS, id)?;
    allowed_commands::forget_project(tx, id)?;
    tx.db.put(&DELETED_PROJECTS, id, &())?;
    tx.db.announce(Change::Projects);
    Event::by(actor, "project.deleted").detail(json!({ "projectId": id })).record(tx)
}

impl Service {
    pub async fn create_project(self: &Arc<Self>, new: NewProject) -> Result<Project> {
        self.write(move |tx| {
            let (name, path) = (input::name("name", &new.name)?, folder(new.path)?);
            let told_apart_by_id = new.id.as_ref().is_some_and(|id| id.as_str() != name);
            let id = new.id.unwrap_or_else(ProjectId::generate);
            if !told_apart_by_id {
                check_name_free(tx.read(), &name, &id)?;
            }
            if tx.db.has(&PROJECTS, &id)? || tx.db.has(&DELETED_PROJECTS, &id)? {
                return Err(Refusal::conflict(format!("the project id {id} is taken, or once was; choose another")));
            }
            save(tx, "user", "project.created", Project { id, name, path, created_at: tx.now })
        })
        .await
    }

    pub fn project(&self, id: &ProjectId) -> Result<Project> {
        self.read(|tx| projects::find(tx, id))
    }

    pub fn list_projects(&self, paging: &Paging) -> Result<Page<Project>> {
        self.read(|tx| paging.of_table(tx.db, &PROJECTS, |project| project.id.clone(), Ok))
    }

    pub async fn change_project(self: &Arc<Self>, id: ProjectId, change: ProjectChange) -> Result<Project> {
        self.write(move |tx| {
            let mut project = projects::find(tx.read(), &id)?;
            if change.name.is_some() || change.path.is_some() {
                t3::rows::check_project_not_mirrored(tx.read(), &id)?;
            }
            if let Some(name) = change.name {
                let name = input::name("name", &name)?;
                if !input::same_name(&name, &project.name) {
                    check_name_free(tx.read(), &name, &id)?;
                    limits::follow_rename(tx, &project)?;
                }
                project.name = name;
            }
            if let Some(path) = change.path {
                project.path = folder(path)?;
            }
            save(tx, "user", "project.changed", project)
        })
        .await
    }

    pub async fn delete_project(self: &Arc<Self>, id: ProjectId) -> Result<()> {
        self.write(move |tx| {
            projects::find(tx.read(), &id)?;
            if let Some(thread) = tx.db.scan(&THREADS_BY_PROJECT, &id).first()? {
                return Err(Refusal::conflict(format!(
                    "the project still has threads, such as {thread}; delete them first"
                )));
            }
            t3::rows::check_project_not_mirrored(tx.read(), &id)?;
            remove(tx, "user", &id)
        })
        .await
    }
}
