//! The user's revoke of a grant or a link. One that the disk does not take holds from memory until it is stored.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    grants::{self, Revocation},
    links::{self, view::LinkView},
};
use crate::{
    model::GrantId,
    store::{
        Change,
        tables::{GrantRecord, Holder},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Revoked {
    Grant(GrantId),
    Link(String),
}

/// The revokes that could not be stored, each with whether it cancels what is queued.
#[derive(Default)]
pub(super) struct Unstored(Mutex<HashMap<Revoked, bool>>);

/// Whether the user has revoked the grant, or its link, though that is not stored.
pub(super) fn is_unstored(tx: ReadTx, record: &GrantRecord) -> Result<bool> {
    let unstored = tx.service.unstored.0.lock();
    if unstored.is_empty() {
        return Ok(false);
    }
    let peer = match &record.holder {
        Holder::Thread(_) => None,
        Holder::Environment(source) => links::inbound(tx, source)?.map(|link| link.peer),
        Holder::Abroad { environment, .. } => links::outbound(tx, environment)?.map(|link| link.peer),
    };
    let link = peer.map(|peer| Revoked::Link(peer.id));
    Ok(link.into_iter().chain([Revoked::Grant(record.id.clone())]).any(|it| unstored.contains_key(&it)))
}

impl Service {
    pub async fn revoke_grant(self: &Arc<Self>, id: GrantId, cancel_queued: bool) -> Result<Revocation> {
        let what = Revoked::Grant(id.clone());
        self.store_or_hold(what, cancel_queued, move |tx| grants::revoke_for_user(tx, &id, cancel_queued)).await
    }

    /// It holds at once on this side. The other learns of it at the next contact.
    pub async fn revoke_link(self: &Arc<Self>, id: String, cancel_queued: bool) -> Result<LinkView> {
        let what = Revoked::Link(id.clone());
        self.store_or_hold(what, cancel_queued, move |tx| links::view::revoke(tx, &id, cancel_queued)).await
    }

    async fn store_or_hold<T: Send + 'static>(
        self: &Arc<Self>,
        what: Revoked,
        cancel_queued: bool,
        revoke: impl FnOnce(&mut WriteTx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (service, stored) = (Arc::clone(self), self.write(revoke));
        // On a task of its own, so that the revoke holds even if the user's connection has dropped by then.
        let revoked = tokio::spawn(async move {
            match stored.await {
                Err(fault) if fault.code == Code::Unavailable => {
                    *service.unstored.0.lock().entry(what).or_default() |= cancel_queued;
                    service.store.publish(Change::Authority);
                    let next = "The revocation is NOT stored, and holds only until the server stops; revoke it again.";
                    Err(Refusal::new(Code::Unavailable, format!("{fault} {next}")))
                }
                other => other,
            }
        });
        revoked.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }

    /// Tries again to store the revocations that failed, and gives the ids of those that still do.
    pub(super) async fn store_revocations(self: &Arc<Self>) -> Vec<String> {
        let (unstored, mut left) = (self.unstored.0.lock().clone(), Vec::new());
        for (what, cancel_queued) in unstored {
            let (id, outcome) = match &what {
                Revoked::Grant(id) => (id.to_string(), self.revoke_grant(id.clone(), cancel_queued).await.map(drop)),
                Revoked::Link(id) => (id.clone(), self.revoke_link(id.clone(), cancel_queued).await.map(drop)),
            };
            if outcome.is_err_and(|fault| fault.code == Code::Unavailable) {
                left.push(id);
            } else {
                self.unstored.0.lock().remove(&what);
            }
        }
        left
    }
}
