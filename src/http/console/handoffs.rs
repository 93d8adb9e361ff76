//! The board of hand-offs: who asked, where each runs, and how it went.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    grants, markdown,
    names::{self, Mention},
    thread::extras,
    trace,
    ui::{self, Icon, Page},
    window::{FIRST_ROWS, Window},
};
use crate::{
    http::{App, extract::Query},
    kernel::{self, ReadTx, Result, context::page::Paging, grants::GrantState},
    model::{RunStatus, ThreadId, string_enum, text},
    service::admin::handoffs::{self, EXCERPT_CHARS, HandoffFilter, HandoffView},
};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/handoffs", get(page))
}

string_enum! {
    enum Tab {
        All = "all",
        Open = "open",
        Completed = "completed",
        Unfinished = "unfinished",
    }
}

impl Tab {
    fn of(status: RunStatus) -> Self {
        match status {
            RunStatus::Completed => Self::Completed,
            _ if status.has_ended() => Self::Unfinished,
            _ => Self::Open,
        }
    }
}

#[derive(Deserialize)]
struct BoardQuery {
    show: Option<Tab>,
    /// The sender's, or the worker's.
    thread: Option<ThreadId>,
}

/// Newest first. A page is read only when the rows before it have been used.
fn newest_first<'a>(tx: ReadTx<'a>, filter: &'a HandoffFilter) -> impl Iterator<Item = Result<HandoffView>> + 'a {
    let read = move |cursor| handoffs::list(tx, filter, &Paging::new(Some(FIRST_ROWS + 1), cursor));
    let pages =
        std::iter::successors(Some(read(None)), move |page| Some(read(Some(page.as_ref().ok()?.next_cursor.clone()?))));
    pages.flat_map(|page| page.map_or_else(|fault| vec![Err(fault)], |page| page.items.into_iter().map(Ok).collect()))
}

fn timing(tx: ReadTx, it: &HandoffView) -> Markup {
    html! {
        span { "Asked " (ui::ago(tx.now(), it.requested_at)) }
        @match (it.started_at, it.completed_at) {
            (Some(start), Some(end)) => span { "· took " (ui::duration(start, end)) },
            (Some(start), None) => span { "· running for " (ui::duration(start, tx.now())) },
            (None, Some(end)) => span { "· ended " (ui::ago(tx.now(), end)) },
            (None, None) => {},
        }
    }
}

/// The result and the activity, folded behind the result's first words.
fn outcome(it: &HandoffView) -> Markup {
    let activity = it.activity.as_ref().filter(|it| !it.files.is_empty() || !it.commands.is_empty());
    html! {
        @if it.result.is_some() || activity.is_some() {
            details.outcome {
                summary.clip {
                    @if let Some(result) = &it.result { b { "Result: " } span { (ui::one_line_excerpt(result)) } } @else { b { "So far" } }
                }
                div.stack {
                    @if let Some(result) = &it.result {
                        (markdown::render(result))
                        @if result.chars().count() >= EXCERPT_CHARS { p.muted.small { "The thread has the whole result." } }
                    }
                    @if let Some(activity) = activity {
                        dl.facts.small {
                            @for (label, lines) in [("Changed", &activity.files), ("Ran", &activity.commands)] {
                                @if !lines.is_empty() {
                                    dt { (label) }
                                    dd { @for line in lines { div { code.ordered { (text::one_line(line)) } } } }
                                }
                            }
                        }
                        @if activity.truncated { p.muted.small { "These are the latest. The thread has them all." } }
                    }
                }
            }
        }
    }
}

fn row(tx: ReadTx, it: &HandoffView) -> Result<Markup> {
    let (environment, project) = (it.sender_environment_id.as_ref(), it.sender_project_id.as_ref());
    let sender = Mention { environment, project, ..Mention::here(&it.sender_thread_id) };
    let (environment, project) = (it.environment_id.as_ref(), it.project_id.as_ref());
    let worker = Mention { environment, project, title: it.title.as_deref(), id: &it.thread_id };
    let expired = it.grant_id.as_ref().filter(|_| it.grant_state == Some(GrantState::Expired));
    let expired = expired.map(|id| kernel::grants::newest_renewal(tx, kernel::grants::find(tx, id)?)).transpose()?;
    Ok(html! {
        li.handoff id={ "handoff-" (it.run_id) } {
            div.row {
                p.grow { (sender.render(tx)?) " " span.muted { (ui::icon(Icon::Arrow)) } span.unseen { "asked" } " " (worker.render(tx)?) }
                (names::run_state(it.status, it.held_reason))
            }
            @if let Some(task) = &it.task { (ui::excerpt(task)) }
            (extras::files("Sent", &it.task_files))
            @if let Some(question) = &it.question { p.note.accent { b { @if it.status.has_ended() { "Its question is unanswered: " } @else { "It asks its sender: " } } (ui::one_line_excerpt(&question.text)) } }
            (outcome(it))
            (extras::files("Returned", &it.extras.files))
            @if it.branch.is_some() {
                p.byline.changes {
                    @if let Some(changes) = &it.extras.changes { b { (changes) } }
                    (extras::diff_button(&it.thread_id, it.environment_id.as_ref()))
                }
            }
            div.byline {
                (timing(tx, it))
                @if let Some(branch) = &it.branch { span { "· branch " code.ordered { (text::one_line(branch)) } } }
                @if let Some(usage) = &it.usage { span { "· " (ui::name(&usage.to_string())) ", by the agent's word" } }
                @if let (Some(used), Some(most)) = (it.tasks_used, it.max_tasks) { span { "· " (used) " of " (most) " tasks used" } }
                @if it.grant_id.is_some() { (trace::link(&it.correlation_id)) }
                @if let (Some(id), Some(state @ (GrantState::Expired | GrantState::Revoked))) = (&it.grant_id, it.grant_state) {
                    a class={ "pill " (names::grant_state(state).class()) } href={ "#/grants/" (id) } { "grant " (state) }
                }
                @if let Some(record) = expired { (grants::renew::button(&kernel::grants::describe(tx, record)?)) }
                @if it.status == RunStatus::Waiting || it.held_reason.is_some() { a href="#/attention" { "Needs you" } }
            }
        }
    })
}

async fn page(State(app): State<App>, Query(query): Query<BoardQuery>, Query(window): Query<Window>) -> Result<Page> {
    app.read_long(move |tx| {
        let (tab, filter) = (query.show.unwrap_or(Tab::All), HandoffFilter { thread: query.thread, ..HandoffFilter::default() });
        let wanted = |it: &HandoffView| tab == Tab::All || tab == Tab::of(it.status);
        let (shown, more) = window.take(newest_first(tx, &filter).filter(|it| it.as_ref().map_or(true, wanted)))?;
        let of_thread = filter.thread.as_ref().map(|id| format!("&thread={id}")).unwrap_or_default();
        let body = html! {
            section {
                @if let Some(thread) = &filter.thread {
                    p { "From or to " (Mention::here(thread).render(tx)?) ". " a href="#/handoffs" { "See every hand-off" } }
                }
                nav.tabs aria-label="State" {
                    @for (&it, label) in Tab::ALL.iter().zip(["All", "Open", "Completed", "Unfinished"]) {
                        a href={ "#/handoffs?show=" (it) (of_thread) } aria-current=[(it == tab).then_some("page")] { (label) }
                    }
                }
                @if shown.is_empty() {
                    (ui::empty("No hand-offs here", html! { p { "A task that one thread gives another appears here." } }))
                } @else {
                    ul #board .rows.card { @for it in &shown { (row(tx, it)?) } }
                }
                (more)
            }
        };
        Ok(Page::new("Hand-offs", body))
    })
    .await
}
