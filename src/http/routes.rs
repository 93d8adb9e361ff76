//! Everything that the main listener serves.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::Request,
    http::{Method, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;
use tower::ServiceExt;

use super::{
    App, api,
    auth::{self, CredentialKind},
    authzen, console,
    guard::Hosts,
    listen::Handler,
    log, mcp, problem, t3_gate,
};
use crate::{link::Links, service::identity::credentials::Identity, t3::Connector};

/// The routes that agents and other servers call. They go around the router, whose layers cost as much as a decision.
const CALL_ROUTES: [&str; 3] = [mcp::ROUTE, authzen::EVALUATION, authzen::EVALUATIONS];

struct Routes {
    service: App,
    links: Arc<Links>,
    hosts: Hosts,
    router: Router,
}

pub(crate) fn handler(service: &App, links: &Arc<Links>, t3: &Arc<Connector>, address: SocketAddr) -> Handler {
    let api = api::router().layer(Extension(Arc::clone(links))).layer(Extension(Arc::clone(t3)));
    let router = Router::new()
        .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
        .merge(auth::require(api, service, CredentialKind::User))
        .merge(auth::require(t3_gate::router(t3), service, CredentialKind::Thread))
        .merge(authzen::router())
        .merge(console::router(service))
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::no_method)
        .layer(middleware::from_fn(log::note_route))
        .with_state(Arc::clone(service));
    let hosts = Hosts::new(&service.config.allowed_hosts, address);
    let routes = Arc::new(Routes { service: Arc::clone(service), links: Arc::clone(links), hosts, router });
    Arc::new(move |request| {
        let call_route = CALL_ROUTES.into_iter().find(|&route| route == request.uri().path());
        let method = request.method().clone();
        Box::pin(log::logged(method, call_route, Box::pin(Arc::clone(&routes).serve(call_route, request))))
    })
}

impl Routes {
    async fn serve(self: Arc<Self>, call_route: Option<&str>, request: Request) -> Response {
        if let Err(refusal) = self.hosts.check(request.headers()) {
            self.service.count_turned_away(None, "connect", refusal.code);
            return refusal.into_response();
        }
        let Some(route) = call_route else { return self.router.clone().oneshot(request).await.into_response() };
        let (kind, id) = match route {
            mcp::ROUTE => (CredentialKind::Thread, None),
            _ => (CredentialKind::Verifier, authzen::request_id(request.headers())),
        };
        let response = match auth::admit(&self.service, kind, request).await {
            Err(refused) => *refused,
            Ok(request) if request.parts.method != Method::POST => {
                ([(header::ALLOW, "POST")], problem::no_method().await).into_response()
            }
            Ok(request) => match &request.identity {
                Identity::Thread(caller) => Box::pin(mcp::serve(&self.service, &self.links, caller, &request)).await,
                _ if route == authzen::EVALUATION => authzen::evaluate(&self.service, &request).into_response(),
                _ => authzen::evaluate_batch(&self.service, &request).await.into_response(),
            },
        };
        authzen::with_request_id(id, response)
    }
}
