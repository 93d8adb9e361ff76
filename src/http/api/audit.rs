//! `/audit` and `/trace`

use axum::{Json, body, extract::State, http::header, response::IntoResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    http::{
        App,
        extract::{Path, Query},
    },
    kernel::{
        Result,
        audit::{Entry, chain::Checkpoint, search::AuditFilter},
        context::page::{Page, Paging},
    },
    model::{Address, EnvironmentId, GrantId, ThreadId, Timestamp},
    service::admin::trace::Trace,
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_audit))
        .routes(routes!(export_audit))
        .routes(routes!(get_checkpoint))
        .routes(routes!(get_salt))
        .routes(routes!(get_trace))
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    pub grant_id: Option<GrantId>,
    /// Entries by or about this thread.
    pub thread_id: Option<ThreadId>,
    /// The thread's environment. By default, this one.
    pub environment_id: Option<EnvironmentId>,
    pub correlation_id: Option<String>,
    /// Such as `grant.revoked`, or `grant` for every `grant.*`.
    pub kind: Option<String>,
    /// From this moment on.
    pub since: Option<Timestamp>,
    /// Before this moment.
    pub until: Option<Timestamp>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// A correlation id may be any text, even `..`, so it is a query parameter and not a path segment.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Chain {
    pub correlation_id: String,
}

/// List audit entries, newest first
#[utoipa::path(get, path = "/audit", params(Filter), responses((status = OK, body = Page<Entry>)))]
async fn list_audit(State(app): State<App>, Query(query): Query<Filter>) -> Result<Json<Page<Entry>>> {
    let environment = query.environment_id.unwrap_or_else(|| app.environment.clone());
    let filter = AuditFilter {
        grant: query.grant_id,
        thread: query.thread_id.map(|thread| Address::new(environment, thread)),
        correlation_id: query.correlation_id.map(|id| id.trim().into()),
        kind: query.kind.map(|kind| kind.trim().to_lowercase()),
        since: query.since,
        until: query.until,
    };
    app.list_audit(filter, Paging::new(query.limit, query.cursor)).await.map(Json)
}

/// Stream the whole log with its checkpoints, for `hallpass audit verify`
#[utoipa::path(get, path = "/audit/export", responses((status = OK, body = String, content_type = "application/jsonl")))]
async fn export_audit(State(app): State<App>) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], body::Body::from_stream(app.export_audit().await?)))
}

/// Sign the log as it is now
#[utoipa::path(get, path = "/audit/checkpoint", responses((status = OK, body = Checkpoint)))]
async fn get_checkpoint(State(app): State<App>) -> Result<Json<Checkpoint>> {
    app.audit_checkpoint().await.map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Salt {
    /// The entry's `detail.saltedSha256` is the SHA-256 of this string followed by the text.
    pub salt: String,
}

/// Show the salt with which a text can be checked against one entry
#[utoipa::path(get, path = "/audit/{seq}/salt", responses((status = OK, body = Salt)))]
async fn get_salt(State(app): State<App>, Path(seq): Path<u64>) -> Json<Salt> {
    Json(Salt { salt: app.audit_salt(seq) })
}

/// Show a chain of hand-offs and replies as a tree
#[utoipa::path(get, path = "/trace", params(Chain), responses((status = OK, body = Trace)))]
async fn get_trace(State(app): State<App>, Query(chain): Query<Chain>) -> Result<Json<Trace>> {
    app.trace(chain.correlation_id.trim().into()).await.map(Json)
}
