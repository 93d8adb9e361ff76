//! Everything that the main listener serves.

use std::{net::SocketAddr, sync::Arc};

use axum::{Extension, Json, Router, middleware, routing::get};
use serde_json::json;

use super::{
    App, api,
    auth::{self, CredentialKind},
    authzen, console,
    guard::{self, Hosts},
    log, mcp, problem, t3_gate,
};
use crate::{link::Links, t3::Connector};

pub(crate) fn router(service: &App, links: &Arc<Links>, t3: &Arc<Connector>, address: SocketAddr) -> Router {
    let api = api::router().layer(Extension(Arc::clone(links))).layer(Extension(Arc::clone(t3)));
    let tools = mcp::router(service, links).merge(t3_gate::router(service, links, t3));
    let hosts = Arc::new(Hosts::new(&service.config.allowed_hosts, address));
    Router::new()
        .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
        .merge(auth::require(api, service, CredentialKind::User))
        .merge(auth::require(tools, service, CredentialKind::Thread))
        .merge(authzen::router(service))
        .merge(console::router(service).layer(Extension(Arc::clone(links))))
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::no_method)
        .layer(middleware::from_fn_with_state((Arc::clone(service), hosts), guard::check_host))
        .layer(middleware::from_fn(log::log_request))
        .with_state(Arc::clone(service))
}
