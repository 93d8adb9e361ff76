//! `/verifiers`

use axum::{Json, extract::State, http::StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Paged, created};
use crate::{
    http::{
        App,
        extract::{Body, Path, Query},
    },
    kernel::{Result, User, context::page::Page, identity::verifiers::Verifier},
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(add_verifier)).routes(routes!(list_verifiers)).routes(routes!(remove_verifier))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewVerifier {
    /// Which server it is for.
    pub name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct AddedVerifier {
    #[serde(flatten)]
    pub verifier: Verifier,
    /// The bearer token for `/access/v1`. It is not shown again.
    pub token: String,
}

/// Make a credential with which another server asks for decisions
#[utoipa::path(post, path = "/verifiers", request_body = NewVerifier, responses((status = CREATED, body = AddedVerifier)))]
async fn add_verifier(app: User, Body(new): Body<NewVerifier>) -> Result<Created<AddedVerifier>> {
    let (verifier, token) = app.add_verifier(&new.name).await?;
    Ok(created(AddedVerifier { verifier, token: token.expose_secret().into() }))
}

/// List the servers that may ask for decisions
#[utoipa::path(get, path = "/verifiers", params(Paged), responses((status = OK, body = Page<Verifier>)))]
async fn list_verifiers(State(app): State<App>, Query(paged): Query<Paged>) -> Result<Json<Page<Verifier>>> {
    app.list_verifiers(&paged.into()).map(Json)
}

/// End a server's credential
#[utoipa::path(delete, path = "/verifiers/{id}", responses((status = NO_CONTENT)))]
async fn remove_verifier(app: User, Path(id): Path<String>) -> Result<StatusCode> {
    app.remove_verifier(id).await.map(|()| StatusCode::NO_CONTENT)
}
