//! `/handoffs`, `/attention` and `/grant-requests`

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Paged, agents::Refusing, created};
use crate::{
    http::{
        App,
        extract::{Body, Path, Query},
    },
    kernel::{
        Result, User,
        context::page::{Page, Paging},
        grants::GrantView,
    },
    model::{EnvironmentId, GrantId, ProjectId, RunStatus, ThreadId, Timestamp},
    service::{
        admin::{
            attention::AttentionItem,
            handoffs::{HandoffFilter, HandoffView, Search},
        },
        requests::grant_requests::{GrantApproval, GrantRequestView},
    },
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_handoffs))
        .routes(routes!(list_attention))
        .routes(routes!(list_grant_requests))
        .routes(routes!(approve_grant_request))
        .routes(routes!(refuse_grant_request))
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// The sender's, or the worker's.
    pub thread_id: Option<ThreadId>,
    /// The sender's, or the worker's.
    pub project_id: Option<ProjectId>,
    /// The one that has that project. By default, any.
    pub environment_id: Option<EnvironmentId>,
    pub grant_id: Option<GrantId>,
    pub status: Option<RunStatus>,
    /// Requested at this moment or later.
    pub since: Option<Timestamp>,
    /// Requested before this moment.
    pub until: Option<Timestamp>,
    /// Words that must all occur in the task, the result, the branch, or a name or an id at either end.
    pub search: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// List the runs that threads asked of other threads, newest first
#[utoipa::path(get, path = "/handoffs", params(Filter), responses((status = OK, body = Page<HandoffView>)))]
async fn list_handoffs(State(app): State<App>, Query(query): Query<Filter>) -> Result<Json<Page<HandoffView>>> {
    let filter = HandoffFilter {
        thread: query.thread_id,
        project: query.project_id,
        environment: query.environment_id,
        grant: query.grant_id,
        statuses: query.status.into_iter().collect(),
        since: query.since,
        until: query.until,
        search: Search::new(&query.search.unwrap_or_default())?,
    };
    app.list_handoffs(filter, Paging::new(query.limit, query.cursor)).await.map(Json)
}

/// List all that waits for the user
#[utoipa::path(get, path = "/attention", params(Paged), responses((status = OK, body = Page<AttentionItem>)))]
async fn list_attention(app: User, Query(paged): Query<Paged>) -> Result<Json<Page<AttentionItem>>> {
    app.collect_network_reports(app.server()).await;
    app.attention(paged.into()).await.map(Json)
}

/// List threads' open requests for grants, oldest first
#[utoipa::path(get, path = "/grant-requests", params(Paged), responses((status = OK, body = Page<GrantRequestView>)))]
async fn list_grant_requests(
    State(app): State<App>,
    Query(paged): Query<Paged>,
) -> Result<Json<Page<GrantRequestView>>> {
    app.grant_requests(&paged.into()).map(Json)
}

/// Make the grant that was requested, or one on other terms, and tell the thread
#[utoipa::path(post, path = "/grant-requests/{id}/approve", request_body = Option<GrantApproval>, responses((status = CREATED, body = GrantView)))]
async fn approve_grant_request(
    app: User,
    Path(id): Path<String>,
    Body(terms): Body<GrantApproval>,
) -> Result<Created<GrantView>> {
    app.approve_grant_request(id, terms).await.map(created)
}

/// Refuse a request, and tell the thread
#[utoipa::path(post, path = "/grant-requests/{id}/refuse", request_body = Option<Refusing>, responses((status = OK, body = GrantRequestView)))]
async fn refuse_grant_request(
    app: User,
    Path(id): Path<String>,
    Body(body): Body<Refusing>,
) -> Result<Json<GrantRequestView>> {
    app.refuse_grant_request(id, body.reason).await.map(Json)
}
