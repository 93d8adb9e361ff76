//! `/threads/{id}/diff` and `/bundle`: what a worker has done in its workspace.

use std::sync::Arc;

use axum::{Extension, Json, response::IntoResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::backup::streamed;
use crate::{
    http::{
        App,
        extract::{Path, Query},
    },
    kernel::{Result, User},
    link::Links,
    model::{EnvironmentId, ThreadId},
    service::tools::for_user::Worker,
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_diff)).routes(routes!(get_bundle))
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Place {
    /// For a thread on a linked machine. It is asked under the grant of the thread here that handed it work.
    pub environment_id: Option<EnvironmentId>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Diff {
    /// As `git diff` writes it. It is the agent's work: show it as untrusted text.
    pub diff: String,
}

/// Show what a worker has changed since its base, committed or not
#[utoipa::path(get, path = "/threads/{id}/diff", params(Place), responses((status = OK, body = Diff)))]
async fn get_diff(
    app: User,
    Extension(links): Extension<Arc<Links>>,
    Path(thread): Path<ThreadId>,
    Query(place): Query<Place>,
) -> Result<Json<Diff>> {
    app.diff(&*links, Worker { thread, environment: place.environment_id }).await.map(|diff| Json(Diff { diff }))
}

/// Stream a worker's commits as a git bundle
#[utoipa::path(get, path = "/threads/{id}/bundle", params(Place), responses((status = OK, content_type = "application/octet-stream")))]
async fn get_bundle(
    app: User,
    Extension(links): Extension<Arc<Links>>,
    Path(thread): Path<ThreadId>,
    Query(place): Query<Place>,
) -> Result<impl IntoResponse> {
    app.bundle(&*links, Worker { thread, environment: place.environment_id }).await.map(streamed)
}
