//! An expired grant that can still be renewed, and the results that wait for that.

use maud::{Markup, html};

use super::{describe, renew};
use crate::{
    http::console::{names, ui},
    kernel::{
        ReadTx, Result,
        grants::{self, GrantState, GrantView},
        mailbox::undelivered::{self, Recipients},
    },
    model::{GrantId, ThreadId},
};

/// For each result that is withheld from `thread`, the grant that would let it through.
fn withholding(tx: ReadTx, thread: &ThreadId) -> Result<Vec<GrantId>> {
    let withheld = undelivered::list(tx, Recipients::Thread(thread))?;
    withheld.iter().map(|it| Ok(grants::newest_renewal(tx, grants::find(tx, &it.grant)?)?.id)).collect()
}

pub(super) fn withheld_under(tx: ReadTx, grant: &GrantView) -> Result<usize> {
    let all = grant.source_thread_id.as_ref().map(|thread| withholding(tx, thread)).transpose()?;
    Ok(all.iter().flatten().filter(|id| **id == grant.id).count())
}

/// Nothing, unless the grant has expired and has no successor.
pub(in crate::http::console) fn buttons(grant: &GrantView) -> Markup {
    html! {
        @if grant.state == GrantState::Expired && grant.renewed_as_grant_id.is_none() {
            (renew::button(grant))
            button.button.risky data-dialog={ "/grants/" (grant.id) "/revoke" } { "Revoke" }
        }
    }
}

/// For the holder's page: each grant under which results are withheld, and its newest grant if that has expired.
pub(in crate::http::console) fn notes(tx: ReadTx, thread: &ThreadId) -> Result<Markup> {
    let mut ids = withholding(tx, thread)?;
    ids.extend(tx.db.grant_ids_of(thread).next_back().transpose()?);
    ids.sort();
    ids.dedup();
    let note = |id: &GrantId| -> Result<Markup> {
        let grant = grants::describe(tx, grants::find(tx, id)?)?;
        let withheld = withheld_under(tx, &grant)?;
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
    Ok(html! { @for id in &ids { (note(id)?) } })
}
