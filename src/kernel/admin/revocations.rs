//! The user's revoke of a grant, a link or everything. A single revoke that the disk does not take holds from
//! `unstored_revokes` until it is stored.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        Code, Refusal, Result, User, WriteTx,
        audit::By,
        context::{Revoke, unstored_revokes},
        grants::{self, GrantState, GrantView, linked::OUTBOUND},
        links::{self, inbound, invites, outbound, view::LinkView},
        mailbox::runs,
        store::{
            Change,
            tables::{GRANT_ORDER, GRANTS, GrantRecord, Holder},
        },
    },
    model::GrantId,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revocation {
    #[serde(flatten)]
    pub grant: GrantView,
    /// How many queued messages this call cancelled.
    pub cancelled: usize,
    /// How many messages under it are still queued here, and how many are being worked on.
    pub queued: usize,
    pub running: usize,
}

/// The grants that one request revoked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revoked {
    pub revoked_grant_ids: Vec<GrantId>,
    /// How many queued messages it cancelled.
    pub cancelled: usize,
}

/// Cancels what is queued under a grant. Across a link, the other end does the same when it is told.
fn cancel_queued_under(tx: &mut WriteTx, record: &GrantRecord) -> Result<usize> {
    match &record.holder {
        Holder::Thread(_) => {}
        Holder::Environment(source) => inbound::note_cancelled(tx, source, &record.id)?,
        Holder::Remote { .. } => outbound::grant_changed(tx, &record.id, true)?,
    }
    runs::cancel_under(tx, &record.id, None)
}

fn revoke_grant(tx: &mut WriteTx, id: &GrantId, cancel_queued: bool) -> Result<Revocation> {
    let record = grants::revoke(tx, grants::find(tx.read(), id)?, &By::User, "the user revoked it")?;
    let cancelled = if cancel_queued { cancel_queued_under(tx, &record)? } else { 0 };
    let open = runs::open_under(tx.read(), id)?;
    let running = open.iter().filter(|(_, run)| run.status().is_active()).count();
    let grant = grants::describe_with_token(tx.read(), record)?;
    Ok(Revocation { grant, cancelled, queued: open.len() - running, running })
}

fn revoke_link(tx: &mut WriteTx, id: &str, cancel_queued: bool) -> Result<LinkView> {
    let found = links::view::find(tx.read(), id)?;
    if let Some(grant) = &found.grant_id {
        revoke_grant(tx, grant, cancel_queued)?;
    } else {
        let mut link = tx.db.need(&OUTBOUND, &found.environment_id)?;
        link.unsent_revoke = Some(cancel_queued || link.unsent_revoke == Some(true));
        outbound::end(tx, &mut link, GrantState::Revoked, &By::User, cancel_queued)?;
    }
    links::view::find(tx.read(), id)
}

/// Stores the revokes that the last server could not, before any message that they cancel can start.
pub(crate) fn catch_up(tx: &mut WriteTx, _: &User) -> Result<()> {
    let unstored = tx.context.unstored_revokes.lock().clone();
    for (what, cancel_queued) in unstored {
        let outcome = match &what {
            Revoke::Grant(id) => revoke_grant(tx, id, cancel_queued).map(drop),
            Revoke::Link(id) => revoke_link(tx, id, cancel_queued).map(drop),
        };
        // Any other refusal means that the user named something which does not exist.
        if let Err(fault @ Refusal { code: Code::Unavailable, .. }) = outcome {
            return Err(fault);
        }
    }
    Ok(())
}

impl User {
    /// Revokes every live grant, those that links hold too, and withdraws every invite, in one transaction.
    pub async fn revoke_all(&self, cancel_queued: bool) -> Result<Revoked> {
        let revoked = self.write(move |tx| {
            let live = grants::all_live(tx.read(), |_| true)?;
            let revoked_grant_ids = grants::revoke_each(tx, live, "the user revoked every grant")?;
            invites::withdraw_invites(tx)?;
            let mut cancelled = 0;
            if cancel_queued {
                // Under grants that had ended before, too.
                for id in tx.db.all(&GRANT_ORDER).into_vec()? {
                    cancelled += cancel_queued_under(tx, &tx.db.need(&GRANTS, &id)?)?;
                }
            }
            Ok(Revoked { revoked_grant_ids, cancelled })
        });
        revoked.await.map_err(|fault| fault.not_done("NO grant was revoked"))
    }

    pub async fn revoke_grant(&self, id: GrantId, cancel_queued: bool) -> Result<Revocation> {
        let what = Revoke::Grant(id.clone());
        self.store_or_hold(what, cancel_queued, move |tx| revoke_grant(tx, &id, cancel_queued)).await
    }

    /// It holds at once on this side. The other learns of it at the next contact.
    pub async fn revoke_link(&self, id: String, cancel_queued: bool) -> Result<LinkView> {
        let what = Revoke::Link(id.clone());
        self.store_or_hold(what, cancel_queued, move |tx| revoke_link(tx, &id, cancel_queued)).await
    }

    async fn store_or_hold<T: Send + 'static>(
        &self,
        what: Revoke,
        cancel_queued: bool,
        revoke: impl FnOnce(&mut WriteTx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (service, stored) = (self.clone(), self.write(revoke));
        // On a task of its own, so that the revoke holds even if the user's connection has dropped by then.
        let revoked = tokio::spawn(async move {
            match stored.await {
                Err(fault) if fault.code == Code::Unavailable => {
                    *service.unstored_revokes.lock().entry(what.clone()).or_default() |= cancel_queued;
                    service.store.publish(Change::Authority);
                    let next = match unstored_revokes::note(&service.folder, &what, cancel_queued) {
                        Ok(()) => {
                            "The revocation is NOT stored in the database yet. It holds all the same, after a restart too."
                        }
                        Err(_) => {
                            "The revocation is NOT stored, and holds only until the server stops; revoke it again."
                        }
                    };
                    Err(Refusal::new(Code::Unavailable, format!("{fault} {next}")))
                }
                other => other,
            }
        });
        revoked.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }

    /// Tries again to store the revocations that failed, and gives the ids of those that still do.
    pub async fn store_revocations(&self) -> Vec<String> {
        let (unstored, mut left) = (self.unstored_revokes.lock().clone(), Vec::new());
        for (what, cancel_queued) in unstored {
            let (id, outcome) = match &what {
                Revoke::Grant(id) => (id.to_string(), self.revoke_grant(id.clone(), cancel_queued).await.map(drop)),
                Revoke::Link(id) => (id.clone(), self.revoke_link(id.clone(), cancel_queued).await.map(drop)),
            };
            if outcome.is_err_and(|fault| fault.code == Code::Unavailable) {
                left.push(id);
            } else {
                self.unstored_revokes.lock().remove(&what);
                unstored_revokes::forget(&self.folder, &what);
            }
        }
        left
    }
}
