//! Every request's line in the log, and the headers that every answer has.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, header},
    middleware::Next,
    response::Response,
};
use tracing::Instrument;

use crate::model::random_suffix;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Logs the route's pattern, and nothing that the caller wrote.
pub(super) async fn log_request(request: Request, next: Next) -> Response {
    let (id, start) = (random_suffix(), Instant::now());
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("none", MatchedPath::as_str);
    let mut response = next.run(request).instrument(tracing::info_span!("request", %id)).await;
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
