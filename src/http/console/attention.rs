//! The one list of all that waits for the user.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};

use super::{
    approvals, grants,
    names::{self, Mention},
    project_network, thread,
    ui::{self, Icon, Page},
    window::Window,
};
use crate::{
    http::{App, extract::Query},
    kernel::{self, ReadTx, Refusal, Result, context::threads, grants::linked, mailbox::runs},
    model::{HeldReason, RunStatus},
    service::admin::{
        attention::{self, AttentionItem, AttentionKind},
        queue,
    },
};

/// A thread's own page has the rest of its held messages.
const MAX_HELD_SHOWN: usize = 3;

pub(super) fn routes() -> Router<App> {
    Router::new().route("/attention", get(page))
}

/// The items of each card: one, or all the messages that are held in one thread here.
pub(super) fn groups(tx: ReadTx) -> Result<Vec<Vec<AttentionItem>>> {
    let is_local_hold = |item: &AttentionItem| item.kind == AttentionKind::Hold && item.environment_id.is_none();
    let mut groups: Vec<Vec<AttentionItem>> = Vec::new();
    for item in attention::all(tx)? {
        let same_thread = |first: &AttentionItem| is_local_hold(first) && first.thread_id == item.thread_id;
        match groups.iter_mut().rev().find(|group| is_local_hold(&item) && same_thread(&group[0])) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    Ok(groups)
}

fn frame(tx: ReadTx, item: &AttentionItem, title: Markup, body: Markup) -> Markup {
    html! {
        div.card.panel.attention id={ "attention-" (item.kind) "-" (item.id) } role="group" {
            header {
                (ui::icon(Icon::Alert))
                p.grow { (title) }
                @if let Some(since) = item.since { span.small { (ui::ago(tx.now(), since)) } }
            }
            (body)
        }
    }
}

/// `group` is one of [`groups`].
pub(super) fn card(tx: ReadTx, group: &[AttentionItem]) -> Result<Markup> {
    let item = &group[0];
    if let Some(approval) = &item.approval {
        return approvals::card(tx, approval);
    }
    if let Some(request) = &item.grant_request {
        return grants::request::card(tx, request);
    }
    if let Some((host, project)) = item.host.as_ref().zip(item.project_id.as_ref()) {
        let title = html! { a href={ "#/projects/" (project) } { (project) } " was refused " code { (host) } };
        let body = html! {
            div.pad.stack {
                p { (ui::name(&item.summary)) ". Once it is allowed, an agent can send it whatever it reads." }
                (project_network::answers(project, host))
            }
        };
        return Ok(frame(tx, item, title, body));
    }
    if item.kind == AttentionKind::ResultWithheld {
        let body = html! {
            div.pad.stack { p { (ui::name(&item.summary)) } p { a.button href={ "#/grants/" (item.id) } { "See the grant" } } }
        };
        return Ok(frame(tx, item, html! { "A result is withheld" }, body));
    }
    if item.kind == AttentionKind::GrantExhausted {
        let body = html! {
            div.pad.row {
                p.grow { (ui::name(&item.summary)) "." }
                button.button data-dialog={ "/grants/" (item.id) "/edit" } { "Raise it…" }
                a.button.quiet href={ "#/grants/" (item.id) } { "See the grant" }
            }
        };
        return Ok(frame(tx, item, html! { "A budget is used up" }, body));
    }
    let link = item.environment_id.as_ref().map(|id| linked::name_of(tx, id)).transpose()?;
    let Some(id) = &item.thread_id else {
        let body =
            html! { div.pad.stack { p { (ui::name(&item.summary)) } p { a.button href="#/links" { "See links" } } } };
        return Ok(frame(tx, item, html! { b { (link.unwrap_or_default()) } " cannot be reached" }, body));
    };
    let (environment, project) = (item.environment_id.as_ref(), item.project_id.as_ref());
    let subject = Mention { environment, project, ..Mention::here(id) }.render(tx)?;
    if let Some(link) = link {
        let title = html! { (subject) @if item.held_reason.is_some() { " has a held message" } @else { " waits for an approval" } };
        let body = html! {
            p.pad.row {
                @if item.held_reason.is_some() { (names::run_state(RunStatus::Queued, item.held_reason)) }
                span { "Answer it in the console on " b { (link) } "." }
            }
            @if let Some(action) = &item.remote_action { div.pad { (approvals::exact(action, false)) } }
        };
        return Ok(frame(tx, item, title, body));
    }
    let thread = threads::find(tx, id)?;
    if item.kind == AttentionKind::AgentBlocked {
        return Ok(frame(tx, item, html! { (subject) " cannot work" }, thread::agent::state(tx, &thread)));
    }
    if item.kind == AttentionKind::GrantExpired {
        let grant = item.id.parse().map_err(|_| Refusal::invalid("that is not a grant's id"))?;
        let grant = kernel::grants::describe(tx, kernel::grants::find(tx, &grant)?)?;
        let body = html! {
            div.pad.row {
                p.grow { "Renew it to deliver them, or revoke it to drop them." }
                (grants::expired::buttons(&grant))
                a.button.quiet href={ "#/grants/" (item.id) } { "See the grant" }
            }
        };
        return Ok(frame(tx, item, html! { (subject) " gets no results, since its grant has expired" }, body));
    }
    if item.kind == AttentionKind::WorkLimit {
        let body = html! {
            div.pad.row {
                p.grow { "It has started threads or asked for results as often as it may since you last wrote to it." }
                (thread::work::continue_button(id))
            }
        };
        return Ok(frame(tx, item, html! { (subject) " can hand off no more work" }, body));
    }
    let continues = group.iter().any(|it| matches!(it.held_reason, Some(HeldReason::LoopLimit | HeldReason::Restored)));
    let body = html! {
        ul.rows {
            @for run in group.iter().take(MAX_HELD_SHOWN).map(|it| runs::named(tx, id, &it.id)) {
                (thread::work::queued(tx, &thread, &queue::describe(tx, id, run?)?)?)
            }
            @if continues || group.len() > MAX_HELD_SHOWN {
                li {
                    @if continues { (thread::work::continue_button(id)) }
                    @if group.len() > MAX_HELD_SHOWN { a href={ "#/threads/" (id) } { "See all " (group.len()) } }
                }
            }
        }
    };
    Ok(frame(tx, item, html! { (subject) " has " (ui::count(group.len(), "held message")) }, body))
}

async fn page(State(app): State<App>, Query(window): Query<Window>) -> Result<Page> {
    app.read_long(move |tx| {
        let (shown, more) = window.take(groups(tx)?.into_iter().map(Ok))?;
        let body = html! {
            section #waiting {
                @for group in &shown { (card(tx, group)?) }
                @if shown.is_empty() {
                    (ui::empty("Nothing waits for you", html! {
                        p { "Approvals, requests for grants, held messages, blocked agents, refused hosts and links that are down appear here." }
                    }))
                }
                (more)
            }
        };
        Ok(Page::new("Attention", body).actions(html! { a.button href="#/approvals" { "Allowed commands" } }))
    })
    .await
}
