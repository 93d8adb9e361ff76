//! A fix: its command, what it takes away, the button that runs it, and the dialog that previews it.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use super::parts::prose;
use crate::{
    http::{
        App,
        console::ui::{self, Fragment},
        extract::{Path, Query},
    },
    kernel::{Refusal, Result},
    model::GrantId,
    review::{Change, FindingKind, Fix, Names},
};

/// The rows of each list in the dialog.
const MAX_ROWS: usize = 20;

/// The request that does what the command does, and its body.
fn request(change: &Change) -> (String, Value) {
    match change {
        Change::Narrow(id, terms) => (format!("POST /api/v1/grants/{id}/attenuate"), json!(terms)),
        Change::Revoke(id) => (format!("POST /api/v1/grants/{id}/revoke"), json!({})),
        Change::Confine(id) => (format!("PATCH /api/v1/projects/{id}"), json!({ "confine": true })),
        Change::SetMode(id, mode) => (format!("PATCH /api/v1/threads/{id}"), json!({ "runtimeMode": mode })),
    }
}

/// `kind` is that of the finding, if it is a finding's. A revoke cannot be undone, and stranded work should not be
/// overlooked, so both go through the dialog.
pub(super) fn offer(names: &Names, fix: &Fix, kind: Option<FindingKind>) -> Markup {
    let Some(change) = &fix.change else { return ui::command(&fix.command) };
    let (call, body) = request(change);
    let dialog = |id| format!("/review/fix/{id}{}", kind.map(|kind| format!("?kind={kind}")).unwrap_or_default());
    let apply = |label: &str| {
        html! { button.button data-api=(call) data-body=(body.to_string()) data-done="Done." data-failed="NOT changed." { (label) } }
    };
    html! {
        (ui::command(&fix.command))
        p.muted.small { (prose(names, &fix.effect, true)) }
        div.row {
            @match change {
                Change::Narrow(id, _) if fix.strands_work => button.button.risky data-dialog=(dialog(id)) { "Narrow…" },
                Change::Narrow(id, _) => {
                    (apply(if kind.is_some() { "Narrow" } else { "Narrow to what it has used" }))
                    button.button.quiet data-dialog=(dialog(id)) { "Preview…" }
                }
                Change::Revoke(id) => button.button.risky data-dialog=(dialog(id)) { "Revoke…" },
                Change::Confine(_) | Change::SetMode(..) => (apply("Apply")),
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Which {
    kind: Option<FindingKind>,
}

pub(super) async fn dialog(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Query(which): Query<Which>,
) -> Result<Fragment> {
    let preview = app.preview_fix(id, which.kind, None).await?;
    let change = preview.fix.change.as_ref().ok_or_else(|| Refusal::invalid("this fix is only a command; run that"))?;
    let (names, (call, body)) = (&preview.names, request(change));
    let list = |heading: &str, lines: Vec<&String>, open: bool| {
        html! {
            @if !lines.is_empty() {
                details open[open] {
                    summary { (heading) " (" (lines.len()) ")" }
                    ul {
                        @for line in lines.iter().take(MAX_ROWS) { li { (prose(names, line, false)) } }
                        @if lines.len() > MAX_ROWS { li.muted { "and " (lines.len() - MAX_ROWS) " more" } }
                    }
                }
            }
        }
    };
    let content = html! {
        p { (prose(names, &preview.fix.effect, false)) }
        div.review-preview {
            @if preview.raises.is_empty() { p.note.good { "It raises no new finding." } }
            (list("Findings that it raises", preview.raises.iter().map(|it| &it.reason).collect(), true))
            (list("Reach that it ends", preview.ends.iter().map(|it| &it.words).collect(), true))
            (list("Findings that it resolves", preview.resolves.iter().map(|it| &it.reason).collect(), false))
        }
    };
    let (title, button) = match change {
        Change::Revoke(_) => ("Revoke the grant", ui::confirm_danger("Revoke")),
        _ => ("Narrow the grant", ui::confirm("Narrow")),
    };
    Ok(ui::fragment(html! {
        form data-api=(call) data-body=(body.to_string()) data-done="Done." data-failed="NOT changed." { (ui::dialog(title, content, button)) }
    }))
}
