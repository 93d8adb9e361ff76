//! A thread's request for a grant, which the user approves, narrows or refuses where it is shown.

use std::collections::BTreeSet;

use axum::{Router, extract::State, http::StatusCode, routing::post};
use maud::{Markup, html};

use super::{
    create::{self, GrantForm},
    fields::{self, Choice, Expiry},
};
use crate::{
    http::{
        App,
        console::{
            form::Form,
            markdown,
            names::Mention,
            ui::{self, Fragment, Icon},
        },
        extract::Path,
    },
    kernel::{ReadTx, Result, User, context::threads, grants::NewGrant},
    model::Operation,
    service::requests::grant_requests::{self, DEFAULT_HOURS, GrantApproval, GrantRequestView},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/grant-requests/{id}/approve", post(approve))
        .route("/grant-requests/{id}/preview", post(preview))
}

/// The requested projects that exist. One grant reaches one machine, so only the first machine's are ticked.
fn choices(tx: ReadTx, request: &GrantRequestView) -> Result<Vec<Choice>> {
    let found = BTreeSet::from_iter(
        request.projects.iter().filter_map(|it| Some((&it.environment_id, it.project_id.as_ref()?))),
    );
    let first = found.first().map(|(environment, _)| *environment);
    let choice = |&(environment, id): &(&Option<_>, _)| {
        let place = environment.as_ref().unwrap_or(&tx.context.environment);
        Choice::with_environment(tx, place, id, Some(environment) == first)
    };
    found.iter().map(choice).collect()
}

pub(in crate::http::console) fn card(tx: ReadTx, request: &GrantRequestView) -> Result<Markup> {
    let (id, thread) = (&request.id, threads::find(tx, &request.thread_id)?);
    let (choices, widest) = (choices(tx, request)?, fields::broadest(tx));
    let unknown = Vec::from_iter(request.projects.iter().filter(|it| it.project_id.is_none()));
    let requested = BTreeSet::from_iter(request.operations.as_deref().unwrap_or(Operation::DEFAULT).iter().copied());
    // An agent's asking for `start` or `cancel` does not make them a default.
    let (ticked, opt_in): (BTreeSet<_>, BTreeSet<_>) = requested.iter().partition(|it| Operation::DEFAULT.contains(it));
    Ok(html! {
        form.card.panel.attention.request id=(id) aria-label="Request for a grant"
            data-api={ "POST /console/grant-requests/" (id) "/approve" } data-preview={ "/grant-requests/" (id) "/preview" }
            data-done="Granted" data-failed="NOT granted." {
            header {
                (ui::icon(Icon::Key))
                p.grow { (Mention::here(&thread.id).render(tx)?) " asks for a grant" }
                span.small { (ui::ago(tx.now(), request.created_at)) }
            }
            div.pad.stack {
                figure.quote { figcaption.muted.small { "In the agent's words" } (markdown::plain(&request.reason)) }
                @if !unknown.is_empty() {
                    p.note {
                        "No single other project is called "
                        (ui::list(unknown.iter().map(|it| html! { "“" (ui::name(&it.name)) "”" }))) "."
                    }
                }
                @if !choices.is_empty() {
                    (fields::project_choices(&choices, false))
                    (fields::operations(&ticked, &requested))
                    @if !opt_in.is_empty() {
                        p.muted.small { "It also asks for " b { (ui::list(opt_in.iter().map(|it| it.as_str()))) } ", which you must tick yourself." }
                    }
                    details.fold {
                        summary { "Expiry, ceilings and budget" }
                        div.stack {
                            (fields::expiry(tx, Expiry::AfterHours(DEFAULT_HOURS), None))
                            (fields::ceilings(create::limited_ceiling(tx, &thread, &widest), &widest))
                            (fields::budget(None, None))
                        }
                    }
                    div.stack data-result data-preserve aria-live="polite" {}
                }
                (ui::alert())
                div.row {
                    @if !choices.is_empty() { button.button.primary { "Approve" } }
                    button.button type="button" data-api={ "POST /api/v1/grant-requests/" (id) "/refuse" } data-done="Refused"
                        data-failed="NOT refused." { "Refuse" }
                }
            }
        }
    })
}

/// Exactly the operations that are ticked. Left out, they would be those that the agent asked for.
fn ticked(app: &App, id: &str, form: GrantForm) -> Result<NewGrant> {
    let (request, operations) = (app.read(|tx| grant_requests::find(tx, id))?, Some(form.operations.clone()));
    Ok(NewGrant { operations, ..form.for_thread(request.thread_id)? })
}

async fn approve(app: User, Path(id): Path<String>, Form(form): Form<GrantForm>) -> Result<StatusCode> {
    let new = ticked(&app, &id, form)?;
    let approval = GrantApproval {
        target_project_ids: Some(new.target_project_ids),
        environment_id: new.environment_id,
        operations: new.operations,
        max_runtime_mode: new.max_runtime_mode,
        max_interaction_mode: new.max_interaction_mode,
        expires_at: Some(new.expires_at),
        max_tasks: new.max_tasks,
    };
    app.approve_grant_request(id, approval).await.map(|_| StatusCode::NO_CONTENT)
}

async fn preview(State(app): State<App>, Path(id): Path<String>, Form(form): Form<GrantForm>) -> Result<Fragment> {
    super::preview::of_new(&app, ticked(&app, &id, form)?).await
}
