//! The access that a thread keeps by other means when a grant is revoked or narrowed, with an offer to end that too.

use futures_util::future;
use maud::{Markup, html};

use super::describe;
use crate::{
    http::console::names::Mention,
    kernel::{
        ReadTx, Result, User,
        context::threads,
        grants::{self, GrantView, Terms},
    },
    model::{GrantId, Modes, Operation, Thread, ThreadId},
    service::admin::queue,
};

#[derive(Default)]
pub(super) struct Remaining {
    grants: Vec<GrantView>,
    attached: Vec<Thread>,
}

/// Whether `other` allows a call that `grant` allows now, and would not with the terms `kept`.
fn covers_removed(other: &GrantView, grant: &GrantView, kept: Option<&Terms>) -> bool {
    let (a, b) = (&other.terms, &grant.terms);
    let operations = &a.operations & &b.operations;
    let ceiling = if operations.contains(&Operation::Send) { a.ceiling().meet(b.ceiling()) } else { Modes::NARROWEST };
    let shared = Terms {
        target_project_ids: &a.target_project_ids & &b.target_project_ids,
        // After a revoke, any access to the same projects is worth knowing of.
        operations: if kept.is_some() { operations } else { a.operations.clone() },
        expires_at: a.expires_at.into_iter().chain(b.expires_at).min(),
        max_tasks: a.max_tasks.into_iter().chain(b.max_tasks).min(),
        ..Terms::defaults(ceiling)
    };
    other.environment_id == grant.environment_id
        && !describe::allows_nothing(&shared)
        && kept.is_none_or(|kept| shared.excess_over(kept).is_some())
}

impl Remaining {
    /// `grants` have one holder. They keep the terms `kept` or, without any, are revoked.
    pub fn after(tx: ReadTx, grants: &[GrantView], kept: Option<&Terms>) -> Result<Self> {
        let mut remaining = Self::default();
        let Some(holder) = grants.first().and_then(|grant| grant.source_thread_id.as_ref()) else {
            return Ok(remaining);
        };
        for record in grants::live_grants(tx, holder)? {
            let other = grants::describe(tx, record)?;
            if grants.iter().all(|it| it.id != other.id) && grants.iter().any(|it| covers_removed(&other, it, kept)) {
                remaining.grants.push(other);
            }
        }
        for id in queue::attachments(tx, holder)? {
            let thread = threads::find(tx, &id)?;
            let covers = |terms: &Terms| terms.target_project_ids.contains(&thread.project);
            let reads = |terms: &Terms| covers(terms) && terms.operations.contains(&Operation::Read);
            let loses = |terms: &Terms| kept.map_or(covers(terms), |kept| reads(terms) && !reads(kept));
            if grants.iter().any(|it| it.environment_id == tx.context.environment && loses(&it.terms)) {
                remaining.attached.push(thread);
            }
        }
        Ok(remaining)
    }

    pub fn is_empty(&self) -> bool {
        self.grants.is_empty() && self.attached.is_empty()
    }

    /// Its checkboxes are the fields that [`end`] takes.
    pub fn render(&self, tx: ReadTx) -> Result<Markup> {
        Ok(html! {
            @for grant in &self.grants {
                @let terms = describe::effective(tx, grant)?;
                div.note.warn.stack.remaining id={ "remaining-" (grant.id) } {
                    p { (describe::sentence(tx, html! { "Under another grant, it" }, "may still", &grant.environment_id, &terms)?) }
                    label.choice { input type="checkbox" name="grantIds[]" value=(grant.id); "Revoke that grant too" }
                }
            }
            @for thread in &self.attached {
                div.note.warn.stack.remaining id={ "remaining-thread-" (thread.id) } {
                    p { "It may still read " (Mention::here(&thread.id).render(tx)?) ", which you attached to a message." }
                    label.choice { input type="checkbox" name="detachThreadIds[]" value=(thread.id); "Take that back too" }
                }
            }
        })
    }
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
