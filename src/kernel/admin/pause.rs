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
    /// Whether every run was interrupted. Until the pause is lifted, only your own messages start another.
    pub interrupted: bool,
}

pub(crate) fn state(tx: ReadTx) -> Result<PauseState> {
    let pause = tx.db.get(&PAUSE, &())?;
    let interrupted = pause.as_ref().is_some_and(|pause| pause.stops_all);
    let (since, reason) = pause.map(|pause| (pause.since, pause.reason)).unzip();
    Ok(PauseState { paused: since.is_some(), since, reason: reason.flatten(), interrupted })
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
    let (since, stops_all) = old.map_or((tx.now, false), |old| (old.since, old.stops_all));
    Ok(tx.db.put(&PAUSE, &(), &Pause { since, reason, stops_all })?)
}

fn typed_reason(reason: Option<String>) -> Result<Option<String>> {
    reason.filter(|it| !it.trim().is_empty()).map(|it| input::name("reason", &it)).transpose()
}

/// Pauses, and keeps every message but the user's from starting a run. The caller ends the active ones.
pub(crate) fn stop_all(tx: &mut WriteTx, _: &User, reason: Option<String>) -> Result<()> {
    pause(tx, &By::User, typed_reason(reason)?)?;
    let pause = tx.db.need(&PAUSE, &())?;
    tx.db.put(&PAUSE, &(), &Pause { stops_all: true, ..pause })?;
    Event::new(&By::User, Fact::AllInterrupted).record(tx)
}

impl User {
    pub async fn pause(&self, reason: Option<String>) -> Result<PauseState> {
        let reason = typed_reason(reason)?;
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
