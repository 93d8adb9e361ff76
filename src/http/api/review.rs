//! `/review`

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    http::{
        App,
        extract::{Body, Path, Query},
    },
    kernel::{Result, grants::NewGrant},
    model::{GrantId, ProjectId, ThreadId, period::Period},
    review::{self, Explanation, Extent, FindingKind, FixPreview, Outcome, Preview, Proposal, Reach, Report, Who},
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(review_grants))
        .routes(routes!(review_reach))
        .routes(routes!(review_who))
        .routes(routes!(review_into))
        .routes(routes!(preview_fix))
        .routes(routes!(preview_grant))
        .routes(routes!(preview_change))
        .routes(routes!(explain_call))
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// How long a grant may go without a call before that is a finding, such as `12h`. By default, `30d`.
    #[param(value_type = Option<String>)]
    pub unused_for: Option<Period>,
}

/// Every live grant in words, and findings by severity
#[utoipa::path(get, path = "/review", params(Options), responses((status = OK, body = Report)))]
async fn review_grants(State(app): State<App>, Query(options): Query<Options>) -> Result<Json<Report>> {
    app.review(options.unused_for).await.map(Json)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Detail {
    /// Spell out every step and every thread in long lists too. The answer can then grow with the square of the set-up.
    pub all: Option<bool>,
}

impl Detail {
    fn extent(&self) -> Extent {
        if self.all == Some(true) { Extent::All } else { Extent::Bounded }
    }
}

/// What a thread can influence and read, itself and through others
#[utoipa::path(get, path = "/review/reach/{id}", params(Detail), responses((status = OK, body = Reach)))]
async fn review_reach(
    State(app): State<App>,
    Path(id): Path<ThreadId>,
    Query(detail): Query<Detail>,
) -> Result<Json<Reach>> {
    app.reach(id, detail.extent()).await.map(Json)
}

/// Who can influence and read a project, itself and through others
#[utoipa::path(get, path = "/review/who/{id}", params(Detail), responses((status = OK, body = Who)))]
async fn review_who(
    State(app): State<App>,
    Path(id): Path<ProjectId>,
    Query(detail): Query<Detail>,
) -> Result<Json<Who>> {
    app.who(id, detail.extent()).await.map(Json)
}

/// Every way into a thread, and the most that it can do unasked
#[utoipa::path(get, path = "/review/into/{id}", params(Detail), responses((status = OK, body = Who)))]
async fn review_into(
    State(app): State<App>,
    Path(id): Path<ThreadId>,
    Query(detail): Query<Detail>,
) -> Result<Json<Who>> {
    app.who_reaches_thread(id, detail.extent()).await.map(Json)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct WhichFix {
    /// The kind of the grant's finding. Without it, the fix that narrows the grant to what it has used.
    #[param(inline)]
    pub kind: Option<FindingKind>,
    /// As for the whole review.
    #[param(value_type = Option<String>)]
    pub unused_for: Option<Period>,
}

/// What a fix of a grant would change, without running it
#[utoipa::path(get, path = "/review/fix/{id}", params(WhichFix), responses((status = OK, body = FixPreview)))]
async fn preview_fix(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Query(which): Query<WhichFix>,
) -> Result<Json<FixPreview>> {
    app.preview_fix(id, which.kind, which.unused_for).await.map(Json)
}

/// What a grant would add, without minting it
#[utoipa::path(post, path = "/review/preview", params(Detail), request_body = NewGrant, responses((status = OK, body = Preview)))]
async fn preview_grant(
    State(app): State<App>,
    Query(detail): Query<Detail>,
    Body(new): Body<NewGrant>,
) -> Result<Json<Preview>> {
    app.preview_grant(new, detail.extent()).await.map(Json)
}

/// What calls would get after a grant is narrowed, edited or revoked, without doing it
#[utoipa::path(post, path = "/review/change", request_body = Proposal, responses((status = OK, body = Outcome)))]
async fn preview_change(State(app): State<App>, Body(proposal): Body<Proposal>) -> Result<Json<Outcome>> {
    app.preview_change(&proposal).map(Json)
}

/// The verdict on one call, and the rule or caveat that decides it
#[utoipa::path(get, path = "/review/explain", params(review::Query), responses((status = OK, body = Explanation)))]
async fn explain_call(State(app): State<App>, Query(query): Query<review::Query>) -> Result<Json<Explanation>> {
    app.explain(&query).map(Json)
}
