//! The console. The browser loads an empty shell, and its script fetches pages from `/console` with a key that only this
//! origin can read. No cookie is set or read. Changes go through the user's API, or the service calls behind it.

mod approvals;
mod attention;
mod browsers;
mod events;
mod form;
mod grants;
mod handoffs;
mod icons;
mod links;
mod listing;
mod markdown;
mod names;
mod nav;
mod project_agents;
mod project_network;
mod project_sandbox;
mod projects;
mod review;
mod shell;
mod shown;
mod thread;
mod trace;
mod ui;
mod window;

use axum::{Router, middleware};

use super::{
    App,
    auth::{self, CredentialKind},
};

pub(super) fn router(service: &App) -> Router<App> {
    let pages = [
        approvals::routes(),
        attention::routes(),
        browsers::routes(),
        events::routes(),
        grants::routes(),
        handoffs::routes(),
        links::routes(),
        nav::routes(),
        projects::routes(),
        review::routes(),
        thread::routes(),
        trace::routes(),
    ];
    let pages = pages.into_iter().fold(Router::new(), Router::merge);
    Router::new()
        .nest("/console", auth::require(pages, service, CredentialKind::User))
        .merge(shell::routes())
        .layer(middleware::map_response(shell::security_headers))
}
