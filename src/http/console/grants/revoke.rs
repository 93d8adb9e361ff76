//! Revoking one grant or several, with what is still open under them.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{describe, preview, remaining};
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
        grants::{self, GrantState},
        links,
        mailbox::{runs, timeline},
    },
    model::{GrantId, RunStatus, ThreadId},
    review::{Access, Outcome, Plan},
};

/// Their ids must fit in a URL. A thread's further grants are shown as remaining.
const MAX_LISTED: usize = 200;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/threads/{id}/revoke", get(of_thread))
        .route("/grants/{id}/revoke", get(of_grants))
        .route("/grants/{id}/revoke/preview", post(preview_revoke))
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
    pub fn under(tx: ReadTx, ids: &[GrantId]) -> Result<Self> {
        let mut open = Self::default();
        for id in ids {
            let grant = grants::find(tx, id)?;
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
            let Some(thread) = grant.holder.thread() else { continue };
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

/// What `form` will do, and the grants that it ends. `listed` are those that the dialog was opened with.
fn outcome(tx: ReadTx, listed: &[GrantId], form: RevokeForm) -> Result<(Outcome, Vec<GrantId>)> {
    let (mut ended, others): (Vec<_>, Vec<_>) = form.grant_ids.into_iter().partition(|id| listed.contains(id));
    let mut unrevoked = Vec::new();
    for id in &ended {
        unrevoked.extend((grants::state(tx, &grants::find(tx, id)?)? != GrantState::Revoked).then(|| id.clone()));
    }
    let mut plan = Plan::revoke(unrevoked);
    plan.also_revoked = others;
    plan.detached = form.detach_thread_ids;
    let outcome = Outcome::of(tx, &plan)?;
    ended.extend(outcome.other_grants.iter().filter(|other| other.ends).map(|other| other.id.clone()));
    Ok((outcome, ended))
}

fn render(tx: ReadTx, listed: &[GrantId], outcome: &Outcome, ended: &[GrantId]) -> Result<Markup> {
    let open = OpenRuns::under(tx, ended)?;
    Ok(html! {
        (preview::render(tx, outcome, listed)?)
        @if ended.is_empty() { p.muted { "No grant is ticked, so nothing ends." } }
        @else if open.is_empty() { p.muted { "Nothing is queued or running under what ends." } }
        @else {
            p {
                b { (open.queued) " queued" } " and " b { (open.running) " running" } "."
                @if open.queued > 0 { " What is queued stays unless you cancel it, and still runs unless it is held." }
                @if open.running > 0 { " What is running is not cancelled, and goes on until you stop its thread." }
            }
            (open.render())
        }
    })
}

/// The dialog keeps to the grants that it was opened with, so that a refresh cannot put another in their place.
fn dialog(tx: ReadTx, ids: &[GrantId]) -> Result<Fragment> {
    let grants = ids.iter().map(|id| grants::describe(tx, grants::find(tx, id)?)).collect::<Result<Vec<_>>>()?;
    let (outcome, ended) = outcome(tx, ids, RevokeForm { grant_ids: ids.into(), ..RevokeForm::default() })?;
    let body = html! {
        @if let Some(holder) = grants.first().and_then(|grant| grant.source_thread_id.as_ref()) {
            input #revoke-holder type="hidden" name="holder" value=(holder);
        }
        @match grants.as_slice() {
            [] => p { "This thread has no live grant." },
            [only] => p id={ "revoke-only-" (only.id) } {
                input type="hidden" name="grantIds[]" value=(only.id);
                "This grant to " (describe::projects(tx, &only.environment_id, &Access::of(tx, only)?.terms)?)
                @if only.state == GrantState::Active { " ends at once." } @else { " has already ended: it is " (only.state) "." }
                @if only.state == GrantState::Expired { " Once it is revoked, it cannot be renewed." }
            },
            _ => fieldset #revoke-several .picks {
                legend { "Ticked grants end at once." }
                @for grant in &grants {
                    @let terms = Access::of(tx, grant)?.terms;
                    label.choice id={ "revoke-" (grant.id) } {
                        input type="checkbox" name="grantIds[]" value=(grant.id) checked;
                        span.grow {
                            (describe::projects(tx, &grant.environment_id, &terms)?)
                            span.muted.small { " · " (describe::summary(&terms)) }
                        }
                        span.muted.small {
                            @if grant.state == GrantState::Active { (describe::time_left(tx.now(), grant.terms.expires_at)) }
                            @else { (grant.state) }
                        }
                    }
                }
            },
        }
        @if !ids.is_empty() {
            div #revoke-outcome .stack data-result data-preserve aria-live="polite" { (render(tx, ids, &outcome, &ended)?) }
        }
    };
    let offered = Vec::from_iter(ids.iter().chain(outcome.other_grants.iter().map(|other| &other.id)).cloned());
    // Another machine may have queued more than was last heard of.
    let is_remote = grants.iter().any(|grant| grant.environment_id != tx.context.environment);
    let cancels = is_remote || OpenRuns::under(tx, &offered)?.queued > 0;
    let buttons = html! {
        (ui::cancel())
        button #revoke .button.danger[!cancels].risky[cancels] { "Revoke" }
        @if cancels { button #revoke-and-cancel .button.danger data-body=(ui::CANCEL_QUEUED) { "Revoke and cancel queued" } }
    };
    let listed = Vec::from_iter(ids.iter().map(GrantId::as_str)).join(",");
    let path = (!ids.is_empty()).then(|| format!("/grants/{listed}/revoke"));
    Ok(ui::fragment(html! {
        form data-live=[&path] data-preview=[path.as_ref().map(|path| format!("{path}/preview"))]
            data-api="POST /console/revoke" data-done="Revoked" data-failed="The revoke FAILED." {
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
fn parsed(ids: &str) -> Result<Vec<GrantId>> {
    ids.split(',').map(|id| id.parse().map_err(|_| Refusal::invalid("that is not a grant's id"))).collect()
}

async fn of_grants(State(app): State<App>, Path(ids): Path<String>) -> Result<Fragment> {
    app.read(|tx| dialog(tx, &parsed(&ids)?))
}

async fn preview_revoke(
    State(app): State<App>,
    Path(ids): Path<String>,
    Body(form): Body<RevokeForm>,
) -> Result<Fragment> {
    let listed = parsed(&ids)?;
    app.read(|tx| {
        let (outcome, ended) = outcome(tx, &listed, form)?;
        render(tx, &listed, &outcome, &ended).map(ui::fragment)
    })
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
