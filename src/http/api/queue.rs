//! `/threads/{id}`: the user's messages, the queue, and stopping a run.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Paged, created};
use crate::{
    http::{
        App,
        conditional::Idempotent,
        extract::{Body, Path, Query},
    },
    kernel::{Result, User, context::page::Page},
    link::Links,
    model::ThreadId,
    service::{
        admin::queue::{QueueEffect, QueueItem, Said, UserMessage},
        tools::for_user::HandoffsLeft,
    },
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(say))
        .routes(routes!(list_queue))
        .routes(routes!(clear_queue))
        .routes(routes!(cancel_run))
        .routes(routes!(release_run))
        .routes(routes!(interrupt_thread))
        .routes(routes!(continue_thread))
}

/// Send a thread a message as the user, which also resets its loop count
#[utoipa::path(post, path = "/threads/{id}/messages", params(("Idempotency-Key" = Option<String>, Header)), request_body = UserMessage, responses((status = CREATED, body = Said)))]
async fn say(
    app: User,
    Path(id): Path<ThreadId>,
    Idempotent(Body(message), retry): Idempotent<Body<UserMessage>>,
) -> Result<Created<Said>> {
    app.say_once(id, message, retry).await.map(created)
}

/// List the messages whose runs have not started
#[utoipa::path(get, path = "/threads/{id}/queue", params(Paged), responses((status = OK, body = Page<QueueItem>)))]
async fn list_queue(
    State(app): State<App>,
    Path(id): Path<ThreadId>,
    Query(paged): Query<Paged>,
) -> Result<Json<Page<QueueItem>>> {
    app.queue(&id, &paged.into()).map(Json)
}

/// Cancel everything in the queue, and reset the loop count
#[utoipa::path(delete, path = "/threads/{id}/queue", responses((status = OK, body = QueueEffect)))]
async fn clear_queue(app: User, Path(id): Path<ThreadId>) -> Result<Json<QueueEffect>> {
    app.clear_queue(id).await.map(Json)
}

/// Cancel one queued run
#[utoipa::path(delete, path = "/threads/{id}/queue/{runId}", responses((status = OK, body = QueueEffect)))]
async fn cancel_run(app: User, Path((id, run_id)): Path<(ThreadId, String)>) -> Result<Json<QueueEffect>> {
    app.cancel_queued(id, run_id).await.map(Json)
}

/// Let a held run start in its turn
#[utoipa::path(post, path = "/threads/{id}/queue/{runId}/release", responses((status = OK, body = QueueEffect)))]
async fn release_run(app: User, Path((id, run_id)): Path<(ThreadId, String)>) -> Result<Json<QueueEffect>> {
    app.release(id, run_id).await.map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Interrupt {
    /// Also cancel what is queued.
    pub cancel_queued: Option<bool>,
    /// Also cancel the work that it handed to other threads.
    pub cancel_handoffs: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Interruption {
    #[serde(flatten)]
    pub effect: QueueEffect,
    #[serde(flatten)]
    pub handoffs: HandoffsLeft,
}

/// Stop the active run
#[utoipa::path(post, path = "/threads/{id}/interrupt", request_body = Option<Interrupt>, responses((status = OK, body = Interruption)))]
async fn interrupt_thread(
    app: User,
    Extension(links): Extension<Arc<Links>>,
    Path(id): Path<ThreadId>,
    Body(stop): Body<Interrupt>,
) -> Result<Json<Interruption>> {
    let effect = app.stop_thread(id.clone(), stop.cancel_queued == Some(true)).await?;
    let handoffs = app.handoffs_left(&*links, id, stop.cancel_handoffs == Some(true)).await?;
    Ok(Json(Interruption { effect, handoffs }))
}

/// Reset the loop count, and queue again what the loop limit held
#[utoipa::path(post, path = "/threads/{id}/continue", responses((status = OK, body = QueueEffect)))]
async fn continue_thread(app: User, Path(id): Path<ThreadId>) -> Result<Json<QueueEffect>> {
    app.continue_thread(id).await.map(Json)
}
