//! Work that has not ended: what waits in a thread's queue, and what the thread handed to others.

use axum::Json;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::extras;
use crate::{
    http::{
        console::{
            approvals,
            names::{self, Mention},
            ui::{self, Tone},
            window::{FIRST_ROWS, Window},
        },
        extract::Path,
    },
    kernel::{
        ReadTx, Result, User,
        grants::GrantState,
        links,
        mailbox::{questions, runs, timeline},
    },
    model::{Address, HeldReason, Host, MessageKind, RunStatus, Thread, ThreadId, text},
    service::admin::queue::{self, QueueItem},
};

pub(in crate::http::console) fn queued(tx: ReadTx, thread: &Thread, item: &QueueItem) -> Result<Markup> {
    let path = format!("/api/v1/threads/{}/queue/{}", thread.id, item.run_id);
    Ok(html! {
        li id={ "queued-" (item.run_id) } {
            div.grow.block {
                p.byline {
                    span { "From " (names::sender(tx, &item.provenance)?) }
                    @if item.provenance.message_kind == Some(MessageKind::Question) { (ui::pill(Tone::Accent, "question")) }
                    @for &reason in &item.held_reasons { (names::run_state(RunStatus::Queued, Some(reason))) }
                    @if let (Some(id), Some(state)) = (&item.provenance.grant_id, item.grant_state) {
                        a class={ "pill " (names::grant_state(state).class()) } href={ "#/grants/" (id) } { "grant " (state) }
                        @if tx.db.is_paused()? { (ui::pill(Tone::Warn, "paused")) }
                    }
                }
                (ui::excerpt(&item.text))
                (extras::of_message(&item.extras))
                @if text::clip(&item.text, ui::EXCERPT_CHARS).len() < item.text.len() {
                    p { button.button.quiet data-dialog={ "/threads/" (thread.id) "/queue/" (item.run_id) } { "Show all of it" } }
                }
                @if item.held_reasons.contains(&HeldReason::Steered) {
                    p.muted.small { "Another thread steered the run that this answers, so it may hold that thread's words." }
                }
                @if item.held_reasons.contains(&HeldReason::Restored) {
                    p.muted.small { "It came back with a backup, and may have run already." }
                }
                @if item.held_reason == Some(HeldReason::ModeCeiling) {
                    p.muted.small {
                        "This thread's modes are broader than its sender may start work in. Released, it runs in "
                        (thread.modes.as_target().runtime) "."
                    }
                }
            }
            div.row {
                @if item.held_reason.is_some() { button.button data-api={ "POST " (path) "/release" } data-failed="NOT released." { "Release" } }
                button.button data-api={ "DELETE " (path) } data-failed="NOT cancelled." { "Cancel" }
            }
        }
    })
}

/// How many messages the loop limit holds: those that Continue can start, and those whose grant has ended.
fn held_by_loop_limit(tx: ReadTx, thread: &ThreadId) -> Result<(usize, usize)> {
    let (mut resumable, mut stranded) = (0, 0);
    for run in runs::queued(tx, thread, true) {
        let run = run?;
        if run.holds().contains(HeldReason::LoopLimit) {
            let live = queue::describe(tx, thread, run)?.grant_state.is_none_or(|state| state == GrantState::Active);
            *if live { &mut resumable } else { &mut stranded } += 1;
        }
    }
    Ok((resumable, stranded))
}

fn stranded_note(count: usize) -> String {
    format!("Continue skips {} whose grant has ended: use Release or Cancel.", ui::count(count, "message"))
}

pub(in crate::http::console) fn continue_button(thread: &ThreadId) -> Markup {
    html! { button.button data-api={ "POST /console/threads/" (thread) "/continue" } data-failed="NOT continued." { "Continue" } }
}

/// Continue, with what it did.
pub(super) async fn resume(app: User, Path(id): Path<ThreadId>) -> Result<Json<Value>> {
    let released = app.continue_thread(id.clone()).await?.released;
    let (resumable, stranded) = app.read(|tx| held_by_loop_limit(tx, &id))?;
    let sentences = [
        Some(format!("{} released.", if released == 0 { "Nothing".into() } else { ui::count(released, "message") })),
        (resumable > 0).then(|| format!("The loop limit holds {resumable} more.")),
        (stranded > 0).then(|| stranded_note(stranded)),
    ];
    Ok(Json(json!({ "notice": Vec::from_iter(sentences.into_iter().flatten()).join(" ") })))
}

pub(super) fn queue(tx: ReadTx, thread: &Thread, window: Window) -> Result<Markup> {
    let (id, total) = (&thread.id, (thread.ready + thread.held) as usize);
    if total == 0 {
        return Ok(html! {});
    }
    let first = |held| runs::queued(tx, id, held).take(window.size() + 1);
    let mut waiting = first(false).chain(first(true)).collect::<Result<Vec<_>>>()?;
    waiting.sort_by_key(|run| run.place);
    let (items, more) = window.take_until_asked(waiting.into_iter().map(|run| queue::describe(tx, id, run)))?;
    let (resumable, stranded) = held_by_loop_limit(tx, id)?;
    Ok(html! {
        section #queue .card.panel aria-label="Queue" {
            header {
                h2.grow { (total) " queued" }
                button.button.quiet data-dialog={ "/threads/" (id) "/clear" } { "Clear…" }
            }
            @if resumable + stranded > 0 {
                div #looping .note.warn.row {
                    p.grow {
                        "Agents have sent this thread many messages since you last wrote, so the rest wait for you."
                        @if stranded > 0 { " " (stranded_note(stranded)) }
                    }
                    (continue_button(id))
                }
            }
            @if thread.host == Host::External && thread.active_run.is_none() && thread.ready > 0 {
                p #uncollected .note.muted { "The next one starts when the thread's agent collects it." }
            }
            ul #queued .rows {
                @for item in &items { (queued(tx, thread, item)?) }
                @if total > items.len() { li #more-queued { span.muted.grow { "And " (total - items.len()) " more." } (more) } }
            }
        }
    })
}

pub(super) fn hand_offs(tx: ReadTx, thread: &Thread) -> Result<Markup> {
    let sender = tx.context.address(&thread.id);
    let here = runs::open_from(tx, &sender)?;
    let remote = links::view::hand_offs_from(tx, &thread.id)?;
    let total = here.len() + remote.len();
    let omitted = here.len().saturating_sub(FIRST_ROWS) + remote.len().saturating_sub(FIRST_ROWS);
    Ok(html! {
        @if total > 0 {
            section #hand-offs .card.panel aria-label="Hand-offs" {
                header {
                    h2.grow { (ui::count(total, "open hand-off")) }
                    a.button.quiet href={ "#/handoffs?thread=" (thread.id) } { "See all" }
                }
                ul.rows {
                    @for (target, run) in here.iter().take(FIRST_ROWS) {
                        li {
                            div.grow.block {
                                p.byline { span { "To " (Mention::here(target).render(tx)?) } }
                                (ui::excerpt(&timeline::text(tx, target, run.message.text)?))
                            }
                            @let asker = tx.context.address(target);
                            (names::task_state(run.status(), run.held(), questions::hold_of(tx, &sender, &asker, &run.id)?))
                        }
                    }
                    @for (link, it) in remote.iter().take(FIRST_ROWS) {
                        li {
                            div.grow.block {
                                p.byline { span { "To " (Mention::remote(link, it).render(tx)?) } }
                                @if it.status == RunStatus::Waiting {
                                    p { "It waits for an approval on " b { (link.name) } ", and is answered there." }
                                    @if let Some(action) = &it.approval { (approvals::exact(action, false)) }
                                }
                                @if link.last_error.is_some() {
                                    p.muted.small { "As last heard: " a href="#/links" { (link.name) " cannot be reached" } " now." }
                                }
                            }
                            @let asker = Address::new(link.environment_id.clone(), it.thread_id.clone());
                            (names::task_state(it.status, it.held_reason, questions::hold_of(tx, &sender, &asker, &it.run_id)?))
                        }
                    }
                    @if omitted > 0 { li.muted { "And " (omitted) " more." } }
                }
            }
        }
    })
}
