//! The two emergency stops: the pause, which can be lifted, and revoking every grant, which cannot.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    audit::Event,
    grant_view::{self, GrantState},
    grants,
    links::inbound,
    page, runs, schedule,
};
use crate::{
    model::{GrantId, Timestamp},
    store::{
        Change,
        tables::{GRANT_ORDER, GRANTS, GrantRecord, PAUSE, Pause},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PauseState {
    pub paused: bool,
    pub since: Option<Timestamp>,
    pub reason: Option<String>,
}

/// The grants that one request revoked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revoked {
    pub revoked_grant_ids: Vec<GrantId>,
    /// How many queued messages it cancelled.
    pub cancelled: usize,
}

pub(crate) fn state(tx: ReadTx) -> Result<PauseState> {
    let (since, reason) = tx.db.get(&PAUSE, &())?.map(|pause| (pause.since, pause.reason)).unzip();
    Ok(PauseState { paused: since.is_some(), since, reason: reason.flatten() })
}

/// Stops calls across projects, and the start of the runs that they queued. A pause that is on keeps its time, and its
/// reason unless another is given.
pub(crate) fn pause(tx: &mut WriteTx, actor: &str, reason: Option<String>) -> Result<()> {
    let old = tx.db.get(&PAUSE, &())?;
    if old.as_ref().is_some_and(|old| reason.is_none() || reason == old.reason) {
        return Ok(());
    }
    Event::by(actor, "server.paused").detail(json!({ "reason": reason })).record(tx)?;
    tx.db.announce(Change::Authority);
    Ok(tx.db.put(&PAUSE, &(), &Pause { since: old.map_or(tx.now, |old| old.since), reason })?)
}

/// Every stored grant, oldest first.
fn all_grants(tx: ReadTx<'_>) -> impl Iterator<Item = Result<GrantRecord>> {
    tx.db.all(&GRANT_ORDER).map(move |id| Ok(tx.db.need(&GRANTS, &id?)?))
}

/// The live grants that `wanted` picks, oldest first.
pub(super) fn live_grants(tx: ReadTx, wanted: impl Fn(&GrantRecord) -> bool) -> Result<Vec<GrantRecord>> {
    let mut live = Vec::new();
    for record in all_grants(tx) {
        let record = record?;
        match wanted(&record).then(|| grant_view::state(tx, &record)) {
            Some(Ok(GrantState::Active)) => live.push(record),
            // A token that does not verify allows nothing, and must not keep the others from being revoked.
            Some(Err(fault)) if fault.code != Code::GrantInvalid => return Err(fault),
            _ => {}
        }
    }
    Ok(live)
}

pub(super) fn revoke_each(tx: &mut WriteTx, records: Vec<GrantRecord>, why: &str) -> Result<Vec<GrantId>> {
    records.into_iter().map(|record| Ok(grants::revoke(tx, record, "user", why)?.id)).collect()
}

/// Makes plain that an emergency stop did not happen.
fn not_done(what: &str) -> impl FnOnce(Refusal) -> Refusal {
    move |fault| Refusal::new(fault.code, format!("{fault} {what}; if it fails again, stop the server."))
}

impl Service {
    pub async fn pause(self: &Arc<Self>, reason: Option<String>) -> Result<PauseState> {
        let reason = reason.filter(|it| !it.trim().is_empty()).map(|it| page::name("reason", &it)).transpose()?;
        let paused = self.write(move |tx| pause(tx, "user", reason).and_then(|()| state(tx.read())));
        paused.await.map_err(not_done("Calls are NOT paused"))
    }

    pub async fn resume(self: &Arc<Self>) -> Result<PauseState> {
        self.write(|tx| {
            if tx.db.remove(&PAUSE, &())? {
                Event::by_user("server.resumed").record(tx)?;
                tx.db.announce(Change::Authority);
                schedule::look_again(tx);
            }
            state(tx.read())
        })
        .await
    }

    /// Revokes every live grant, those that links hold too, and withdraws every invite, in one transaction.
    pub async fn revoke_all(self: &Arc<Self>, cancel_queued: bool) -> Result<Revoked> {
        let revoked = self.write(move |tx| {
            let live = live_grants(tx.read(), |_| true)?;
            let revoked_grant_ids = revoke_each(tx, live, "the user revoked every grant")?;
            inbound::withdraw_invites(tx)?;
            let mut cancelled = 0;
            if cancel_queued {
                // Under grants that had ended before, too.
                for id in tx.db.all(&GRANT_ORDER).into_vec()? {
                    cancelled += runs::cancel_under(tx, &id, None)?;
                }
            }
            Ok(Revoked { revoked_grant_ids, cancelled })
        });
        revoked.await.map_err(not_done("NO grant was revoked"))
    }
}
