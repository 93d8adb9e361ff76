//! Routes a file's handlers by their `#[utoipa::path]`, so that the server and its description cannot differ.

use axum::routing::MethodFilter;
use utoipa::openapi::HttpMethod;

/// Declares `router()` and, for the test that writes `openapi.json`, `Description`.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {
        pub(super) fn router() -> axum::Router<$crate::http::App> {
            use utoipa::Path;
            pastey::paste! {
                axum::Router::new()$(.route(
                    &[<__path_ $handler>]::path(),
                    axum::routing::on(super::routes::filter(&[<__path_ $handler>]::methods()), $handler),
                ))+
            }
        }

        #[cfg(test)]
        #[derive(utoipa::OpenApi)]
        #[openapi(paths($($handler),+))]
        pub(super) struct Description;
    };
}
pub(super) use routes;

pub(super) fn filter(methods: &[HttpMethod]) -> MethodFilter {
    match methods {
        [HttpMethod::Get] => MethodFilter::GET,
        [HttpMethod::Post] => MethodFilter::POST,
        [HttpMethod::Put] => MethodFilter::PUT,
        [HttpMethod::Patch] => MethodFilter::PATCH,
        [HttpMethod::Delete] => MethodFilter::DELETE,
        _ => unreachable!("a handler has one of these methods, or no test could start a server"),
    }
}
