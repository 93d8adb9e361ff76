//! The overview, a project's page, and its dialogs.

use std::cmp::Reverse;

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};

use super::{
    attention, grants,
    listing::{self, Group},
    names, project_agents, project_network, project_sandbox,
    ui::{self, Fragment, Icon, Page, Tone},
    window::Window,
};
use crate::{
    http::{
        App,
        extract::{Path, Query},
    },
    kernel::{
        ReadTx, Result,
        context::{preconditions::Tagged, projects},
        grants::index,
    },
    model::{Project, ProjectId, Thread},
};

/// Cards on the overview. The Attention page has the rest.
const MAX_WAITING: usize = 3;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/overview", get(overview))
        .route("/new/project", get(create))
        .route("/projects/{id}", get(page))
        .route("/projects/{id}/edit", get(edit))
        .route("/projects/{id}/agents", get(project_agents::edit))
        .route("/projects/{id}/sandbox", get(project_sandbox::edit))
        .route("/projects/{id}/network", get(project_network::edit))
        .route("/projects/{id}/delete", get(delete))
}

fn row(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let (tone, status) = if thread.archived { (Tone::Plain, "archived") } else { names::status(thread.status()) };
    let held = grants::described(tx, index::live_grants(tx, &thread.id)?)?;
    Ok(html! {
        li id={ "thread-" (thread.id) } {
            div.grow {
                (names::link_to(thread))
                p.muted.small {
                    (ui::name(thread.host.agent().unwrap_or("external agent"))) " · " (thread.modes.as_caller(&tx.context.config.limits).runtime)
                    " · " (ui::ago(tx.now(), thread.updated_at))
                }
            }
            div.row {
                @if !held.is_empty() { (grants::badge(tx, &thread.id, &held)?) }
                @if thread.held > 0 { (ui::pill(Tone::Warn, &format!("{} held", thread.held))) }
                (ui::pill(tone, status))
            }
        }
    })
}

fn rows(tx: ReadTx, threads: &[Thread], rest: Markup) -> Result<Markup> {
    Ok(html! {
        ul.rows.card {
            @for thread in threads { (row(tx, thread)?) }
            @if threads.is_empty() { li.muted { "No threads yet." } }
            (rest)
        }
    })
}

fn new_thread(project: &ProjectId) -> Markup {
    html! { button.button data-dialog={ "/new/thread?project=" (project) } { (ui::icon(Icon::Plus)) "New thread" } }
}

fn first_steps(tx: ReadTx, groups: &[Group]) -> Result<Markup> {
    let thread = tx.db.threads().first()?;
    Ok(html! {
        section #first-steps {
            h2 { "Hand work from one project to another" }
            ol.rows.card.steps {
                li.done[groups.len() > 1] {
                    div.grow.stack {
                        p { b { "Add two projects." } " A project is a folder in which agents work." }
                        @if groups.len() < 2 { p { button.button.primary data-dialog="/new/project" { "Add a project" } } }
                    }
                }
                li.done[thread.is_some()] {
                    div.grow.stack {
                        p { b { "Start a thread in each." } " hallpass can run its agent, or you can bring your own:" }
                        (ui::command("hallpass join planner -- claude"))
                    }
                }
                li {
                    p.grow {
                        b { "Grant one thread the other project." } " Open the thread, and choose Grant access in its menu. "
                        "Until then, no thread can see outside its own project."
                    }
                }
            }
        }
    })
}

async fn overview(State(app): State<App>, Query(window): Query<Window>) -> Result<Page> {
    app.read_long(move |tx| {
        let ((groups, more), waiting) = (listing::groups(tx, window, "", None)?, attention::groups(tx)?);
        let body = html! {
            @if !waiting.is_empty() {
                section #waiting {
                    h2 { "Waiting for you" }
                    @for group in waiting.iter().take(MAX_WAITING) { (attention::card(tx, group)?) }
                    @if waiting.len() > MAX_WAITING { a href="#/attention" { "See all " (waiting.len()) } }
                }
            }
            @if tx.db.grant_ids().first()?.is_none() { (first_steps(tx, &groups)?) }
            @for group in &groups {
                @let project = &group.project;
                section id={ "project-" (project.id) } {
                    div.row {
                        h2.grow { a.subtle href={ "#/projects/" (project.id) } { (ui::name(&project.name)) } }
                        (new_thread(&project.id))
                    }
                    (rows(tx, &group.threads, group.rest("subtle"))?)
                }
            }
            (more)
        };
        let add = html! { button.button data-dialog="/new/project" { (ui::icon(Icon::Plus)) "New project" } };
        Ok(Page::new("Overview", body).actions(add))
    })
    .await
}

async fn page(State(app): State<App>, Path(id): Path<ProjectId>, Query(window): Query<Window>) -> Result<Page> {
    app.read(|tx| {
        let project = projects::find(tx, &id)?;
        let mut threads = listing::threads_of(tx, &project).collect::<Result<Vec<_>>>()?;
        threads.sort_by_key(|thread| (thread.archived, Reverse((listing::urgency(thread), thread.created_at))));
        let (threads, more) = window.take_until_asked(threads.into_iter().map(Ok))?;
        let body = html! {
            section {
                dl.facts {
                    dt { "Id" } dd { code { (id) } }
                    dt { "Folder" }
                    dd {
                        @if let Some(path) = &project.path {
                            code { (ui::name(path)) }
                            @if !std::path::Path::new(path).is_dir() { " " (ui::pill(ui::Tone::Bad, "no such folder")) }
                        }
                        @else { "None. hallpass needs one to run an agent here." }
                    }
                }
                div.row {
                    a.button href={ "#/review/who/" (id) } { (ui::icon(Icon::Shield)) "Who can reach it" }
                    button.button data-dialog={ "/projects/" (id) "/edit" } { "Edit…" }
                    button.button.risky data-dialog={ "/projects/" (id) "/delete" } { "Delete…" }
                }
            }
            section { h2 { "Threads" } (rows(tx, &threads, html! {})?) (more) }
            (project_agents::section(&project))
            (project_sandbox::section(tx, &project)?)
            (project_network::section(tx, &project)?)
        };
        Ok(Page::new(project.name, body).actions(new_thread(&id)))
    })
}

fn fields(project: Option<&Project>) -> Markup {
    html! {
        label.field {
            "Name"
            input name="name" value=[project.map(|it| &it.name)] required autofocus autocomplete="off" data-suggests-id;
        }
        label.field {
            "Folder"
            input name="path" value=[project.and_then(|it| it.path.as_ref())] autocapitalize="off" spellcheck="false";
            small { "An absolute path on the server's machine. Only agents that hallpass runs need it."
                @if project.is_some() { " In a new folder, commands that you always allowed ask again." } }
        }
        @if project.is_none() { (ui::id_field()) }
    }
}

async fn create() -> Fragment {
    ui::fragment(html! {
        form data-api="POST /api/v1/projects" data-then="/projects/{id}" {
            (ui::dialog("New project", fields(None), ui::confirm("Create")))
        }
    })
}

async fn edit(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<Fragment> {
    let project = app.project(&id)?;
    Ok(ui::fragment(html! {
        form data-api={ "PATCH /api/v1/projects/" (id) } data-if-match=(project.etag()) data-failed="NOT changed." {
            (ui::dialog("Edit project", fields(Some(&project)), ui::confirm("Save")))
        }
    }))
}

async fn delete(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<Fragment> {
    let body = html! {
        p { "Delete " b { (ui::name(&app.project(&id)?.name)) } "? Its threads must be deleted first. Its folder and its sandbox's files are not touched." }
    };
    Ok(ui::fragment(html! {
        form data-api={ "DELETE /api/v1/projects/" (id) } data-then="/" data-done="Deleted" {
            (ui::dialog("Delete project", body, ui::confirm_danger("Delete")))
        }
    }))
}
