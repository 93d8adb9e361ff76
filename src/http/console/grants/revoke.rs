//! Revoking one grant or several, with what is still open under them.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    describe,
    remaining::{self, Remaining},
};
use crate::{
    http::{
        App,
        console::{
            names::{self, Mention},
            ui::{self, Fragment},
            window::FIRST_ROWS,
        },
        extract::{Body, Path},
    },
    kernel::{
        ReadTx, Refusal, Result, User,
        context::threads,
        grants::{self, GrantState, GrantView},
        links,
        mailbox::{runs, timeline},
    },
    model::{GrantId, RunStatus, ThreadId},
};

/// Their ids must fit in a URL. A thread's further grants are shown as remaining.
const MAX_LISTED: usize = 200;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/threads/{id}/revoke", get(of_thread))
        .route("/grants/{id}/revoke", get(of_grants))
        .route("/revoke", post(revoke))
}

/// The messages that came or went under some grants, and whose runs have not ended.
#[derive(Default)]
pub(super) struct OpenRuns {
    queued: usize,
    running: usize,
    /// The first of them.
    rows: Vec<Markup>,
}

impl OpenRuns {
    pub fn under(tx: ReadTx, grants: &[GrantView]) -> Result<Self> {
        let mut open = Self::default();
        for grant in grants {
            for (thread, run) in runs::open_under(tx, &grant.id)? {
                open.add(run.status(), || {
                    Ok(html! {
                        div.grow.block {
                            p.byline { span { "To " (Mention::here(&thread).render(tx)?) } }
                            (ui::excerpt(&timeline::text(tx, &thread, run.message.text)?))
                        }
                        (names::run_state(run.status(), run.held()))
                    })
                })?;
            }
            let Some(thread) = &grant.source_thread_id else { continue };
            let remote = links::view::hand_offs_from(tx, thread)?;
            for (link, it) in remote.iter().filter(|(_, it)| it.grant_id.as_ref() == Some(&grant.id)) {
                open.add(it.status, || {
                    let target = Mention::remote(link, it).render(tx)?;
                    Ok(html! { p.grow.byline { span { "To " (target) } } (names::run_state(it.status, it.held_reason)) })
                })?;
            }
        }
        Ok(open)
    }

    fn add(&mut self, status: RunStatus, row: impl FnOnce() -> Result<Markup>) -> Result<()> {
        *if status == RunStatus::Queued { &mut self.queued } else { &mut self.running } += 1;
        if self.rows.len() < FIRST_ROWS {
            self.rows.push(row()?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn render(&self) -> Markup {
        let omitted = self.queued + self.running - self.rows.len();
        html! {
            ul.rows.card {
                @for row in &self.rows { li { (row) } }
                @if omitted > 0 { li.muted { "And " (omitted) " more." } }
            }
        }
    }
}

/// The dialog keeps to the grants that it was opened with, so that a refresh cannot put another in their place.
fn dialog(tx: ReadTx, ids: &[GrantId]) -> Result<Fragment> {
    let grants = ids.iter().map(|id| grants::describe(tx, grants::find(tx, id)?)).collect::<Result<Vec<_>>>()?;
    let (open, remaining) = (OpenRuns::under(tx, &grants)?, Remaining::after(tx, &grants, None)?);
    let reach = |grant: &GrantView| describe::projects(tx, &grant.environment_id, &grant.terms);
    let body = html! {
        @if let Some(holder) = grants.first().and_then(|grant| grant.source_thread_id.as_ref()) {
            input #revoke-holder type="hidden" name="holder" value=(holder);
        }
        @match grants.as_slice() {
            [] => p { "This thread has no live grant." },
            [only] => p id={ "revoke-only-" (only.id) } {
                input type="hidden" name="grantIds[]" value=(only.id);
                @if only.state != GrantState::Active {
                    "This grant to " (reach(only)?) " has already ended: it is " (only.state) "."
                } @else if remaining.is_empty() {
                    (describe::holder(tx, only)?) " loses its access to " (reach(only)?) " at once. Replies stop too."
                } @else {
                    "This grant ends at once, but " (describe::holder(tx, only)?) " keeps some access to " (reach(only)?) "."
                }
            },
            _ => fieldset #revoke-several .picks {
                legend { "Ticked grants end at once, with their replies. The thread keeps all that an unticked one allows." }
                @for grant in &grants {
                    label.choice id={ "revoke-" (grant.id) } {
                        input type="checkbox" name="grantIds[]" value=(grant.id) checked;
                        span.grow { (reach(grant)?) span.muted.small { " · " (describe::summary(&grant.terms)) } }
                        span.muted.small {
                            @if grant.state == GrantState::Active { (describe::time_left(tx.now(), grant.terms.expires_at)) }
                            @else { (grant.state) }
                        }
                    }
                }
            },
        }
        (remaining.render(tx)?)
        @if open.is_empty() { p.muted { "Nothing is queued or running under it." } } @else {
            p {
                b { (open.queued) " queued" } " and " b { (open.running) " running" } "."
                @if open.queued > 0 { " What is queued still runs unless you cancel it." }
                @if open.running > 0 { " What is running goes on until you stop its thread." }
            }
            (open.render())
        }
    };
    // Another machine may have queued more than was last heard of.
    let cancels = open.queued > 0 || grants.iter().any(|grant| grant.environment_id != tx.context.environment);
    let buttons = html! {
        (ui::cancel())
        button #revoke .button.danger[!cancels].risky[cancels] { "Revoke" }
        @if cancels { button #revoke-and-cancel .button.danger data-body=(ui::CANCEL_QUEUED) { "Revoke and cancel queued" } }
    };
    let listed = Vec::from_iter(ids.iter().map(GrantId::as_str)).join(",");
    Ok(ui::fragment(html! {
        form data-live=[(!ids.is_empty()).then(|| format!("/grants/{listed}/revoke"))] data-api="POST /console/revoke" data-done="Revoked" data-failed="The revoke FAILED." {
            (ui::dialog("Revoke access", body, buttons))
        }
    }))
}

async fn of_thread(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Fragment> {
    app.read(|tx| {
        let held = grants::live_grants(tx, &threads::find(tx, &id)?.id)?;
        dialog(tx, &Vec::from_iter(held.into_iter().take(MAX_LISTED).map(|record| record.id)))
    })
}

/// `ids` are separated by commas.
async fn of_grants(State(app): State<App>, Path(ids): Path<String>) -> Result<Fragment> {
    let ids = ids.split(',').map(|id| id.parse().map_err(|_| Refusal::invalid("that is not a grant's id")));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    app.read(|tx| dialog(tx, &ids))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RevokeForm {
    holder: Option<ThreadId>,
    grant_ids: Vec<GrantId>,
    detach_thread_ids: Vec<ThreadId>,
    cancel_queued: bool,
}

async fn revoke(app: User, Body(form): Body<RevokeForm>) -> Result<StatusCode> {
    if form.grant_ids.is_empty() {
        return Err(Refusal::invalid("Choose at least one grant."));
    }
    remaining::end(&app, form.holder, form.grant_ids, form.detach_thread_ids, form.cancel_queued).await?;
    Ok(StatusCode::NO_CONTENT)
}
