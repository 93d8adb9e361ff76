//! `/t3`

use std::sync::Arc;

use axum::{Extension, Json};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, created};
use crate::{
    http::{App, extract::Body},
    kernel::Result,
    t3::{AgentStart, Connect, Connector, StartedAgent, Status},
};

type T3 = Extension<Arc<Connector>>;

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(t3_status))
        .routes(routes!(connect_t3))
        .routes(routes!(disconnect_t3))
        .routes(routes!(start_t3_agent))
}

/// Show the connection to T3 Code
#[utoipa::path(get, path = "/t3", responses((status = OK, body = Status)))]
async fn t3_status(Extension(t3): T3) -> Result<Json<Status>> {
    t3.status().map(Json)
}

/// Pair with the T3 Code on this machine, and point its agents at the wrapper
#[utoipa::path(post, path = "/t3", request_body = Connect, responses((status = CREATED, body = Status)))]
async fn connect_t3(Extension(t3): T3, Body(connect): Body<Connect>) -> Result<Created<Status>> {
    t3.connect(connect).await.map(created)
}

/// Put T3 Code's settings back, and archive its threads here
#[utoipa::path(delete, path = "/t3", responses((status = OK, body = Status)))]
async fn disconnect_t3(Extension(t3): T3) -> Result<Json<Status>> {
    t3.disconnect().await.map(Json)
}

/// For the wrapper: exchange the token that T3 Code gave an agent for its thread's
#[utoipa::path(post, path = "/t3/agents", request_body = AgentStart, responses((status = CREATED, body = StartedAgent)))]
async fn start_t3_agent(Extension(t3): T3, Body(start): Body<AgentStart>) -> Result<Created<StartedAgent>> {
    t3.start_agent(start).await.map(created)
}
