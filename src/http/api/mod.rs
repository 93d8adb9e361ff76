//! The user's API under `/api/v1`, and its description, which is generated from the handlers.

pub(crate) mod agents;
pub(crate) mod audit;
mod backup;
pub(crate) mod common;
mod description;
pub(crate) mod grants;
pub(crate) mod handoffs;
pub(crate) mod keys;
pub(crate) mod links;
mod network;
mod projects;
pub(crate) mod queue;
pub(crate) mod review;
pub(crate) mod sessions;
mod t3;
pub(crate) mod threads;
pub(crate) mod verifiers;
pub(crate) mod work;

use std::sync::Arc;

use axum::{Json, Router, routing::get};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use self::common::{Created, Paged, Stop, created};
use super::App;

pub(super) fn router() -> Router<App> {
    let routers = [
        projects::router(),
        network::router(),
        threads::router(),
        queue::router(),
        grants::router(),
        handoffs::router(),
        keys::router(),
        agents::router(),
        sessions::router(),
        links::router(),
        work::router(),
        review::router(),
        audit::router(),
        backup::router(),
        verifiers::router(),
        t3::router(),
    ];
    let api = routers.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::merge);
    let root = OpenApiRouter::with_openapi(description::Description::openapi());
    let (router, description) = root.nest("/api/v1", api).split_for_parts();
    let description = Arc::new(description::finish(description));
    router.route("/api/v1/openapi.json", get(async move || Json(description)))
}
