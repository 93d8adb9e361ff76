//! What a grant would allow, shown in its dialog before it is saved.

use maud::{Markup, html};

use super::describe;
use crate::{
    http::{
        App,
        console::{
            listing, names, review,
            ui::{self, Fragment},
        },
    },
    kernel::{
        ReadTx, Result,
        context::threads,
        grants::{NewGrant, Terms, linked},
    },
    model::{EnvironmentId, Operation, Thread},
};

const MAX_NAMED: usize = 8;

/// Where the script shows the preview.
pub(super) fn slot() -> Markup {
    html! { div.stack data-result aria-live="polite" {} }
}

/// What a new grant would allow, and what it would reach through other threads.
pub(super) async fn of_new(app: &App, new: NewGrant) -> Result<Fragment> {
    let holder = new.source_thread_id.clone();
    let reach = app.preview_grant(new).await?;
    let environment = reach.grant.environment_id.as_ref().unwrap_or(&app.environment);
    let terms = app.read(|tx| render(tx, Some(&threads::find(tx, &holder)?), environment, &reach.grant.terms))?;
    Ok(ui::fragment(html! { (terms) (review::preview(&reach)) }))
}

/// `holder` is `None` for a link's grant.
pub(super) fn render(
    tx: ReadTx,
    holder: Option<&Thread>,
    environment: &EnvironmentId,
    terms: &Terms,
) -> Result<Markup> {
    let subject = match holder {
        Some(thread) => html! { b { (ui::name(&thread.title)) } " in " (names::project(tx, None, &thread.project)?) },
        None => html! { "Any thread on the linked machine" },
    };
    let effective = describe::capped(tx, terms.clone(), holder);
    Ok(html! {
        p.sentence { (describe::sentence(tx, subject, "will be able to", environment, &effective)?) }
        @if terms.operations.contains(&Operation::Send) {
            @if effective.ceiling() != terms.ceiling() {
                p.muted.small {
                    "Its own modes are the limit for now. If you raise those, it rises as far as " (describe::ceiling(terms)) "."
                }
            }
            (above_ceiling(tx, environment, &effective)?)
        }
    })
}

/// The threads that the grant covers but that take no message from its holder.
fn above_ceiling(tx: ReadTx, environment: &EnvironmentId, terms: &Terms) -> Result<Markup> {
    if *environment != tx.context.environment {
        let there = linked::name_of(tx, environment)?;
        return Ok(html! { p.muted.small { "Only " (there) " knows which of its threads are above the ceiling." } });
    }
    let mut above = Vec::new();
    for id in &terms.target_project_ids {
        for thread in tx.db.project(id)?.iter().flat_map(|project| listing::threads_of(tx, project)) {
            above.extend(
                Some(thread?).filter(|thread| !thread.archived && !thread.modes.as_target().within(terms.ceiling())),
            );
        }
    }
    let named = |it: &Thread| html! { b { (ui::name(&it.title)) } " (" (it.modes.as_target().runtime) ", " (it.modes.as_target().interaction) ")" };
    let rest = (above.len() > MAX_NAMED).then(|| html! { (above.len() - MAX_NAMED) " more" });
    Ok(html! {
        @if above.is_empty() { p.muted.small { "No thread there is above its ceiling." } } @else {
            p.note.warn {
                "Above its ceiling, so it cannot message them: "
                (ui::list(above.iter().take(MAX_NAMED).map(named).chain(rest))) "."
            }
        }
    })
}
