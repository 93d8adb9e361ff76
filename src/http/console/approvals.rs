//! What agents wait to be allowed to do, and the commands that no longer ask.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};

use super::{
    names::{self, Mention},
    ui::{self, Fragment, Icon, Page},
    window::Window,
};
use crate::{
    http::{
        App,
        extract::{Path, Query},
    },
    kernel::{Code, ReadTx, Refusal, Result, grants::GrantState},
    model::{ActionKind, text},
    service::requests::{
        allowed_commands,
        approvals::{self, Approval},
        shell,
    },
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/approvals", get(page))
        .route("/approvals/{id}/refuse", get(refuse))
        .route("/approvals/{id}/prefix", get(prefix))
}

/// A command or an edit, with no character hidden or moved.
pub(super) fn exact(untrusted: &str, is_edit: bool) -> Markup {
    html! {
        pre.exact {
            @for line in text::visible(untrusted).split_terminator('\n') {
                span.added[is_edit && line.starts_with('+')].removed[is_edit && line.starts_with('-')] { (line) }
            }
        }
    }
}

pub(super) fn card(tx: ReadTx, approval: &Approval) -> Result<Markup> {
    let Approval { id, action, provenance, .. } = approval;
    let verb = match action.kind {
        _ if !action.choices.is_empty() => "have your answer",
        ActionKind::Read => "read",
        ActionKind::Edit => "change files",
        ActionKind::Execute => "run a command",
        ActionKind::Fetch => "fetch from the network",
        ActionKind::SwitchMode => "change its mode",
        ActionKind::Other => "use a tool",
    };
    let steerers = approval.steered_by.iter().map(|id| Mention::here(id).render(tx)).collect::<Result<Vec<_>>>()?;
    // An edit's detail has each of its paths on a line of its own.
    let paths = Vec::from_iter(action.paths.iter().filter(|path| !action.detail.lines().any(|line| line == *path)));
    let allow = format!("POST /api/v1/approvals/{id}/allow");
    Ok(html! {
        div.card.panel.approval id=(id) role="group" aria-label="Approval" {
            header {
                (ui::icon(Icon::Alert))
                p.grow { (Mention::here(&approval.thread_id).render(tx)?) " asks to " (verb) }
            }
            div.pad.stack {
                @if action.title != action.detail { p { b.ordered { (text::one_line(&action.title)) } } }
                @if !action.detail.is_empty() { (exact(&action.detail, action.kind == ActionKind::Edit)) }
                @for path in paths { p.small { "Path: " code.ordered { (text::one_line(path)) } } }
                p.muted.small {
                    "The work came from " (names::sender(tx, provenance)?)
                    @if let Some(grant) = &provenance.grant_id { ", under " (names::grant(grant, "this grant")) }
                    "."
                    @if let Some(state) = approval.grant_state.filter(|&it| it != GrantState::Active) {
                        " " (ui::pill(names::grant_state(state), &format!("grant {state}")))
                    }
                    @if !steerers.is_empty() { " It was steered by " (ui::list(steerers)) "." }
                }
                div.row {
                    @for choice in &action.choices {
                        button.button data-api=(allow) data-body=(serde_json::json!({"choice": choice.id})) data-done="Answered" {
                            span.ordered { (text::one_line(&choice.name)) }
                        }
                    }
                    @if action.choices.is_empty() { button.button.primary data-api=(allow) data-done="Allowed" { "Allow" } }
                    button.button data-api={ "POST /api/v1/approvals/" (id) "/refuse" } data-done="Refused" { "Refuse" }
                    button.button.quiet data-dialog={ "/approvals/" (id) "/refuse" } { "Refuse with a reason…" }
                    @if action.command.is_some() && action.choices.is_empty() {
                        button.button.quiet data-api=(allow) data-body=r#"{"always":true}"# data-done="Allowed from now on" {
                            "Always allow in this project"
                        }
                    }
                    @if suggested_prefix(approval).is_some() {
                        button.button.quiet data-dialog={ "/approvals/" (id) "/prefix" } { "Allow a prefix…" }
                    }
                    @if action.is_plain_command() {
                        button.button.quiet data-api=(allow) data-body=r#"{"restOfRun":true}"# data-done="Allowed until the run ends" {
                            "Allow this run's commands"
                        }
                    }
                }
            }
        }
    })
}

fn pending(app: &App, id: &str) -> Result<Approval> {
    let approval = app.read(approvals::pending)?.into_iter().find(|approval| approval.id == id);
    approval.ok_or_else(|| Refusal::new(Code::NotFound, "this approval has been answered, or has lapsed"))
}

/// The program and its first argument.
fn suggested_prefix(Approval { action, .. }: &Approval) -> Option<String> {
    let commands = shell::simple_commands(action.command.as_ref().filter(|_| action.is_plain_command())?)?;
    Some(shell_words::join(commands.first()?.iter().take(2)))
}

async fn prefix(State(app): State<App>, Path(id): Path<String>) -> Result<Fragment> {
    let approval = pending(&app, &id)?;
    let body = html! {
        (exact(&approval.action.detail, false))
        label.field {
            "Prefix"
            input name="prefix" value=[suggested_prefix(&approval)] required autofocus autocomplete="off" autocapitalize="off" spellcheck="false";
            small { "From now on, a command in this project that begins with these words runs unasked, whatever its arguments." }
        }
    };
    Ok(ui::fragment(html! {
        form data-api={ "POST /api/v1/approvals/" (approval.id) "/allow" } data-done="Allowed from now on" data-failed="NOT allowed." {
            (ui::dialog("Allow a prefix", body, ui::confirm("Allow")))
        }
    }))
}

async fn refuse(State(app): State<App>, Path(id): Path<String>) -> Result<Fragment> {
    let Approval { id, action, .. } = pending(&app, &id)?;
    let body = html! {
        p { b.ordered { (text::one_line(text::clip(&action.title, ui::EXCERPT_CHARS))) } }
        label.field {
            "Reason"
            textarea name="reason" rows="3" required autofocus {}
            small { "The agent is told this as your words, so say what it should do instead." }
        }
    };
    Ok(ui::fragment(html! {
        form data-api={ "POST /api/v1/approvals/" (id) "/refuse" } data-done="Refused" data-failed="NOT refused." {
            (ui::dialog("Refuse with a reason", body, ui::confirm("Refuse")))
        }
    }))
}

async fn page(State(app): State<App>, Query(window): Query<Window>) -> Result<Page> {
    app.read(|tx| {
        let (waiting, more_waiting) = window.take(approvals::pending(tx)?.into_iter().map(Ok))?;
        let (allowed, more_allowed) = window.take(allowed_commands::all(tx))?;
        let body = html! {
            section #waiting {
                @for approval in &waiting { (card(tx, approval)?) }
                @if waiting.is_empty() {
                    (ui::empty("Nothing waits for you", html! {
                        p { "When an agent that hallpass runs needs your permission to edit or run something, it asks here." }
                    }))
                }
                (more_waiting)
            }
            @if !allowed.is_empty() {
                section #allowed {
                    h2 { "Commands that run without asking" }
                    ul.rows.card {
                        @for it in &allowed {
                            li id=(it.id) {
                                div.grow.block {
                                    (exact(&it.describe(), false))
                                    p.muted.small {
                                        "In " b { (names::project(tx, None, &it.project_id)?) }
                                        ", allowed " (ui::ago(tx.now(), it.created_at))
                                    }
                                }
                                button.button data-api={ "DELETE /api/v1/allowed-commands/" (it.id) }
                                    data-done="It will ask again" { "Forget" }
                            }
                        }
                    }
                    (more_allowed)
                }
            }
        };
        Ok(Page::new("Approvals", body))
    })
}
