//! The dialogs that narrow and edit a grant.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    fields::{self, Choice, Expiry},
    preview,
    remaining::{self, Remaining},
};
use crate::{
    http::{
        App,
        console::{
            form::Form,
            review,
            ui::{self, Fragment},
        },
        extract::Path,
    },
    kernel::{
        ReadTx, Result, User,
        context::{
            preconditions::{IfMatch, Tagged},
            threads,
        },
        grants::{self, GrantChange, GrantView, NewGrant, Terms, linked},
    },
    model::{GrantId, Thread, ThreadId},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/grants/{id}/narrow", get(narrow_dialog).post(narrow))
        .route("/grants/{id}/narrow/preview", post(preview_narrow))
        .route("/grants/{id}/edit", get(edit_dialog).post(edit))
        .route("/grants/{id}/edit/preview", post(preview_edit))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChangeForm {
    #[serde(flatten)]
    change: GrantChange,
    /// What else to end, from [`Remaining`].
    #[serde(default)]
    grant_ids: Vec<GrantId>,
    #[serde(default)]
    detach_thread_ids: Vec<ThreadId>,
}

fn find(tx: ReadTx, id: &GrantId) -> Result<(GrantView, Option<Thread>)> {
    let grant = grants::describe(tx, grants::find(tx, id)?)?;
    let thread = grant.source_thread_id.as_ref().map(|id| threads::find(tx, id)).transpose()?;
    Ok((grant, thread))
}

/// The fields of a grant's terms, with a choice of all that `widest` has.
fn term_fields(tx: ReadTx, grant: &GrantView, widest: &Terms) -> Result<Markup> {
    let now = &grant.terms;
    let choice = |id| Choice::new(tx, &grant.environment_id, id, now.target_project_ids.contains(id));
    // The grant's own projects come first, so that a long list cannot scroll them out of sight.
    let (own, others): (Vec<_>, Vec<_>) =
        widest.target_project_ids.iter().partition(|id| now.target_project_ids.contains(id));
    Ok(html! {
        (fields::projects(&own.into_iter().chain(others).map(choice).collect::<Result<Vec<_>>>()?))
        (fields::expiry(tx, Expiry::Current(now.expires_at), widest.expires_at))
        (fields::permissions(now, Some(now.ceiling()), widest))
        (preview::slot())
    })
}

async fn narrow_dialog(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    app.read(|tx| {
        let (grant, _) = find(tx, &id)?;
        let body = html! {
            p.muted { "This can only take away, and applies at once." }
            (term_fields(tx, &grant, &grant.terms)?)
        };
        Ok(ui::fragment(html! {
            form data-api={ "POST /console/grants/" (id) "/narrow" } data-preview={ "/grants/" (id) "/narrow/preview" }
                data-if-match=(grant.etag()) data-done="Narrowed" data-failed="NOT narrowed." { (ui::dialog("Narrow the grant", body, ui::confirm("Narrow"))) }
        }))
    })
}

async fn edit_dialog(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    app.read(|tx| {
        let (grant, thread) = find(tx, &id)?;
        let widest = match thread {
            Some(thread) if grant.environment_id != app.environment => linked::offer(tx, thread.id, &grant.environment_id)?.1,
            _ => {
                let projects = fields::grantable(tx, thread.as_ref().map(|thread| &thread.project))?;
                Terms { target_project_ids: projects.into_iter().collect(), ..fields::broadest(tx) }
            }
        };
        let body = html! {
            p.muted { "This makes a new token, which may be wider or last longer. The old one stops working." }
            (term_fields(tx, &grant, &widest)?)
        };
        Ok(ui::fragment(html! {
            form data-api={ "POST /console/grants/" (id) "/edit" } data-preview={ "/grants/" (id) "/edit/preview" }
                data-if-match=(grant.etag()) data-done="Saved" data-failed="NOT changed." { (ui::dialog("Edit the grant", body, ui::confirm("Save"))) }
        }))
    })
}

async fn narrow(
    app: User,
    Path(id): Path<GrantId>,
    if_match: IfMatch,
    Form(form): Form<ChangeForm>,
) -> Result<StatusCode> {
    let grant = app.narrow_grant(id, form.change, if_match).await?;
    remaining::end(&app, grant.source_thread_id, form.grant_ids, form.detach_thread_ids, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn edit(
    app: User,
    Path(id): Path<GrantId>,
    if_match: IfMatch,
    Form(form): Form<ChangeForm>,
) -> Result<StatusCode> {
    let grant = app.edit_grant(id, form.change, if_match).await?;
    remaining::end(&app, grant.source_thread_id, form.grant_ids, form.detach_thread_ids, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn outcome(tx: ReadTx, id: &GrantId, terms: &Terms) -> Result<Markup> {
    let (grant, thread) = find(tx, id)?;
    Ok(html! {
        (preview::render(tx, thread.as_ref(), &grant.environment_id, terms)?)
        (Remaining::after(tx, std::slice::from_ref(&grant), Some(terms))?.render(tx)?)
    })
}

async fn preview_narrow(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Form(form): Form<ChangeForm>,
) -> Result<Fragment> {
    app.read(|tx| outcome(tx, &id, &find(tx, &id)?.0.terms.changed(&form.change, tx.now())?).map(ui::fragment))
}

async fn preview_edit(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Form(form): Form<ChangeForm>,
) -> Result<Fragment> {
    let (grant, terms) = app.read(|tx| {
        let (grant, holder) = (find(tx, &id)?.0, grants::find(tx, &id)?.holder);
        grants::checked(tx, &holder, &grant.terms, &form.change).map(|terms| (grant, terms))
    })?;
    let outcome = app.read(|tx| outcome(tx, &id, &terms))?;
    let Some(source_thread_id) = grant.source_thread_id.filter(|_| terms.excess_over(&grant.terms).is_some()) else {
        return Ok(ui::fragment(outcome));
    };
    // What the edit adds is what a second grant with the new terms would add.
    let widened = NewGrant::with_terms(source_thread_id, Some(grant.environment_id), terms);
    Ok(ui::fragment(html! { (outcome) (review::preview(&app.preview_grant(widened).await?)) }))
}
