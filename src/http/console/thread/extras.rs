//! What goes with a message or a result: its files, and a workspace's changes with their diff.

use std::sync::Arc;

use axum::Extension;
use maud::{Markup, html};

use crate::{
    http::{
        api::work::Place,
        console::{
            approvals,
            ui::{self, Fragment, Icon},
        },
        extract::{Path, Query},
    },
    kernel::{
        Result, User,
        mailbox::files::{ExtrasView, FileView},
    },
    link::Links,
    model::{EnvironmentId, ThreadId, text},
    service::tools::for_user::Worker,
};

/// A browser draws no more than this quickly.
const MAX_DIFF_CHARS: usize = 300_000;

pub(in crate::http::console) fn files(label: &str, files: &[FileView]) -> Markup {
    html! {
        @if !files.is_empty() {
            p.byline.files {
                span { (ui::icon(Icon::Clip)) " " (label) }
                @for file in files {
                    code.ordered title={ (file.size) " bytes, SHA-256 " (file.sha256.as_str()) } { (text::one_line(&file.name)) }
                }
            }
        }
    }
}

pub(super) fn of_message(extras: &ExtrasView) -> Markup {
    html! {
        (files("Files", &extras.files))
        @if let Some(changes) = &extras.changes { p.byline.files { (changes) } }
    }
}

pub(in crate::http::console) fn diff_button(thread: &ThreadId, environment: Option<&EnvironmentId>) -> Markup {
    let place = environment.map(|id| format!("?environmentId={id}")).unwrap_or_default();
    html! { button.button.quiet data-dialog={ "/threads/" (thread) "/diff" (place) } { "Show the diff" } }
}

pub(super) async fn diff(
    app: User,
    Extension(links): Extension<Arc<Links>>,
    Path(thread): Path<ThreadId>,
    Query(place): Query<Place>,
) -> Result<Fragment> {
    let whole = app.diff(&*links, Worker { thread: thread.clone(), environment: place.environment_id }).await?;
    let shown = text::clip(&whole, MAX_DIFF_CHARS);
    let body = html! {
        @if whole.is_empty() { p { "It has changed nothing." } } @else { (approvals::exact(shown, true)) }
        @if shown.len() < whole.len() {
            p.note.warn { "This is only its start. For all of it:" }
            (ui::command(&format!("hallpass diff {thread}")))
        }
    };
    Ok(ui::notice("Changes", body))
}
