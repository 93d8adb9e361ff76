//! The pause: an emergency stop of all calls across projects, which can be lifted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Result, User, WriteTx,
        audit::{By, Event, Fact},
        context::{DomainEvent, input},
        store::{
            Change,
            tables::{PAUSE, Pause},
        },
    },
    model::Timestamp,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PauseState {
    pub paused: bool,
    pub since: Option<Timestamp>,
    pub reason: Option<String>,
}

pub(crate) fn state(tx: ReadTx) -> Result<PauseState> {
    let (since, reason) = tx.db.get(&PAUSE, &())?.map(|pause| (pause.since, pause.reason)).unzip();
    Ok(PauseState { paused: since.is_some(), since, reason: reason.flatten() })
}

/// Stops calls across projects, and the start of the runs that they queued. A pause that is on keeps its time, and its
/// reason unless another is given.
pub(in crate::kernel) fn pause(tx: &mut WriteTx, by: &By, reason: Option<String>) -> Result<()> {
    let old = tx.db.get(&PAUSE, &())?;
    if old.as_ref().is_some_and(|old| reason.is_none() || reason == old.reason) {
        return Ok(());
    }
    Event::new(by, Fact::Paused { reason: reason.as_deref() }).record(tx)?;
    tx.db.announce(Change::Authority);
    Ok(tx.db.put(&PAUSE, &(), &Pause { since: old.map_or(tx.now, |old| old.since), reason })?)
}

impl User {
    pub async fn pause(&self, reason: Option<String>) -> Result<PauseState> {
        let reason = reason.filter(|it| !it.trim().is_empty()).map(|it| input::name("reason", &it)).transpose()?;
        let paused = self.write(move |tx| pause(tx, &By::User, reason).and_then(|()| state(tx.read())));
        paused.await.map_err(|fault| fault.not_done("Calls are NOT paused"))
    }

    pub async fn resume(&self) -> Result<PauseState> {
        self.write(|tx| {
            if tx.db.remove(&PAUSE, &())? {
                Event::new(&By::User, Fact::Resumed).record(tx)?;
                tx.db.announce(Change::Authority);
                tx.emit(DomainEvent::SlotsChanged);
            }
            state(tx.read())
        })
        .await
    }
}
