//! `/keys`, and the emergency stops.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Stop, created};
use crate::{
    http::{
        App,
        extract::{Body, Path},
    },
    kernel::{
        Result, User,
        admin::{
            keys::Retirement,
            pause::{self, PauseState},
            revocations::Revoked,
        },
        context::page::Page,
        grants::GrantView,
        store::tables::KeyRecord,
    },
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_keys))
        .routes(routes!(rotate_key))
        .routes(routes!(list_key_grants))
        .routes(routes!(retire_key))
        .routes(routes!(get_pause))
        .routes(routes!(pause_calls))
        .routes(routes!(resume_calls))
        .routes(routes!(revoke_all_grants))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewPause {
    /// For whoever finds the server paused. Agents are not told.
    pub reason: Option<String>,
    /// Also end every active run. Until the pause is lifted, only your own messages start another.
    pub interrupt: Option<bool>,
}

/// List the public keys that verify this environment's tokens
#[utoipa::path(get, path = "/keys", responses((status = OK, body = Page<KeyRecord>)))]
async fn list_keys(State(app): State<App>) -> Result<Json<Page<KeyRecord>>> {
    Ok(Json(app.list_keys()?.into()))
}

/// Sign new grants with a new key; the old ones still verify
#[utoipa::path(post, path = "/keys/rotate", responses((status = CREATED, body = KeyRecord)))]
async fn rotate_key(app: User) -> Result<Created<KeyRecord>> {
    app.rotate_key().await.map(created)
}

/// List the live grants that retiring a key would end
#[utoipa::path(get, path = "/keys/{id}/grants", responses((status = OK, body = Page<GrantView>)))]
async fn list_key_grants(State(app): State<App>, Path(id): Path<u32>) -> Result<Json<Page<GrantView>>> {
    Ok(Json(app.grants_under_key(id).await?.into()))
}

/// Revoke every grant under a key that is no longer active, and delete its secret
#[utoipa::path(post, path = "/keys/{id}/retire", responses((status = OK, body = Retirement)))]
async fn retire_key(app: User, Path(id): Path<u32>) -> Result<Json<Retirement>> {
    app.retire_key(id).await.map(Json)
}

/// Show whether calls across projects are paused
#[utoipa::path(get, path = "/pause", responses((status = OK, body = PauseState)))]
async fn get_pause(State(app): State<App>) -> Result<Json<PauseState>> {
    app.read(pause::state).map(Json)
}

/// Stop all calls across projects, and the delivery of what they queued
#[utoipa::path(post, path = "/pause", request_body = Option<NewPause>, responses((status = OK, body = PauseState)))]
async fn pause_calls(app: User, Body(new): Body<NewPause>) -> Result<Json<PauseState>> {
    if new.interrupt == Some(true) { app.stop_everything(new.reason).await } else { app.pause(new.reason).await }
        .map(Json)
}

/// Lift the pause
#[utoipa::path(post, path = "/resume", responses((status = OK, body = PauseState)))]
async fn resume_calls(app: User) -> Result<Json<PauseState>> {
    app.resume().await.map(Json)
}

/// Revoke every live grant, links too
#[utoipa::path(post, path = "/revoke-all", request_body = Option<Stop>, responses((status = OK, body = Revoked)))]
async fn revoke_all_grants(app: User, Body(stop): Body<Stop>) -> Result<Json<Revoked>> {
    app.revoke_all(stop.cancel_queued == Some(true)).await.map(Json)
}
