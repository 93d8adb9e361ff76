//! The list of grants, one grant's page, and the badge of a thread that holds some.

mod change;
mod create;
pub(super) mod describe;
pub(super) mod expired;
pub(super) mod fields;
mod preview;
mod remaining;
mod renew;
pub(super) mod request;
mod revoke;

use std::collections::BTreeSet;

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    names::{self, Mention},
    shown,
    ui::{self, Icon, Page},
    window::Window,
};
use crate::{
    http::{
        App,
        extract::{Path, Query},
    },
    kernel::{
        ReadTx, Result,
        grants::{self, GrantState, GrantView},
        store::tables::{GrantRecord, Holder},
    },
    model::{GrantId, Operation, ThreadId},
    review::{Access, Outcome},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/grants", get(list))
        .route("/grants/{id}", get(page))
        .merge(create::routes())
        .merge(change::routes())
        .merge(renew::routes())
        .merge(request::routes())
        .merge(revoke::routes())
}

pub(super) fn described(tx: ReadTx, records: Vec<GrantRecord>) -> Result<Vec<GrantView>> {
    records.into_iter().map(|record| grants::describe(tx, record)).collect()
}

/// What a thread's live grants reach, and when the first of them ends.
pub(super) fn badge(tx: ReadTx, thread: &ThreadId, held: &[GrantView]) -> Result<Markup> {
    let mut projects = BTreeSet::new();
    for grant in held {
        let terms = Access::of(tx, grant)?.terms;
        let reached = terms.target_project_ids.into_iter().filter(|_| !terms.operations.is_empty());
        projects.extend(reached.map(|id| (&grant.environment_id, id)));
    }
    let href = match held {
        [only] => format!("#/grants/{}", only.id),
        _ => format!("#/grants?thread={thread}"),
    };
    let end = held.iter().filter_map(|grant| grant.terms.expires_at).min();
    Ok(html! {
        a.badge href=(href) {
            (ui::icon(Icon::Key))
            span.unseen { "Granted: " }
            b.clip {
                @if projects.is_empty() { "nothing" }
                @for (index, (environment, id)) in projects.iter().enumerate() {
                    @if index > 0 { ", " }
                    (names::project(tx, Some(environment), id)?)
                }
            }
            span {
                @if held.len() > 1 { (held.len()) " grants · " }
                @if held.len() > 1 && end.is_some() { "one has " }
                (describe::time_left(tx.now(), end))
                @if let [only] = held { @if only.terms.max_tasks.is_some() { " · " (describe::tasks_used(only)) } }
            }
        }
    })
}

fn last_use(tx: ReadTx, grant: &GrantView) -> Markup {
    html! { @if let Some(at) = grant.last_used_at { "used " (ui::ago(tx.now(), at)) } @else { "never used" } }
}

fn actions(grant: &GrantView) -> Markup {
    let dialog = |name| format!("/grants/{}/{name}", grant.id);
    html! {
        @if grant.state == GrantState::Active {
            button.button data-dialog=(dialog("narrow")) { "Narrow…" }
            button.button data-dialog=(dialog("edit")) { "Edit…" }
            button.button.risky data-dialog=(dialog("revoke")) { "Revoke" }
        }
        (expired::buttons(grant))
    }
}

fn row(tx: ReadTx, grant: &GrantView) -> Result<Markup> {
    let terms = Access::of(tx, grant)?.terms;
    Ok(html! {
        li id=(grant.id) {
            div.grow.block.wide {
                p {
                    (describe::holder(tx, grant)?) " " span.muted { (ui::icon(Icon::Arrow)) } span.unseen { "to" } " "
                    (describe::projects(tx, &grant.environment_id, &terms)?)
                }
                p.byline {
                    (describe::state(grant.state, &terms))
                    @if !grant.taken_by_limits.is_empty() { (ui::pill(ui::Tone::Warn, "limited")) }
                    span {
                        @if grant.state == GrantState::Active { (describe::time_left(tx.now(), grant.terms.expires_at)) " · " }
                        @if grant.terms.max_tasks.is_some() { (describe::tasks_used(grant)) " · " }
                        (last_use(tx, grant)) " · " (describe::summary(&terms))
                    }
                }
            }
            div.row { a.button.quiet href={ "#/grants/" (grant.id) } { "Details" } (actions(grant)) }
        }
    })
}

#[derive(Deserialize)]
struct Filter {
    state: Option<GrantState>,
    thread: Option<ThreadId>,
    /// Part of the name or id of its holder, or of a project at either end.
    #[serde(default)]
    find: String,
}

impl Filter {
    fn admits(&self, tx: ReadTx, grant: &GrantView) -> Result<bool> {
        let (find, in_state) = (shown::folded(&self.find), self.state.is_none_or(|state| state == grant.state));
        if find.is_empty() || !in_state {
            return Ok(in_state);
        }
        let (holder, projects) =
            (describe::holder(tx, grant)?, describe::projects(tx, &grant.environment_id, &grant.terms)?);
        let mut texts = vec![grant.id.to_string(), shown::text_of(&holder), shown::text_of(&projects)];
        if let Some(thread) = grant.source_thread_id.as_ref().map(|id| tx.db.thread(id)).transpose()?.flatten() {
            let project = names::project_name(tx, None, &thread.project)?;
            texts.extend([format!("{project}/{}", thread.title), format!("{}/{}", thread.project, thread.id)]);
        }
        texts.extend(grant.terms.target_project_ids.iter().map(ToString::to_string));
        Ok(texts.iter().any(|text| shown::folded(text).contains(&find)))
    }
}

async fn list(State(app): State<App>, Query(filter): Query<Filter>, Query(window): Query<Window>) -> Result<Page> {
    app.read(|tx| {
        let ids = filter.thread.as_ref().map_or_else(|| tx.db.grant_ids(), |id| tx.db.grant_ids_of(id));
        let all = ids.rev().map(|id| grants::describe(tx, tx.db.need_grant(&id?)?));
        let wanted = |grant: GrantView| Ok(filter.admits(tx, &grant)?.then_some(grant));
        let (shown, more) = window.take(all.filter_map(|grant| grant.and_then(wanted).transpose()))?;
        let body = html! {
            section {
                @if let Some(thread) = &filter.thread {
                    p { "Held by " (Mention::here(thread).render(tx)?) ". " a href="#/grants" { "See every grant" } }
                } @else {
                    nav.tabs aria-label="State" {
                        a href="#/grants" aria-current=[filter.state.is_none().then_some("page")] { "All" }
                        @for (state, label) in GrantState::ALL.iter().zip(["Active", "Revoked", "Expired"]) {
                            a href={ "#/grants?state=" (state) } aria-current=[(filter.state == Some(*state)).then_some("page")] { (label) }
                        }
                    }
                }
                input #find-grant type="search" data-search placeholder="Find by thread or project" aria-label="Find a grant" autocomplete="off";
                @if shown.is_empty() {
                    (ui::empty("No grants here", html! { p { "To make one, open a thread and choose Grant access in its menu." } }))
                } @else {
                    ul.rows.card { @for grant in &shown { (row(tx, grant)?) } }
                }
                (more)
            }
        };
        Ok(Page::new("Grants", body))
    })
}

async fn page(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Page> {
    app.read(|tx| {
        let record = grants::find(tx, &id)?;
        let own = if let Holder::Remote { first_block, .. } = record.holder { first_block } else { 0 };
        let (token, grant) = (grants::verified(tx, &record)?, grants::describe(tx, record.clone())?);
        let live = grant.state == GrantState::Active;
        let Outcome { access, notes, .. } = if live { Outcome::of_stored(tx, &record)? } else { Outcome::default() };
        let terms = access.map_or_else(|| grant.terms.clone(), |access| access.terms);
        let tense = if live { "may" } else { "was allowed to" };
        let body = html! {
            section {
                p.sentence.ended[!live] { (describe::sentence(tx, describe::holder(tx, &grant)?, tense, &grant.environment_id, &terms)?) }
                dl.facts {
                    dt { "State" } dd { (describe::state(grant.state, &terms)) }
                    dt { "Made" } dd { (ui::ago(tx.now(), grant.created_at)) }
                    @if let Some(at) = grant.revoked_at { dt { "Revoked" } dd { (ui::ago(tx.now(), at)) } }
                    @if let Some(revoked) = &grant.revoked { dt { "Cause" } dd { (describe::revoked(tx, revoked)?) } }
                    @if let Some(end) = terms.expires_at.filter(|_| grant.state != GrantState::Revoked) {
                        dt { @if live { "Expires" } @else { "Expired" } }
                        dd { (ui::date_time(end)) @if live { " · " (describe::time_left(tx.now(), Some(end))) } }
                    }
                    @if live && terms.operations.contains(&Operation::Send) { dt { "Ceiling" } dd { (describe::ceiling(&terms)) } }
                    @for note in &notes { dt { "Note" } dd { (describe::words(note)) } }
                    @if live { dt { "Replies" } dd { (describe::replies(&terms)) } }
                    @for taken in &grant.taken_by_limits { dt { "Limit" } dd { (taken.to_string()) "." } }
                    @if let Some(old) = &grant.renews_grant_id { dt { "Renews" } dd { (names::grant(old, "An expired grant")) } }
                    @if let Some(new) = &grant.renewed_as_grant_id { dt { "Renewed as" } dd { (names::grant(new, "A newer grant")) } }
                    dt { "Used for" } dd { (describe::tasks_used(&grant)) }
                    @if let Some(usage) = &grant.usage { dt { "Cost" } dd { (usage.to_string()) ", as the agents report it" } }
                    dt { "Last use" } dd { (last_use(tx, &grant)) }
                    dt { "Id" } dd { code { (id) } }
                }
                div.row { (actions(&grant)) }
            }
            @let open = revoke::OpenRuns::under(tx, std::slice::from_ref(&id))?;
            @if !open.is_empty() { section #open { h2 { "Queued or running under it" } (open.render()) } }
            @for (index, block) in token.blocks().iter().enumerate() {
                section {
                    h2 {
                        @if index < own { "What the link allows" }
                        @else if index == own { "What its token checks" }
                        @else { "Narrowed by" }
                        span.muted { " · block " (index) }
                    }
                    ul.rows.card {
                        @for caveat in block {
                            li { div.grow.block { p { (describe::caveat(tx, &grant.environment_id, caveat)?) } code { (ui::name(&caveat.to_string())) } } }
                        }
                    }
                }
            }
        };
        Ok(Page::new("Grant", body).actions(html! { a.button href="#/grants" { "All grants" } }))
    })
}
