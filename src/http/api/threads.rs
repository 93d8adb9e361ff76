//! `/threads`: the threads themselves, their tokens, timelines and attachments.

use axum::{Json, extract::State, http::StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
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
        context::{
            page::{Page, Paging},
            preconditions::IfMatch,
        },
        mailbox::timeline::ItemView,
    },
    model::{ProjectId, ThreadId},
    service::admin::threads::{NewThread, ThreadChange, ThreadView},
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_thread))
        .routes(routes!(list_threads))
        .routes(routes!(get_thread))
        .routes(routes!(change_thread))
        .routes(routes!(delete_thread))
        .routes(routes!(issue_thread_token))
        .routes(routes!(get_timeline))
        .routes(routes!(list_attachments))
        .routes(routes!(detach))
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    pub project_id: Option<ProjectId>,
    /// A thread's whole title or id, in any case.
    pub name: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct ThreadToken {
    /// Shown this once: only its digest is stored.
    pub token: String,
}

/// Create a thread
#[utoipa::path(post, path = "/threads", request_body = NewThread, responses((status = CREATED, body = ThreadView)))]
async fn create_thread(app: User, Body(new): Body<NewThread>) -> Result<Created<ThreadView>> {
    app.create_thread(new).await.map(created)
}

/// List threads by id, archived ones too
#[utoipa::path(get, path = "/threads", params(Filter), responses((status = OK, body = Page<ThreadView>)))]
async fn list_threads(State(app): State<App>, Query(filter): Query<Filter>) -> Result<Json<Page<ThreadView>>> {
    let (project, paging) = (filter.project_id.as_ref(), Paging::new(filter.limit, filter.cursor));
    match &filter.name {
        Some(name) => app.find_threads(name, project, &paging).map(Json),
        None => app.list_threads(project, &paging).map(Json),
    }
}

/// Show a thread
#[utoipa::path(get, path = "/threads/{id}", responses((status = OK, body = ThreadView)))]
async fn get_thread(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<WithETag<ThreadView>> {
    app.thread(&id).map(WithETag)
}

/// Change or archive a thread
///
/// Archiving revokes its grants, interrupts its run and cancels its queue.
#[utoipa::path(patch, path = "/threads/{id}", params(("If-Match" = Option<String>, Header)), request_body = ThreadChange, responses((status = OK, body = ThreadView)))]
async fn change_thread(
    app: User,
    Path(id): Path<ThreadId>,
    if_match: IfMatch,
    Body(change): Body<ThreadChange>,
) -> Result<WithETag<ThreadView>> {
    app.change_thread(id, change, if_match).await.map(WithETag)
}

/// Delete a thread with its messages, and revoke its grants
#[utoipa::path(delete, path = "/threads/{id}", params(("If-Match" = Option<String>, Header)), responses((status = NO_CONTENT)))]
async fn delete_thread(app: User, Path(id): Path<ThreadId>, if_match: IfMatch) -> Result<StatusCode> {
    app.delete_thread(id, if_match).await.map(|()| StatusCode::NO_CONTENT)
}

/// Make the thread's token for /mcp, in place of the last one
#[utoipa::path(post, path = "/threads/{id}/token", responses((status = CREATED, body = ThreadToken)))]
async fn issue_thread_token(app: User, Path(id): Path<ThreadId>) -> Result<Created<ThreadToken>> {
    Ok(created(ThreadToken { token: app.issue_thread_token(id).await?.expose_secret().into() }))
}

/// List a thread's messages and tool calls, oldest first
#[utoipa::path(get, path = "/threads/{id}/timeline", params(Paged), responses((status = OK, body = Page<ItemView>)))]
async fn get_timeline(
    State(app): State<App>,
    Path(id): Path<ThreadId>,
    Query(paged): Query<Paged>,
) -> Result<Json<Page<ItemView>>> {
    app.timeline(&id, &paged.into()).map(Json)
}

/// List the threads that this one may read because the user attached them
#[utoipa::path(get, path = "/threads/{id}/attachments", responses((status = OK, body = Page<ThreadId>)))]
async fn list_attachments(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Json<Page<ThreadId>>> {
    Ok(Json(app.attachments(&id)?.into()))
}

/// Take back the right to read an attached thread
#[utoipa::path(delete, path = "/threads/{id}/attachments/{attachedId}", responses((status = NO_CONTENT)))]
async fn detach(app: User, Path((id, attached_id)): Path<(ThreadId, ThreadId)>) -> Result<StatusCode> {
    app.detach(id, attached_id).await.map(|()| StatusCode::NO_CONTENT)
}
