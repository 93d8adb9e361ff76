//! Revoking one grant or several, with what is still open under them.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use futures_util::future;
use maud::{Markup, html};
use serde::Deserialize;

use super::describe;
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
    model::{GrantId, RunStatus, ThreadId},
    service::{
        ReadTx, Refusal, Result, grant_index,
        grant_view::{self, GrantView},
        grants, links, runs, threads, timeline,
    },
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/threads/{id}/revoke", get(of_thread))
        .route("/grants/{id}/revoke", get(one))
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
                open.add(run.status, || {
                    Ok(html! {
                        div.grow.block {
                            p.byline { span { "To " (Mention::here(&thread).render(tx)?) } }
                            (ui::excerpt(&timeline::text(tx, &thread, run.message.text)?))
                        }
                        (names::run_state(run.status, run.held))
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

fn dialog(tx: ReadTx, grants: &[GrantView]) -> Result<Fragment> {
    let open = OpenRuns::under(tx, grants)?;
    let reach = |grant: &GrantView| describe::projects(tx, &grant.environment_id, &grant.terms);
    let body = html! {
        @match grants {
            [] => p { "This thread has no live grant." },
            [only] => p id={ "revoke-only-" (only.id) } {
                input type="hidden" name="grantIds[]" value=(only.id);
                (describe::holder(tx, only)?) " loses its access to " (reach(only)?) " at once. Replies stop too."
            },
            _ => fieldset #revoke-several .picks {
                legend { "These end at once, and replies under them too" }
                @for grant in grants {
                    label.choice id={ "revoke-" (grant.id) } {
                        input type="checkbox" name="grantIds[]" value=(grant.id) checked;
                        span.grow { (reach(grant)?) }
                        span.muted.small { (describe::time_left(tx.now, grant.terms.expires_at)) }
                    }
                }
            },
        }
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
    let cancels = open.queued > 0 || grants.iter().any(|grant| grant.environment_id != tx.service.environment);
    let buttons = html! {
        (ui::cancel())
        button #revoke .button.danger[!cancels].risky[cancels] { "Revoke" }
        @if cancels { button #revoke-and-cancel .button.danger data-body=(ui::CANCEL_QUEUED) { "Revoke and cancel queued" } }
    };
    Ok(ui::fragment(html! {
        form data-live data-api="POST /console/revoke" data-done="Revoked" data-failed="The revoke FAILED." {
            (ui::dialog("Revoke access", body, buttons))
        }
    }))
}

async fn of_thread(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Fragment> {
    app.read(|tx| {
        let held = grant_index::live_grants(tx, &threads::find(tx, &id)?.id)?;
        dialog(tx, &held.into_iter().map(|record| grant_view::describe(tx, record)).collect::<Result<Vec<_>>>()?)
    })
}

async fn one(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    app.read(|tx| dialog(tx, &[grant_view::describe(tx, grants::find(tx, &id)?)?]))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Chosen {
    grant_ids: Vec<GrantId>,
    cancel_queued: bool,
}

/// Tries every grant, and reports the first failure.
async fn revoke(State(app): State<App>, Body(chosen): Body<Chosen>) -> Result<StatusCode> {
    if chosen.grant_ids.is_empty() {
        return Err(Refusal::invalid("Choose at least one grant."));
    }
    let each = chosen.grant_ids.into_iter().map(|id| app.revoke_grant(id, chosen.cancel_queued));
    future::join_all(each).await.into_iter().collect::<Result<Vec<_>>>().map(|_| StatusCode::NO_CONTENT)
}
