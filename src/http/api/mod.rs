//! The user's API under `/api/v1`, and its description, which is generated from the handlers.

mod agents;
mod audit;
mod backup;
mod common;
mod grants;
mod handoffs;
mod keys;
mod links;
mod projects;
mod queue;
mod review;
mod routes;
mod sessions;
mod t3;
#[cfg(test)]
mod tests;
mod threads;
mod verifiers;

use axum::{Router, routing::get};

use self::common::{Created, Paged, Stop, created};
use super::App;

/// The code that generates it would be a twentieth of the program, so only a test has that.
const DESCRIPTION: &str = include_str!("openapi.json");

pub(super) fn router() -> Router<App> {
    let routers = [
        projects::router(),
        threads::router(),
        queue::router(),
        grants::router(),
        handoffs::router(),
        keys::router(),
        agents::router(),
        sessions::router(),
        links::router(),
        review::router(),
        audit::router(),
        backup::router(),
        verifiers::router(),
        t3::router(),
    ];
    let description = get(async || ([("content-type", "application/json")], DESCRIPTION));
    let api = routers.into_iter().fold(Router::new(), Router::merge).route("/openapi.json", description);
    Router::new().nest("/api/v1", api)
}
