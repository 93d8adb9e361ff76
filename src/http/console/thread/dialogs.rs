//! The dialogs that make, change, stop and remove a thread.

use std::cmp::Reverse;

use axum::{
    Router,
    extract::State,
    routing::{MethodRouter, get},
};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    http::{
        App,
        console::{
            markdown, names,
            ui::{self, Fragment},
        },
        extract::{Path, Query},
    },
    kernel::{
        ReadTx, Result,
        context::{limited, preconditions::Tagged, projects, threads},
        links,
        mailbox::{runs, timeline},
    },
    model::{InteractionMode, Modes, ProjectId, RuntimeMode, Thread, ThreadId},
    service::hosts::agent_trust,
};

/// The threads that can be attached from the dialog: those that changed last.
const MAX_OFFERED: usize = 1000;
const MAX_SENDERS: usize = 5;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/new/thread", get(create))
        .route("/threads/{id}/rename", thread_dialog(rename))
        .route("/threads/{id}/settings", thread_dialog(settings))
        .route("/threads/{id}/connect", thread_dialog(connect))
        .route("/threads/{id}/attach", thread_dialog(attach))
        .route("/threads/{id}/stop", thread_dialog(stop))
        .route("/threads/{id}/clear", thread_dialog(clear))
        .route("/threads/{id}/new-conversation", thread_dialog(new_conversation))
        .route("/threads/{id}/archive", thread_dialog(archive))
        .route("/threads/{id}/delete", thread_dialog(delete))
        .route("/threads/{id}/queue/{run}", get(queued_text))
}

fn thread_dialog(dialog: fn(ReadTx, &Thread) -> Result<Markup>) -> MethodRouter<App> {
    get(async move |State(app): State<App>, Path(id): Path<ThreadId>| {
        app.read(|tx| dialog(tx, &threads::find(tx, &id)?).map(ui::fragment))
    })
}

fn meaning(mode: RuntimeMode) -> &'static str {
    match mode {
        RuntimeMode::ApprovalRequired => "asks before edits and commands",
        RuntimeMode::AutoAcceptEdits => "asks before commands",
        RuntimeMode::Auto | RuntimeMode::FullAccess => "never asks",
    }
}

fn agent_and_modes(tx: ReadTx, agent: Option<&str>, modes: Modes) -> Markup {
    let offered = tx.context.agents();
    html! {
        label.field {
            "Agent"
            select name="agent" {
                option value="" { "External: one that you start yourself" }
                @for it in &offered {
                    option value=(it.name) selected[agent == Some(&it.name)] {
                        (it.name) @if it.program.is_none() { " (not installed)" }
                    }
                }
                @if let Some(gone) = agent.filter(|&name| offered.iter().all(|it| it.name != name)) {
                    option value=(gone) selected { (gone) " (no longer configured)" }
                }
            }
            small { "hallpass enforces the modes of an agent that it runs. It cannot enforce those of an external agent." }
        }
        label.field {
            "Runtime mode"
            select name="runtimeMode" {
                @for &mode in RuntimeMode::ALL {
                    option value=(mode) selected[mode == modes.runtime] { (mode) ": " (meaning(mode)) }
                }
            }
        }
        label.field {
            "Interaction mode"
            select name="interactionMode" {
                @for (mode, meaning) in [(InteractionMode::Default, "does the work"), (InteractionMode::Plan, "only reads and plans")] {
                    option value=(mode) selected[mode == modes.interaction] { (mode) ": " (meaning) }
                }
            }
        }
    }
}

#[derive(Deserialize)]
struct InProject {
    project: ProjectId,
}

async fn create(State(app): State<App>, Query(query): Query<InProject>) -> Result<Fragment> {
    app.read(|tx| {
        let project = projects::find(tx, &query.project)?;
        let installed = app.agents().into_iter().find(|agent| agent.program.is_some() && project.path.is_some());
        let body = html! {
            input type="hidden" name="projectId" value=(project.id);
            label.field { "Title" input name="title" required autofocus autocomplete="off" data-suggests-id; }
            (agent_and_modes(tx, installed.as_ref().map(|agent| agent.name.as_str()), Modes::default()))
            (ui::id_field())
        };
        Ok(ui::fragment(html! {
            form data-api="POST /api/v1/threads" data-then="/threads/{id}" {
                (ui::dialog(&format!("New thread in {}", project.name), body, ui::confirm("Create")))
            }
        }))
    })
}

fn patch_form(thread: &Thread, title: &str, body: Markup, buttons: Markup) -> Result<Markup> {
    Ok(
        html! { form data-api={ "PATCH /api/v1/threads/" (thread.id) } data-if-match=(thread.etag()) data-failed="NOT changed." { (ui::dialog(title, body, buttons)) } },
    )
}

fn rename(_: ReadTx, thread: &Thread) -> Result<Markup> {
    let body = html! { label.field { "Title" input name="title" value=(thread.title) required autofocus autocomplete="off"; } };
    patch_form(thread, "Rename thread", body, ui::confirm("Save"))
}

fn settings(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let trust = agent_trust::of(tx, thread)?;
    let body = html! {
        @if let Some(taken) = limited::taken_from_thread(tx, thread) { p.note.warn { (taken) } }
        (agent_and_modes(tx, thread.host.agent(), thread.modes.own()))
        @if let Some(model) = &thread.model { p.muted { "Model: " (ui::name(model)) } }
        @for warning in &trust.warnings { p.note.warn { (ui::name(warning)) } }
        @if !trust.left_out.is_empty() { p.note { "In these modes its agent does not get: " (ui::name(&trust.left_out.join("; "))) } }
    };
    patch_form(thread, "Agent and modes", body, ui::confirm("Save"))
}

fn connect(_: ReadTx, thread: &Thread) -> Result<Markup> {
    let body = html! {
        p { "Start your agent as this thread, in the project's folder:" }
        (ui::command(&format!("hallpass join {} -- claude", thread.id)))
        p { "Or print the configuration for any other MCP client:" }
        (ui::command(&format!("hallpass connect {}", thread.id)))
        p.muted { "Each makes a new token, and the thread's last one stops working." }
    };
    Ok(html! { form { (ui::dialog("Connect an agent", body, ui::close())) } })
}

fn attach(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let mut others = tx.db.threads().into_vec()?;
    others.retain(|other| other.id != thread.id);
    others.sort_by_key(|other| Reverse(other.updated_at));
    let body = html! {
        p.muted { "Once you send the message, this thread may read the attached one until you take that back. It cannot message it." }
        input type="search" data-filter autofocus placeholder="Find a thread" aria-label="Find a thread to attach";
        div.projects.picks {
            @for other in others.iter().take(MAX_OFFERED) {
                div.choice {
                    button.entry type="button" data-attach=(other.id) {
                        span.grow { (ui::name(&other.title)) } " "
                        span.muted.small.clip { (names::project(tx, None, &other.project)?) }
                    }
                }
            }
            @if others.is_empty() { p { "There is no other thread." } }
        }
    };
    Ok(html! { form { (ui::dialog("Attach a thread", body, ui::cancel())) } })
}

/// Says that the work which the thread handed over outlasts its run, if there is any, and until when.
fn open_handoffs(tx: ReadTx, thread: &Thread, until: &str) -> Result<Option<Markup>> {
    let open = runs::open_from(tx, &tx.context.address(&thread.id))?.len()
        + links::view::hand_offs_from(tx, &thread.id)?.len();
    Ok((open > 0).then(|| html! {
        p { "It has " a href={ "#/handoffs?show=open&thread=" (thread.id) } { (ui::count(open, "open hand-off")) } ". That work goes on " (until) "." }
    }))
}

fn stop(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let queued = (thread.ready + thread.held) as usize;
    let mut senders: Vec<Markup> = Vec::new();
    for run in runs::queued(tx, &thread.id, false).chain(runs::queued(tx, &thread.id, true)).take(100) {
        let sender = names::sender(tx, &timeline::Provenance::of_run(tx, &run?))?;
        if senders.iter().all(|known| known.0 != sender.0) {
            senders.push(sender);
        }
    }
    if senders.len() > MAX_SENDERS {
        senders.splice(MAX_SENDERS.., [html! { "others" }]);
    }
    let open = open_handoffs(tx, thread, "unless you cancel it")?;
    let body = html! {
        @if let Some(open) = open {
            (open)
            label.choice { input type="checkbox" name="cancelHandoffs"; " Cancel its hand-offs too" }
        }
        @if queued == 0 { p { "Nothing is queued behind this run." } } @else {
            p {
                b { (ui::count(queued, "message")) } " from " (ui::list(senders))
                @if queued == 1 { " is" } @else { " are" } " queued behind this run."
            }
            p.muted { "Cancel the queue too, and the thread stays stopped. Otherwise the next message that is not held starts." }
        }
    };
    let buttons = html! {
        button.button { "Stop only this run" }
        @if queued > 0 { button.button.danger data-body=(ui::CANCEL_QUEUED) { "Stop and cancel " (queued) } }
    };
    Ok(html! {
        form data-live data-api={ "POST /api/v1/threads/" (thread.id) "/interrupt" } data-failed="NOT stopped." {
            (ui::dialog("Stop this run", body, buttons))
        }
    })
}

fn clear(_: ReadTx, thread: &Thread) -> Result<Markup> {
    let queued = ui::count((thread.ready + thread.held) as usize, "queued message");
    let body = html! { p { "Cancel " (queued) ", and reset the loop count? This cannot be undone." } };
    Ok(html! {
        form data-live data-api={ "DELETE /api/v1/threads/" (thread.id) "/queue" } {
            (ui::dialog("Clear the queue", body, ui::confirm_danger("Clear the queue")))
        }
    })
}

fn new_conversation(_: ReadTx, thread: &Thread) -> Result<Markup> {
    let body = html! {
        p { "The agent of " b { (ui::name(&thread.title)) } " forgets all that has been said so far. This cannot be undone." }
        p.muted { "The thread keeps its timeline, its queue and its grants." }
    };
    Ok(html! {
        form data-api={ "POST /api/v1/threads/" (thread.id) "/new-conversation" } data-done="Its next message begins a new conversation" {
            (ui::dialog("New conversation", body, ui::confirm_danger("Start anew")))
        }
    })
}

const UNTIL_STOPPED_THERE: &str = "unless you end it on each worker's page";

fn archive(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let body = html! {
        p { "Archiving " b { (ui::name(&thread.title)) } " revokes its grants, stops its run and cancels its queue." }
        @if let Some(open) = open_handoffs(tx, thread, UNTIL_STOPPED_THERE)? { (open) }
        p.muted { "It can still be read, and unarchived from its project's page. Its grants do not come back." }
    };
    let buttons = html! { (ui::cancel()) button.button.danger data-body=r#"{"archived":true}"# { "Archive" } };
    patch_form(thread, "Archive thread", body, buttons)
}

fn delete(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let body = html! {
        p { "Delete " b { (ui::name(&thread.title)) } " with all its messages, and revoke its grants? This cannot be undone." }
        @if let Some(open) = open_handoffs(tx, thread, UNTIL_STOPPED_THERE)? { (open) }
    };
    Ok(html! {
        form data-api={ "DELETE /api/v1/threads/" (thread.id) } data-then={ "/projects/" (thread.project) } data-done="Deleted" {
            (ui::dialog("Delete thread", body, ui::confirm_danger("Delete")))
        }
    })
}

async fn queued_text(State(app): State<App>, Path((id, run)): Path<(ThreadId, String)>) -> Result<Fragment> {
    let text = app.read(|tx| timeline::text(tx, &id, runs::named(tx, &id, &run)?.message.text))?;
    Ok(ui::notice("The whole message", markdown::plain(&text)))
}
