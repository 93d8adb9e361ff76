//! An expired grant that can still be renewed, and the results that wait for that.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::describe;
use crate::{
    http::console::{names, ui},
    kernel::{
        ReadTx, Result,
        grants::{self, GrantState, GrantView},
        mailbox::undelivered,
    },
    model::{GrantId, Operation, ThreadId},
    review::Access,
};

/// Warns of the results that are withheld under `grant`, and that a renewal with `access` would not let through.
pub(super) fn left_withheld(tx: ReadTx, thread: &ThreadId, grant: &GrantId, access: &Access) -> Result<Markup> {
    let mut left = undelivered::by_grant(tx, thread)?.remove(grant).unwrap_or_default();
    let all = left.len();
    left.retain(|(environment, project)| !access.allows(Operation::Wait, environment, project));
    let places = BTreeSet::from_iter(&left).into_iter().map(|(there, id)| names::project(tx, Some(there), id));
    Ok(html! {
        @if all > left.len() { p { "It delivers " (ui::count(all - left.len(), "withheld result")) "." } }
        @if !left.is_empty() {
            p.note.warn {
                "It does not deliver " (ui::count(left.len(), "withheld result")) ", since it cannot wait for the threads in "
                (ui::list(places.collect::<Result<Vec<_>>>()?)) "."
            }
        }
    })
}

/// Nothing, unless the grant can be renewed.
pub(in crate::http::console) fn renew_button(grant: &GrantView) -> Markup {
    html! {
        @if grant.state == GrantState::Expired && grant.renewed_as_grant_id.is_none() && grant.source_thread_id.is_some() {
            button.button data-dialog={ "/grants/" (grant.id) "/renew" } { "Renew…" }
        }
    }
}

/// Nothing, unless the grant has expired and has no successor.
pub(in crate::http::console) fn buttons(grant: &GrantView) -> Markup {
    html! {
        @if grant.state == GrantState::Expired && grant.renewed_as_grant_id.is_none() {
            (renew_button(grant))
            button.button.risky data-dialog={ "/grants/" (grant.id) "/revoke" } { "Revoke" }
        }
    }
}

/// For the holder's page: each grant under which results are withheld, and its newest grant if that has expired.
pub(in crate::http::console) fn notes(tx: ReadTx, thread: &ThreadId) -> Result<Markup> {
    let mut by_grant = undelivered::by_grant(tx, thread)?;
    if let Some(newest) = tx.db.grant_ids_of(thread).next_back().transpose()? {
        by_grant.entry(newest).or_default();
    }
    let note = |id: &GrantId, withheld: usize| -> Result<Markup> {
        let grant = grants::describe(tx, grants::find(tx, id)?)?;
        let end = grant.terms.expires_at.filter(|_| grant.state == GrantState::Expired);
        Ok(html! {
            @if end.is_some() || withheld > 0 {
                div.expired.note.row.warn[withheld > 0] id={ "expired-" (id) } {
                    p.grow {
                        "Its " (names::grant(id, "grant")) " to " (describe::projects(tx, &grant.environment_id, &grant.terms)?)
                        @if let Some(end) = end { " expired " (ui::ago(tx.now(), end)) "." } @else { " no longer lets it wait for every task." }
                        @if withheld > 0 { " " (ui::count(withheld, "result")) @if withheld == 1 { " is" } @else { " are" } " withheld." }
                    }
                    (buttons(&grant))
                }
            }
        })
    };
    Ok(html! { @for (id, results) in &by_grant { (note(id, results.len())?) } })
}
