//! `/sign-in-links` and `/browsers`

use axum::{Json, extract::State, http::StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, created};
use crate::{
    http::{App, extract::Path},
    kernel::{Result, User, context::page::Page, identity::sessions::Browser},
    model::Timestamp,
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_sign_in_link))
        .routes(routes!(list_browsers))
        .routes(routes!(sign_out_all))
        .routes(routes!(sign_out))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SignInLink {
    /// A secret: the first browser that opens `/#/?code=CODE` is signed in as the user.
    pub code: String,
    pub expires_at: Timestamp,
    /// The first of `allowed_hosts`, with `https://`.
    pub proxy_url: Option<String>,
}

/// Make a one-time code that signs a browser in to the console
#[utoipa::path(post, path = "/sign-in-links", responses((status = CREATED, body = SignInLink)))]
async fn create_sign_in_link(app: User) -> Result<Created<SignInLink>> {
    let link = app.new_sign_in_link().await?;
    let code = link.code.expose_secret().into();
    Ok(created(SignInLink { code, expires_at: link.expires_at, proxy_url: app.proxy_url() }))
}

/// List the browsers that are signed in
#[utoipa::path(get, path = "/browsers", responses((status = OK, body = Page<Browser>)))]
async fn list_browsers(State(app): State<App>) -> Result<Json<Page<Browser>>> {
    Ok(Json(app.browsers()?.into()))
}

/// Sign out every browser, and end unused links
#[utoipa::path(delete, path = "/browsers", responses((status = NO_CONTENT)))]
async fn sign_out_all(app: User) -> Result<StatusCode> {
    app.sign_out(None).await.map(|()| StatusCode::NO_CONTENT)
}

/// Sign out one browser, and end unused links
#[utoipa::path(delete, path = "/browsers/{id}", responses((status = NO_CONTENT)))]
async fn sign_out(app: User, Path(id): Path<String>) -> Result<StatusCode> {
    app.sign_out(Some(id)).await.map(|()| StatusCode::NO_CONTENT)
}
