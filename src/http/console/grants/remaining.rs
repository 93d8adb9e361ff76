//! The access that a thread keeps by other means when a grant is revoked or narrowed, with an offer to end that too.

use futures_util::future;
use maud::{Markup, html};

use super::describe;
use crate::{
    http::console::names::Mention,
    kernel::{ReadTx, Result, User},
    model::{GrantId, ThreadId},
    review::{Attached, OtherGrant, Outcome},
};

/// Its checkboxes are the fields that [`end`] takes. The form has those of the `listed` grants already.
pub(super) fn render(tx: ReadTx, outcome: &Outcome, listed: &[GrantId]) -> Result<Markup> {
    Ok(html! {
        @for OtherGrant { id, access, ends } in &outcome.other_grants {
            div.note.warn.stack.remaining id={ "remaining-" (id) } {
                p {
                    @if *ends {
                        "The other grant to " (describe::projects(tx, &access.environment_id, &access.terms)?) " ends too."
                    } @else {
                        (describe::sentence(tx, html! { "Under another grant, it" }, "may still", &access.environment_id, &access.terms)?)
                    }
                }
                @if !listed.contains(id) {
                    label.choice { input type="checkbox" name="grantIds[]" value=(id) checked[*ends]; "Revoke that grant too" }
                }
            }
        }
        @for Attached { thread_id, ends, .. } in &outcome.attached {
            div.note.warn.stack.remaining id={ "remaining-thread-" (thread_id) } {
                p {
                    @if *ends { "The attachment of " (Mention::here(thread_id).render(tx)?) " ends too." }
                    @else { "It may still read " (Mention::here(thread_id).render(tx)?) ", which you attached to a message." }
                }
                label.choice { input type="checkbox" name="detachThreadIds[]" value=(thread_id) checked[*ends]; "Take that back too" }
            }
        }
    })
}

/// Revokes grants and detaches threads from `holder`. It tries them all, and reports the first failure.
pub(super) async fn end(
    app: &User,
    holder: Option<ThreadId>,
    grants: Vec<GrantId>,
    attached: Vec<ThreadId>,
    cancel_queued: bool,
) -> Result<()> {
    let revoked = future::join_all(grants.into_iter().map(|id| app.revoke_grant(id, cancel_queued))).await;
    let detaching = holder.iter().flat_map(|holder| attached.iter().map(|id| app.detach(holder.clone(), id.clone())));
    let detached = future::join_all(detaching).await;
    revoked.into_iter().map(|result| result.map(drop)).chain(detached).collect()
}
