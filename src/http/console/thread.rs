//! A thread's page: its header and menu, its conversation, and the composer.

pub(super) mod agent;
mod dialogs;
pub(super) mod extras;
mod timeline;
pub(super) mod work;

use axum::{
    Router,
    extract::State,
    routing::{get, post},
};
use maud::{Markup, html};

use self::timeline::Viewport;
use super::{
    approvals, grants,
    markdown::Style,
    names::{self, Mention},
    ui::{self, Fragment, Icon},
    window::Window,
};
use crate::{
    http::{
        App,
        extract::{Path, Query},
    },
    kernel::{
        ReadTx, Result,
        context::{limited, threads},
        grants::index,
    },
    model::{Host, Thread, ThreadId},
    service::{
        self,
        admin::queue,
        hosts::agent_trust::{self, Confinement},
        requests::grant_requests,
    },
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/threads/{id}", get(page))
        .route("/threads/{id}/items/{position}", get(timeline::whole))
        .route("/threads/{id}/diff", get(extras::diff))
        .route("/threads/{id}/continue", post(work::resume))
        .merge(dialogs::routes())
}

fn menu(thread: &Thread, Style { plain }: Style) -> Markup {
    let id = &thread.id;
    let opens = |dialog: &str, icon, label: &str| {
        html! { button.entry data-dialog={ "/threads/" (id) "/" (dialog) } { (ui::icon(icon)) (label) } }
    };
    html! {
        button.button.square popovertarget="menu" aria-label="Thread actions" { (ui::icon(Icon::Dots)) }
        div #menu .menu popover {
            @if !thread.archived { (opens("grant", Icon::Key, "Grant access…")) }
            a.entry href={ "#/review/reach/" (id) } { (ui::icon(Icon::Shield)) "What it can reach" }
            a.entry href={ "#/review/into/" (id) } { (ui::icon(Icon::Shield)) "What can reach it" }
            a.entry href={ "#/handoffs?thread=" (id) } { (ui::icon(Icon::Arrow)) "Its hand-offs" }
            hr;
            button.entry data-prefer={ "plain=" (!plain) } {
                (ui::icon(Icon::Text)) @if plain { "Show formatting" } @else { "Show as plain text" }
            }
            button.entry data-jump="first" { (ui::icon(Icon::Send)) "Go to the first message" }
            hr;
            @if !matches!(thread.host, Host::T3(_)) {
                (opens("rename", Icon::Pencil, "Rename…"))
                (opens("settings", Icon::Sliders, "Agent and modes…"))
            }
            @if thread.host.agent().is_some() && !thread.archived {
                (opens("new-conversation", Icon::Terminal, "New conversation…"))
            }
            @if thread.host == Host::External { (opens("connect", Icon::Terminal, "Connect an agent…")) }
            hr;
            @if !thread.archived && !matches!(thread.host, Host::T3(_)) { (opens("archive", Icon::Archive, "Archive…")) }
            button.entry.risky data-dialog={ "/threads/" (id) "/delete" } { (ui::icon(Icon::Trash)) "Delete…" }
        }
    }
}

fn header(tx: ReadTx, thread: &Thread, style: Style) -> Result<Markup> {
    let held = grants::described(tx, index::live_grants(tx, &thread.id)?)?;
    let (tone, status) = names::status(thread.status());
    let standing = agent_trust::of(tx, thread)?;
    let warning = match standing.confinement {
        _ if thread.host == Host::External && thread.credential.is_none() => None,
        Confinement::Unconfined => Some("unconfined"),
        Confinement::Confined | Confinement::Pending => {
            (thread.host != Host::External && !standing.modes_verified).then_some("modes not verified")
        }
    };
    Ok(html! {
        header.top {
            (ui::drawer_button())
            div.grow {
                h1 { (ui::name(&thread.title)) }
                p.about {
                    a.clip href={ "#/projects/" (thread.project) } { (names::project(tx, None, &thread.project)?) }
                    span class={ "dot " (tone.class()) } {}
                    span #status { @if thread.archived { "archived" } @else { (status) } }
                    @if limited::taken_from_thread(tx, thread).is_some() {
                        button #limited .pill.warn data-dialog={ "/threads/" (thread.id) "/settings" } { "limited" }
                    }
                    @if let Some(warning) = warning {
                        button #standing .pill.warn data-dialog={ "/threads/" (thread.id) "/settings" } { (warning) }
                    }
                }
            }
            @if !held.is_empty() {
                div #holding .holding {
                    (grants::badge(tx, &thread.id, &held)?)
                    button.button.risky data-dialog={ "/threads/" (thread.id) "/revoke" } { "Revoke" }
                }
            }
            div #thread-actions { (menu(thread, style)) }
        }
    })
}

fn stop(thread: &Thread) -> Markup {
    let queued = thread.ready + thread.held > 0;
    let dialog = queued.then(|| format!("/threads/{}/stop", thread.id));
    let call = (!queued).then(|| format!("POST /api/v1/threads/{}/interrupt", thread.id));
    html! {
        button #stop .button type="button" data-dialog=[dialog] data-api=[call] data-failed="NOT stopped." {
            (ui::icon(Icon::Stop)) "Stop"
        }
    }
}

fn attachments(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let attached = queue::attachments(tx, &thread.id)?;
    Ok(html! {
        @if !attached.is_empty() {
            div #attached .attached {
                span.muted.small { "It may read" }
                @for id in &attached {
                    span.chip id={ "attached-" (id) } {
                        span.clip { (names::link_to(&threads::find(tx, id)?)) }
                        button.button.quiet.square aria-label={ "Stop it reading " (id) }
                            data-api={ "DELETE /api/v1/threads/" (thread.id) "/attachments/" (id) } { (ui::icon(Icon::Close)) }
                    }
                }
            }
        }
    })
}

fn composer(tx: ReadTx, thread: &Thread) -> Markup {
    let id = &thread.id;
    html! {
        form #composer .composer data-api={ "POST /api/v1/threads/" (id) "/messages" } data-failed="Not sent." {
            (ui::alert())
            div.chips data-preserve {}
            textarea id={ "draft-" (id) } name="text" rows="1" required aria-label="Message" placeholder="Message this thread" {}
            div.row {
                button.button.quiet.square type="button" data-dialog={ "/threads/" (id) "/attach" }
                    aria-label="Attach a thread" title="Attach a thread" { (ui::icon(Icon::Clip)) }
                button.button.quiet.modes type="button" data-dialog={ "/threads/" (id) "/settings" } title="Agent and modes" {
                    span.clip {
                        (ui::name(thread.host.agent().unwrap_or("external agent"))) " · " (names::modes(tx, thread))
                    }
                }
                span.grow {}
                @if thread.active_run.is_some() { (stop(thread)) }
                button #send .button.primary.square aria-label="Send" { (ui::icon(Icon::Send)) }
            }
        }
    }
}

fn empty_state(tx: ReadTx, thread: &Thread) -> Markup {
    let never_connected = thread.host == Host::External && tx.context.presence.last_seen(&thread.id).is_none();
    let next = html! {
        @if never_connected {
            p { "Its agent is one that you start. Run this in the project's folder:" }
            (ui::command(&format!("hallpass join {} -- claude", thread.id)))
        } @else {
            p { "Write below to put it to work. To let it hand work to another project, choose Grant access in its menu." }
        }
    };
    ui::empty("No messages yet", next)
}

/// The servers that run in the thread's sandbox, and where the user opens each.
fn servers(tx: ReadTx, thread: &Thread) -> Markup {
    html! {
        @for server in crate::sandbox::Folders::new(tx.context.folder.path()).servers_of(&thread.id) {
            p.note { "Its server on port " (server.port) " is at " code { "localhost:" (server.outside) } " on this machine." }
        }
    }
}

/// Who started the thread, if an agent did.
fn origin(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let Some(started) = &thread.started else { return Ok(html! {}) };
    let starter = Mention { environment: Some(&started.by.environment), ..Mention::here(&started.by.thread) };
    Ok(html! {
        p #origin .note {
            "Started by " (starter.render(tx)?)
            @if let Some(branch) = &started.branch { ", on the branch " code { (ui::name(branch)) } } "."
            @if started.branch.is_some() { " " (extras::diff_button(&thread.id, None)) }
        }
    })
}

async fn page(
    State(app): State<App>,
    Path(id): Path<ThreadId>,
    Query(view): Query<Viewport>,
    Query(style): Query<Style>,
    Query(window): Query<Window>,
) -> Result<Fragment> {
    app.read(|tx| {
        let thread = threads::find(tx, &id)?;
        let range = view.range(tx, &thread)?;
        let at_end = range.end == thread.item_count;
        Ok(ui::fragment(html! {
            (header(tx, &thread, style)?)
            div #scroll tabindex="0" data-follow[at_end] {
                div.content.conversation {
                    @if thread.item_count == 0 && !thread.archived { div #beginning { (empty_state(tx, &thread)) } }
                    @if range.start == 0 { (origin(tx, &thread)?) (servers(tx, &thread)) }
                    (timeline::render(tx, &thread, &range, style)?)
                    @if at_end {
                        (agent::state(tx, &thread))
                        (work::hand_offs(tx, &thread)?)
                        (grants::expired::notes(tx, &id)?)
                        (work::queue(tx, &thread, window)?)
                        @for request in grant_requests::all(tx)?.iter().filter(|it| it.thread_id == id) { (grants::request::card(tx, request)?) }
                        @if let Some(approval) = service::requests::approvals::of_thread(tx, &id)? { (approvals::card(tx, &approval)?) }
                    }
                }
            }
            div #dock .dock {
                button #latest .button data-jump="latest" { "Go to the latest messages" }
                @if thread.archived {
                    div #archived .note.row {
                        p.grow { "This thread is archived, and takes no messages." }
                        button.button data-api={ "PATCH /api/v1/threads/" (id) } data-body=r#"{"archived":false}"# { "Unarchive" }
                    }
                } @else {
                    (attachments(tx, &thread)?)
                    (composer(tx, &thread))
                }
            }
        }))
    })
}
