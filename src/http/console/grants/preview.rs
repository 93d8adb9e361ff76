//! What a grant would allow, shown in its dialog before it is saved.

use maud::{Markup, html};

use super::describe;
use crate::{
    http::console::{names, nav, ui},
    model::{EnvironmentId, Operation, Thread},
    service::{
        ReadTx, Result,
        grants::{Terms, linked},
    },
    store::tables::PROJECTS,
};

const MAX_NAMED: usize = 8;

/// Where the script shows the preview.
pub(super) fn slot() -> Markup {
    html! { div.stack data-result aria-live="polite" {} }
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
    let effective = describe::capped(terms.clone(), holder);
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
        for thread in tx.db.get(&PROJECTS, id)?.iter().flat_map(|project| nav::threads_of(tx, project)) {
            above.extend(Some(thread?).filter(|thread| !thread.archived && !thread.modes.within(terms.ceiling())));
        }
    }
    let named =
        |it: &Thread| html! { b { (ui::name(&it.title)) } " (" (it.modes.runtime) ", " (it.modes.interaction) ")" };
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
