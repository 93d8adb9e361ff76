//! The headers that make a write safe to delay or to repeat: `ETag`, `If-Match` and `Idempotency-Key`.

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{FromRequest, FromRequestParts, Request},
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::Value;

use super::extract::{self, App};
use crate::kernel::{
    Refusal,
    context::preconditions::{IfMatch, Tagged},
    mailbox::retry::Retry,
};

/// A JSON response with its `ETag`.
pub(super) struct WithETag<T>(pub T);

impl<T: Tagged + Serialize> IntoResponse for WithETag<T> {
    fn into_response(self) -> Response {
        ([(header::ETAG, self.0.etag())], Json(self.0)).into_response()
    }
}

/// A weak or malformed tag is kept as it is, and so matches nothing.
impl<S: Send + Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let lines = parts.headers.get_all(header::IF_MATCH).into_iter().map(|line| line.to_str().unwrap_or_default());
        let tags = Vec::from_iter(lines.flat_map(|line| line.split(',')).map(|tag| tag.trim().to_owned()));
        Ok(Self((!tags.is_empty() && tags != ["*"]).then_some(tags)))
    }
}

/// The body that `E` extracts, and the request's claim on its `Idempotency-Key`, if it has one.
pub(super) struct Idempotent<E>(pub E, pub Option<Retry>);

impl<E: FromRequest<App, Rejection = Refusal>> FromRequest<App> for Idempotent<E> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Result<Self, Refusal> {
        let Some(key) = request.headers().get("idempotency-key") else {
            return Ok(Self(E::from_request(request, app).await?, None));
        };
        let key = key.to_str().map_err(|_| Refusal::invalid("Idempotency-Key must be ASCII, such as a UUID"))?;
        // The header is specified as a quoted string, and most clients send it bare.
        let key = key.trim().trim_matches('"').to_owned();
        let (parts, body) = request.into_parts();
        let bytes =
            Bytes::from_request(Request::new(body), app).await.map_err(|it| Refusal::invalid(it.body_text()))?;
        let mut fields: Value = extract::json(&bytes)?;
        fields.sort_all_objects();
        let retry = Retry::for_user(app, &key, &format!("{} {fields}", parts.uri.path()))?;
        Ok(Self(E::from_request(Request::from_parts(parts, Body::from(bytes)), app).await?, Some(retry)))
    }
}
