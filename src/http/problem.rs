//! Refusals as `application/problem+json`.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

use crate::kernel::{Code, Refusal};

pub(super) const CONTENT_TYPE: &str = "application/problem+json";

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Problem {
    title: String,
    status: u16,
    pub code: Code,
    /// The cause, and the next step.
    pub detail: String,
}

fn status(code: Code) -> StatusCode {
    match code {
        Code::InvalidRequest | Code::GrantInvalid => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::Forbidden
        | Code::GrantRevoked
        | Code::GrantExpired
        | Code::GrantExhausted
        | Code::CapabilityDenied
        | Code::RuntimeModeEscalationDenied
        | Code::InteractionModeEscalationDenied => StatusCode::FORBIDDEN,
        Code::ThreadNotFound | Code::ProjectNotFound | Code::GrantNotFound | Code::RunNotFound | Code::NotFound => {
            StatusCode::NOT_FOUND
        }
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::Conflict
        | Code::ThreadNotSendable
        | Code::ThreadNotInterruptible
        | Code::ParentNotActive
        | Code::ClientRequestConflict
        | Code::Paused => StatusCode::CONFLICT,
        Code::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::QueueFull | Code::LimitReached | Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Code::EnvironmentUnreachable => StatusCode::FAILED_DEPENDENCY,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = status(self.code);
        let title = status.canonical_reason().unwrap_or_default().into();
        let problem = Problem { title, status: status.as_u16(), code: self.code, detail: self.message };
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], Json(problem)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="hallpass""#));
        }
        response
    }
}

pub(super) async fn no_route() -> Refusal {
    Refusal::new(Code::NotFound, "there is no such route; /api/v1/openapi.json lists the routes of the API")
}

pub(super) async fn no_method() -> Refusal {
    Refusal::new(
        Code::MethodNotAllowed,
        "the route does not take this method; the Allow header lists those that it does",
    )
}
