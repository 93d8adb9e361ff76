//! Checks that the bearer token is of the kind that the route needs, and only then reads the request's body.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};

use super::{App, body, capacity::CAPACITY, listen::Connection};
use crate::kernel::{Code, Refusal, Result, User, identity::credentials::Identity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CredentialKind {
    /// The admin token, or a browser that the user signed in.
    User,
    Thread,
    /// Another server, or the user.
    Verifier,
}

impl CredentialKind {
    fn accepts(self, identity: &Identity) -> bool {
        match identity {
            Identity::Admin(_) | Identity::Browser(..) => self != Self::Thread,
            Identity::Thread(_) => self == Self::Thread,
            Identity::Verifier(_) => self == Self::Verifier,
        }
    }

    /// The audit log's name for a request that needs this kind.
    fn audit_action(self) -> &'static str {
        match self {
            Self::User => "api",
            Self::Thread => "call",
            Self::Verifier => "evaluate",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::User => "the token in the data folder's admin.token",
            Self::Thread => "a thread's token, from `hallpass thread token`",
            Self::Verifier => "a verifier's token, from `hallpass verifier add`",
        }
    }
}

/// Handlers of `router` find the caller's `Identity` among the request's extensions.
pub(super) fn require(router: Router<App>, service: &App, kind: CredentialKind) -> Router<App> {
    router.route_layer(middleware::from_fn_with_state((Arc::clone(service), kind), authenticate))
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Whose share of the server's capacity a request uses. The user's requests use none.
fn share_of(identity: &Identity) -> Option<String> {
    match identity {
        Identity::Admin(_) | Identity::Browser(..) => None,
        Identity::Thread(credential) => Some(["thread:", credential.thread().as_str()].concat()),
        Identity::Verifier(id) => Some(["verifier:", id].concat()),
    }
}

async fn authenticate(
    State((service, kind)): State<(App, CredentialKind)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let token = bearer_token(&parts.headers);
    // RFC 6750, section 3.1: a request that brought no token gets no error code.
    let refuse = |identity, code, error: Option<&str>, message: String| {
        service.count_turned_away(identity, kind.audit_action(), code);
        let challenge =
            error.map(|error| [(header::WWW_AUTHENTICATE, format!(r#"Bearer realm="hallpass", error="{error}""#))]);
        Ok((challenge, Refusal::new(code, message)).into_response())
    };
    let Some(identity) = token.map(|token| service.authenticate(token)).transpose()?.flatten() else {
        let message =
            format!("the credential is missing or wrong; send `Authorization: Bearer` with {}", kind.description());
        return refuse(None, Code::Unauthenticated, token.and(Some("invalid_token")), message);
    };
    if !kind.accepts(&identity) {
        let message = format!("this route takes {}, and no other kind", kind.description());
        return refuse(Some(&identity), Code::Forbidden, Some("insufficient_scope"), message);
    }

    let mut slot = share_of(&identity).map(|caller| CAPACITY.admit(caller)).transpose()?;
    let body = body::read(body, slot.as_mut()).await?;
    if kind == CredentialKind::Thread {
        body::check_value_count(&body)?;
    }
    let _busy = parts.extensions.get::<Connection>().map(Connection::mark_busy);
    parts.extensions.insert(identity);
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}

/// A handler that changes something for the user takes this, and so cannot run on a route that did not authenticate them.
impl<S: Sync> axum::extract::FromRequestParts<S> for User {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, _: &S) -> Result<Self> {
        match parts.extensions.get() {
            Some(Identity::Admin(user) | Identity::Browser(_, user)) => Ok(user.clone()),
            _ => Err(Refusal::new(Code::Forbidden, format!("this route takes {}", CredentialKind::User.description()))),
        }
    }
}
