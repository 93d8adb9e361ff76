//! Checks that the bearer token is of the kind that the route needs.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    http::header,
    middleware::{self, Next},
    response::Response,
};
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{App, listen::Connection};
use crate::service::{Code, Refusal, Result, credentials::Identity};

pub(super) const MAX_BODY: usize = 2 << 20;
/// A body that is too large is still read this far, or its sender would see a broken pipe and not the refusal.
const MAX_DRAINED: usize = 32 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
const SMALL_BODY: u64 = 16 << 10;
/// Parsed, a small JSON value takes up to a hundred times its size, and a call that waits keeps it all that time.
const MAX_VALUES: usize = 256;
/// Agents' requests with a body that is not small, at once. The user's never wait behind them.
static LARGE_BODIES: Semaphore = Semaphore::const_new(16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CredentialKind {
    /// The admin token, or a browser that the user signed in.
    User,
    Thread,
    /// Another server, or the user.
    Verifier,
}

impl CredentialKind {
    fn admits(self, identity: &Identity) -> bool {
        match identity {
            Identity::Admin | Identity::Browser(_) => self != Self::Thread,
            Identity::Thread(_) => self == Self::Thread,
            Identity::Verifier(_) => self == Self::Verifier,
        }
    }

    /// As the audit log names an attempt on it.
    fn action(self) -> &'static str {
        match self {
            Self::User => "api",
            Self::Thread => "call",
            Self::Verifier => "evaluate",
        }
    }

    fn wants(self) -> &'static str {
        match self {
            Self::User => "the token in the data folder's admin.token",
            Self::Thread => "a thread's token, from `hallpass thread token`",
            Self::Verifier => "a verifier's token, from `hallpass verifier add`",
        }
    }
}

/// Handlers of `router` find the caller's `Identity` among the request's extensions.
pub(super) fn require(router: Router<App>, service: &App, kind: CredentialKind) -> Router<App> {
    router.route_layer(middleware::from_fn_with_state((Arc::clone(service), kind), admit))
}

async fn admit(State((service, kind)): State<(App, CredentialKind)>, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let bearer = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let token = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    let identity = match token.map(|token| service.authenticate(token)).transpose()?.flatten() {
        Some(identity) if kind.admits(&identity) => identity,
        Some(other) => {
            service.count_turned_away(Some(&other), kind.action(), Code::Forbidden);
            return Err(Refusal::new(Code::Forbidden, format!("this route takes {}, and no other kind", kind.wants())));
        }
        None => {
            service.count_turned_away(None, kind.action(), Code::Unauthenticated);
            let message =
                format!("the credential is missing or wrong; send `Authorization: Bearer` with {}", kind.wants());
            return Err(Refusal::new(Code::Unauthenticated, message));
        }
    };
    let (body, _room) = read_body(body, kind != CredentialKind::User).await?;
    if kind == CredentialKind::Thread {
        check_values(&body)?;
    }
    let _busy = parts.extensions.get::<Connection>().map(Connection::keep);
    parts.extensions.insert(identity);
    Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
}

/// Counts what a parser would allocate for. Whether the body is JSON at all is for the parser to say.
fn check_values(body: &[u8]) -> Result<()> {
    let (mut values, mut in_text, mut escaped) = (1, false, false);
    for byte in body {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_text,
            b'"' => in_text = !in_text,
            b',' | b'[' | b'{' if !in_text => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        let message = format!("a call holds at most {MAX_VALUES} JSON values; leave out what the tool does not take");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    Ok(())
}

/// With `shared`, a large body waits for room, which it holds until the permit is dropped.
pub(super) async fn read_body(body: Body, shared: bool) -> Result<(Bytes, Option<SemaphorePermit<'static>>)> {
    let read = async {
        let large = body.size_hint().upper().is_none_or(|size| size > SMALL_BODY);
        let room = if shared && large { LARGE_BODIES.acquire().await.ok() } else { None };
        let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
        while size <= MAX_DRAINED
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|_| Refusal::invalid("the body ended early; send the request again"))?;
            size += chunk.len();
            if size <= MAX_BODY {
                bytes.extend_from_slice(&chunk);
            }
        }
        if size > MAX_BODY {
            return Err(Refusal::new(Code::TooLarge, format!("a body is at most {} MiB; send less", MAX_BODY >> 20)));
        }
        Ok((bytes.into(), room))
    };
    let late = || Refusal::invalid(format!("the body did not arrive within {} s; send it again", BODY_TIME.as_secs()));
    tokio::time::timeout(BODY_TIME, read).await.unwrap_or_else(|_| Err(late()))
}
