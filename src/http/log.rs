//! Every request's line in the log, and the headers that every answer has.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, Method, header},
    middleware::Next,
    response::Response,
};
use tracing::Instrument;

use crate::model::random_suffix;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Logs the route's pattern, and nothing that the caller wrote. `call_route` is given for agents' and other servers'
/// calls, of which there can be many thousands a second. A router leaves its `MatchedPath` on the response.
pub(super) async fn logged(
    method: Method,
    call_route: Option<&str>,
    serve: impl Future<Output = Response>,
) -> Response {
    let (id, start) = (random_suffix(), Instant::now());
    let span = match call_route {
        Some(_) => tracing::debug_span!("request", %id),
        None => tracing::info_span!("request", %id),
    };
    let mut response = serve.instrument(span).await;
    let route = call_route.or_else(|| response.extensions().get().map(MatchedPath::as_str)).unwrap_or("none");
    let (status, micros) = (response.status().as_u16(), start.elapsed().as_micros());
    // The audit log has the reads and calls that matter.
    if status >= 500 || (status < 400 && !method.is_safe() && route.starts_with("/api/")) {
        tracing::info!(%id, %method, route, status, micros, "request");
    } else {
        tracing::debug!(%id, %method, route, status, micros, "request");
    }
    let headers = response.headers_mut();
    headers.entry(REQUEST_ID).or_insert_with(|| id.try_into().unwrap_or(HeaderValue::from_static("")));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(super) async fn note_route(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = next.run(request).await;
    route.map(|route| response.extensions_mut().insert(route));
    response
}
