//! `/network`, and the network of a project and of a thread.

use axum::{Json, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::Paged;
use crate::{
    http::{
        App,
        extract::{Body, Path, Query},
    },
    kernel::{Result, User, context::page::Page},
    model::{Project, ProjectId, ThreadId},
    service::{
        admin::network::{HostList, ProjectNetwork, SharedNetwork},
        network::reached::RunNetwork,
    },
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_hosts))
        .routes(routes!(allow_for_every_project))
        .routes(routes!(remove_from_every_project))
        .routes(routes!(get_project_network))
        .routes(routes!(allow_hosts))
        .routes(routes!(dismiss_hosts))
        .routes(routes!(list_runs_network))
}

/// List the hosts that every project may reach, and those of each agent's provider
#[utoipa::path(get, path = "/network", responses((status = OK, body = SharedNetwork)))]
async fn list_hosts(app: User) -> Result<Json<SharedNetwork>> {
    app.shared_network().await.map(Json)
}

/// Let every project reach these hosts too
#[utoipa::path(post, path = "/network/allow", request_body = HostList, responses((status = OK, body = HostList)))]
async fn allow_for_every_project(app: User, Body(hosts): Body<HostList>) -> Result<Json<HostList>> {
    app.allow_hosts_for_every_project(hosts).await.map(Json)
}

/// Take these hosts from the list for every project, which cuts their connections
#[utoipa::path(post, path = "/network/remove", request_body = HostList, responses((status = OK, body = HostList)))]
async fn remove_from_every_project(app: User, Body(hosts): Body<HostList>) -> Result<Json<HostList>> {
    app.remove_hosts_from_every_project(hosts).await.map(Json)
}

/// Show what a project's agents may reach, and what they have reached
#[utoipa::path(get, path = "/projects/{id}/network", responses((status = OK, body = ProjectNetwork)))]
async fn get_project_network(app: User, Path(id): Path<ProjectId>) -> Result<Json<ProjectNetwork>> {
    app.project_network(&id).await.map(Json)
}

/// Add to a project's hosts. `localhost:PORT` adds to its local ports
#[utoipa::path(post, path = "/projects/{id}/network/allow", request_body = HostList, responses((status = OK, body = Project)))]
async fn allow_hosts(app: User, Path(id): Path<ProjectId>, Body(hosts): Body<HostList>) -> Result<Json<Project>> {
    app.allow_hosts(id, hosts).await.map(Json)
}

/// Keep these hosts refused for a project, and ask about them no more
#[utoipa::path(post, path = "/projects/{id}/network/dismiss", request_body = HostList, responses((status = NO_CONTENT)))]
async fn dismiss_hosts(app: User, Path(id): Path<ProjectId>, Body(hosts): Body<HostList>) -> Result<StatusCode> {
    app.dismiss_hosts(id, hosts).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the hosts that each run reached and was refused, oldest run first
#[utoipa::path(get, path = "/threads/{id}/network", params(Paged), responses((status = OK, body = Page<RunNetwork>)))]
async fn list_runs_network(
    app: User,
    Path(id): Path<ThreadId>,
    Query(paged): Query<Paged>,
) -> Result<Json<Page<RunNetwork>>> {
    app.collect_network_reports(app.server()).await;
    app.runs_network(&id, &paged.into()).map(Json)
}
