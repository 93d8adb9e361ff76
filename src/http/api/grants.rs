//! `/grants`

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Stop, created};
use crate::{
    http::{
        App,
        conditional::{Idempotent, WithETag},
        extract::{Body, Path, Query},
    },
    kernel::{
        Result, User,
        admin::{renewal::Renewal, revocations::Revocation},
        context::{
            page::{Page, Paging},
            preconditions::IfMatch,
        },
        grants::{GrantChange, GrantFilter, GrantState, GrantView, NewGrant},
    },
    model::{GrantId, ThreadId},
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_grant))
        .routes(routes!(list_grants))
        .routes(routes!(get_grant))
        .routes(routes!(edit_grant))
        .routes(routes!(attenuate_grant))
        .routes(routes!(revoke_grant))
        .routes(routes!(renew_grant))
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    pub source_thread_id: Option<ThreadId>,
    pub state: Option<GrantState>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// Grant a thread access to other projects
#[utoipa::path(post, path = "/grants", params(("Idempotency-Key" = Option<String>, Header)), request_body = NewGrant, responses((status = CREATED, body = GrantView)))]
async fn create_grant(
    app: User,
    Idempotent(Body(new), retry): Idempotent<Body<NewGrant>>,
) -> Result<Created<GrantView>> {
    app.create_grant_once(new, retry).await.map(created)
}

/// List grants, oldest first
#[utoipa::path(get, path = "/grants", params(Filter), responses((status = OK, body = Page<GrantView>)))]
async fn list_grants(State(app): State<App>, Query(query): Query<Filter>) -> Result<Json<Page<GrantView>>> {
    let filter = GrantFilter { source_thread: query.source_thread_id, state: query.state };
    app.list_grants(&filter, &Paging::new(query.limit, query.cursor)).map(Json)
}

/// Show a grant
#[utoipa::path(get, path = "/grants/{id}", responses((status = OK, body = GrantView)))]
async fn get_grant(State(app): State<App>, Path(id): Path<GrantId>) -> Result<WithETag<GrantView>> {
    app.grant(&id).map(WithETag)
}

/// Give a live grant a new token, which may be wider or last longer
#[utoipa::path(patch, path = "/grants/{id}", params(("If-Match" = Option<String>, Header)), request_body = GrantChange, responses((status = OK, body = GrantView)))]
async fn edit_grant(
    app: User,
    Path(id): Path<GrantId>,
    if_match: IfMatch,
    Body(change): Body<GrantChange>,
) -> Result<WithETag<GrantView>> {
    app.edit_grant(id, change, if_match).await.map(WithETag)
}

/// Narrow a live grant at once, by appending a block to its token
#[utoipa::path(post, path = "/grants/{id}/attenuate", params(("If-Match" = Option<String>, Header)), request_body = GrantChange, responses((status = OK, body = GrantView)))]
async fn attenuate_grant(
    app: User,
    Path(id): Path<GrantId>,
    if_match: IfMatch,
    Body(change): Body<GrantChange>,
) -> Result<WithETag<GrantView>> {
    app.narrow_grant(id, change, if_match).await.map(WithETag)
}

/// Revoke a grant; doing so again changes nothing
#[utoipa::path(post, path = "/grants/{id}/revoke", request_body = Option<Stop>, responses((status = OK, body = Revocation)))]
async fn revoke_grant(app: User, Path(id): Path<GrantId>, Body(stop): Body<Stop>) -> Result<Json<Revocation>> {
    app.revoke_grant(id, stop.cancel_queued == Some(true)).await.map(Json)
}

/// Make a new grant on an expired one's terms, which takes over its open hand-offs and delivers withheld results
#[utoipa::path(post, path = "/grants/{id}/renew", request_body = Renewal, responses((status = CREATED, body = GrantView)))]
async fn renew_grant(app: User, Path(id): Path<GrantId>, Body(renewal): Body<Renewal>) -> Result<Created<GrantView>> {
    app.renew_grant(id, renewal).await.map(created)
}
