//! `/projects`

use axum::{Json, extract::State, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Paged, created};
use crate::{
    http::{
        App,
        conditional::WithETag,
        extract::{Body, Path, Query},
    },
    kernel::{
        Result, User,
        context::{page::Page, preconditions::IfMatch},
    },
    model::{Project, ProjectId},
    service::admin::projects::{NewProject, ProjectChange},
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_project))
        .routes(routes!(list_projects))
        .routes(routes!(get_project))
        .routes(routes!(change_project))
        .routes(routes!(delete_project))
}

/// Create a project
#[utoipa::path(post, path = "/projects", request_body = NewProject, responses((status = CREATED, body = Project)))]
async fn create_project(app: User, Body(new): Body<NewProject>) -> Result<Created<Project>> {
    app.create_project(new).await.map(created)
}

/// List projects by id
#[utoipa::path(get, path = "/projects", params(Paged), responses((status = OK, body = Page<Project>)))]
async fn list_projects(State(app): State<App>, Query(paged): Query<Paged>) -> Result<Json<Page<Project>>> {
    app.list_projects(&paged.into()).map(Json)
}

/// Show a project
#[utoipa::path(get, path = "/projects/{id}", responses((status = OK, body = Project)))]
async fn get_project(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<WithETag<Project>> {
    app.project(&id).map(WithETag)
}

/// Change a project's name or folder
#[utoipa::path(patch, path = "/projects/{id}", params(("If-Match" = Option<String>, Header)), request_body = ProjectChange, responses((status = OK, body = Project)))]
async fn change_project(
    app: User,
    Path(id): Path<ProjectId>,
    if_match: IfMatch,
    Body(change): Body<ProjectChange>,
) -> Result<WithETag<Project>> {
    app.change_project(id, change, if_match).await.map(WithETag)
}

/// Delete a project that has no threads
#[utoipa::path(delete, path = "/projects/{id}", params(("If-Match" = Option<String>, Header)), responses((status = NO_CONTENT)))]
async fn delete_project(app: User, Path(id): Path<ProjectId>, if_match: IfMatch) -> Result<StatusCode> {
    app.delete_project(id, if_match).await.map(|()| StatusCode::NO_CONTENT)
}
