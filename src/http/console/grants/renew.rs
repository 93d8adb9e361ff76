//! Renewing an expired grant.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use maud::{Markup, html};

use super::{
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
        Refusal, Result, User,
        admin::renewal::Renewal,
        grants::{GrantState, GrantView, NewGrant, Terms},
    },
    model::GrantId,
    service::requests::grant_requests::DEFAULT_HOURS,
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/grants/{id}/renew", get(dialog).post(renew))
        .route("/grants/{id}/renew/preview", post(preview))
}

/// Nothing, unless the grant can be renewed.
pub(in crate::http::console) fn button(grant: &GrantView) -> Markup {
    html! {
        @if grant.state == GrantState::Expired && grant.renewed_as_grant_id.is_none() && grant.source_thread_id.is_some() {
            button.button data-dialog={ "/grants/" (grant.id) "/renew" } { "Renew…" }
        }
    }
}

async fn dialog(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    let body = html! {
        p.muted { "A new grant on the same terms takes over the open hand-offs, and delivers the results that were withheld." }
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
    let grant = app.grant(&id)?;
    let thread =
        grant.source_thread_id.ok_or_else(|| Refusal::invalid("a link cannot be renewed; make a new invite"))?;
    let terms = Terms { expires_at: Some(renewal.expires_at), ..grant.terms };
    preview::of_new(&app, NewGrant::with_terms(thread, Some(grant.environment_id), terms)).await
}
