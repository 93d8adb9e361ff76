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
    preview, remaining,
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
    review::{Extent, Outcome, Proposal, ProposalKind},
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
    /// What else to end, from what [`remaining::render`] offers.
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

/// The grant's new terms, and what calls will get with those and with all else that the form ends.
fn outcome(tx: ReadTx, grant_id: GrantId, kind: ProposalKind, form: ChangeForm) -> Result<(Option<Terms>, Markup)> {
    let mut plan = Proposal { grant_id, kind, terms: Some(form.change) }.plan(tx)?;
    plan.also_revoked = form.grant_ids;
    plan.detached = form.detach_thread_ids;
    let shown = preview::render(tx, &Outcome::of(tx, &plan)?, &[])?;
    Ok((plan.terms, shown))
}

async fn preview_narrow(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Form(form): Form<ChangeForm>,
) -> Result<Fragment> {
    app.read(|tx| Ok(ui::fragment(outcome(tx, id, ProposalKind::Narrow, form)?.1)))
}

async fn preview_edit(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Form(form): Form<ChangeForm>,
) -> Result<Fragment> {
    let grant = app.grant(&id)?;
    let (terms, outcome) = app.read(|tx| outcome(tx, id, ProposalKind::Edit, form))?;
    let wider = terms.filter(|terms| terms.excess_over(&grant.terms).is_some());
    let Some((source_thread_id, terms)) = grant.source_thread_id.zip(wider) else { return Ok(ui::fragment(outcome)) };
    // What the edit adds is what a second grant with the new terms would add.
    let widened = NewGrant::with_terms(source_thread_id, Some(grant.environment_id), terms);
    Ok(ui::fragment(html! { (outcome) (review::preview(&app.preview_grant(widened, Extent::Bounded).await?)) }))
}
