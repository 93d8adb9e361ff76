//! `/backup`

use axum::{body::Body, http::header, response::IntoResponse};
use tokio_util::io::ReaderStream;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    http::App,
    kernel::{Result, User},
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(back_up))
}

/// Stream a copy of the database, to which `hallpass backup` adds the keys
#[utoipa::path(post, path = "/backup", responses((status = OK, content_type = "application/octet-stream")))]
async fn back_up(app: User) -> Result<impl IntoResponse> {
    app.back_up().await.map(streamed)
}

pub(super) fn streamed(file: std::fs::File) -> impl IntoResponse {
    let bytes = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10);
    ([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(bytes))
}
