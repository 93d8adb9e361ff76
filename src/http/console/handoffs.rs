//! The board of hand-offs: who asked, where each runs, and how it went.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    form, grants,
    markdown::{self, Style},
    names::{self, Mention},
    thread::extras,
    trace,
    ui::{self, Icon, Page, Tone},
    window::{FIRST_ROWS, Window},
};
use crate::{
    http::{App, extract::Query},
    kernel::{
        self, ReadTx, Result,
        context::{input::MAX_NAME_CHARS, page::Paging},
        grants::{GrantState, linked},
        mailbox::handoffs::EXCERPT_CHARS,
    },
    model::{RunStatus, ThreadId, Timestamp, string_enum, text},
    service::admin::handoffs::{self, HandoffFilter, HandoffView, Search, UndeliveredResult},
};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/handoffs", get(page))
}

string_enum! {
    enum Tab {
        All = "all",
        Open = "open",
        Completed = "completed",
        Failed = "failed",
        Stopped = "stopped",
    }
}

impl Tab {
    fn label(self) -> &'static str {
        match self {
            Self::All => "All",
            Self::Open => "Open",
            Self::Completed => "Completed",
            Self::Failed => "Failed",
            Self::Stopped => "Stopped",
        }
    }

    /// None stands for all.
    fn statuses(self) -> Vec<RunStatus> {
        match self {
            Self::All => Vec::new(),
            Self::Open => RunStatus::ALL.iter().copied().filter(|status| !status.has_ended()).collect(),
            Self::Completed => vec![RunStatus::Completed],
            Self::Failed => vec![RunStatus::Failed],
            Self::Stopped => vec![RunStatus::Cancelled, RunStatus::Interrupted],
        }
    }
}

#[derive(Deserialize)]
struct BoardQuery {
    show: Option<Tab>,
    /// Each is the sender's, or the worker's. The project is `ENVIRONMENT/PROJECT`.
    thread: Option<ThreadId>,
    project: Option<String>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    #[serde(default)]
    find: String,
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
fn outcome(it: &HandoffView, style: Style) -> Markup {
    let activity = it.activity.as_ref().filter(|it| !it.files.is_empty() || !it.commands.is_empty());
    html! {
        @if it.result.is_some() || activity.is_some() {
            details.outcome {
                summary.clip {
                    @if let Some(result) = &it.result { b { "Result: " } span { (ui::one_line_excerpt(result)) } } @else { b { "So far" } }
                }
                div.stack {
                    @if let Some(result) = &it.result {
                        @let shown = markdown::beginning(result, EXCERPT_CHARS - 1);
                        (style.show(shown))
                        @if shown.len() < result.len() { p.muted.small { "It goes on. The thread has the whole result." } }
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

/// Says so if the result has not reached the sender.
fn delivery(it: &HandoffView) -> Markup {
    html! {
        @match it.undelivered {
            Some(UndeliveredResult::Withheld) => (ui::pill(Tone::Warn, "result withheld")),
            Some(UndeliveredResult::Dropped) => (ui::pill(Tone::Bad, "result not delivered")),
            None if it.status.has_ended() && it.held_reason.is_some() => (ui::pill(Tone::Warn, "result held")),
            None => {},
        }
    }
}

fn row(tx: ReadTx, it: &HandoffView, style: Style) -> Result<Markup> {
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
                div.row.states { (names::task_state(it.status, it.held_reason, it.question_held_reason)) (delivery(it)) }
            }
            @if let Some(task) = &it.task { (ui::excerpt(task)) }
            @if it.worker_deleted { p.muted.small { "The task and its result were deleted with the worker." } }
            (extras::files("Sent", &it.task_files))
            @if let Some(question) = &it.question { p.note.accent { b { @if it.status.has_ended() { "Its question is unanswered: " } @else { "It asks its sender: " } } (ui::one_line_excerpt(&question.text)) } }
            (outcome(it, style))
            (extras::files("Returned", &it.extras.files))
            @if it.branch.is_some() && !it.worker_deleted {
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
                @if let Some(record) = expired { (grants::expired::renew_button(&kernel::grants::describe(tx, record)?)) }
                @if it.status == RunStatus::Waiting || it.held_reason.or(it.question_held_reason).is_some() { a href="#/attention" { "Needs you" } }
            }
        }
    })
}

/// Each project here and across a link, as `ENVIRONMENT/PROJECT` and by its name.
fn projects(tx: ReadTx) -> Result<Vec<(String, String)>> {
    let here = tx.db.projects().into_vec()?.into_iter();
    let mut all = Vec::from_iter(here.map(|it| (format!("{}/{}", tx.context.environment, it.id), it.name)));
    for link in linked::all_outbound(tx)? {
        let there = &link.peer.environment;
        let name = linked::name_of(tx, there)?;
        all.extend(link.projects.iter().map(|it| (format!("{there}/{}", it.id), format!("{name}/{}", it.name))));
    }
    Ok(all)
}

fn filters(tx: ReadTx, tab: Tab) -> Result<Markup> {
    Ok(html! {
        div.tabs role="group" aria-label="State" {
            @for &it in Tab::ALL {
                button data-set={ "rows=&show=" (it) } aria-current=[(it == tab).then_some("true")] { (it.label()) }
            }
        }
        input #find-handoff type="search" data-search maxlength=(MAX_NAME_CHARS) autocomplete="off"
            placeholder="Find by task, result or name" aria-label="Find a hand-off";
        div.filters {
            label.field {
                "Project"
                select #find-project name="project" data-search {
                    option value="" { "Any" }
                    @for (id, name) in projects(tx)? { option value=(id) { (text::one_line(&name)) } }
                }
            }
            label.field { "From" input #find-since type="date" name="since" max="9998-12-31" data-search="T00:00"; }
            label.field { "To" input #find-until type="date" name="until" max="9998-12-31" data-search="T24:00"; }
        }
    })
}

async fn page(
    State(app): State<App>,
    Query(query): Query<BoardQuery>,
    Query(style): Query<Style>,
    Query(window): Query<Window>,
) -> Result<Page> {
    let BoardQuery { show, thread, project, since, until, find } = query;
    let (tab, search) = (show.unwrap_or(Tab::All), Search::new(&find)?);
    let (environment, project) = project.as_deref().map(form::project).transpose()?.unzip();
    let filter =
        HandoffFilter { thread, project, environment, grant: None, statuses: tab.statuses(), since, until, search };
    app.read_long(move |tx| {
        let (shown, more) = window.take(newest_first(tx, &filter))?;
        let body = html! {
            section {
                @if let Some(thread) = &filter.thread {
                    p { "From or to " (Mention::here(thread).render(tx)?) ". " a href="#/handoffs" { "See every hand-off" } }
                }
                (filters(tx, tab)?)
                @if shown.is_empty() {
                    (ui::empty("No hand-offs here", html! { p { "A task that one thread gives another appears here, if it fits the filters above." } }))
                } @else {
                    ul #board .rows.card { @for it in &shown { (row(tx, it, style)?) } }
                }
                (more)
            }
        };
        Ok(Page::new("Hand-offs", body))
    })
    .await
}
