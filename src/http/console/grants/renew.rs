//! Renewing an expired grant.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use maud::html;

use super::{
    expired,
    fields::{self, Expiry},
    preview,
};
use crate::{
    http::{
        App,
        console::{
            form::Form,
            ui::{self, Fragment},
        },
        extract::Path,
    },
    kernel::{
        Result, User,
        admin::renewal::{self, Renewal},
        grants,
    },
    model::GrantId,
    review::Extent,
    service::requests::grant_requests::DEFAULT_HOURS,
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/grants/{id}/renew", get(dialog).post(renew))
        .route("/grants/{id}/renew/preview", post(preview))
}

async fn dialog(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    let body = html! {
        p.muted { "A new grant on the same terms takes over the open hand-offs." }
        (app.read(|tx| Ok(fields::expiry(tx, Expiry::Required(DEFAULT_HOURS), None)))?)
        (preview::slot())
    };
    Ok(ui::fragment(html! {
        form data-api={ "POST /console/grants/" (id) "/renew" } data-preview={ "/grants/" (id) "/renew/preview" }
            data-done="Renewed" data-failed="NOT renewed." { (ui::dialog("Renew the grant", body, ui::confirm("Renew"))) }
    }))
}

async fn renew(app: User, Path(id): Path<GrantId>, Form(renewal): Form<Renewal>) -> Result<StatusCode> {
    app.renew_grant(id, renewal).await.map(|_| StatusCode::NO_CONTENT)
}

async fn preview(State(app): State<App>, Path(id): Path<GrantId>, Form(renewal): Form<Renewal>) -> Result<Fragment> {
    let new = app.read(|tx| renewal::successor(tx, &grants::find(tx, &id)?, renewal.expires_at))?;
    let holder = new.source_thread_id.clone();
    let found = app.preview_grant(new, Extent::Bounded).await?;
    app.read(|tx| {
        Ok(ui::fragment(html! {
            @if let Some(access) = &found.outcome.access { (expired::left_withheld(tx, &holder, &id, access)?) }
            (preview::with_reach(tx, &found)?)
        }))
    })
}
