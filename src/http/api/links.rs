//! `/links`

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Stop, created};
use crate::{
    http::{
        App,
        conditional::WithETag,
        extract::{Body, Path},
    },
    kernel::{
        Result, User,
        context::{page::Page, preconditions::IfMatch},
        links::{
            invites::{NewInvite, OpenInvite},
            view::{LinkChange, LinkView, fingerprint},
        },
    },
    link::{Links, invite},
    model::Timestamp,
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_invite))
        .routes(routes!(list_invites))
        .routes(routes!(withdraw_invite))
        .routes(routes!(add_link))
        .routes(routes!(list_links))
        .routes(routes!(get_link))
        .routes(routes!(change_link))
        .routes(routes!(revoke_link))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Invitation {
    /// A secret: whoever redeems it first gets the link.
    pub invite: String,
    pub address: String,
    /// Of this environment's identity key.
    pub fingerprint: String,
    /// When the invite, not the link, expires.
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewLink {
    pub invite: String,
    /// What to call the other environment here, as in `vm/api`.
    pub name: String,
}

/// Invite another environment to reach projects here
#[utoipa::path(post, path = "/invites", request_body = NewInvite, responses((status = CREATED, body = Invitation)))]
async fn create_invite(app: User, Body(new): Body<NewInvite>) -> Result<Created<Invitation>> {
    let (invite, expires_at) = app.invite(new).await?;
    let (fingerprint, text) = (fingerprint(&invite.key), invite::encode(&invite));
    Ok(created(Invitation {
        invite: text.expose_secret().into(),
        address: invite.place.address,
        fingerprint,
        expires_at,
    }))
}

/// List the invites that can still be redeemed, oldest first
#[utoipa::path(get, path = "/invites", responses((status = OK, body = Page<OpenInvite>)))]
async fn list_invites(State(app): State<App>) -> Result<Json<Page<OpenInvite>>> {
    Ok(Json(app.list_invites()?.into()))
}

/// Withdraw an invite that has not been redeemed
#[utoipa::path(delete, path = "/invites/{id}", responses((status = NO_CONTENT)))]
async fn withdraw_invite(app: User, Path(id): Path<String>) -> Result<StatusCode> {
    app.withdraw_invite(id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Redeem another environment's invite, which calls the address in it
#[utoipa::path(post, path = "/links", request_body = NewLink, responses((status = CREATED, body = LinkView)))]
async fn add_link(
    user: User,
    Extension(links): Extension<Arc<Links>>,
    Body(new): Body<NewLink>,
) -> Result<Created<LinkView>> {
    links.add(&user, &new.invite, new.name).await.map(created)
}

/// List links in both directions
#[utoipa::path(get, path = "/links", responses((status = OK, body = Page<LinkView>)))]
async fn list_links(State(app): State<App>) -> Result<Json<Page<LinkView>>> {
    Ok(Json(app.list_links()?.into()))
}

/// Show a link
#[utoipa::path(get, path = "/links/{id}", responses((status = OK, body = LinkView)))]
async fn get_link(State(app): State<App>, Path(id): Path<String>) -> Result<WithETag<LinkView>> {
    app.link(&id).map(WithETag)
}

/// Change a link's name or address
#[utoipa::path(patch, path = "/links/{id}", params(("If-Match" = Option<String>, Header)), request_body = LinkChange, responses((status = OK, body = LinkView)))]
async fn change_link(
    app: User,
    Path(id): Path<String>,
    if_match: IfMatch,
    Body(change): Body<LinkChange>,
) -> Result<WithETag<LinkView>> {
    app.change_link(id, change, if_match).await.map(WithETag)
}

/// Revoke a link, and every grant that was made from it
#[utoipa::path(post, path = "/links/{id}/revoke", request_body = Option<Stop>, responses((status = OK, body = LinkView)))]
async fn revoke_link(app: User, Path(id): Path<String>, Body(stop): Body<Stop>) -> Result<Json<LinkView>> {
    app.revoke_link(id, stop.cancel_queued == Some(true)).await.map(Json)
}
