//! Part of a thread's timeline. It starts with the newest items, and follows the user's scrolling both ways.

use std::ops::Range;

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::extras;
use crate::{
    http::{
        App,
        console::{
            approvals,
            markdown::{self, Style},
            names::{self, Mention},
            trace,
            ui::{self, Fragment, Icon, Tone},
            window::FIRST_ROWS,
        },
        extract::{Path, Query},
    },
    kernel::{
        Code, ReadTx, Refusal, Result,
        mailbox::timeline::{self, ItemView},
        store::tables,
    },
    model::{ItemType, MessageKind, RunStatus, Thread, ThreadId, text},
};

/// The most that are shown at once. Past it, scrolling drops items from the other end.
const MAX_ITEMS: u64 = 400;
const STEP: u64 = 40;
/// The rest of a longer text is shown on request.
const MAX_CHARS: usize = 6000;

/// What the reader is looking at.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Viewport {
    /// The position of the first item.
    from: Option<u64>,
    /// The reader is at the end, so new items may push the earliest out.
    follow: bool,
}

impl Viewport {
    /// The positions to show.
    pub fn range(self, tx: ReadTx, thread: &Thread) -> Result<Range<u64>> {
        // Retention may have dropped the earliest items.
        let oldest = tx.db.items(&thread.id).first()?.map_or(0, |item| item.position);
        let newest = thread.item_count.saturating_sub(FIRST_ROWS as u64);
        let floor = if self.follow { thread.item_count.saturating_sub(MAX_ITEMS) } else { 0 };
        let start = self.from.unwrap_or(newest).clamp(floor, newest).max(oldest);
        Ok(start..thread.item_count.min(start + MAX_ITEMS))
    }
}

fn content(item: &ItemView, text: &str, style: Style) -> Markup {
    if item.kind == ItemType::ToolCall {
        approvals::exact(text, false)
    } else if item.provenance.message_kind == Some(MessageKind::User) {
        markdown::plain(text)
    } else {
        style.show(text)
    }
}

fn item(tx: ReadTx, thread: &Thread, item: &ItemView, style: Style) -> Result<Markup> {
    let (id, from, shown) = (&item.item_id, &item.provenance, markdown::beginning(&item.text, MAX_CHARS));
    let body = html! {
        (content(item, shown, style))
        @if shown.len() < item.text.len() {
            button.button.whole data-dialog={ "/threads/" (thread.id) "/items/" (item.position) } { "It goes on. Show all of it" }
        }
        (extras::of_message(&item.extras))
    };
    let when = ui::ago(tx.now(), item.updated_at);
    let failure = html! {
        @if let Ok(status @ (RunStatus::Failed | RunStatus::Interrupted)) = item.status.parse() { (names::run_state(status, None)) }
        @if let Some(why) = &item.refusal_reason { (ui::pill(ui::Tone::Warn, &format!("refused: {why}"))) }
    };
    Ok(html! {
        @match (item.kind, from.message_kind) {
            (ItemType::ToolCall, _) => li.item.tool id=(id) {
                details {
                    summary {
                        (ui::icon(Icon::Terminal))
                        code.clip.ordered { (text::one_line(item.title.as_deref().unwrap_or("tool"))) }
                        (failure)
                    }
                    (body)
                }
            },
            (_, Some(MessageKind::User)) => li.item.user id=(id) {
                (body)
                p.byline {
                    @for attached in &from.attached_thread_ids {
                        span { (ui::icon(Icon::Clip)) " " (Mention::here(attached).render(tx)?) }
                    }
                    span { "You" } (when)
                }
            },
            (_, Some(kind)) => li.item.foreign id=(id) {
                header {
                    (ui::icon(if kind == MessageKind::Send { Icon::Arrow } else { Icon::Reply }))
                    span.grow { (trace::noun(kind)) " from " (names::sender(tx, from)?) }
                    @if let Some(grant) = &from.grant_id { (names::grant(grant, "Grant")) (trace::link(&from.correlation_id)) }
                    (when)
                }
                (body)
            },
            (kind, None) => li.item.own id=(id) {
                header {
                    b { (ui::name(item.title.as_deref().unwrap_or(&thread.title))) }
                    @if kind == ItemType::ProposedPlan { (ui::pill(Tone::Plain, "plan")) }
                    (when) (failure)
                }
                (body)
            },
        }
    })
}

/// Why the run of the last item has no answer, if it has none and the item does not say so itself.
fn unanswered_run(tx: ReadTx, thread: &Thread, last: &ItemView) -> Result<Markup> {
    let run = tables::run(tx.db, &thread.id, &last.run_id)?;
    let Some(run) = run.filter(|run| matches!(run.status(), RunStatus::Failed | RunStatus::Interrupted)) else {
        return Ok(html! {});
    };
    let why = run.result().map(|serial| timeline::text(tx, &thread.id, serial)).transpose()?.unwrap_or_default();
    Ok(html! {
        @if why != last.text {
            p #ending .byline { (names::run_state(run.status(), None)) (ui::name(text::clip(&why, 400))) }
        }
    })
}

pub(super) fn render(tx: ReadTx, thread: &Thread, range: &Range<u64>, style: Style) -> Result<Markup> {
    let mut items = Vec::new();
    for stored in timeline::after(tx, &thread.id, range.start.checked_sub(1)) {
        match stored? {
            stored if stored.position < range.end => items.push(timeline::describe(tx, &thread.id, stored)?),
            _ => break,
        }
    }
    let has_earlier = tx.db.items(&thread.id).first()?.is_some_and(|first| first.position < range.start);
    Ok(html! {
        @if has_earlier {
            button #earlier .button.quiet.more data-more={ "from=" (range.start.saturating_sub(STEP)) } { "Show earlier messages" }
        }
        ol #timeline .timeline data-keep={ "from=" (range.start) } { @for it in &items { (item(tx, thread, it, style)?) } }
        @if range.end < thread.item_count {
            button #later .button.quiet.more data-more={ "from=" (range.start + STEP) } { "Show later messages" }
        } @else if let Some(last) = items.last() {
            (unanswered_run(tx, thread, last)?)
        }
    })
}

pub(super) async fn whole(
    State(app): State<App>,
    Path(key): Path<(ThreadId, u64)>,
    Query(style): Query<Style>,
) -> Result<Fragment> {
    app.read(|tx| {
        let stored = tx.db.item(&key)?.ok_or_else(|| Refusal::new(Code::NotFound, "that message is gone"))?;
        let item = timeline::describe(tx, &key.0, stored)?;
        Ok(ui::notice("The whole text", content(&item, &item.text, style)))
    })
}
