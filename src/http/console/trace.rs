//! A chain of hand-offs and replies, as a tree.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::{
    names::{self, Mention},
    ui::{self, Page},
};
use crate::{
    http::{App, extract::Query},
    kernel::{Code, ReadTx, Result},
    model::MessageKind,
    service::admin::trace::TracedMessage,
};

/// Deeper messages are listed in order, with no more indentation.
const MAX_DEPTH: usize = 8;

pub(super) fn routes() -> Router<App> {
    Router::new().route("/trace", get(page))
}

pub(super) fn link(correlation_id: &str) -> Markup {
    let id: String = form_urlencoded::byte_serialize(correlation_id.as_bytes()).collect();
    html! { a href={ "#/trace?id=" (id) } { "Trace" } }
}

pub(super) fn noun(kind: MessageKind) -> &'static str {
    match kind {
        MessageKind::User | MessageKind::Send => "Message",
        MessageKind::Reply => "Reply",
        MessageKind::Result => "Result",
        MessageKind::Question => "Question",
        MessageKind::Answer => "Answer",
        MessageKind::Notice => "Notice",
    }
}

fn card(tx: ReadTx, it: &TracedMessage) -> Result<Markup> {
    let (environment, project) = (it.sender_environment_id.as_ref(), it.sender_project_id.as_ref());
    let from =
        it.sender_thread_id.as_ref().map(|id| Mention { environment, id, project, title: it.sender_title.as_deref() });
    let to = Mention {
        environment: it.environment_id.as_ref(),
        project: it.project_id.as_ref(),
        id: &it.thread_id,
        title: it.title.as_deref(),
    };
    Ok(html! {
        div.card {
            p { (noun(it.kind)) " from " @if let Some(from) = from { (from.render(tx)?) } @else { b { "you" } } " to " (to.render(tx)?) }
            @if let Some(excerpt) = &it.excerpt { (ui::excerpt(&format!("{excerpt}{}", if it.excerpt_cut { "…" } else { "" }))) }
            p.byline {
                @if let Some(status) = it.status { (names::run_state(status, it.held_reason)) }
                @if it.not_sent { span { "kept for a wait or a read, and not sent" } }
                (ui::ago(tx.now(), it.at))
                @if let Some(grant) = &it.grant_id { (names::grant(grant, "Grant")) }
            }
        }
    })
}

/// `messages` are in depth-first order, and the first is at `depth`.
fn branch(tx: ReadTx, messages: &[TracedMessage], depth: usize) -> Result<Markup> {
    Ok(html! {
        ol.trace[depth == 0] {
            @for family in messages.chunk_by(|_, next| next.depth > depth && depth < MAX_DEPTH) {
                li {
                    (card(tx, &family[0])?)
                    @if family.len() > 1 { (branch(tx, &family[1..], depth + 1)?) }
                }
            }
        }
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chain {
    id: String,
}

async fn page(State(app): State<App>, Query(Chain { id }): Query<Chain>) -> Result<Page> {
    let found = if id.trim().is_empty() { None } else { Some(app.trace(id.trim().into()).await) };
    let tree = match found {
        None => ui::empty(
            "Follow a piece of work",
            html! { p { "Give its correlation id, or choose Trace on any message from another project." } },
        ),
        Some(Err(refusal)) if refusal.code == Code::NotFound => {
            ui::empty("No such chain", html! { p { "No message has crossed projects with that correlation id." } })
        }
        Some(trace) => {
            let trace = trace?;
            html! {
                @for gap in &trace.gaps { p.note.warn { (ui::name(gap)) } }
                (app.read(|tx| branch(tx, &trace.messages, 0))?)
            }
        }
    };
    let body = html! {
        form.row data-go="/trace?id={id}" {
            input.grow name="id" value=(id) required aria-label="Correlation id" placeholder="Correlation id"
                autocomplete="off" autocapitalize="off" spellcheck="false";
            button.button { "Show" }
        }
        section { (tree) }
    };
    Ok(Page::new("Trace", body))
}
