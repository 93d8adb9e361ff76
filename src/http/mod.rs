//! The HTTP surface: parse a request, call the service, render the answer.

pub(crate) mod api;
mod auth;
mod authzen;
mod body;
mod capacity;
mod conditional;
mod console;
mod extract;
mod guard;
pub(crate) mod link;
pub(crate) mod listen;
mod mcp;
mod problem;
mod t3_gate;

use std::{net::SocketAddr, sync::Arc};

use axum::{Extension, Json, Router, middleware, routing::get};
use serde_json::json;

use self::{auth::CredentialKind, extract::App};
use crate::{link::Links, t3::Connector};

/// Everything that the main listener serves.
pub(crate) fn router(service: &App, links: &Arc<Links>, t3: &Arc<Connector>, address: SocketAddr) -> Router {
    let hosts = Arc::new(guard::Hosts::new(&service.config.allowed_hosts, address));
    let api = api::router().layer(Extension(Arc::clone(links))).layer(Extension(Arc::clone(t3)));
    Router::new()
        .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
        .merge(auth::require(api, service, CredentialKind::User))
        .merge(auth::require(mcp::router(service, links).merge(t3_gate::router(t3)), service, CredentialKind::Thread))
        .merge(authzen::router(service))
        .merge(console::router(service))
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::no_method)
        .with_state(Arc::clone(service))
        .layer(middleware::from_fn_with_state((Arc::clone(service), hosts), guard::log_and_check_host))
}
