//! What every page has: the sidebar and the banners.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    attention, listing, names,
    ui::{self, Fragment, Icon, Tone},
    window::Window,
};
use crate::{
    http::{App, extract::Query},
    kernel::{
        ReadTx, Result,
        admin::pause,
        grants::{self, GrantState},
        links,
    },
    model::{Direction, RunStatus, Thread, text},
};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/nav", get(nav))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NavQuery {
    /// The page that is shown.
    at: String,
    find: String,
}

impl NavQuery {
    fn entry(&self, path: &str, inside: Markup) -> Markup {
        let here = self.at.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        html! { a.entry href={ "#" (path) } aria-current=[here.then_some("page")] { (inside) } }
    }

    fn page(&self, path: &str, icon: Icon, label: &str, waiting: usize) -> Markup {
        let inside = html! {
            (ui::icon(icon)) span.grow { (label) }
            @if waiting > 0 { span.pill.warn data-waiting { (waiting) } }
        };
        html! { li { (self.entry(path, inside)) } }
    }

    fn thread(&self, tx: ReadTx, thread: &Thread) -> Result<Markup> {
        let (tone, status) = names::status(thread.status());
        let inside = html! {
            span class={ "dot " (tone.class()) } title=(status) {}
            span.grow.clip title=(text::one_line(&thread.title)) { (ui::name(&thread.title)) }
            @if thread.archived { (ui::pill(Tone::Plain, "archived")) }
            @else if thread.status() == Some(RunStatus::Waiting) { (ui::pill(Tone::Warn, "approve")) }
            @else { span.unseen { (status) } }
            @if thread.held > 0 { (ui::pill(Tone::Warn, &format!("{} held", thread.held))) }
            @if !grants::live_grants(tx, &thread.id)?.is_empty() {
                span.holds role="img" aria-label="has a grant" title="Has a grant" { (ui::icon(Icon::Key)) }
            }
        };
        Ok(html! { li id={ "nav-thread-" (thread.id) } { (self.entry(&format!("/threads/{}", thread.id), inside)) } })
    }
}

fn resume() -> Markup {
    html! {
        button.button data-api="POST /api/v1/resume" data-done="Resumed" data-failed="Still paused." {
            (ui::icon(Icon::Play)) "Resume"
        }
    }
}

fn sidebar(tx: ReadTx, query: &NavQuery, window: Window, paused: bool) -> Result<Markup> {
    let (groups, more) = listing::groups(tx, window, &query.find, query.at.strip_prefix("/threads/"))?;
    Ok(html! {
        div.brand {
            img src="/assets/icon.svg" alt="" width="24" height="24";
            span.grow { "hallpass" }
            button.button.quiet.square data-dialog="/new/project" aria-label="New project" title="New project" {
                (ui::icon(Icon::Plus))
            }
        }
        ul.pages {
            (query.page("/", Icon::Inbox, "Overview", 0))
            (query.page("/attention", Icon::Check, "Attention", attention::groups(tx)?.len()))
            (query.page("/handoffs", Icon::Arrow, "Hand-offs", 0))
            (query.page("/grants", Icon::Key, "Grants", 0))
            (query.page("/review", Icon::Shield, "Review", 0))
            (query.page("/links", Icon::Link, "Links", 0))
        }
        div.find {
            (ui::icon(Icon::Search))
            input #find type="search" data-search placeholder="Find a thread" aria-label="Find a thread" autocomplete="off";
        }
        div.tree {
            @for group in &groups {
                @let project = &group.project;
                div id={ "nav-project-" (project.id) } {
                    div.group {
                        (query.entry(&format!("/projects/{}", project.id), html! { span.clip { (ui::name(&project.name)) } }))
                        button.button.quiet.square data-dialog={ "/new/thread?project=" (project.id) }
                            aria-label={ "New thread in " (project.id) } title="New thread" { (ui::icon(Icon::Plus)) }
                    }
                    ul { @for thread in &group.threads { (query.thread(tx, thread)?) } (group.rest("entry rest")) }
                }
            }
            @if groups.is_empty() && !query.find.is_empty() { p.entry.muted { "Nothing has that name." } }
            (more)
        }
        ul.sidebar-end {
            (query.page("/trace", Icon::Reply, "Trace", 0))
            (query.page("/browsers", Icon::Device, "Browsers", 0))
            @if !paused {
                li {
                    button.entry.risky data-api="POST /api/v1/pause" data-failed="NOT paused." {
                        (ui::icon(Icon::Pause)) "Pause all hand-offs"
                    }
                }
            }
        }
    })
}

/// Names the linked machines that take no hand-offs now.
fn link_banner(tx: ReadTx) -> Result<Markup> {
    let mut links = links::view::all(tx)?;
    links.retain(|it| {
        it.direction == Direction::Outbound && it.state == GrantState::Active && (it.paused || it.last_error.is_some())
    });
    Ok(html! {
        @if !links.is_empty() {
            div #link-trouble .banner.warn {
                (ui::icon(Icon::Link))
                p.grow {
                    @for link in &links {
                        b { (link.name) } @if link.last_error.is_some() { " cannot be reached. " } @else { " is paused. " }
                    }
                    "Hand-offs there fail for now. " a href="#/links" { "See links" }
                }
            }
        }
    })
}

async fn nav(State(app): State<App>, Query(query): Query<NavQuery>, Query(window): Query<Window>) -> Result<Fragment> {
    let hint = app.hint.read().clone();
    app.read_long(move |tx| {
        let pause = pause::state(tx)?;
        Ok(ui::fragment(html! {
            div { (sidebar(tx, &query, window, pause.paused)?) }
            div {
                @if pause.paused {
                    div #paused .banner.warn {
                        (ui::icon(Icon::Pause))
                        p.grow {
                            b { "Paused." } " No call or queued message crosses projects."
                            @if pause.interrupted { " Every run was interrupted, and only your own messages start another." }
                            @if let Some(reason) = &pause.reason { " Reason: " (ui::name(reason)) }
                        }
                        @if !pause.interrupted {
                            button.button.danger data-api="POST /api/v1/pause" data-body=r#"{"interrupt":true}"# data-failed="NOT interrupted." {
                                "Interrupt every run"
                            }
                        }
                        (resume())
                    }
                }
                (link_banner(tx)?)
                @if let Some((text, thread)) = hint {
                    div #hint .banner.accent {
                        p.grow role="status" { (text) }
                        @if query.at != format!("/threads/{thread}") {
                            a.button.primary href={ "#/threads/" (thread) } { "Go there" (ui::icon(Icon::Arrow)) }
                        }
                    }
                }
            }
        }))
    })
    .await
}
