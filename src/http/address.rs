//! Routes whose address people copy into another program's settings.

use axum::{Router, routing::MethodRouter};

use super::App;

/// Serves `path` with and without a slash at its end.
///
/// The API's routes get no such twin: there, a script's empty id would turn `DELETE /browsers/ID` into signing out all.
pub(super) fn route(path: &str, handler: MethodRouter<App>) -> Router<App> {
    Router::new().route(path, handler.clone()).route(&format!("{path}/"), handler)
}
