//! The link listener's routes. Every request is signed by a linked environment's identity key, and no bearer token is accepted.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{Method, header},
    middleware,
    response::{IntoResponse, Response},
};

use super::{App, body, capacity::CAPACITY, extract, listen::Connection, log};
use crate::{
    kernel::{Code, Refusal, Server, grants::linked, links::protocol::Redeem},
    link::signature::{EPOCH, Incoming, ROUTES, Rejection, ReplayGuard},
    model::Direction,
};

const MAX_REDEEM_BODY: usize = 4096;

pub(crate) fn router(service: &App, server: Server) -> Router {
    let replays = Arc::new(ReplayGuard::new(service.environment.clone()));
    Router::new().fallback(serve).layer(middleware::from_fn(log::log_request)).with_state((
        Arc::clone(service),
        server,
        replays,
    ))
}

enum Refused {
    Signature(Rejection),
    Other(Refusal),
}

impl From<Rejection> for Refused {
    fn from(rejection: Rejection) -> Self {
        Self::Signature(rejection)
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self::Other(refusal)
    }
}

async fn serve(
    State((service, server, replays)): State<(App, Server, Arc<ReplayGuard>)>,
    request: Request,
) -> Response {
    match answer(&service, server, &replays, request).await {
        Ok(response) => response,
        Err(Refused::Other(refusal)) => {
            if refusal.code == Code::Forbidden {
                service.count_turned_away(None, "link", refusal.code);
            }
            refusal.into_response()
        }
        Err(Refused::Signature(rejection)) => {
            let epoch = (rejection == Rejection::Epoch).then(|| [(EPOCH, replays.epoch())]);
            // This is how a source learns the epoch after each start, so it is not audited.
            if epoch.is_none() {
                service.count_turned_away(None, "link", Code::Unauthenticated);
            }
            (epoch, Refusal::new(Code::Unauthenticated, rejection.to_string())).into_response()
        }
    }
}

async fn answer(service: &App, server: Server, replays: &ReplayGuard, request: Request) -> Result<Response, Refused> {
    let (parts, body) = request.into_parts();
    if parts.headers.contains_key(header::ORIGIN) {
        return Err(Refusal::new(Code::Forbidden, "no web page may call the link listener").into());
    }
    // A proxy may or may not leave its own prefix on the path.
    let route = parts
        .uri
        .path()
        .rsplit_once(ROUTES)
        .map(|(_, route)| route)
        .filter(|_| parts.method == Method::POST && parts.uri.query().is_none());
    let Some(route @ ("redeem" | "call" | "sync" | "file")) = route else {
        let message = format!(
            "this listener serves version 1 of the link protocol alone: POST {ROUTES}redeem, call, sync and file"
        );
        return Err(Refusal::new(Code::NotFound, message).into());
    };
    let incoming = Incoming::parse(&parts.headers)?;
    let source = &incoming.source;

    if route == "redeem" {
        let body = axum::body::to_bytes(body, MAX_REDEEM_BODY)
            .await
            .map_err(|_| Refusal::new(Code::TooLarge, "this is not an invite"))?;
        let redeem: Redeem = extract::json(&body).map_err(|_| Refusal::invalid("this is not an invite"))?;
        service.check_invite(&redeem.secret)?;
        incoming.verify(&redeem.key, route, replays, service.now())?;
        incoming.verify_body(&body)?;
        return Ok(Json(service.redeem(source.clone(), redeem).await?).into_response());
    }

    let link = service.read(|tx| linked::inbound(tx, source))?.ok_or(Rejection::Signature)?;
    let verified = incoming.verify(&link.peer.key, route, replays, service.now());
    if let Err(skew @ Rejection::Skew(_)) = &verified {
        service.note_contact(source, Direction::Inbound, Some(skew.to_string()));
    }
    verified?;
    // A flood of calls must not keep the source's revocations out, so each route is counted separately.
    let count = |refusal: &Refusal| service.count_refusal(&format!("environment:{source}"), "link", refusal.code);
    service.presence.note_link_call(source, route).inspect_err(count)?;
    let mut slot = CAPACITY.admit(format!("{route}:{source}"))?;
    let body = body::read(body, Some(&mut slot)).await?;
    incoming.verify_body(&body)?;
    service.note_contact(source, Direction::Inbound, None);
    let _busy = parts.extensions.get::<Connection>().map(Connection::mark_busy);
    Ok(match route {
        "call" => Json(service.answer_forwarded(source, extract::json(&body)?).await?).into_response(),
        "file" => Json(service.transfer_chunk(source, extract::json(&body)?).await?).into_response(),
        _ => Json(service.sync(server, source, extract::json(&body)?).await?).into_response(),
    })
}
