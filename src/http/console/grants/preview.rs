//! What calls will get after a dialog's form is submitted, as the review says it.

use maud::{Markup, html};

use super::{describe, remaining};
use crate::{
    http::{
        App,
        console::{
            names, review,
            ui::{self, Fragment},
        },
    },
    kernel::{
        ReadTx, Result,
        context::threads,
        grants::{NewGrant, linked},
    },
    model::{GrantId, Operation},
    review::{Access, Extent, Outcome, Preview},
};

/// Where the script shows the preview.
pub(super) fn slot() -> Markup {
    html! { div.stack data-result aria-live="polite" {} }
}

/// What a new grant would allow, and what it would reach through other threads.
pub(super) async fn of_new(app: &App, new: NewGrant) -> Result<Fragment> {
    let preview = app.preview_grant(new, Extent::Bounded).await?;
    app.read(|tx| with_reach(tx, &preview).map(ui::fragment))
}

pub(super) fn with_reach(tx: ReadTx, preview: &Preview) -> Result<Markup> {
    Ok(html! { (render(tx, &preview.outcome, &[])?) (review::preview(preview)) })
}

/// `listed` are the grants for which the form has a checkbox already.
pub(super) fn render(tx: ReadTx, outcome: &Outcome, listed: &[GrantId]) -> Result<Markup> {
    let subject = html! {
        (describe::words(&outcome.holder))
        @if let Some(id) = &outcome.holder_thread_id { " in " (names::project(tx, None, &threads::find(tx, id)?.project)?) }
    };
    Ok(html! {
        @if let Some(Access { environment_id, terms, .. }) = &outcome.access {
            p.sentence { (describe::sentence(tx, subject, "will be able to", environment_id, terms)?) }
            @if *environment_id != tx.context.environment && terms.operations.contains(&Operation::Send) {
                p.muted.small { "Only " (linked::name_of(tx, environment_id)?) " knows which of its threads are above the ceiling." }
            }
        }
        @for note in &outcome.notes { p.note.warn { (describe::words(note)) } }
        @for loss in &outcome.losses { p { (describe::words(loss)) } }
        @for loss in &outcome.stranded { p.note.warn { (describe::words(loss)) } }
        (remaining::render(tx, outcome, listed)?)
    })
}
